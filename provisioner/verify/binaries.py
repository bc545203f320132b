"""Finds each installed binary that uses CUDA, and where the libraries that it needs would come from."""

import os
import re
import shutil
from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property
from pathlib import Path
from typing import Literal

from msgspec import Struct

from provisioner.catalog.catalog import Catalog
from provisioner.catalog.probe_table import probe_table
from provisioner.catalog.tables import matches
from provisioner.core import versions
from provisioner.envs import inventory, requirements
from provisioner.envs.inventory import Package
from provisioner.tools import process
from provisioner.verify import elf
from provisioner.verify.probe_process import Interpreter

Place = Literal["found", "off-path", "outside", "missing"]
"""`off-path` means in the environment, but not where the loader looks. `outside` means on the system."""

_SHARED = re.compile(r"\.so[.\d]*$")
_DRIVER = ("libcuda.so*", "libnvidia-*")
# auditwheel puts a hash in the name of each library that it copies into a wheel.
_HASH = re.compile(r"-[0-9a-f]{8}(?=\.so)")
_NVIDIAS_COPY = re.compile(r"lib(nv|cu|npp)[\w-]*-[0-9a-f]{8}\.so")
_BEST_FIRST = ("found", "off-path", "outside", "missing")


class Binary(Struct, frozen=True, kw_only=True):
    file: str
    code: str
    needs: dict[str, Place]
    """The CUDA libraries that it links or loads by name, and those that they link."""
    lacks: tuple[str, ...] = ()
    """The other libraries that it links and that cannot be found."""
    extends_framework: bool = False


class CudaPackage(Struct, frozen=True, kw_only=True):
    name: str
    version: str
    binaries: tuple[Binary, ...]
    preloaded: bool = False
    """Whether it requires a framework or NVIDIA's wheels, and so can be trusted to load their libraries."""


def find_cuda_packages(interpreter: Interpreter, catalog: Catalog) -> tuple[CudaPackage, ...]:
    """Finds the packages that use CUDA, except the frameworks and NVIDIA's libraries, which other checks
    load.
    """
    return tuple(_Search(interpreter, catalog).packages())


class _Search:
    def __init__(self, interpreter: Interpreter, catalog: Catalog) -> None:
        self.prefix, self.catalog = interpreter.prefix.resolve(), catalog
        self.wheels = list(inventory.installed(self.prefix).values())
        self.conda = list(inventory.conda_packages(self.prefix).values())
        self.files = {package.record: _shared(package) for package in (*self.wheels, *self.conda)}
        self.anywhere = _by_name(path for paths in self.files.values() for path in paths)
        self.of_frameworks = {
            path.name
            for package in self.wheels
            if catalog.framework_of(package.name)
            for path in self.files[package.record]
        }
        self.folders = [each for each in interpreter.environ.get("LD_LIBRARY_PATH", "").split(":") if each]
        self.folders += [str(self.prefix / "lib")] if self.conda else []  # The RPATH of conda's Python.

    @cached_property
    def system(self) -> dict[str, Path]:
        program = shutil.which("ldconfig", path=f"/sbin:/usr/sbin:{os.defpath}") or "ldconfig"
        listed = process.run([program, "-p"], timeout=60, log_stdout=False).stdout
        return _by_name(map(Path, re.findall(r"=> (/.+)", listed)))

    def packages(self) -> Iterator[CudaPackage]:
        is_cuda = self.catalog.conda.is_cuda
        # A conda package that does not depend on CUDA, such as ucx, may still carry a plug-in for it.
        conda = [
            package
            for package in self.conda
            if not is_cuda(package.name)
            and any(is_cuda(name) and name != "cuda-version" for name in package.conda_dependencies())
        ]
        seen: set[Path] = set()
        for package in (*self.wheels, *conda):
            paths = [path for path in self.files[package.record] if path not in seen]
            seen.update(paths)
            if not self.is_stack(self.catalog.conda.pypi_name(package.name)):
                own = _by_name(paths)
                real = (path for path in paths if not path.is_symlink())
                candidates = (
                    p for p in real if not self.library_of(p.name) and not _NVIDIAS_COPY.match(p.name)
                )
                if binaries := tuple(filter(None, (self.binary(path, own) for path in candidates))):
                    needed = (r.name for r in requirements.stated(package) if "extra ==" not in str(r.marker))
                    preloaded = any(map(self.is_stack, map(versions.canonical, needed)))
                    yield CudaPackage(
                        name=package.name, version=package.version, binaries=binaries, preloaded=preloaded
                    )

    def is_stack(self, name: str) -> bool:
        return name.startswith("nvidia-") or self.catalog.framework_of(name) is not None

    def library_of(self, file: str) -> str | None:
        plain = _HASH.sub("", file)
        libraries = self.catalog.libraries.items() if plain.startswith("lib") else ()
        return next((name for name, library in libraries if matches(plain, library.files)), None)

    def binary(self, path: Path, own: Mapping[str, Path]) -> Binary | None:
        linked, code = elf.needed(path), elf.device_code(path)
        cuda = [name for name in linked if self.library_of(name)]
        if not code and not cuda:
            return None
        needs: dict[str, Place] = {}
        for soname in (*cuda, *(self.named(path, own) if code else ())):
            self.follow(soname, path, own, needs)
        others = (name for name in linked if name not in cuda and not matches(name, _DRIVER))
        return Binary(
            file=path.name,
            code=code,
            needs=needs,
            lacks=tuple(name for name in others if self.locate(name, path, own)[0] == "missing"),
            extends_framework=not self.of_frameworks.isdisjoint(set(linked) - own.keys()),
        )

    def named(self, path: Path, own: Mapping[str, Path]) -> list[str]:
        """Returns the required libraries that a binary loads with dlopen.

        If it names several sonames of one library, any one is enough.
        """
        optional = probe_table().audit.optional_by_name
        choices: dict[str, list[str]] = {}
        for soname in elf.constants(path, rb"lib[A-Za-z_]+\.so(?:\.\d+)+(?=\0)"):
            name = self.library_of(soname)
            if name and name not in optional and not self.catalog.libraries[name].on_demand:
                choices.setdefault(soname.partition(".")[0], []).append(soname)
        return [
            min(sonames, key=lambda soname: _BEST_FIRST.index(self.locate(soname, path, own)[0]))
            for sonames in choices.values()
        ]

    def follow(self, soname: str, user: Path, own: Mapping[str, Path], needs: dict[str, Place]) -> None:
        if soname in needs:
            return
        needs[soname], path = self.locate(soname, user, own)
        if path is None:
            return
        further = [name for name in elf.needed(path) if self.library_of(name)]
        stem, _, version = _HASH.sub("", soname).partition(".so.")
        if stem == "libcudnn":
            # libcudnn loads its sublibraries with dlopen, and a wheel may ship it without them.
            major = versions.first(version, 1)
            parts = [f"{part}.{major}" for part in elf.constants(path, rb"libcudnn_\w+\.so")]
            absent = parts and all(self.locate(part, path, own)[0] == "missing" for part in parts)
            if absent:
                needs[f"{stem}.so.{major}"] = "missing"
            further += [] if absent else parts
        for name in further:
            self.follow(name, path, own, needs)

    def locate(self, soname: str, user: Path, own: Mapping[str, Path]) -> tuple[Place, Path | None]:
        """Finds the library that `user` would load.

        A package's own files always count as found, since another of its binaries may load them first.
        """
        before, after = elf.search_paths(user)
        paths = (Path(folder, soname) for folder in (*before, *self.folders, *after))
        reachable = [path for path in paths if os.path.exists(path)]
        inside = (path for path in reachable if path.resolve().is_relative_to(self.prefix))
        if path := next(inside, own.get(soname)):
            return "found", path
        if path := next(iter(reachable), None):
            return "outside", path
        if path := self.anywhere.get(soname):
            return "off-path", path
        return ("outside", self.system[soname]) if soname in self.system else ("missing", None)


def _shared(package: Package) -> list[Path]:
    listed = (file.path for file in package.files() if ".so" in file.path and "/stubs/" not in file.path)
    return [path for file in listed if _SHARED.search(file) and os.path.exists(path := package.base / file)]


def _by_name(paths: Iterable[Path]) -> dict[str, Path]:
    return {path.name: path for path in paths}
