"""Finds missing and changed files, from the packages' own records."""

import base64
import contextlib
import hashlib
import json
import math
import os
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from provisioner.catalog.native import native
from provisioner.catalog.tables import matches
from provisioner.core import files
from provisioner.core.causes import Cause
from provisioner.core.findings import Check, error, judged, listed
from provisioner.envs import activation, inventory, record
from provisioner.envs.inventory import Package, RecordedFile
from provisioner.envs.ledger import Ledger
from provisioner.envs.store import OWN

Damage = dict[Package, dict[str, str]]
"""For each package, what is wrong with each of its files, by their paths from the prefix."""
Claims = dict[str, list[tuple[Package, RecordedFile]]]
"""The packages that record each absolute path. If two ship one path, the file may match either record."""

_AS_INSTALLED = "as-installed.json"
_MISSING = "is missing"


def check_files(prefix: Path, *, deep: bool, remedy: str) -> Check:
    damage, count = damaged(prefix, deep=deep)
    findings = [
        error(Cause.FILES_DAMAGED, f"{name} is damaged: {listed(said, 3)}.", remedy)
        for package, faults in damage.items()
        if (name := f"{package.name} {package.version}".strip())
        and (said := [f"{path} {fault}" for path, fault in faults.items()])
    ]
    return judged("files", findings, f"{count} files have their recorded {'hashes' if deep else 'sizes'}")


def has_damaged_packages(prefix: Path, *, deep: bool) -> bool:
    return any(package.version for package in damaged(prefix, deep=deep)[0])


def damaged(prefix: Path, *, deep: bool) -> tuple[Damage, int]:
    """Returns the damage, and how many files were examined.

    Without `deep`, only files written since the build are hashed.
    """
    damage: Damage = {}
    if (prefix / OWN).is_dir() and (unusable := activation.faults(prefix)):
        damage[Package("The environment", "", prefix, prefix / OWN)] = unusable
    recorded = list(_recorded(prefix))
    for package, entries in recorded:
        if not entries and package.record.suffix == ".dist-info":
            damage[package] = {os.path.relpath(package.record / "RECORD", prefix): _MISSING}
    claims, built = _claims(recorded), _built_at(prefix)
    found = _faults(prefix, claims, lambda state, _: deep or _is_written(state, built))
    for package, path, fault in _unexcused(prefix, found):
        # Ignore changed metadata files: their records are often wrong, and they hold no code.
        if fault == _MISSING or ".dist-info/" not in path:
            damage.setdefault(package, {})[path] = fault
    return damage, len(claims)


def edits(prefix: Path) -> dict[str, str]:
    """The files that were `edited`, `deleted` or `added` since the build, by their paths from the prefix."""
    claims, built = _claims(_recorded(prefix)), _built_at(prefix)
    found = _faults(prefix, claims, lambda state, _: _is_written(state, built))
    changed = {
        path: "deleted" if fault == _MISSING else "edited"
        for _, path, fault in _unexcused(prefix, found)
        if not (prefix / path).exists() or _is_written((prefix / path).stat(), built)
    }
    # Files that the build's own checks created are not the user's work, and neither are provision's hooks.
    finished = _modified(record.lock_folder(prefix))
    base = prefix.resolve()
    for entry in inventory.walk(base, skipping=(OWN, "conda-meta", "__pycache__")):
        is_known = entry.path in claims or matches(entry.name, ("*.pyc", "RECORD", "*provision*.pth"))
        if not is_known and entry.stat(follow_symlinks=False).st_ctime_ns > finished:
            changed[os.path.relpath(entry, base)] = "added"
    return changed


def unlike_records(prefix: Path, ledger: Ledger, *, rehash: bool) -> Damage:
    """Compares a newly installed prefix with its packages' records.

    Large files that `ledger` knows are hashed only with `rehash`. That finds damage from a failing disk,
    which leaves a file's date unchanged.
    """

    def fact(state: os.stat_result, claim: RecordedFile) -> tuple[object, ...]:
        return state.st_ino, state.st_size, state.st_mtime_ns, claim.sha256

    hashed: list[tuple[object, ...]] = []

    def is_unknown(state: os.stat_result, claim: RecordedFile) -> bool:
        if state.st_size < inventory.LARGE or state.st_nlink == 1:
            return True
        hashed.append(fact(state, claim))
        return rehash or not ledger.has(*fact(state, claim))

    recorded = list(_recorded(prefix))
    # Some files get the prefix written into them, and their records are computed afterwards. So check their
    # originals in the cache too.
    recorded += [(package, package.templates()) for package in inventory.conda_packages(prefix).values()]
    damage: Damage = {}
    claims = _claims(recorded)
    for package, path, fault in _faults(prefix, claims, is_unknown):
        damage.setdefault(package, {})[path] = fault
    wrong = {
        claim.sha256
        for faults in damage.values()
        for path in faults
        for _, claim in claims[os.path.normpath(prefix.resolve() / path)]
    }
    for each in hashed:
        if each[-1] not in wrong:
            ledger.add(*each)
    return damage


def accept_as_installed(prefix: Path, paths: Iterable[str]) -> None:
    """Records the real hashes of files whose package records them wrongly.

    The date of this record marks the end of the build.
    """
    noted = {path: measured(prefix / path) for path in paths if not path.startswith("..")}
    files.write_text(prefix / OWN / _AS_INSTALLED, json.dumps(noted, indent=1))


def measured(path: Path) -> str:
    try:
        return _sha256(str(path)).hex()
    except OSError:
        return "missing"


def _built_at(prefix: Path) -> float:
    """Returns when the build ended, by the disk's own clock.

    It is infinity for an environment that provision did not build.
    """
    return min(_modified(prefix / OWN / _AS_INSTALLED), _modified(record.lock_folder(prefix)))


def _modified(path: Path) -> float:
    try:
        return path.stat().st_mtime_ns
    except OSError:
        return math.inf


def _is_written(state: os.stat_result, since: float) -> bool:
    """Whether a file was written after `since`.

    ctime catches a copy made with `cp -p`. It is ignored for shared files, because each new hard link changes
    it.
    """
    private = state.st_nlink == 1 and state.st_size < inventory.LARGE
    return max(state.st_mtime_ns, state.st_ctime_ns if private else 0) > since


def _unexcused(prefix: Path, found: Iterable[tuple[Package, str, str]]) -> Iterator[tuple[Package, str, str]]:
    noted = {}
    with contextlib.suppress(OSError, ValueError, TypeError):
        noted = dict(json.loads((prefix / OWN / _AS_INSTALLED).read_bytes()))
    for package, path, fault in found:
        file = prefix / path
        # Some packages rewrite one of their own files when they are imported.
        rewritten = matches(str(file), native().rewritten) and file.exists() and file.stat().st_size
        if not rewritten and (path not in noted or noted[path] != measured(file)):
            yield package, path, fault


def _sha256(path: str) -> bytes:
    digest = hashlib.sha256()
    with open(path, "rb", buffering=0) as stream:
        while block := stream.read(1 << 18):
            digest.update(block)
    return digest.digest()


def _recorded(prefix: Path) -> Iterator[tuple[Package, list[RecordedFile]]]:
    conda = [(package, package.files()) for package in inventory.conda_packages(prefix).values()]
    installed = inventory.installed(prefix)
    present = {package.record.name for package in installed.values()}
    from_conda: set[str] = set()
    for package, entries in conda:
        metadata = (file.path for file in entries if file.path.endswith("-info/METADATA"))
        own = {path.split("/")[-2] for path in metadata if path.count("/") == 4}
        from_conda |= own
        # Skip a conda package that pip has replaced with another version, because its record is out of date.
        replaced = any(
            name not in present and name.partition("-")[0].lower().replace("_", "-") in installed
            for name in own
        )
        if not replaced:
            yield package, entries
    for package in installed.values():
        if package.record.name not in from_conda and package.record.suffix == ".dist-info":
            yield package, package.files()


def _claims(recorded: Iterable[tuple[Package, list[RecordedFile]]]) -> Claims:
    claims: Claims = {}
    for package, entries in recorded:
        base = os.path.realpath(package.base)
        for file in entries:
            if not file.path.endswith((".pyc", "-info/RECORD")):  # Installers rewrite both.
                path = file.path if file.path.startswith("/") else f"{base}/{file.path}"
                claims.setdefault(os.path.normpath(path) if "./" in path else path, []).append(
                    (package, file)
                )
    return claims


def _faults(
    prefix: Path, claims: Claims, is_doubted: Callable[[os.stat_result, RecordedFile], bool]
) -> list[tuple[Package, str, str]]:
    """Returns the faulty files. A file with the right size is hashed only if `is_doubted` returns True."""
    faults: dict[str, str | None] = {}
    small: dict[str, list[str]] = {}
    large: dict[str, list[str]] = {}
    for path, owners in claims.items():
        try:
            state = os.stat(path)
        except OSError:
            # A dangling link is no fault: a package may link to a file of another that is not installed.
            faults[path] = None if os.path.islink(path) and not owners[0][1].sha256 else _MISSING
            continue
        matching = [claim for _, claim in owners if claim.size in (None, state.st_size)]
        if not matching:
            faults[path] = "has another size"
        elif is_doubted(state, matching[0]) and all(claim.sha256 for claim in matching):
            doubted = small if state.st_size < inventory.LARGE else large
            doubted[path] = [claim.sha256.rstrip("=") for claim in matching]
    with ThreadPoolExecutor() as pool:
        answers = pool.map(_compared, large, large.values())
        # Small files are hashed in this thread, which is quicker for them.
        faults |= {path: _compared(path, hashes) for path, hashes in small.items()}
        faults |= zip(large, answers, strict=True)
    base = os.path.realpath(prefix)
    return [
        (claims[path][0][0], os.path.relpath(path, base), fault) for path, fault in faults.items() if fault
    ]


def _compared(path: str, hashes: list[str]) -> str | None:
    try:
        digest = _sha256(path)
    except OSError:
        return "cannot be read"
    spellings = (digest.hex(), base64.urlsafe_b64encode(digest).decode().rstrip("="))
    return None if any(each in spellings for each in hashes) else "has other contents"
