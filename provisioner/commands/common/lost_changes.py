"""Names the options and the edited files that a new generation no longer has, and how to keep them."""

import logging
import shlex
from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from provisioner.core.causes import Cause
from provisioner.core.findings import Finding, listed, warning
from provisioner.envs.environment import Environment
from provisioner.image import layout
from provisioner.lock import freshness
from provisioner.request import additions
from provisioner.request.model import Overrides
from provisioner.verify import integrity

_MOST_NAMED = 20

log = logging.getLogger(__name__)


def of_files(before: Environment) -> Iterator[Finding]:
    changed = {} if layout.is_image(before.prefix) else integrity.edits(before.prefix)
    for how in ("edited", "added", "deleted"):
        if paths := sorted(path for path in changed if changed[path] == how):
            log.info("%s in %s: %s", how.capitalize(), before.prefix, ", ".join(paths))
            said = f"{how.capitalize()} in {before.prefix.name}, and not carried over"
            remedy = (
                f"Your files stay in {before.prefix} until `provision clean` deletes it. "
                f"To go back, run: provision rollback {before.record.name}"
            )
            message = f"{said}: {listed(paths, _MOST_NAMED)}."
            yield warning(Cause.CHANGED, message, "" if how == "deleted" else remedy)


def of_options(
    before: Environment, now: Overrides, command: Sequence[str], *, locked: bool
) -> Iterator[Finding]:
    """`command` is the one that ran. `locked`: a lock that is built as it is decides the packages."""
    name, asked = before.record.name, before.record.invocation
    earlier = additions.typed_part(before.lock.overrides)
    lost = _lost(asked.given if asked else earlier, now)
    # What a project's lock holds is not lost: it is there again with that lock.
    own = Overrides() if asked and asked.lock_hash and not asked.lock else before.lock.overrides
    specs = [spec for spec in own.added if spec not in now.with_]
    if locked:
        specs += lost.with_
        lost = Overrides(variables=lost.variables, check=lost.check, entries=lost.entries)
    if words := list(freshness.every_option(lost)):
        message = f"No longer in effect, as it was not given again: {shlex.join(words)}"
        yield warning(Cause.CHANGED, message, f"To keep that, run: {shlex.join([*command, *words])}")
    for verb, some in (("add", specs), ("drop", [each for each in own.dropped if each not in now.without])):
        if some:
            message = f"No longer in effect: {verb} {shlex.join(some)}"
            again = shlex.join(["provision", verb, *some, "-n", name])
            yield warning(Cause.CHANGED, message, f"To keep that, run: {again}")


def _lost(earlier: Overrides, now: Overrides) -> Overrides:
    """An option that now has another value was changed, and not lost."""
    named = {*map(additions.name_in, now.with_), *now.without}
    rest = additions.forgetting(earlier, named)
    singles = {field: None for field in ("python", "as_of", "check") if getattr(now, field)}
    return replace(
        rest,
        **singles,
        nvcc=rest.nvcc and not now.nvcc,
        extras=tuple(each for each in rest.extras if each not in now.extras),
        groups=tuple(each for each in rest.groups if each not in now.groups),
        entries=() if now.entries else rest.entries,
        variables={key: value for key, value in rest.variables.items() if key not in now.variables},
    )
