import os
import subprocess
import textwrap

import pytest

from provisioner.core.errors import BadInput
from provisioner.project.reader import read_project


class Repository:
    def __init__(self, root):
        self.root = root

    def write(self, files):
        for name, content in files.items():
            path = self.root / name
            path.parent.mkdir(parents=True, exist_ok=True)
            data = content if isinstance(content, bytes) else textwrap.dedent(content).lstrip("\n").encode()
            path.write_bytes(data)

    def read(self, files=None, path=".", **options):
        self.write(files or {})
        return read_project(self.root / path, **options)

    def lines(self, files=None, **options):
        return [self.line(requirement) for requirement in self.read(files, **options).requirements]

    def errors(self, files=None, **options):
        with pytest.raises(BadInput) as caught:
            self.read(files, **options)
        return caught.value.findings

    def error_places(self, files=None, **options):
        return [finding.message.partition(": ")[0] for finding in self.errors(files, **options)]

    def git(self, *words, date="2021-03-04T12:00:00Z"):
        env = os.environ | {"GIT_COMMITTER_DATE": date, "GIT_AUTHOR_DATE": "2001-01-01T00:00:00Z"}
        identity = ["-c", "user.name=Test", "-c", "user.email=test@example.org"]
        command = ["git", *identity, *map(str, words)]
        return subprocess.check_output(command, cwd=self.root, env=env, text=True).strip()

    def commit(self, files, date="2021-03-04T12:00:00Z"):
        self.write(files)
        self.git("init", "--quiet", "--initial-branch=main")
        self.git("add", "--all")
        self.git("commit", "--quiet", "--message=change", date=date)
        return self.git("rev-parse", "HEAD")

    @staticmethod
    def line(found):
        extras = f"[{','.join(found.extras)}]" if found.extras else ""
        text = found.name + extras + ",".join(sorted(found.specifier.split(",")))
        place = found.url or found.path
        text = f"{text} @ {place}".strip() if place else text
        return "-e " * found.editable + text + (f"; {found.marker}" if found.marker else "")


@pytest.fixture
def repo(tmp_path, monkeypatch):
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", os.devnull)
    monkeypatch.setenv("GIT_CONFIG_NOSYSTEM", "1")
    root = tmp_path / "a project's"
    root.mkdir()
    return Repository(root)
