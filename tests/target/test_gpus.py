import pytest

from provisioner.core.errors import BadInput
from provisioner.target.gpus import find_gpu, gpu_table
from provisioner.target.host import Gpu


@pytest.mark.parametrize(
    ("text", "name", "capability"),
    [
        ("8.0", "Ampere GPU (sm_80)", "8.0"),
        ("sm_90a", "Hopper GPU (sm_90)", "9.0"),
        ("SM120", "Blackwell GPU (sm_120)", "12.0"),
        ("a100-sxm4-80gb", "A100", "8.0"),
        ("nvidia_a100_3g.20gb", "A100", "8.0"),
        ("gpu:a100:4", "A100", "8.0"),
        ("GRID A100D-40C", "A100D", "8.0"),
        ("NVIDIA A10", "A10", "8.6"),
        ("A10G", "A10G", "8.6"),
        ("A1000", "RTX A1000", "8.6"),
        ("Quadro RTX A6000", "RTX A6000", "8.6"),
        ("rtxa4000", "RTX A4000", "8.6"),
        ("Tesla V100-PCIE-32GB", "V100", "7.0"),
        ("8xH100", "H100", "9.0"),
        ("NVIDIA H100 80GB HBM3", "H100", "9.0"),
        ("4090", "RTX 4090", "8.9"),
        ("rtx4090", "RTX 4090", "8.9"),
        ("2080ti", "RTX 2080 Ti", "7.5"),
        ("GeForce RTX 3090 Ti", "RTX 3090 Ti", "8.6"),
        ("NVIDIA GeForce RTX 4060 Laptop GPU", "RTX 4060", "8.9"),
        ("NVIDIA RTX 6000 Ada Generation", "RTX 6000 Ada", "8.9"),
        ("NVIDIA RTX 4000 SFF Ada Generation", "RTX 4000 Ada", "8.9"),
        ("Quadro RTX 6000", "Quadro RTX 6000", "7.5"),
        ("RTX PRO 6000", "RTX PRO 6000 Blackwell", "12.0"),
        ("NVIDIA RTX PRO 6000 Blackwell Max-Q Workstation Edition", "RTX PRO 6000 Blackwell", "12.0"),
        ("GTX 960 M", "GTX 960M", "5.0"),
        ("titanxp", "TITAN Xp", "6.1"),
        ("GeForce RTX 208...", "RTX 2080", "7.5"),
        ("Tesla V100-SXM2...", "V100", "7.0"),
    ],
)
def test_names(text, name, capability):
    assert find_gpu(text) == Gpu(name, capability)


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("RTX 6000", "ambiguous"),
        ("TITAN X", "ambiguous"),
        ("GeForce RTX 20...", "ambiguous"),
        ("A101", "A100"),
        ("RTX 4091", "RTX 4090"),
        ("RTX 9000 Ada", "not in the catalog"),
        ("Radeon RX 780", "not in the catalog"),
        ("A100 H100", "not in the catalog"),
        ("rtx", "not in the catalog"),
        ("", "not in the catalog"),
        ("8.5", "8.6"),
        ("12.2", "No GPU"),
    ],
)
def test_refusals_advise_the_capability(text, said):
    with pytest.raises(BadInput) as caught:
        find_gpu(text)
    (finding,) = caught.value.findings
    assert said in finding.message + finding.remedy
    assert "capabilit" in finding.remedy


def test_every_row_is_sourced_and_finds_itself():
    table = gpu_table()
    for row in table.gpus:
        assert row.source in table.sources
        assert find_gpu(row.capability)
        for name in row.names:
            assert find_gpu(name) == find_gpu(f"NVIDIA {name.upper()}") == Gpu(name, row.capability)
