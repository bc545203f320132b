"""Reads the libraries, the search paths and the CUDA device code of a 64-bit little-endian ELF file."""

import contextlib
import mmap
import re
import struct
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

_FATBIN_MAGIC = struct.pack("<IHH", 0xBA55ED50, 1, 16)
_KINDS = {1: "compute", 2: "sm"}
_SUFFIXES = {0x100000: "a", 0x200000: "f"}
_DT_NEEDED, _DT_RPATH, _DT_RUNPATH = 1, 15, 29
# A library may hold PTX for only a few of its kernels. Below this share, the PTX is ignored.
_STRAY_PTX = 0.05


def device_code(path: Path) -> str:
    """Returns the file's GPU targets, such as "sm_70 sm_80 compute_80".

    The result is empty if it has none, or is not a readable ELF file.
    """
    counts: Counter[tuple[str, int, str]] = Counter()
    with _sections(path) as (data, sections):
        if b".nv_fatbin" in sections:
            counts.update(_fatbin_entries(data, *sections[b".nv_fatbin"]))
    most = max((count for (kind, _, _), count in counts.items() if kind == "compute"), default=0)
    kept = [entry for entry, count in counts.items() if entry[0] == "sm" or count > most * _STRAY_PTX]
    kept.sort(key=lambda entry: (entry[0] != "sm", entry))
    return " ".join(f"{kind}_{sm}{suffix}" for kind, sm, suffix in kept)


def search_paths(path: Path) -> tuple[list[str], list[str]]:
    """The folders searched before LD_LIBRARY_PATH (RPATH), and those after it (RUNPATH)."""
    found: dict[int, list[str]] = {}
    for tag, text in _dynamic(path, _DT_RPATH, _DT_RUNPATH):
        entries = text.replace("${ORIGIN}", "$ORIGIN").split(":")
        found[tag] = [entry.replace("$ORIGIN", str(path.parent)) for entry in entries if entry]
    # The loader ignores RPATH when there is a RUNPATH.
    return ([], found[_DT_RUNPATH]) if _DT_RUNPATH in found else (found.get(_DT_RPATH, []), [])


def needed(path: Path) -> list[str]:
    """Returns the sonames that the file links to."""
    return [soname for _, soname in _dynamic(path, _DT_NEEDED)]


def constants(path: Path, pattern: bytes) -> list[str]:
    """Searches the file's read-only data, which names the libraries that it loads with dlopen."""
    found: list[bytes] = []
    with _sections(path) as (data, sections):
        start, size = sections.get(b".rodata", (0, 0))
        found = re.compile(pattern).findall(data, start, start + size)
    return [text.decode() for text in dict.fromkeys(found)]


def first_match(path: Path, pattern: bytes) -> str | None:
    with _sections(path) as (data, _):
        if found := re.search(pattern, data):
            # Drop the match, which would keep the mapping from closing.
            text, found = found[1].decode(), None
            return text
    return None


def _dynamic(path: Path, *tags: int) -> list[tuple[int, str]]:
    """The dynamic section's entries with these tags, whose values are text."""
    found = []
    with _sections(path) as (data, sections):
        if b".dynamic" in sections and b".dynstr" in sections:
            start, size = sections[b".dynamic"]
            for tag, value in struct.iter_unpack("<qQ", data[start : start + size]):
                if tag in tags:
                    text = _string(data, sections[b".dynstr"][0] + value)
                    found.append((tag, text.decode(errors="surrogateescape")))
    return found


@contextlib.contextmanager
def _sections(path: Path) -> Iterator[tuple[mmap.mmap | bytes, dict[bytes, tuple[int, int]]]]:
    """Yields the file's bytes, and each section's offset and size. A damaged file has no sections."""
    with contextlib.ExitStack() as stack:
        data: mmap.mmap | bytes = b""
        sections = {}
        with contextlib.suppress(OSError, ValueError, IndexError, OverflowError, struct.error):
            stream = stack.enter_context(path.open("rb"))
            data = stack.enter_context(mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ))
            if data[:6] == b"\x7fELF\x02\x01":
                table, size, count, names = struct.unpack_from("<Q10xHHH", data, 40)
                headers = [struct.unpack_from("<I20xQQ", data, table + n * size) for n in range(count)]
                sections = {
                    _string(data, headers[names][1] + name): (at, length) for name, at, length in headers
                }
        with contextlib.suppress(struct.error, OverflowError):
            yield data, sections


def _string(data: mmap.mmap | bytes, start: int) -> bytes:
    return data[start : data.find(b"\0", start)]


def _fatbin_entries(data: mmap.mmap | bytes, start: int, size: int) -> Iterator[tuple[str, int, str]]:
    end = min(start + size, len(data))
    while (start := data.find(_FATBIN_MAGIC, start, end)) >= 0:
        position = start + 16
        start = min(position + struct.unpack_from("<Q", data, start + 8)[0], end)
        while position + 48 <= start:
            kind, header, payload, sm, flags = struct.unpack_from("<H2xIQ12xI8xQ", data, position)
            if kind in _KINDS:
                yield _KINDS[kind], sm, next((s for bit, s in _SUFFIXES.items() if flags & bit), "")
            position += max(header + payload, 48)
