"""The options that several commands share, and the values that they stand for."""

import contextlib
import datetime
import os
import re
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from msgspec.structs import replace
from typer import Argument, Option

from provisioner.cli import output
from provisioner.cli.progress import step
from provisioner.commands.common import default_name, save_journal
from provisioner.commands.common.checkout import project_path
from provisioner.context import Context
from provisioner.core.errors import BadInput
from provisioner.core.names import checked_name, is_name
from provisioner.core.redact import is_secret, remember_secrets
from provisioner.core.settings import Settings, load_settings
from provisioner.envs import project_lookup
from provisioner.envs.activation import check_variable
from provisioner.envs.store import Store
from provisioner.lock.variables import placeholder
from provisioner.request.model import Overrides
from provisioner.target.resolve import Target, TargetOptions, resolve_target


def _environments(incomplete: str) -> list[str]:
    """For the shell's completion, where an error has no place to be shown."""
    with contextlib.suppress(BadInput, OSError):
        store = Store(load_settings(Path.cwd(), lenient=True).home)
        return [name for name in store.names() if name.startswith(incomplete)]
    return []


NO_NAME = "\0"  # No shell can pass it.
_NAME_HELP = "The environment. By default, that of the project that holds this folder."
_NAME = Argument(metavar="[NAME]", help=_NAME_HELP, autocompletion=_environments, show_default=False)
Name = Annotated[str | None, _NAME]
RunName = Annotated[str, _NAME]
"""It is NO_NAME if left out."""
NameOption = Annotated[
    str | None, Option("-n", "--name", metavar="NAME", help=_NAME_HELP, autocompletion=_environments)
]
Verbose = Annotated[
    bool, Option("-v", "--verbose", help="Also show the plan's reasons, each check and every note.")
]
Json = Annotated[bool, Option("--json", help="Print one JSON document, also on failure.")]
RequireGpu = Annotated[bool, Option("--require-gpu", help="Fail unless kernels ran on a GPU.")]
NoVerify = Annotated[bool, Option("--no-verify", help="Build without checking.")]
Force = Annotated[bool, Option("--force", help="Delete even what a job may be using.")]
Overwrite = Annotated[
    bool, Option("--force", help="Replace a file that provision did not write, or that was edited since.")
]
Many = list[str] | None


@dataclass
class SourceOptions:
    sources: Annotated[
        str | None,
        Option(
            metavar="LIST",
            help="Where packages may come from: pypi, conda-forge, jax-releases, pytorch, extensions, "
            "project; nvidia only if named.",
        ),
    ] = None
    mirror: Annotated[Many, Option(metavar="SOURCE=URL", help="Another address for a source.")] = None
    cuda_home: Annotated[
        str | None, Option(metavar="DIR", help="A site's CUDA 11 toolkit, to build extensions.")
    ] = None

    @property
    def words(self) -> tuple[str, ...]:
        """Without the mirrors, which may hold a login."""
        return _words(
            ("--sources", self.sources), ("--cuda-home", self.cuda_home and os.path.abspath(self.cuda_home))
        )

    def context(self, project: Path | None = None, *, folder: Path | None = None) -> Context:
        """With no project, the settings of `folder` or the current one apply if they can be read."""
        settings = load_settings(
            project or folder or Path.cwd(),
            self.sources,
            self.mirror or (),
            self.cuda_home,
            lenient=project is None,
        )
        output.early(settings.notes)
        return _context(settings)


def environment_name(
    name: str | None,
    usage: str,
    sources: SourceOptions | None = None,
    *,
    destructive: bool = False,
    of_project: bool = False,
) -> tuple[str, Context]:
    """NAME or what stands in for it. `usage` is the command, with {} for NAME.

    With `of_project`, the settings are those of the environment's project, wherever the command is run.
    """
    folder = project_lookup.settings_folder() if name is None else None
    context = sources.context(folder=folder) if sources else here(destructive=destructive, folder=folder)
    name = default_name.existing(context, usage) if name is None else checked_name(name, "environment")
    if of_project and sources and (root := project_lookup.owners(context.store).get(name)) and root.is_dir():
        theirs = sources.context(root)
        context = theirs if theirs.settings.home == context.settings.home else context
    if sources and context.settings.sources.of_project:
        context = context.serving(project_lookup.owners(context.store).get(name))
    return name, context


def here(*, destructive: bool = False, folder: Path | None = None) -> Context:
    """For a command that downloads nothing. One that is `destructive` never falls back on another home."""
    settings = load_settings(folder or Path.cwd(), lenient=True)
    ignored = [note for note in settings.notes if note.severity == "warning"]
    output.findings(ignored, sys.stderr)
    if ignored and destructive and not os.environ.get("PROVISION_HOME"):
        raise BadInput(
            "With this folder's settings ignored, it is unclear which home is meant.",
            "Set PROVISION_HOME, or run this in another folder.",
        )
    return _context(settings)


def _context(settings: Settings) -> Context:
    context = Context(settings, step)
    context.tell = lambda finding: output.early([finding])
    output.early(save_journal.recover(context.store))
    return context


@dataclass
class MachineOptions:
    driver: Annotated[
        str | None, Option(metavar="VERSION", help="Another machine's driver, such as 535.104.")
    ] = None
    gpu: Annotated[Many, Option(metavar="NAME", help="Its GPU, such as A100 or 8.0. Repeats.")] = None
    glibc: Annotated[str | None, Option(metavar="VERSION", help="Its glibc. By default, this machine's.")] = (
        None
    )
    arch: Annotated[str | None, Option(metavar="NAME", help="Its processor: x86_64 or aarch64.")] = None
    target: Annotated[
        Many, Option(metavar="NAME|FILE", help="A saved profile or nvidia-smi output. Repeats.")
    ] = None
    cpu: Annotated[bool, Option("--cpu", help="No GPU is wanted.")] = False

    @property
    def given(self) -> bool:
        return self != MachineOptions()

    @property
    def words(self) -> tuple[str, ...]:
        targets = (os.path.abspath(each) if os.path.isfile(each) else each for each in self.target or ())
        pairs = [("--driver", self.driver), *(("--gpu", gpu) for gpu in self.gpu or ())]
        pairs += [("--glibc", self.glibc), ("--arch", self.arch), *(("--target", each) for each in targets)]
        return (*_words(*pairs), *(["--cpu"] if self.cpu else []))

    def resolve(self, settings: Settings) -> Target:
        named = self.driver is not None or self.gpu or self.target or self.cpu
        default = settings.configured.target
        targets = tuple(self.target or ()) if named else (default,) if isinstance(default, str) else default
        options = TargetOptions(self.driver, tuple(self.gpu or ()), self.glibc, self.arch, targets, self.cpu)
        target = resolve_target(options, settings.profiles)
        if target.detected or self.cpu:  # Locks are shared, and should not differ by who made them.
            return replace(target, hosts=(replace(target.hosts[0], name="local"),))
        return target

    def resolve_if_given(self, settings: Settings) -> Target | None:
        return self.resolve(settings) if self.given else None


@dataclass
class ProjectOptions:
    project: Annotated[
        str | None,
        Option(metavar="PATH", help="A folder, one dependency file or a git URL. By default, here."),
    ] = None
    extra: Annotated[Many, Option(metavar="NAME", help="An extra of the project. Repeats.")] = None
    group: Annotated[Many, Option(metavar="NAME", help="A dependency group of the project. Repeats.")] = None
    python: Annotated[str | None, Option(metavar="X.Y", help="The Python to use.")] = None
    as_of: Annotated[str | None, Option(metavar="DATE|today", help="Stands in for the project's date.")] = (
        None
    )
    with_: Annotated[Many, Option("--with", metavar="SPEC", help="Adds a package, or outranks its pin.")] = (
        None
    )
    without: Annotated[Many, Option(metavar="PKG", help="Leaves a package out.")] = None
    env: Annotated[
        Many,
        Option(
            metavar="K=V",
            help="A variable for the activation. A secret's value is not locked.",
        ),
    ] = None
    nvcc: Annotated[
        bool,
        Option("--nvcc", help="Add nvcc, a GCC that it accepts and ninja, for kernels built at run time."),
    ] = False

    def locate(self, sources: SourceOptions) -> tuple[Path, Context]:
        """The project on disk, and the settings that apply to it."""
        path = project_path(self.project, sources.context, _names(self.without))
        return path, sources.context(path if path.is_dir() else path.parent)

    def locate_named(
        self, name: str | None, usage: str, sources: SourceOptions, *, locks_first: bool = False
    ) -> tuple[str, Path, Context]:
        """The same, with NAME or what stands in for it. `usage` is the command, with {} for NAME."""
        if name is not None:
            return checked_name(name, "environment"), *self.locate(sources)
        path, context = (
            self.locate(sources)
            if self.project
            else (None, sources.context(folder=project_lookup.settings_folder()))
        )
        name, path = default_name.with_project(context, path, usage, locks_first=locks_first)
        return name, path, sources.context(path if path.is_dir() else path.parent)

    def overrides(self, context: Context, check: str | None = None) -> Overrides:
        check_text(*(self.env or ()), *(self.with_ or ()), check or "")
        variables = {}
        for text in self.env or ():
            name, equals, value = text.partition("=")
            if not equals and not is_secret(name):
                raise BadInput(f"--env {text!r} has no value.", "Write it as --env NAME=VALUE.")
            check_variable(name)
            variables[name] = value if equals else placeholder(name)
        remember_secrets(variables)
        python = re.fullmatch(r"(\d\.\d{1,2})(\.\d+)?", self.python or "")
        if self.python is not None and not python:
            raise BadInput(f"--python {self.python!r} is not a Python version.", "Write it as --python 3.11.")
        configured = context.settings.configured
        return Overrides(
            python=python[1] if python else None,
            as_of=_date(self.as_of, context.today) if self.as_of is not None else configured.as_of,
            with_=tuple(self.with_ or ()),
            without=_names(self.without),
            extras=_names(self.extra),
            groups=_names(self.group),
            variables=variables,
            nvcc=self.nvcc,
            check=check or configured.check,
        )


def with_optional_values(arguments: Sequence[str]) -> list[str]:
    """typer has no option whose value is optional, and no optional argument before a required one."""
    words = list(arguments)
    if words[:2] == ["run", "--"]:
        return ["run", NO_NAME, *words[1:]]
    if words[:1] == ["mend"] and "--" in words:  # The marker is the name, or else it comes after the name.
        return [*words[: words.index("--") + 1], NO_NAME, *words[words.index("--") + 1 :]]
    for n, following in enumerate([*words[1:], "-"] if words[:1] == ["lock"] else ()):
        if words[n] == "--upgrade" and following.startswith("-"):
            words[n] = "--upgrade=*"
        elif words[n].startswith("--check="):
            words[n] = words[n].replace("--check", "--check-command", 1)
        elif words[n] == "--check" and not following.startswith("-") and not is_name(following):
            words[n] = "--check-command"
    return words


def check_text(*texts: str) -> None:
    for text in texts:
        if re.search(r"[\ud800-\udfff]", text):
            raise BadInput(
                f"{os.fsencode(text)!r} is not UTF-8, so no lock can hold it.", "Write it in UTF-8."
            )


def _words(*pairs: tuple[str, str | None]) -> tuple[str, ...]:
    return tuple(word for flag, value in pairs if value for word in (flag, value))


def _names(given: Many) -> tuple[str, ...]:
    names = sorted({name.strip() for text in given or () for name in text.split(",")})
    for name in names:
        if not re.fullmatch(r"\w[\w.-]*", name):
            raise BadInput(f"{name!r} is not the name of a package, extra or group.", "Give the name alone.")
    return tuple(names)


def _date(text: str, today: datetime.date) -> datetime.date:
    try:
        return today if text == "today" else datetime.date.fromisoformat(text)
    except ValueError:
        raise BadInput(f"--as-of {text!r} is not a date.", "Write it as 2023-07-02, or `today`.") from None
