from pathlib import Path

import pytest
from msgspec.structs import replace

from provisioner.core.causes import Cause
from provisioner.core.findings import info
from provisioner.lock import folder, reasons
from provisioner.lock.amendments import Action, Amendment
from tests.support.cli import ROOT

LOCK = folder.read_lock(ROOT / "lockfiles/cuda-jax")


def saying(text):
    amendments = (Amendment(Action.ADD, "six", ("six",), text),)
    return replace(LOCK.stacks[0].entry, amendments=amendments, notes=(info(Cause.CHANGED, text),))


@pytest.mark.parametrize(
    ("text", "clean"),
    [
        ("from 'a' (/data/al ice/home/e-1/lib/python3.11/site-packages/a/b.py)", "from 'a' (a/b.py)"),
        ("in /work/my repo/src/x.py:3", "in ./src/x.py:3"),
        ("a @ file:///work/my repo/a", "a @ ./a"),
        ("OSError: /scratch/alice/lib/libx.so: cannot open", "OSError: .../libx.so: cannot open"),
        ("no file '/work/my repo2/x.py'", "no file '.../my repo2/x.py'"),
        ("see https://host/a/b, /usr/lib/libx.so, ~/.mujoco/a and src/a/b.py", None),
    ],
)
def test_a_reason_and_a_note_lose_the_authors_paths(text, clean):
    made = reasons.from_this_machine(saying(text), Path("/work/my repo"), [Path("/data/al ice/home")])
    assert made == saying(clean or text) == reasons.shareable(made)


def test_a_lock_that_has_a_path_is_read_without_it(tmp_path):
    stack = replace(LOCK.stacks[0], entry=saying("(/home/alice/e/lib/python3.9/site-packages/a.py)"))
    folder.write_lock(tmp_path, replace(LOCK, stacks=(stack,)))
    assert folder.read_lock(tmp_path).stacks[0].entry == saying("(a.py)")
