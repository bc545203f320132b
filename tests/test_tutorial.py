"""Runs the tutorial's commands as they are written."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.cli import ROOT

DOCS = ROOT / "docs"


@pytest.mark.network
def test_the_tutorial_runs_as_written(provision):
    commands = re.findall(r"^    \$ (.*)$", (DOCS / "tutorial.md").read_text(), re.MULTILINE)
    user = provision.folder / "user"
    user.mkdir()
    for settings in (".config", ".condarc", ".mambarc", ".netrc", ".pip"):  # They may name mirrors.
        (user / settings).symlink_to(Path.home() / settings)
    env = {"HOME": user, "PROVISION_HOME": None, "XDG_DATA_HOME": None, "GIT_CONFIG_GLOBAL": os.devnull}
    env |= {f"GIT_{who}_{what}": "t" for who in ("AUTHOR", "COMMITTER") for what in ("NAME", "EMAIL")}
    script = ['provision() { "$0" -m provisioner "$@"; }', "exec 2>&1"]
    script += [f"echo '<{number}>'\n{command} || exit" for number, command in enumerate(commands)]
    done = subprocess.run(
        ["bash", "-c", "\n".join(script), sys.executable],
        env=provision.environ(env),
        cwd=user,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout
    outputs = list(zip(commands, re.split(r"<\d+>\n", done.stdout)[1:], strict=True))

    def said(command):
        return [text for typed, text in outputs if typed == command]

    assert re.search(r"\+  einops", *said("provision add einops tqdm"))
    assert re.search(r"-  tqdm", *said("provision drop tqdm"))
    assert "needed by jax" in said("provision show --why scipy")[0]
    behind, cloned = said("provision run -- python train.py")
    assert "has changed since sweep was built" in behind and cloned.endswith("(3, 2)\n")
    assert "has changed" not in cloned
    assert "Went back to sweep-" in said("provision create")[0]
    assert "A100" in said("provision lock --add-target lab")[0]
    assert "Resolving" not in said("provision create")[1]
