import pytest

from tests.explain.logs import DNN, NO_CUDNN, NO_KERNEL, smi


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le", "utf-8-sig", "cp1252"])
def test_a_file(provision, encoding):
    (provision.folder / "job.log").write_bytes(f"café\r\n{NO_CUDNN}".encode(encoding))
    printed = provision("explain", "job.log").stdout
    assert printed.startswith(
        "error [library-missing]: libcudnn.so.8 was not found.\n    line 2: ImportError"
    )


def test_standard_input_as_json_with_a_gpu_alone(provision):
    document = provision.json("explain", "-", "--gpu", "H100", stdin=NO_KERNEL + "torch==1.12.1+cu113")
    assert list(document) == ["findings"]
    assert document["findings"][0]["cause"] == "gpu-too-new"


def test_a_target(provision):
    (provision.folder / "smi.txt").write_text(smi("470.82.01", "11.4"))
    document = provision.json("explain", "--target", "smi.txt", stdin=DNN + "jaxlib 0.4.20+cuda12.cudnn89")
    assert document["findings"][0]["cause"] == "driver-too-old"


def test_an_unknown_failure_is_said_to_be_unknown(provision):
    (finding,) = provision.json("explain", stdin="KeyError: 'label'")["findings"]
    assert (finding["cause"], finding["severity"]) == ("undecided", "info")
    assert "line 1: KeyError" in finding["message"]


def test_a_file_that_cannot_be_read(provision):
    assert "Cannot read absent.log" in provision("explain", "absent.log", status=2).stderr
