import struct
import subprocess

import pytest

from provisioner.verify import elf


def fatbin(*entries):
    """Each entry is a kind (1 PTX, 2 machine code), a capability and flags."""
    body = b"".join(
        struct.pack("<H2xIQ12xI8xQ", kind, 64, 8, sm, flags).ljust(72, b"\0") for kind, sm, flags in entries
    )
    return struct.pack("<IHHQ", 0xBA55ED50, 1, 16, len(body)) + body


@pytest.fixture(scope="module")
def build(tmp_path_factory):
    def compiled(section, *flags):
        path = tmp_path_factory.mktemp("elf") / "library.so"
        source = (
            f'__attribute__((section(".nv_fatbin"))) const char code[] = {{{",".join(map(str, section))}}};'
        )
        subprocess.run(
            ["cc", "-shared", "-w", "-xc", "-", "-o", path, *flags], input=source, text=True, check=True
        )
        return path

    return compiled


def test_device_code_is_listed_without_stray_ptx(build):
    main = fatbin((2, 80, 0), (2, 90, 0x100000), (2, 100, 0x200000), (1, 90, 0))
    assert (
        elf.device_code(build(main * 30 + b"\0" * 8 + fatbin((1, 52, 0))))
        == "sm_80 sm_90a sm_100f compute_90"
    )


def test_rpath_and_runpath_fall_on_opposite_sides(build):
    old, new = (build(b"\0", "-Wl,-rpath,$ORIGIN/a:/b", f"-Wl,--{x}able-new-dtags") for x in ("dis", "en"))
    assert elf.search_paths(old) == ([f"{old.parent}/a", "/b"], [])
    assert elf.search_paths(new) == ([], [f"{new.parent}/a", "/b"])


def test_a_damaged_file_has_nothing(build, tmp_path):
    data, path = build(fatbin((2, 80, 0))).read_bytes(), tmp_path / "damaged.so"
    for damaged in (b"", b"INPUT(libc.so.6)", data[:20], data[:200], data[:40] + b"\xff" * 24 + data[64:]):
        path.write_bytes(damaged)
        assert (elf.device_code(path), elf.search_paths(path)) == ("", ([], []))
