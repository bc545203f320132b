"""Activation in the real shells. Each test compares snapshots of a shell's exported variables."""

import os
import shlex
import shutil
import subprocess
import sys

import pytest

from provisioner.core.errors import BadInput, InstallFailed
from provisioner.core.render import quote_csh, quote_fish
from provisioner.envs.activation import (
    SHELLS,
    Activation,
    activated_command,
    activated_environ,
    activation_text,
    check_variable,
    write_activation,
)

AWKWARD = "it's  \"a\" $HOME `id` $(id) !! !x \\ \\' * ? [a] {a,b} ~ ; & | # %s é\ttab\nline\n\n\\\nend\n"
BASE_PATH = "/usr/bin:/bin"
COMMANDS = {"bash": ["--norc"], "zsh": ["-f"], "dash": [], "fish": ["--no-config"], "tcsh": ["-f"]}
QUOTE = {"sh": shlex.quote, "fish": quote_fish, "csh": quote_csh}


def program(name):
    found = shutil.which(name)
    if found is None and not os.environ.get("CI"):
        pytest.skip(f"{name} is not installed")
    assert found, f"{name} is not installed"
    return found


class Shell:
    def __init__(self, name, folder):
        self.name, self.folder, self.language = name, folder, SHELLS[name]
        self.command = [program(name), *COMMANDS[name]]
        self.quote = QUOTE[self.language]

    def file(self, text):
        path = self.folder / f"file{len(list(self.folder.iterdir()))}"
        path.write_text(text)
        return path

    def activate(self, prefix):
        printer = f"cat {self.file(activation_text(prefix, self.name))}"
        return {"sh": 'eval "$({})"', "fish": "{} | source", "csh": 'eval "`{}`"'}[self.language].format(
            printer
        )

    def export(self, name, word):
        return {"sh": "export {}={}", "fish": "set -gx {} {}", "csh": "setenv {} {}"}[self.language].format(
            name, word
        )

    def micromamba(self, *arguments):
        """What micromamba's shell function does. For tcsh, micromamba 2.9 quotes each hook's path twice."""
        call = f"{program('micromamba')} shell {' '.join(map(str, arguments))} --shell"
        if self.language == "csh":
            mend = self.file('s/"//g')
            return f'eval "`{call} tcsh | sed -f {mend}`"'
        return f"{call} fish | source" if self.language == "fish" else f'eval "$({call} bash)"'

    def script(self, *lines):
        """A line that is `...` takes a snapshot."""
        lines = ["/usr/bin/env -0; /bin/echo -n SNAPSHOT" if line is ... else line for line in lines]
        strict = ["set -eu"] if self.language == "sh" else []
        return [*self.command, str(self.file("\n".join([*strict, *lines, ""])))]

    def run(self, *lines, **variables):
        env = {"PATH": BASE_PATH, "HOME": str(self.folder), "LANG": "C.UTF-8", **variables}
        done = subprocess.run(self.script(*lines), env=env, capture_output=True, text=True, timeout=60)
        assert (done.returncode, done.stderr) == (0, "")
        *snapshots, rest = done.stdout.split("SNAPSHOT")
        assert rest == ""
        parsed = [dict(item.split("=", 1) for item in text.split("\0") if item) for text in snapshots]
        return [{name: value for name, value in each.items() if name != "_"} for each in parsed]


@pytest.fixture(params=COMMANDS)
def shell(request, tmp_path_factory):
    return Shell(request.param, tmp_path_factory.mktemp("shell"))


def build(prefix, **changes):
    (prefix / "conda-meta").mkdir(parents=True)
    (prefix / "conda-meta" / "history").touch()
    (prefix / "bin").mkdir()
    (prefix / "bin" / "python").symlink_to(sys.executable)
    fields = {
        "prepend": (("PATH", f"{prefix}/nvcc"), ("LD_LIBRARY_PATH", f"{prefix}/links")),
        "variables": (("CUDA_ROOT", f"{prefix}/cuda"), ("NOTE", AWKWARD), ("EMPTY", "")),
        "flags": (("XLA_FLAGS", "--ours=1"),),
        "leases": prefix / "leases",
    }
    write_activation(Activation(prefix, "demo", **fields | changes))
    return prefix


def add_hooks(prefix, shell):
    for name in "ab":
        for phase in ("activate", "deactivate"):
            hook = prefix / "etc" / "conda" / f"{phase}.d" / f"{name}.{shell.language}"
            careless = "false; : $NEVER_SET\n" if shell.language == "sh" else ""
            hook.write_text(careless + shell.export("TRACE", f'"$TRACE {phase}-{name}"') + "\n")


@pytest.fixture
def prefix(tmp_path):
    return build(tmp_path / 'it\'s  a "pre fix" $x `y` !z \\ * [é]')


def test_activation_sets_and_deactivation_restores(shell, prefix):
    before, active, after = shell.run(..., shell.activate(prefix), ..., "provision_deactivate", ...)
    assert active["PATH"] == f"{prefix}/nvcc:{prefix}/bin:{BASE_PATH}"
    assert active["LD_LIBRARY_PATH"] == f"{prefix}/links"
    assert active["CONDA_PREFIX"] == str(prefix)
    assert (active["NOTE"], active["EMPTY"], active["PROVISION_ENV"]) == (AWKWARD, "", "demo")
    assert active["XLA_FLAGS"] == "--ours=1"
    assert after == before


@pytest.mark.parametrize(("inherited", "kept"), [("", ""), ("/a:/b", ":/a:/b"), (":/a:::/b c:", ":/a:/b c")])
def test_the_users_values_survive(shell, prefix, inherited, kept):
    mine = {"LD_LIBRARY_PATH": inherited, "CUDA_ROOT": AWKWARD, "NOTE": "", "XLA_FLAGS": "--a\n --b"}
    before, active, after = shell.run(..., shell.activate(prefix), ..., "provision_deactivate", ..., **mine)
    assert active["LD_LIBRARY_PATH"] == f"{prefix}/links{kept}"
    assert active["XLA_FLAGS"] == "--ours=1 --a\n --b"
    assert active["CUDA_ROOT"] == f"{prefix}/cuda"
    assert after == before


def test_entries_added_since_are_kept(shell, tmp_path):
    (after,) = shell.run(
        shell.activate(build(tmp_path / "env")),
        shell.export("PATH", '/first:"$PATH"'),
        shell.export("LD_LIBRARY_PATH", '/x:"$LD_LIBRARY_PATH":/y'),
        shell.export("XLA_FLAGS", '"$XLA_FLAGS --mine"'),
        "provision_deactivate",
        ...,
    )
    assert after["PATH"] == f"/first:{BASE_PATH}"
    assert (after["LD_LIBRARY_PATH"], after["XLA_FLAGS"]) == ("/x:/y", "--mine")


def test_a_variable_that_is_set_and_added_to(shell, tmp_path):
    prefix = build(tmp_path / "env", variables=(("LD_LIBRARY_PATH", "/given"), ("XLA_FLAGS", "--given")))
    before, active, after = shell.run(
        ..., shell.activate(prefix), ..., "provision_deactivate", ..., XLA_FLAGS="--old"
    )
    assert (active["LD_LIBRARY_PATH"], active["XLA_FLAGS"]) == (f"{prefix}/links:/given", "--ours=1 --given")
    assert after == before


def test_activating_again_replaces(shell, prefix, tmp_path):
    cpu = build(tmp_path / "cpu", prepend=(), variables=(), flags=(), leases=None)
    first, second = shell.activate(prefix), shell.activate(cpu)
    before, once, twice, other, after = shell.run(
        ..., first, ..., first, ..., second, ..., "provision_deactivate", ...
    )
    assert twice == once
    assert other["PATH"] == f"{cpu}/bin:{BASE_PATH}"
    assert not any(str(prefix) in value for value in other.values())
    assert after == before
    assert not list((prefix / "leases").iterdir())


def test_a_shell_that_inherited_an_activation(shell, prefix, tmp_path):
    other = build(tmp_path / "other")
    child = shlex.join(shell.script(shell.activate(other), ..., "provision_deactivate", ...))
    bash = Shell("bash", shell.folder)
    active, after = bash.run(bash.activate(prefix), child, LD_LIBRARY_PATH="/mine")
    assert active["LD_LIBRARY_PATH"] == f"{other}/links:/mine"
    assert (after["PATH"], after["LD_LIBRARY_PATH"]) == (BASE_PATH, "/mine")
    assert not any("PROVISION" in name for name in after)
    assert len(list((prefix / "leases").iterdir())) == 1


def test_the_previous_environment_may_be_gone(shell, prefix, tmp_path):
    gone = build(tmp_path / "gone")
    lines = shell.activate(gone), f"rm -r {gone}", shell.activate(prefix), "provision_deactivate"
    before, after = shell.run(..., *lines, ...)
    assert after == before


def test_other_packages_hooks_run_in_order(shell, prefix):
    add_hooks(prefix, shell)
    (after,) = shell.run(shell.activate(prefix), "provision_deactivate", ..., TRACE="start")
    assert after["TRACE"] == "start activate-a activate-b deactivate-b deactivate-a"


@pytest.mark.parametrize("name", ["bash", "zsh", "dash"])
def test_strict_options_stay_on(name, prefix, tmp_path):
    shell = Shell(name, tmp_path)
    (active,) = shell.run(shell.activate(prefix), 'export OPTIONS="$-"', ...)
    assert {"e", "u"} <= set(active["OPTIONS"])


def test_tcsh_evaluates_unquoted_backticks(tmp_path):
    shell, prefix = Shell("tcsh", tmp_path), build(tmp_path / "it's  here")
    (active,) = shell.run(shell.activate(prefix).replace('"', ""), ...)
    assert active["CONDA_PREFIX"] == str(prefix)


def without_conda(snapshot):
    kept = {name: value for name, value in snapshot.items() if not name.startswith(("CONDA_", "MAMBA_"))}
    return kept | {"PATH": [entry for entry in kept["PATH"].split(":") if not entry.endswith("condabin")]}


def test_micromamba_runs_the_hooks(shell, tmp_path):
    one, two = build(tmp_path / "one"), build(tmp_path / "two")
    before, first, again, second, back, after = shell.run(
        ...,
        *(shell.micromamba("activate", one), ...),
        *(shell.micromamba("reactivate"), ...),
        *(shell.micromamba("activate", two), ...),
        *(shell.micromamba("deactivate"), ...),
        *(shell.micromamba("deactivate"), ...),
        LD_LIBRARY_PATH="/mine",
    )
    assert first["PATH"].startswith(f"{one}/nvcc:{one}/bin:")
    assert (first["LD_LIBRARY_PATH"], first["NOTE"]) == (f"{one}/links:/mine", AWKWARD)
    assert second["LD_LIBRARY_PATH"] == f"{two}/links:/mine"
    assert str(one) not in second["PATH"]
    for later in (again, back):
        assert without_conda(later)["PATH"] == without_conda(first)["PATH"]
        assert later["LD_LIBRARY_PATH"] == first["LD_LIBRARY_PATH"]
    assert without_conda(after) == without_conda(before)


def test_deactivation_returns_to_a_conda_environment(shell, prefix, tmp_path):
    below = shell.micromamba("activate", build(tmp_path / "below"))
    before, after = shell.run(below, ..., shell.activate(prefix), "provision_deactivate", ...)
    assert after == before


def test_a_lease_names_the_shell_until_deactivation(shell, prefix):
    pid = shell.export("PID", "$fish_pid" if shell.name == "fish" else "$$")
    (active,) = shell.run(shell.activate(prefix), pid, ..., SLURM_JOB_ID="42")
    (lease,) = (prefix / "leases").iterdir()
    assert (lease.name, lease.read_text()) == (f"{active['PID']}@{os.uname().nodename}", "42\n")
    shell.run(shell.activate(prefix), "provision_deactivate")
    assert list((prefix / "leases").iterdir()) == [lease]


@pytest.mark.parametrize("name", ["bash", "zsh"])
def test_a_subshell_leaves_its_parents_lease(name, prefix, tmp_path):
    shell = Shell(name, tmp_path)
    shell.run(shell.activate(prefix), "(provision_deactivate)", "true")
    assert len(list((prefix / "leases").iterdir())) == 1


def test_a_lease_that_cannot_be_written_is_silent(shell, prefix):
    (prefix / "leases").rmdir()
    (prefix / "leases").touch()
    before, after = shell.run(..., shell.activate(prefix), "provision_deactivate", ...)
    assert after == before


def test_a_command_keeps_its_process_arguments_streams_and_status(prefix):
    (prefix / "etc/conda/activate.d/noisy.sh").write_text("echo noise; set -- lost; read -r line\n")
    code = "import os, sys; print([os.getpid(), os.environ['NOTE'], input(), *sys.argv[1:]]); sys.exit(7)"
    command = activated_command(prefix, [sys.executable, "-c", code, AWKWARD, ""])
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as child:
        printed, _ = child.communicate("typed\n")
    assert (child.returncode, printed) == (7, f"{[child.pid, AWKWARD, 'typed', AWKWARD, '']}\n")
    assert [lease.name for lease in (prefix / "leases").iterdir()] == [f"{child.pid}@{os.uname().nodename}"]


def test_a_missing_command_is_status_127(prefix):
    done = subprocess.run(activated_command(prefix, ["-absent"]), capture_output=True, text=True)
    assert (done.returncode, "-absent: not found" in done.stderr) == (127, True)


def test_activated_environ(prefix):
    base = {"PATH": BASE_PATH, "odd.name": "kept", "BYTES": os.fsdecode(b"\xff"), "SHLVL": "3"}
    result = activated_environ(prefix, base)
    assert result["PATH"] == f"{prefix}/nvcc:{prefix}/bin:{BASE_PATH}"
    assert result["NOTE"] == AWKWARD
    assert all(result[name] == base[name] for name in base.keys() - {"PATH"})
    assert activated_environ(prefix, result) == result
    assert not list((prefix / "leases").iterdir())


def test_a_hook_that_exits_is_reported(prefix):
    (prefix / "etc/conda/activate.d/broken.sh").write_text("echo no licence >&2; exit 3\n")
    with pytest.raises(InstallFailed, match=r"status 3.*no licence"):
        activated_environ(prefix, {})


def test_guess_shell_prefers_the_calling_shell(shell):
    guess = shell.file("from provisioner.envs.activation import guess_shell; print(guess_shell())")
    script = shell.script(f"{shell.quote(sys.executable)} {guess}", "true")
    done = subprocess.run(script, env={**os.environ, "SHELL": "/bin/sh"}, capture_output=True, text=True)
    assert done.stdout == f"{shell.name}\n"


@pytest.mark.parametrize("name", ["", "1A", "A-B", "A B", "A=B", "é", "A\n", "UID", "path", "_PROVISION_X"])
def test_bad_variable_names(name):
    with pytest.raises(BadInput):
        check_variable(name)


def test_bad_input(prefix, tmp_path):
    with pytest.raises(BadInput, match="not supported"):
        activation_text(prefix, "powershell")
    with pytest.raises(BadInput, match="missing"):
        activated_command(tmp_path, ["true"])
    with pytest.raises(BadInput, match="entry of PATH"):
        build(tmp_path / "a:b")
    with pytest.raises(BadInput, match="NUL"):
        build(tmp_path / "nul", variables=(("A", "\0"),))


def test_importing_does_not_load_jinja():
    code = "import sys, provisioner.envs.activation; sys.exit('jinja2' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
