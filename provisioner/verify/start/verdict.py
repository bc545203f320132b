"""Judges from the outcomes of its entry points whether a project is broken."""

from collections.abc import Mapping, Sequence

from provisioner.project.code.entries import Entry
from provisioner.verify.start import stops
from provisioner.verify.start.outcome import Outcome


def is_broken(tried: Mapping[Entry, Outcome], *, expects_framework: bool) -> bool:
    """A run that ends without the expected framework has perhaps only written the real commands."""
    if any(each.run.status == "failed" for each in tried.values()):
        return True
    telling = [
        entry
        for entry, each in tried.items()
        if each.run.status != "finished" or each.loaded or not expects_framework
    ]
    if any(tried[entry].run.status in ("finished", "running") for entry in telling):
        return False
    passed, failed = (
        [entry for entry in tried if tried[entry].result.status == each] for each in ("pass", "fail")
    )
    return _main_work_fails(passed, failed, telling) or _no_example_works(tried)


def _main_work_fails(passed: Sequence[Entry], failed: Sequence[Entry], entries: Sequence[Entry]) -> bool:
    """An empty package, or a script that fetches data, may import in a project whose real work is dead."""
    if not failed:
        return False
    scripts = [entry for entry in entries if entry.documented and entry in (*passed, *failed)]
    scripts = [entry for entry in scripts if not entry.is_side_work] or scripts
    return (
        not passed
        or any(entry.essential for entry in failed)
        or (bool(scripts) and all(entry in failed for entry in scripts))
        or next((entry for entry in scripts if entry.is_main_work), None) in failed
        or next((entry for entry in scripts if entry.is_named_as_main), None) in failed
    )


def _no_example_works(tried: Mapping[Entry, Outcome]) -> bool:
    """A library's docs have examples in place of commands, and its top package may import next to nothing."""
    if any(entry.documented for entry in tried):
        return False
    examples = [each for entry, each in tried.items() if entry.kind == "code"]
    in_project = (stops.is_in_files(each.failure) for each in examples if each.failure)
    return any(in_project) and all(each.result.status == "fail" for each in examples)
