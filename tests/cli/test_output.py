import contextlib
import json
import os
import pty
import subprocess

import pytest

from provisioner.cli import app
from provisioner.cli.output import folded
from provisioner.tools.uv import under_way


def on_a_terminal(provision, *words, env=None):
    ours, theirs = pty.openpty()
    environ = provision.environ({"TERM": "xterm", "NO_COLOR": None} | (env or {}))
    subprocess.run(provision.command(*words), env=environ, stdout=theirs, stderr=theirs)
    os.close(theirs)
    with open(ours, "rb", buffering=0) as screen:
        return screen.read(1 << 16).decode().replace("\r", "")


def test_a_refusal_is_folded_on_a_terminal_and_one_line_in_a_pipe(provision):
    words = ("plan", "--project", provision.project("jax==0.4.31"), "--driver=470.82.01", "--gpu=V100")
    plain = on_a_terminal(provision, *words, env={"NO_COLOR": 1})
    piped = provision(*words, status=3).stderr
    assert max(map(len, plain.splitlines())) <= 80 < len(piped.splitlines()[0])
    assert plain.split() == piped.split()
    assert on_a_terminal(provision, *words).startswith("\x1b[1;31merror\x1b[0m [driver-too-old]")


@pytest.mark.parametrize(
    ("before", "command", "after"),
    [
        ("To get a sound copy, run:", "provision rebuild a --from '/b  c' --cpu", ""),
        ("The environment is damaged. Run", "`provision rebuild my-env`.", " Then try again."),
        ("jax 0.4.25 works here: add", "--with 'jax <1' --python 3.11.", " That is all."),
    ],
)
def test_folding_keeps_a_command_whole(before, command, after):
    assert f"    {command}" in folded(f"{before} {command}{after}", 30).splitlines()


def test_progress_names_what_uv_has_not_finished():
    said = "Downloading scipy (32.9MiB)\nDownloading jaxlib (68.3MiB)\n   Building jax==0.4\n"
    assert under_way(said) == "downloading scipy (32.9MiB) and 2 more"
    assert under_way(said + " Downloaded scipy\n Downloaded jaxlib\n") == "building jax"
    assert under_way(said + " Downloaded scipy\n Downloaded jaxlib\n      Built jax==0.4\n") == ""


def test_a_fault_of_our_own_is_a_finding(monkeypatch, capsys):
    def broken(arguments):
        raise KeyError("lost")

    monkeypatch.setattr(app, "assemble", broken)
    monkeypatch.setattr(app.interrupts, "caught", contextlib.nullcontext)
    assert app.execute(["plan", "--json"]) == 1
    out, err = capsys.readouterr()
    (finding,) = json.loads(out)["findings"]
    assert finding["cause"] == "internal-error" and "KeyError: 'lost'" in finding["message"]
    assert "test_output.py:" in err and "Traceback" not in err
