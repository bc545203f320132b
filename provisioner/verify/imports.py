"""Checks that a project's dependencies import."""

from collections.abc import Mapping, Sequence

from provisioner.catalog.catalog import Catalog
from provisioner.catalog.native import native
from provisioner.core import versions
from provisioner.core.causes import Cause
from provisioner.core.findings import Check, Finding, error, judged, listed, warning
from provisioner.envs import inventory
from provisioner.envs.inventory import Package
from provisioner.explain.suspects import explain_import
from provisioner.project.model import Origin
from provisioner.verify.probe_process import Answer, Interpreter, probe

_SHOWN = 8
# Top-level folders that packages install by mistake.
_STRAY = {
    "test",
    "tests",
    "testing",
    "doc",
    "docs",
    "example",
    "examples",
    "benchmarks",
    "scripts",
    "setup",
    "build",
}


def check_imports(
    interpreter: Interpreter,
    required: Sequence[str],
    optional: Sequence[str],
    variables: Mapping[str, str],
    remedy: str,
    excuses: Sequence[str] = (),
) -> tuple[Check, dict[str, Answer]]:
    """Returns the check, and the required modules that failed.

    A failure of an `optional` distribution is only a warning. So is one whose message has one of the
    `excuses`, which are about this machine.
    """
    installed = inventory.installed(interpreter.prefix)
    findings: list[Finding] = [
        error(Cause.FILES_DAMAGED, f"{name} is not installed.", "Rebuild the environment.")
        for name in required
        if name not in installed
    ]
    wanted = [
        (name, module)
        for name in (*required, *optional)
        if name in installed
        for module in modules(installed[name])
    ]
    failures: dict[str, Answer] = {}
    steps = [("import", {"module": module}) for _, module in wanted]
    for (name, module), step, answer in zip(
        wanted, steps, probe(interpreter, steps, variables=variables), strict=True
    ):
        # Try again in a process of its own, because some packages clash only when imported in a certain
        # order.
        if "error" in answer and "error" in (alone := probe(interpreter, [step], variables=variables)[0]):
            message = f"`import {module}` ({name} {installed[name].version}) fails: {brief(alone['error'])}"
            if any(excuse in alone["error"] for excuse in excuses):
                advice = "This machine lacks what it needs. Check it again where the project will run."
                findings.append(warning(cause_of(alone["error"]), message, advice))
                continue
            failures |= {module: alone} if name in required else {}
            known = explain_import(alone["trace"], {n: p.version for n, p in installed.items()}, Catalog())
            by_hand = native().remedy(alone["error"])
            advice = (
                by_hand
                or python_advice(alone["error"])
                or (remedy if name in required else "")
                or (f"{known.message} {known.remedy}" if known else "")
            )
            cause = Cause.MANUAL_INSTALL if by_hand else cause_of(alone["error"])
            findings.append((error if name in required else warning)(cause, message, advice))
    if not wanted and not findings:
        return Check("imports", "skip", "the project has no dependency to import"), {}
    return judged(
        "imports", findings, f"{len(wanted) - len(findings)} of {len(wanted)} modules import"
    ), failures


def excuses(catalog: Catalog, *, has_gpu: bool, wants_gpu: bool) -> tuple[str, ...]:
    """What a sound package may say here when it is imported.

    A CPU environment may not link the driver's libraries: it then has the wrong build of a package.
    """
    facts = catalog.starting
    of_driver = () if has_gpu else (*facts.no_driver, *(facts.driver_libraries if wants_gpu else ()))
    return (*of_driver, *facts.needs["a display"], *facts.needs["a login"])


def unmet(
    interpreter: Interpreter, imported: Mapping[str, Origin], catalog: Catalog, name: str
) -> list[Finding]:
    """Reports the modules that the project's code imports and nothing installs.

    Often only a few scripts need them.
    """
    missing = probe(interpreter, [("find", {"modules": sorted(imported)})])[0].get("missing", [])
    if not missing:
        return []
    named = listed([f"{module} ({imported[module]})" for module in missing], _SHOWN)
    message = f"The project's code imports {named}, which nothing installs."
    remedy = "If you need that code and know the package, give it to `provision add`."
    if providers := list(filter(None, map(catalog.package_of, missing[:_SHOWN]))):
        flags, words = " ".join(f"--with {provider}" for provider in providers), " ".join(providers)
        remedy = f"If you need them, create it with {flags}, or run: provision add {words} -n {name}"
    return [warning(Cause.UNDECLARED_IMPORT, message, remedy)]


def modules(package: Package) -> list[str]:
    """Returns the modules that a user of this distribution would import."""
    recorded = [file.path for file in package.files()]
    paths = [path.split("/") for path in recorded if path.endswith((".py", ".so"))]
    found = {parts[0].partition(".")[0] for parts in paths if len(parts) == 1}
    regular = {tuple(parts[:-1]) for parts in paths if parts[-1] == "__init__.py" and len(parts) > 1}
    # Under a namespace such as `google`, the packages are one or more levels down.
    found |= {
        ".".join(parts) for parts in regular if not any(parts[:n] in regular for n in range(1, len(parts)))
    }
    # A package of data alone lists its folders in top_level.txt too, even those that it does not install.
    is_elsewhere = not recorded or any(path.endswith(".pth") for path in recorded)
    if not paths and is_elsewhere and (top_level := package.record / "top_level.txt").is_file():
        found = set(top_level.read_text(errors="replace").split())
    public = sorted(
        name
        for name in found
        if all(
            part.isidentifier() and not part.startswith("_") and part not in _STRAY
            for part in name.split(".")
        )
    )
    named = [name for name in public if versions.canonical(name) == package.name]
    related = [name for name in public if name.lower().replace("_", "") in package.name.replace("-", "")]
    return named or related or sorted(public, key=lambda name: name.count("."))[:1]


def cause_of(text: str) -> Cause:
    if "GLIBCXX_" in text or "CXXABI_" in text:
        return Cause.LIBSTDCXX_TOO_OLD
    if "GLIBC_" in text:
        return Cause.GLIBC_TOO_OLD
    return Cause.LIBRARY_MISSING if "cannot open shared object" in text else Cause.PYTHON_PACKAGE_DRIFT


def python_advice(text: str) -> str:
    last = Catalog().packages.last_python(text)
    return (
        f"It was written for an older Python: add --python {last}, or a later release with --with."
        if last
        else ""
    )


def brief(text: str) -> str:
    lines = [line.strip() for line in text.splitlines() if line.strip()]
    return " ".join(lines[:3])[:400]
