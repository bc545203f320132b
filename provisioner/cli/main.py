"""The program's entry point. `run` wraps users' jobs, so it starts without importing the other commands."""

import gc
import os
import signal
import sys


def main() -> None:
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)  # There is nothing to clean up yet.
    # In an ASCII locale, other characters could not be used in file names or arguments.
    if sys.getfilesystemencoding() == "ascii":
        os.execv(sys.executable, [sys.executable, "-X", "utf8", *sys.orig_argv[1:]])
    # Collect garbage rarely. A command is short, and most of its memory is modules, which are never freed.
    gc.set_threshold(200_000)
    arguments = sys.argv[1:]
    if arguments[:1] == ["run"] and "--" in arguments[1:3] and arguments[-1] != "--":
        from provisioner.cli.run import run_if_possible

        name = None if arguments[1] == "--" else arguments[1]
        run_if_possible(name, arguments[arguments.index("--") + 1 :])
    # Hold back Ctrl-C until `execute` can report it.
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
    from provisioner.cli.app import execute

    status = execute(arguments)
    gc.freeze()  # This skips the garbage collections at exit too.
    sys.exit(status)
