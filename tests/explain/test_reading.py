"""The ways in which people state their versions."""

import pytest

from provisioner.explain.host import gpus_of, toolkits_of
from provisioner.explain.notes import Notes
from provisioner.explain.stack import stacks_of


@pytest.fixture
def read(catalog):
    return lambda text: Notes([text], catalog)


@pytest.mark.parametrize(
    ("text", "toolkits"),
    [
        ("CUDA: 12", ["12"]),
        ("OS: Debian\n- cuda 11.7", ["11.7"]),
        ("Rocky 9, CUDA 12.4, gcc 11", ["12.4"]),
        ("CUDA: 8.0", ["8.0"]),
        ("CUDA runtime version: 11.6.124\nNvidia driver version: 535.54", ["11.6"]),
        ("moved the model to cuda:10", []),
        ("jax[cuda12] and jaxlib 0.4.7+cuda11.cudnn86", []),
        ("Driver Version: 535.54\nCUDA Version: 12.2", []),
    ],
)
def test_toolkits(read, text, toolkits):
    assert list(toolkits_of(read(text))) == toolkits


@pytest.mark.parametrize(
    ("text", "name", "version"),
    [
        ("TF 2.9.1", "tensorflow", "2.9.1"),
        ("### TensorFlow version\n\n2.14", "tensorflow", "2.14"),
        ("- **TensorFlow version (use command below)**: 2.8.0", "tensorflow", "2.8.0"),
        ("PyTorch Version (e.g., 1.0): 1.9.1", "torch", "1.9.1"),
        (">>> print(torch.__version__)\n2.0.1", "torch", "2.0.1"),
        (">>> jax.__version__\n'0.4.20'", "jax", "0.4.20"),
        ("python3.8 pytorch1.11", "torch", "1.11"),
    ],
)
def test_packages(read, text, name, version):
    assert read(text).packages[name].version == version


@pytest.mark.parametrize(
    ("text", "capability"),
    [
        ("GPU: 4090", "8.9"),
        ("two A6000 cards", "8.6"),
        ("_CudaDeviceProperties(name='Unheard Of', major=3, minor=5, total_memory=1MB)", "3.5"),
    ],
)
def test_gpus(read, catalog, text, capability):
    assert [gpu.compute_capability for gpu in gpus_of(read(text), catalog)] == [capability]


def test_cudnn_from_its_header(read, catalog):
    text = "tensorflow: 2.8.0\n#define CUDNN_MAJOR 8\n#define CUDNN_MINOR 2\n#define CUDNN_PATCHLEVEL 1"
    assert stacks_of(read(text), "x86_64", catalog).nearby.component("cudnn").version == "8.2"


def test_builds_that_differ_still_share_a_major(read, catalog):
    (jax,) = stacks_of(read("jaxlib: 0.4.20"), "x86_64", catalog).loaded.frameworks
    assert (jax.cuda, jax.cudnn) == (None, "8")
