"""`create --bundle`: builds a bundle's lock from the bundle's own files."""

import contextlib
import shlex
from collections.abc import Iterator
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from provisioner.bundle import reader
from provisioner.bundle.installers import offline_context
from provisioner.bundle.manifest import LOCK, MICROMAMBA, BundleManifest, conda_member, damaged, wheel_member
from provisioner.commands import create as create_command
from provisioner.commands.common import images, lock_inputs
from provisioner.commands.common.generations import Outcome
from provisioner.context import Context
from provisioner.core import locking
from provisioner.core.causes import Cause
from provisioner.core.errors import BadInput, NoStack
from provisioner.core.findings import info
from provisioner.core.report import noting
from provisioner.envs.cache import usable
from provisioner.envs.store import remove_tree
from provisioner.lock import folder
from provisioner.lock.model import LockedStack
from provisioner.lock.selection import choose_stack
from provisioner.reconcile.goal import Goal
from provisioner.target.machine import bare_host


class Unpacked(Struct, frozen=True):
    bundle: Path
    root: Path
    cache: Path
    manifest: BundleManifest

    @property
    def lock_folder(self) -> Path:
        return self.root / LOCK


@contextlib.contextmanager
def unpacked(context: Context, name: str, bundle: Path) -> Iterator[Unpacked]:
    """Under the home, from where files can be linked into the environment. A killed run's is cleared."""
    scratch = context.settings.home / "unpacked" / name
    lock = context.settings.home / "locks" / f"{name}.bundle"
    with locking.exclusive(lock, name, context.step):
        remove_tree(scratch)
        remove_tree(cache := usable(scratch / "cache"))
        try:
            (root := scratch / "bundle").mkdir(parents=True)
            with context.step("Unpacking and checking the bundle"):
                manifest = reader.unpack(bundle, root)
                _check_complete(bundle, root, manifest)
            yield Unpacked(bundle, root, cache, manifest)
        finally:
            remove_tree(cache)
            remove_tree(scratch)


def create(context: Context, goal: Goal, path: Path, bundle: Path, *, named: bool) -> Outcome:
    if images.is_wanted(context, goal):
        raise BadInput(
            "An image cannot be made from a bundle, which lacks the squashfs programs.", "Add --no-image."
        )
    with unpacked(context, goal.name, bundle) as source:
        inputs = lock_inputs.inputs_of(
            context, goal.name, path, source.lock_folder, goal.overrides, named=named
        )
        assert inputs.lock is not None
        stack = choose_stack(context.catalog, inputs.lock, goal.target).stack
        if stack.entry.folder not in source.manifest.stacks:
            raise NoStack(
                f"This machine needs the stack {stack.entry.folder}, and {bundle} holds only "
                f"{', '.join(source.manifest.stacks)}.",
                "Bundle the lock with `provision bundle NAME --lock DIR`, which takes all of its stacks.",
                cause=Cause.SOURCE_UNAVAILABLE,
            )
        offline = offline_context(context, source.root, source.cache, source.manifest, stack)
        # This is how an offline machine rebuilds, so it looks for damage as closely as `rebuild` does.
        outcome = create_command.from_inputs(offline, goal, inputs, deep=True)
    file = shlex.quote(str(bundle.absolute()))
    note = info(
        Cause.OFFLINE,
        "`provision rebuild` needs the network.",
        f"Without one, mend {goal.name} with `provision create {goal.name} --bundle {file}`.",
    )
    return replace(
        outcome, report=noting(outcome.report, [note] if outcome.report.verdict != "failed" else [])
    )


def _check_complete(bundle: Path, root: Path, manifest: BundleManifest) -> None:
    if manifest.arch != (arch := bare_host().arch):
        raise BadInput(f"{bundle} is for {manifest.arch}, not {arch}.", f"Make one on an {arch} machine.")
    try:
        stacks = {stack.entry.folder: stack for stack in folder.read_lock(root / LOCK).stacks}
    except BadInput as failure:
        message = str(failure).replace(f"{root}/", "")
        remedy = "Upgrade provision, or make the bundle again with `provision bundle`."
        raise BadInput(f"{bundle} has no usable lock: {message}", remedy) from failure
    if not manifest.stacks or not manifest.stacks.keys() <= stacks.keys():
        raise damaged(bundle, "its stacks are not those of its lock")
    for name in manifest.stacks:
        for member, sha256 in _needed(stacks[name], manifest):
            if member not in manifest.members:
                raise damaged(bundle, f"it lacks {member}")
            if sha256 not in ("", manifest.members[member].sha256):
                raise damaged(bundle, f"{member} does not have the hash that the lock records")


def _needed(stack: LockedStack, manifest: BundleManifest) -> Iterator[tuple[str, str]]:
    """Each member that building the stack reads, with its sha256 if the lock has one."""
    yield MICROMAMBA, ""
    yield from ((conda_member(package), package.sha256) for package in stack.conda)
    built = manifest.stacks[stack.entry.folder].built
    yield from ((member, "") for member in built.values())
    for package in stack.pip:
        if package.file.endswith(".whl"):
            yield wheel_member(package), package.sha256
        elif package.name not in built:
            yield f"a wheel of {package.name}", ""
