"""Lets an old source distribution build under today's installers."""

import io
import json
import tarfile
from collections.abc import Mapping, Sequence
from pathlib import Path

from provisioner.tools.setup_scripts import as_pip_ran_it

_BUILD_SYSTEM = '[build-system]\nrequires = {}\nbuild-backend = "setuptools.build_meta:__legacy__"\n'


def write_buildable(content: bytes, path: Path, tools: Sequence[str], by_suffix: Mapping[str, str]) -> None:
    """Writes the archive with what its setup.py could once take for granted.

    pip ran it among the user's packages, so an archive with no pyproject.toml gets one with `tools`, and with
    those that its files imply.
    """
    if not path.name.endswith(".tar.gz"):
        path.write_bytes(content)
        return
    with tarfile.open(fileobj=io.BytesIO(content)) as old, tarfile.open(path, "w:gz", compresslevel=1) as new:
        names = [Path(name) for name in old.getnames()]
        implied = sorted({by_suffix[name.suffix] for name in names if name.suffix in by_suffix})
        for member in old:
            file = old.extractfile(member) if member.isfile() else None
            data, name = file.read() if file else b"", Path(member.name)
            if name.parts[1:] == ("setup.py",):
                if name.with_name("pyproject.toml") not in names:
                    requires = json.dumps(["setuptools>=40.8", "wheel", *tools, *implied])
                    _add(new, name.with_name("pyproject.toml"), _BUILD_SYSTEM.format(requires))
                if script := as_pip_ran_it(data):
                    _add(new, name, script)
                    continue
            new.addfile(member, io.BytesIO(data))


def _add(archive: tarfile.TarFile, name: Path, text: str) -> None:
    member = tarfile.TarInfo(str(name))
    member.size = len(data := text.encode())
    archive.addfile(member, io.BytesIO(data))
