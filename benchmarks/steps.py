"""Does each checkout in a folder take a real step? Prints a Markdown table.

The file CHECKOUT.step, beside the checkout, holds a shell command that takes a step with no download. A copy
of the checkout gets a plain `create --cpu`, and the command is run with `provision run`. If it fails, it is
given to `provision mend` and run again. Every environment is deleted afterwards.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

OFFLINE = {
    "HF_HUB_OFFLINE": "1",
    "WANDB_MODE": "disabled",
    "WANDB_ERROR_REPORTING": "false",
    "MPLBACKEND": "Agg",
}


def score(checkout: Path, scratch: Path, keep: Path, budget: str) -> tuple[str, ...]:
    project = shutil.copytree(checkout, scratch / checkout.name, symlinks=True)
    command = checkout.with_name(f"{checkout.name}.step").read_text().strip()

    def provision(label: str, *words: str, **variables: str) -> subprocess.CompletedProcess[str]:
        env = os.environ | {"PROVISION_HOME": str(scratch / "home")} | variables
        line = [sys.executable, "-m", "provisioner", *words]
        done = subprocess.run(
            line, cwd=project, env=env, stdin=subprocess.DEVNULL, capture_output=True, text=True
        )
        (keep / f"{checkout.name}.{label}.txt").write_text(f"{done.stdout}\n{done.stderr}")
        return done

    def steps(label: str) -> str:
        done = provision(label, "run", "--", "timeout", "600", "sh", "-c", command, **OFFLINE)
        last = done.stderr.strip().rpartition("\n")[2][:120].replace("|", "/")
        return "yes" if done.returncode == 0 else f"no: {last}"

    def changes() -> bytes:
        return subprocess.check_output(["git", "status", "--porcelain", "--ignored"], cwd=project)

    before, began = changes(), time.monotonic()
    created = provision("create", "create", "--cpu", "--json", "--budget", budget)
    seconds, document = time.monotonic() - began, json.loads(created.stdout)
    checkout_is = "as it was" if changes() == before else "changed"
    said = document.get("project", {})
    run = said.get("run", {})
    first = steps("step")
    if first != "yes":
        provision("mend", "mend", "--budget", budget, "--", command)
    second = "" if first == "yes" else steps("step-again")
    shutil.copytree(scratch / "home/logs", keep / f"{checkout.name}.logs", dirs_exist_ok=True)
    summary = f"exit {created.returncode}, {said.get('status', document['verdict'])}, run {run.get('status')}"
    return summary, f"{seconds:.0f} s", first, second, checkout_is


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="+", help="the checkouts to score")
    parser.add_argument("--keep", type=Path, required=True, help="a folder for the output and the logs")
    parser.add_argument("--budget", default="10m")
    options = parser.parse_args()
    options.keep.mkdir(parents=True, exist_ok=True)
    print("| Project | `create` | Time | Takes its step | After `mend` | Checkout after `create` |")
    print("|---" * 6 + "|")
    for name in options.names:
        with tempfile.TemporaryDirectory() as scratch:
            cells = score((options.folder / name).resolve(), Path(scratch), options.keep, options.budget)
        print(f"| {' | '.join((name, *cells))} |", flush=True)


if __name__ == "__main__":
    main()
