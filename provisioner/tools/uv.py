"""uv, by subprocess: resolves and installs the pip layer."""

import contextlib
import datetime
import os
import re
import shlex
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property, partial
from pathlib import Path
from typing import TypeVar
from urllib.parse import unquote

import uv
from msgspec import Struct
from msgspec.structs import replace

from provisioner.core import files, sources, versions
from provisioner.core.causes import Cause
from provisioner.core.errors import InstallFailed, SourceUnavailable, Unresolvable
from provisioner.core.failures import Failure, Kind
from provisioner.core.findings import Finding, listed, warning
from provisioner.core.redact import redact
from provisioner.core.render import render
from provisioner.core.user_config.indexes import ExtraIndex, default_index
from provisioner.core.user_config.pip import pip_setting
from provisioner.tools import index, private_index, process, pylock, wheels
from provisioner.tools.disk import disk_full
from provisioner.tools.private_index import Offered
from provisioner.tools.private_packages import PrivatePackages, names_in, sorted_out
from provisioner.tools.pylock import Resolved

T = TypeVar("T")

# The user's settings for cache, network and login are passed on. Settings that would change the packages are
# not.
_HONOURED = re.compile(
    r"UV_(CACHE_DIR|CONCURRENT_\w+|HTTP_\w+|NATIVE_TLS|SYSTEM_CERTS|INSECURE_HOST|KEYRING_PROVIDER|OFFLINE"
    r"|INDEX_\w+_(USERNAME|PASSWORD)|GIT_LFS)"
)
# RUST_LOG is set because only uv's log shows when it downloads a whole wheel to read the metadata.
_FIXED = {"UV_PYTHON_DOWNLOADS": "never", "UV_NO_WRAP": "1", "RUST_LOG": "uv_client::registry_client=warn"}
# A file on PyPI never changes, but many mirrors do not say so. uv would then build each sdist at every call.
_FILES_STAY = "max-age=86400"
_INVALID = re.compile(r"`([\w.-]+)` \(v(\S+)\) (?:could not be parsed|was invalid:\s+The metadata at)")
# The backend lacks the hook, or setuptools cannot put a library that has its own name beside the sources.
_NOT_EDITABLE = re.compile(r"has no attribute 'build_editable'|can't copy '[^'\n]*\.build-lib/")
_OTHER_NAME = re.compile(r"Package metadata name `([\w.-]+)` does not match")
_NETWORK = re.compile(
    r"Request failed after|error sending request|Failed to fetch|Failed to read `--find-links`|HTTP status"
    r"|Git operation failed|network was disabled|could not be queried|error decoding response body|timed out"
    r"|Unsupported `Content-Type`|Received some unexpected|Failed to extract archive"
)
_ALL_YANKED = r"([\w.-]+)>=?[\w.]+ was yanked|all versions of ([\w.-]+) were yanked"
"""Of the releases up to the date. A later one may stand."""
_LATE = (
    r"`([\w.-]+)` was filtered by `exclude-newer[^\n]*?(?:is v\S+, pub|version, v\S+, was pub)"
    r"|\b([\w.-]+)(?:[\[{][^\]}]*[\]}])?>\S+ (?:was|were) published after the exclude newer time"
)
_UNDATED = re.compile(r"`?([\w.-]+?)-\d\S* is missing an upload date")
_UNOFFERED = re.compile(
    r"([\w.-]+) was not found|no versions? of ([\w.-]+)|\bonly ([\w.-]+)\S* is available"
    r"|following versions of ([\w.-]+)"
)
# Scratch file systems purge old files, and uv does not notice until it reads them.
_CACHE_HOLE = re.compile(r"/(archive|files)-v\d+/.*No such file")
_MISSING_IN_BUILD = re.compile(
    r"No module named '?(\w+)|DistributionNotFound: The '(\w+)"
    r"|(?:Unable to|Could not|Cannot|Failed to) import (\w+)|Error: (\w+) is required"
)
"""A setup.py may catch the ImportError, and say it in its own words."""
_MISSING_PROGRAM = re.compile(
    r"(?:command|unable to execute|No such file or directory:) '(\w+)'(?= failed: No such|: No such|$)"
    r"|(\w+): (?:command )?not found|(\w+) must be installed",
    re.MULTILINE,
)
# The glibc releases for which uv has a --python-platform.
_MANYLINUX = (17, 28, *range(31, 41))


class BuildFailed(Unresolvable):
    """A source distribution did not build."""

    default_cause = Cause.INSTALL_FAILED

    def __init__(self, package: str, version: str, said: str) -> None:
        lines = [
            line for line in said.splitlines() if line.strip() and not line.startswith("hint: Build fail")
        ]
        subject = f"{package} {version}" if package else "A package in the project's folder"
        local = not package or version.startswith("file:")
        first = "Correct its packaging"
        if not local and "://" not in version:
            first = f"Try another release with --with {shlex.quote(f'{package}!={version}')}"
        if local and re.search("Permission denied|Read-only file system", said):
            first = "Its build writes in its folder, so use a copy of the project that you can write"
        super().__init__(
            f"{subject} does not build:\n" + "\n".join(lines[-12:]),
            f"{first}, or leave it out with --without {package}." if package else f"{first}.",
            failure=Failure(
                Kind.BUILD,
                packages=(package,) if package else (),
                versions={package: version},
                name="build_editable" if _NOT_EDITABLE.search(said) else "",
                real_name=versions.canonical(own[1]) if (own := _OTHER_NAME.search(said)) else "",
                absent=_conflict(said.partition("[std")[0]).absent,
                modules=tuple("".join(found) for found in _MISSING_IN_BUILD.findall(said)),
                programs=tuple("".join(found).lower() for found in _MISSING_PROGRAM.findall(said)),
            ),
        )


class BuiltWheel(Struct, frozen=True):
    path: Path
    sha256: str
    source_sha256: str


class Where(Struct, frozen=True, kw_only=True):
    """The settings that both resolving and installing need."""

    python: Path
    as_of: datetime.date
    undated: tuple[str, ...] = ()
    """Packages that the date does not limit."""
    cutoffs: dict[str, datetime.date] = {}
    find_links: tuple[str, ...] = ()
    indexes: tuple[str, ...] = ()
    build_tools: dict[str, tuple[str, ...]] = {}
    """What to add to the build environment of each package."""
    build_variables: dict[str, dict[str, str]] = {}
    python_path: str = ""
    """The PYTHONPATH of builds. The user's own is never passed on."""
    setup_flags: tuple[str, ...] = ()
    """What to put on the command line of a setup.py."""
    metadata: dict[str, tuple[str, tuple[str, ...]]] = {}
    """The version and requirements of each package whose build fails to report them."""
    wheels: dict[str, BuiltWheel] = {}
    """Wheels to install in place of the source distributions that they were built from."""
    lifted: tuple[str, ...] = ()
    """The packages that resolve only if files without an upload time are taken."""
    only_wheels: tuple[str, ...] = ()
    cached: bool = False
    """True if the cache should hold every file. The index is then contacted only if one is missing."""


class Question(Struct, frozen=True, kw_only=True):
    requirements: tuple[str, ...]
    constraints: tuple[str, ...] = ()
    overrides: tuple[str, ...] = ()
    excludes: tuple[str, ...] = ()
    preferences: dict[str, str] = {}
    """Versions to keep where they fit."""
    supplied: tuple[str, ...] = ()
    """The packages that the conda layer installs. They are never taken from an index."""
    dependencies: bool = True
    python: str
    arch: str
    glibc: str


class Trust(Struct, frozen=True, kw_only=True):
    """Tells the sources that the user configured from those that a project names."""

    extras: tuple[ExtraIndex, ...] = ()
    is_exempt: Callable[[str], bool] = lambda name: False
    """Whether the plan chooses this package's files. If so, they never come from an extra index."""
    is_users: Callable[[str], bool] = lambda url: True
    """Whether an index or a find-links page comes from the user's own configuration."""
    project_mirrors: dict[str, str] = {}


class Uv:
    def __init__(self, cache: Path, mirrors: Mapping[str, str], trust: Trust | None = None) -> None:
        self.cache, self._mirror, self._trust = cache, mirrors.get(sources.PYPI), trust or Trust()
        self._met: set[str] = set()
        """The private package names found by earlier resolutions."""
        self._dateless = False
        """True if PyPI's mirror gives no upload times at all."""
        self._unlimited: set[str] = set()
        self._passed_over: set[str] = set()

    @property
    def notes(self) -> list[Finding]:
        """Warnings about packages that could not be limited to the date.

        They contain no address, so they can be stored in a lock.
        """
        if self._dateless:
            message = "The index for `pypi` gives no upload times, so the date cannot be kept."
            return [warning(Cause.PROJECT_DATE, message, "Give one that does with --mirror pypi=URL.")]
        effects = {
            "the date cannot be kept for them": self._unlimited,
            "dated files from another were taken": self._passed_over - self._unlimited,
        }
        return [
            warning(
                Cause.PROJECT_DATE,
                f"A source gives no upload times for {listed(sorted(names))}, so {effect}.",
                "To choose a release yourself, give --with NAME==VERSION.",
            )
            for effect, names in effects.items()
            if names
        ]

    @cached_property
    def program(self) -> str:
        return uv.find_uv_bin()

    @property
    def index_url(self) -> str:
        """PyPI's address: the mirror, else what the user told uv or pip, else uv's own default."""
        return self._trust.project_mirrors.get(sources.PYPI) or self._indexes[0]

    @cached_property
    def private(self) -> PrivatePackages:
        extras = self._indexes[1] if self._trust.extras else ()
        verdicts = self.cache / "uv" / "provision-copies"
        return PrivatePackages(
            extras, lambda: self.index_url, lambda: self._public, verdicts, self._trust.is_exempt
        )

    @cached_property
    def _indexes(self) -> tuple[str, list[ExtraIndex]]:
        """The user's public index, and the user's extra indexes."""
        mirror = None if sources.PYPI in self._trust.project_mirrors else self._mirror
        return sorted_out(mirror or default_index() or self._stock_index(), self._trust.extras)

    @cached_property
    def _public(self) -> str:
        """The index that decides which names are public.

        It is the user's own, and a project's mirror only if the user's cannot be reached.
        """
        with contextlib.suppress(SourceUnavailable):
            if self._indexes[0] != self.index_url and index.files(self._indexes[0], "pip"):
                return self._indexes[0]
        return self.index_url

    def _stock_index(self) -> str:
        words = [self.program, "pip", "compile", os.devnull, "--emit-index-url", "--no-header", "--quiet"]
        env = {**os.environ, **_FIXED, "UV_PYTHON": str(_own_python())}
        # With a cache, uv does not have to start that Python. But another user's cache may be read-only.
        cache = self.cache / "uv"
        words.append(f"--cache-dir={cache}" if os.access(cache, os.W_OK) else "--no-cache")
        done = process.run(words, env=env, cwd=Path("/"), log_stdout=False)
        if not (found := re.search(r"^--index-url (\S+)", done.stdout, re.MULTILINE)):
            raise disk_full(done.stderr) or InstallFailed(
                f"uv cannot tell its index:\n{done.tail()}", "Correct your uv configuration."
            )
        return found[1]

    def resolve(self, question: Question, where: Where) -> dict[str, Resolved]:
        def ask(offered: Offered) -> tuple[dict[str, Resolved], set[str]]:
            with process.scratch() as folder:
                output = folder / "pylock.toml"
                if question.preferences:
                    output.write_text(pylock.preferences(question.preferences), encoding="utf-8")
                words = [*_compile(question, output), "--generate-hashes"]
                undated = self._run(words, where, folder, offered=offered)
                tags = wheels.tags(question.python, question.arch, _glibc(question))
                return pylock.read(output, tags), undated

        offered = self.offered(question, where)
        while True:
            (answer, undated), offered = self._privately(ask, offered, question.supplied)
            indexed = {name for name, p in answer.items() if not (p.direct or p.path)}
            if not (more := self._offer(indexed - offered.keys(), question.supplied)):
                break
            offered = {**offered, **more}
        self._met |= offered.keys()
        answer |= {
            name: private_index.checked(answer[name], offered[name]) for name in indexed & offered.keys()
        }
        lines = map(versions.split, (*question.requirements, *question.constraints))
        fixed = {*where.undated, *offered, *(name for name, specifier in lines if versions.exact(specifier))}
        free = {name for name, p in answer.items() if name not in fixed and not p.direct and not p.path}
        self._unlimited |= {name for name in free if name in where.lifted or not answer[name].uploaded}
        self._passed_over |= undated & free
        return answer

    def users(self, question: Question, where: Where) -> dict[str, list[str]]:
        """For each package of the answer, the packages that depend on it directly."""
        with process.scratch() as folder:
            output = folder / "annotated.txt"
            self._run(
                [*_compile(question, output), "--annotation-style=line"],
                where,
                folder,
                offered=self.offered(question, where),
            )
            found = re.findall(r"^([\w.-]+)\b.*# via (.*)$", output.read_text(encoding="utf-8"), re.MULTILINE)
        return {
            name: [user for user in users.split(", ") if not user.startswith("-")] for name, users in found
        }

    def offered(self, question: Question, where: Where) -> Offered:
        """Returns the files of the private packages that are known before the resolver runs."""
        lines = (*question.requirements, *question.overrides, *_build_tools(where))
        return self._offer({*private_index.named_by(lines), *self._met}, question.supplied)

    def against_public(self, offered: Offered, where: Where) -> list[str]:
        """Returns constraints that exclude the public releases of those private packages."""
        return list(private_index.constraints(offered, (self.index_url, *where.indexes), where.find_links))

    def apart(self, where: Where) -> Path | None:
        """Returns a separate cache for builds if a project's own source may supply the build tools.

        Downloads are safe to share, because uv files each under its index's address. But uv files a built
        wheel under the address of its source distribution, where every other project would find it.
        """
        places = (*where.indexes, *where.find_links)
        foreign = [
            *self._trust.project_mirrors.values(),
            *(url for url in places if not self._trust.is_users(url)),
        ]
        foreign += [str(where.python)] if sources.APART in where.python.parts else []
        key = sources.digest(*sorted(map(redact, foreign)))
        return self.cache / "uv" / sources.APART / key if foreign else None

    def install(
        self, lines: Sequence[str], where: Where, *options: str, env: Mapping[str, str] | None = None
    ) -> None:
        """Installs exactly these requirements, and none of their dependencies."""
        # A hash already identifies its file, so only the other lines and the build tools may be private.
        unsure = (line.partition(" @ ")[0] if "--hash" in line else line for line in lines if _is_open(line))
        names = () if "--no-build" in options else private_index.named_by((*unsure, *_build_tools(where)))
        self._privately(partial(self._install, lines, where, options, env), self._offer(names))

    def _install(
        self,
        lines: Sequence[str],
        where: Where,
        options: Sequence[str],
        env: Mapping[str, str] | None,
        offered: Offered,
    ) -> None:
        options = options if "--link-mode" in options else ("--link-mode", "hardlink", *options)
        plain = []
        for line in lines:
            if "%23" in line and (local := re.fullmatch(r"(-e )?file://(\S+)", line)):
                # uv reads a `#` in a path as a URL fragment, so install from inside the folder.
                with process.scratch() as folder:
                    words = ["install", "--no-deps", *(["--editable"] if local[1] else []), ".", *options]
                    self._run(["pip", *words], where, folder, env, Path(unquote(local[2])), offered)
            else:
                plain.append(_substituted(line, where))
        if plain:
            with process.scratch() as folder:
                words = ["install", "--no-deps", "--requirements", _listed(folder, "install", plain)]
                if where.cached and "--offline" not in options:
                    with contextlib.suppress(InstallFailed):
                        self._run(["pip", *words, *options, "--offline"], where, folder, env, None, offered)
                        return
                self._run(["pip", *words, *options], where, folder, env, None, offered)

    def download(self, lines: Sequence[str], where: Where, python: str, *options: str) -> None:
        """Brings hashed wheels into the cache, for a Python of that version that need not exist yet.

        uv cannot download without installing, so this installs links in a folder that is thrown away.
        """
        with process.scratch() as target:
            options += ("--target", str(target), "--python-version", python, "--link-mode", "symlink")
            options += ("--require-hashes", "--no-build")
            self.install(lines, replace(where, python=_own_python()), *options)

    def build(self, sdist: Path, into: Path, where: Where) -> Path:
        def ask(offered: Offered) -> None:
            with process.scratch() as folder:
                self._run(["build", "--wheel", sdist, "--out-dir", into], where, folder, offered=offered)

        needs = index.named_in_sdist(index.IndexFile(sdist.name, sdist.as_uri()))
        self._privately(ask, self._offer(names_in((*needs, *_build_tools(where)))))
        return next(into.glob("*.whl"))

    def _offer(self, names: Iterable[str], supplied: Sequence[str] = ()) -> Offered:
        wanted = set(names).difference(supplied)
        found = self.private.among(wanted).difference(supplied) if wanted else ()
        return {name: self.private.files(name) for name in sorted(found)}

    def _privately(
        self, ask: Callable[[Offered], T], offered: Offered, supplied: Sequence[str] = ()
    ) -> tuple[T, Offered]:
        """Calls `ask`, and calls it again whenever its failure reveals another private package."""
        while True:
            try:
                return ask(offered), offered
            except Unresolvable as failure:
                named = private_index.named_in(failure)
                if not (more := self._offer(named - offered.keys(), supplied)):
                    raise private_index.explained(failure, offered) from None
                offered = {**offered, **more}

    def _run(
        self,
        words: Sequence[str | Path],
        where: Where,
        folder: Path,
        env: Mapping[str, str] | None = None,
        cwd: Path | None = None,
        offered: Offered | None = None,
    ) -> set[str]:
        """Runs uv. Returns the packages for which it ignored files that have no upload time."""
        variables = self._environment(env) | ({"PYTHONPATH": where.python_path} if where.python_path else {})
        callers = variables["UV_CACHE_DIR"] not in (os.environ.get("UV_CACHE_DIR"), str(self.cache / "uv"))
        if "--no-build" not in words and not callers and (apart := self.apart(where)):
            variables["UV_CACHE_DIR"] = str(apart)
        told = where
        if offered:
            undated = {name for name, own in offered.items() if not all(file.upload_time for file in own)}
            indexes = (private_index.write(folder, offered), *where.indexes)
            told = replace(where, indexes=indexes, undated=(*where.undated, *sorted(undated)))
            bounds = _listed(folder, "private", self.against_public(offered, where))
            words = [*words, *(["--constraints", bounds] if "compile" in words else [])]
            words += ["--build-constraints", (folder / bounds).as_uri() if cwd else bounds]
        while True:
            (folder / "uv.toml").write_text(self._settings(told), encoding="utf-8")
            common = ["--config-file", str(folder / "uv.toml"), "--python", str(where.python)]
            done = process.run(
                [self.program, *words, *common, "--color", "never", "--no-sources"],
                env=variables,
                cwd=cwd or folder,
                log_stdout=False,
                summarise=under_way,
            )
            undated = set(map(versions.canonical, _UNDATED.findall(done.stderr)))
            if done.ok:
                return undated
            failure = _failure(done)
            blamed = undated.intersection(re.findall(r"[\w-]+", _error(done))) - set(where.lifted)
            if "--offline" in words:
                raise failure
            if _CACHE_HOLE.search(done.stderr) and "--refresh" not in words:
                words = [*words, "--refresh"]
            elif not isinstance(failure, Unresolvable):
                raise failure
            elif blamed and not self._dateless and self._has_no_dates(min(blamed)):
                self._dateless = True  # A fact about the source, which holds for every question.
            elif blamed:
                failure.failure = Failure(Kind.UNDATED, packages=tuple(sorted(blamed)))
                raise failure
            else:
                self._check_sources(where, _error(done))
                raise failure

    def _has_no_dates(self, package: str) -> bool:
        """Whether the index gives no upload times at all. pip is checked too, because some indexes lack times
        only for their own packages.
        """
        try:
            own = index.files(self.index_url, package)
            return bool(own) and not any(f.upload_time for f in (*own, *index.files(self.index_url, "pip")))
        except SourceUnavailable:  # uv may have a login that we lack.
            return False

    def _check_sources(self, where: Where, said: str) -> None:
        """Raises if a source that uv needed is unavailable. uv reports a refusal or a login page as a missing
        package, so the pages are requested again here.
        """
        if found := _UNOFFERED.search(said.partition("[std")[0]):
            package = "".join(found.groups(""))
            pages = (index.page_of(url, package) for url in (self.index_url, *where.indexes))
            for page in (*pages, *where.find_links):
                index.listing(page)

    def _settings(self, where: Where) -> str:
        cutoffs: dict[str, object] = {name: _end_of(date) for name, date in where.cutoffs.items()}
        dates = {
            "exclude-newer": _end_of(where.as_of),
            "exclude-newer-package": cutoffs | dict.fromkeys((*where.undated, *where.lifted), False),
        }
        settings = {
            **({} if self._dateless else dates),
            "no-build-package": where.only_wheels,
            "extra-build-dependencies": where.build_tools,
            "extra-build-variables": where.build_variables,
            "config-settings": {"--global-option": where.setup_flags} if where.setup_flags else None,
            "dependency-metadata": [
                {"name": name, "version": version, "requires-dist": needs, "provides-extras": _extras(needs)}
                for name, (version, needs) in where.metadata.items()
            ],
            "find-links": where.find_links,
            "index": [
                *({"url": url} for url in where.indexes),
                {"url": self.index_url, "default": True, "cache-control": {"files": _FILES_STAY}},
            ],
            # Search all indexes as pip does, because projects that name an extra index expect that.
            "index-strategy": "unsafe-best-match",
        }
        return files.to_toml(settings)

    def _environment(self, base: Mapping[str, str] | None) -> dict[str, str]:
        env = {
            name: value
            for name, value in (base or os.environ).items()
            if name not in ("PYTHONPATH", "PYTHONHOME")
            and (not name.startswith("UV_") or _HONOURED.fullmatch(name))
        }
        proxy, trusted = pip_setting("proxy"), pip_setting("trusted-host")
        inherited = {"SSL_CERT_FILE": pip_setting("cert"), "HTTP_PROXY": proxy, "HTTPS_PROXY": proxy}
        inherited["UV_INSECURE_HOST"] = trusted and " ".join(trusted.split())
        inherited["UV_CACHE_DIR"] = str(self.cache / "uv")
        fixed = _FIXED | {"GIT_TERMINAL_PROMPT": "0"}
        return {name: value for name, value in inherited.items() if value} | env | fixed


def under_way(said: str) -> str:
    """Describes the downloads and builds that are in progress, from uv's stderr."""
    begun = re.findall(r"^ *(Downloading|Building) ([\w.-]+)(.*)", said, re.MULTILINE)
    ended = set(re.findall(r"^ *(?:Downloaded|Built) ([\w.-]+)", said, re.MULTILINE))
    left = [(verb, name, rest) for verb, name, rest in begun if name not in ended]
    if not left:
        streamed = [] if begun else re.findall(r"Range requests not supported for `?([\w.]+)-", said)
        why = "for its metadata, as its server has no range requests"
        return f"downloading {streamed[-1]} {why}" if streamed else ""
    verb, name, rest = left[0]
    size = rest if verb == "Downloading" else ""
    return f"{verb.lower()} {name}{size}" + (f" and {len(left) - 1} more" if left[1:] else "")


def _is_open(line: str) -> bool:
    """Whether the line may need a private index. A locked release of the public index does not."""
    return "--hash" not in line or " @ " in line


def _build_tools(where: Where) -> list[str]:
    return [line for lines in where.build_tools.values() for line in lines]


def _own_python() -> Path:
    return Path(os.path.realpath("/proc/self/exe"))


def _compile(question: Question, output: Path) -> list[str]:
    words = ["pip", "compile", _listed(output.parent, "requirements", question.requirements)]
    for option in ("constraints", "overrides", "excludes"):
        if lines := getattr(question, option):
            words += [f"--{option}", _listed(output.parent, option, lines)]
    platform = f"{question.arch}-manylinux_2_{_glibc(question)}"
    words += [f"--python-platform={platform}", "--output-file", str(output)]
    return words if question.dependencies else [*words, "--no-deps"]


def _glibc(question: Question) -> int:
    return max((n for n in _MANYLINUX if n <= versions.numbers(question.glibc)[-1]), default=_MANYLINUX[0])


def _listed(folder: Path, name: str, lines: Sequence[str]) -> str:
    """Writes the lines to a file in `folder`.

    Returns a relative name, because uv splits the paths of some options at spaces.
    """
    (folder / f"{name}.in").write_text(render("pip-spec.txt", lines=lines), encoding="utf-8")
    return f"{name}.in"


def _extras(requirements: Sequence[str]) -> list[str]:
    return sorted(set(re.findall(r"""extra *== *["']([\w.-]+)""", " ".join(requirements))))


def _substituted(line: str, where: Where) -> str:
    name = versions.split(line.partition(" ")[0])[0]
    wheel = where.wheels.get(name)
    if wheel and line.endswith(f"--hash=sha256:{wheel.source_sha256}"):
        return f"{name} @ {wheel.path.as_uri()} --hash=sha256:{wheel.sha256}"
    return line


def _end_of(date: datetime.date) -> str:
    return f"{date}T23:59:59Z"


def _error(done: process.Completed) -> str:
    lines = [line for line in redact(done.stderr).splitlines() if not line.startswith("WARN ")]
    start = next((n for n, line in enumerate(lines) if line.startswith("error")), 0)
    return "\n".join(lines[start:]).strip() or f"uv {done.ending()}."


def _failure(done: process.Completed) -> InstallFailed:
    if full := disk_full(said := _error(done)):
        return full
    own_words = said.partition("[std")[0]  # The rest is a build's output, which could match any pattern.
    if _NETWORK.search(own_words):
        remedy = (
            "Check the network, give another address with --mirror, or leave the package out with --without."
        )
        return SourceUnavailable(f"A source did not deliver:\n{said}", remedy)
    built = re.search(r"Failed to (?:download and )?build `([\w.-]+)(?:==| @ )([^`]*)`", own_words)
    if built and "Hash mismatch" not in own_words:
        return BuildFailed(versions.canonical(built[1]), built[2], said)
    if re.search("invalid (metadata|package format)", own_words) and (invalid := _INVALID.search(own_words)):
        return BuildFailed(versions.canonical(invalid[1]), invalid[2], said)
    # uv does not know a local package's name until it has built it.
    if "The build backend returned an error" in own_words:
        return BuildFailed("", "", said)
    if "included as a URL dependency" in own_words and (user := re.search(r"`([\w.-]+)==(\S+)`", own_words)):
        name, why = user[1], f"{user[1]} {user[2]} depends on a URL, which a package of an index may not."
        bad = Failure(Kind.KNOWN_BAD_RELEASE, packages=(name,), versions={name: f"!={user[2]}"}, message=why)
        return Unresolvable(said, f"Take another release of {name} with --with.", failure=bad)
    if "No solution found" in own_words or "conflicting URLs" in own_words:
        remedy = "Loosen a pin with --with, drop a package with --without, or try another --as-of."
        message = f"The pip packages do not resolve:\n{said.partition('cause: ')[2] or said}"
        return Unresolvable(message, remedy, failure=_conflict(said))
    return InstallFailed(f"uv failed:\n{said}", "Mend that, and run the command again.")


def _conflict(said: str) -> Failure:
    reasoning = said.partition("hint:")[0]
    absent = (
        r"([\w.-]+) (?:was not found|ha(?:s|ve) no (?:usable )?wheels)|no versions of ([\w.-]+) "
        r"|([\w.-]+)==\S+ has a non-PEP 625|no version of ([\w.-]+)"
    )
    required = re.findall(r"you require ([\w-]+)(?:\S* and (?!you )([\w-]+)(?=\S*,))?", reasoning)
    return Failure(
        Kind.PIP_CONFLICT,
        packages=tuple(name for pair in required for name in pair if name),
        versions=dict(re.findall(r"\bonly ([\w.-]+)[<>=]=(\S+) is available", reasoning)),
        absent=tuple(map("".join, re.findall(absent, reasoning))),
        late=tuple(dict.fromkeys(map("".join, re.findall(f"{_LATE}|{_ALL_YANKED}", said)))),
        first_python=next(iter(re.findall(r"does not satisfy Python>=(3\.\d+)", reasoning)), ""),
    )
