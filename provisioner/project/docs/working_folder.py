"""The folder that the `cd` commands of a page or a script have led to."""

import os
import re
from pathlib import Path

from provisioner.project.docs.shell import ShellCommand
from provisioner.project.layout import is_inside


class WorkingFolder:
    """Tracks the working folder, relative to the root.

    A script's `cd` is always followed. A page's `cd` is followed only if the folder exists.
    """

    def __init__(self, root: Path, here: str = ".", script: str = "") -> None:
        self.root, self.script = root, script
        self.start = self.here = self._last_entered = self._previous = here
        self._clone = ""
        self._pushed: list[str] = []

    def candidates(self) -> tuple[str, ...]:
        return (self.here,) if self.script else (self.here, ".", self._last_entered)

    def follow(self, command: ShellCommand) -> None:
        arguments = [word.strip('"').rstrip("/") for word in command.words[1:] if not re.match("-.", word)]
        if command.program in ("cd", "pushd") and arguments:
            self._pushed += [self.here] if command.program == "pushd" else []
            self._last_entered = self._destination(arguments[0])[:1000]
            # After `git clone .../name`, `cd name` enters the root, even if that has a folder `name`.
            self._previous, self.here = self.here, "." if arguments[0] == self._clone else self._last_entered
        elif command.program == "popd" and self._pushed:
            self.here = self._last_entered = self._pushed.pop()
        elif command.words[:2] == ("git", "clone") and not self.script:
            self.here, self._clone = ".", arguments[-1].rpartition("/")[2].removesuffix(".git")

    def _destination(self, written: str) -> str:
        if written == "-":
            return self._previous
        if self.script and "dirname" in written:  # cd "$(dirname "$0")/.."
            return os.path.normpath(f"./{os.path.dirname(self.script)}/{written.rpartition(')')[2]}")
        if self.script:  # An unknown variable, as in `cd $REPO/ops`, is taken for the root.
            return os.path.normpath(re.sub(r"^.*?\$[^/]*", ".", os.path.join(self.here, written)))
        # A path may start with the name of the clone.
        paths = map(os.path.normpath, (os.path.join(self.here, written), written, written.partition("/")[2]))
        return next((path for path in paths if is_inside(path) and os.path.isdir(self.root / path)), ".")
