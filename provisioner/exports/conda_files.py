"""Both layers as a conda-lock.yml, and as an environment.yml."""

import re
from collections.abc import Iterator, Sequence

from msgspec import Struct
from rattler import Version, VersionSpec

from provisioner.core import sources, versions
from provisioner.core.causes import Cause
from provisioner.core.errors import SourceUnavailable
from provisioner.core.findings import Finding, info, warning
from provisioner.core.render import render
from provisioner.envs.activation import Activation
from provisioner.exports import limits
from provisioner.exports.model import Document, Source
from provisioner.exports.pip_files import pip_lines
from provisioner.lock.model import CondaPackage
from provisioner.tools.conda.mamba import SUBDIRS, CondaRecord

_MICROMAMBA_READS = re.compile(r"git\+https://.*|(?!git\+).*(\.whl|/[^/]+-[^/]+\.tar\.gz(#.*)?)")


class _Entry(Struct, frozen=True):
    manager: str
    name: str
    version: str
    url: str
    hashes: dict[str, str]
    dependencies: dict[str, str] = {}
    repository: str = ""


def conda_lock(source: Source, activation: Activation, script: str | None) -> Document:
    """`script` is the name of the file that is written beside it to add the activation, if one is needed."""
    packages = list(source.stack.conda)
    records = source.addresses.conda_records(sorted({"pip", *(package.name for package in packages)}))
    notes = _notes(source, activation, script, expands=False)
    if source.stack.pip and all(package.name != "pip" for package in packages):
        packages.append(_installer(source, records))
        message = f"conda's pip {packages[-1].version} is added, to install the pip layer."
        notes.append(info(Cause.CHANGED, message))
    urls, listed = source.addresses.conda(packages), {record.fn: record for record in records}
    names = {package.name for package in packages}
    conda = (_conda_entry(p, url, listed.get(p.file), names) for p, url in zip(packages, urls, strict=True))
    pip = list(_pip_entries(source))
    if odd := ", ".join(entry.name for entry in pip if not _MICROMAMBA_READS.fullmatch(entry.url)):
        message = f"micromamba cannot read this file, because of the kind of URL that {odd} has."
        notes.append(warning(limits.CAUSE, message, "Use `conda-lock install`, or --format environment."))
    text = render(
        "export-conda-lock.yml",
        source=source,
        notes=notes,
        platform=SUBDIRS[source.stack.entry.plan.hosts[0].arch],
        channels=_channels(urls),
        entries=[*conda, *pip],
    )
    return Document(text, tuple(notes))


def environment(source: Source, activation: Activation, script: str | None) -> Document:
    """An environment.yml. Its variables cannot refer to the prefix, so `script` sets the ones that do."""
    packages = source.stack.conda
    notes, variables = _notes(source, activation, script), limits.shareable(activation)[0].variables
    text = render(
        "export-environment.yml",
        source=source,
        notes=notes,
        channels=_channels(source.addresses.conda(packages)),
        needs_pip=source.stack.pip and all(package.name != "pip" for package in packages),
        lines=pip_lines(source),
        variables=[pair for pair in variables if str(activation.prefix) not in pair[1]],
    )
    return Document(text, tuple(notes))


def _notes(
    source: Source, activation: Activation, script: str | None, *, expands: bool = True
) -> list[Finding]:
    notes = [*limits.shareable(activation)[1], *limits.of_packages(source, expands=expands)]
    if script:
        remedy = f"Pass {script} on with it, and run that once with the new environment's Python."
        notes.append(warning(limits.CAUSE, "This file alone does not hold the whole activation.", remedy))
    return notes


def _channels(urls: Sequence[str]) -> list[str]:
    """The channels of these URLs, NVIDIA's first.

    Under a strict channel priority, conda-forge's CUDA 12 would otherwise hide NVIDIA's packages.
    """
    channels = dict.fromkeys(url.rsplit("/", 2)[0] for url in urls)
    return sorted(channels, key=lambda channel: "/label/cuda-" not in channel)


def _conda_entry(package: CondaPackage, url: str, record: CondaRecord | None, names: set[str]) -> _Entry:
    """The entry lists dependencies because installers sort by them. A noarch package must follow Python."""
    specs = record.depends if record else ("python",) if package.subdir == "noarch" else ()
    needs = {name: bound or "*" for name, bound in map(_split, specs) if name in names}
    if package.name == "python":
        needs.pop("pip", None)
    hashes = {"md5": package.md5 or (record.md5 if record else ""), "sha256": package.sha256}
    if not hashes["md5"]:
        raise SourceUnavailable(
            f"conda-lock needs an MD5 hash of {package.file}, and neither the lock nor its channel has one.",
            "Use --format environment.",
        )
    return _Entry("conda", package.name, package.version, url, {k: v for k, v in hashes.items() if v}, needs)


def _installer(source: Source, records: Sequence[CondaRecord]) -> CondaPackage:
    """The locked release of pip if conda-forge has it for this Python, else the newest that it has."""
    locked = source.stack.versions

    def fits(record: CondaRecord) -> bool:
        bound = dict(map(_split, record.depends)).get("python") or "*"
        return VersionSpec(bound.split()[0]).matches(Version(locked["python"]))

    usable = [record for record in records if record.name == "pip" and fits(record)]
    if not usable:
        raise SourceUnavailable(
            f"conda-forge lists no pip for Python {locked['python']}.", "Give --mirror conda-forge=URL."
        )
    pip = max(
        usable, key=lambda r: (r.version == locked.get("pip"), versions.numbers(r.version), r.timestamp)
    )
    return CondaPackage(
        source=sources.CONDA_FORGE, subdir=pip.subdir, file=pip.fn, sha256=pip.sha256, md5=pip.md5
    )


def _pip_entries(source: Source) -> Iterator[_Entry]:
    for package, url in zip(source.stack.pip, source.addresses.pip_files(source.stack.pip), strict=True):
        # conda-lock and micromamba append `#sha256=...`, which would become part of a `#subdirectory=...`.
        open_ended = f"{url}&" if "#" in url else url
        # Both tools want a hash even for a git repository. conda-lock itself writes the commit there.
        digest = package.sha256 or url.partition("#")[0].rpartition("@")[2]
        version, repository = package.version or "0", "" if package.sha256 else url
        yield _Entry("pip", package.name, version, open_ended, {"sha256": digest}, {}, repository)


def _split(spec: str) -> tuple[str, str]:
    name = re.split(r"[ <>=!~\[]", spec, maxsplit=1)[0]
    return name, spec[len(name) :].strip()
