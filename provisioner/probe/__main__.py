"""Usage: python __main__.py STEPS.json. Prints one line of JSON for each step as it ends."""

import importlib
import importlib.util
import os
import sys


def _start() -> None:
    # Load this folder under a private name and keep it off sys.path, so that our modules cannot hide the
    # environment's.
    here = os.path.dirname(os.path.realpath(__file__))
    sys.path[:] = [entry for entry in sys.path if os.path.realpath(entry) != here]
    name = "_provision_probe"
    spec = importlib.util.spec_from_file_location(name, os.path.join(here, "__init__.py"))
    assert spec is not None
    sys.modules[name] = importlib.util.module_from_spec(spec)
    importlib.import_module(name + ".steps").main(sys.argv.pop())


if __name__ == "__main__":
    _start()
