"""Whether a package compiles CUDA code, when it is built or when it runs."""

import re
from pathlib import Path

from provisioner.core import files
from provisioner.project.code.sources import program_texts, sources_of
from provisioner.project.layout import walk

_SIGNS = re.compile(r"CUDAExtension|\.cu[\"']|\*\.cu\b|enable_language\(\s*CUDA|LANGUAGES[^)]*\bCUDA\b")
_LOADS = re.compile(rb"(?m)^[^#\n]*cpp_extension(\.|\s+import\s+(\([^)]*?|[^\n#]*?))\bload(_inline)?\b")
_CUDA_SOURCES = re.compile(rb"\.cu\b|cuda_sources|extra_cuda_cflags|with_cuda")


def compiles_cuda(folder: Path) -> bool:
    scripts = (folder / name for name in ("setup.py", "CMakeLists.txt"))
    return any(_SIGNS.search(files.read_text(script)) for script in scripts if script.is_file())


def compiles_at_run_time(root: Path) -> str | None:
    """The first file of the project that makes torch compile CUDA kernels at run time, if any."""

    def has_kernels() -> bool:
        """Whether the project has any .cu file. A shared helper may compile sources that its callers name."""
        return any(file.suffix == ".cu" for files in walk(root, depth=8, folders=2000) for file in files)

    for source, data in program_texts(root, sources_of(root)):
        if b"cpp_extension" in data and _LOADS.search(data) and (_CUDA_SOURCES.search(data) or has_kernels()):
            return str(source)
    return None
