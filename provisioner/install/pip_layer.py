"""Installs the pip layer of a locked stack: wheels first, then what must be built."""

import hashlib
import os
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path

from msgspec.structs import replace

from provisioner.catalog.extensions import compilers
from provisioner.context import Context
from provisioner.core import files, sources
from provisioner.core.errors import InstallFailed, SourceUnavailable
from provisioner.core.failures import Failure, Kind
from provisioner.core.redact import with_login
from provisioner.envs import local_sources, space
from provisioner.envs.activation import activated_environ
from provisioner.install import addresses, build_variables
from provisioner.install.local_packages import LocalPackages
from provisioner.lock.model import LockedStack, PipPackage
from provisioner.project.flat_layout import misleading_layout
from provisioner.project.model import Project
from provisioner.request import specs
from provisioner.tools.uv import BuildFailed, Where

_WITHOUT_CUDA = str(Path(__file__).parents[1] / "probe" / "without_cuda")


class PipInstallation:
    def __init__(
        self,
        context: Context,
        prefix: Path,
        stack: LockedStack,
        project: Project | None,
        *,
        added: Sequence[str] = (),
    ) -> None:
        self.context, self.prefix, self.stack, self.project = context, prefix, stack, project
        self.written = [
            r.url for r in (*map(specs.parse_with, added), *(project.requirements if project else ()))
        ]
        self.wheels = [package for package in stack.pip if package.file.endswith(".whl")]
        self.uncached = space.uncached(self.wheels, context.cache)
        own = project.indexes if project and sources.PROJECT in stack.sources else ()
        links, indexes = addresses.own_indexes(context, own)
        self.where = Where(
            python=prefix / "bin" / "python",
            as_of=stack.entry.plan.as_of,
            find_links=(
                *addresses.pages(context, stack.entry.pins),
                *links,
            ),
            indexes=indexes,
        )

    def download_wheels(self) -> None:
        """Downloads the wheels before the environment has a Python.

        `install_wheels` also works without this.
        """
        missing = self.uncached
        if not missing:
            _ = self.context.uv.index_url
            return
        try:
            self.context.pip_installer.download(
                list(map(self.line, missing)), self.where_for(missing), self.stack.entry.plan.python
            )
        except SourceUnavailable:
            raise
        except InstallFailed:
            return  # If it also fails with the real Python, `install_wheels` reports it.
        self.uncached = []

    def install_wheels(self) -> None:
        if self.wheels:
            where = replace(self.where_for(self.wheels), cached=not self.uncached)
            lines = list(map(self.line, self.wheels))
            self.context.pip_installer.install(lines, where, "--require-hashes", "--no-build")

    def install_sources(self, amended: Callable[[Where], Where], in_place: Sequence[str]) -> None:
        """Builds and installs the packages that have no wheel.

        The environment is activated, because some builds import the framework or run its compiler. `in_place`
        names packages to build without isolation, as is done for those that compile CUDA.
        """
        packages = [package for package in self.stack.pip if package not in self.wheels]
        local = {p.name: p for p in self.stack.entry.local if self.project}
        names = [*(package.name for package in packages), *local]
        if not names:
            return
        lines = {package.name: self.line(package) for package in packages}
        own = LocalPackages(self.prefix, self.project.root if self.project else self.prefix, local.values())
        compiler = self.stack.entry.compiler
        paths = {package.name: package.path for package in self.stack.entry.local}
        compiled = [name for name in names if compiler and {name, paths.get(name)} & set(compiler.packages)]
        hashed = [package.name for package in packages if package.sha256]
        is_for_cpu = not (self.stack.is_for_gpu or compiler)
        environ = dict(compilers().without_cuda) if is_for_cpu else {}
        environ |= activated_environ(self.prefix, os.environ)
        layouts = dict(self.layouts())

        def build(some: Iterable[str], where: Where, *options: str) -> None:
            if chosen := list(some):
                if self.project and chosen[0] in local:
                    where = replace(where, setup_flags=self.project.setup_flags.get(paths[chosen[0]], ()))
                with (
                    own.building([local[name] for name in chosen if name in local], compiled) as own_lines,
                    build_variables.environment(chosen, environ) as env,
                ):
                    # uv finds a package's tools and variables by its name.
                    if chosen[0] in where.build_tools or chosen[0] in layouts:
                        own_lines = [re.sub("^(-e )?", rf"\g<0>{chosen[0]} @ ", line) for line in own_lines]
                    every = [*(lines[name] for name in chosen if name not in local), *own_lines]
                    try:
                        self.context.pip_installer.install(every, where, *options, env=env)
                    except BuildFailed as error:
                        # uv learns the name of a setup.py's package only by building it.
                        if not error.failure.package and len(chosen) == 1 and (name := chosen[0]):
                            error.failure = replace(error.failure, packages=(name,), versions={name: "file:"})
                        raise

        flags = [f"--no-build-isolation{name and f'-package={name}'}" for name in in_place]
        flags += [self.cache_key()] if flags else []
        with self.context.step(f"Building from source: {', '.join(name or 'the project' for name in names)}"):
            where, plain = amended(self.where_for(packages)), [name for name in names if name not in compiled]
            variables = dict(layouts)
            # uv includes build variables in its cache key, so changed sources are built again.
            for name, key in own.cache_keys().items():
                variables.setdefault(name, {})["PROVISION_BUILT_FROM"] = key
            where = replace(where, build_variables=variables, python_path=_WITHOUT_CUDA if is_for_cpu else "")
            build((name for name in plain if name in hashed), where, "--require-hashes", *flags)
            build((name for name in plain if name not in hashed and name not in local), where, *flags)
            cutoffs = self.context.catalog.packages.build_cutoffs(where.as_of, editable=True)
            # uv's settings for one package miss a setup.py, whose name it does not know yet.
            for name in (name for name in plain if name in local):
                inside = ["--no-build-isolation"] if name in in_place else []
                build([name], replace(where, undated=(), cutoffs=cutoffs), *dict.fromkeys((*flags, *inside)))
            try:
                for name in compiled:
                    build([name], where, "--no-build-isolation", self.cache_key())
            except BuildFailed as failure:
                # The repairs for isolated builds do not apply to this one.
                failure.failure = Failure(Kind.OTHER)
                raise
        if local:
            local_sources.write(self.prefix, own.sources)

    def layouts(self) -> Iterator[tuple[str, dict[str, str]]]:
        """For each local package whose folders would mislead setuptools, a variable that corrects that."""
        reserved = self.context.catalog.packages.not_discovered
        for package in self.stack.entry.local:
            folder = self.project and package.name and self.project.root / package.path
            if folder and (layout := misleading_layout(folder, package.name, reserved)):
                # The file is named after its contents, because its path is part of uv's cache key for the
                # wheel.
                digest = hashlib.sha256(layout.setup_cfg.encode()).hexdigest()[:16]
                path = self.context.cache / f"uv/provision-layouts/{digest}.cfg"
                files.write_text(path, layout.setup_cfg)
                yield package.name, {"DIST_EXTRA_CONFIG": str(path)}

    def where_for(self, packages: Sequence[PipPackage]) -> Where:
        """Exempts these packages from the date limit, because hashes fix them.

        It still limits build tools.
        """
        return replace(self.where, undated=tuple(package.name for package in packages))

    def cache_key(self) -> str:
        """A build setting that keeps uv from reusing a wheel compiled for another framework or GPU."""
        compiler = self.stack.entry.compiler
        nvcc = compiler and (compiler.cuda, compiler.capabilities)
        built_for = repr((self.stack.entry.stack.frameworks, nvcc))
        return f"--config-setting=provision={hashlib.sha256(built_for.encode()).hexdigest()[:16]}"

    def line(self, package: PipPackage) -> str:
        own = package.url and with_login(package.url, self.written)
        url = own or addresses.file_url(self.context, self.stack, package)
        requirement = f"{package.name} @ {url}" if url else package.requirement
        return requirement + (f" --hash=sha256:{package.sha256}" if package.sha256 else "")
