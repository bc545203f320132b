"""Makes cheap copies of folders: small files are copied, and everything else becomes a symbolic link."""

import contextlib
import errno
import heapq
import itertools
import os
import shutil
from dataclasses import dataclass

from provisioner.sandbox.spec import copy_of, is_below

_CODE = (".py", ".sh")
_FEW = 50
"""A folder with more entries than this and no code is assumed to hold data, and is copied last."""
_PEEK = 1000
_LARGEST_REPLACEMENT = 2 << 30


@dataclass
class Budget:
    entries: int
    bytes: int = 0
    largest_file: int = 0
    """Larger files are linked, except code: a script often finds its project from its own real path."""

    def take(self, name: str, size: int) -> bool:
        if size > self.bytes or (size > self.largest_file and not name.endswith(_CODE)):
            return False
        self.bytes -= size
        return True


def reach(scratch: str, folder: str) -> str:
    """Creates the copy of `folder` and of each of its parents, as real folders that hold links."""
    copy = copy_of(scratch, folder)
    if folder != "/":
        reach(scratch, os.path.dirname(folder))
    if os.path.islink(copy) or not os.path.isdir(copy):
        _expand(copy, folder)
    return copy


def fill(copy: str, original: str, budget: Budget, *, links: bool = True) -> None:
    """Replaces the links below `copy` with files and folders while the budget lasts, beginning with code.

    With `links` off, what does not fit is left out.
    """
    pending = [(False, 0, "")]
    while pending:
        is_data, depth, relative = heapq.heappop(pending)
        source, target = os.path.join(original, relative), os.path.normpath(os.path.join(copy, relative))
        entries = _listing(source, budget.entries + 1 if is_data or not relative else _PEEK)
        if entries is None:
            continue
        has_code = any(entry.name.endswith(_CODE) for entry in entries)
        if relative and not is_data and (len(entries) == _PEEK or (len(entries) > _FEW and not has_code)):
            heapq.heappush(pending, (True, depth, relative))
            continue
        if len(entries) > budget.entries:
            budget.entries //= 2  # Listing a large folder takes time too, and there may be many of them.
            continue
        budget.entries -= len(entries)
        if os.path.islink(target):
            os.unlink(target)
        os.makedirs(target, exist_ok=True)
        for entry in entries:
            place = os.path.join(target, entry.name)
            with contextlib.suppress(FileNotFoundError, PermissionError):
                if _place(entry, place, copy, original, budget, links=links):
                    heapq.heappush(pending, (is_data, depth + 1, os.path.join(relative, entry.name)))


def _place(
    entry: os.DirEntry[str], place: str, copy: str, original: str, budget: Budget, *, links: bool
) -> bool:
    """Puts one entry into the copy, unless it is there already. Returns True for a folder to fill next."""
    if os.path.islink(place):
        os.unlink(place)
    elif os.path.exists(place):
        return os.path.isdir(place) and entry.is_dir(follow_symlinks=False)
    if entry.is_symlink() and is_below(target := os.path.realpath(entry), original):
        os.symlink(copy + target.removeprefix(original), place)
        return False
    if entry.is_file(follow_symlinks=False) and budget.take(entry.name, entry.stat().st_size):
        with contextlib.suppress(PermissionError):
            shutil.copy2(entry, place)
            return False
    if links:
        os.symlink(entry.path, place)
    return entry.is_dir(follow_symlinks=False) and not _stays_linked(entry.path, copy)


def _stays_linked(folder: str, copy: str) -> bool:
    """Whether a folder is never copied: `.git`, an environment, or a folder that contains the copy."""
    is_environment = os.path.exists(f"{folder}/conda-meta") or os.path.exists(f"{folder}/pyvenv.cfg")
    return is_environment or os.path.basename(folder) == ".git" or is_below(copy, folder)


def refresh(copy: str, original: str) -> None:
    """Updates a kept copy: adds links to new files of the original, and removes links to deleted ones."""
    os.makedirs(copy, exist_ok=True)
    for entry in _listing(copy) or ():
        if entry.is_dir(follow_symlinks=False):
            refresh(entry.path, os.path.join(original, entry.name))
        elif not os.path.exists(entry):
            os.unlink(entry)
    for entry in _listing(original) or ():
        with contextlib.suppress(FileExistsError):
            os.symlink(entry.path, os.path.join(copy, entry.name))


def replace_link(link: str, *, empty: bool) -> None:
    """Turns a link into something that can be changed: a folder of links, or a file with the same content."""
    original = os.path.realpath(link)
    if os.path.isdir(original):
        _expand(link, original)
        return
    size = 0 if empty else os.path.getsize(original)
    if size > min(_LARGEST_REPLACEMENT, shutil.disk_usage(os.path.dirname(link)).free // 2):
        raise OSError(errno.EROFS, "too large to copy", original)
    staged = f"{link}.provision-copy"
    shutil.copyfile(os.devnull if empty else original, staged)
    shutil.copystat(original, staged)
    os.replace(staged, link)


def _expand(copy: str, original: str) -> None:
    staged = f"{copy}.provision-copy"
    os.mkdir(staged)
    for entry in _listing(original) or ():
        # Git sees no repository in a folder whose HEAD is a link.
        is_head = entry.name == "HEAD" and entry.is_file()
        (shutil.copyfile if is_head else os.symlink)(entry.path, os.path.join(staged, entry.name))
    if os.path.lexists(copy):
        os.unlink(copy)
    os.rename(staged, copy)


def _listing(folder: str, most: int | None = None) -> list[os.DirEntry[str]] | None:
    """Returns up to `most` entries, or None if the folder cannot be read."""
    with contextlib.suppress(OSError), os.scandir(folder) as entries:
        return list(itertools.islice(entries, most))
    return None
