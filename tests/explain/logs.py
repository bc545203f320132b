"""Small logs, and the ways in which logs reach us."""

import textwrap

SMI = """\
+-----------------------------------------------------------------------------+
| NVIDIA-SMI {driver}    Driver Version: {driver}    CUDA Version: {level}     |
|-------------------------------+----------------------+----------------------+
|   0  {gpu}      Off  | 00000000:3B:00.0 Off |                    0 |
| N/A   34C    P0    41W / 250W |   {used}MiB / 40960MiB |      0%      Default |
+-------------------------------+----------------------+----------------------+
"""
DNN = "jaxlib.xla_extension.XlaRuntimeError: FAILED_PRECONDITION: DNN library initialization failed.\n"
NO_CUDNN = "ImportError: libcudnn.so.8: cannot open shared object file: No such file or directory\n"
NO_KERNEL = "RuntimeError: CUDA error: no kernel image is available for execution on the device\n"
NOISE = """\
E cuda_dnn.cc:9261] Unable to register cuDNN factory: Attempting to register factory for plugin cuDNN
I cuda_executor.cc:998] successful NUMA node read from SysFS had negative value (-1)
W py_utils.cc:38] TF-TRT Warning: Could not find TensorRT
W dso_loader.cc:64] Could not load dynamic library 'libnvinfer.so.7'; dlerror: libnvinfer.so.7: cannot open shared object file
INFO: Unable to initialize backend 'tpu': INTERNAL: Failed to open libtpu.so: libtpu.so: cannot open shared object file
INFO: Unable to initialize backend 'rocm': module 'jaxlib.xla_extension' has no attribute 'GpuAllocatorConfig'
"""  # noqa: E501


def smi(driver="535.104.05", level="12.2", gpu="NVIDIA A100-PCIE...", used=3):
    return SMI.format(driver=driver, level=level, gpu=gpu, used=used)


def loaded_cudnn(loaded, built):
    return (
        f"E cuda_dnn.cc:447] Loaded runtime CuDNN library: {loaded} but source was compiled with: {built}.\n"
    )


# Each log, after the cause that must come first.
CASES = [
    ("no-file-locks", "    fcntl.flock(fd, fcntl.LOCK_EX)\nOSError: [Errno 38] Function not implemented"),
    ("no-file-locks", "OSError: Unable to synchronously open file (unable to lock file, errno = 38)"),
    ("compute-node-offline", "urllib.error.URLError: <urlopen error [Errno 101] Network is unreachable>"),
    ("compute-node-offline", "OSError: We couldn't connect to 'https://huggingface.co' to load this file"),
    ("disk-full", "The installation stops.\nHOME: 149100 / 150000 inodes (99.4%)"),
    ("driver-too-old", "RuntimeError: The NVIDIA driver on your system is too old (found version 11040)."),
    ("driver-too-old", DNN + smi("470.82.01", "11.4") + "jaxlib    0.4.20+cuda12.cudnn89\n"),
    ("driver-library-mismatch", "Failed to initialize NVML: Driver/library version mismatch"),
    ("no-driver", "OSError: libcuda.so.1: cannot open shared object file: No such file or directory"),
    ("devices-hidden", "CUDA_VISIBLE_DEVICES=-1\nfailed call to cuInit: CUDA_ERROR_NO_DEVICE"),
    (
        "fabric-manager-down",
        "Unexpected error from cudaGetDeviceCount(). Error 802: system not yet initialized",
    ),
    ("gpu-too-old", NO_KERNEL + "PyTorch version: 2.1.2+cu121\nGPU 0: Tesla K80\n"),
    ("gpu-too-old", "ptxas fatal   : Value 'sm_37' is not defined for option 'gpu-name'"),
    (
        "gpu-too-old",
        "UserWarning: Found GPU0 Tesla P40 which is of compute capability (CC) 6.1.\n"
        "The following list shows the CCs this version of PyTorch was built for:\n"
        '- 7.5 which supports hardware CC >=7.5,<8.0\n  File "lib/site-packages/torch/cuda/__init__.py"\n',
    ),
    ("gpu-too-new", NO_KERNEL + "torch==1.12.1+cu113\nNVIDIA H100 80GB HBM3, 535.104.05\n"),
    ("gpu-memory-exhausted", DNN + smi(used=40511)),
    ("gpu-memory-exhausted", "cupy.cuda.memory.OutOfMemoryError: Out of memory allocating 8,000,000 bytes"),
    (
        "cpu-only-build",
        "An NVIDIA GPU may be present on this machine, but a CUDA-enabled jaxlib is not installed.",
    ),
    ("cpu-only-build", "pytorch   2.1.0   py3.10_cpu_0   pytorch\n" + smi()),
    ("cudnn-major-mismatch", DNN + "jaxlib==0.4.20+cuda12.cudnn89\nnvidia-cudnn-cu12==9.1.0.70\n"),
    ("cudnn-major-mismatch", NO_CUDNN + "Successfully installed numpy-1.26.4 nvidia-cudnn-cu12-9.1.0.70\n"),
    ("cudnn-too-old", loaded_cudnn("8.5.0", "8.6.0") + DNN),
    ("cudnn-wrong-cuda", DNN + "jaxlib  0.4.16+cuda11.cudnn86\ncudnn   8.9.2.26   cuda12_0\n"),
    ("library-missing", "W Could not load dynamic library 'libcusolver.so.11'; dlerror: not there"),
    ("library-missing", "Could not load dynamic library 'cudnn64_8.dll'; dlerror: cudnn64_8.dll not found"),
    ("library-shadowed", loaded_cudnn("8.2.4", "8.6.0") + "nvidia-cudnn-cu11    8.9.4.25\n"),
    (
        "library-too-old",
        "Found cuBLAS version 120103, but JAX was built against version 120205, which is newer.",
    ),
    (
        "mixed-cuda-majors",
        "ImportError: libcudart.so.11.0: cannot open shared object file\ntorch 2.2.0+cu121",
    ),
    ("ptxas-missing", "XlaRuntimeError: NOT_FOUND: Couldn't find a suitable version of ptxas."),
    ("ptxas-too-old", "ptxas fatal   : Value 'sm_89' is not defined for option 'gpu-name'"),
    ("ptxas-newer-than-driver", "RuntimeError: Triton Error [CUDA]: device kernel image is invalid"),
    ("libdevice-missing", "InternalError: libdevice not found at ./libdevice.10.bc [Op:Sqrt]"),
    ("framework-pair-mismatch", "jax:    0.4.30\njaxlib: 0.4.20\n"),
    ("framework-pair-mismatch", "ImportError: /env/flash.so: undefined symbol: _ZN3c104cuda9SetDeviceEi"),
    ("python-package-drift", "jaxlib==0.4.25\nnumpy==2.0.1\n"),
    ("python-package-drift", "ImportError: cannot import name 'linear_util' from 'jax'"),
    ("libstdcxx-too-old", "ImportError: /lib64/libstdc++.so.6: version `CXXABI_1.3.9' not found"),
    ("glibc-too-old", "ImportError: /lib64/libm.so.6: version `GLIBC_2.27' not found"),
    ("files-damaged", "ImportError: /env/lib/libcublas.so.12: file too short"),
    ("pin-conflict", "ERROR: ResolutionImpossible: for help visit the documentation"),
    ("source-unavailable", "CondaHTTPError: HTTP 000 CONNECTION FAILED for url"),
    ("install-failed", "error: subprocess-exited-with-error"),
    ("cpu-only-build", "Specified provider 'CUDAExecutionProvider' is not in available provider names."),
    ("library-missing", "[W:onnxruntime:Default] Failed to create CUDAExecutionProvider."),
    ("cudnn-major-mismatch", NO_CUDNN + "torch==2.4.1\n"),
    (
        "mixed-cuda-majors",
        "OSError: libcublas.so.11: cannot open shared object file\n"
        "Cuda compilation tools, release 12.3, V12.3.52",
    ),
    ("gpu-memory-exhausted", "worker 3: CUDA failure 2: out of memory ; GPU=1"),
    ("gpu-too-old", "Requested bfloat16 compute type, but the target device or backend do not support it"),
    ("driver-too-old", "OSError: /usr/lib64/libcuda.so.1: undefined symbol: cuSomethingNew"),
    ("ptxas-newer-than-driver", "E gpu_compiler.cc:10] The CUDA linking API did not work."),
    ("library-missing", "ImportError: libwidget.so.3: cannot open shared object file"),
    ("cudnn-too-old", "UNIMPLEMENTED: DNN library is not found."),
    ("cudnn-wrong-cuda", "Invalid handle. Cannot load symbol cublasLtCreate"),
    ("library-shadowed", "RuntimeError: Unable to load cuSPARSE. Is it installed?"),
    ("library-shadowed", "RuntimeError: FIND was unable to find an engine to execute this computation"),
    ("framework-pair-mismatch", "ImportError: cannot import name 'ducc_fft' from 'jaxlib'"),
    ("framework-pair-mismatch", "PyTorch and torchvision were compiled with different CUDA versions."),
    ("files-damaged", "zipfile.BadZipFile: Bad CRC-32 for file 'nvidia/cudnn/lib/libcudnn.so.9'"),
    ("wrong-processor", "This version of jaxlib was built using AVX instructions, which your CPU lacks"),
    ("python-package-drift", "AttributeError: module 'widgets' has no attribute 'gadget'"),
    ("library-missing", "worker: Could not load library libcublasLt.so.12"),
    ("ptxas-missing", "NotFoundError: /opt/toolkit/bin/ptxas not found"),
    ("gpu-memory-exhausted", "F memory.cpp:9] Check failed: status == cudaSuccess (2 vs. 0)"),
    ("driver-too-old", "XlaRuntimeError: cudaErrorSymbolNotFound"),
    ("files-damaged", "zlib.error: Error -3 while decompressing data: invalid block type"),
    ("python-package-drift", "AttributeError: 'jaxlib.xla_extension.Device' object has no attribute 'x'"),
    ("wrong-processor", ">>> import jax\nIllegal instruction (core dumped)"),
    ("cpu-only-build", "RuntimeError: No GPU found"),
    ("mixed-cuda-majors", "Could not load 'cudart64_90.dll'.\nCUDA: 10.1"),
    ("cudnn-wrong-cuda", "Could not load library libcublas.so.11. Error"),
    ("library-missing", "RuntimeError: CUDA runtime library not found"),
    ("python-package-drift", "AttributeError: Unrecognized config option: jax_something"),
    ("devices-hidden", "I cuda_diagnostics.cc:1] kernel version seems to match DSO: 535.104.5"),
    ("install-failed", "RuntimeError: Error compiling objects for extension"),
    ("files-damaged", "AttributeError: module 'cupy' has no attribute 'cuda'"),
    ("cudnn-major-mismatch", DNN + "jax: 0.4.20\ncuDNN: 9.2.1\n"),
    (
        "cudnn-major-mismatch",
        "I tensorflow/core/util/port.cc:1] hello\n" + loaded_cudnn("9.1.0", "8.9.4") + DNN,
    ),
]


def _each(change):
    return lambda text: "".join(change(line) + "\n" for line in text.splitlines())


def _cut(width):
    return _each(lambda line: "\n".join(line[at : at + width] for at in range(0, len(line), width)))


def _filled(width):
    return _each(lambda line: textwrap.fill(line, width, break_long_words=False))


DISGUISES = {
    "colour": _each(lambda line: "".join(f"\x1b[1;31m{word}\x1b[0m " for word in line.split(" "))[:-1]),
    "crlf": lambda text: text.replace("\n", "\r\n"),
    "quoted": _each("> > {}".format),
    "rank": _each("[rank3]: {}".format),
    "srun": _each(" 12: {}".format),
    "timestamp": _each("2025-03-04T10:11:12.1234567Z {}".format),
    "ray": _each("\x1b[36m(Worker pid=4242)\x1b[0m {}".format),
    "boxed": _each("│ {} │".format),
    "cut-80": _cut(80),
    "cut-47": _cut(47),
    "filled-72": _filled(72),
    "filled-and-quoted": lambda text: _each("> {}".format)(_filled(50)(text)),
    "cut-and-ranked": lambda text: _each("[rank0]: {}".format)(_cut(60)(text)),
}
