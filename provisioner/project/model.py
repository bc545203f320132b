"""What a repository asks for. A `firm` requirement must hold; any other is a preference."""

import datetime
import re
from pathlib import Path
from typing import Literal

from msgspec import Struct

from provisioner.core.findings import Finding
from provisioner.core.versions import canonical

Machine = Literal["", "gpu", "cpu"]


class Origin(Struct, frozen=True):
    file: str
    """Relative to the project's root, or the name of a command-line option."""
    line: int | None = None

    def __str__(self) -> str:
        return self.file if self.line is None else f"{self.file}:{self.line}"


class PipRequirement(Struct, frozen=True, kw_only=True):
    name: str
    """Canonical. Empty for a URL or path that does not state its name."""
    extras: tuple[str, ...] = ()
    specifier: str = ""
    """PEP 440, local version included: "==0.4.13+cuda11.cudnn86"."""
    marker: str = ""
    url: str = ""
    """A VCS or archive URL as pip writes it: "git+https://host/repo@ref#subdirectory=x"."""
    path: str = ""
    """A folder or archive on disk other than the project itself, relative to the root."""
    editable: bool = False
    firm: bool = True
    machine: Machine = ""
    """Limits it to GPU or CPU targets, if it comes from an extra such as `gpu`."""
    is_link: bool = False
    """Whether the docs only link to its repository. They may mean a release of it."""
    origin: Origin

    @property
    def known_as(self) -> str:
        """The name, or else the last part of the URL or path, so that --without can always name it."""
        last = (self.url or self.path).rstrip("/").rpartition("/")[2]
        return self.name or canonical(re.split(r"[@#?]|\.git\b", last)[0])


class CondaRequirement(Struct, frozen=True, kw_only=True):
    name: str
    version: str = ""
    """In conda's syntax, with `=1.2` written as "1.2.*" and `=1.2=build` as "==1.2"."""
    build: str = ""
    channel: str = ""
    firm: bool = True
    """False for the entries of a `conda env export` dump."""
    origin: Origin


class PythonRequirement(Struct, frozen=True):
    specifier: str
    """PEP 440, to be matched against a minor version: "==3.8.*", ">=3.9,<3.11"."""
    firm: bool
    origin: Origin
    from_docs: bool = False
    """True if only the docs or a Dockerfile state it. They may be older than the code."""

    @property
    def is_exact(self) -> bool:
        """Whether it names one Python, and not a range."""
        return self.specifier.startswith("==")


class CudaHint(Struct, frozen=True):
    """A CUDA version that prose or a base image names, such as "11.3" or "12"."""

    version: str
    origin: Origin


class Mention(Struct, frozen=True):
    """A word with a version after it, as in "PyTorch 1.7" or the tag of a base image."""

    word: str
    specifier: str
    exact: bool
    """True for a pin or an image tag, which is more reliable than a version in a sentence."""
    origin: Origin


class SystemPackage(Struct, frozen=True):
    """A package that an `apt install` line names."""

    name: str
    required: bool
    """False if the line is in a Dockerfile, or the text makes it depend on something."""
    origin: Origin


class Index(Struct, frozen=True):
    kind: Literal["index", "find-links"]
    url: str
    """For a find-links folder on disk, its absolute path."""
    origin: Origin
    packages: tuple[str, ...] = ()
    """If any, the only packages that the project takes from this index."""


class SetupArguments(Struct, frozen=True):
    """What a setup.py passed to `setup()` when it was run."""

    install_requires: list[str]
    extras_require: dict[str, list[str]]
    name: str = ""
    python_requires: str = ""


class Project(Struct, frozen=True, kw_only=True):
    root: Path
    file: Path | None = None
    """The one file that --project named."""
    name: str = ""
    """The distribution name, if the project is a package and states it."""
    installable: bool = False
    setup_script: str = ""
    """The setup.py, relative to the root, if it computes its requirements and has not been run yet."""
    is_incomplete: bool = False
    """True if some of those requirements could not even be guessed."""
    setup_flags: dict[str, tuple[str, ...]] = {}
    """By folder, the flags of its own that the docs give a setup.py, as in `setup.py develop --no_ext`."""
    unsaved: dict[Path, bytes] = {}
    """The contents that were read in place of those on disk."""
    files: tuple[str, ...] = ()
    """The dependency files that were read, relative to the root."""
    digests: dict[str, str] = {}
    """A digest of each of those files, and of the other usual dependency files in the root."""
    changed: datetime.date | None = None
    """The last commit that changed those files; None without history."""
    uncommitted: tuple[str, ...] = ()
    """The packages on uncommitted lines of those files, which may be newer than `changed`."""
    added_later: dict[str, datetime.date] = {}
    """The few packages that were added long after `changed`, each with the date of that commit."""
    inferred: bool = False
    """True when no file lists the dependencies, and they come from install lines or imports."""
    pythons: tuple[PythonRequirement, ...] = ()
    """Most trusted first."""
    requirements: tuple[PipRequirement, ...] = ()
    declared: tuple[PipRequirement, ...] = ()
    """The requirements of the dependency files alone, before the instructions in the docs were followed."""
    optional: tuple[PipRequirement, ...] = ()
    """What the project offers and does not require, most trusted first. A name may come more than once."""
    empty_submodules: tuple[str, ...] = ()
    """Relative to the root. A requirement's path may lead into one."""
    constraints: tuple[PipRequirement, ...] = ()
    """Bounds that add no package: `-c` files (firm) and the pins of the project's own lock (not firm)."""
    overrides: tuple[PipRequirement, ...] = ()
    """Bounds that replace what any package declares."""
    conda: tuple[CondaRequirement, ...] = ()
    """Without `python` and `pip` themselves."""
    channels: tuple[str, ...] = ()
    indexes: tuple[Index, ...] = ()
    hints: tuple[PipRequirement | CondaRequirement, ...] = ()
    """What install lines in the README and the Dockerfile name, most trusted first. Never firm."""
    system: tuple[SystemPackage, ...] = ()
    mentions: tuple[Mention, ...] = ()
    cuda_hints: tuple[CudaHint, ...] = ()
    variables: tuple[tuple[str, str], ...] = ()
    """The `variables:` of a conda file."""
    notes: tuple[Finding, ...] = ()
    """What the readers chose, skipped or changed."""

    @property
    def all_channels(self) -> list[str]:
        """The project's channels, including those that single requirements name."""
        return [*self.channels, *(requirement.channel for requirement in self.conda)]
