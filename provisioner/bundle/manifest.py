"""A bundle's list of its contents, and where each kind of file lies in it."""

import re
import urllib.parse
from pathlib import Path
from typing import Annotated

import msgspec
from msgspec import Meta, Struct

from provisioner.core import files, sources
from provisioner.core.causes import Cause
from provisioner.core.errors import BadInput
from provisioner.lock.model import CondaPackage, PipPackage

FORMAT = 1
MANIFEST = "bundle.json"
MICROMAMBA = "bin/micromamba"
LOCK, CONDA, WHEELS = "lock", "conda", "wheels"
REMEDY = "Copy it again, or make it again with `provision bundle`."

_PART = r"\w[\w.+!=-]{0,254}"


class Member(Struct, frozen=True):
    sha256: Annotated[str, Meta(pattern="^[0-9a-f]{64}$")]
    size: Annotated[int, Meta(ge=0)]


class BundledStack(Struct, frozen=True):
    built: dict[str, Annotated[str, Meta(pattern=r"/[^/-]+-[^/]+\.whl$")]] = {}
    """The wheel of each package that the lock takes from source, by the package's name."""
    build_tools: dict[str, tuple[str, ...]] = {}
    """What the project's own packages need in order to build, and do not declare."""


class BundleManifest(Struct, frozen=True, kw_only=True):
    format: Annotated[int, Meta(ge=1)]
    arch: str
    stacks: dict[str, BundledStack]
    """The keys are the stacks' folders in the lock."""
    members: dict[str, Member]


def is_safe(name: str) -> bool:
    """Whether `name` is a plain relative path, which stays inside any folder."""
    return re.fullmatch(rf"{_PART}(/{_PART}){{0,3}}", name, re.ASCII) is not None


def conda_member(package: CondaPackage) -> str:
    return f"{CONDA}/{package.channel or sources.CONDA_FORGE}/{package.subdir}/{package.file}"


def wheel_member(package: PipPackage) -> str:
    return f"{WHEELS}/{urllib.parse.unquote(package.file)}"


def built_folder(stack: str) -> str:
    return f"built/{stack}"


def tools_folder(stack: str) -> str:
    return f"build-tools/{stack}"


def encode(manifest: BundleManifest) -> bytes:
    return msgspec.json.format(msgspec.json.encode(manifest)) + b"\n"


def decode(data: bytes, bundle: Path) -> BundleManifest:
    try:
        document = msgspec.json.decode(files.decode(data))
    except (msgspec.DecodeError, RecursionError) as failure:
        raise damaged(bundle, f"its {MANIFEST} is not JSON ({failure})") from failure
    return files.convert_versioned(document, BundleManifest, FORMAT, bundle, REMEDY)


def damaged(bundle: Path, why: str) -> BadInput:
    return BadInput(f"{bundle} is damaged: {why}.", REMEDY, cause=Cause.FILES_DAMAGED)
