"""Prints results. Data goes to stdout and failures to stderr. Nothing depends on colour."""

import json
import os
import re
import shlex
import shutil
import sys
import textwrap
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, TextIO

import msgspec

from provisioner.cli.progress import log_path
from provisioner.core.findings import Finding
from provisioner.core.redact import conceal, redact, redact_document
from provisioner.core.report import Report

if TYPE_CHECKING:
    from provisioner.lock.changes import Change

_told: set[Finding] = set()
_STYLES = {"error": "1;31", "fail": "1;31", "failed": "1;31", "warning": "1;33", "gpu-untested": "1;33"}
_STYLES |= {"pass": "32", "gpu-verified": "1;32", "cpu-verified": "1;32", "info": "2", "skip": "2"}
_MEANINGS = {
    "gpu-verified": "kernels ran on every visible GPU and matched NumPy",
    "gpu-untested": "all that can be checked without a free GPU passed",
    "cpu-verified": "a CPU environment, and its checks passed",
    "unverified": "nothing was checked",
    "failed": "see the errors above",
}
# Matches the pieces that `folded` must not break: a command after "run:" or "add:", which extends to the end
# of the line; text in backticks; options with their values; and single words.
_UNBROKEN = r"(?:(?<=run:)|(?<=add:)) .*|\s*(?:`[^`]*`\S*|(?:--\S+ (?:'[^']*'\S*|\S+) ?)+(?<! )|\S+)"


def document(value: Mapping[str, object]) -> None:
    plain = msgspec.to_builtins(value, enc_hook=str)
    print(json.dumps(redact_document(plain), indent=2))


def line(text: str = "") -> None:
    _write(text, sys.stdout)


def table(rows: Sequence[Sequence[str]], indent: str = "") -> None:
    """Aligns the columns, and wraps the last one."""
    widths = [max(len(row[n]) for row in rows) for n in range(len(rows[0]) - 1)] if rows else []
    margin = len(indent) + sum(widths) + 2 * len(widths)
    room = max(_width() - margin, 24)
    for *cells, last in rows:
        start = "".join(
            _styled(cell, sys.stdout) + " " * (width - len(cell) + 2)
            for cell, width in zip(cells, widths, strict=True)
        )
        wrapped = textwrap.wrap(last, room, break_long_words=False, break_on_hyphens=False)
        line((indent + start + f"\n{' ' * margin}".join(wrapped)).rstrip())


def findings(found: Iterable[Finding], stream: TextIO | None = None) -> None:
    """Prints findings. In a pipe, lines are not wrapped, so that grep can find a whole message."""
    stream = stream or sys.stdout
    for finding in found:
        first, *rest = conceal(finding.message).split("\n")
        lines = [f"{finding.severity} [{finding.cause}]: {first}", *(f"    {line}" for line in rest)]
        lines += [f"  hint: {finding.remedy}"] if finding.remedy else []
        text = "\n".join(folded(redact(line), _width()) if stream.isatty() else line for line in lines)
        _write(_styled(finding.severity, stream) + text.removeprefix(finding.severity), stream)


def early(found: Iterable[Finding]) -> None:
    """Prints findings on stderr before the command has its result. None is printed twice."""
    new = [finding for finding in found if finding not in _told]
    _told.update(new)
    findings(new, sys.stderr)


def aside(finding: Finding) -> None:
    """Prints a finding as one line on stderr, for when another program's output will follow."""
    _write(f"provision: {finding.message} {finding.remedy}", sys.stderr)


def changes(found: "Sequence[Change]", *, most: int | None = None, stacks: bool = False) -> None:
    rows = [
        (
            "+" if not each.old else "-" if not each.new else "~",
            *([each.stack] if stacks else []),
            each.package,
            " -> ".join(filter(None, (each.old, each.new))),
        )
        for each in found
    ]
    table(rows[:most], indent="  ")
    if rows[most:] and most:
        line(f"  and {len(rows) - most} more, which --verbose lists")


def folded(line: str, width: int) -> str:
    """Breaks between words, but never inside a command, so that it can still be copied."""
    rows = [""]
    for word in re.findall(_UNBROKEN, line):
        if rows[-1].strip() and len(rows[-1] + word) > width:
            rows.append(f"    {word.lstrip()}")
        else:
            rows[-1] += word
    return "\n".join(rows)


def report(
    result: Report,
    *,
    as_json: bool,
    more: Mapping[str, object] | None = None,
    project: bool = False,
    usage: str = "",
    verbose: bool = True,
    minor: Collection[Finding] = (),
) -> int:
    """Prints a report, and returns the exit status.

    `project` adds whether the project starts, and `usage` is shown on success. Without `verbose` there is no
    table of checks, and a success leaves out the `minor` findings.
    """
    start = result.project
    if as_json:
        checks = [
            {"name": check.name, "status": check.status, "detail": check.detail} for check in result.checks
        ]
        fields: dict[str, object] = {
            "verdict": result.verdict,
            "prefix": result.prefix,
            "checks": checks,
            "findings": result.findings,
        }
        fields |= (
            {"project": {"status": start.status, "entries": start.entries, "run": start.run}}
            if project
            else {}
        )
        document({**fields, **(more or {}), "log": log_path()})
    else:
        # The table says only "see below" for a failure, because the findings give it in full.
        rows = [(c.status, c.name, c.detail) for c in result.checks]
        rows += [(each.status, "start", f"{each.name}: {each.detail}") for each in start.entries]
        if verbose:
            table(
                [
                    (status, name, "see below" if status == "fail" else conceal(detail))
                    for status, name, detail in rows
                ]
            )
            line()
        hidden = {*(() if verbose or result.is_bad else minor), *(_told if sys.stdout.isatty() else ())}
        findings(finding for finding in result.findings if finding not in hidden)
        line(f"{_styled(result.verdict, sys.stdout)}: {_MEANINGS[result.verdict]}")
        if result.is_bad and log_path():
            line(f"Log: {log_path()}")
        elif usage and not result.is_bad:
            line(usage)
        if project:
            line(project_line(result))
    return int(result.is_bad)


def project_line(result: Report) -> str:
    start = result.project
    if start.status != "broken" and any(c.name == "check" and c.status == "fail" for c in result.checks):
        return "The project's check fails."
    if start.status != "broken" and result.verdict == "failed":
        return "The project cannot be relied on in this environment."
    passed, failed = (
        [each for each in start.entries if each.status == status] for status in ("pass", "fail")
    )
    tried = f"{len(passed)} of {len(passed) + len(failed)} entry points"
    run = start.run
    command = f"`{conceal(run.command)}`"
    if run.status == "failed":
        return f"The project does not run: {command} fails."
    if start.status == "broken":
        return "The project does not start."
    if run.status in ("finished", "running"):
        said = f"The project runs: {command} {run.detail}."
        return f"{said} {len(failed)} of its other commands and entry points failed." if failed else said
    if start.status == "unchecked":
        said = "The project was not started" + (
            ": none of its entry points can be tried here." if start.entries else "."
        )
    else:
        said = f"The project starts{' in part' if failed else ''} ({tried})."
    if run.status == "stopped":
        when = "With that in place" if run.detail.startswith("needs") else "To give it more time"
        again = f"{when}, run: provision mend -- {_as_words(run.command)}"
        return f"{said} {command} stopped, as it {conceal(run.detail)}. {again}"
    return f"{said} Nothing was run further, as {run.detail}." if run.detail else said


def _as_words(command: str) -> str:
    return conceal(command if re.fullmatch(r"[\w ./=:,+@-]*", command) else shlex.quote(command))


def failure(found: Sequence[Finding], *, as_json: bool, status: int) -> None:
    if as_json:
        empty: dict[str, object] = {"plans": [], "verdict": "failed", "prefix": None, "checks": []}
        document({**empty, "findings": found, "log": log_path()})
    findings(found, sys.stderr)
    if status == 4 and log_path():
        _write(f"Log: {log_path()}", sys.stderr)


def _write(text: str, stream: TextIO) -> None:
    encoding = stream.encoding or "utf-8"
    print(redact(text).encode(encoding, errors="replace").decode(encoding), file=stream, flush=True)


def _styled(word: str, stream: TextIO) -> str:
    coloured = stream.isatty() and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"
    return f"\x1b[{_STYLES[word]}m{word}\x1b[0m" if coloured and word in _STYLES else word


def _width() -> int:
    return min(shutil.get_terminal_size().columns, 120)
