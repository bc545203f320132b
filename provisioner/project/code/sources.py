"""A project's own source files, read within limits."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from provisioner.project.layout import walk

_FILE_LIMIT = 3000
_FILE_SIZE_LIMIT = 500_000
_TOTAL_SIZE_LIMIT = 20_000_000
_SIDE_FOLDERS = {"docs", "doc", "tests", "test"}


def sources_of(root: Path) -> list[Path]:
    """Relative to the root, the shallowest first."""
    return [
        file.relative_to(root)
        for files in walk(root, depth=8, folders=2000)
        for file in files
        if file.suffix in (".py", ".pyx", ".so")
    ]


def program_texts(root: Path, sources: Sequence[Path]) -> Iterator[tuple[Path, bytes]]:
    """Yields each source file with its contents, except for tests, docs and setup.py."""
    budget = _TOTAL_SIZE_LIMIT
    for source in [source for source in sources if _is_program(source)][:_FILE_LIMIT]:
        try:
            with (root / source).open("rb") as stream:
                data = stream.read(_FILE_SIZE_LIMIT)
        except OSError:
            continue
        if (budget := budget - len(data)) < 0:
            return
        yield source, data


def _is_program(source: Path) -> bool:
    name = source.name
    side = (
        name in ("setup.py", "conftest.py", "noxfile.py")
        or name.startswith("test_")
        or name.endswith("_test.py")
    )
    return source.suffix == ".py" and not side and not _SIDE_FOLDERS.intersection(source.parts)
