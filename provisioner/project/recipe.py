"""Adds what the project's instructions require beyond its dependency file, and lists the optional rest."""

import contextlib
import itertools
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Literal

from msgspec.structs import replace

from provisioner.catalog.catalog import Catalog
from provisioner.core.errors import BadInput
from provisioner.core.findings import listed
from provisioner.core.redact import redact
from provisioner.core.sources import CONDA_FORGE
from provisioner.core.versions import canonical
from provisioner.project.code.extensions import compiles_cuda
from provisioner.project.code.guesses import known_packages
from provisioner.project.collector import Collector, quoted
from provisioner.project.declared import is_exact, pinned_names, read_tools
from provisioner.project.discovery import GPU_WORD, OTHER_MACHINES, SIDE_WORDS, covers, other_lists, trial
from provisioner.project.docs.bullets import find_offers
from provisioner.project.docs.hints import Hints, Step
from provisioner.project.docs.notebook_installs import notebook_installs
from provisioner.project.formats.document import Node
from provisioner.project.formats.lists import kind_of
from provisioner.project.formats.metadata import PACKAGING_FILES
from provisioner.project.formats.package import PackageMetadata
from provisioner.project.formats.selection import Selection
from provisioner.project.layout import is_inside
from provisioner.project.model import CondaRequirement, Machine, PipRequirement
from provisioner.project.subfolders import Subfolders
from provisioner.project.usage import Usage

_PART_LIMIT = 100
_SIDE_TITLE = re.compile(r"\b(tests|documentation|docs)\b")
_NOT_PACKAGES = re.compile(
    r"python\d*|pip|\w*conda\d*|cuda\w*|nvcc|gpu|nvidia|linux|ubuntu|windows|macos|gcc|glibc|git|ffmpeg"
)


class Recipe:
    """Sorts the steps of the docs into required and optional ones.

    A doubtful step counts as optional. If it was needed after all, its package is added when an import
    fails, whereas a package that was wrongly planned may stop the whole installation.
    """

    def __init__(
        self,
        collector: Collector,
        hints: Hints,
        package: PackageMetadata,
        tool: Node,
        subfolders: Subfolders,
        asked: Iterable[str],
    ) -> None:
        """`asked` holds the extras and groups that the user named."""
        self.collector, self.hints, self.package, self.tool = collector, hints, package, tool
        self.subfolders, self.catalog = subfolders, Catalog()
        self.compiled: list[PipRequirement] = []
        """Required packages that compile CUDA code. That takes long, so only a failed import adds them."""
        self._extras: set[str] = set()
        """The extras that have been required."""
        self._known = known_packages(self.catalog)
        self._machine_chosen = any(_machine(canonical(name)) for name in asked)

    def use_checkout(self) -> None:
        """Takes the repository's own packages from the checkout, and not from its URL."""
        found = self.collector.requirements
        found = [r for r in found if not (self.package.installable and self.subfolders.own_folder(r) == ".")]
        self.collector.requirements = [
            self.subfolders.from_checkout(r) if r.url or not r.name else r for r in found
        ]

    def follow_steps(self, *, inferred: bool) -> None:
        """Adds the required steps. With `inferred`, their packages have been added already."""
        main, steps = self._main_step(), self.hints.steps
        beside = [s for s in steps if main and s is not main and s.context.is_required_beside(main.context)]
        required = [main, *beside] if main else []
        # Later commands that install the package again are alternatives, so only the first of a kind counts.
        for step in [step for step in required if self._installs_package(step)][:1]:
            self._require_parts(step)
        for step in [step for step in steps if "/" in step.folders and not step.context.is_aside][:1]:
            if step.context.is_unconditional and not self._extras:
                self._require_parts(step)
        for step in (step for step in steps if any(step is each for each in required)):
            for file in step.files:
                self._require_list(self.collector.root / file)
            self._require_folders(step)
            if not inferred:
                self._require_packages(step)

    def add_used_extras(self, usage: Usage) -> None:
        """Adds an extra that the docs only offer, if their first command imports one of its packages."""
        steps = (step for step in self.hints.steps if not step.context.is_aside)
        offered = dict.fromkeys(extra for step in steps for extra in self._extras_of(step))
        names = [extra for extra in offered if extra not in self._extras and not _machine(extra)]
        parts = {name: self._part("extra", name).requirements for name in names[:_PART_LIMIT]}
        for module in sorted(usage.first_imports) if parts else ():
            package = canonical(self.catalog.packages.providers.get(module, module))
            holders = [name for name, part in parts.items() if any(r.name == package for r in part)]
            if holders and package not in {r.name for r in self.collector.requirements} | self._conda_names():
                self._require_part("extra", min(holders, key=lambda name: len(parts[name])))

    def add_used_packages(self, folders: Iterable[str]) -> None:
        """Adds these packages in subfolders, and the other subfolder packages that they depend on."""
        by_name = {package.name: folder for folder, package in self.subfolders.packages.items()}
        pending, listless = list(folders), not self.collector.files
        for folder in pending:  # The list grows as it is walked.
            package = self.subfolders.packages[folder]
            # A requirement on its name means this package, and not one of that name on PyPI.
            self.collector.requirements = [
                replace(package, extras=r.extras) if r.name == package.name and not (r.url or r.path) else r
                for r in self.collector.requirements
            ]
            if self._require([package]):
                self.collector.note(package.origin, f"The commands in the docs use ./{folder}.")
                self.collector.files += [self.collector.root / package.origin.file] if listless else []
            self._require_list(self.collector.root / folder / "requirements.txt")
            needs = self.subfolders.dependencies(folder)
            pending += [by_name[name] for name in needs if name in by_name and by_name[name] not in pending]

    def follow_bullets(self) -> None:
        """Adds the packages of a list in prose.

        Such a list also names drivers and programs, so doubtful entries are skipped.
        """
        for bullet in self.hints.bullets:
            package = self._on_pypi(bullet.package)
            if package and bullet.required and (package.name in self._known or bullet.as_pip):
                if self.catalog.framework_of(package.name):
                    self._require_companion(package)
                elif package.name not in self._conda_names():
                    self.collector.files = self.collector.files or [self.collector.root / package.origin.file]
                    self._require([package])

    def add_machine_extras(self) -> None:
        """Adds the extra `gpu` or `cpu`, unless the user or the instructions chose such an extra."""
        if any(r.machine == "gpu" for r in self.collector.requirements):
            return
        for machine in ("gpu", "cpu"):
            extras = [extra for extra in self.package.extras if _machine(extra) == machine]
            plain = [extra for extra in extras if extra in ("gpu", "cuda", "cpu")]
            if len(choices := plain[:1] or extras) == 1:
                self._require_part("extra", choices[0])

    def optional(self) -> Iterator[PipRequirement]:
        """The packages that the project mentions and does not require, the most trusted first."""
        steps = [package for step in self.hints.steps for package in step.packages]
        lines = [p for p in (*steps, *self.hints.packages) if isinstance(p, PipRequirement)]
        lines += self.hints.repositories
        parts = [("extra", name) for name in self.package.extras] + [
            ("group", name) for name in self.package.groups
        ]
        parts.sort(key=lambda part: part[1] in SIDE_WORDS)
        offers = [
            *self.compiled,
            *(self._local(package) for package in lines),
            *(
                self._on_pypi(bullet.package)
                for bullet in self.hints.bullets
                if bullet.as_pip or bullet.under_requirements or bullet.package.name in self._known
            ),
            *(
                package
                for kind, name in parts[:_PART_LIMIT]
                if _machine(name) != "other"
                for package in self._part(kind, name).requirements
            ),
            *(
                p
                for path in other_lists(self.collector, self.hints)
                for p in trial(self.collector, path).requirements
            ),
            *self.subfolders.packages.values(),
            *map(
                self._on_pypi, find_offers(self.hints.lines, {*self._known, *self.catalog.packages.misnamed})
            ),
            *map(self._local, notebook_installs(self.collector.root)),
            *(
                PipRequirement(name=name, specifier=each.specifier, firm=False, origin=each.origin)
                for each in self.hints.mentions
                if each.exact and (name := canonical(each.word)) in self._known
                if not self.catalog.framework_of(name)
            ),
        ]
        planned = {r.known_as for r in self.collector.requirements if not r.machine} | self._conda_names()
        planned |= {self.package.name, "."}
        return (offer for offer in offers if offer and (offer.known_as not in planned or offer.extras))

    def note_compiled(self) -> None:
        for package in dict.fromkeys(self.compiled):
            spec = f"./{package.path}" if package.path else package.name + package.specifier
            message = f"{spec} compiles CUDA code, so it is added only if it is needed and has a wheel."
            self.collector.warn(
                package.origin, message, "To plan it anyway, add it to the project's requirements."
            )

    def _main_step(self) -> Step | None:
        """The step that installs the dependency file or the package, or else the first install step."""
        read = set(map(self.collector.relative, self.collector.files))
        steps = [step for step in self.hints.steps if not step.context.is_aside]
        mains = [step for step in steps if read.intersection(step.files) or self._installs_package(step)]
        mains.sort(key=lambda step: (not step.context.about_installing, step.context.called_optional))
        plain = (step for step in steps if step.context.about_installing and step.context.is_unconditional)
        return next(itertools.chain(mains, plain), None)

    def _installs_package(self, step: Step) -> bool:
        return not {".", self.collector.relative(self.package.folder)}.isdisjoint(step.folders)

    def _extras_of(self, step: Step) -> list[str]:
        """The project's extras that a step installs, from the checkout or by the project's name."""
        own = [f for f in step.folders if f in (".", "/", self.collector.relative(self.package.folder))]
        extras = [extra for folder in own for extra in step.folders[folder]]
        extras += step.command.values("--extra", "--extras", "-E")
        if "--all-extras" in step.command.options:
            extras += [extra for extra in self.package.extras if not _machine(extra)]
        return list(map(canonical, extras)) if own else []

    def _require_parts(self, step: Step) -> None:
        """Adds the extras and groups of `pip install -e .[train]` and `uv sync --extra train`."""
        for extra in self._extras_of(step):
            if step.context.about_installing or not _SIDE_TITLE.search(step.context.title):
                self._require_part("extra", extra)
        for group in step.command.values("--group", "--with"):
            self._require_part("group", canonical(group))

    def add_default_groups(self) -> None:
        """Adds the groups that `uv sync` and `uv run` install by default."""
        syncs = [step.command for step in self.hints.steps if step.command.is_uv_sync]
        if not (syncs or self.hints.uses_uv_run) or (syncs and "--no-default-groups" in syncs[0].options):
            return
        stated = self.tool["uv"]["default-groups"].value
        groups = stated if isinstance(stated, list) else self.package.groups if stated == "all" else ["dev"]
        refused = syncs[0].values("--no-group") + ["dev"] * ("--no-dev" in syncs[0].options) if syncs else []
        for group in groups:
            if group not in refused:
                self._require_part("group", canonical(str(group)), is_default=True)

    def _part(self, kind: str, name: str) -> Collector:
        """Reads an extra or a group without adding it to the project. Errors in it are ignored."""
        scratch = Collector(self.collector.root)
        selection = Selection(scratch, self.package)
        with contextlib.suppress(BadInput):
            (selection.add_extra if kind == "extra" else selection.add_group)(name)
            selection.absorb_own()
            read_tools(replace(self.tool, collector=scratch), selection)
        return scratch

    def _require_part(self, kind: str, name: str, *, is_default: bool = False) -> None:
        """Nobody asked for a default group, so a URL in it is only a preference."""
        machine = _machine(name)
        if machine == "other" or (machine and self._machine_chosen):
            return
        self._extras.update([name] if kind == "extra" else ())
        part = self._part(kind, name)
        wanted = (replace(r, firm=False) if is_default and r.url else r for r in part.requirements)
        if added := self._require(replace(r, machine=machine) for r in wanted):
            only = f" for a {machine.upper()} target" if machine else ""
            self.collector.note(added[0].origin, f"The {kind} {quoted(name)} is planned too{only}.")
            self.collector.indexes += part.indexes if machine != "cpu" else []

    def _require_list(self, path: Path) -> None:
        """Adds a second `-r` file.

        A file with much the same packages as the first is an alternative, and is skipped.
        """
        words = set(re.findall(r"[a-z0-9]+", self.collector.relative(path).lower()))
        if path in self.collector.files or words & (SIDE_WORDS | OTHER_MACHINES):
            return
        if not is_inside(self.collector.relative(path)) or kind_of(self.collector, path, named=True) != "pip":
            return
        more = trial(self.collector, path)
        alternative = any(covers(trial(self.collector, file), more) for file in self._lists())
        if not more.problems and not alternative and (added := self._require(more.requirements)):
            # As with the first list, a pin outranks the package's own bound.
            pinned = pinned_names(added)
            self.collector.requirements = [
                replace(r, specifier="")
                if r.name in pinned and Path(r.origin.file).name in PACKAGING_FILES
                else r
                for r in self.collector.requirements
            ]
            self.collector.files += more.files
            self.collector.indexes += more.indexes
            self.collector.constraints += more.constraints

    def _lists(self) -> list[Path]:
        return [file for file in self.collector.files if kind_of(self.collector, file) == "pip"]

    def _require_folders(self, step: Step) -> None:
        listless = not self.collector.files
        for folder, extras in step.folders.items():
            package = self.subfolders.packages.get(folder)
            if package and self._require([replace(package, extras=extras, origin=step.origin)]):
                self.collector.note(step.origin, f"This step adds ./{folder}.")
                self.collector.files += [self.collector.root / package.origin.file] if listless else []

    def _require_packages(self, step: Step) -> None:
        command, added = step.command, []
        # These options apply to one command only, which a list of requirements cannot express.
        if (
            "--no-deps" in command.options
            or not all(self.catalog.is_source(url) for url, _ in command.indexes)
            or not set(command.channels) <= {CONDA_FORGE}
        ):
            return
        for package in step.packages:
            if isinstance(package, CondaRequirement):
                self._require_conda(package)
            elif self.catalog.framework_of(self.catalog.packages.misnamed.get(package.name, package.name)):
                self._require_companion(package)
            elif (local := self._local(package)) and (
                local.specifier or local.name not in self.catalog.packages.basics
            ):
                added += self._require([local])
        if added:
            self.collector.note(step.origin, f"This step adds {listed([redact(r.known_as) for r in added])}.")

    def _require_conda(self, package: CondaRequirement) -> None:
        table, name = self.catalog.conda, self.catalog.conda.pypi_name(package.name)
        taken = {r.name for r in self.collector.requirements} | self._conda_names()
        stack = (
            self.catalog.framework_of(name) or table.is_cuda(package.name) or package.name in table.flavours
        )
        if not (stack or name in taken or table.is_system(package.name)) and package.channel in (
            "",
            CONDA_FORGE,
        ):
            self.collector.conda.append(package)
            self.collector.note(package.origin, f"This step adds conda's {package.name}.")

    def _require_companion(self, package: PipRequirement) -> None:
        """Adds, say, torchvision beside torch. It has no version, because that must follow torch's."""
        names = {r.name for r in self.collector.requirements} | self._conda_names()
        if self.catalog.framework_of(package.name) in set(map(self.catalog.framework_of, names)) - {None}:
            self._require([PipRequirement(name=package.name, firm=False, origin=package.origin)])

    def _require(self, packages: Iterable[PipRequirement]) -> list[PipRequirement]:
        """Adds and returns the packages that bring a new name, version, extra or source."""
        stated: dict[str, list[PipRequirement]] = {}
        for requirement in self.collector.requirements:
            stated.setdefault(requirement.known_as, []).append(requirement)
        conda, added = self._conda_names(), []
        for package in packages:
            earlier = [r for r in stated.get(package.known_as, ()) if r.machine in ("", package.machine)]
            if package.known_as in conda or (
                package.path and any(r.path == package.path for r in self.collector.requirements)
            ):
                continue
            if any(is_exact(r) if package.firm else r.specifier or r.url or r.path for r in earlier):
                package = replace(package, specifier="", url="", path="", editable=False)
            news = set(package.extras).difference(*(r.extras for r in earlier))
            if earlier and not (package.name and (news or package.specifier or package.url or package.path)):
                continue
            if not earlier and self._compiles(package):
                self.compiled.append(package)
            else:
                added.append(package)
        self.collector.requirements += added
        return added

    def _compiles(self, package: PipRequirement) -> bool:
        if package.path:
            return compiles_cuda(self.collector.root / package.path)
        return package.known_as in self.catalog.packages.extensions and ".whl" not in package.url

    def _local(self, package: PipRequirement) -> PipRequirement | None:
        """Returns the package, from the checkout if it is there.

        Returns None for the project itself, and for a requirements file given without -r.
        """
        if self.subfolders.own_folder(package) == "." or package.name.endswith("-txt"):
            return None
        if not package.url:
            own = next((p for p in self.subfolders.packages.values() if p.name == package.name), None)
            if own:
                return replace(own, extras=package.extras, firm=False, origin=package.origin)
            if package.name in self.subfolders.repository_names:
                return None
        return self.subfolders.from_checkout(package)

    def _on_pypi(self, package: PipRequirement) -> PipRequirement | None:
        if _NOT_PACKAGES.fullmatch(package.name) or self.catalog.conda.is_cuda(package.name):
            return None
        return self._local(
            replace(package, name=self.catalog.packages.misnamed.get(package.name, package.name))
        )

    def _conda_names(self) -> set[str]:
        return {self.catalog.conda.pypi_name(package.name) for package in self.collector.conda}


def _machine(part: str) -> Machine | Literal["other"]:
    """The kind of machine that an extra or a group is named for."""
    words = part.split("-")
    if OTHER_MACHINES.intersection(words) - {"cpu"}:
        return "other"
    if part == "cpu":
        return "cpu"
    return "gpu" if part != "linux" and GPU_WORD.fullmatch(part) else ""
