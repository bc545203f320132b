"""Serves a set of hosts with as few stacks as possible."""

import functools
from collections.abc import Iterator, Sequence

from provisioner.catalog.catalog import Catalog
from provisioner.request.model import Request
from provisioner.stack.solver.refusal import refuse
from provisioner.stack.solver.search import Search
from provisioner.target.host import Host

_EXHAUSTIVE_KINDS = 7
"""Beyond this many kinds of machine, the first split that works is taken without seeking a smaller one."""

_Group = tuple[int, ...]


def partition(request: Request, hosts: Sequence[Host], catalog: Catalog) -> list[tuple[Host, ...]]:
    """Groups hosts of one processor so that each can share a stack. Raises NoStack if one has none."""
    kinds: dict[object, list[Host]] = {}
    for host in hosts:
        kinds.setdefault(host.kind, []).append(host)
    members = list(kinds.values())
    if len(members) == 1:
        return [tuple(hosts)]

    @functools.cache
    def servable(group: _Group) -> bool:
        chosen = [members[kind][0] for kind in group]
        search = Search(request, chosen, catalog)
        if choice := next(iter(search), None):
            # More stacks that run natively are better than one that needs cuda-compat.
            alone = (Search(request, [host], catalog).native_choices() for host in chosen)
            return not choice.stack.forward_compat or not all(next(each, None) for each in alone)
        if len(group) == 1:
            raise refuse(search)
        return False

    def splits(kind: int, groups: tuple[_Group, ...], limit: int) -> Iterator[tuple[_Group, ...]]:
        if kind == len(members):
            yield groups
            return
        for n, group in enumerate(groups):
            if servable((*group, kind)):
                yield from splits(kind + 1, (*groups[:n], (*group, kind), *groups[n + 1 :]), limit)
        if len(groups) < limit and servable((kind,)):
            yield from splits(kind + 1, (*groups, (kind,)), limit)

    if servable(tuple(range(len(members)))):
        return [tuple(hosts)]
    limits = range(2, len(members) + 1) if len(members) <= _EXHAUSTIVE_KINDS else [len(members)]
    groups = next(split for limit in limits for split in splits(0, (), limit))
    return [tuple(host for kind in group for host in members[kind]) for group in groups]
