"""Runs the real command line in a child process."""

import json
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from tests.support.hints import check_hints

ROOT = Path(__file__).parents[2]


@dataclass
class Provision:
    home: Path
    folder: Path
    """The working folder, outside the home."""
    base_env: dict

    def __call__(self, *words, status=0, env=None, cwd=None, stdin=None):
        """Fails the test on a traceback, a hint that does not parse, or any exit status but `status`.

        None accepts every status.
        """
        done = subprocess.run(
            self.command(*words),
            env=self.environ(env),
            cwd=cwd or self.folder,
            input=stdin or "",
            capture_output=True,
            text=True,
            timeout=3000,
        )
        said = f"{done.stdout}\n{done.stderr}"
        assert "\nTraceback" not in f"\n{done.stderr}", said
        assert "[internal-error]" not in done.stderr, said
        assert status in (None, done.returncode), f"exit status {done.returncode}\n{said}"
        check_hints(said)
        return done

    def json(self, *words, **options):
        return json.loads(self(*words, "--json", **options).stdout)

    def command(self, *words):
        return [sys.executable, "-m", "provisioner", *map(str, words)]

    def environ(self, more=None):
        """A value of None in `more` unsets the variable."""
        merged = self.base_env | {"PROVISION_HOME": str(self.home)} | (more or {})
        return {name: str(value) for name, value in merged.items() if value is not None}

    def project(self, files, name="project"):
        """A project of these files, or with this text as its requirements.txt."""
        root = self.folder / name
        for path, text in ({"requirements.txt": files} if isinstance(files, str) else files).items():
            (root / path).parent.mkdir(parents=True, exist_ok=True)
            (root / path).write_text(text)
        return root

    def example(self, name):
        return shutil.copytree(ROOT / "examples" / name, self.folder / name, dirs_exist_ok=True)

    def delete_home(self):
        shutil.rmtree(self.home, ignore_errors=True)


def causes(document, severity="error"):
    return [finding["cause"] for finding in document["findings"] if finding["severity"] == severity]


def checks(document):
    return {check["name"]: check for check in document["checks"]}
