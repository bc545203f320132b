"""A CUDA toolkit that the site installed."""

import re
from pathlib import Path

from provisioner.core import files
from provisioner.core.errors import BadInput


def toolkit_release(folder: Path) -> str:
    """Such as "11.8". Runs nothing."""
    header = folder / "include" / "cuda.h"
    found = re.search(r"#define CUDA_VERSION (\d+)", files.read_text(header)) if header.is_file() else None
    if not found or not (folder / "bin" / "nvcc").exists():
        raise BadInput(
            f"{folder} is not a CUDA toolkit.",
            "Give --cuda-home the folder with bin/nvcc and include/cuda.h.",
        )
    return f"{int(found[1]) // 1000}.{int(found[1]) % 1000 // 10}"
