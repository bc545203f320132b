"""Where packages may come from."""

import hashlib
import os

from msgspec import Struct

PYPI = "pypi"
CONDA_FORGE = "conda-forge"
PROJECT = "project"
EXTENSIONS = "extensions"
NVIDIA = "nvidia"
ALL = (PYPI, CONDA_FORGE, "jax-releases", "pytorch", EXTENSIONS, PROJECT)
"""The sources that are allowed unless the user says otherwise."""
KNOWN = (*ALL, NVIDIA)
APART = "provision-projects"
"""The folder of a package cache that holds downloads from projects' own sources.

Each set of such sources has a separate cache in it.
"""


class Sources(Struct, frozen=True):
    allowed: tuple[str, ...] = ALL
    mirrors: dict[str, str] = {}
    of_project: tuple[str, ...] = ()
    """The sources whose mirror the project gave, and not the user."""

    @property
    def users_mirrors(self) -> dict[str, str]:
        return {name: url for name, url in self.mirrors.items() if name not in self.of_project}


def is_under(url: str, base: str) -> bool:
    return f"{url}/".startswith(f"{base.rstrip('/')}/")


def digest(*addresses: str) -> str:
    """A name for the part of a cache that these addresses filled."""
    return hashlib.sha256(os.fsencode("\n".join(addresses))).hexdigest()[:24]


def channel_name(channel: str) -> str:
    """What a lock calls a conda channel: the last part of its name or address."""
    return channel.rstrip("/").rpartition("/")[2]


def nvidia_channel(label: str) -> str:
    """NVIDIA gives each CUDA release a label, which holds that release's packages and no others."""
    return f"{NVIDIA}/label/{label}"
