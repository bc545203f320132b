"""A message and the facts beside it, where either alone would give another answer."""

import pytest

from provisioner.explain.suspects import explain_text
from tests.explain.logs import DNN, NO_KERNEL, NOISE, smi

NO_TORCH_GPU = ">>> torch.cuda.is_available()\nFalse\n"
NO_TF_GPU = ">>> tf.config.list_physical_devices('GPU')\n[]\n"
NO_JAX_GPU = "No GPU/TPU found, falling back to CPU.\n"
SKIPPED = "W gpu_device.cc:1] Cannot dlopen some GPU libraries.\n"
NO_CONVOLUTION = "UnknownError: Failed to get convolution algorithm.\n"
NO_GEMM = "InternalError: Blas GEMM launch failed\n"
NO_SOLVER = "XlaRuntimeError: INTERNAL: cuSolver internal error\n"
JAX_GPU = "[CudaDevice(id=0)]\n"


def absent(file):
    return f"ImportError: {file}: cannot open shared object file\n"


def noted(file):
    return f"W dso_loader.cc:1] Could not load dynamic library '{file}'; dlerror: {file}: not there\n"


HEDGED = (
    noted("libcudart.so.11.0")
    + "Ignore above cudart dlerror if you do not have a GPU set up on your machine.\n"
)
FIRST = {
    "another minor": ("mixed-cuda-majors", absent("libcudart.so.10.1") + "CUDA: 10.2"),
    "the same minor": ("library-missing", absent("libcudart.so.10.1") + "CUDA: 10.1"),
    "only the major": ("library-missing", absent("libcudart.so.10.1") + "CUDA: 10"),
    "a soname that a major shares": ("library-missing", absent("libcudart.so.11.0") + "CUDA: 11.6"),
    "before the catalog": ("mixed-cuda-majors", absent("libcublas.so.8.0") + "CUDA: 9.1"),
    "a DLL": ("mixed-cuda-majors", noted("cudart64_110.dll") + "CUDA: 12.1"),
    "a DLL of this CUDA": ("library-missing", noted("cudart64_110.dll") + "CUDA: 11.2"),
    "cuDNN's DLL": ("cudnn-major-mismatch", noted("cudnn64_8.dll") + "cuDNN: 9"),
    "an extension": ("mixed-cuda-majors", "site-packages/torch/_ops.py\n" + absent("libcudart.so.11.0")),
    "the system's CUDA": ("mixed-cuda-majors", SKIPPED + "tensorflow: 2.12.0\nCUDA: 12.1"),
    "the system's cuDNN": ("cudnn-major-mismatch", SKIPPED + "tensorflow: 2.15.0\ncuDNN: 9.2.0"),
    "a fitting system": ("library-missing", SKIPPED + "tensorflow: 2.12.0\nCUDA: 11.8"),
    "no build named": ("cpu-only-build", NO_TORCH_GPU),
    "Windows": ("cpu-only-build", NO_TF_GPU + "tensorflow: 2.14.0\nOS: Windows 11"),
    "WSL": ("library-missing", NO_TF_GPU + SKIPPED + "tensorflow: 2.14.0\nOS: Windows 11, WSL2"),
    "Linux": ("library-missing", NO_TF_GPU + "tensorflow: 2.14.0"),
    "a tagged jaxlib": ("library-missing", NO_JAX_GPU + "jaxlib: 0.4.7+cuda11.cudnn86"),
    "only TensorFlow sees it": (
        "cpu-only-build",
        NO_JAX_GPU + "PhysicalDevice(name='/physical_device:GPU:0'",
    ),
    "PyTorch's cuDNN": ("gpu-memory-exhausted", "RuntimeError: cuDNN error: CUDNN_STATUS_NOT_INITIALIZED"),
    "a cuDNN 8 JAX": ("cudnn-major-mismatch", DNN + "jax: 0.4.20"),
    "a cuDNN 9 JAX": ("cudnn-too-old", DNN + "jax: 0.5.3"),
    "preallocation": ("gpu-memory-exhausted", NO_CONVOLUTION + smi()),
    "cuSOLVER and a full GPU": ("gpu-memory-exhausted", NO_SOLVER + smi(used=40900)),
    "Pascal": ("gpu-too-old", "UNKNOWN: <unknown cudnn status: 5003>\nGPU: GTX 1060"),
    "Ampere": ("gpu-too-new", NO_GEMM + "tensorflow-gpu: 1.13.2\nGPU: RTX 3070"),
    "Turing": ("gpu-too-new", NO_GEMM + "CUDA: 9.0\nGPU: RTX 2070"),
    "only the driver's branch": ("driver-too-old", DNN + "jaxlib: 0.4.20+cuda12.cudnn89\ndriver: 510"),
    "a small desktop GPU": ("gpu-too-old", NO_KERNEL + "GPU: GT 710"),
    "a laptop's GPU": ("gpu-too-old", NO_KERNEL + "GPU: MX250"),
    "an older laptop's": ("gpu-too-old", NO_KERNEL + "GPU: GeForce 940MX"),
    "nvcc in short": ("mixed-cuda-majors", absent("libcudart.so.10.2") + "nvcc: 11.4"),
    "a driver that is level": ("gpu-too-new", NO_KERNEL + "jax: 0.3.10\nCUDA: 11.2\ndriver: 460.91"),
    "a companion": (
        "framework-pair-mismatch",
        "site-packages/torchvision/__init__.py\nAttributeError: module 'torch.library' has no attribute 'x'",
    ),
    "a note and a crash": (
        "python-package-drift",
        noted("libcudart.so.11.0") + "AttributeError: module 'numpy' has no attribute 'bool'",
    ),
    "a note and a full GPU": (
        "gpu-memory-exhausted",
        SKIPPED + noted("libcufft.so.10") + "CUDA out of memory",
    ),
    "a note that explains": ("library-missing", noted("libcudnn.so.8") + DNN),
    "a note and a GPU that fails": ("library-missing", JAX_GPU + noted("libcusolver.so.11") + NO_SOLVER),
    "PyTorch's GPU is not TensorFlow's": ("library-missing", SKIPPED + "torch.cuda.is_available(): True"),
    "the driver's compiler": (
        "driver-too-old",
        "ptxas application ptx input, line 9; fatal : Unsupported .version 8.2; current version is '8.0'",
    ),
    "a status by its number": ("fabric-manager-down", "setup: cudaGetDeviceCount returned 802"),
    "a status that is no rank": ("fabric-manager-down", "[802] Call to cuInit results in an odd status"),
    "a hollow package": (
        "files-damaged",
        "AttributeError: module 'tensorflow' has no attribute '__version__'",
    ),
    "a call that the driver lacks": ("driver-too-old", "before cudnn: cudaErrorSymbolNotFound\n" + DNN),
    "a hedged note and a GPU": ("library-missing", HEDGED + "GPU: RTX 3060"),
    "a hedged note and a toolkit": ("mixed-cuda-majors", HEDGED + "CUDA: 12.1"),
    "a hedged note and a search": ("library-missing", HEDGED + NO_TF_GPU),
    "a form with one number": ("library-missing", noted("libcudnn.so.8") + "CUDA/cuDNN version: 11.2"),
    "CUDA amid a line": ("mixed-cuda-majors", absent("libcublas.so.11") + "Debian, CUDA v12.3"),
    "conda's plan": ("cpu-only-build", "pytorch  pytorch/linux-64::pytorch-1.12.1-py3.9_cpu_0"),
    "a symbol on a Mac": ("framework-pair-mismatch", "Symbol not found: __ZN2at3fooEv\nOS: macOS"),
    "a companion's library": (
        "framework-pair-mismatch",
        "site-packages/torchaudio/__init__.py\n" + absent("libtorch_other.so"),
    ),
    "PyTorch tells the cuDNN": (
        "cudnn-major-mismatch",
        "DNN library initialization failed\njax 0.4.20\n>>> torch.backends.cudnn.version()\n90100",
    ),
    "Ampere and no build": ("gpu-too-new", "tensorflow.python.x." + NO_GEMM + "GPU: RTX 3080"),
    "a bare invalid image": ("ptxas-newer-than-driver", "Unknown: device kernel image is invalid"),
    "version 0": ("library-missing", "Found cuFFT version 0, but JAX was built against version 11000"),
    "an old system": ("glibc-too-old", "ERROR: No matching distribution found for jaxlib\nOS: CentOS 7"),
    "vague and full": ("gpu-memory-exhausted", "XlaRuntimeError: INTERNAL: odd\n" + smi(used=40900)),
    "a plugin that gave up": (
        "library-missing",
        "Unable to load cuFFT. Is it installed?\na CUDA-enabled jaxlib is not installed",
    ),
    "ptxas": (
        "ptxas-too-old",
        "ptxas a.ptx, line 5; fatal : Unsupported .version 8.2; current version is '8.0'",
    ),
}
HARMLESS = {
    "a hedged note alone": HEDGED,
    "a hedged note and no driver": HEDGED + noted("libcuda.so.1"),
    "CuPy at import": "CUDA path could not be detected. Set CUDA_PATH environment variable if CuPy "
    "fails to load.",
    "another maker's GPU": "a CUDA-enabled jaxlib is not installed\ndevice info: AMD Instinct",
    "JAX has the GPU": noted("libcudart.so.11.0") + SKIPPED + JAX_GPU,
    "no GPU is wanted": "E cuda_driver.cc:1] failed call to cuInit: UNKNOWN ERROR (303)\nGPU: none",
    "PyTorch has the GPU": "UserWarning: Can't initialize NVML\nIs CUDA available: True",
    "a Mac": NO_JAX_GPU + "OS: macOS 14",
    "no ptxas on Windows": "Invoking GPU asm compilation is supported on Cuda non-Windows platforms only\n"
    "Relying on driver to perform ptx compilation.",
    "an unused toolkit": NOISE + "tensorflow: 2.15.0\nCUDA: 11.8\ncuDNN: 8.6.0",
}


@pytest.mark.parametrize(("cause", "log"), FIRST.values(), ids=FIRST)
def test_the_first_suspect(catalog, cause, log):
    first = explain_text(log, catalog)[0]
    assert first.cause == cause and first.severity != "info"


@pytest.mark.parametrize("log", HARMLESS.values(), ids=HARMLESS)
def test_harmless(catalog, log):
    findings = explain_text(log, catalog)
    assert {finding.severity for finding in findings} == {"info"}
    assert "harmless-noise" in {finding.cause for finding in findings}


def test_a_clash_beside_noise_is_still_mentioned(catalog):
    first = explain_text("W TF-TRT Warning: Could not find TensorRT\njax: 0.4.30\njaxlib: 0.4.20", catalog)[0]
    assert (first.cause, first.severity) == ("framework-pair-mismatch", "info")


def test_a_vague_message_that_does_not_count_gets_no_support(catalog):
    findings = explain_text("RuntimeError: CUDA error: out of memory\nGPU: RTX 5070", catalog)
    assert [finding.cause for finding in findings] == ["gpu-memory-exhausted"]


def test_a_note_is_not_called_harmless_beside_a_failure(catalog):
    findings = explain_text(JAX_GPU + noted("libcusolver.so.11") + NO_SOLVER, catalog)
    assert "harmless-noise" not in {finding.cause for finding in findings}
