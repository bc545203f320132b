"""How many more files a user may create in a folder."""

import os
import re
import shutil
import stat
from collections.abc import Iterator
from pathlib import Path

from msgspec import Struct

from provisioner.tools import process

_SECONDS = 10
# `lfs quota` and `quota` print a row with the use, soft limit, hard limit and grace time of the bytes, and
# then those of the files. A star marks a use above its limit, and brackets one that may be out of date.
_FOUR = r"\[?(\d+)\*?\]?\*?\s+(\d+)\s+(\d+)\s+\S+"
_ROW = re.compile(rf"(?:^|\s){_FOUR}\s+{_FOUR} *$", re.MULTILINE)


class Room(Struct, frozen=True, order=True):
    files: int
    limit: str
    """Whose limit this is, for a message."""


def room_for_files(folder: Path) -> Room | None:
    """The tightest of the limits that can be read. None if there is none."""
    return min(_rooms(folder), default=None)


def files_left(report: str) -> int | None:
    """By the lower of the two limits, since the soft one stops every write once its grace time is over."""
    if not (row := _ROW.search(report)):
        return None
    used, *limits = map(int, row.groups()[3:])
    return min((max(0, limit - used) for limit in limits if limit), default=None)


def _rooms(folder: Path) -> Iterator[Room]:
    # This also shows a quota on a folder. A file system that does not count its files may say 0.
    disk, about = os.statvfs(folder), folder.stat()
    if 0 < disk.f_favail <= disk.f_files:
        yield Room(disk.f_favail, "the file system")
    group = about.st_gid if about.st_mode & stat.S_ISGID else os.getegid()
    top = next(each for each in (folder, *folder.parents) if os.path.ismount(each))
    for limit, who in (("your quota", ["-u", str(os.geteuid())]), ("your group's quota", ["-g", str(group)])):
        for words in (["lfs", "quota", *who, str(folder)], ["quota", "-wp", f"--filesystem={top}", *who]):
            if shutil.which(words[0]):
                # The status is not 0 for a user who is over a limit.
                said = process.run(words, env=os.environ | {"LC_ALL": "C"}, timeout=_SECONDS).stdout
                if (left := files_left(said)) is not None:
                    yield Room(left, limit)
