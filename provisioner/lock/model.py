"""A lock: the exact files of each stack, and what they were chosen for. It holds no registry's address."""

from urllib.parse import unquote

from msgspec import Struct

from provisioner.core.findings import Finding
from provisioner.lock.amendments import Action, Amendment
from provisioner.request.model import Overrides
from provisioner.stack.extensions import Compiler
from provisioner.stack.model import Stack
from provisioner.stack.plan import Pin, Summary
from provisioner.target.host import Host

FORMAT = 1


class CondaPackage(Struct, frozen=True, omit_defaults=True, kw_only=True):
    source: str
    channel: str = ""
    """For the source `project`, the last part of the channel's name or address. For `nvidia`, its label."""
    subdir: str
    file: str
    sha256: str = ""
    md5: str = ""
    size: int = 0

    @property
    def name(self) -> str:
        return self.file.rsplit("-", 2)[0]

    @property
    def version(self) -> str:
        return self.file.rsplit("-", 2)[1]

    @property
    def build(self) -> str:
        return self.file.rsplit("-", 2)[2].removesuffix(".conda").removesuffix(".tar.bz2")


class PipPackage(Struct, frozen=True, kw_only=True):
    name: str
    version: str
    source: str
    file: str = ""
    sha256: str = ""
    size: int = 0
    url: str = ""
    """Only for a git repository or an archive that the project names."""
    private: bool = False
    """Whether it came from the author's extra index. A public package of that name must not replace it."""

    @property
    def named_version(self) -> str:
        """The version in the wheel's file name, which installers use.

        Its metadata may lack the local part.
        """
        return (
            unquote(self.file).split("-")[1]
            if self.file.endswith(".whl") and "-" in self.file
            else self.version
        )

    @property
    def requirement(self) -> str:
        return f"{self.name} @ {self.url}" if self.url else f"{self.name}=={self.version}"


class LocalPackage(Struct, frozen=True):
    """The project itself, or a package in its tree."""

    name: str
    path: str
    editable: bool


class StackEntry(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """One stack's part of the manifest."""

    folder: str
    plan: Summary
    stack: Stack
    glibc: str
    """The oldest glibc that every locked file runs on."""
    conda_count: int
    pip_count: int
    """The two counts reveal a package list that was cut short or badly merged."""
    pins: tuple[Pin, ...] = ()
    """The packages that come from a page of `jax-releases`, `pytorch` or `extensions`."""
    direct: tuple[str, ...] = ()
    """The project's own dependencies, which must import."""
    listed: tuple[str, ...] = ()
    """Packages that only a dump of the author's environment lists. The project may never use them."""
    local: tuple[LocalPackage, ...] = ()
    compiler: Compiler | None = None
    lacks_nvcc: bool = False
    """Whether something compiles at run time but no nvcc is locked. The machine's nvcc is then hidden."""
    variables: dict[str, str] = {}
    """The variables that the project's conda file sets."""
    notes: tuple[Finding, ...] = ()
    amendments: tuple[Amendment, ...] = ()
    checksum: str = ""
    """A checksum of the package lists, which reveals edits by hand. The oldest locks have none."""

    @property
    def root_on_path(self) -> bool:
        return any(each.action is Action.ROOT_ON_PATH for each in self.amendments)

    @property
    def libraries_on_path(self) -> tuple[str, ...]:
        wanted = (each for each in self.amendments if each.action is Action.LIBRARY_ON_PATH)
        return tuple(sorted(each.values[0] for each in wanted if each.is_well_formed))

    @property
    def mending_variables(self) -> dict[str, str]:
        has_one = any(each.action is Action.ONE_THREAD for each in self.amendments)
        return {"OMP_NUM_THREADS": "1"} if has_one else {}

    @property
    def settings(self) -> tuple[object, ...]:
        """How two environments with the same packages may still differ."""
        return self.root_on_path, self.libraries_on_path, *self.mending_variables.items()

    @property
    def uses_checkout(self) -> bool:
        """Whether an environment of this stack refers to the project's folder."""
        return bool(self.local) or self.root_on_path


class Manifest(Struct, frozen=True, kw_only=True):
    format: int
    digest: str
    inputs: tuple[str, ...]
    """What the project's files said, so that a stale lock can tell what changed."""
    documented: tuple[str, ...] | None = None
    """What the README said. Only old locks, which have no `files`, hold this. The oldest have neither."""
    files: dict[str, str] | None = None
    """A digest of each dependency file."""
    overrides: Overrides
    stacks: tuple[StackEntry, ...]


class LockedStack(Struct, frozen=True):
    entry: StackEntry
    conda: tuple[CondaPackage, ...]
    """In the order of installation."""
    pip: tuple[PipPackage, ...]

    @property
    def sources(self) -> set[str]:
        return (
            {p.source for p in self.conda}
            | {p.source for p in self.pip}
            | {p.source for p in self.entry.pins}
        )

    @property
    def is_for_gpu(self) -> bool:
        return any(host.gpus for host in self.entry.plan.hosts)

    @property
    def versions(self) -> dict[str, str]:
        return {p.name: p.version for p in self.conda} | {p.name: p.version or p.url for p in self.pip}


class Lock(Struct, frozen=True, kw_only=True):
    digest: str
    inputs: tuple[str, ...]
    documented: tuple[str, ...] | None = None
    files: dict[str, str] | None = None
    overrides: Overrides
    stacks: tuple[LockedStack, ...]

    @property
    def hosts(self) -> tuple[Host, ...]:
        return tuple(host for stack in self.stacks for host in stack.entry.plan.hosts)
