"""A program that links unpacked conda packages."""

import asyncio
import os
import sys
from collections.abc import Iterator
from pathlib import Path

import msgspec
import rattler


def main(prefix: str, scratch: str, ready: str, early: str, *words: str) -> None:
    """Links the package folders in `words`.

    If there are more than `early`, the file `ready` is created after that many.
    """
    folders, count = list(map(Path, words)), int(early)
    linked = dict(link(Path(prefix), Path(scratch), folders[:count]))
    if folders[count:]:
        Path(ready).touch()
        linked |= link(Path(prefix), Path(scratch), folders[count:])
    for path, record in linked.items():
        path.write_bytes(record)
    # This tag would make backup programs skip the environment.
    Path(prefix, "CACHEDIR.TAG").unlink(missing_ok=True)


def link(prefix: Path, scratch: Path, folders: list[Path]) -> Iterator[tuple[Path, bytes]]:
    """Links the packages and yields their records.

    The records are removed from the prefix, because they would make the next call fail.
    """
    records = []
    for folder in folders:
        # rattler keeps its lock files beside the packages, so it gets a cache of links.
        (scratch / folder.name).symlink_to(folder)
        # Give rattler no hash, or it would download the file again. The made-up address prevents any
        # download.
        package = rattler.PackageRecord.from_index_json(folder / "info/index.json")
        file = f"{folder.name}.conda"
        records.append(rattler.RepoDataRecord(package, file, f"cache://mamba/{file}", "cache://mamba"))
    asyncio.run(
        rattler.install(records, prefix, scratch, [], execute_link_scripts=False, show_progress=False)
    )
    for folder in folders:
        path = prefix / "conda-meta" / f"{folder.name}.json"
        record, origin = (
            msgspec.json.decode(p.read_bytes()) for p in (path, folder / "info/repodata_record.json")
        )
        record |= {
            key: origin[key] for key in ("url", "channel", "fn", "size", "md5", "sha256") if key in origin
        }
        record |= {"extracted_package_dir": str(folder), "link": {"source": str(folder), "type": 1}}
        path.unlink()
        yield path, msgspec.json.encode(record)


if __name__ == "__main__":
    main(*sys.argv[1:])
    os._exit(0)  # rattler's threads can crash an interpreter that is shutting down.
