"""The catalog's table of what the probe runs. The comments in data/probe.toml explain it."""

import functools

from msgspec import field

from provisioner.catalog.catalog import read_table
from provisioner.catalog.tables import Table
from provisioner.core.causes import Cause


class GpuMemory(Table, frozen=True):
    needed_mib: int
    lazy_from: str
    eager_mib: int


class Runner(Table, frozen=True):
    kernels: dict[str, str]
    distributions: tuple[str, ...] = ()
    every_gpu: dict[str, str] = field(default_factory=dict)


class CompilerTest(Table, frozen=True):
    title: str
    framework: str
    distribution: str = ""
    variables: dict[str, str] = field(default_factory=dict)
    used_by: str = ""


class CompileFault(Table, frozen=True):
    pattern: str
    cause: Cause


class AuditFacts(Table, frozen=True):
    optional_by_name: tuple[str, ...]


class ProbeTable(Table, frozen=True):
    memory: GpuMemory
    runners: dict[str, Runner]
    compilers: dict[str, CompilerTest]
    compile_faults: tuple[CompileFault, ...]
    audit: AuditFacts


@functools.cache
def probe_table() -> ProbeTable:
    return read_table("probe", ProbeTable)
