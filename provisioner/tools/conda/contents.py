"""Reads the list of a conda package's files, without installing the package."""

import asyncio
import json
from urllib.parse import urlsplit

from provisioner.core.errors import SourceUnavailable
from provisioner.core.redact import redact
from provisioner.tools.conda.mamba import NETWORK_REMEDY

_FILES, _LINK = "info/files", "info/link.json"
_PATHS = "info/paths.json"


def files_of(url: str) -> list[str]:
    """The paths that the package installs. A noarch package's modules are under `site-packages/`.

    Of a `.conda` file only the end is downloaded, if the server allows that. A `.tar.bz2` comes whole.
    """
    try:
        read = asyncio.run(_read(url))
        paths = [entry["_path"] for entry in json.loads(read[_PATHS] or "{}").get("paths", ())]
        # The installer writes a noarch package's scripts, so they are in no list of files.
        scripts = json.loads(read[_LINK] or "{}").get("noarch", {}).get("entry_points", ())
        listed = paths or (read[_FILES] or b"").decode(errors="replace").splitlines()
        return [*listed, *(f"bin/{script.partition('=')[0].strip()}" for script in scripts)]
    except Exception as failure:  # py-rattler's errors share no base class.
        raise SourceUnavailable(redact(f"Cannot read {url}: {failure}"), NETWORK_REMEDY) from failure


async def _read(url: str) -> dict[str, bytes | None]:
    from rattler import Client  # Slow to load, and seldom needed.
    from rattler.package_streaming import PackageArchive

    if url.startswith(("/", "file:")):
        from urllib.request import url2pathname

        archive = await PackageArchive.from_path(url2pathname(urlsplit(url).path))
    else:
        archive = await PackageArchive.from_url(Client.default_client(timeout=60), url)
    return await archive.read_files([_PATHS, _FILES, _LINK])
