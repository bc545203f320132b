"""conda-lock, by subprocess: chooses the conda packages."""

import itertools
import os
import re
import sys
import urllib.parse
from collections.abc import Sequence
from pathlib import Path

import rattler
import yaml

from provisioner.core import files, versions
from provisioner.core.errors import InstallFailed, SourceUnavailable
from provisioner.core.redact import redact
from provisioner.core.render import render
from provisioner.tools import process
from provisioner.tools.conda.mamba import NETWORK_REMEDY, SUBDIRS, CondaRecord, Mamba, Platform, closure
from provisioner.tools.disk import disk_full
from provisioner.tools.on_demand import Toolbox


class CondaLock:
    def __init__(self, toolbox: Toolbox, mamba: Mamba) -> None:
        self._toolbox, self._mamba = toolbox, mamba

    def solve(self, specs: Sequence[str], channels: Sequence[str], platform: Platform) -> list[CondaRecord]:
        # Solve with mamba first: it tells a conflict from an outage, whereas conda-lock only prints a
        # traceback.
        records = self._mamba.solve(specs, channels, platform)
        merged = one_for_each_name(specs)
        with process.scratch() as folder:
            done = self._run(folder, list(merged.values()), channels, platform)
            if not done.ok:
                raise _failure(done)
            locked = yaml.safe_load(files.read_text(folder / "conda-lock.yml"))["package"]
        # conda-lock's file lacks the sizes and the order of installation, so get those from mamba.
        pins = {_pin(package["url"]) for package in locked}
        if not pins.issuperset(_pin(record.fn) for record in records):
            records = self._mamba.solve([*specs, *sorted(pins)], channels, platform)
        needed = closure(merged, records)
        return [record for record in records if record in needed]

    def _run(
        self, folder: Path, specs: Sequence[str], channels: Sequence[str], platform: Platform
    ) -> process.Completed:
        version = f"{sys.version_info.major}.{sys.version_info.minor}"
        python = self._toolbox.python_with("conda-lock", Path(sys.executable), version)
        subdir = SUBDIRS[platform.arch]
        linux = versions.first(os.uname().release, 3)
        texts = {
            "environment.yml": render("conda-spec.yml", specs=specs),
            "virtual-packages.yml": render(
                "conda-lock-virtual.yml", subdir=subdir, platform=platform, linux=linux
            ),
            # Without this, conda-lock downloads a map of PyPI names, which only a pip section needs.
            "names.json": "{}",
        }
        for name, text in texts.items():
            (folder / name).write_text(text, encoding="utf-8")
        command: list[str | Path] = [python, "-I", "-m", "conda_lock", "lock", "--file=environment.yml"]
        command += [
            f"--conda={self._mamba.program.absolute()}",
            f"--platform={subdir}",
            "--virtual-package-spec=virtual-packages.yml",
            "--pypi_to_conda_lookup_file=names.json",
            *(f"--channel={self._mamba.channel_url(channel)}" for channel in channels),
        ]
        env = process.environ_without("CONDA_PREFIX", "CONDA_SUBDIR", "CONDA_FLAGS", "LD_LIBRARY_PATH")
        # Without the override, mamba would add this machine's driver to the virtual packages.
        env |= {"CONDA_OVERRIDE_CUDA": "", "MAMBA_NO_PIN": "true", "TMPDIR": str(folder)}
        return process.run(command, env=env, cwd=folder)


def one_for_each_name(specs: Sequence[str]) -> dict[str, str]:
    """Merges the specs of each package into one, because conda-lock would keep only the last."""
    by_name: dict[str, list[tuple[str, rattler.MatchSpec]]] = {}
    for text in specs:
        spec = rattler.MatchSpec(text)
        by_name.setdefault(str(spec.name.normalized), []).append((text, spec))
    merged = {}
    for name, same in by_name.items():
        channel = next((text[: text.rindex("::") + 2] for text, _ in same if "::" in text), "")
        alternatives = [spec.version.split("|") for _, spec in same if spec.version not in (None, "*")]
        version = "|".join(map(",".join, itertools.product(*alternatives))) or "*"
        build = min((spec.build for _, spec in same if spec.build), key=lambda b: "*" in b, default="")
        merged[name] = f"{channel}{name} {version} {build}".strip()
    return merged


def _failure(done: process.Completed) -> InstallFailed:
    """Turns conda-lock's output into an error.

    It always holds a traceback, and also mamba's report if mamba failed.
    """
    if full := disk_full(done.stderr):
        return full
    if download := re.search(r"Download error[^\\\n]*", redact(done.stderr)):
        message = f"A conda channel did not deliver to conda-lock: {download[0]}"
        return SourceUnavailable(message, NETWORK_REMEDY)
    return InstallFailed(
        f"conda-lock {done.ending()}, though mamba solves these packages: {done.tail(1)}",
        "Read the log, or use --conda-resolver mamba.",
    )


def _pin(url: str) -> str:
    file = urllib.parse.unquote(url.rpartition("/")[2])
    name, version, build = file.removesuffix(".conda").removesuffix(".tar.bz2").rsplit("-", 2)
    return f"{name}=={version}={build}"
