"""Reads text in the encodings that people save it in, and writes files atomically."""

import contextlib
import datetime
import glob
import os
import re
import stat
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any, TypeVar

import msgspec
import tomli
import tomli_w
import webencodings

from provisioner.core.errors import BadInput

T = TypeVar("T")

SIZE_LIMIT = 10_000_000
# Python parses these at any length, but prints no number of over 4,300 digits.
_HUGE_HEX = re.compile(r"0[xob][0-9A-Fa-f_]{1000}")


def decode(data: bytes) -> str:
    """Decodes UTF-8, or UTF-16 with a byte order mark, and converts line ends to Unix ones.

    An invalid byte becomes U+FFFD.
    """
    text: str = webencodings.decode(data, "utf-8")[0]
    return text.replace("\r\n", "\n").replace("\r", "\n")


def read_text(path: Path, *, pipe: bool = False) -> str:
    """Reads a regular file. With `pipe`, a pipe or a terminal such as /dev/stdin is accepted too."""
    try:
        found = path.stat()
        if not pipe and not stat.S_ISREG(found.st_mode):
            raise BadInput(f"{path} is not a regular file.", "Check the path.")
        if found.st_size < SIZE_LIMIT:
            # Opening a named pipe would otherwise wait for a writer.
            with open(path, "rb", opener=lambda name, flags: os.open(name, flags | os.O_NONBLOCK)) as stream:
                os.set_blocking(stream.fileno(), True)
                if len(data := stream.read(SIZE_LIMIT)) < SIZE_LIMIT:
                    return decode(data)
    except (OSError, ValueError) as failure:
        reason = getattr(failure, "strerror", failure)
        raise BadInput(f"Cannot read {path}: {reason}.", "Check the path.") from failure
    raise BadInput(f"{path} is too large: it must be under {SIZE_LIMIT // 1_000_000} MB.", "Check the path.")


def read_toml(path: Path, remedy: str = "Correct the file.") -> dict[str, Any]:
    text = read_text(path)
    try:
        if _HUGE_HEX.search(text):
            raise ValueError
        return tomli.loads(text)
    except tomli.TOMLDecodeError as failure:
        raise BadInput(f"{path} is not valid TOML: {failure}.", remedy) from failure
    except (RecursionError, ValueError) as failure:
        raise BadInput(f"{path} nests too deeply, or has a huge number.", remedy) from failure


def convert(data: object, kind: type[T], path: Path, remedy: str) -> T:
    """Converts `data`, which was read from `path`, to the type `kind`."""
    try:
        return msgspec.convert(data, kind)
    except msgspec.ValidationError as failure:
        raise BadInput(f"{path} is malformed: {failure}.", remedy) from failure


def read_versioned(path: Path, kind: type[T], version: int, remedy: str) -> T:
    """Reads one of provision's own TOML formats, each of which states its `format`."""
    return convert_versioned(read_toml(path, remedy), kind, version, path, remedy)


def convert_versioned(data: object, kind: type[T], version: int, path: Path, remedy: str) -> T:
    found = data.get("format") if isinstance(data, dict) else None
    if isinstance(found, int) and found > version:
        raise BadInput(
            f"{path} has format {found}; this release of provision reads up to {version}.",
            "Upgrade provision.",
        )
    return convert(data, kind, path, remedy)


def write_text(path: Path, text: str, *, private: bool = False) -> None:
    with replacing(path, private=private) as stream:
        stream.write(text.encode("utf-8", "surrogateescape"))


@contextlib.contextmanager
def replacing(path: Path, *, private: bool = False) -> Iterator[IO[bytes]]:
    """Yields a stream to write to. `path` is created or replaced only if the block raises no exception."""
    partial = partial_path(path)
    try:
        with staging(partial, path, private=private) as stream:
            yield stream
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def partial_path(path: Path) -> Path:
    return path.with_name(f".{path.name}.{os.getpid()}.partial")


@contextlib.contextmanager
def staging(partial: Path, path: Path, *, private: bool = False) -> Iterator[IO[bytes]]:
    """Writes and syncs `partial`, the file that is to replace `path`.

    It gets the permissions of `path`. If `private`, only its owner may read it.
    """
    partial.parent.mkdir(parents=True, exist_ok=True)
    partial.unlink(missing_ok=True)
    mode = 0o600 if private else 0o666
    with open(partial, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as stream:
        # `path` may not exist yet, or the file system may have no permissions.
        with contextlib.suppress(OSError):
            if not private and stat.S_ISREG((old := path.lstat()).st_mode):
                os.fchmod(stream.fileno(), stat.S_IMODE(old.st_mode))
        yield stream
        stream.flush()
        os.fsync(stream.fileno())


def sync_folder(folder: Path) -> None:
    """Makes a rename in `folder` survive a power cut, on the file systems that allow this."""
    with contextlib.suppress(OSError):
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def to_toml(value: object) -> str:
    """TOML has no null, so a field that is None is left out."""

    def present(item: Any) -> Any:
        if isinstance(item, dict):
            return {key: present(inner) for key, inner in item.items() if inner is not None}
        return [present(inner) for inner in item] if isinstance(item, list | tuple) else item

    return tomli_w.dumps(present(msgspec.to_builtins(value, builtin_types=(datetime.date,))))


def inline_toml(value: object) -> str:
    """A record on one line, so that a change to it is one line of a diff."""

    def inline(item: object) -> str:
        if isinstance(item, dict):
            return "{" + ", ".join(f"{key} = {inline(inner)}" for key, inner in item.items()) + "}"
        if isinstance(item, tuple | list):
            return "[" + ", ".join(map(inline, item)) + "]"
        return item.isoformat() if isinstance(item, datetime.date) else msgspec.json.encode(item).decode()

    return inline(msgspec.to_builtins(value, builtin_types=(datetime.date,)))


def matching(folder: Path, pattern: str) -> list[Path]:
    """For a folder that other processes write in. `Path.glob` raises if one of them removes a part of it."""
    return [folder / path for path in glob.glob(pattern, root_dir=folder)]
