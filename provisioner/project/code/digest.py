"""A digest of a project's code. It ignores file times, so switching branches and back keeps it."""

import hashlib
import os
from pathlib import Path

_MOST_FILES, _MOST_BYTES = 5000, 20_000_000
_TEXT = (".py", ".sh", ".md", ".rst", ".toml", ".cfg", ".ini", ".yaml", ".yml", ".json", ".txt")


def code_digest(root: Path, read_at: int) -> str:
    """A digest of every file's name and size, and of the contents of text files.

    Returns "" if it cannot be computed quickly and reliably: for a large tree, a link to a folder, or code
    that was modified after `read_at`.
    """
    digest, files, size, folders = hashlib.sha256(), 0, 0, [str(root)]
    try:
        while folders:
            for entry in sorted(os.scandir(folders.pop()), key=lambda entry: entry.name):
                if entry.name[0] == "." or entry.name.endswith(("__pycache__", ".egg-info")):
                    continue
                found, is_text = entry.stat(), entry.name.endswith(_TEXT)
                files, size = files + 1, size + (found.st_size if is_text else 0)
                if files > _MOST_FILES or size > _MOST_BYTES or (is_text and found.st_mtime_ns > read_at):
                    return ""
                if entry.is_dir():
                    if entry.is_symlink():
                        return ""
                    folders.append(entry.path)
                    continue
                compiled = found.st_mtime_ns if ".so" in entry.name else 0
                digest.update(os.fsencode(f"{entry.path}\0{found.st_size}\0{compiled}\0"))
                digest.update(Path(entry.path).read_bytes() if is_text and entry.is_file() else b"")
    except OSError:
        return ""
    return digest.hexdigest()
