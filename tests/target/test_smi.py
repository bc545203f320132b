import re
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from provisioner.core.errors import BadInput
from provisioner.target.gpus import find_gpu
from provisioner.target.host import Gpu, Host
from provisioner.target.smi import Fragment, SeenGpu, scan_smi, smi_hosts

SAMPLES = Path(__file__).with_name("samples")
OLD, NEW, QUERY, CSV = (
    (SAMPLES / name).read_text() for name in ("old-table.txt", "new-table.txt", "query.txt", "query.csv")
)
LIST = "GPU 0: Tesla V100-SXM2-32GB (UUID: GPU-1)\nGPU 1: NVIDIA GeForce RTX 3090 (UUID: GPU-2)\n"
BASE = Host(name="paste", glibc="2.31", arch="x86_64")
SEEN = {
    OLD: Fragment(
        "470.82.01",
        "11.4",
        (SeenGpu("Tesla V100-SXM2...", None, 32510), SeenGpu("NVIDIA GeForce ...", None, 24268)),
    ),
    NEW: Fragment("550.54.15", "12.4", (SeenGpu("NVIDIA H100 80GB HBM3", None, 81559),)),
    QUERY: Fragment("535.104.05", "12.2", (SeenGpu("NVIDIA A40-24Q", None, 24576),)),
    CSV: Fragment(
        "570.86.10",
        None,
        (SeenGpu("NVIDIA L40S", "8.9", 46068), SeenGpu("NVIDIA Graphics Device", "10.0", 183359)),
    ),
}
MANGLINGS = {
    "as-printed": lambda text: text,
    "squeezed": lambda text: re.sub(" +", " ", text),
    "quoted": lambda text: re.sub("(?m)^", "> > ", text),
    "coloured": lambda text: re.sub("(?m)^(.+)$", "\x1b[1;32m\\1\x1b[0m", text),
    "crlf": lambda text: text.replace("\n", "\r\n"),
    "double-spaced": lambda text: text.replace("\n", "\n\n"),
    "no-break-spaces": lambda text: text.replace(" ", "\xa0"),
    "in-a-post": lambda text: f"Hi, it fails.\n```\n$ nvidia-smi\n{text}```\nThanks, CUDA Version: 9.0\n",
}


@pytest.mark.parametrize("mangle", MANGLINGS.values(), ids=MANGLINGS)
@pytest.mark.parametrize("text", SEEN, ids=["old", "new", "query", "csv"])
def test_every_form(text, mangle):
    assert scan_smi(mangle(text)) == (SEEN[text],)


@pytest.mark.parametrize("mangle", MANGLINGS.values(), ids=MANGLINGS)
@pytest.mark.parametrize("name", ["h200-table.txt", "h200-query.txt"])
def test_what_a_real_driver_printed(name, mangle):
    seen = Fragment("580.178.04", "13.0", (SeenGpu("NVIDIA H200", None, 143771),))
    assert scan_smi(mangle((SAMPLES / name).read_text())) == (seen,)


def test_a_table_on_one_line():
    assert scan_smi(OLD.replace("\n", " ")) == (SEEN[OLD],)


def test_csv_without_a_header():
    assert scan_smi(
        "0, Tesla T4, 525.85.12, 70.00\n1, Tesla T4, 525.85.12, 250.00\nTesla P4, 470.82.01\n"
    ) == (
        Fragment("525.85.12", None, (SeenGpu("Tesla T4"),) * 2),
        Fragment("470.82.01", None, (SeenGpu("Tesla P4"),)),
    )


@pytest.mark.parametrize(
    "text",
    [
        "name, memory.total [MiB]\nA100-SXM4-40GB, 40536 MiB\nNVIDIA Z1, 1 MiB\n",
        "A100-SXM4-40GB, 450.80.02\nNVIDIA Z1, 450.80.02\n",
        'Name;Driver Version\n"A100-SXM4-40GB";450.80.02\nNVIDIA Z1;450.80.02\n',
    ],
)
def test_csv_drops_no_gpu_for_its_name(text):
    assert [gpu.name for gpu in scan_smi(text)[0].gpus] == ["A100-SXM4-40GB", "NVIDIA Z1"]


def test_several_machines():
    assert scan_smi(NEW + NEW + OLD + QUERY + CSV) == tuple(
        SEEN[each] for each in (NEW, NEW, OLD, QUERY, CSV)
    )
    assert [host.name for host in smi_hosts(NEW + CSV, BASE)] == ["paste#1", "paste#2"]


def test_interleaved_labelled_machines():
    pairs = zip(NEW.splitlines(), (OLD + LIST).splitlines(), strict=False)
    hosts = smi_hosts("".join(f"n1: {one}\nn2: {other}\n" for one, other in pairs), BASE)
    assert [(host.name, host.driver, len(host.gpus)) for host in hosts] == [
        ("n1", "550.54.15", 1),
        ("n2", "470.82.01", 2),
    ]


@pytest.mark.parametrize("text", [OLD + LIST, LIST + OLD], ids=["after", "before"])
def test_a_list_completes_a_table(text):
    (host,) = smi_hosts(text, BASE)
    assert host.gpus == (
        Gpu("Tesla V100-SXM2-32GB", "7.0", 32510),
        Gpu("NVIDIA GeForce RTX 3090", "8.6", 24268),
    )


def test_options_supply_what_is_missing():
    (host,) = smi_hosts(OLD, BASE, gpus=[find_gpu("3090")])
    assert host.gpus == (Gpu("V100", "7.0", 32510), Gpu("RTX 3090", "8.6", 24268))
    assert smi_hosts(LIST, BASE, driver="535")[0].driver == "535"


def test_a_frameworks_spelling_of_the_driver_is_the_same_machine():
    assert scan_smi("kernel driver version: 470.82.1\n" + OLD) == (SEEN[OLD],)


def test_other_versions_are_not_the_drivers():
    assert scan_smi("CUDA Version: 11.8\nCUDA driver version: 12.2\nGPU 0: out of memory\n") == ()


@pytest.mark.parametrize(
    ("text", "said", "cause"),
    [
        (OLD, "cut the GPU's name short", "bad-input"),
        (LIST, "driver's version", "bad-input"),
        (NEW.splitlines()[1], "names no GPU", "bad-input"),
        (NEW.replace("H100", "Z900"), "not in the catalog", "bad-input"),
        ("", "names no driver or GPU", "bad-input"),
        ("Failed to initialize NVML: Driver/library version mismatch", "failed", "driver-library-mismatch"),
    ],
)
def test_refusals(text, said, cause):
    with pytest.raises(BadInput, match=said) as caught:
        smi_hosts(text, BASE)
    assert caught.value.findings[0].cause == cause


@given(st.lists(st.sampled_from((OLD + NEW + QUERY + CSV + LIST).splitlines()) | st.text(), max_size=20))
def test_scanning_never_raises(lines):
    scan_smi("\n".join(lines))


def test_a_name_holds_no_control_characters():
    (machine,) = scan_smi("name, driver_version\nNVIDIA L40S\0, 570.86.10")
    assert machine.gpus[0].name == "NVIDIA L40S"
