"""Finds the ptxas and libdevice that XLA would use, and has that ptxas compile for each GPU."""

import functools
import os
import re
import shlex
import shutil
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from provisioner.catalog.tables import Ptxas
from provisioner.core.render import render
from provisioner.stack.model import Component
from provisioner.stack.rules.device_code import sm_name
from provisioner.tools import process

_TIME_LIMIT = 120


def flagged_toolkit(environ: Mapping[str, str]) -> list[str]:
    try:
        words = shlex.split(environ.get("XLA_FLAGS", ""))
    except ValueError:
        return []
    return [word.partition("=")[2] for word in words if word.startswith("--xla_gpu_cuda_data_dir=")][-1:]


def find_ptxas(
    toolkits: Sequence[str], environ: Mapping[str, str], capabilities: Iterable[str], facts: Ptxas
) -> Component:
    """XLA looks in the framework's toolkit folder, then on PATH, then in the system's toolkit."""
    folders = [f"{toolkit}/bin" for toolkit in toolkits]
    folders += [environ.get("PATH", ""), f"{facts.system_toolkit}/bin"]
    path = shutil.which("ptxas", path=os.pathsep.join(folders))
    if path is None:
        return Component(name="ptxas", fault="there is none in the environment or on PATH")
    run = functools.partial(process.run, env=environ, timeout=_TIME_LIMIT)
    done = run([path, "--version"])
    if not (version := re.search(r"\bV(\d+\.\d+\.\d+)", done.stdout)):
        return Component(name="ptxas", path=path, fault=f"{path} {done.ending()} when asked its version")
    with process.scratch() as folder:
        source = folder / "kernel.ptx"
        source.write_text(render("kernel.ptx"), encoding="utf-8")
        targets = sorted(set(map(sm_name, capabilities)))
        compiled = [sm for sm in targets if run([path, f"-arch={sm}", source, "-o", f"{source}.o"]).ok]
    code = {"ptxas": " ".join(compiled)}
    return Component(name="ptxas", version=version[1], code=code, path=os.path.realpath(path))


def find_libdevice(toolkits: Sequence[str], facts: Ptxas) -> Component:
    for toolkit in (*toolkits, facts.system_toolkit):
        for path in sorted(Path(toolkit).glob("nvvm/libdevice/libdevice*.bc")):
            if path.is_file():
                return Component(name="libdevice", path=str(path.resolve()))
    return Component(name="libdevice", fault="there is no nvvm/libdevice in the folders that XLA searches")
