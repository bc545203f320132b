import re

from provisioner.cli.commands import assemble


def imported(provision, *words, **options):
    done = provision(*words, env={"PYTHONPROFILEIMPORTTIME": 1}, **options)
    return set(re.findall(r"^import time:.*\| +(\S+)$", done.stderr, re.MULTILINE))


def test_plan_imports_nothing_heavy(provision):
    modules = imported(provision, "plan", "--driver=535.104", "--gpu=A100", cwd=provision.project("jax"))
    assert "typer" in modules
    assert not modules & {"rich", "jinja2", "yaml", "rattler", "filelock", "pynvml", "ssl", "asyncio"}


def test_each_command_is_the_same_alone_and_every_one_has_an_example():
    whole = assemble([])
    for command in whole.registered_commands:
        (alone,) = assemble([command.name]).registered_commands
        assert (alone.name, alone.help) == (command.name, command.help)
    grouped = [c for group in whole.registered_groups for c in group.typer_instance.registered_commands]
    assert [
        c.name for c in (*whole.registered_commands, *grouped) if "provision" not in (c.epilog or "")
    ] == []
