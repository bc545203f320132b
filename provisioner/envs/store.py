"""Names and generations. A name is a link to one generation, and changes only by an atomic rename.

envs/NAME -> ../generations/NAME/NAME-3
generations/NAME/NAME-3/             a conda prefix, with its lock and record under .provision/
generations/NAME/leases/NAME-3/      who is using it
generations/NAME/NAME-3.image/       only for an image; see `image.layout`
"""

import contextlib
import errno
import itertools
import os
import re
import shutil
import stat
from collections.abc import Iterator
from pathlib import Path

from provisioner.core import locking, ownership
from provisioner.core.errors import BadInput
from provisioner.core.names import checked_name, is_name
from provisioner.image import layout, view
from provisioner.image.layout import state

OWN = layout.OWN
"""The folder of a generation that holds provision's own files. Those that change are in `state`."""
_REJECTED = "rejected"
"""Marks a generation that the name was rolled back from."""
_CAME_FROM = "came-from"
"""A file that names the generation that was current before this one."""


class Store:
    def __init__(self, home: Path) -> None:
        self.home = home

    def names(self) -> list[str]:
        """Every name with a generation, finished or not."""
        folders = (path.name for path in self.home.glob("generations/*"))
        return sorted(name for name in folders if is_name(name) and self.generations(name))

    def link(self, name: str) -> Path:
        return self.home / "envs" / checked_name(name, "environment")

    def folder(self, name: str) -> Path:
        return self.home / "generations" / checked_name(name, "environment")

    def leases(self, prefix: Path) -> Path:
        return prefix.parent / "leases" / prefix.name

    def generations(self, name: str) -> list[Path]:
        """Oldest first."""
        ours = [
            path
            for path in self.folder(name).glob("*")
            if re.fullmatch(rf"{re.escape(name)}-\d+", path.name) and path.is_dir() and not path.is_symlink()
        ]
        return sorted(ours, key=number)

    def current(self, name: str) -> Path | None:
        link = self.link(name)
        if not os.path.lexists(link):
            return None
        prefix = Path(os.path.realpath(link))
        if not link.is_symlink() or prefix.parent != Path(os.path.realpath(self.folder(name))):
            raise BadInput(f"{link} was not made by provision.", "Move it away, or choose another name.")
        return self.folder(name) / prefix.name if prefix.is_dir() else None

    def accepted(self, name: str) -> list[Path]:
        """The finished generations that were never rolled back from, oldest first."""
        return [
            prefix
            for prefix in self.generations(name)
            if (state(prefix) / "record.json").is_file() and not (state(prefix) / _REJECTED).exists()
        ]

    def previous(self, name: str) -> Path | None:
        """The generation that a rollback would go to. If the name's link is gone, the newest accepted one."""
        current = self.current(name)
        accepted = [prefix for prefix in self.accepted(name) if prefix != current]
        with contextlib.suppress(OSError, ValueError):
            if (
                current
                and (earlier := current.with_name((state(current) / _CAME_FROM).read_text())) in accepted
            ):
                return earlier
        older = [prefix for prefix in accepted if not current or number(prefix) < number(current)]
        return older[-1] if older else None

    def existing(self, name: str) -> Path:
        if prefix := self.current(name):
            return prefix
        if self.previous(name):
            raise BadInput(f"The link {self.link(name)} is gone.", f"Run `provision rollback {name}`.")
        others = [other for other in self.names() if self.link(other).exists()]
        known = f" There are: {', '.join(others)}." if others else ""
        raise BadInput(
            f"There is no environment {name!r} in {self.home}.{known}", f"Run `provision create {name}`."
        )

    def next_prefix(self, name: str) -> Path:
        self.folder(name).mkdir(parents=True, exist_ok=True)
        numbers = itertools.count(max(map(number, self.generations(name)), default=0) + 1)
        prefixes = (self.folder(name) / f"{name}-{each}" for each in numbers)
        # An image whose prefix was deleted by hand must not be taken for the new generation's.
        return next(prefix for prefix in prefixes if not layout.is_image(prefix))

    def advance(self, name: str, prefix: Path) -> None:
        """Moves the name to a new generation, or back to a kept one. A rollback undoes either."""
        if before := self.current(name):
            (state(prefix) / _CAME_FROM).write_text(before.name)
        self._flip(name, prefix)

    def roll_back(self, name: str, prefix: Path) -> None:
        before = self.current(name)
        self._flip(name, prefix)
        # The rollback has already happened, so a full disk must not make it fail.
        with contextlib.suppress(OSError):
            if before:
                (state(before) / _REJECTED).touch()

    def _flip(self, name: str, prefix: Path) -> None:
        link = self.link(name)
        link.parent.mkdir(exist_ok=True)
        staged = link.with_name(f".{name}.new")
        staged.unlink(missing_ok=True)
        staged.symlink_to(Path("..", "generations", name, prefix.name))
        staged.replace(link)

    def delete(self, prefix: Path) -> None:
        # Delete the record first, so that an interrupted deletion cannot look like a finished generation.
        (state(prefix) / "record.json").unlink(missing_ok=True)
        if layout.is_image(prefix):
            view.hide(prefix)
            remove_tree(layout.folder(prefix))
        remove_tree(prefix)
        shutil.rmtree(self.leases(prefix), ignore_errors=True)
        for emptied in (prefix.parent / "leases", prefix.parent):
            with contextlib.suppress(OSError):
                emptied.rmdir()

    @contextlib.contextmanager
    def exclusive(self, name: str, waiting: locking.Waiting | None) -> Iterator[None]:
        """Holds a lock, so that only one command at a time changes `name`.

        If another command has it, this waits, or raises `InUse` if `waiting` is None.
        """
        path = self.home / "locks" / f"{checked_name(name, 'environment')}.lock"
        ownership.stamp(self.home)
        with locking.exclusive(path, name, waiting):
            for prefix in self.generations(name):  # A copy or a `chmod -R` may have closed the folder.
                open_to_all(self.leases(prefix))
            yield


def open_to_all(folder: Path) -> None:
    """Lets everyone who can reach `folder` add a file to it. As in /tmp, none can delete another's.

    An inherited access list is removed, because it would keep the users that it names from writing.
    """
    with contextlib.suppress(OSError):
        descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
        try:
            for name in ("system.posix_acl_access", "system.posix_acl_default"):
                with contextlib.suppress(OSError):
                    os.removexattr(descriptor, name)
            os.fchmod(descriptor, stat.S_ISVTX | 0o777)
        finally:
            os.close(descriptor)


def check_location(folder: Path, variable: str) -> None:
    """Refuses a folder whose path would break an environment.

    Search paths are split at colons, and conda writes the prefix into Python source without escaping it.
    """
    if found := re.search(r"""[:;'"\\\n]""", str(folder)):
        raise BadInput(
            f"No conda environment can live under {str(folder)!r}, because of the {found[0]!r} in it.",
            f"Set {variable} to another folder. Spaces are fine.",
        )


def downloads(prefix: Path) -> Path:
    """Where the checks of an environment keep what they download. Its generations share the folder."""
    return (prefix.parent if prefix.parent.parent.name == "generations" else prefix / OWN) / "downloads"


def number(prefix: Path) -> int:
    return int(prefix.name.rpartition("-")[2])


def remove_tree(path: Path) -> None:
    """Deletes a tree, even if some package installed read-only folders in it. Follows no link.

    A mount point, such as the prefix of an image that is being built, is only emptied.
    """
    shutil.rmtree(path, ignore_errors=True)
    if path.exists() and not path.is_symlink():
        for folder, _, _ in os.walk(path):
            os.chmod(folder, stat.S_IMODE(os.stat(folder).st_mode) | stat.S_IRWXU)
    try:
        if path.exists():
            shutil.rmtree(path)
    except OSError as failure:
        if failure.errno != errno.EBUSY or any(path.iterdir()):
            raise
