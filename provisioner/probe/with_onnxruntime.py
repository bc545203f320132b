"""ONNX Runtime's smoke kernels. Each is a model of one node, written here as `onnx` may be absent."""

from __future__ import annotations

import importlib
from typing import Any

onnxruntime: Any = importlib.import_module("onnxruntime")

_PROVIDERS = {"cpu": "CPUExecutionProvider", "cuda": "CUDAExecutionProvider"}


def devices(gpus: int) -> list[str]:
    """Uses the caller's count of GPUs, because ONNX Runtime cannot count them."""
    if gpus and _PROVIDERS["cuda"] not in onnxruntime.get_available_providers():
        raise RuntimeError("it has no CUDA provider; the package onnxruntime may have overwritten its files")
    if gpus:  # From release 1.21, programs call this to load the libraries in NVIDIA's wheels.
        getattr(onnxruntime, "preload_dlls", dict)()
    return [f"cuda:{index}" for index in range(gpus)] or ["cpu"]


def is_on(result: Any, device: str) -> bool:
    return bool(result[0] == _PROVIDERS[device.partition(":")[0]])


def to_numpy(result: Any) -> Any:
    return result[1]


def matmul(device: str, a: Any, b: Any) -> Any:
    return _run(device, "MatMul", a, b)


def convolution(device: str, image: Any, weights: Any) -> Any:
    return _run(device, "Conv", image, weights)


def _run(device: str, operator: str, a: Any, b: Any) -> Any:
    """Returns the provider that was really used, and the result.

    ONNX Runtime drops a provider that does not load, and only prints a warning.
    """
    kind, _, index = device.partition(":")
    options = [{"device_id": index} if index else {}]
    session = onnxruntime.InferenceSession(
        _model(operator), providers=[_PROVIDERS[kind]], provider_options=options
    )
    session.disable_fallback()
    (values,) = session.run(None, {"a": a, "b": b})
    return session.get_providers()[0], values


def _model(operator: str) -> bytes:
    """Encodes a model with one node as protobuf. The numbers are the field numbers in onnx.proto."""
    float_tensor = _message(2, _message(1, _number(1, 1)))
    node = _message(
        1, _message(1, b"a"), _message(1, b"b"), _message(2, b"c"), _message(4, operator.encode())
    )
    inputs = [_message(11, _message(1, name), float_tensor) for name in (b"a", b"b")]
    output = _message(12, _message(1, b"c"), float_tensor)
    ir_version, opset = _number(1, 6), _message(8, _number(2, 11))
    return ir_version + _message(7, node, _message(2, b"probe"), *inputs, output) + opset


# Every number and length here is under 128, and so takes one byte.
def _number(field: int, value: int) -> bytes:
    return bytes([field << 3, value])


def _message(field: int, *parts: bytes) -> bytes:
    body = b"".join(parts)
    return bytes([field << 3 | 2, len(body)]) + body
