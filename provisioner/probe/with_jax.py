"""JAX: what it says of itself, and the smoke kernels."""

from __future__ import annotations

import contextlib
import glob
import importlib
import os
import sys
from typing import Any

from .libraries import packed_version

jax: Any = importlib.import_module("jax")
jnp: Any = importlib.import_module("jax.numpy")
np: Any = importlib.import_module("numpy")


def _versions() -> Any:
    """The module through which newer releases load CUDA. It works without a driver."""
    # Use glob, because pkgutil does not list the plugins of releases that have no __init__.py.
    patterns = (os.path.join(glob.escape(folder), "jax_cuda*_plugin") for folder in sys.path)
    plugins = {os.path.basename(path) for pattern in patterns for path in glob.glob(pattern)}
    for package in ("jaxlib.cuda", *sorted(plugins, reverse=True)):
        with contextlib.suppress(ImportError):
            return importlib.import_module(package + "._versions")
    return None


def describe() -> dict[str, Any]:
    library = sys.modules.get("jax._src.lib") or sys.modules["jax.lib"]
    # XLA's flag for the CUDA folder applies only if JAX finds no folder of its own.
    own = getattr(library, "cuda_path", None)
    answer: dict[str, Any] = {"toolkits": [os.fspath(own)] if own else [], "reads_xla_flags": not own}
    versions = _versions()
    if versions:
        built = versions.cuda_runtime_build_version()
        answer["cuda"] = f"{built // 1000}.{built % 1000 // 10}"
        answer["cudnn"] = packed_version(versions.cudnn_build_version())
    return answer


def preload() -> dict[str, str]:
    """Loads the libraries through JAX's own loader. Returns those that it could not load."""
    versions = _versions()
    if not versions:
        return {}
    with contextlib.suppress(ImportError, AttributeError):
        major = versions.cuda_runtime_build_version() // 1000
        importlib.import_module(f"jax_plugins.xla_cuda{major}")._load_nvidia_libraries()
    faults = {}
    for library in ("cuda_runtime", "cupti", "cublas", "cusparse", "cusolver", "cufft", "cudnn"):
        try:
            getattr(versions, library + "_get_version", int)()
        except Exception as failure:
            if library not in ("cuda_runtime", "cupti"):  # These two may want a driver.
                faults[library] = str(failure)
    return faults


def devices(gpus: int) -> list[Any]:
    """The default backend's devices. Raises if JAX silently fell back to the CPU."""
    found = jax.local_devices()
    if gpus and found[0].platform == "cpu":
        raise RuntimeError("JAX fell back to the CPU")
    return list(found) if gpus else list(jax.devices("cpu"))


def model(device: Any) -> str:
    return str(device.device_kind)


def is_on(result: Any, device: Any) -> bool:
    if hasattr(result, "devices"):
        return set(result.devices()) == {device}
    return bool(getattr(result, "device_buffer", result).device() == device)


def to_numpy(result: Any) -> Any:
    values = np.asarray(result.to_py() if hasattr(result, "to_py") else result)
    return values[0] if values.shape[0] == 1 else values  # A shard may keep the axis that was split.


def _on(device: Any, function: Any, *inputs: Any) -> Any:
    return jax.jit(function)(*(jax.device_put(array, device) for array in inputs))


def codegen(device: Any, x: Any) -> Any:
    return _on(device, lambda x: jnp.sin(x) * x + 1, x)


def matmul(device: Any, a: Any, b: Any) -> Any:
    # Complex, because XLA may generate a real product itself and never call cuBLAS.
    return _on(device, jnp.matmul, a.astype("complex64"), b.astype("complex64"))


def convolution(device: Any, image: Any, weights: Any) -> Any:
    return _on(device, lambda x, w: jax.lax.conv(x, w, (1, 1), "VALID"), image, weights)


def qr(device: Any, a: Any) -> Any:
    return _on(device, lambda a: jnp.abs(jnp.linalg.qr(a)[1]), a)


def fft(device: Any, x: Any) -> Any:
    return _on(device, jnp.fft.fft, x)


def all_reduce(devices: list[Any], shards: Any) -> list[Any]:
    summed = jax.pmap(lambda x: jax.lax.psum(x, "i"), axis_name="i", devices=devices)(shards)
    if hasattr(summed, "addressable_shards"):
        parts = [shard.data for shard in summed.addressable_shards]
    else:
        parts = summed.device_buffers
    return [next(part for part in parts if is_on(part, device)) for device in devices]
