"""Looks up the packages that the conda channels offer, and their versions at the plan's date."""

import datetime
from collections.abc import Sequence

from provisioner.catalog.tables import matches
from provisioner.context import Context
from provisioner.core import sources, versions
from provisioner.core.errors import SourceUnavailable, Unresolvable
from provisioner.install import addresses
from provisioner.lock.model import CondaPackage
from provisioner.stack.plan import Plan
from provisioner.stack.rules import host_rules
from provisioner.tools.conda.mamba import CondaRecord, Platform, spec_name


class Offers:
    def __init__(self, context: Context, plan: Plan, channels: Sequence[str]) -> None:
        self._context, self._summary = context, plan.summary
        own = [requirement.channel for requirement in plan.conda if requirement.channel]
        self.channels = list(dict.fromkeys([sources.CONDA_FORGE, *channels, *own]))
        hosts = plan.summary.loaded_hosts(context.catalog)
        glibc = plan.summary.oldest_glibc
        self.platform = Platform(hosts[0].arch, glibc, host_rules.oldest_native_cuda(hosts, context.catalog))
        self._nvidia: dict[CondaRecord, str] = {}
        """The packages from NVIDIA's channel, each with its label."""
        self._records: dict[str, list[CondaRecord]] = {}

    def look_up(self, names: Sequence[str]) -> None:
        """Looks up all the new names in one search, which costs as much for one name as for a hundred."""
        if new := [name for name in names if name not in self._records]:
            self._records |= {name: [] for name in new}
            for record in self._context.mamba.search(new, self.channels, self.platform):
                self._records.setdefault(record.name, []).append(record)

    def records(self, name: str) -> list[CondaRecord]:
        return self._records[name]

    def is_timely(self, record: CondaRecord) -> bool:
        """Whether it existed at the plan's date. The oldest builds have no time."""
        end = datetime.datetime.combine(self._summary.as_of, datetime.time.max, datetime.timezone.utc)
        return record.timestamp <= end.timestamp()

    def could_come_from_pypi(self, name: str) -> bool:
        table, offered = self._context.catalog.conda, self._records[name]
        # Conda splits some packages into a library and its bindings, and the plain name brings both.
        bindings = {f"{name}-python", f"py-{name}"}
        python = (
            (not offered and not table.is_blas(name))
            or name in table.pypi_names
            or any(record.is_python or record.needs & bindings for record in offered)
        )
        return python and not matches(name, table.not_from_pypi)

    def fitting(self, name: str, wanted: str = "") -> list[CondaRecord]:
        """The builds with the wanted version that run on the planned Python."""
        import rattler

        def accepts(spec: str, *candidates: str) -> bool:
            return any(
                rattler.VersionSpec(spec or "*").matches(rattler.Version(version)) for version in candidates
            )

        pythons = [f"{self._summary.python}.{patch}" for patch in (0, 99)]
        return [
            record
            for record in self._records[name]
            if accepts(wanted, record.version)
            and all(
                accepts(words[1], *pythons)
                for words in map(str.split, record.depends)
                if words[0] == "python" and words[1:]
            )
        ]

    def of_the_time(self, name: str, wanted: str = "") -> str | None:
        """Returns the newest version at the plan's date.

        Returns None if there was none yet, or if it is still the newest.
        """
        records = [record for record in self.fitting(name, wanted) if versions.numbers(record.version)]
        last = self._context.catalog.packages.preferred.get(name)
        timely = (
            r.version for r in records if self.is_timely(r) and not (last and versions.older(last, r.version))
        )
        newest = max(timely, key=versions.parsed, default=None)
        later = newest and any(
            versions.parsed(record.version) > versions.parsed(newest) for record in records
        )
        return newest if later else None

    def major_of_the_time(self, name: str) -> str:
        """Programs drift too: a script written for one major release of ffmpeg may fail on the next."""
        newest = self.of_the_time(name)
        majors = (versions.numbers(record.version)[:1] for record in self.fitting(name))
        has_moved_on = newest and max(majors) > versions.numbers(newest)[:1]
        return f"<{versions.major(newest) + 1}" if newest and has_moved_on else ""

    def from_nvidia(self, specs: Sequence[str], beside: Sequence[CondaRecord]) -> tuple[CondaRecord, ...]:
        """Solves these packages separately, so that NVIDIA's channel supplies nothing else."""
        if specs and not self._nvidia:
            label = sources.channel_name(specs[0].partition("::")[0])
            channel = addresses.nvidia_channel(self._context, label)
            try:
                with self._context.step("Solving nvcc from NVIDIA's channel"):
                    records = self._context.mamba.solve(list(map(spec_name, specs)), [channel], self.platform)
            except (SourceUnavailable, Unresolvable) as failure:
                raise SourceUnavailable(
                    f"The source `{sources.NVIDIA}` did not deliver {label}. {failure}",
                    f"Give a copy that has label/{label} with --mirror nvidia=URL, or use --cuda-home DIR.",
                ) from failure
            self._nvidia = dict.fromkeys(records, label)
        taken = {record.name for record in beside}
        return tuple(record for record in self._nvidia if record.name not in taken)

    def locked(self, records: Sequence[CondaRecord]) -> tuple[CondaPackage, ...]:
        """Converts the records for the lock, which names each one's source and not its address."""
        own = [sources.channel_name(channel) for channel in self.channels[1:]]
        channels = [next((c for c in own if r.url.endswith(f"/{c}/{r.subdir}/{r.fn}")), "") for r in records]
        return tuple(
            CondaPackage(
                source=sources.NVIDIA
                if record in self._nvidia
                else sources.PROJECT
                if channel
                else sources.CONDA_FORGE,
                channel=self._nvidia.get(record, channel),
                subdir=record.subdir,
                file=record.fn,
                sha256=record.sha256,
                md5=record.md5,
                size=record.size,
            )
            for record, channel in zip(records, channels, strict=True)
        )
