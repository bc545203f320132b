"""Lets an old source distribution build under today's installers."""

import io
import tarfile
from pathlib import Path

_AS_SCRIPT = (
    "exec(compile({source!r}, __file__, 'exec'),"
    " dict(__name__='__main__', __file__=__file__, __builtins__=__import__('builtins')))"
)


def write_with_script(content: bytes, path: Path) -> None:
    """Writes the archive so that its setup.py runs as a script does.

    pip once started setup.py as a script, where `__builtins__` is a module. setuptools' backend makes it a
    dict, which breaks the many scripts that set a flag there.
    """
    if not path.name.endswith(".tar.gz"):
        path.write_bytes(content)
        return
    with tarfile.open(fileobj=io.BytesIO(content)) as old, tarfile.open(path, "w:gz", compresslevel=1) as new:
        for member in old:
            file = old.extractfile(member) if member.isfile() else None
            data = file.read() if file else b""
            if Path(member.name).parts[1:] == ("setup.py",) and b"__builtins__" in data:
                data = _AS_SCRIPT.format(source=data).encode()
                member.size, member.pax_headers = len(data), {}
            new.addfile(member, io.BytesIO(data))
