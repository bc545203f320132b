"""Runs the probe in an environment, and survives the steps that kill it."""

import contextlib
import json
import os
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from msgspec import Struct

from provisioner.core.errors import BadInput
from provisioner.sandbox.sandbox import Sandbox
from provisioner.tools import process

Step = tuple[str, dict[str, Any]]
Answer = dict[str, Any]
"""What the probe said. A failure has `error`, and `trace` for all that was printed about it."""

_SCRIPT = Path(__file__).parent.parent / "probe" / "__main__.py"
# A first import from a cold network file system can take minutes.
_TIME_LIMIT = 600.0


class Interpreter(Struct, frozen=True):
    """An environment, and the variables under which it is examined."""

    prefix: Path
    python: Path
    environ: Mapping[str, str]


class Exchange(Struct, frozen=True):
    operation: str
    arguments: dict[str, Any]
    answer: Answer


_transcripts: list[list[Exchange]] = []


@contextlib.contextmanager
def recording() -> Iterator[list[Exchange]]:
    """Collects all that the probe is asked during the block, by any thread."""
    _transcripts.append([])
    try:
        yield _transcripts[-1]
    finally:
        _transcripts.pop()


def time_limit(default: float) -> float:
    given = os.environ.get("PROVISION_TIME_LIMIT", "")
    if given and not given.isdecimal():
        raise BadInput(f"PROVISION_TIME_LIMIT is {given!r}.", "Set it to a whole number of seconds.")
    return float(given or default)


def probe(
    interpreter: Interpreter,
    steps: Sequence[Step],
    *,
    setup: int = 0,
    variables: Mapping[str, str] | None = None,
    extra_seconds: int = 0,
    sandbox: Sandbox | None = None,
) -> list[Answer]:
    """Returns one answer for each step.

    After a crash, the remaining steps run in a new process. That first repeats those of the first `setup`
    steps that worked.
    """
    answers: list[Answer] = []
    while len(answers) < len(steps):
        again = [step for step, answer in zip(steps[:setup], answers, strict=False) if "error" not in answer]
        remaining = [*again, *steps[len(answers) :]]
        done = _run(interpreter, remaining, variables or {}, _TIME_LIMIT + extra_seconds, sandbox)
        for line in done.stdout.splitlines():
            if line.startswith("{") and line.endswith("}"):
                answer = json.loads(line)
                if again:
                    again.pop()
                elif "error" in answer:
                    answers.append(answer | {"trace": f"{done.tail(60)}\n{answer['trace']}"})
                else:
                    answers.append(answer)
        if len(answers) < len(steps):
            # stdout holds only the probe's answers, so quote stderr alone.
            last = done.tail(2).replace("\n", " ") if done.stderr.strip() else ""
            crash = {
                "error": f"the process {done.ending()}" + (f": {last}" if last else ""),
                "trace": done.tail(60),
                "crashed": done.crashed,
            }
            # After a timeout, give up on the remaining steps, which would probably hang too.
            answers += [crash] * (len(steps) - len(answers) if done.timed_out else 1)
    for transcript in _transcripts:
        transcript += [Exchange(*step, answer) for step, answer in zip(steps, answers, strict=True)]
    return answers


def _run(
    interpreter: Interpreter,
    steps: Sequence[Step],
    variables: Mapping[str, str],
    limit: float,
    sandbox: Sandbox | None,
) -> process.Completed:
    # An empty working folder, so that no file there is imported in place of a package.
    with tempfile.TemporaryDirectory(prefix="provision-") as folder:
        Path(folder, "steps.json").write_text(json.dumps(steps), encoding="utf-8")
        env = {**interpreter.environ, **variables}
        if sandbox:
            return sandbox.run(
                [interpreter.python, _SCRIPT, Path(folder, "steps.json")], env, time_limit(limit)
            )
        return process.run(
            [interpreter.python, _SCRIPT, "steps.json"], env=env, cwd=Path(folder), timeout=time_limit(limit)
        )
