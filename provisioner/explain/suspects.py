"""Names the likely causes of a failure from what was printed."""

from collections.abc import Mapping, Sequence

from msgspec.structs import replace

from provisioner.catalog.catalog import Catalog
from provisioner.core.causes import Cause
from provisioner.core.findings import Finding, info
from provisioner.explain.clues import DECISIVE, Clue, last_resort_clues, rule_clues, shown, signature_clues
from provisioner.explain.exclusion import ruled_out
from provisioner.explain.host import hosts_of, toolkits_of
from provisioner.explain.imports import traceback_clues
from provisioner.explain.inference import inferred_clues
from provisioner.explain.missing_files import missing_file_clues
from provisioner.explain.notes import Notes
from provisioner.explain.ranking import ranked, unremarked
from provisioner.explain.stack import stacks_of
from provisioner.stack import rules
from provisioner.stack.model import Stack
from provisioner.target.host import Host

_TELLING = 60


def explain_text(
    text: str, catalog: Catalog, *, stack: Stack | None = None, hosts: Sequence[Host] = ()
) -> tuple[Finding, ...]:
    """The suspected causes, likeliest first, and then notes on harmless messages. May be empty.

    `stack` was measured, so it takes priority over the text, and a suspect that it rules out is dropped.
    """
    return explain_notes(Notes([text], catalog), catalog, stack=stack, hosts=hosts)


def explain_import(trace: str, installed: Mapping[str, str], catalog: Catalog) -> Finding | None:
    """The likeliest cause of a failed import, with its remedy. `installed` has the versions, by package."""
    notes = Notes([trace], catalog)
    clues = [*signature_clues(notes), *missing_file_clues(notes, Stack(), catalog)]
    clues = _with_traceback(clues or last_resort_clues(notes), notes, installed, catalog)
    return next(iter(ranked(replace(clue, quotes=()) for clue in clues)), None)


def explain_notes(
    notes: Notes, catalog: Catalog, *, stack: Stack | None = None, hosts: Sequence[Host] = ()
) -> tuple[Finding, ...]:
    hosts = hosts if stack and hosts else hosts_of(notes, hosts, catalog)
    clues = _beside_stack(notes, stack, hosts, catalog) if stack else _from_log(notes, hosts, catalog)
    noise = [(signature, hit) for signature, hit in shown(notes) if signature.harmless]
    if noise and not notes.first("failure") and all(one.inferred and one.weight < DECISIVE for one in clues):
        suspects = unremarked(clues)
    else:
        suspects = ranked(clues)
    named = {finding.cause for finding in suspects}
    harmless = (
        info(signature.harmless, f"This is harmless. {signature.means}\n{hit.quote}")
        for signature, hit in noise
        if signature.harmless and signature.harmless not in named and not (signature.nonfatal and clues)
    )
    return (*suspects, *harmless)


def _beside_stack(notes: Notes, stack: Stack, hosts: Sequence[Host], catalog: Catalog) -> list[Clue]:
    clues = [*signature_clues(notes), *missing_file_clues(notes, stack, catalog)]
    if not clues:
        return []
    clues += _supporting(clues, notes, stack, hosts, catalog)
    cleared = ruled_out(stack, hosts, catalog)
    broken = rules.violations(stack, hosts, catalog)
    return [
        *(
            one
            for one in clues
            if one.cause not in cleared or (one.library and not stack.component(one.library))
        ),
        *(Clue(one.cause, 100, one.message, remedy=one.remedy) for one in broken),
    ]


def _from_log(notes: Notes, hosts: Sequence[Host], catalog: Catalog) -> list[Clue]:
    stacks = stacks_of(notes, hosts[0].arch or "x86_64", catalog)
    clues = [*signature_clues(notes), *missing_file_clues(notes, stacks.nearby, catalog)]
    if all(clue.nonfatal for clue in clues) and _ran_as_meant(notes, hosts, catalog):
        return []
    listed = {name: one.version for name, one in notes.packages.items()}
    clues = _with_traceback(clues or last_resort_clues(notes), notes, listed, catalog)
    fatal = {clue.cause for clue in clues if clue.weight >= DECISIVE and not clue.nonfatal}
    suspected = {clue.cause for clue in clues}
    clues += _supporting(clues, notes, stacks.nearby, hosts, catalog)
    clues += rule_clues(stacks, hosts, notes, suspected, catalog)
    # Pasted facts may be from another moment or another shell, so they only weaken a suspect.
    contradicted = {
        Cause.CPU_ONLY_BUILD: notes.first("gpu_build", *(f"{name}_cuda" for name in catalog.frameworks))
        or any("cu" in one.local for one in notes.packages.values()),
        Cause.NO_DRIVER: any(host.driver for host in hosts),
    }

    def is_doubtful(clue: Clue) -> bool:
        if clue.inferred or clue.nonfatal:
            return bool(fatal) and clue.cause not in (fatal if clue.nonfatal else suspected)
        return clue.weight < DECISIVE and bool(contradicted.get(clue.cause))

    return [replace(clue, weight=clue.weight // 2) if is_doubtful(clue) else clue for clue in clues]


def _with_traceback(
    clues: Sequence[Clue], notes: Notes, installed: Mapping[str, str], catalog: Catalog
) -> list[Clue]:
    """Adds the clues from the traceback.

    If a message is already strong evidence, those that are not decisive add their text but no weight.
    """
    weighty = any(clue.weight >= _TELLING and not clue.nonfatal for clue in clues)
    added = [
        replace(clue, quotes=notes.raised_at, weight=0 if weighty and clue.weight < DECISIVE else clue.weight)
        for clue in (traceback_clues(notes.raised, installed, catalog) if notes.raised else ())
    ]
    if notes.shows("build-failed") and notes.raised_at:
        added.append(Clue(Cause.INSTALL_FAILED, 0, "Its own error is quoted here.", notes.raised_at))
    return [*clues, *added]


def _supporting(
    clues: Sequence[Clue], notes: Notes, stack: Stack, hosts: Sequence[Host], catalog: Catalog
) -> list[Clue]:
    suspected = {clue.cause for clue in clues}
    inferred = inferred_clues(notes, stack, hosts, catalog)
    return [clue for clue in inferred if clue.cause in suspected or clue.weight >= DECISIVE]


def _ran_as_meant(notes: Notes, hosts: Sequence[Host], catalog: Catalog) -> bool:
    """Whether nothing failed, and the GPU was either in use or not wanted."""
    wants_gpu = (
        any(host.driver or host.gpus for host in hosts)
        or toolkits_of(notes)
        or notes.packages.keys() & {"cudatoolkit", *catalog.libraries, *catalog.library_of_wheel}
        or notes.shows("gpu-libraries-skipped", "no-device", "gpu-asked-for")
    )
    settled = notes.shows("gpu-in-use", "gpu-among-devices", "no-gpu-wanted")
    optional = notes.shows("only-if-gpu-wanted") and not wants_gpu
    return (settled or optional) and not notes.first("failure")
