"""The process that sets the sandbox up, runs the command in it, and clears up whatever becomes of provision.

launcher      provision's child. It only waits, and dies with provision.
  keeper      has a session of its own. When the command ends, its time is up or the launcher dies,
              the keeper ends every process below it.
    parent    enters the namespaces, and answers the command's paused calls.
      command
"""

import contextlib
import dataclasses
import json
import os
import select
import shutil
import socket
import threading
from collections.abc import Callable
from functools import partial
from pathlib import Path

from provisioner.sandbox import copies, landlock, libc, namespaces, processes, seccomp, supervisor, watch
from provisioner.sandbox.copies import Budget
from provisioner.sandbox.spec import RESULT_FILE, SPEC_FILE, KeeperResult, Spec, copy_of, is_below

_MB = 1 << 20
_ENTRIES_AHEAD = 2000
"""How many entries of the home folder are made writable in advance, if there is no supervisor."""


@dataclasses.dataclass(frozen=True)
class Guards:
    namespaces: bool
    landlock: bool
    supervisor: bool

    @property
    def protect_links(self) -> bool:
        """Whether a guard stops a write through a link from changing the real file."""
        return self.namespaces or self.landlock or self.supervisor


def main(scratch: str) -> None:
    spec = Spec(**json.loads(Path(scratch, SPEC_FILE).read_bytes()))
    launcher_gone, launcher_alive = os.pipe()

    def keep() -> None:
        os.close(launcher_alive)
        os.setsid()
        libc.adopt_orphans()
        _reporting(spec, partial(_keep, spec, launcher_gone))
        if select.select([launcher_gone], [], [], 0)[0]:
            remove(scratch)

    processes.wait(processes.fork(keep))


def remove(path: str) -> None:
    """Deletes a file or a tree, including read-only folders. Never follows a link."""
    if os.path.islink(path) or not os.path.isdir(path):
        Path(path).unlink(missing_ok=True)
        return
    shutil.rmtree(path, ignore_errors=True)
    for folder, inner, _ in os.walk(path):
        for each in (folder, *(os.path.join(folder, name) for name in inner)):
            with contextlib.suppress(OSError):
                if not os.path.islink(each):
                    os.chmod(each, 0o700)
    shutil.rmtree(path, ignore_errors=True)


def _keep(spec: Spec, launcher_gone: int) -> KeeperResult | None:
    guards = _offered_guards(spec)
    if spec.needs_guard and not guards.namespaces and not guards.landlock:
        return KeeperResult(unguarded=True)
    _copy(spec, guards)
    ended, running = os.pipe()
    run = partial(_reporting, spec, partial(_run, spec, guards))
    processes.fork(
        partial(_in_namespaces, spec, run, supervised=guards.supervisor) if guards.namespaces else run
    )
    os.close(running)
    cut_short = watch.wait(spec, [ended, launcher_gone])
    processes.end_descendants()
    created = Path(spec.scratch, supervisor.CREATED_FILE)
    # With namespaces, the command had a private /tmp, so there is nothing to remove.
    if created.exists() and not guards.namespaces:
        for path in created.read_bytes().split(b"\0")[:-1]:
            remove(os.fsdecode(path))
    return cut_short


def _offered_guards(spec: Spec) -> Guards:
    """Finds the guards that work here by trying each.

    Ubuntu 24.04, for example, grants a namespace and then refuses to mount anything in it.
    """
    trial = dataclasses.replace(spec, scratch=f"{spec.scratch}/trial", needed=[spec.scratch])
    os.makedirs(trial.work)

    def works(attempt: Callable[[], int]) -> bool:
        return processes.wait(processes.fork(attempt)) == 0

    has_namespaces = works(partial(_in_namespaces, trial, lambda: None, supervised=False))
    return Guards(
        namespaces=has_namespaces,
        landlock=not has_namespaces and landlock.version() > 0,
        supervisor=works(lambda: _supervised(trial, partial(os.mkdir, f"{trial.work}/made")).status),
    )


def _copy(spec: Spec, guards: Guards) -> None:
    if spec.project:
        copy = copy_of(spec.scratch, spec.project)
        if guards.protect_links:
            copies.reach(spec.scratch, spec.project)
        os.makedirs(copy, exist_ok=True)
        # Without a supervisor, a file that is not copied now cannot be written later.
        budget = Budget(spec.entries, *((128 * _MB, _MB) if guards.supervisor else (1024 * _MB, 128 * _MB)))
        copies.fill(copy, spec.project, budget, links=guards.protect_links)
    if not guards.protect_links:
        return
    for name, folder in spec.folders.items():
        copy = copies.reach(spec.scratch, folder)
        if name == "HOME" and not guards.supervisor:
            copies.fill(copy, folder, Budget(_ENTRIES_AHEAD))
    for folder, kept in spec.downloads.items():
        copies.refresh(kept, folder)
        if not guards.supervisor:
            copies.fill(kept, folder, Budget(_ENTRIES_AHEAD))
        copies.reach(spec.scratch, os.path.dirname(folder))
        remove(copy_of(spec.scratch, folder))
        os.symlink(kept, copy_of(spec.scratch, folder))
    for copy in (copy_of(spec.scratch, folder) for folder in spec.caches):
        parent, real = os.path.realpath(os.path.dirname(copy)), os.path.realpath(copy)
        if is_below(parent, *spec.may_write) and not is_below(real, *spec.may_write):
            copies.replace_link(copy, empty=False)


def _in_namespaces(spec: Spec, work: Callable[[], None], *, supervised: bool) -> int:
    def first_process() -> None:
        namespaces.confine(spec, supervised=supervised)
        work()

    namespaces.unshare(network=spec.network)
    return processes.wait(processes.fork(first_process))


def _run(spec: Spec, guards: Guards) -> KeeperResult:
    def start() -> None:
        os.setsid()
        if spec.work_seconds:
            processes.lower_priority()
        os.chdir(spec.environ["PWD"])
        if guards.landlock:
            # Landlock cannot tell a new file in /tmp from an old one. The supervisor can.
            shared = namespaces.SHARED_FOLDERS if guards.supervisor else []
            landlock.confine([*spec.may_write, *shared, "/dev", "/proc"])
        moved = {name: copy_of(spec.scratch, path) for name, path in spec.folders.items()}
        processes.become(spec.command, spec.environ | (moved if guards.protect_links else {}))

    if guards.supervisor:
        return _supervised(spec, start, network=spec.network or guards.namespaces)
    return KeeperResult(processes.wait(processes.fork(start)))


def _supervised(spec: Spec, start: Callable[[], None], *, network: bool = True) -> KeeperResult:
    ours, theirs = socket.socketpair()

    def intercepted() -> None:
        listener = seccomp.intercept(supervisor.calls(network=network))
        socket.send_fds(theirs, [b"."], [listener])
        os.close(listener)
        start()

    libc.adopt_orphans()
    pid = processes.fork(intercepted)
    theirs.close()
    watcher, faults = supervisor.Supervisor(spec), []

    def serve(listener: int) -> None:
        try:
            seccomp.answer(listener, watcher.decide)
        except OSError as failure:  # Before Linux 5.5, a paused call cannot be allowed to continue.
            faults.append(f"its supervisor ended with {failure}")
        finally:
            os.close(listener)  # From now on the paused calls fail.

    for listener in socket.recv_fds(ours, 1, 1)[1]:
        threading.Thread(target=serve, args=(listener,), daemon=True).start()
    status = processes.wait(pid)
    return KeeperResult(status, refused=watcher.refused, error="".join(faults))


def _reporting(spec: Spec, work: Callable[[], KeeperResult | None]) -> None:
    try:
        result = work()
    except OSError as failure:
        result = KeeperResult(error=str(failure))
    if result:
        Path(spec.scratch, RESULT_FILE).write_text(json.dumps(dataclasses.asdict(result)))
