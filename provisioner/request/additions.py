"""The packages that `add` and `drop` remember. They act like --with and --without, and are kept."""

from collections.abc import Collection, Sequence

from msgspec.structs import replace

from provisioner.core import versions
from provisioner.request import specs
from provisioner.request.model import Overrides


def name_in(spec: str) -> str:
    return specs.parse_with(spec).name


def keeping(given: Overrides, earlier: Overrides) -> Overrides:
    """Returns `given` plus the additions and drops of `earlier`. Where they conflict, `given` wins."""
    if not earlier.added and not earlier.dropped:
        return given
    typed = tuple(spec for spec in given.with_ if spec not in earlier.added)
    wanted, unwanted = set(map(name_in, typed)), set(map(versions.canonical, given.without))
    added = tuple(spec for spec in earlier.added if name_in(spec) not in wanted | unwanted)
    dropped = tuple(name for name in earlier.dropped if name not in wanted)
    without = tuple(sorted({*given.without, *dropped}))
    return replace(given, with_=(*typed, *added), added=added, without=without, dropped=dropped)


def forgetting(overrides: Overrides, names: Collection[str]) -> Overrides:
    """Returns the overrides without any entry for these packages."""

    def others(some: Sequence[str]) -> tuple[str, ...]:
        return tuple(each for each in some if name_in(each) not in names)

    fields = ("with_", "added", "without", "dropped")
    return replace(overrides, **{field: others(getattr(overrides, field)) for field in fields})


def adding(overrides: Overrides, new: Sequence[str]) -> Overrides:
    if set(new) <= set(overrides.added):
        return overrides
    rest = forgetting(overrides, set(map(name_in, new)))
    return replace(rest, with_=(*rest.with_, *new), added=(*rest.added, *new))


def leaving_out(overrides: Overrides, names: Collection[str]) -> Overrides:
    rest = forgetting(overrides, names)
    without, dropped = (tuple(sorted({*some, *names})) for some in (rest.without, rest.dropped))
    return replace(rest, without=without, dropped=dropped)


def typed_part(overrides: Overrides) -> Overrides:
    return forgetting(overrides, {*map(name_in, overrides.added), *overrides.dropped})
