"""PyTorch finds /usr/local/cuda whatever the variables say, and old extensions then compile for it."""

from __future__ import annotations

import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


def hide_cuda() -> None:
    machinery: Any = sys.modules["_frozen_importlib"]
    load = machinery._load_unlocked

    def load_without_cuda(spec: Any) -> Any:
        module = load(spec)
        if spec.name == "torch.utils.cpp_extension":
            module.CUDA_HOME = None
        return module

    machinery._load_unlocked = load_without_cuda


if __name__ == "sitecustomize":
    hide_cuda()
