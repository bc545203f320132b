"""Whether building a package compiles CUDA code."""

import re
from pathlib import Path

from provisioner import files

_SIGNS = re.compile(r"CUDAExtension|\.cu[\"']|\*\.cu\b|enable_language\(\s*CUDA|LANGUAGES[^)]*\bCUDA\b")


def compiles_cuda(folder: Path) -> bool:
    scripts = (folder / name for name in ("setup.py", "CMakeLists.txt"))
    return any(_SIGNS.search(files.read_text(script)) for script in scripts if script.is_file())
