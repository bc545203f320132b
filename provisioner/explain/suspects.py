"""Names the likely causes of a failure from what was printed."""

from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from provisioner.catalog.catalog import Catalog
from provisioner.causes import Cause
from provisioner.explain.circumstances import circumstances
from provisioner.explain.clues import (
    DECISIVE,
    Clue,
    gist_clues,
    measured_clues,
    rule_clues,
    shown,
    signature_clues,
)
from provisioner.explain.cpu_run import is_cpu_run
from provisioner.explain.exclusion import ruled_out
from provisioner.explain.host import USUAL_ARCH, hosts_of
from provisioner.explain.inference import has_free_memory, inferred_clues, toolkit_clues
from provisioner.explain.notes import Notes, take_notes
from provisioner.explain.ranking import ranked, unremarked
from provisioner.explain.stack import stacks_of
from provisioner.explain.stream import BLOCK
from provisioner.findings import Finding, info
from provisioner.stack.model import Stack
from provisioner.target.host import Host

_SETTLED_BY_LOADING = {Cause.CUDNN_TOO_OLD, Cause.CUDNN_MAJOR_MISMATCH}
# These stop a program before it reaches the GPU, so they are not behind an error from there.
_AT_IMPORT = {
    Cause.PYTHON_PACKAGE_DRIFT,
    Cause.FRAMEWORK_PAIR_MISMATCH,
    Cause.CPU_ONLY_BUILD,
    Cause.GLIBC_TOO_OLD,
}
# These end a program, whatever TensorFlow noted before.
_FATAL = {
    Cause.PYTHON_PACKAGE_DRIFT,
    Cause.FRAMEWORK_PAIR_MISMATCH,
    Cause.GLIBC_TOO_OLD,
    Cause.LIBSTDCXX_TOO_OLD,
}
_LIKELY_FATAL = 45


def explain_text(
    text: str, catalog: Catalog, *, stack: Stack | None = None, hosts: Sequence[Host] = ()
) -> tuple[Finding, ...]:
    """Suspects, likeliest first, and then harmless noise. Empty if there is nothing to say.

    `stack` was measured, so it outranks the text, and a suspect that it rules out is dropped.
    """
    chunks = (text[at : at + BLOCK].encode(errors="replace") for at in range(0, len(text), BLOCK))
    return explain_notes(take_notes(chunks, catalog), catalog, stack=stack, hosts=hosts)


def explain_notes(
    notes: Notes, catalog: Catalog, *, stack: Stack | None = None, hosts: Sequence[Host] = ()
) -> tuple[Finding, ...]:
    hosts = hosts if stack and hosts else hosts_of(notes, hosts, catalog)
    clues = list(_beside_stack(notes, stack, hosts, catalog)) if stack else _from_log(notes, hosts, catalog)
    if not stack and is_cpu_run(notes, hosts, clues, catalog):
        clues = []
    noise = [(signature, hit) for signature, hit in shown(notes) if signature.harmless]
    if noise and not notes.first("failure") and all(one.inferred and one.weight < DECISIVE for one in clues):
        suspects = unremarked(clues)
    else:
        suspects = ranked(clues)
    named = {finding.cause for finding in suspects}
    harmless = (
        info(signature.harmless, f"This is harmless. {signature.means}\n{hit.quote}")
        for signature, hit in noise
        if signature.harmless and signature.harmless not in named and not (signature.aside and clues)
    )
    return (*suspects, *harmless)


def _beside_stack(notes: Notes, stack: Stack, hosts: Sequence[Host], catalog: Catalog) -> Iterator[Clue]:
    clues = [*signature_clues(notes), *inferred_clues(notes, stack, hosts, catalog)]
    cleared = ruled_out(stack, hosts, catalog)
    # A pair that does not match is found by the rules, which follow.
    cleared |= {Cause.FRAMEWORK_PAIR_MISMATCH} if stack.packages else set()
    for clue in clues:
        unmeasured = clue.library and not stack.component(clue.library)
        if clue.cause not in cleared or unmeasured:
            yield clue
    if clues:
        yield from measured_clues(stack, hosts, catalog)


def _from_log(notes: Notes, hosts: Sequence[Host], catalog: Catalog) -> list[Clue]:
    stacks = stacks_of(notes, hosts[0].arch or USUAL_ARCH, catalog)
    clues = [*signature_clues(notes), *inferred_clues(notes, stacks.nearby, hosts, catalog)]
    complaints = [clue for clue in clues if not clue.inferred]
    ran_as_meant = notes.shows("gpu-in-use", "jax-on-gpu", "no-gpu-wanted") and not notes.first("failure")
    if ran_as_meant and all(clue.aside for clue in complaints):
        return []
    vague = [] if complaints else _last_resorts(notes)
    suspected = {clue.cause for clue in (*complaints, *vague)}
    clues += vague
    clues += rule_clues(stacks, hosts, notes, suspected, catalog)
    clues += (one for one in toolkit_clues(notes, stacks.nearby, hosts, catalog) if one.cause in suspected)
    weakened: set[str] = set()
    for circumstance, quote in circumstances(
        notes, stacks.nearby, hosts, catalog, last_resort=not complaints
    ):
        weakened.update(circumstance.weakens)
        for cause, weight in circumstance.suspects.items():
            clues.append(Clue(cause, weight, circumstance.means, (quote,), inferred=True))
    disproved = ruled_out(stacks.loaded, hosts, catalog) & _SETTLED_BY_LOADING
    cleared = _cleared(notes, stacks.listed, hosts, catalog)
    weighed = []
    for clue in clues:
        unsure = clue.weight < DECISIVE and not clue.inferred
        if unsure and clue.cause in disproved:
            continue
        # Pasted facts may be from another moment or another shell, so they only weaken a suspect.
        doubtful = (unsure and clue.cause in cleared) or (clue.cause in weakened and not clue.inferred)
        halved = doubtful or _is_unrelated(clue, complaints)
        weighed.append(replace(clue, weight=clue.weight // 2) if halved else clue)
    return weighed


def _last_resorts(notes: Notes) -> list[Clue]:
    """A vague signature knows its line better than a gist that names no kind of trouble."""
    vague = list(signature_clues(notes, last_resort=True))
    strongest = max((clue.weight for clue in vague), default=0)
    gists = list(gist_clues(notes))
    return vague + gists if any(clue.weight > strongest for clue in gists) else vague


def _cleared(notes: Notes, stack: Stack, hosts: Sequence[Host], catalog: Catalog) -> set[Cause]:
    cleared = ruled_out(stack, hosts, catalog) - {Cause.CPU_ONLY_BUILD}
    cleared |= {Cause.GPU_MEMORY_EXHAUSTED} if has_free_memory(notes) else set()
    cleared |= {Cause.CPU_ONLY_BUILD} if notes.first("gpu_build") else set()
    cleared |= {Cause.NO_DRIVER} if any(host.driver for host in hosts) else set()
    return cleared


def _is_unrelated(clue: Clue, complaints: Sequence[Clue]) -> bool:
    """Whether the log's failure is of another kind than this clue."""
    if clue.aside:
        complaints = [one for one in complaints if not one.aside]
        if any(one.cause in _FATAL and one.weight >= _LIKELY_FATAL for one in complaints):
            return True
    if not complaints or any(one.cause == clue.cause for one in complaints):
        return False
    return clue.cause in _AT_IMPORT or any(one.weight >= DECISIVE for one in complaints)
