"""mamba or micromamba, by subprocess."""

import json
import os
import re
import shutil
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import msgspec
from filelock import FileLock
from msgspec import Struct

from provisioner.core import sources, versions
from provisioner.core.errors import InstallFailed, SourceUnavailable, Unresolvable
from provisioner.core.failures import Failure, Kind
from provisioner.core.redact import redact
from provisioner.core.render import render
from provisioner.core.user_config import conda as condarc
from provisioner.tools import process
from provisioner.tools.conda.micromamba import bootstrap
from provisioner.tools.disk import disk_full

SUBDIRS = {"x86_64": "linux-64", "aarch64": "linux-aarch64"}
NETWORK_REMEDY = "Check the network and your conda configuration, or give --mirror conda-forge=URL."

_OLDEST = "2"  # Older releases were a layer over conda, and their JSON lacks the hashes.
_PYTHON = ("python", "python_abi")
_NETWORK = re.compile(
    r"Download error|Transfer finalized|not loaded|Could not load repodata|Failed to connect"
)
# mamba retries a broken download. It does not retry a failed DNS lookup, or a package that it has just
# unpacked and then finds invalid, as can happen while other commands use a new cache.
_TRANSIENT, _ATTEMPTS = re.compile(r"Could not resolve host|Cannot find a valid extracted directory"), 3
# If another mamba rewrites the cached index, libsolv says this, and mamba exits 0 without the hashes.
_TORN_INDEX = "mapping pread"
_STOCK = re.compile(
    r"Security Warning|If you see this message|in which case|If you continue to|issue tracker"
)
_FIXED = {
    "MAMBA_ALWAYS_SOFTLINK": "false",
    "MAMBA_ALLOW_SOFTLINKS": "false",
    "MAMBA_REGISTER_ENVS": "false",
    # Otherwise a file that was damaged in the package cache is installed with only a warning.
    "MAMBA_SAFETY_CHECKS": "enabled",
}


# micromamba turns an address under channel_alias back into a name, and when a mirror of `conda-forge`
# fails, it goes on to the public server.
_ONLY_THE_ADDRESS = {"MAMBA_CHANNEL_ALIAS": "file:///nonexistent"}


class CondaRecord(Struct, frozen=True):
    """A package as a channel describes it."""

    name: str
    version: str
    build: str
    subdir: str
    fn: str
    url: str = ""
    sha256: str = ""
    md5: str = ""
    size: int = 0
    timestamp: int = 0
    depends: tuple[str, ...] = ()

    @property
    def is_python(self) -> bool:
        return not self.needs.isdisjoint(_PYTHON) and self.name not in _PYTHON

    @property
    def needs(self) -> set[str]:
        return set(map(spec_name, self.depends)) - ({"pip"} if self.name == "python" else set())


class Platform(Struct, frozen=True):
    """The machine to solve for, in place of the one that the solver runs on."""

    arch: str
    glibc: str
    cuda: str | None = None


class Mamba:
    def __init__(
        self, cache: Path, mirrors: Mapping[str, str], users: Mapping[str, str] | None = None
    ) -> None:
        """`users` holds the mirrors that the user gave. If it is None, every channel counts as the user's."""
        self.cache, self._mirror, self._users = cache, mirrors.get(sources.CONDA_FORGE), users

    @cached_property
    def program(self) -> Path:
        if chosen := os.environ.get("PROVISION_MAMBA"):
            if not (found := shutil.which(chosen)):
                raise InstallFailed(
                    f"PROVISION_MAMBA is {chosen!r}, which is no program.", "Correct or unset it."
                )
            return Path(found)
        for name in ("micromamba", os.environ.get("MAMBA_EXE"), "mamba"):
            if name and (found := shutil.which(name)):
                version = re.search(r"\d+\.\d+", process.run([found, "--version"], timeout=60).stdout)
                if version and not versions.older(version[0], _OLDEST):
                    return Path(found)
        mirror = self._mirror if self._users is None else self._users.get(sources.CONDA_FORGE)
        return bootstrap(self.cache / "tools", mirror)

    @cached_property
    def _configuration(self) -> dict[str, Any]:
        keys = ("channel_alias", "custom_channels", "mirrored_channels")
        shown = self._json(["config", "list", *keys], self._environment(), "read its configuration")
        if "*****" not in json.dumps(shown):
            return shown
        # mamba hides passwords when it prints, so take them from its files.
        about = self._json(["info"], self._environment(), "read its configuration")
        return shown | condarc.read(about.get("populated config files", [])[::-1])

    def channel_url(self, channel: str) -> str:
        """Where the user's own conda configuration puts this channel."""
        if channel == sources.CONDA_FORGE and self._mirror:
            return self._mirror
        return condarc.url_of(channel, self._configuration) or channel

    def solve(self, specs: Sequence[str], channels: Sequence[str], platform: Platform) -> list[CondaRecord]:
        """Returns the packages in the order of installation."""
        env = self._environment(platform) | ({} if any("::" in spec for spec in specs) else _ONLY_THE_ADDRESS)
        with process.scratch() as folder:
            spec_file = folder / "environment.yml"
            spec_file.write_text(render("conda-spec.yml", specs=specs), encoding="utf-8")
            words = ["create", "--dry-run", "--yes", "--no-pin", "--prefix", f"{folder}/env"]
            words += ["--file", str(spec_file), *self._where(channels, platform)]
            answer = self._reading(words, env, "solve")
        records = msgspec.convert(answer.get("actions", {}).get("LINK", []), list[CondaRecord])
        # mamba adds the newest pip and setuptools to every Python. Drop them: the pip layer has those of the
        # date.
        needed = closure(map(spec_name, specs), records)
        return [record for record in records if record in needed]

    def search(self, names: Sequence[str], channels: Sequence[str], platform: Platform) -> list[CondaRecord]:
        words = ["search", *self._where(channels, platform), *names]
        answer = self._reading(words, self._environment(platform) | _ONLY_THE_ADDRESS, "search")
        return msgspec.convert(answer.get("result", {}).get("pkgs", []), list[CondaRecord])

    def install(self, prefix: Path, urls: Sequence[str], *, recheck: bool = False) -> None:
        """Installs exactly `urls`, each ending in `#hash`. `recheck` hashes the package cache's files."""
        env = self._environment() | ({"MAMBA_EXTRA_SAFETY_CHECKS": "true"} if recheck else {})
        env["CONDA_PKGS_DIRS"] = ",".join(map(str, self.caches_for(urls)))
        with self.turn(), process.scratch() as folder:
            explicit = folder / "explicit.txt"
            explicit.write_text(render("conda-explicit.txt", urls=urls), encoding="utf-8")
            # Do not add --quiet: mamba would then fail with no message.
            words: list[str | Path] = ["create", "--yes", "--prefix", prefix, "--file", explicit]
            for _ in range(_ATTEMPTS):
                done = process.run([self.program, *words], env=env, log_stdout=False)
                if done.ok or not _TRANSIENT.search(done.stderr):
                    break
        if not done.ok:
            raise _failure("install the conda packages", redact(done.stderr or done.stdout), done)

    @property
    def package_caches(self) -> list[Path]:
        return [Path(folder) for folder in self._environment()["CONDA_PKGS_DIRS"].split(",") if folder]

    def caches_for(self, urls: Sequence[str]) -> list[Path]:
        """Returns the package caches for these files.

        Downloads go to the first, and the others are only read.
        """
        apart = self.apart(urls)
        return [*([apart / "pkgs"] if apart else []), *self.package_caches]

    def apart(self, urls: Sequence[str]) -> Path | None:
        """The separate cache for these files, if some are from a project's channel or mirror."""
        if self._users is None:
            return None
        channels = {url.rsplit("/", 2)[0] for url in urls}
        for name in (sources.CONDA_FORGE, sources.NVIDIA):
            if channels:
                own = self._users.get(name) or condarc.url_of(name, self._configuration) or name
                # NVIDIA's labels lie below its address.
                channels = {
                    url for url in channels if url != own and not url.startswith(f"{own}/label/cuda-")
                }
        foreign = sorted(map(redact, channels))
        return self.cache / "conda" / sources.APART / sources.digest(*foreign) if foreign else None

    def turn(self) -> FileLock:
        """Returns a lock on the package cache. mamba's own locks let it use a package that another mamba has
        only half extracted.
        """
        return self._lock("provision.lock")

    def _lock(self, name: str) -> FileLock:
        (self.cache / "conda").mkdir(parents=True, exist_ok=True)
        return FileLock(self.cache / "conda" / name, mode=0o666)

    def _reading(self, words: Sequence[str | Path], env: Mapping[str, str], doing: str) -> dict[str, Any]:
        """Runs a command that reads the channels' index, and rewrites the cached one if that is old.

        It waits for an install only if it fails, perhaps on a half-written package.
        """
        with self._lock("provision-index.lock"):
            try:
                return self._json(words, env, doing)
            except (Unresolvable, SourceUnavailable):
                raise
            except InstallFailed:
                with self.turn():
                    return self._json(words, env, doing)

    def _where(self, channels: Sequence[str], platform: Platform) -> Iterator[str]:
        yield from ("--override-channels", "--platform", SUBDIRS[platform.arch])
        yield from (f"--channel={self.channel_url(channel)}" for channel in channels)

    def _environment(self, platform: Platform | None = None) -> dict[str, str]:
        inherited = process.environ_without("CONDA_PREFIX", "CONDA_SUBDIR", "LD_LIBRARY_PATH")
        env = {"CONDA_PKGS_DIRS": str(self.cache / "conda"), **inherited, **_FIXED}
        certificates = os.environ.get("SSL_CERT_FILE", "")
        # micromamba reads SSL_CERT_FILE, but mamba does not.
        ignored = certificates and self.program.name == "mamba" and "CONDA_SSL_VERIFY" not in env
        if ignored and "ssl_verify" not in condarc.read():
            env.setdefault("MAMBA_SSL_VERIFY", certificates)
        if platform:
            env |= {
                "CONDA_OVERRIDE_GLIBC": platform.glibc,
                "CONDA_OVERRIDE_CUDA": platform.cuda or "",
                # The login node's processor says nothing about the compute nodes'.
                "CONDA_OVERRIDE_ARCHSPEC": platform.arch,
            }
        return env

    def _json(self, words: Sequence[str | Path], env: Mapping[str, str], doing: str) -> dict[str, Any]:
        done = process.run([self.program, *words, "--json"], env=env, log_stdout=False)
        try:
            answer: dict[str, Any] = json.loads(done.stdout)
        except ValueError:
            raise _failure(doing, redact(done.stderr + done.stdout), done) from None
        if not done.ok or _TORN_INDEX in done.stderr:
            said = [line["message"] for line in answer.get("log_history", []) if line["level"] != "warning"]
            raise _failure(doing, redact("\n".join([*said, done.stderr])), done)
        return answer


def closure(names: Iterable[str], records: Sequence[CondaRecord]) -> list[CondaRecord]:
    by_name = {record.name: record for record in records}
    found: dict[str, CondaRecord] = {}
    pending = list(names)
    while pending:
        if (name := pending.pop()) in by_name and name not in found:
            found[name] = by_name[name]
            pending += found[name].needs
    return list(found.values())


def spec_name(spec: str) -> str:
    return re.split(r"[ <>=!~\[]", spec.rpartition("::")[2], maxsplit=1)[0].lower()


def _failure(doing: str, said: str, done: process.Completed) -> InstallFailed:
    if full := disk_full(said):
        return full
    lines = [line for line in dict.fromkeys(said.splitlines()) if line.strip() and not _STOCK.search(line)]
    detail = "\n".join(lines[:14]) or f"It {done.ending()}."
    if "Could not solve" in said and not _NETWORK.search(said):
        failure = Failure(Kind.CONDA_CONFLICT, packages=tuple(dict.fromkeys(re.findall(r"[\w.-]+", detail))))
        remedy = "Loosen a pin, or drop it with --without."
        return Unresolvable(f"The conda packages do not solve:\n{detail}", remedy, failure=failure)
    if _NETWORK.search(said):
        return SourceUnavailable(f"A conda channel did not deliver:\n{detail}", NETWORK_REMEDY)
    return InstallFailed(f"mamba could not {doing}:\n{detail}", "Mend that, and run the command again.")
