"""Runs one command of a project, in a copy of the project that is thrown away afterwards."""

import ast
import contextlib
import json
import os
import re
import shutil
import sys
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from urllib.parse import quote

import msgspec

from provisioner.catalog.tables import SandboxRules
from provisioner.core.errors import InstallFailed
from provisioner.core.render import render
from provisioner.envs import inventory, missed_imports
from provisioner.sandbox import keeper
from provisioner.sandbox.spec import RESULT_FILE, SPEC_FILE, KeeperResult, Spec, Stop, copy_of, is_below
from provisioner.tools import process

_KEEPER = """import sys
sys.path.append(sys.argv[1])
from provisioner.sandbox import keeper
keeper.main(sys.argv[2])"""
_ENTRIES, _ENTRIES_WITH_DATA = 20_000, 200_000
_OBSERVER = Path(__file__).parents[1] / "probe" / "observer.py"


class NoGuard(Exception):
    """The command was not run, because this machine offers no guard."""


class Notes(msgspec.Struct, frozen=True):
    """What the command's Python processes noted themselves. probe/observer.py writes these."""

    trace: str = ""
    """The tracebacks that ended them."""
    first_trace: str = ""
    suspects: tuple[str, ...] = ()
    """The modules of the functions and classes that an exception's message names."""
    missed: tuple[str, ...] = ()
    """The files and patterns that were read just before the end, and gave nothing."""
    unmade: tuple[str, ...] = ()
    """The absent folder of a file that it failed to write."""
    unreached: tuple[str, ...] = ()
    """A host that was not found during the very call that then raised an OSError."""
    libraries: tuple[str, ...] = ()
    """The names that ctypes last looked for in vain."""
    unfound: tuple[str, ...] = ()
    """The top-level modules that Python looked for in vain."""
    own: tuple[str, ...] = ()
    """The top-level modules that it found outside the environment."""
    imported: tuple[str, ...] = ()
    """The top-level modules that a process had at its end, also those that its code had made up."""
    loaded: tuple[str, ...] = ()
    steps: int | None = None
    """The most steps that one optimizer had taken, in a process that an exception ended."""


class SandboxRun(process.Completed, frozen=True):
    refused: str = ""
    """The last path that the command was not allowed to change, if that is known."""
    stopped: Stop = ""
    notes: Notes = Notes()


class Watch(msgspec.Struct, frozen=True):
    """When to stop a command that works. It also gets low priority, and limited memory and space."""

    seconds: float
    """Not counting its imports of installed packages, nor the first seconds of its other imports."""
    steps: int = 0
    idle_seconds: float = 0
    frameworks: tuple[str, ...] = ()
    """The modules whose order of loading is noted."""


class Sandbox(msgspec.Struct, frozen=True):
    prefix: Path
    project: Path | None
    rules: SandboxRules
    asked_for: bool = False
    """Whether the user gave the command. Only then does it run on a machine that offers no guard."""
    downloads: Path | None = None
    """Where downloads are kept. With None, the command has no network beyond loopback."""
    gpus: int | None = 0
    """How many of the visible GPUs are free. The command gets no others. With None, it chooses for itself."""

    def run(
        self,
        command: Sequence[str | Path],
        environ: Mapping[str, str],
        seconds: float,
        watch: Watch | None = None,
    ) -> SandboxRun:
        """Runs `command` in the project's copy. Paths in its output are changed back to the real ones."""
        scratch = os.path.realpath(tempfile.mkdtemp(prefix="provision-"))
        try:
            spec = self._spec(scratch, [str(word) for word in command], environ, seconds, watch or Watch(0))
            # msgspec would reject a variable that is not valid UTF-8, so use the standard `json`.
            Path(scratch, SPEC_FILE).write_text(json.dumps(vars(spec)))
            package = Path(__file__).parents[2]
            done = process.run([sys.executable, "-I", "-S", "-c", _KEEPER, package, scratch])
            result = KeeperResult(error=f"its process {done.ending()}")
            if Path(scratch, RESULT_FILE).is_file():
                result = KeeperResult(**json.loads(Path(scratch, RESULT_FILE).read_bytes()))
            noted = Path(spec.notes, "notes").read_text(errors="replace")
            self._keep_bytecode(Path(spec.work, "bytecode"))
        finally:
            keeper.remove(scratch)
        if result.unguarded:
            raise NoGuard
        if result.error:
            raise InstallFailed(
                f"The sandbox for the project's code did not work in {scratch}: {result.error}.",
                "Set TMPDIR to a local folder with free space.",
            )

        def real(text: str) -> str:
            if self.project:
                text = text.replace(copy_of(scratch, os.path.realpath(self.project)), str(self.project))
            return text.replace(copy_of(scratch, "/"), "")

        return SandboxRun(
            result.status,
            real(done.stdout),
            real(done.stderr),
            result.timed_out,
            real(result.refused),
            result.stopped,
            _notes(noted, real),
        )

    def _spec(
        self, scratch: str, command: list[str], environ: Mapping[str, str], seconds: float, watch: Watch
    ) -> Spec:
        project = os.path.realpath(self.project) if self.project else None
        work, prefix = Path(scratch, "work"), os.path.realpath(self.prefix)
        (work / "tmp").mkdir(parents=True)
        for marks in ("importing", "importing-own", "dying"):
            (work / "notes" / marks).mkdir(parents=True)
        (work / "notes" / "notes").touch()
        downloads = self._download_folders(environ)
        own = {
            "TMPDIR": str(work / "tmp"),
            "PATH": self._refusing_path(work / "bin", self._moved(scratch, environ.get("PATH", os.defpath))),
            "PWD": copy_of(scratch, project) if project else str(work / "tmp"),
            "PYTHONUSERBASE": self._user_site(scratch, environ, watch),
        }
        left_out = {"PYTHONNOUSERSITE", *own, *(() if self.downloads else self.rules.proxy_variables)}
        inherited = {name: value for name, value in environ.items() if name.upper() not in left_out}
        folders = {
            name: os.path.realpath(value) for name, value in inherited.items() if self._is_folder(name, value)
        }
        home = [folders["HOME"]] if "HOME" in folders else []
        caches = [os.path.join(base, folder) for base in home for folder in self.rules.download_folders]
        return Spec(
            scratch=scratch,
            command=[self._moved(scratch, word) for word in command],
            environ={name: self._moved(scratch, value) for name, value in inherited.items()} | own,
            seconds=seconds,
            work_seconds=watch.seconds,
            idle_seconds=watch.idle_seconds,
            network=bool(self.downloads),
            needs_guard=not self.asked_for,
            project=project,
            entries=_ENTRIES_WITH_DATA if self.downloads else _ENTRIES,
            folders=folders,
            downloads=downloads,
            caches=sorted(filter(os.path.isdir, caches)),
            writable=[
                os.path.realpath(path) for path in self._written_by_imports() if os.access(path, os.W_OK)
            ],
            needed=[prefix, project or prefix, __file__, *folders.values(), *filter(os.path.isabs, command)],
        )

    def _is_folder(self, variable: str, value: str) -> bool:
        """Whether the variable names a folder that the command may expect to write in, as $SCRATCH does."""
        if not os.path.isabs(value) or variable.endswith("PATH") or is_below(value, str(self.prefix)):
            return False
        return variable in self.rules.download_variables or (
            os.path.isdir(value) and os.access(value, os.W_OK)
        )

    def _moved(self, scratch: str, text: str) -> str:
        """Replaces the project's path in `text` with its copy's.

        Paths into an environment inside the project are left alone.
        """
        if not self.project:
            return text
        real = os.path.realpath(self.project)
        names = "|".join(map(re.escape, {str(self.project), real}))
        pattern = rf"(?<![\w./-])(?!{re.escape(str(self.prefix))})(?:{names})(?![\w.-])"
        return re.sub(pattern, lambda _: copy_of(scratch, real), text)

    def _download_folders(self, environ: Mapping[str, str]) -> dict[str, str]:
        home = environ.get("HOME", "")
        named = [os.path.join(home, folder) for folder in self.rules.download_folders]
        named += [environ.get(variable, "") for variable in self.rules.download_variables]
        found: dict[str, str] = {}
        for folder in sorted(os.path.realpath(each) for each in named if os.path.isabs(each)):
            holds_project = self.project and is_below(os.path.realpath(self.project), folder)
            if self.downloads and not is_below(folder, *found) and not holds_project:
                kept = self.downloads / quote(os.fsencode(folder), safe="")[-200:]
                with contextlib.suppress(OSError):  # The environment may be a colleague's.
                    kept.mkdir(parents=True, exist_ok=True)
                if os.access(kept, os.W_OK):
                    found[folder] = os.path.realpath(kept)
        return found

    def _written_by_imports(self) -> Iterator[Path]:
        yield missed_imports.log(self.prefix)
        for folder in inventory.site_packages(self.prefix):
            yield from (folder / module for module in self.rules.self_building)

    def _refusing_path(self, folder: Path, path: str) -> str:
        """Returns a PATH on which programs that would start work outside the sandbox are replaced with
        scripts that refuse.
        """
        folder.mkdir()
        for name in self.rules.refused_programs:
            if shutil.which(name, path=path):
                (folder / name).write_text(render("refusal.sh", program=name))
                (folder / name).chmod(0o755)
        return f"{folder}{os.pathsep}{path}"

    def _user_site(self, scratch: str, environ: Mapping[str, str], watch: Watch) -> str:
        """Creates a user site folder with the sandbox's start-up hook.

        PYTHONPATH would not do, because commands often overwrite it.
        """
        project = os.path.realpath(self.project) if self.project else None
        work, chosen = Path(scratch, "work"), environ.get("CUDA_VISIBLE_DEVICES")
        gpus = chosen.split(",")[: self.gpus] if chosen else map(str, range(self.gpus or 0))
        hook = render(
            "usercustomize.py",
            prefix=os.path.realpath(self.prefix),
            project=project or "",
            copy=copy_of(scratch, project) if project else "",
            bytecode=work / "bytecode",
            observer=_OBSERVER.read_text(encoding="utf-8"),
            notes=work / "notes",
            steps=watch.steps,
            frameworks=" ".join(watch.frameworks),
            gpus=None if self.gpus is None else " ".join(gpus),
        )
        for folder in inventory.site_packages(self.prefix):
            site = work / "user" / "lib" / folder.parent.name / "site-packages"
            site.mkdir(parents=True, exist_ok=True)
            (site / "usercustomize.py").write_text(hook)
        return str(work / "user")

    def _keep_bytecode(self, folder: Path) -> None:
        """Moves the bytecode of installed packages into the environment, which speeds up the next start."""
        with contextlib.suppress(OSError):
            for file in folder.rglob("*.pyc"):
                target = self.prefix / file.relative_to(folder)
                target.parent.mkdir(exist_ok=True)
                staged = target.with_suffix(f".{os.getpid()}")
                shutil.move(file, staged)
                staged.replace(target)


def _notes(text: str, real: Callable[[str], str]) -> Notes:
    found: dict[str, list[str]] = {}
    for line in text.splitlines():
        with contextlib.suppress(SyntaxError, ValueError):  # A process may be killed while it writes.
            for key, value in ast.literal_eval(line).items():
                found.setdefault(key, []).extend(map(real, [value] if isinstance(value, str) else value))
    traces, steps = found.pop("trace", [""]), max(map(int, found.pop("steps", ())), default=None)
    lists = {key: tuple(dict.fromkeys(each)) for key, each in found.items()}
    return Notes("".join(traces), traces[0], steps=steps, **lists)
