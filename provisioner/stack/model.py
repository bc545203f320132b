"""A stack, whether planned, locked, probed or read from a log. None always means "not known"."""

from msgspec import Struct

from provisioner.catalog.tables import PtxasUse
from provisioner.core.causes import Cause


class Framework(Struct, frozen=True, kw_only=True, omit_defaults=True):
    name: str
    label: str
    """The build as people would name it: "jaxlib 0.4.13+cuda11.cudnn86"."""
    gpu: bool | None
    cuda: str | None = None
    cudnn: str | None = None
    """`cuda` and `cudnn` are what it was built with."""
    toolkits: str = ""
    """The CUDA releases whose libraries it runs with."""
    code: str = ""
    """Its device code, such as "sm_70 sm_80 compute_80"."""
    ceiling: str | None = None
    """The newest compute capability that its compiler knows."""
    glibc: str | None = None
    ptxas: PtxasUse = "no"


class Component(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """A CUDA library, ptxas or libdevice."""

    name: str
    version: str | None = None
    cuda: str | None = None
    """The toolkit release that it comes from. If only the CUDA major is known, just that number."""
    code: dict[str, str] = {}
    """Device code that was measured, by file. Without it the catalog's claim is used."""
    path: str | None = None
    fault: str | None = None
    """Why it could not be found or loaded."""


class Need(Struct, frozen=True, omit_defaults=True):
    """A bound that `owner` puts on a package, a component, or `toolkit`."""

    owner: str
    name: str
    specifier: str
    cause: Cause = Cause.PIN_CONFLICT
    reason: str = ""


class Stack(Struct, frozen=True, kw_only=True, omit_defaults=True):
    frameworks: tuple[Framework, ...] = ()
    components: tuple[Component, ...] = ()
    packages: dict[str, str] = {}
    """The versions of `python` and of Python packages. tensorflow-gpu, say, is listed as tensorflow."""
    needs: tuple[Need, ...] = ()
    arch: str | None = None
    forward_compat: str | None = None
    """The release of cuda-compat that activation uses on the machines that need it, such as "13.2"."""
    planned: bool = False
    """Whether nothing is built yet. The rules then also reject combinations that are only risky."""

    def component(self, name: str) -> Component | None:
        return next((component for component in self.components if component.name == name), None)

    @property
    def gpu_frameworks(self) -> tuple[Framework, ...]:
        return tuple(framework for framework in self.frameworks if framework.gpu)
