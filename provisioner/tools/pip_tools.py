"""pip-tools, by subprocess: chooses the versions of the pip layer.

It knows no dates, so each package is capped at its newest release of the date. uv finds those releases, and
afterwards the files of the chosen ones.
"""

import os
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from msgspec.structs import replace

from provisioner.core import files, versions
from provisioner.core.errors import BadInput, InstallFailed, SourceUnavailable
from provisioner.core.redact import redact
from provisioner.core.render import render
from provisioner.core.user_config.pip import pip_setting
from provisioner.tools import private_index, process
from provisioner.tools.disk import disk_full
from provisioner.tools.on_demand import Toolbox
from provisioner.tools.pylock import Resolved
from provisioner.tools.uv import Question, Uv, Where

_PIN = re.compile(r"^([\w.-]+)===?([^\s;]+)", re.MULTILINE)
_EXTRAS = re.compile(r"^([\w.-]+)\[[^\]]*\]")
_NETWORK = re.compile(r"Retrying \(Retry|ConnectionError|Read timed out|ProxyError|SSLError|HTTP error \d")
_COMPLAINT = re.compile(
    r"^ *(?:ERROR: .*|error: .*|\w+Error: .*|The conflict is caused by:(?:\n +\S.*)+)", re.MULTILINE
)
_TRANSPORT = ("cert", "client-cert", "proxy", "trusted-host", "timeout", "default-timeout", "retries")
_OPTIONS = (
    "--resolver=backtracking",
    "--allow-unsafe",
    "--strip-extras",
    "--no-header",
    "--no-annotate",
    "--no-emit-options",
    "--verbose",  # Otherwise pip does not say what conflicts.
)
_USE_UV = "Use --pip-resolver uv."


class PipTools:
    def __init__(self, toolbox: Toolbox, uv: Uv) -> None:
        self._toolbox, self._uv = toolbox, uv

    def resolve(self, question: Question, where: Where) -> dict[str, Resolved]:
        if question.arch != os.uname().machine:
            raise BadInput(f"pip-tools cannot resolve for {question.arch} on {os.uname().machine}.", _USE_UV)
        # Resolve with uv first. That lists the packages to cap, and reports a conflict in a form that locking
        # can repair.
        dated = self._uv.resolve(question, where)
        if not question.dependencies:
            return dated
        caps = {name: package.version for name, package in dated.items() if not _is_fixed(package, where)}
        for name, newest in self._newest(caps, question, where).items():
            caps[name] = max(caps[name], newest, key=versions.parsed)
        seen = {*dated, *where.undated}
        # pip has no order among indexes, so it is given the private files that uv chose.
        private = {name: package for name, package in dated.items() if package.private}
        by_url = (f"{name} @ {package.url}" for name, package in private.items())
        asked = replace(question, requirements=(*question.requirements, *by_url))
        while new := (pins := self._compile(asked, where, caps)).keys() - seen:
            caps |= self._newest(new, question, where)
            seen |= new
        pins |= {name: package.version for name, package in private.items()}
        chosen = (f"{name}=={version}" for name, version in pins.items())
        return self._uv.resolve(
            replace(question, constraints=(*question.constraints, *chosen)),
            replace(where, undated=tuple(sorted({*where.undated, *pins}))),
        )

    def _newest(self, names: Iterable[str], question: Question, where: Where) -> dict[str, str]:
        alone = Question(
            requirements=tuple(sorted(names)),
            dependencies=False,
            python=question.python,
            arch=question.arch,
            glibc=question.glibc,
        )
        resolved = self._uv.resolve(alone, where) if alone.requirements else {}
        return {name: package.version for name, package in resolved.items()}

    def _compile(self, question: Question, where: Where, caps: Mapping[str, str]) -> dict[str, str]:
        python = self._toolbox.python_with("pip-tools", where.python, question.python)
        dated = [f"{name}<={version.partition('+')[0]}" for name, version in caps.items()]
        bounds = [_EXTRAS.sub(r"\1", line) for line in (*question.constraints, *question.overrides)]
        # pip cannot exclude a package, so the excluded ones need their private files too.
        everything = replace(question, requirements=(*question.requirements, *question.excludes))
        offered = self._uv.offered(everything, where)
        dated += self._uv.against_public(offered, where)
        lists = {
            "requirements.in": ["-c dated.txt", "-c bounds.txt", *question.requirements],
            "dated.txt": dated,
            "bounds.txt": bounds,
            # pip-compile keeps the pins that its output already has, where they fit.
            "requirements.txt": [f"{name}=={version}" for name, version in question.preferences.items()],
        }
        with process.scratch() as folder:
            for name, lines in lists.items():
                (folder / name).write_text(render("pip-spec.txt", lines=lines), encoding="utf-8")
            own = [private_index.write(folder, offered)] if offered else []
            done = process.run(
                [python, "-I", "-m", "piptools", "compile", *_OPTIONS, "requirements.in"],
                env=self._environment(where, own, folder),
                cwd=folder,
            )
            if not done.ok:
                raise _failure(done, question)
            found = _PIN.findall(files.read_text(folder / "requirements.txt"))
        return {versions.canonical(name): version for name, version in found}

    def _environment(self, where: Where, private: Sequence[str], folder: Path) -> dict[str, str]:
        """pip's own configuration may name other indexes, so only its transport settings are kept."""
        inherited = process.environ_without("PYTHONPATH", "PYTHONHOME")
        env = {name: value for name, value in inherited.items() if not name.startswith("PIP_")}
        build_tools, cache = (folder / "dated.txt").as_uri(), self._uv.apart(where) or self._uv.cache
        settings = {key: pip_setting(key) for key in _TRANSPORT} | {
            "config-file": os.devnull,
            "index-url": self._uv.index_url,
            "extra-index-url": " ".join(map(_address, (*private, *where.indexes))),
            "find-links": " ".join(map(_address, where.find_links)),
            # The setting that limits build tools has different names in older and newer releases of pip.
            "constraint": build_tools,
            "build-constraint": build_tools,
            "cache-dir": str(cache / "pip"),
            "tools-cache-dir": str(cache / "pip-tools"),
            "disable-pip-version-check": "1",
            "no-input": "1",
        }
        env |= {f"PIP_{key.upper().replace('-', '_')}": value for key, value in settings.items() if value}
        return env | {"GIT_TERMINAL_PROMPT": "0", "TMPDIR": str(folder)}


def _is_fixed(package: Resolved, where: Where) -> bool:
    return package.direct or package.path is not None or package.name in where.undated


def _address(place: str) -> str:
    """Turns a path into a URL, because pip splits its variables at spaces."""
    return place if "://" in place else Path(place).absolute().as_uri()


def _failure(done: process.Completed, question: Question) -> InstallFailed:
    if full := disk_full(done.stderr):
        return full
    complaints = _COMPLAINT.findall(redact(done.stdout + done.stderr))
    lines = [line.strip() for complaint in complaints for line in complaint.splitlines()]
    said = "\n".join(list(dict.fromkeys(lines))[-12:]) or done.tail(1)
    if _NETWORK.search(done.stderr):
        return SourceUnavailable(
            f"A source did not deliver to pip-tools:\n{said}",
            "Check the network, or give another address with --mirror.",
        )
    lacking = "It can neither override a dependency nor skip one. "
    remedy = lacking + _USE_UV if question.overrides or question.excludes else _USE_UV
    return InstallFailed(f"pip-tools {done.ending()}, though uv resolves these packages:\n{said}", remedy)
