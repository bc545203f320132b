"""Says what the end of one command means for its entry point."""

from msgspec import Struct
from msgspec.structs import replace

from provisioner.core.failures import Failure, Kind, Stage, Test
from provisioner.core.findings import Status
from provisioner.core.report import EntryResult, RunResult
from provisioner.project.code.entries import Entry
from provisioner.sandbox.sandbox import SandboxRun
from provisioner.verify.start.stops import Need, need_at_exit

_NO_SANDBOX = "this machine offers no sandbox"
_LIMITS = {
    "idle": "waits, and neither computes nor prints",
    "memory": "needs more memory than the sandbox gives",
    "space": "needs more disk space than the sandbox gives",
}
_STATUS_OF_COMMAND: dict[str, Status] = {"failed": "fail", "stopped": "skip"}


class Outcome(Struct, frozen=True):
    result: EntryResult
    failure: Failure | None = None
    run: RunResult = RunResult()
    loaded: tuple[str, ...] = ()
    lacks_input: bool = False
    """Other than arguments, which another command of the docs may give."""
    is_unguarded: bool = False


def unguarded(test: Test, entry: Entry) -> Outcome:
    run = RunResult(entry.command or "", "skipped", _NO_SANDBOX) if test.kind == "run" else RunResult()
    return Outcome(EntryResult(entry.name, "skip", _NO_SANDBOX), run=run, is_unguarded=True)


def outcome_of(
    test: Test,
    entry: Entry,
    done: SandboxRun,
    failure: Failure | None,
    need: Need | None,
    *,
    was_importing: bool,
    seconds: float,
) -> Outcome:
    """`need` excuses the failure. `seconds` is the time that the command had."""
    fault = None if need else failure
    if fault:
        result = EntryResult(entry.name, "fail", fault.message)
    elif was_importing:
        result = EntryResult(entry.name, "skip", f"importing it {need}")
    else:
        result = EntryResult(entry.name, "pass", "its imports work")
    if test.kind == "entry":
        return Outcome(result, fault, loaded=done.notes.loaded)
    lack = need or (None if failure or done.stopped else need_at_exit(done))
    run = _run_result(entry.command or "", done, fault, lack, seconds)
    lacks_input = run.status == "stopped" and not (lack and lack.what == "arguments")
    if test.kind == "command":
        result = EntryResult(entry.name, _STATUS_OF_COMMAND.get(run.status, "pass"), run.detail)
        return Outcome(result, fault, run, lacks_input=lacks_input)
    if not fault and (need or done.stopped in _LIMITS):
        failure = failure or Failure(Kind.STOPPED, test=test, stage=Stage.START)
        may_hang = done.stopped == "idle" and bool(done.notes.loaded) and not need
        failure = replace(failure, kind=Kind.STOPPED, last_python="", first_python="", may_hang=may_hang)
    return Outcome(result, failure, run, done.notes.loaded, lacks_input)


def _run_result(
    command: str, done: SandboxRun, fault: Failure | None, need: Need | None, seconds: float
) -> RunResult:
    if fault:
        return RunResult(command, "failed", fault.message)
    if need or done.stopped in _LIMITS:
        return RunResult(command, "stopped", str(need or _LIMITS[done.stopped]))
    if done.stopped == "steps":
        return RunResult(command, "running", "took two optimizer steps")
    if done.stopped:
        return RunResult(command, "running", f"was still working after {round(seconds)} s")
    return RunResult(command, "finished", "ran to its end")
