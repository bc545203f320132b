"""The program's entry. `run` wraps jobs, so it starts without loading the rest."""

import gc
import os
import signal
import sys


def main() -> None:
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)  # Nothing needs tidying yet.
    if sys.getfilesystemencoding() == "ascii":  # Then no other text could reach a file name or a program.
        os.execv(sys.executable, [sys.executable, "-X", "utf8", *sys.orig_argv[1:]])
    # A command is short, and most of what it allocates is its imports, which no collection frees.
    gc.set_threshold(200_000)
    arguments = sys.argv[1:]
    if arguments[:1] == ["run"] and "--" in arguments[1:3] and arguments[-1] != "--":
        from provisioner.cli.run import run_if_possible

        name = None if arguments[1] == "--" else arguments[1]
        run_if_possible(name, arguments[arguments.index("--") + 1 :])
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])  # Until `execute` can report it.
    from provisioner.cli.app import execute

    status = execute(arguments)
    gc.freeze()  # Spares the collections at exit too.
    sys.exit(status)
