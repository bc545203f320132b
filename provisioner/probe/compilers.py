"""Has the environment's own compilers build a kernel for a GPU that need not be there.

Each function here prepares one compilation and returns it. Preparing uses interfaces that change between
releases, so a failure there only skips the check.
"""

from __future__ import annotations

import ctypes
import importlib
import os
from typing import Any, Callable

from .skip import Skipped

# Only the compute capability matters. The rest describes a plausible GPU.
_XLA_TARGET = """
gpu_device_info {{
  cuda_compute_capability {{ major: {} minor: {} }}
  threads_per_block_limit: 1024 threads_per_warp: 32 threads_per_core_limit: 1024
  shared_memory_per_block: 49152 shared_memory_per_block_optin: 49152 shared_memory_per_core: 65536
  registers_per_core_limit: 65536 registers_per_block_limit: 65536
  block_dim_limit_x: 2147483647 block_dim_limit_y: 65535 block_dim_limit_z: 65535
  core_count: 40 fpus_per_core: 64 clock_rate_ghz: 1.5
  device_memory_size: 16000000000 memory_bandwidth: 300000000000 l2_cache_size: 4194304
}}
platform_name: "CUDA"
"""
_CUPY_SOURCE = """
#include <cupy/carray.cuh>
extern "C" __global__ void probe(float* x) { x[threadIdx.x] = sin(x[threadIdx.x]); }
"""


def compile_for(compiler: str, capability: str) -> dict[str, Any]:
    major, minor = map(int, capability.split("."))
    try:
        compilation = _COMPILERS[compiler](major, minor)
    except Exception as failure:
        raise Skipped(f"{type(failure).__name__}: {failure}") from failure
    compilation()
    return {}


def _xla(major: int, minor: int) -> Callable[[], object]:
    jax, jnp = importlib.import_module("jax"), importlib.import_module("jax.numpy")
    jax.devices()  # Registers the plugin.
    topology = importlib.import_module("jax.experimental.topologies").get_topology_desc(
        "probe", "cuda", target_config=_XLA_TARGET.format(major, minor), topology="1x1x1"
    )
    mesh = jax.sharding.Mesh(topology.devices, ("x",))
    there = jax.sharding.NamedSharding(mesh, jax.sharding.PartitionSpec())
    shapes = [jax.ShapeDtypeStruct((size,), "float32", sharding=there) for size in (4096, 512)]
    # These functions come from libdevice, and two kernels must be linked.
    lowered = jax.jit(lambda x, y: (jnp.sin(x), jnp.cos(y))).lower(*shapes)
    cuda = importlib.import_module(f"{__package__}.with_jax").describe().get("cuda", "")

    def compilation() -> None:
        lowered.compile()
        try:  # XLA silently ignores a broken nvJitLink, but cuSPARSE and cuSOLVER then fail to load.
            ctypes.CDLL(f"libnvJitLink.so.{cuda.partition('.')[0]}")
        except OSError as failure:
            if "No such file" not in str(failure):
                raise

    return compilation


def _triton(major: int, minor: int) -> Callable[[], object]:
    # Use a new cache, because a cached result would prove nothing.
    os.environ["TRITON_CACHE_DIR"] = os.path.abspath("triton-cache")
    triton = importlib.import_module("triton")
    target = importlib.import_module("triton.backends.compiler").GPUTarget("cuda", major * 10 + minor, 32)
    kernel = importlib.import_module(f"{__package__}.triton_kernel").kernel
    source = importlib.import_module("triton.compiler").ASTSource(kernel, {"x": "*fp32"})
    return lambda: triton.compile(source, target=target)


def _nvrtc(major: int, minor: int) -> Callable[[], object]:
    compiler = importlib.import_module("cupy.cuda.compiler")
    core = importlib.import_module("cupy._core.core")
    includes = core.assemble_cupy_compiler_options(())
    # From CuPy 14.3, the include folders are added in a separate step.
    if hasattr(core, "add_cupy_include_dirs"):
        includes = core.add_cupy_include_dirs(core.add_runtime_include_dirs(includes))
    # If the GPU is newer than NVRTC, use the newest architecture that NVRTC knows, as CuPy does.
    arch = min(major * 10 + minor, int(compiler._get_max_compute_capability()))
    program = compiler._NVRTCProgram(_CUPY_SOURCE, "probe.cu")
    return lambda: program.compile((*includes, "--device-as-default-execution-space", f"-arch=sm_{arch}"))


_COMPILERS = {"xla": _xla, "triton": _triton, "nvrtc": _nvrtc}
