import pytest
from msgspec.structs import replace

from provisioner.explain.suspects import explain_text
from provisioner.stack.model import Component, Framework, Stack
from provisioner.target.host import Gpu, Host
from tests.explain.logs import CASES, DISGUISES, DNN, NO_CUDNN, NO_KERNEL, NOISE, loaded_cudnn, smi

A100 = Host(name="node", driver="535.104.05", gpus=(Gpu("A100", "8.0"),), glibc="2.31", arch="x86_64")


def suspects(findings):
    return [finding.cause for finding in findings if finding.severity != "info"]


def measured(cudnn="8.9.6"):
    jax = Framework(name="jax", label="jaxlib", gpu=True, cuda="11.8", cudnn="8.6", code="sm_70 sm_80")
    library = Component(name="cudnn", version=cudnn, cuda="11", path="/env/lib/libcudnn.so.8")
    return Stack(frameworks=(jax,), components=(library,))


@pytest.mark.parametrize(("cause", "log"), CASES, ids=[cause for cause, _ in CASES])
def test_the_cause_comes_first_with_its_evidence(catalog, cause, log):
    first = explain_text(log, catalog)[0]
    assert first.cause == cause and first.severity != "info"
    assert "\nline " in first.message and "`" in first.remedy


@pytest.mark.parametrize("disguise", DISGUISES)
def test_decoration_changes_nothing(catalog, disguise):
    for log in (NOISE, *(log for _, log in CASES)):
        plain, disguised = (explain_text(text, catalog) for text in (log, DISGUISES[disguise](log)))
        assert [(f.cause, f.severity) for f in disguised] == [(f.cause, f.severity) for f in plain], log


def test_evidence_is_quoted_with_line_numbers(catalog):
    first = explain_text(
        f"start\n\n{DNN}jaxlib==0.4.20+cuda12.cudnn89\nsix==1.16.0\nnvidia-cudnn-cu12==9.1.0.70", catalog
    )[0]
    assert first.message.splitlines()[1:] == [
        "line 4: jaxlib==0.4.20+cuda12.cudnn89",
        "line 6: nvidia-cudnn-cu12==9.1.0.70",
    ]


def test_noise_is_called_harmless(catalog):
    findings = explain_text(NOISE + smi(), catalog)
    assert len(findings) == 4
    assert all(f.severity == "info" and "harmless" in f.message for f in findings)


def test_a_retried_cudnn_plan_is_harmless(catalog):
    log = "UserWarning: Plan failed with a cudnnException: finalize failed: CUDNN_STATUS_NOT_SUPPORTED"
    assert [finding.cause for finding in explain_text(log, catalog)] == ["harmless-noise"]


def test_a_vague_failure_counts_only_where_nothing_else_does(catalog):
    vague = "RuntimeError: CUDA error: something unheard of\n"
    *ranked, last = explain_text(vague, catalog)
    assert {finding.severity for finding in ranked} == {"warning"} and last.cause == "undecided"
    assert suspects(explain_text(vague + NO_CUDNN, catalog)) == suspects(explain_text(NO_CUDNN, catalog))
    assert not suspects(explain_text(vague, catalog, stack=measured(), hosts=[A100]))


def test_a_fault_of_the_program_is_not_blamed_on_the_environment(catalog):
    assert not suspects(explain_text("RuntimeError: CUDA error: device-side assert triggered", catalog))


def test_a_toolkit_that_nothing_uses_is_not_judged(catalog):
    log = "Cuda compilation tools, release 12.3, V12.3.52\n" + smi("470.82.01", "11.4")
    assert not suspects(explain_text(log, catalog))


def test_noise_comes_after_the_suspects(catalog):
    findings = explain_text(NOISE + NO_CUDNN, catalog)
    assert (findings[0].cause, findings[-1].cause) == ("library-missing", "harmless-noise")


def test_a_message_with_many_causes_is_undecided(catalog):
    *ranked, last = explain_text(DNN, catalog)
    assert len(ranked) > 2 and {finding.severity for finding in ranked} == {"warning"}
    assert (last.cause, last.severity) == ("undecided", "info")


def test_a_listed_package_is_not_proof(catalog):
    first, *_, last = explain_text("jaxlib==0.4.20+cuda12.cudnn89\nnvidia-cudnn-cu12==9.1.0.70", catalog)
    assert (first.severity, last.cause) == ("warning", "undecided")


@pytest.mark.parametrize(
    "text",
    [
        "",
        "ValueError: shapes (3,) and (4,) are not aligned",
        "jaxlib  0.4.13+cuda11.cudnn86\n" + smi(level="12.2"),
        "jax: 0.4.13\njaxlib: 0.4.13\n" + smi(),
        "torch  2.4.1\nCuda compilation tools, release 10.1, V10.1.243\n" + smi(),
        "jaxlib==0.4.25\nUninstalling numpy-2.0.1:\nSuccessfully installed numpy-1.26.4",
        "torch==2.1.2\nDeprecationWarning: this will be removed in NumPy 2.3",
        "step 40, loss: nan",
        "jax.devices(): [CudaDevice(id=0)]\njaxlib==0.4.20+cuda12.cudnn89\nnvidia-cudnn-cu12==9.1.0.70",
    ],
    ids=[
        "empty",
        "a bug",
        "driver level",
        "no tag",
        "system nvcc",
        "replaced",
        "mentioned",
        "NaN",
        "it works",
    ],
)
def test_nothing_to_say(catalog, text):
    assert explain_text(text, catalog) == ()


def test_a_framework_that_did_not_run_is_not_judged(catalog):
    assert "cpu-only-build" not in suspects(explain_text(DNN + "torch==2.1.0+cpu\n" + smi(), catalog))


def test_a_given_host_outranks_the_text(catalog):
    log = NO_KERNEL + "torch==1.10.2+cu102\nGPU 0: Tesla K20m"
    assert explain_text(log, catalog)[0].cause == "gpu-too-old"
    assert explain_text(log, catalog, hosts=[A100])[0].cause == "gpu-too-new"


def test_a_measured_stack_drops_what_it_rules_out(catalog):
    log = loaded_cudnn("8.2.0", "8.6.0") + DNN
    found = suspects(explain_text(log, catalog, stack=measured(), hosts=[A100]))
    assert sorted(found) == ["gpu-memory-exhausted", "library-shadowed"]


def test_measured_versions_that_match_are_not_suspected(catalog):
    log = "Jax plugin configuration error: Exception when calling jax_plugins.xla_cuda12.initialize()"
    stack = replace(measured(), packages={"jax": "0.4.13", "jaxlib": "0.4.13"})
    assert "framework-pair-mismatch" in suspects(explain_text(log, catalog))
    assert "framework-pair-mismatch" not in suspects(explain_text(log, catalog, stack=stack, hosts=[A100]))


def test_a_measured_fault_comes_first(catalog):
    first = explain_text(DNN, catalog, stack=measured("9.1.0"), hosts=[A100])[0]
    assert (first.cause, first.severity) == ("cudnn-major-mismatch", "error")


def test_a_library_that_was_not_measured_may_still_be_missing(catalog):
    log = "OSError: libnvrtc.so.11.2: cannot open shared object file"
    assert explain_text(log, catalog, stack=measured(), hosts=[A100])[0].cause == "library-missing"


@pytest.mark.parametrize(
    "secret",
    [
        "https://me:s3cr3t@example.org/simple",
        "HF_TOKEN=s3cr3t",
        "--password s3cr3t",
        "Authorization: Bearer s3cr3t",
        '{"api_key": "s3cr3t"}',
        f"https://me:s3cr3t{'x' * 300}s3cr3t@example.org",
    ],
)
def test_credentials_are_not_quoted(catalog, secret):
    for log in (f"{secret} CUDA out of memory", f"CUDA out of memory {secret}"):
        assert "s3cr3t" not in explain_text(log, catalog)[0].message
