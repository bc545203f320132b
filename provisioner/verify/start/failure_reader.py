"""Turns a traceback from an environment into a typed failure."""

import ast
import contextlib
import linecache
import os
import re
import sys
import warnings
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

from msgspec.structs import replace

from provisioner.catalog.catalog import Catalog
from provisioner.catalog.native import native
from provisioner.core.failures import Extra, Failure, Kind, Stage, Test
from provisioner.core.redact import conceal
from provisioner.envs import inventory
from provisioner.envs.extras import extras_for
from provisioner.explain.tracebacks import Frame, Missing, Raised, read_traceback
from provisioner.project.code.entries import SIDE_FOLDERS
from provisioner.project.code.syntax import call_end
from provisioner.project.layout import walk
from provisioner.sandbox.sandbox import Notes, SandboxRun
from provisioner.verify.probe_process import Answer
from provisioner.verify.start.guarded_imports import lacking_module

# These come from the machine or the data, and no other release would help.
_NOT_DRIFT = (
    "OSError",
    "FileNotFoundError",
    "PermissionError",
    "MemoryError",
    "OutOfMemoryError",
    "KeyboardInterrupt",
)
IMPORT_ERRORS = ("ImportError", "ModuleNotFoundError")
_NO_PROGRAM = re.compile(r"([\w.+-]+): (?:command )?not found")
_MOST_PACKAGES = 3
_MOST_TEXT = 200_000
_LAST_WORDS = 3
_INLINE_CODE = ("<string>", "<stdin>")


class FailureReader:
    def __init__(self, prefix: Path, root: Path | None, catalog: Catalog) -> None:
        self.prefix, self.root, self.catalog = prefix, root, catalog

    def of_probe(self, test: Test, answer: Answer) -> Failure:
        raised = read_traceback(answer["trace"])
        notes = Notes(libraries=tuple(answer.get("libraries", ())))
        return self._read(test, raised, answer["error"][:300], notes, crashed=bool(answer.get("crashed")))

    def of_run(self, test: Test, done: SandboxRun) -> Failure:
        """A program may catch its exception, and print the traceback itself on either stream."""
        texts = (conceal(text[-_MOST_TEXT:]) for text in (done.notes.trace, done.stderr, done.stdout))
        each = (read_traceback(text, self.catalog.starting.shows_drift) for text in texts)
        raised = next(filter(None, each), None)
        first = read_traceback(conceal(done.notes.first_trace[-_MOST_TEXT:]))
        if first and first.missing and any(self.is_own(frame.file) for frame in first.frames):
            raised = first  # A worker lacked something, and its parent then gave up in its own words.
        failure = self._read(test, raised, f"it {done.ending()}", done.notes, crashed=done.crashed)
        if not raised and done.status == 127 and (found := _NO_PROGRAM.search(done.tail(3))):
            return replace(
                failure, kind=Kind.MISSING_PROGRAM, name=found[1], message=f"There is no program {found[1]}"
            )
        if not raised and done.crashed and not done.timed_out:  # Only compiled code crashes.
            failure = replace(failure, kind=Kind.RAISED, name="the crash")
        if raised or not (last := " ".join(done.tail(1).split())[:200]):
            return failure
        # A program may catch the error of an import, say what to install, and exit.
        if "install" in last and not done.crashed and (module := _named(last, done.notes.unfound[-1:])):
            failure = replace(failure, kind=Kind.MISSING_MODULE, name=module.name)
        return replace(failure, message=f"{failure.message}: {last}")

    def hides_failure(self, done: SandboxRun) -> bool:
        """Whether a command that took no steps failed in the project's code, though its status is good.

        One of its processes died, or the last that it printed is an exception which it caught.
        """
        if done.stopped == "steps":
            return False
        if raised := read_traceback(done.notes.trace[-_MOST_TEXT:]):
            return any(self.is_own(frame.file) for frame in raised.frames)
        text = "" if done.stopped else done.stderr[-_MOST_TEXT:].partition("Exception ignored")[0]
        raised = read_traceback(text)
        lines = [line for line in text.split("\n") if line.strip()]
        is_last = raised and any(raised.type in line for line in lines[-_LAST_WORDS:])
        return bool(raised and is_last and raised.frames and self.is_own(raised.frames[0].file))

    def _read(
        self, test: Test, raised: Raised | None, summary: str, notes: Notes, *, crashed: bool
    ) -> Failure:
        """`summary` describes the failure if there is no traceback."""
        stage = Stage.START if test.starts_project else Stage.VERIFY
        if raised is None:
            return Failure(Kind.OTHER, summary, stage, test=test, exception=_steady(summary), crashed=crashed)
        message = " ".join(raised.message.split())
        for aside in self.catalog.starting.asides:
            message = message.partition(aside)[0]
        said = f"{raised.type.rpartition('.')[2]}: {message[:300]}".rstrip(": ")
        own = next((f for f in reversed(raised.frames) if self.is_own(f.file)), None)
        place = f" ({self.place(own.file, own.line)})" if own else ""
        if remedy := native().remedy(raised.message + summary):
            failure = Failure(Kind.OTHER, f"{said[:80]}{place}. {remedy}")
        else:
            last_python = self.catalog.packages.last_python(said) or ""
            failure = replace(
                self._classified(raised, notes),
                message=said + place,
                last_python=last_python,
                first_python=self._first_python(raised, said),
            )
            failure = replace(failure, extras=self._extras(raised, failure.kind))
        frames = tuple(
            (f.file if f.file in _INLINE_CODE else os.path.relpath(self.absolute(f.file), self.root), f.line)
            for f in raised.frames
            if f.file in _INLINE_CODE or self.is_own(f.file)
        )
        inner = next((f for f in reversed(raised.frames) if f.package or f is own), None)
        after = raised.frames[raised.frames.index(own) :] if own else raised.frames
        failure = replace(
            failure, inner_frames=tuple((self._of_release(f), f.line) for f in after if f.package)
        )
        failure = replace(failure, raised_in_project=bool(own) and inner is own, steps=notes.steps)
        ends = {(file, line): call_end(self.absolute(file), line) for file, line in set(frames)}
        failure = replace(failure, call_ends=tuple(ends[each] for each in frames))
        return replace(failure, stage=stage, test=test, exception=_steady(said), frames=frames or (("", 0),))

    def _of_release(self, frame: Frame) -> str:
        package = self.installed.get(self.owner(frame.package or "") or "")
        return f"{frame.file.rpartition('site-packages/')[2]} {package.version if package else ''}"

    def is_own_module(self, name: str) -> bool:
        """Whether any file or folder of the project has this name. Its code may put that on the path."""
        return any(name in (file.stem, file.parent.name) for file in self._sources)

    def owner(self, module: str) -> str | None:
        """The installed distribution that has the module's package."""
        parts = module.split(".")
        return next(filter(None, (self._owners.get(".".join(parts[:n])) for n in (1, 2))), None)

    def place(self, file: str, line: int) -> str:
        return f"{os.path.relpath(self.absolute(file), self.root)}:{line}"

    def absolute(self, file: str) -> Path:
        return (self.root or Path("/")) / file

    def is_own(self, file: str) -> bool:
        path = self.absolute(file)
        inside = self.root and path.is_relative_to(self.root) and not path.is_relative_to(self.prefix)
        return bool(inside and "site-packages" not in file and os.path.isfile(path))

    def _extras(self, raised: Raised, kind: Kind) -> tuple[Extra, ...]:
        inner = next((frame for frame in reversed(raised.frames) if frame.package), None)
        package, file = (self.owner(inner.package or "") or "", inner.file) if inner else ("", "")
        is_missing = kind is Kind.MISSING_MODULE
        return extras_for(self.prefix, raised.message, package, Path(file), is_missing=is_missing)

    def _first_python(self, raised: Raised, said: str) -> str:
        """Code may be written for a later Python. If ours has what it lacks, some Python up to ours does."""
        missing, ours = raised.missing, sys.version_info.minor
        if raised.type == "SyntaxError" and raised.frames and self.is_own(raised.frames[-1].file):
            source = self.absolute(raised.frames[-1].file).read_bytes()
            return next((f"3.{minor}" for minor in range(7, ours + 1) if _parses(source, minor)), "")
        module = missing and missing.kind in ("module", "name") and (missing.module or missing.name)
        if (
            module
            and module.partition(".")[0] in sys.stdlib_module_names
            and not self.catalog.packages.last_python(f"{said} No module named '{module.partition('.')[0]}'")
        ):
            return "3.8"
        return self.catalog.starting.first_python(said)

    def _classified(self, raised: Raised, notes: Notes) -> Failure:
        missing, kind = raised.missing or _named_in_prose(raised, notes), raised.type.rpartition(".")[2]
        users = tuple(filter(None, (self.owner(f.package) for f in reversed(raised.frames) if f.package)))
        if missing and missing.kind in ("library", "program"):
            return Failure(
                Kind.MISSING_LIBRARY if missing.kind == "library" else Kind.MISSING_PROGRAM,
                name=missing.name,
                packages=users[:1],
                in_environment=missing.kind == "library"
                and os.path.isfile(f"{self.prefix}/lib/{missing.name}"),
            )
        if not missing and any(name.lower() in raised.message.lower() for name in notes.libraries):
            return Failure(Kind.MISSING_LIBRARY, name=f"lib{notes.libraries[0]}.so", packages=users[:1])
        if missing:
            name = ".".join(filter(None, (missing.module, missing.name)))
            shadowed = bool(
                self.root and f"({self.root}/" in raised.message and "site-packages" not in raised.message
            )
            provider = self.owner(name) or self.catalog.packages.provider(name)
            if provider in self._owners.values() and provider and not shadowed:
                site, unfound = self.installed[provider].base, notes.unfound
                if missing.module and (absent := lacking_module(site, missing.module, missing.name, unfound)):
                    return Failure(Kind.MISSING_MODULE, name=absent, packages=_first_few(provider, *users))
                return Failure(Kind.MISSING_NAME, name=name, packages=_first_few(provider, *users))
            top = name.partition(".")[0]
            # A folder without code, such as wandb/, imports in place of a package that is absent.
            if (
                missing.module == top
                and not self._may_mean_own(top, raised)
                and os.path.isdir(self.absolute(top))
            ):
                return Failure(Kind.MISSING_MODULE, name=top, packages=_first_few(*users))
            if missing.kind == "module":
                if self._is_root(name, raised):
                    return Failure(Kind.MISSING_MODULE, name=name, in_project=True, in_root=True)
                in_project, place = (
                    bool(raised.missing) and self._may_mean_own(top, raised),
                    self.absolute(name),
                )
                return Failure(
                    Kind.MISSING_MODULE,
                    name=name,
                    packages=_first_few(*users),
                    in_project=in_project,
                    in_root=in_project and (os.path.isdir(place) or os.path.isfile(f"{place}.py")),
                )
            if not users and self._is_gone_from_project(missing.name, raised.message):
                return Failure(Kind.OWN_CODE, name=kind, in_project=True)
        about = [
            name
            for name, signs in self.catalog.starting.about.items()
            if any(s in raised.message for s in signs)
        ]
        suspects = [name for name in map(self.owner, notes.suspects) if name]
        is_own = missing and not raised.frames[-1].package and self.is_own(raised.frames[-1].file)
        if not suspects and (not users or is_own):
            return Failure(Kind.OTHER if kind in _NOT_DRIFT else Kind.OWN_CODE, name=kind)
        packages = _first_few(*about, *suspects, *users)
        if kind in _NOT_DRIFT and not self.catalog.starting.shows_drift(raised.message):
            return Failure(Kind.OTHER, name=kind, packages=packages)
        return Failure(
            Kind.RAISED, name=kind, packages=packages, versions=self._named_releases(raised.message)
        )

    def _named_releases(self, message: str) -> dict[str, str]:
        """Of frameworks, as in "changed in PyTorch 2.6" or "needs torch>=2.1"."""
        named = {}
        for table in self.catalog.frameworks.values():
            before = rf"(?<![\w./-])(?:{table.title}|{table.module})(?: ?[<>]=? ?| (?:[a-z]+ ){{0,3}})v?"
            if found := re.search(rf"{before}(\d+\.\d+(?:\.\d+)?)\b", message, re.IGNORECASE):
                named[table.reported] = found[1]
        return named

    def _is_gone_from_project(self, name: str, message: str) -> bool:
        """Whether a file of the project was asked for a name that it lacks, whatever is installed."""
        found = re.fullmatch(r"cannot import name .* \((.+\.py)\)", message.strip())
        if not found or not self.is_own(found[1]):
            return False
        sources = rf"\b{re.escape(name)}\b|import \*|__getattr__|globals\(|setattr\(|sys\.modules|__path__"
        return not re.search(sources.encode(), self.absolute(found[1]).read_bytes())

    def _is_root(self, module: str, raised: Raised) -> bool:
        """Code may be written to be run from the folder above, as in `from checkout import models`."""
        if not self.root or module != self.root.name or not raised.frames:
            return False
        line = linecache.getline(str(self.absolute(raised.frames[-1].file)), raised.frames[-1].line)
        inner = re.search(rf"\b{re.escape(module)}(?:\.| import )(\w+)", line)
        names = ("__init__.py", *((inner[1], f"{inner[1]}.py") if inner else ()))
        return any(os.path.exists(self.root / name) for name in names)

    @cached_property
    def installed(self) -> dict[str, inventory.Package]:
        return inventory.installed(self.prefix)

    @cached_property
    def _owners(self) -> dict[str, str]:
        """By top-level module, or by its first two parts in a namespace package."""
        owners = {}
        for name, package in self.installed.items():
            paths = [file.path.split("/") for file in package.files() if file.path.endswith((".py", ".so"))]
            regular = {parts[0] for parts in paths if len(parts) < 3 and parts[-1].startswith("__init__.")}
            for parts in paths:
                shown = parts[:1] if len(parts) == 1 or parts[0] in regular else parts[:2]
                owners[".".join(part.partition(".")[0] for part in shown)] = name
            if not paths and (listed := package.record / "top_level.txt").is_file():
                owners |= dict.fromkeys(listed.read_text(errors="replace").split(), name)
        return owners

    @cached_property
    def _sources(self) -> list[Path]:
        folders = walk(self.root, depth=4, folders=2000) if self.root else ()
        return [file for files in folders for file in files if file.suffix == ".py"]

    def _may_mean_own(self, module: str, raised: Raised) -> bool:
        """A file deep in another part of the project, such as a/util/datasets.py, may only share its name."""
        if not self.root:
            return False
        files = (self.absolute(frame.file) for frame in raised.frames if self.is_own(frame.file))
        near = {file.relative_to(self.root).parts[0] for file in files}
        places = (place.relative_to(self.root).parts for place in self._importable if place.stem == module)
        is_known, is_side = self.catalog.package_of(module), SIDE_FOLDERS.fullmatch
        return any(
            not is_known or parts[0] in near or (len(parts) <= 2 and not (parts[1:] and is_side(parts[0])))
            for parts in places
        )

    @cached_property
    def _importable(self) -> set[Path]:
        """What could be imported from the project by a name of one part, given the right path."""
        sources = self._sources
        packages = {file.parent for file in sources if file.name == "__init__.py"}
        places = {
            *(file for file in sources if file.name != "__init__.py"),
            *(file.parent for file in sources),
            *(
                file.parent / name
                for file in sources
                if file.name == "setup.py"
                for name in _extensions(file)
            ),
        }
        return {
            place for place in places if place.parent not in packages - {self.root} and place != self.root
        }


def _extensions(setup: Path) -> list[str]:
    """The top-level modules that a setup.py compiles."""
    with contextlib.suppress(OSError):
        found = re.findall(rb"""Extension\(\s*(?:name\s*=\s*)?["'](\w+)["']""", setup.read_bytes())
        return [name.decode() for name in found]
    return []


def _named_in_prose(raised: Raised, notes: Notes) -> Missing | None:
    """A package may look for a module, and later say in its own words that it is not installed."""
    return _named(raised.message, notes.unfound) if raised.type in IMPORT_ERRORS else None


def _named(message: str, modules: Sequence[str]) -> Missing | None:
    said = re.sub(r"\S+/\S*", "", message)
    words = re.findall(r"\w+", f"{said.replace('-', '_')} {said}")  # It may give the name on PyPI.
    unfound = {name.lower(): name for name in modules if name not in sys.stdlib_module_names}
    return next((Missing("module", unfound[word]) for word in map(str.lower, words) if word in unfound), None)


def _first_few(*names: str) -> tuple[str, ...]:
    return tuple(dict.fromkeys(names))[:_MOST_PACKAGES]


def _steady(message: str) -> str:
    """Without the addresses and absolute paths, which differ from run to run."""
    return re.sub(r"0x[0-9a-f]+|(?<![\w.])/[^\s'\"),]+", "", message)


def _parses(source: bytes, minor: int) -> bool:
    with contextlib.suppress(SyntaxError, ValueError, RecursionError), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return bool(ast.parse(source, feature_version=(3, minor)))
    return False
