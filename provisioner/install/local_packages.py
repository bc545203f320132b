"""Builds the project's own packages, so that no two generations share what is compiled from them."""

import contextlib
import os
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path, PurePath

from msgspec.structs import replace

from provisioner.core.errors import ProvisionError
from provisioner.envs import inventory, local_sources
from provisioner.envs.local_sources import LocalSources
from provisioner.envs.store import remove_tree
from provisioner.install import editable
from provisioner.install.build_copy import BuildCopy, builds_folder
from provisioner.lock.model import LocalPackage
from provisioner.tools.build_products import removed_afterwards


class LocalPackages:
    def __init__(self, prefix: Path, root: Path, packages: Collection[LocalPackage]) -> None:
        self._prefix, self._root = prefix, root.resolve()
        self._folders = {package: (root / package.path).resolve() for package in packages}
        self.sources: dict[str, LocalSources] = {}
        """The sources of each package that has been built, by the package's path."""
        remove_tree(builds_folder(prefix))

    def cache_keys(self) -> dict[str, str]:
        """A build key for each package that is not editable, whose wheel holds a copy of its files."""
        return {
            package.name: local_sources.build_key(self._root, folder)
            for package, folder in self._folders.items()
            if package.name and not package.editable
        }

    @contextlib.contextmanager
    def building(self, packages: Sequence[LocalPackage], cuda: Collection[str]) -> Iterator[list[str]]:
        """Yields the requirement lines that the block must install.

        `cuda` names packages known to compile.
        """
        with contextlib.ExitStack() as stack:
            yield [stack.enter_context(self._building(p, known=p.name in cuda)) for p in packages]

    @contextlib.contextmanager
    def _building(self, package: LocalPackage, *, known: bool) -> Iterator[str]:
        root, folder = self._root, self._folders[package]
        compiled = folder.is_dir() and (known or local_sources.may_compile(root, folder))
        # Take the digests before the build, so that an edit during a long build counts as a change.
        digests = local_sources.digests(root, folder, compiled=compiled)
        generated: tuple[str, ...] = ()
        if not package.editable:
            with removed_afterwards([folder]):
                yield folder.as_uri()
            installed = inventory.installed(self._prefix).get(package.name)
            paths = [file.path for file in (installed.files() if installed else ())]
            names = {PurePath(path).name for path in paths if ".dist-info/" not in path}
            digests = local_sources.digests(root, folder, compiled=compiled, names=names) | digests
        else:  # A build writes beside the sources, if only an egg-info.
            copy = BuildCopy(self._prefix, root, local_sources.scope(root, folder))
            with _naming_the_project(copy):
                yield f"-e {copy.inner(folder).as_uri()}"
            products = editable.redirect(self._prefix, copy, folder)
            generated = tuple(os.path.relpath(path, root) for path in products.in_project)
            compiled = (
                bool(products.libraries or products.in_project) or known or local_sources.compiles(folder)
            )
            # Cython and mypyc also compile plain Python.
            twins = (path.with_name(f"{path.name.partition('.')[0]}.py") for path in products.libraries)
            digests |= local_sources.digests_of(root, filter(Path.is_file, twins))
        if package.editable:
            editable.add_develop_path(self._prefix, folder)
        digests = digests if compiled or not package.editable else {}
        self.sources[package.path] = LocalSources(compiled, digests, generated)


@contextlib.contextmanager
def _naming_the_project(copy: BuildCopy) -> Iterator[None]:
    """Rewrites paths in error messages to name the project, because a failed build's copy is deleted."""
    try:
        yield
    except ProvisionError as error:
        outside = str(copy.outside).rstrip("/")
        error.findings = tuple(
            replace(each, message=each.message.replace(str(copy.base), outside)) for each in error.findings
        )
        raise
