"""Loads the catalog: the shipped tables, and the user's overlay of newer build records."""

from functools import cached_property
from pathlib import Path
from typing import TypeVar

from msgspec.structs import replace

from provisioner.catalog import measured, published, tables
from provisioner.catalog.builds import Build, Pairing, expand, pairings
from provisioner.catalog.gpu_packages import GpuPackages, PackageBuild, package_builds
from provisioner.catalog.measured import Measurement
from provisioner.catalog.published import Release
from provisioner.catalog.toolkits import Toolkit, toolkits
from provisioner.core import files, versions

T = TypeVar("T")

DATA = Path(__file__).parent / "data"
_REINSTALL = "Reinstall provision."
_REFRESH = "Delete it, and run `provision catalog refresh`."


def read_table(name: str, kind: type[T]) -> T:
    path = DATA / f"{name}.toml"
    return files.convert(files.read_toml(path, _REINSTALL), kind, path, _REINSTALL)


class Catalog:
    """Reads each table when it is first needed, so a JAX plan never parses PyTorch's releases."""

    def __init__(self, overlay: Path | None = None) -> None:
        self.overlay = overlay
        self._releases: dict[str, dict[str, Release]] = {}
        self._builds: dict[tuple[str, str], tuple[Build, ...]] = {}
        self._pairings: dict[str, tuple[Pairing, ...]] = {}
        self._package_builds: dict[str, tuple[PackageBuild, ...]] = {}

    @cached_property
    def hardware(self) -> tables.Hardware:
        return read_table("hardware", tables.Hardware)

    @cached_property
    def libraries(self) -> dict[str, tables.Library]:
        """The CUDA libraries, in an order in which they can be loaded."""
        return read_table("libraries", dict[str, tables.Library])

    @cached_property
    def corrections(self) -> tuple[tables.Correction, ...]:
        return read_table("corrections", dict[str, tuple[tables.Correction, ...]])["corrections"]

    @cached_property
    def frameworks(self) -> dict[str, tables.FrameworkTable]:
        names = sorted(path.stem for path in (DATA / "frameworks").glob("*.toml"))
        return {name: read_table(f"frameworks/{name}", tables.FrameworkTable) for name in names}

    @cached_property
    def gpu_packages(self) -> GpuPackages:
        return read_table("gpu_packages", GpuPackages)

    @cached_property
    def conda(self) -> tables.Conda:
        return read_table("conda", tables.Conda)

    @cached_property
    def packages(self) -> tables.Packages:
        return read_table("packages", tables.Packages)

    @cached_property
    def variables_that_run_code(self) -> tuple[str, ...]:
        return read_table("variables", dict[str, tuple[str, ...]])["run_code"]

    @cached_property
    def starting(self) -> tables.StartFacts:
        return read_table("starting", tables.StartFacts)

    @cached_property
    def addresses(self) -> dict[str, tables.Address]:
        return read_table("sources", dict[str, tables.Address])

    @cached_property
    def pythons(self) -> tables.Pythons:
        return read_table("pythons", tables.Pythons)

    @cached_property
    def tracking(self) -> tables.TrackedPackages:
        return read_table("tracked", tables.TrackedPackages)

    @cached_property
    def toolkits(self) -> tuple[Toolkit, ...]:
        """Oldest first."""
        return toolkits(self.releases, self.libraries, self.tracking)

    @cached_property
    def library_of_wheel(self) -> dict[str, str]:
        return {wheel: name for name, library in self.libraries.items() for wheel in library.wheels.values()}

    @cached_property
    def library_aliases(self) -> dict[str, tuple[str, ...]]:
        return {name: files for one in self.libraries.values() for name, files in one.aliases.items()}

    def framework_of(self, package: str) -> str | None:
        return next((name for name, table in self.frameworks.items() if table.owns(package)), None)

    def package_of(self, module: str) -> str | None:
        """The known package of a module, unless it is an extension that must be compiled."""
        name = versions.canonical(module.partition(".")[0])
        framework = any(name in (t.module, *t.companions, *t.implied_by) for t in self.frameworks.values())
        found = self.packages.provider(module) or (name if framework else None)
        return versions.canonical(found) if found and found not in self.packages.extensions else None

    def is_source(self, url: str) -> bool:
        return any(url.startswith(address.url) for address in self.addresses.values())

    def shipped(self, package: str) -> tuple[Release, ...]:
        path = DATA / "published" / f"{package}.toml"
        return _published(path, _REINSTALL) if path.exists() else ()

    def releases(self, package: str) -> dict[str, Release]:
        """By version, oldest first."""
        if package not in self._releases:
            found = {release.version: release for release in self.shipped(package)}
            if self.overlay and (path := self.overlay / f"{package}.toml").exists():
                for release in _published(path, _REFRESH):
                    derived = release.version not in found
                    found[release.version] = replace(release, derived=derived)
                found = dict(sorted(found.items(), key=lambda item: versions.parsed(item[0])))
            self._releases[package] = found
        return self._releases[package]

    def builds(self, framework: str, arch: str) -> tuple[Build, ...]:
        if (framework, arch) not in self._builds:
            self._builds[framework, arch] = expand(framework, self.frameworks[framework], arch, self.releases)
        return self._builds[framework, arch]

    def pairings(self, framework: str, companion: str) -> tuple[Pairing, ...]:
        if companion not in self._pairings:
            self._pairings[companion] = pairings(self.frameworks[framework], companion, self.releases)
        return self._pairings[companion]

    def measured(self, package: str) -> tuple[Measurement, ...]:
        """The shipped measurements and the user's own, oldest first."""
        found: dict[str, Measurement] = {}
        for folder, remedy in ((self.overlay, _REFRESH), (DATA, _REINSTALL)):
            if folder and (path := folder / "measured" / f"{package}.toml").exists():
                rows = files.read_versioned(path, measured.Measured, measured.FORMAT, remedy).releases
                found |= {row.release.version: row for row in rows}
        return tuple(found[version] for version in sorted(found, key=versions.parsed))

    def package_builds(self, package: str) -> tuple[PackageBuild, ...]:
        """Oldest first."""
        if package not in self._package_builds:
            framework = self.gpu_packages.packages[package].framework
            core = self.frameworks[framework].core if framework else ""
            found = package_builds(package, self.gpu_packages, self.measured(package), core, self.libraries)
            self._package_builds[package] = found
        return self._package_builds[package]

    def release_of(self, library: str, version: str, cuda: str) -> str | None:
        """The CUDA release, such as "12.1", that this version of a library belongs to.

        Only releases with the same major version as `cuda` are considered.
        """
        found = [
            toolkit.minor
            for toolkit in self.toolkits
            if library in toolkit.parts
            and versions.major(toolkit.minor) == versions.major(cuda)
            and not versions.older(version, toolkit.parts[library])
        ]
        return found[-1] if found else None


def _published(path: Path, remedy: str) -> tuple[Release, ...]:
    return files.read_versioned(path, published.Published, published.FORMAT, remedy).releases
