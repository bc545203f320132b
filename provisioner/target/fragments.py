"""The facts that pasted text gives about machines, and how several listings are joined into one."""

from msgspec import Struct
from msgspec.structs import asdict, replace

from provisioner.target.gpus import is_truncated


class SeenGpu(Struct, frozen=True):
    name: str
    """The name as nvidia-smi printed it. It may be cut short with "..."."""
    compute_capability: str | None = None
    memory_total_mib: int | None = None


class Fragment(Struct, frozen=True):
    """Whatever the text says about one machine."""

    driver: str | None = None
    driver_api: str | None = None
    gpus: tuple[SeenGpu, ...] = ()
    label: str | None = None
    """The name that pdsh or `srun --label` put before each line."""


def combine(listings: list[tuple[str, Fragment]]) -> list[Fragment]:
    """Joins neighbouring listings that describe the same machine. Each comes with the name of its format.

    A table and the output of `-L` are one machine if they agree. Two tables are two machines.
    """
    machines: list[Fragment] = []
    forms: set[str] = set()
    for form, listing in listings:
        repeats = form in forms and bool(listing.gpus)
        joined = _join(machines[-1], listing) if machines and not repeats else None
        if joined is None:
            machines.append(listing)
            forms = set()
        else:
            machines[-1] = joined
        if listing.gpus:
            forms.add(form)
    return machines


def _join(first: Fragment, second: Fragment) -> Fragment | None:
    if first.driver and second.driver and _numbers(first.driver) != _numbers(second.driver):
        return None
    gpus = first.gpus or second.gpus
    if first.gpus and second.gpus:
        pairs = list(zip(first.gpus, second.gpus, strict=False))
        if not all(_same_name(a.name, b.name) or _same_name(b.name, a.name) for a, b in pairs):
            return None
        rest = first.gpus[len(pairs) :] + second.gpus[len(pairs) :]
        gpus = tuple(_join_gpus(*pair) for pair in pairs) + rest
    driver = second.driver if second.driver_api else first.driver or second.driver
    return Fragment(driver, first.driver_api or second.driver_api, gpus, first.label)


def _numbers(driver: str) -> list[int]:
    """Frameworks log 520.61.05 as 520.61.5, and 384.69 as 384.69.0."""
    return [*map(int, driver.split(".")), 0][:3]


def _same_name(short: str, long: str) -> bool:
    stem = short.rstrip(". \N{HORIZONTAL ELLIPSIS}")
    return long.startswith(stem) if is_truncated(short) else short == long


def _join_gpus(one: SeenGpu, other: SeenGpu) -> SeenGpu:
    known = {field: value for field, value in asdict(one).items() if value is not None}
    return replace(other, **known | {"name": other.name if is_truncated(one.name) else one.name})
