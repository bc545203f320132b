"""The shape of data/native.toml: what Python packages need outside Python."""

import functools
from collections.abc import Container, Iterable
from typing import TypeVar

from provisioner.catalog.catalog import read_table
from provisioner.catalog.tables import Table


class PackageRule(Table, frozen=True):
    packages: tuple[str, ...]


class NativeNeed(PackageRule, frozen=True):
    conda: dict[str, str]
    versions: str = ""
    unless_program: tuple[str, ...] = ()


class VariableDefault(PackageRule, frozen=True):
    variable: str
    value: str
    unless: tuple[str, ...]
    files: tuple[str, ...]


class Folder(PackageRule, frozen=True):
    path: str
    named_by: str = ""
    inside: str = ""


class Runtime(PackageRule, frozen=True):
    files: tuple[str, ...]


class Native(Table, frozen=True):
    compile_at_run_time: tuple[str, ...]
    rewritten: tuple[str, ...]
    not_from_apt: tuple[str, ...]
    runtime: Runtime
    needs: tuple[NativeNeed, ...]
    defaults: tuple[VariableDefault, ...]
    folders: tuple[Folder, ...]
    remedies: dict[str, str]

    def remedy(self, said: str) -> str:
        return next((remedy for sign, remedy in self.remedies.items() if sign in said), "")


R = TypeVar("R", bound=PackageRule)


@functools.cache
def native() -> Native:
    return read_table("native", Native)


def rows_for(rows: Iterable[R], packages: Container[str]) -> tuple[R, ...]:
    return tuple(row for row in rows if any(name in packages for name in row.packages))
