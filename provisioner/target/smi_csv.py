"""Reads the lines of `nvidia-smi --query-gpu=... --format=csv`, with or without their header."""

import csv
import re

from provisioner.target.fragments import SeenGpu
from provisioner.target.gpus import matching_gpus
from provisioner.target.values import is_minor_version

_BRANDED = re.compile(r"(NVIDIA|Tesla|GeForce|Quadro|GRID|TITAN) [\w .()-]{2,50}", re.IGNORECASE)
_DRIVER = re.compile(r"[1-9]\d\d\.(\d{1,3}\.\d{1,3}|(?!00)\d{1,3})", re.ASCII)
_NAMES = {"name", "gpu_name"}
_FIELDS = {"driver_version", "compute_cap", "memory_total", "memory_used", "memory_free", "index", "uuid"}


def split_cells(line: str) -> list[str]:
    delimiter = max("\t;,", key=line.count)
    try:
        cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
    except csv.Error:
        return []
    return ["".join(filter(str.isprintable, " ".join(cell.split()))) for cell in cells]


def read_header(cells: list[str]) -> list[str] | None:
    """The columns, if `cells` are a header: "memory.total [MiB]" is memory_total."""
    columns = [re.sub(r"[\s.-]+", "_", cell.partition("[")[0].strip().lower()) for cell in cells]
    columns = ["name" if column in _NAMES else column for column in columns]
    return columns if "driver_version" in columns or ("name" in columns and _FIELDS & {*columns}) else None


def read_row(cells: list[str], columns: list[str] | None) -> tuple[str | None, SeenGpu | None]:
    """The driver and the GPU of a row. Without a header, values are known by their shapes."""
    row = dict(zip(columns or (), cells, strict=False))
    name, driver = row.get("name", ""), row.get("driver_version", "")
    capability = row.get("compute_cap", "").replace(",", ".")
    whole = len(cells) == len(row) > 1 and (is_minor_version(capability) or _is_name(name, certain=True))
    if not (whole or _DRIVER.fullmatch(driver) or _is_name(name, certain=False)):
        row, capability = {}, ""
        driver = _only([cell for cell in cells if _DRIVER.fullmatch(cell)])
        name = _only([cell for cell in cells if _is_name(cell, certain=bool(driver))])
        if not name:
            return None, None
    memory = _mib(row.get("memory_total", ""))
    gpu = SeenGpu(name, capability if is_minor_version(capability) else None, memory)
    return driver if _DRIVER.fullmatch(driver) else None, gpu if name or gpu.compute_capability else None


def _is_name(cell: str, *, certain: bool) -> bool:
    """Whether the cell is a GPU's name, which has both a brand and a known model.

    If the line is `certain` to be a row of the table, one of the two is enough.
    """
    branded = _BRANDED.fullmatch(cell) is not None
    if branded == certain:
        return branded
    return cell[:1].isalpha() and len(cell) < 60 and bool(matching_gpus(cell))


def _only(cells: list[str]) -> str:
    return cells[0] if len(cells) == 1 else ""


def _mib(cell: str) -> int | None:
    found = re.fullmatch(r"(\d{1,9}) ?(MiB)?", cell)
    return int(found[1]) if found else None
