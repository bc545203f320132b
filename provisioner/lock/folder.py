"""Reads and writes a lock's folder."""

import contextlib
import re
import shutil
from collections.abc import Iterator
from pathlib import Path

import msgspec
from msgspec.structs import replace

from provisioner.core import files, sources, versions
from provisioner.core.errors import BadInput
from provisioner.core.names import is_name
from provisioner.core.render import render
from provisioner.lock.model import FORMAT, CondaPackage, Lock, LockedStack, Manifest, PipPackage, StackEntry
from provisioner.lock.reasons import shareable
from provisioner.lock.variables import as_stored
from provisioner.target.values import checked_host

MANIFEST = "lock.toml"
_CONDA, _HASHED, _GIT = "conda.toml", "requirements.txt", "requirements-git.txt"
_NEXT, _SCRATCH = ".provision-next", ".provision-scratch"
_REMEDY = "Restore it from version control, or lock the project again, which replaces it."

_PIP_LINE = re.compile(
    r"(?P<name>[a-z0-9][a-z0-9-]*)(?:==(?P<pinned>[\w.!+-]+)| @ (?P<url>\w[^\s]+))"
    r"(?: --hash=sha256:(?P<sha256>[0-9a-f]{64}))?"
    r"\s+#(?P<notes>(?:\s+\w+=\S+)+)"
)


def exists(folder: Path) -> bool:
    return (_whole(folder) / MANIFEST).exists()


def write_lock(folder: Path, lock: Lock) -> None:
    """Replaces the lock in `folder` all at once, follows no link in it, and touches nothing else there.

    The new lock first appears whole in a subfolder, which readers prefer until the files have been replaced.
    """
    texts = _texts(lock)
    folder.mkdir(parents=True, exist_ok=True)
    if _whole(folder) != folder:
        _put_in_place(folder, _texts(read_lock(folder)))  # Finish an earlier write that was killed.
    for leftover in (folder / _NEXT, folder / _SCRATCH):
        _delete(leftover)
    for name, text in texts.items():
        files.write_text(folder / _SCRATCH / name, text)
    (folder / _SCRATCH).rename(folder / _NEXT)
    _put_in_place(folder, texts)


def read_lock(folder: Path) -> Lock:
    folder = _whole(folder.parent if folder.name == MANIFEST else folder)
    if not exists(folder):
        raise BadInput(
            f"{folder} is not a lock: it has no {MANIFEST}.", "Give the folder that `provision lock` wrote."
        )
    manifest = read_manifest(folder)
    stacks = tuple(_stack(folder, shareable(entry)) for entry in manifest.stacks)
    return Lock(
        digest=manifest.digest,
        inputs=manifest.inputs,
        documented=manifest.documented,
        files=manifest.files,
        overrides=manifest.overrides,
        stacks=stacks,
    )


def read_manifest(folder: Path) -> Manifest:
    path = _whole(folder) / MANIFEST
    manifest = files.read_versioned(path, Manifest, FORMAT, _REMEDY)
    if not manifest.stacks:
        raise BadInput(f"{path} lists no stack.", _REMEDY)
    for entry in manifest.stacks:
        if not is_name(entry.folder) or not entry.plan.hosts:
            raise BadInput(f"{path} has a stack with no valid folder or no host.", _REMEDY)
        for host in entry.plan.hosts:
            checked_host(host)
        if not _has_valid_versions(entry):
            raise BadInput(f"{path} has a malformed version in {entry.folder}.", _REMEDY)
        if not all(re.fullmatch(r"(\w[\w.+-]*(/|$))*", pin.page) for pin in entry.pins):
            raise BadInput(f"{path} has a malformed page in {entry.folder}.", _REMEDY)
        if not all(amendment.is_well_formed for amendment in entry.amendments):
            raise BadInput(f"{path} has a malformed amendment in {entry.folder}.", _REMEDY)
    return manifest


def is_later_format(folder: Path) -> bool:
    try:
        found = files.read_toml(_whole(folder) / MANIFEST).get("format")
    except BadInput:
        return False
    return isinstance(found, int) and found > FORMAT


def _whole(folder: Path) -> Path:
    following = folder / _NEXT
    return following if (following / MANIFEST).exists() and not following.is_symlink() else folder


def _texts(lock: Lock) -> dict[str, str]:
    texts = {}
    for stack in lock.stacks:
        rows = [files.inline_toml(package) for package in stack.conda]
        texts[f"{stack.entry.folder}/{_CONDA}"] = render("lock-conda.toml", rows=rows)
        for name, git in ((_HASHED, False), (_GIT, True)):
            packages = [package for package in stack.pip if package.url.startswith("git+") == git]
            if packages or not git:
                texts[f"{stack.entry.folder}/{name}"] = render(
                    "lock-requirements.txt", packages=packages, git=git
                )
    manifest = Manifest(
        format=FORMAT,
        digest=lock.digest,
        inputs=lock.inputs,
        documented=lock.documented,
        files=lock.files,
        overrides=as_stored(lock.overrides),
        stacks=tuple(stack.entry for stack in lock.stacks),
    )
    return texts | {MANIFEST: render("lock-manifest.toml", body=files.to_toml(manifest))}


def _put_in_place(folder: Path, texts: dict[str, str]) -> None:
    old = [
        path.parent
        for path in folder.glob(f"*/{_CONDA}")
        if (folder / MANIFEST).exists() and not path.parent.is_symlink()
    ]
    for name, text in texts.items():
        if (inner := (folder / name).parent) != folder and inner.is_symlink():
            inner.unlink()
        files.write_text(folder / name, text)
    for stack in old:
        for name in (name for name in (_CONDA, _HASHED, _GIT) if f"{stack.name}/{name}" not in texts):
            (stack / name).unlink(missing_ok=True)
        with contextlib.suppress(OSError):
            stack.rmdir()
    _delete(folder / _SCRATCH)
    (folder / _NEXT).rename(folder / _SCRATCH)
    _delete(folder / _SCRATCH)


def _delete(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    path.unlink(missing_ok=True)


def _stack(folder: Path, entry: StackEntry) -> LockedStack:
    path = folder / entry.folder / _CONDA
    conda = files.convert(
        files.read_toml(path, _REMEDY).get("packages"), tuple[CondaPackage, ...], path, _REMEDY
    )
    for package in conda:
        location = re.fullmatch(
            r"[\w-]+/\w[\w.+!-]*-[\w.+!]+-[\w.+]+\.(conda|tar\.bz2)", f"{package.subdir}/{package.file}"
        )
        hashed = re.fullmatch(r"[0-9a-f]{64}|[0-9a-f]{32}", package.sha256 or package.md5)
        labels = (sources.PROJECT, sources.NVIDIA) if package.channel else (sources.CONDA_FORGE,)
        if not location or not hashed or package.source not in labels or "/" in package.channel:
            raise BadInput(f"{path}: the entry for {package.file!r} is malformed.", _REMEDY)
    pip = list(_pip_packages(path.with_name(_HASHED)))
    if path.with_name(_GIT).exists():
        pip += _pip_packages(path.with_name(_GIT))
    stack = LockedStack(entry, conda, tuple(sorted(pip, key=lambda package: package.name)))
    if (len(conda), len(pip)) != (entry.conda_count, entry.pip_count):
        raise BadInput(f"{path.parent} does not list as many packages as {MANIFEST} says.", _REMEDY)
    return stack


def _has_valid_versions(entry: StackEntry) -> bool:
    stack = entry.stack
    stated = [entry.glibc, entry.plan.python, entry.plan.cuda, *stack.packages.values()]
    stated += [value for f in stack.frameworks for value in (f.cuda, f.cudnn, f.ceiling, f.glibc)]
    stated += [value for component in stack.components for value in (component.version, component.cuda)]
    try:
        for specifier in (*(need.specifier for need in stack.needs), *(f.toolkits for f in stack.frameworks)):
            versions.overlap(specifier)
    except ValueError:
        return False
    return all(value is None or versions.numbers(value) for value in stated)


def _pip_packages(path: Path) -> Iterator[PipPackage]:
    for number, line in enumerate(files.read_text(path).splitlines(), 1):
        if not line.strip() or line.lstrip().startswith("#"):
            continue
        found = _PIP_LINE.fullmatch(line.strip())
        notes = dict(note.split("=", 1) for note in found["notes"].split()) if found else {}
        if (
            not found
            or notes.get("source") not in sources.KNOWN
            or not (found["sha256"] or path.name == _GIT)
        ):
            raise BadInput(f"{path}:{number} is not a locked requirement.", _REMEDY)
        if found["url"] and notes["source"] != sources.PROJECT:
            raise BadInput(f"{path}:{number} takes a URL for the source `{notes['source']}`.", _REMEDY)
        values = {"name": found["name"], "version": found["pinned"] or "", "sha256": found["sha256"] or ""}
        try:
            package = msgspec.convert(
                notes
                | {key: value for key, value in values.items() if value or key not in notes}
                | {"url": found["url"] or ""},
                PipPackage,
                strict=False,
            )
        except msgspec.ValidationError as failure:
            raise BadInput(f"{path}:{number} is malformed: {failure}.", _REMEDY) from failure
        yield replace(package, name=versions.canonical(package.name))
