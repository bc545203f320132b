"""Imports flow one way: each package imports only those in the rows after its own."""

import ast
from pathlib import Path

import provisioner

ROOT = Path(provisioner.__file__).parent
LAYERS = [
    ["__main__"],
    ["cli"],
    ["commands"],
    ["bundle", "cluster", "doctor"],
    ["reconcile"],
    ["resolve", "exports"],
    ["install", "verify"],
    ["explain", "sandbox"],
    ["context"],
    ["envs"],
    ["image"],
    ["lock"],
    ["stack"],
    ["request"],
    ["project", "target"],
    ["catalog"],
    ["tools"],
    ["core"],
    ["__init__", "__version__"],
]
DEPTH = {name: depth for depth, names in enumerate(LAYERS) for name in names}


def imported(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.ImportFrom) and node.module and not node.level:
            names = [f"{node.module}.{alias.name}" for alias in node.names]
        else:
            names = [alias.name for alias in node.names] if isinstance(node, ast.Import) else []
        yield from (name.split(".")[1] for name in names if name.startswith("provisioner."))


def test_imports_flow_one_way():
    wrong = [
        f"{path.relative_to(ROOT)} imports {other}"
        for path in ROOT.rglob("*.py")
        if (own := path.relative_to(ROOT).parts[0].removesuffix(".py"))
        for other in imported(path)
        if own == "probe" or (other != own and DEPTH[other] <= DEPTH[own])
    ]
    assert not wrong


def test_the_probe_is_python_3_7():
    for path in ROOT.glob("probe/*.py"):
        assert ast.parse(path.read_text(), feature_version=(3, 7)).body


def test_no_package_holds_more_than_22_modules():
    sizes = {path.parent: len(list(path.parent.glob("*.py"))) for path in ROOT.rglob("__init__.py")}
    assert {package: size for package, size in sizes.items() if size > 22} == {}
