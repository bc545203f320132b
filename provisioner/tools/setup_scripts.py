"""Gives a setup.py what pip gave it, and today's build backends do not."""

import re

_PRELOADED = (b"os", b"setuptools", b"sys")
_ASKS_FOR_DEVELOP = re.compile(rb"""["']develop["'] (?:not )?in (?:sys\.)?argv""")
_AS_DEVELOP = """\
import setuptools, distutils.core, sys
def setup(_setup=distutils.core.setup, **options):
    sys.argv[:] = [word for word in sys.argv if word != "develop"]
    return _setup(**options)
distutils.core.setup = setup
sys.argv.append("develop")
"""
"""The script sees the command among its arguments. setuptools does not, since it would install at once."""
_WRAPPER = """\
import builtins, os, setuptools, sys
names = dict(__name__="__main__", __file__=__file__, __builtins__=builtins)
exec(compile({source!r}, __file__, "exec"), dict(names, os=os, setuptools=setuptools, sys=sys))
"""


def as_pip_ran_it(source: bytes, *, editable: bool = False) -> str | None:
    """A script to run in its place, or None if it needs none.

    pip ran it inside a script of its own. There `__builtins__` is a module and takes a flag, and some modules
    are imported already. For an `editable` install, its command was `develop`.
    """
    if editable and _ASKS_FOR_DEVELOP.search(source):
        return _AS_DEVELOP + _WRAPPER.format(source=source)
    is_lacking = any(
        re.search(rb"(?<![\w.])(?<!from )%b\.\w" % name, source)
        and not re.search(rb"import .*\b%b\b" % name, source)
        for name in _PRELOADED
    )
    return _WRAPPER.format(source=source) if is_lacking or b"__builtins__" in source else None
