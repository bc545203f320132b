from provisioner.project.code.imports import imported_modules


def test_only_unconditional_third_party_imports_count(repo):
    train = """
        import os, distutils, numpy.linalg
        from own import model
        from . import nothing
        try:
            import optional
        except ImportError:
            pass
        def later():
            import lazy
    """
    repo.write(
        {
            "train.py": train,
            "src/own/__init__.py": "from flax import linen\nimport numpy",
            "src/own/gym.py": "import gym",
            "scripts/run.py": "import helper",
            "scripts/helper.py": "import sys\nsys.path.append('../far')\nimport away",
            "far/away.py": "",
            "broken.py": "print 'old'",
            "binary.py": b"\0\xff",
            "tests/check.py": "import pytest",
            "sandbox/pyvenv.cfg": "",
            "sandbox/lib/x.py": "import installed",
            ".hidden/x.py": "import hidden",
            "third_party/x.py": "import vendored",
        }
    )
    found = {name: str(origin) for name, origin in imported_modules(repo.root).items()}
    assert found == {"flax": "src/own/__init__.py:1", "gym": "src/own/gym.py:1", "numpy": "train.py:1"}
