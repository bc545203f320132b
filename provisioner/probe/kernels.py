"""The smoke kernels' inputs, and NumPy's answers to them. Each framework supplies the computation."""

from __future__ import annotations

import importlib
from typing import Any, Callable

from .skip import Skipped

np: Any = importlib.import_module("numpy")

# Wide enough for TF32, which keeps 10 bits of each operand. A wrong kernel is off by about 1.
_TOLERANCE = 1e-2


def convolution(image: Any, weights: Any) -> Any:
    """NCHW by OIHW, with no padding."""
    height, width = (image.shape[axis] - weights.shape[axis] + 1 for axis in (2, 3))
    return sum(
        np.einsum("nchw,oc->nohw", image[:, :, y : y + height, x : x + width], weights[:, :, y, x])
        for y in range(weights.shape[2])
        for x in range(weights.shape[3])
    )


def _elementwise(x: Any) -> Any:
    return np.sin(x) * x + 1


# Name -> the shapes of its inputs, and the expected result. A package may add its own, as CASES.
_CASES: dict[str, tuple[list[tuple[int, ...]], Callable[..., Any]]] = {
    "elementwise": ([(4096,)], _elementwise),
    "codegen": ([(4096,)], _elementwise),
    "matmul": ([(192, 256), (256, 160)], np.matmul),
    "convolution": ([(4, 8, 24, 24), (16, 8, 3, 3)], convolution),
    "qr": ([(96, 64)], lambda a: np.abs(np.linalg.qr(a)[1])),  # R is unique except for its signs.
    "cholesky": ([(96, 64)], lambda a: np.linalg.cholesky(a.T @ a)),
    "fft": ([(8, 512)], lambda x: np.fft.fft(x)),
}


def run(support: Any, name: str, gpus: int) -> dict[str, Any]:
    """Runs one kernel on every device. Raises if a result is wrong or was computed elsewhere."""
    compute, devices = getattr(support, name), support.devices(gpus)
    if not devices:
        raise RuntimeError("the framework sees no device")
    random = np.random.RandomState(0)
    differences = {}
    if name == "all_reduce":
        # Group the devices by model, because one program runs only on identical ones (jax-ml/jax#13203).
        models: dict[str, list[Any]] = {}
        for device in devices:
            models.setdefault(support.model(device), []).append(device)
        for group in (group for group in models.values() if len(group) > 1):
            shards = random.standard_normal((len(group), 1024)).astype("float32")
            differences.update(_compared(support, group, compute(group, shards), shards.sum(axis=0)))
        if not differences:
            raise Skipped("needs several GPUs of one model")
    else:
        shapes, reference = getattr(support, "CASES", _CASES)[name]
        inputs = [random.standard_normal(shape).astype("float32") for shape in shapes]
        expected = reference(*(array.astype("float64") for array in inputs))
        differences = _compared(support, devices, [compute(device, *inputs) for device in devices], expected)
    return {"devices": list(differences), "difference": max(differences.values())}


def _compared(support: Any, devices: list[Any], results: list[Any], expected: Any) -> dict[str, float]:
    if len(results) != len(devices):
        raise RuntimeError(f"{len(results)} results came from {len(devices)} devices")
    differences = {}
    for device, result in zip(devices, results):
        if not support.is_on(result, device):
            raise RuntimeError(f"the result is not on {device}")
        values = support.to_numpy(result)
        if values.shape != expected.shape:
            raise RuntimeError(f"the result on {device} has shape {values.shape}, not {expected.shape}")
        # Divide by the size of a typical element, so that one large element cannot hide the others' errors.
        error = float(np.abs(values - expected).max() / np.sqrt(np.mean(np.abs(expected) ** 2)))
        if not error <= _TOLERANCE:
            raise RuntimeError(f"the result on {device} differs from NumPy's by {error:.2g}")
        differences[str(device)] = error
    return differences
