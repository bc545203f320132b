"""Activates an environment in a shell, for one command, or as a set of variables.

All of the logic is in one POSIX script, called the engine. Each shell's own file only evaluates what the
engine prints.
"""

import os
import re
import shlex
import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path

from msgspec import Struct
from msgspec.structs import asdict

from provisioner.core import files
from provisioner.core.causes import Cause
from provisioner.core.errors import BadInput, InstallFailed
from provisioner.core.redact import is_secret, remember_secrets
from provisioner.core.render import quote_csh, quote_fish, render, template
from provisioner.envs.store import OWN, open_to_all
from provisioner.image import layout, view

SHELLS = {"bash": "sh", "zsh": "sh", "sh": "sh", "dash": "sh", "fish": "fish", "tcsh": "csh", "csh": "csh"}
"""The language of each shell, which is also the suffix of its files."""

COMPAT_TEST = f"{OWN}/forward-compat.py"
"""The script that tells whether a machine is to use the environment's cuda-compat."""

# The name sorts last, so this hook runs after those of other packages and overrides them.
_HOOK = "zz-provision"
_IDENTIFIER = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")
_RESERVED = re.compile(
    r"_|_[a-z].*|_PROVISION_.*|BASHOPTS|BASHPID|CONDA_PREFIX|E?[UG]ID|IFS|OPTIND|PPID|PWD|SHELLOPTS|SHLVL"
    r"|argv|fish_pid|history|hostname|path|pipestatus|status|umask|version"
)
_SET_BY_THE_SHELL = ("_", "OLDPWD", "PWD", "SHLVL", "_PROVISION_NO_LEASE")
_HOOKS_TIME_LIMIT = 120
_ENGINE = re.compile(rb"\n_prefix=(/[\w@%+=:,./-]+|(?:'[^']+'|\"'\")+)\n.*\necho 'true;'\n", re.DOTALL)
# The script checks the prefix itself, because a Jupyter kernel stores it and runs it long after
# `check_usable`.
_RUN = (
    '_provision_run() { [ -s "${1%/*}/engine.sh" ] && [ -x "${1%/*}/../bin/python" ] && . "$1"; }; '
    '_provision_run "$1" </dev/null >&2 || { echo "$1 cannot activate. Run provision rebuild." >&2; exit 2; }'
)


class Default(Struct, frozen=True):
    """A variable that is set only if none of the variables in `unless` is set, and all of `files` exist."""

    variable: str
    value: str
    unless: tuple[str, ...]
    files: tuple[str, ...]


class LibraryFolder(Struct, frozen=True):
    """A folder to add to LD_LIBRARY_PATH if it exists.

    It is the subfolder `inside` of the folder that the variable `named_by` gives, or else of `path`.
    """

    path: str
    named_by: str
    inside: str


class CudaHome(Struct, frozen=True):
    """CUDA_HOME is kept if it names a toolkit of this major version. Otherwise it is set to `folder`."""

    major: int
    folder: str


class Compat(Struct, frozen=True):
    """A folder with a newer driver's libcuda, which is used only on some machines.

    Their driver is of one of the `branches`. The name of each of their GPUs matches `gpus`, and its compute
    capability is above `dropped`.
    """

    folder: str
    branches: tuple[str, ...]
    gpus: str
    dropped: tuple[int, ...]


class Activation(Struct, frozen=True):
    prefix: Path
    name: str
    """Exported as PROVISION_ENV."""
    prepend: tuple[tuple[str, str], ...]
    """Entries to put first in colon-separated variables."""
    variables: tuple[tuple[str, str], ...]
    """Set before `prepend` and `flags` add to them."""
    flags: tuple[tuple[str, str], ...] = ()
    """Words to put first in space-separated variables."""
    leases: Path | None = None
    """The folder in which each user of the environment leaves a lease."""
    defaults: tuple[Default, ...] = ()
    folders: tuple[LibraryFolder, ...] = ()
    cuda_home: CudaHome | None = None
    compat: Compat | None = None
    """`defaults` and the fields after it depend on the machine, so each activation evaluates them anew."""


def check_variable(name: str) -> None:
    if not _IDENTIFIER.fullmatch(name):
        raise BadInput(
            f"{name!r} is not a valid variable name.", "Use letters, digits and '_', and no digit first."
        )
    if _RESERVED.fullmatch(name):
        raise BadInput(f"The variable {name} belongs to a shell or to the activation.", "Use another name.")


def load_templates() -> None:
    """Compiles the templates early. That is most of the work of `write_activation`, and needs no prefix."""
    for name in ("activate-engine.sh", *(f"activate.{language}" for language in SHELLS.values())):
        template(name)


def write_activation(activation: Activation) -> None:
    from provisioner.envs import secrets  # Imported late, because `run` must start fast.

    _check(activation)
    prefix = activation.prefix.absolute()
    own, hooks = prefix / OWN, prefix / "etc" / "conda"
    engine = own / "engine.sh"
    if activation.leases:
        activation.leases.mkdir(parents=True, exist_ok=True)
        open_to_all(activation.leases)
    secrets.write(secrets.of_generation(prefix), dict(activation.variables))
    public = [pair for pair in activation.variables if not is_secret(*pair)]
    text = render(
        "activate-engine.sh",
        prefix=prefix,
        hook=_HOOK,
        leases=activation.leases.absolute() if activation.leases else "",
        variables=(("PROVISION_ENV", activation.name), *public),
        secrets=[(k, secrets.of_generation(prefix) / k) for k, v in activation.variables if is_secret(k, v)],
        prepend=activation.prepend,
        flags=activation.flags,
        defaults=activation.defaults,
        folders=activation.folders,
        cuda_home=activation.cuda_home,
        compat=activation.compat,
        compat_test=prefix / COMPAT_TEST,
    )
    if activation.compat:
        files.write_text(prefix / COMPAT_TEST, render("forward-compat.py", **asdict(activation.compat)))
    files.write_text(engine, text)
    entries = (Path(entry) for variable, entry in activation.prepend if variable == "PATH")
    private = (entry for entry in entries if entry.is_relative_to(prefix) and entry != prefix / "bin")
    files.write_text(own / "path", "".join(f"{entry}\n" for entry in private))
    for language in dict.fromkeys(SHELLS.values()):
        deactivate = own / f"deactivate.{language}"
        for path, role, steps in (
            (hooks / "activate.d" / f"{_HOOK}.{language}", "hook", ("apply",)),
            (hooks / "deactivate.d" / f"{_HOOK}.{language}", "hook", ("undo",)),
            (own / f"activate.{language}", "activate", ("close", "enter", "apply")),
            (deactivate, "deactivate", ("close", "leave")),
        ):
            text = render(
                f"activate.{language}",
                engine=engine,
                deactivate=deactivate,
                role=role,
                steps=steps,
                python=prefix / "bin" / "python",
                refusal=f"{prefix} is damaged or was moved. Run: provision rebuild {activation.name}",
            )
            files.write_text(path, text)


def faults(prefix: Path) -> dict[str, str]:
    """The damaged files that keep activation from reaching this prefix's Python, each with its fault."""
    own, found = prefix / OWN, {}
    for name in ("engine.sh", *(f"activate.{language}" for language in dict.fromkeys(SHELLS.values()))):
        if not os.path.isfile(own / name) or not os.path.getsize(own / name):
            found[f"{OWN}/{name}"] = "is missing"
    if not os.access(prefix / "bin" / "python", os.X_OK):
        found["bin/python"] = "is missing or cannot be run"
    if layout.needs_mount(prefix) and (fault := view.fault(prefix)):
        found[str(layout.file(prefix))] = fault
    if f"{OWN}/engine.sh" not in found:
        if not (whole := _ENGINE.search((own / "engine.sh").read_bytes())):
            found[f"{OWN}/engine.sh"] = "is cut short"
        elif os.path.realpath(built := shlex.split(os.fsdecode(whole[1]))[0]) != os.path.realpath(prefix):
            found[f"{OWN}/engine.sh"] = f"is for {built}, and a conda prefix cannot be moved or copied"
    return found


def check_usable(prefix: Path) -> None:
    if found := faults(prefix):
        name = prefix.resolve().parent.name
        said = ", ".join(f"{path} {fault}" for path, fault in found.items())
        raise BadInput(
            f"{prefix} cannot be used: {said}.", f"Run `provision rebuild {name}`.", cause=Cause.FILES_DAMAGED
        )


def activation_text(prefix: Path, shell: str) -> str:
    """One line for `shell` to evaluate."""
    language = SHELLS.get(Path(shell).name)
    if language is None:
        raise BadInput(f"The shell {shell!r} is not supported.", "Use --shell bash, zsh, fish or tcsh.")
    script = _script(prefix, language)
    if language == "sh":
        return f". {shlex.quote(script)}\n"
    return f"source {quote_fish(script) if language == 'fish' else quote_csh(script)}\n"


def guess_shell() -> str:
    """The shell that started this process, else the login shell, else bash."""
    for program in (os.path.realpath(f"/proc/{os.getppid()}/exe"), os.environ.get("SHELL", "")):
        name = re.split(r"[^a-z]", Path(program).name)[0]
        if name in SHELLS:
            return name
    return "bash"


def activated_command(prefix: Path, command: Sequence[str]) -> list[str]:
    """A command line that activates the environment and then executes `command` in the same process."""
    # Hooks are commonly written for bash. -p keeps it from reading BASH_ENV.
    bash = shutil.which("bash", path=os.defpath) or shutil.which("bash")
    shell, become = ([bash, "--norc", "-p"], "exec --") if bash else (["/bin/sh"], "exec")
    script = f'{_RUN}; shift; {become} "$@"'
    return [*shell, "-c", script, "provision", _script(prefix, "sh"), *command]


def activated_environ(prefix: Path, base: Mapping[str, str]) -> dict[str, str]:
    """The variables `base` as they are after activation. No lease is taken.

    A prefix with `faults` is only put on PATH, so that it can still be examined.
    """
    from provisioner.tools import process  # Imported late, because `run` must start fast.

    if faults(prefix):
        return {**base, "PATH": f"{prefix / 'bin'}:{base.get('PATH', os.defpath)}"}
    done = process.run(
        activated_command(prefix, ["/usr/bin/env", "-0"]),
        env={**base, "_PROVISION_NO_LEASE": "1"},
        timeout=_HOOKS_TIME_LIMIT,
        log_stdout=False,
    )
    if not done.ok or not done.stdout:
        raise InstallFailed(
            f"The activation of {prefix} {done.ending()} before its end. {done.tail(3)}".strip(),
            f"Look for the failing hook in {prefix}/etc/conda/activate.d.",
        )
    pairs = (item.partition("=") for item in done.stdout.split("\0") if item)
    result = {name: value for name, _, value in pairs if name not in _SET_BY_THE_SHELL}
    for name, value in base.items():
        # Restore what the round trip spoiled. A shell drops names that are not identifiers, and reading its
        # output replaces bytes that are not UTF-8.
        intact = result.get(name) == os.fsencode(value).decode(errors="replace")
        if intact or name in _SET_BY_THE_SHELL or not _IDENTIFIER.fullmatch(name):
            result[name] = value
    remember_secrets(result)
    return result


def _check(activation: Activation) -> None:
    for variable, value in (*activation.variables, *activation.prepend, *activation.flags):
        check_variable(variable)
        if "\0" in value:
            raise BadInput(f"The value of {variable} holds a NUL, which no variable can.", "Remove it.")
    for variable, entry in (("PATH", str(activation.prefix)), *activation.prepend):
        if not entry or ":" in entry or "\n" in entry:
            raise BadInput(
                f"{entry!r} cannot be an entry of {variable}.",
                "Set PROVISION_HOME to a path with no colon or line break in it.",
            )


def _script(prefix: Path, language: str) -> str:
    check_usable(prefix)
    return str(prefix.absolute() / OWN / f"activate.{language}")
