"""The context that every command is given: the settings, the catalog, the store and the tools."""

import datetime
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import unquote

from msgspec.structs import replace

from provisioner.catalog.catalog import DATA, Catalog
from provisioner.core import ownership, sources
from provisioner.core.causes import Cause
from provisioner.core.findings import Finding, info, warning
from provisioner.core.settings import Settings
from provisioner.envs.cache import drop_unusable_variables, share, usable
from provisioner.envs.store import Store
from provisioner.image import workspace

if TYPE_CHECKING:
    from provisioner.core.user_config.indexes import ExtraIndex
    from provisioner.image.squashfs import Squashfs
    from provisioner.lock.model import Lock
    from provisioner.tools.conda.mamba import Mamba
    from provisioner.tools.installers import CondaInstaller, PipInstaller
    from provisioner.tools.on_demand import Toolbox
    from provisioner.tools.resolvers import CondaResolver, PipResolver
    from provisioner.tools.uv import Uv

Step = Callable[[str], AbstractContextManager[object]]
"""A context manager that shows the user a long step while it runs."""


class Context:
    def __init__(
        self, settings: Settings, step: Step = nullcontext, today: datetime.date | None = None
    ) -> None:
        self.settings, self.step = settings, step
        self.today = today or datetime.datetime.now(datetime.timezone.utc).date()
        self.started = time.time_ns()
        self.tell: Callable[[Finding], None] = lambda finding: None
        """Shows a finding at once, without waiting for the command to end."""
        self.catalog = Catalog(settings.catalog_overlay)
        self.store = Store(settings.home)
        self.conda_resolver_name, self.pip_resolver_name = "mamba", "uv"
        if settings.configured.image:
            self.use_local_cache()

    def use_local_cache(self) -> None:
        """Moves the cache off the home's disk, unless the user chose it or this command has used it."""
        if self.settings.cache == self.settings.default_cache and "cache" not in vars(self):
            self.settings = replace(self.settings, cache=workspace.made() / "cache")

    @property
    def caches(self) -> list[Path]:
        """Every cache that these settings can lead to."""
        default = self.settings.default_cache
        local = [workspace.path() / "cache"] if workspace.is_ours() else []
        return [default, *local] if default else [self.settings.cache]

    def serving(self, project: Path | None) -> "Context":
        """The context to use for work on `project`, or on no project.

        It leaves out the mirrors that another project configured.
        """
        given = self.settings.sources
        if not given.of_project or (project and project.resolve() == self.settings.project):
            return self
        users = sources.Sources(given.allowed, given.users_mirrors)
        other = Context(replace(self.settings, sources=users), self.step, self.today)
        other.tell = self.tell
        return other

    def keep_private(self, earlier: "Lock | None") -> None:
        """Tells uv which packages the `earlier` lock took from a private index.

        Call this before locking again. A user who lacks that index then gets no public package of the same
        name.
        """
        for package in (p for stack in (earlier.stacks if earlier else ()) for p in stack.pip if p.private):
            self.uv.private.expect(package.name, unquote(package.file), package.sha256)

    @cached_property
    def cache(self) -> Path:
        """The package cache. Reading this property locks it against `clean --cache` until the process ends,
        so the tools must get the path from here.
        """
        ownership.stamp(self.settings.home)  # The cache may be inside the home.
        folder = usable(self.settings.cache)
        replaced = [str(self.settings.cache)] if folder != self.settings.cache else []
        if replaced := replaced + drop_unusable_variables():
            message = f"Files cannot be locked in {' or '.join(replaced)}, so the cache is {folder}."
            self.tell(info(Cause.NO_FILE_LOCKS, message, "PROVISION_CACHE may name another local disk."))
        share(folder)
        return folder

    @cached_property
    def mamba(self) -> "Mamba":
        from provisioner.tools.conda.mamba import Mamba

        return Mamba(self.cache, self.settings.sources.mirrors, self.settings.sources.users_mirrors)

    @cached_property
    def uv(self) -> "Uv":
        from provisioner.tools.uv import Trust, Uv

        given = self.settings.sources
        trust = Trust(
            extras=tuple(self._extra_indexes()),
            is_exempt=self._is_planned,
            is_users=self._is_users,
            project_mirrors={name: given.mirrors[name] for name in given.of_project},
        )
        return Uv(self.cache, given.mirrors, trust)

    @cached_property
    def conda_resolver(self) -> "CondaResolver":
        if self.conda_resolver_name == "mamba":
            return self.mamba
        from provisioner.tools.conda.conda_lock import CondaLock

        return CondaLock(self._toolbox, self.mamba)

    @cached_property
    def pip_resolver(self) -> "PipResolver":
        if self.pip_resolver_name == "uv":
            return self.uv
        from provisioner.tools.pip_tools import PipTools

        return PipTools(self._toolbox, self.uv)

    @cached_property
    def conda_installer(self) -> "CondaInstaller":
        from provisioner.tools.conda.linker import Linker

        return Linker(self.mamba, self.catalog.conda.is_linked_late)

    @cached_property
    def pip_installer(self) -> "PipInstaller":
        return self.uv

    @cached_property
    def squashfs(self) -> "Squashfs":
        from provisioner.image.squashfs import Squashfs

        return Squashfs(self.serving(None).mamba)

    @cached_property
    def _toolbox(self) -> "Toolbox":
        from provisioner.tools.on_demand import Toolbox

        return Toolbox(
            DATA / "tools.toml", self.cache / "tools", self.serving(None).uv, self.settings.sources
        )

    def _extra_indexes(self) -> Iterator["ExtraIndex"]:
        """The user's extra indexes.

        One that is also a catalog source, such as PyTorch's, is left out, because the plan decides what comes
        from it.
        """
        from provisioner.core.user_config.indexes import extra_indexes, shown
        from provisioner.tools.private_packages import is_missing, skip_command

        for extra in extra_indexes():
            if is_missing(extra):
                message = f"{shown(extra.url)}, from your pip or uv configuration, does not exist."
                remedy = f"No package is taken from it. To hear no more of it, run: {skip_command(extra)}"
                self.tell(warning(Cause.SOURCE_UNAVAILABLE, message, remedy))
            elif not self.catalog.is_source(extra.url):
                yield extra

    def _is_users(self, url: str) -> bool:
        """Whether `url` is under one of the catalog's wheel sources, or the user's own mirror of one."""
        usual = {name: address.url for name, address in self.catalog.addresses.items()}
        mirrors = self.settings.sources.users_mirrors
        return any(
            sources.is_under(url, base) for name in usual for base in (usual[name], mirrors.get(name)) if base
        )

    def _is_planned(self, name: str) -> bool:
        catalog = self.catalog
        tables = (catalog.library_of_wheel, catalog.tracking.packages, catalog.gpu_packages.packages)
        return any(name in table for table in tables) or bool(catalog.framework_of(name))
