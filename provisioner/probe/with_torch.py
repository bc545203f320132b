"""PyTorch: what it says of itself, and the smoke kernels."""

from __future__ import annotations

import ctypes
import importlib
import math
import os
from typing import Any

from .skip import Skipped

torch: Any = importlib.import_module("torch")


def describe() -> dict[str, Any]:
    answer = {"cuda": torch.version.cuda}
    cudnn = getattr(torch._C, "_cudnn", None)
    if torch.version.cuda and cudnn:
        answer["cudnn"] = ".".join(map(str, cudnn.getCompileVersion()))
    # Ask torch, because its files also hold other libraries' kernels, built for more GPUs than its own.
    if torch.version.cuda:
        answer["code"] = getattr(torch._C, "_cuda_getArchFlags", str)()
    return answer


def preload() -> dict[str, str]:
    """Loads cuSOLVER, which torch loads only at the first factorisation. The import has loaded the rest."""
    linalg = os.path.join(os.path.dirname(torch.__file__), "lib", "libtorch_cuda_linalg.so")
    try:
        if os.path.exists(linalg):
            ctypes.CDLL(linalg)
    except OSError as failure:
        return {"cusolver": str(failure)}
    return {}


def devices(gpus: int) -> list[Any]:
    if not gpus:
        return [torch.device("cpu")]
    torch.cuda.init()
    return [torch.device("cuda", index) for index in range(torch.cuda.device_count())]


def model(device: Any) -> str:
    return str(torch.cuda.get_device_name(device)) if device.type == "cuda" else "cpu"


def is_on(result: Any, device: Any) -> bool:
    return bool(result.device == device)


def to_numpy(result: Any) -> Any:
    values = result.cpu().numpy()
    # Before torch.fft, the parts of a complex number lie along a last axis.
    return values[..., 0] + 1j * values[..., 1] if values.shape[-1] == 2 else values


def _to(device: Any, array: Any) -> Any:
    return torch.from_numpy(array).to(device)


def elementwise(device: Any, x: Any) -> Any:
    x = _to(device, x)
    return torch.sin(x) * x + 1


def codegen(device: Any, x: Any) -> Any:
    """`sinc` is among the operations that PyTorch compiles with NVRTC when they are first used."""
    if device.type != "cuda" or not hasattr(torch.cuda, "jiterator"):
        raise Skipped("PyTorch generates code only on a GPU, from release 1.12")
    x = _to(device, x)
    try:
        return torch.sinc(x / math.pi) * x * x + 1
    except RuntimeError as failure:
        if "invalid value for --gpu-architecture" not in str(failure):
            raise
        raise Skipped("its NVRTC does not know this GPU, so the few operations that need it fail") from None


def matmul(device: Any, a: Any, b: Any) -> Any:
    return _to(device, a) @ _to(device, b)


def convolution(device: Any, image: Any, weights: Any) -> Any:
    image = _to(device, image)
    if device.type == "cuda" and not torch.backends.cudnn.is_acceptable(image):
        raise RuntimeError("PyTorch would not use cuDNN")
    return torch.nn.functional.conv2d(image, _to(device, weights))


def qr(device: Any, a: Any) -> Any:
    return (getattr(getattr(torch, "linalg", None), "qr", None) or torch.qr)(_to(device, a))[1].abs()


def fft(device: Any, x: Any) -> Any:
    if hasattr(torch, "rfft"):  # Until 1.8.
        return torch.rfft(_to(device, x), 1, onesided=False)
    return torch.fft.fft(_to(device, x))


def all_reduce(devices: list[Any], shards: Any) -> list[Any]:
    tensors = [_to(device, shard) for device, shard in zip(devices, shards)]
    importlib.import_module("torch.cuda.nccl").all_reduce(tensors)
    return tensors
