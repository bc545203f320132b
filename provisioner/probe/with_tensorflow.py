"""TensorFlow: what it says of itself, and the smoke kernels."""

from __future__ import annotations

import contextlib
import importlib
import os
import re
from typing import Any

from .skip import Skipped

tf: Any = importlib.import_module("tensorflow")

if not tf.executing_eagerly():
    tf.compat.v1.enable_eager_execution()


def describe() -> dict[str, Any]:
    built: dict[str, Any] = getattr(tf.sysconfig, "get_build_info", dict)()
    cuda = re.match(r"\d+\.\d+", str(built.get("cuda_version", "")))
    wheel = os.path.join(os.path.dirname(os.path.dirname(tf.__file__)), "nvidia", "cuda_nvcc")
    # Its build information gives only cuDNN's major, so the catalog must supply the minor.
    return {
        "cuda": cuda and cuda.group(0),
        "code": " ".join(_code(built.get("cuda_compute_capabilities", ()))),
        "toolkits": [wheel],
        "reads_xla_flags": True,
    }


def _code(targets: list[str]) -> list[str]:
    """TensorFlow also builds machine code for each PTX target, so "compute_80" implies "sm_80"."""
    return [name for target in targets for name in dict.fromkeys((target.replace("compute", "sm"), target))]


def preload() -> dict[str, str]:
    """Does nothing, because TensorFlow loads the CUDA libraries only after it has found a driver."""
    return {}


def devices(gpus: int) -> list[Any]:
    tf.config.set_soft_device_placement(False)
    if not gpus:  # Hide the GPUs, as a program does that only loads data with TensorFlow.
        # This fails if TensorFlow has already initialised its devices.
        with contextlib.suppress(RuntimeError):
            tf.config.experimental.set_visible_devices([], "GPU")
    found = tf.config.experimental.list_logical_devices("GPU" if gpus else "CPU")
    if not found:
        raise RuntimeError("TensorFlow sees no GPU")
    return [device.name[device.name.index("/device:") :] for device in found]


def model(device: str) -> str:
    """The same for every device: TensorFlow runs a separate program on each, so models can be mixed."""
    return ""


def is_on(result: Any, device: str) -> bool:
    return bool(result.device.endswith(device))


def to_numpy(result: Any) -> Any:
    return result.numpy()


def elementwise(device: str, x: Any) -> Any:
    with tf.device(device):
        return tf.sin(x) * x + 1


def codegen(device: str, x: Any) -> Any:
    def function(x: Any) -> Any:
        return tf.sin(x) * x + 1

    try:
        compiled = tf.function(function, jit_compile=True)
    except TypeError:
        raise Skipped("before 2.5 XLA is experimental, and ordinary programs do not use it") from None
    with tf.device(device):
        return compiled(tf.identity(x))


def matmul(device: str, a: Any, b: Any) -> Any:
    with tf.device(device):
        return tf.matmul(a, b)


def convolution(device: str, image: Any, weights: Any) -> Any:
    with tf.device(device):
        result = tf.nn.conv2d(image.transpose(0, 2, 3, 1), weights.transpose(2, 3, 1, 0), [1] * 4, "VALID")
        return tf.transpose(result, (0, 3, 1, 2))


def cholesky(device: str, a: Any) -> Any:
    with tf.device(device):
        return tf.linalg.cholesky(a.T @ a)


def fft(device: str, x: Any) -> Any:
    with tf.device(device):
        return tf.signal.fft(x.astype("complex64"))


def all_reduce(devices: list[str], shards: Any) -> list[Any]:
    strategy = tf.distribute.MirroredStrategy(devices, tf.distribute.NcclAllReduce())

    def step() -> Any:
        context = tf.distribute.get_replica_context()
        return context.all_reduce(
            tf.distribute.ReduceOp.SUM, tf.gather(shards, context.replica_id_in_sync_group)
        )

    run = getattr(strategy, "run", None) or strategy.experimental_run_v2
    return list(strategy.experimental_local_results(run(step)))
