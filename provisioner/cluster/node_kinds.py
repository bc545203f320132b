"""Sorts a cluster's GPU nodes into kinds, from what sinfo says of them. sinfo does not know their drivers."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence

from msgspec import Struct

SINFO = ("--noheader", "--Node", "--format=%N|%R|%a|%T|%G|%f")
"""The arguments that make sinfo print what `node_kinds` reads."""

_UNUSABLE = re.compile(r"down|drain|fail|future|inval|maint|unknown|.*[*$]$")
# Features that give a node's location. They are ignored, or each rack would become its own kind.
_PLACE = re.compile(r"(rack|row|switch|sw|leaf|spine|chassis|cabinet|island|pod|ib)[-_:=]?\w?\d.*", re.I)


class NodeKind(Struct, frozen=True, kw_only=True):
    name: str
    gres: str
    """The value of --gres that asks for one of its GPUs."""
    nodes: tuple[str, ...]
    partitions: tuple[str, ...]
    """The partitions that accept jobs and have a working node of this kind."""
    others: tuple[str, ...]
    """Nodes of other kinds that Slurm could pick for the same request. The job excludes them."""


class _Seat(Struct, frozen=True):
    """One type of GPU on one node in one partition."""

    node: str
    partition: str
    usable: bool
    type: str
    count: int
    features: frozenset[str]


def node_kinds(listing: str, partitions: Sequence[str] = ()) -> tuple[NodeKind, ...]:
    """The kinds of node in `partitions`, or in the whole cluster if none is given."""
    seats = [seat for seat in _seats(listing) if not partitions or seat.partition in partitions]
    homes: dict[str, set[str]] = {}
    for seat in seats:
        homes.setdefault(seat.node, set()).add(seat.partition)
    groups: dict[object, list[_Seat]] = {}
    for seat in seats:
        # If the site gives its GPUs no type, only their count and partitions can tell them apart.
        model = seat.type or (seat.count, frozenset(homes[seat.node]))
        groups.setdefault((model, seat.features), []).append(seat)
    named = zip(_names([group[0] for group in groups.values()]), groups.values(), strict=True)
    return tuple(sorted((_kind(name, group, seats) for name, group in named), key=lambda kind: kind.name))


def _kind(name: str, group: Sequence[_Seat], seats: Sequence[_Seat]) -> NodeKind:
    gpu_type, nodes = group[0].type, {seat.node for seat in group}
    partitions = {seat.partition for seat in group if seat.usable}
    rivals = {seat.node for seat in seats if seat.partition in partitions and gpu_type in ("", seat.type)}
    return NodeKind(
        name=name,
        gres=f"gpu:{gpu_type}:1" if gpu_type else "gpu:1",
        nodes=tuple(sorted(nodes)),
        partitions=tuple(sorted(partitions)),
        others=tuple(sorted(rivals - nodes)),
    )


def _names(samples: Sequence[_Seat]) -> list[str]:
    """Names each kind after its GPU type, or else its partition.

    Where names would clash, the features that differ are appended, and then the name of a node.
    """
    names = []
    for seat in samples:
        stem = seat.type or seat.partition
        alike = [other.features for other in samples if (other.type or other.partition) == stem]
        names.append("-".join([stem, *sorted(seat.features - frozenset.intersection(*alike))]))
    uses = Counter(names)
    return [name if uses[name] == 1 else f"{name}-{s.node}" for name, s in zip(names, samples, strict=True)]


def _seats(listing: str) -> Iterator[_Seat]:
    rows = (line.strip().split("|") for line in sorted(listing.splitlines()))
    for node, partition, availability, state, gres, listed in (row for row in rows if len(row) == 6):
        usable = availability == "up" and not _UNUSABLE.match(state)
        named = set(listed.split(",")) - {"", "(null)", node}
        features = frozenset(feature for feature in named if not _PLACE.fullmatch(feature))
        for resource in re.sub(r"\([^)]*\)", "", gres).split(","):
            name, *parts = (part for part in resource.split(":") if part != "no_consume")
            count = int(parts.pop()) if parts and parts[-1].isdecimal() else 1
            if name == "gpu" and count:
                yield _Seat(node, partition, usable, ":".join(parts), count, features)
