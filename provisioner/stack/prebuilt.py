"""Which extensions have a wheel from their makers for a build of torch, as far as the catalog knows."""

from collections.abc import Iterator, Sequence

from msgspec import Struct

from provisioner.catalog.builds import Build
from provisioner.catalog.extensions import Maker, MakerReleases, makers
from provisioner.core import sources, versions
from provisioner.request import specs
from provisioner.request.model import Request, applies
from provisioner.target.host import Host

_LISTED_ARCH = "x86_64"


class WheelKey(Struct, frozen=True):
    """What a wheel must have been built for."""

    torch: str
    variant: str
    """As PyTorch spells it: "cu118" or "cpu"."""
    source: str
    """The source that torch comes from."""
    python: str
    arch: str
    glibc: str

    def takes(self, maker: Maker) -> bool:
        """Whether the maker's wheels suit this torch. PyTorch's index serves only a torch from that index."""
        return maker.allowed_by in (sources.EXTENSIONS, self.source)

    def variant_in(self, row: MakerReleases, maker: Maker) -> str | None:
        length = len("cu12") if maker.any_minor else None
        return next((each for each in row.variants.split() if each[:length] == self.variant[:length]), None)

    def rows(self, package: str, specifier: str) -> Iterator[MakerReleases]:
        """The catalog's rows that list a wheel of the package for this torch."""
        maker = makers().of(package)
        if maker and self.arch == _LISTED_ARCH:
            yield from (
                row
                for row in maker.rows_of(package)
                if versions.admits(row.torch, self.torch)
                and versions.admits(row.python, self.python)
                and self.variant_in(row, maker)
                and not versions.older(self.glibc, row.glibc)
                and versions.overlap(row.releases_of(package), specifier)
                and not maker.is_faulty(row.releases_of(package), self.torch, self.variant)
            )

    def fields(self, package: str) -> dict[str, str]:
        """The values for the placeholders in a maker's page and file names."""
        minor = versions.first(self.torch, 2)
        new_abi = any(
            versions.admits(row.torch, self.torch) and row.variant in ("", self.variant)
            for row in makers().cxx11_abi
        )
        return {
            "package": package,
            "distribution": package.replace("-", "_"),
            "variant": self.variant,
            "torch": self.torch,
            "torch_digits": self.torch.replace(".", ""),
            "minor": minor,
            "minor_digits": minor.replace(".", ""),
            "python": self.python.replace(".", ""),
            "arch": self.arch,
            "abi": str(new_abi).upper(),
        }


def key_of(builds: Sequence[Build], python: str, hosts: Sequence[Host]) -> WheelKey | None:
    for build in (build for build in builds if build.framework == makers().framework):
        variant = f"cu{versions.first(build.cuda, 2).replace('.', '')}" if build.cuda else "cpu"
        glibc = min((host.glibc for host in hosts), key=versions.numbers)
        return WheelKey(build.version, variant, build.series.source, python, hosts[0].arch, glibc)
    return None


def specifier_of(package: str, request: Request, key: WheelKey) -> str | None:
    """The project's firm bounds on the package, or None if the project names its own source for it."""
    ours = [
        [r for r in group if r.name == package and applies(r.marker, key.python, key.arch)]
        for group in (request.overrides, (*request.pip, *request.constraints))
    ]
    stated = ours[0] or ours[1]
    if any(r.url or r.path for r in stated) or (package in request.prebuilt and request.indexes):
        return None
    return ",".join(specs.without_local(r.specifier) for r in stated if r.firm and r.specifier)


def is_listed(package: str, request: Request, key: WheelKey) -> bool:
    """Whether the catalog lists a wheel of a release that the project accepts.

    A release after the project's date counts only if the project's bounds rule out the earlier ones.
    """
    if (specifier := specifier_of(package, request, key)) is None:
        return False
    maker = makers().of(package)
    rows = key.rows(package, specifier) if maker and key.takes(maker) else ()
    return any(row.since <= request.date or not _admits_earlier(package, row, specifier) for row in rows)


def _admits_earlier(package: str, row: MakerReleases, specifier: str) -> bool:
    first = row.releases_of(package).partition(",")[0].lstrip(">=").removesuffix(".*")
    return not versions.exact(specifier) and versions.overlap(specifier, f"<{first}")
