"""A user whose sources, beyond PyPI and conda-forge, are stand-ins on loopback."""

import re
import subprocess
from pathlib import Path

import uv

from provisioner.lock.folder import read_lock
from provisioner.tools import index
from tests.support import pages
from tests.support.pages import binary_wheel

A100 = ("--driver", "535.104.05", "--gpu", "A100")
FLASH = "made/flash-attention/v{}"


class Site:
    """A user, and the folder that is served to them. Every source beyond the first two has a mirror."""

    def __init__(self, provision, root, url, asked):
        self.provision, self.root, self.url, self.asked = provision, root, url, asked
        self.mirrors = {"pytorch": "whl", "jax-releases": "jax", "extensions": "made", "nvidia": "nvidia"}

    def words(self, *allowed):
        names = ",".join(["pypi", "conda-forge", *(allowed or ("pytorch", "jax-releases", "extensions"))])
        return (f"--sources={names}", *(f"--mirror={n}={self.url}/{at}" for n, at in self.mirrors.items()))

    def torch(self, version):
        binary_wheel(self.root / "whl" / version.partition("+")[2], "torch", version)

    def flash(self, release, local, **more):
        """Its metadata has the bare release, as the real ones' has."""
        folder = self.root / FLASH.format(release)
        return binary_wheel(folder, "flash_attn", f"{release}+{local}", inside=release, **more)

    def pyg(self, build, *versions):
        for version in versions:
            binary_wheel(self.root / f"made/pyg/torch-{build}", "torch_scatter", version, requires=["six"])
        pages.index_links(self.root / f"made/pyg/torch-{build}.html", self.root / f"made/pyg/torch-{build}")

    def lock(self, requirements, *words, allowed=(), machine=A100, status=0):
        pages.index_pytorch(self.root)
        self.project = self.provision.project(requirements)
        words = (*machine, "--python=3.10", *words, *self.words(*allowed))
        self.said = self.provision.json("lock", "e", *words, cwd=self.project, status=status)
        if status:
            return {}
        (self.stack,) = read_lock(self.project / "lockfiles/e").stacks
        return {package.name: package for package in self.stack.pip}

    def run(self, *words, **options):
        return self.provision(*words, *self.words(), cwd=self.project, **options)

    def passes_on(self, expected, machine=A100, with_pip=False):
        """`create`, a bundle and every export give the builds in `expected`."""

        def check(python):
            code = f"for m in {list(expected)}: print(__import__(m).built_for())"
            assert subprocess.check_output([python, "-c", code], text=True).split() == [*expected.values()]

        folder, envs = self.provision.folder, self.provision.home / "envs"
        self.run("create", "e", *machine, "--no-verify")
        check(envs / "e/bin/python")
        self.run("bundle", "e", "--output", folder / "e.tar")
        before = len(self.asked)
        self.provision(
            "create", "b", "--bundle", folder / "e.tar", *machine, "--no-verify", *self.words()[:1]
        )
        check(envs / "b/bin/python")
        assert len(self.asked) == before

        files = {"requirements": "requirements.txt", "pylock": "pylock.toml"}
        for format_ in (*files, "conda-lock", "environment", "dockerfile", "apptainer"):
            self.run(
                "export", "e", "--format", format_, "--output", out := folder / files.get(format_, format_)
            )
            text = out.read_text()
            assert all(p.sha256 in text for p in self.stack.pip) and self.url in text, format_
            for url in re.findall(rf"{self.url}/[^\s\"'#]*", text):
                assert index.exists(url), (format_, url)
        for file in files.values():
            copy = folder / f"from-{file}"
            subprocess.run([envs / "e/bin/python", "-m", "venv", "--without-pip", copy], check=True)
            cache = Path(self.provision.base_env["PROVISION_CACHE"], "uv")
            tool = [uv.find_uv_bin(), "pip", "install", "--cache-dir", cache, "--python", copy]
            if with_pip and file == "requirements.txt":
                tool = [envs / "e/bin/python", "-m", "pip", "--python", copy, "install", "--no-compile"]
            subprocess.run([*tool, "-q", "--no-deps", "-r", folder / file], check=True)
            check(copy / "bin/python")
