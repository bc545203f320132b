"""Takes each checkout in a folder as far as it goes, and prints a Markdown table.

Each is planned for an A100 with every source, then locked and built with PROVISION_SOURCES. Requirements
that name a URL are left out when the source `project` is not allowed. Where no allowed source has a build
for the A100, a V100 is tried. Every environment is deleted once it has been verified.

Whether a project starts is judged from outside: the file CHECKOUT.start, beside the checkout, holds a command
from its README that must pass under `provision run`.
"""

import argparse
import json
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

DRIVER, GPUS = "535.104.05", ("A100", "V100")
EVERY_SOURCE = "pypi,conda-forge,jax-releases,pytorch,project"


def provision(*words: object) -> tuple[bool, dict]:
    command = [sys.executable, "-m", "provisioner", *map(str, words), "--json"]
    done = subprocess.run(command, capture_output=True, text=True)
    return done.returncode == 0, json.loads(done.stdout)


def cause(document: dict) -> str:
    finding = next(f for f in document["findings"] if f["severity"] == "error")
    text = " ".join(finding["message"].split()).replace("|", "/")
    return f"`{finding['cause']}`: {text[:220]}"


def stack(plan: dict) -> str:
    parts = [f"{name} {version}" for name, version in plan["frameworks"].items()]
    parts += [f"{name} {version} (CPU)" for name, version in plan["cpu_frameworks"].items()]
    return ", ".join([f"Python {plan['python']}", *parts, f"CUDA {plan['cuda']}"])


def left_out(plan: dict) -> list[str]:
    if "project" in os.environ.get("PROVISION_SOURCES", "project"):
        return []
    urls = [line for line in plan["pip"] if "://" in line]
    return [
        re.split(r"\.git\b|[\[@# ]", line if " @ " in line else line.rpartition("/")[2])[0] for line in urls
    ]


def starts(project: Path) -> str:
    if not (file := project.with_name(f"{project.name}.start")).exists():
        return ""
    command = [sys.executable, "-m", "provisioner", "run", "scored", "--", "sh", "-c", file.read_text()]
    offline = {"HF_HUB_OFFLINE": "1", "WANDB_MODE": "disabled", "PYTHONDONTWRITEBYTECODE": "1"}
    done = subprocess.run(
        command,
        cwd=project,
        env=os.environ | offline,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
    )
    last = done.stderr.strip().rpartition("\n")[2][:120].replace("|", "/")
    return "yes" if done.returncode == 0 else f"no: {last}"


def score(project: Path, build: bool, keep: Path | None) -> tuple[str, ...]:
    """What was planned, what was locked, how far it got, what provision and the command say, and notes."""
    planned, outcome = "", ("", "refused", "", "", "")
    for gpu in GPUS:
        target = ("--project", project, "--driver", DRIVER, "--gpu", gpu)
        ok, document = provision("plan", *target, "--sources", EVERY_SOURCE)
        planned = planned or (stack(document["plans"][0]) if ok else cause(document))
        if not ok:
            continue
        without = left_out(document["plans"][0])
        notes = [f"without {', '.join(without)}"] if without else []
        with tempfile.TemporaryDirectory() as lock:
            flags = [f"--without={name}" for name in without]
            ok, document = provision("lock", "scored", *target, *flags, "--output", lock)
            if not ok:
                outcome = (
                    outcome if outcome[4] else ("", "planned", "", "", "; ".join([*notes, cause(document)]))
                )
                if any(f["cause"] == "source-unavailable" for f in document["findings"][:1]):
                    continue
                break
            locked, reached = f"{gpu}: {stack(document['plans'][0])}", "locked"
            said = outside = ""
            if build:
                ok, document = provision("create", "scored", *target, *flags)
                locked = f"{gpu}: {stack(document['plan'])}" if "plan" in document else locked
                good = document["verdict"] != "failed"
                reached = "imports" if good else "built" if document["checks"] else reached
                said, outside = (document["project"]["status"], starts(project)) if good else ("", "")
                mends = [
                    a for a in document.get("amendments", ()) if a["change"].startswith(("add ", "hold "))
                ]
                notes += [f"{a['package']}: {a['change']}".lstrip(": ") for a in mends]
                notes += [] if ok else [cause(document)]
                if keep:
                    (keep / f"{project.name}.json").write_text(json.dumps(document, indent=1))
                provision("remove", "scored", "--force")
            return planned, locked, reached, said, outside, "; ".join(notes)
    return planned, *outcome


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="*", help="only the checkouts whose names hold one of these")
    parser.add_argument("--no-build", action="store_true", help="stop at the lock")
    parser.add_argument("--keep", type=Path, help="a folder for the JSON of each `create`")
    options = parser.parse_args()
    print("| Project | Plan for an A100, all sources | Locked for | Reached | Says | Starts | Notes |")
    print("|---" * 7 + "|")
    for project in sorted(path for path in options.folder.iterdir() if path.is_dir()):
        if not options.names or any(name in project.name for name in options.names):
            cells = (
                project.name.replace("__", "/"),
                *score(project.resolve(), not options.no_build, options.keep),
            )
            print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
