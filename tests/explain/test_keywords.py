"""Error lines that no program prints, so that no signature can know them."""

import pytest

from provisioner.explain.suspects import explain_text


@pytest.mark.parametrize(
    ("cause", "line"),
    [
        ("driver-too-old", "SetupError: this demo needs NVIDIA driver 550 or later"),
        ("no-driver", "fatal: the CUDA driver seems to be missing"),
        ("cudnn-too-old", "EngineError: your cuDNN is outdated"),
        ("library-missing", "LoaderError: could not locate cuSPARSE anywhere"),
        ("gpu-memory-exhausted", "PoolError: not enough free memory on GPU 3"),
        ("cpu-only-build", "RuntimeError: mylib wasn't built with CUDA"),
        ("gpu-too-old", "KernelError: minimum device capability is 8.0"),
        ("ptxas-missing", "BuildError: unable to locate a ptxas binary"),
        ("framework-pair-mismatch", "ImportError: this torchtext is incompatible with the rest"),
        ("python-package-drift", "ImportError: mylib needs numpy 1.21 or lower"),
        ("python-package-drift", "KeyError: no such option in google.protobuf.Thing"),
        ("files-damaged", "OSError: kernels.so looks truncated"),
    ],
)
def test_an_unknown_error_gets_a_weak_suspect(catalog, cause, line):
    first, *_, last = explain_text(f"starting\n{line}\n", catalog)
    assert (first.cause, first.severity, last.cause) == (cause, "warning", "undecided")
    assert f"line 2: {line}" in first.message


@pytest.mark.parametrize(
    "text",
    [
        "UserWarning: could not locate cuSPARSE, so the slow path is taken",
        "W0102 a.cc:3] could not locate cuSPARSE",
        '    raise LoaderError("could not locate cuSPARSE")',
        "FileNotFoundError: /data/cudnn-runs/a.csv not found",
        "E cuda_executor.cc:3] a field does not match its format: error 4",
        "Unable to register cuFFT factory\nUnable to register cuDNN factory",
    ],
    ids=["a warning", "its level", "source", "a folder", "a source file", "noise twice"],
)
def test_other_lines_get_none(catalog, text):
    assert {finding.severity for finding in explain_text(text, catalog)} <= {"info"}


def test_a_known_message_outranks_a_guess(catalog):
    findings = explain_text("EngineError: your cuDNN is outdated\nCUDA out of memory", catalog)
    assert [finding.cause for finding in findings] == ["gpu-memory-exhausted"]
