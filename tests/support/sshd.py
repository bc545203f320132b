"""A real sshd on loopback. Each key leads to a machine with its own stand-in NVML and a talkative login."""

import contextlib
import getpass
import os
import shlex
import shutil
import socket
import subprocess
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import pytest

from tests.support.nvml import stand_in

MACHINES = {"a100": ("580.65.06", "NVIDIA A100-SXM4-80GB"), "l4": ("550.54.15", "NVIDIA L4")}

_SERVER = """\
ListenAddress 127.0.0.1:{port}
HostKey {folder}/host
PidFile none
AuthorizedKeysFile {folder}/authorized
AuthenticationMethods publickey
StrictModes no
UsePAM no
Banner {folder}/banner
"""
_CLIENT = """\
Host *
HostName 127.0.0.1
Port {port}
User {user}
IdentityFile {folder}/%n
IdentitiesOnly yes
IdentityAgent none
UserKnownHostsFile {folder}/known
StrictHostKeyChecking accept-new
"""
_LOGIN = """\
echo 'Welcome, researcher, to a GPU with driver 1.0'; printf 'Quota: 3 of 5 GB'
export {variables}
"$SHELL" -c "$SSH_ORIGINAL_COMMAND"
status=$?
echo 'Goodbye, and log, out, soon'
exit $status
"""


@dataclass
class Sshd:
    folder: Path

    def via(self, machine, *options):
        return shlex.join(["ssh", "-F", str(self.folder / "client"), *options, machine])


@contextlib.contextmanager
def running_sshd():
    if not (program := shutil.which("sshd", path="/usr/sbin")):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("needs openssh-server")
    if os.geteuid() == 0:
        os.makedirs("/run/sshd", exist_ok=True)
    with tempfile.TemporaryDirectory(prefix="sshd-") as name:
        port = _configure(folder := Path(name))
        daemon = subprocess.Popen([program, "-D", "-f", folder / "server", "-E", folder / "log"])
        try:
            while not _listens(port):
                assert daemon.poll() is None, (folder / "log").read_text()
                time.sleep(0.05)
            yield Sshd(folder)
        finally:
            daemon.terminate()
            daemon.wait()


def _configure(folder):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    for key in ("host", *MACHINES):
        subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", folder / key], check=True)
    with (folder / "authorized").open("w") as keys:
        for machine, (driver, gpu) in MACHINES.items():
            told = stand_in(folder / "nvml", driver, [gpu]) | {"XDG_CONFIG_HOME": str(folder)}
            variables = shlex.join(f"{name}={value}" for name, value in told.items())
            (folder / f"{machine}.sh").write_text(_LOGIN.format(variables=variables))
            keys.write(f'command="sh {folder}/{machine}.sh" {(folder / f"{machine}.pub").read_text()}')
    (folder / "banner").write_text("*** Authorised users only ***\n")
    (folder / "server").write_text(_SERVER.format(folder=folder, port=port))
    (folder / "client").write_text(_CLIENT.format(folder=folder, port=port, user=getpass.getuser()))
    return port


def _listens(port):
    with socket.socket() as client:
        return client.connect_ex(("127.0.0.1", port)) == 0
