"""What a package's copy holds while it is built, and afterwards."""

import os

from provisioner.envs import inventory, local_sources
from provisioner.install.build_copy import BuildCopy


def write(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)
    return root


def test_data_is_linked_and_earlier_builds_are_left_out(tmp_path):
    files = dict.fromkeys(("setup.py", "csrc/a/k.cu", "pkg/lib/.keep", "data/prepare.py", "README.md"), "")
    others = [f"data/images/{n}.jpg" for n in range(300)]
    others += ["build/temp.linux/k.o", "out/CMakeCache.txt", "env/pyvenv.cfg", "env/x.h", "model.ckpt"]
    root = write(tmp_path / "project", files | dict.fromkeys(others, ""))
    os.truncate(root / "model.ckpt", 100 << 30)
    os.mkfifo(root / "pipe.c")
    copy = BuildCopy(tmp_path / "prefix", root, root)
    found = {os.path.relpath(e, copy.inner(root)): e.is_symlink() for e in inventory.walk(copy.base)}
    links = ("data/images", "model.ckpt", "env", "pipe.c")
    assert found == dict.fromkeys(files, False) | dict.fromkeys(links, True)


def test_afterwards_only_the_outputs_take_room(tmp_path):
    root = write(tmp_path / "project", {"pkg/a.py": "1", "pkg/old.so": "old", "csrc/k.c": ""})
    copy = BuildCopy(tmp_path / "prefix", root, root)
    (library := copy.inner(root / "pkg/old.so")).write_text("new")
    copy.shrink()
    assert [entry.path for entry in inventory.walk(copy.base) if not entry.is_symlink()] == [str(library)]
    assert (root / "pkg/old.so").read_text() == "old"
    assert copy.inner(root / "pkg/a.py").samefile(root / "pkg/a.py")


def test_what_cython_writes_is_no_source(tmp_path):
    root = write(tmp_path, dict.fromkeys(("setup.py", "a.pyx", "a.pxd", "a.c", "a.h", "b.c", "c.py"), ""))
    assert sorted(local_sources.digests(root, root, compiled=True)) == [
        "a.h",
        "a.pxd",
        "a.pyx",
        "b.c",
        "setup.py",
    ]
