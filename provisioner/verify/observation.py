"""Measures the stack that an environment really loads."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from provisioner.catalog.builds import Build
from provisioner.catalog.catalog import Catalog
from provisioner.catalog.tables import matches
from provisioner.core import versions
from provisioner.envs import inventory
from provisioner.envs.activation import COMPAT_TEST
from provisioner.envs.inventory import Package
from provisioner.stack import installed
from provisioner.stack.model import Component, Framework, Stack
from provisioner.target.host import Host
from provisioner.verify import elf, ptxas
from provisioner.verify.probe_process import Answer, Interpreter, Step, probe

_NO_DRIVER = re.compile(r"libcuda\.so[.\d]*: cannot open")


class Observation(Struct, frozen=True, kw_only=True):
    stack: Stack
    failures: dict[str, Answer]
    """The frameworks that do not import."""
    mapped: tuple[str, ...]
    """Every shared library in the process, once all was loaded."""
    distributions: dict[str, Package]


def observe(
    interpreter: Interpreter,
    order: Sequence[str],
    hosts: Sequence[Host],
    catalog: Catalog,
    *,
    expected: Iterable[str] = (),
    on_cpu: Sequence[str] = (),
) -> Observation:
    """Imports the frameworks in `order`, in one process.

    `expected` names libraries that must load too. The frameworks `on_cpu` are imported, and not judged.
    """
    variables = {k: v for name in order for k, v in catalog.frameworks[name].probe_variables.items()}
    found, packages = find_packages(interpreter)
    judged = [name for name in order if name not in on_cpu]
    binaries = {name: _binaries(name, found, catalog) for name in judged}
    codes = {name: _framework_code(paths) for name, paths in binaries.items()}
    builds = {name: installed.build_of(name, packages, hosts[0].arch, catalog) for name in judged}

    # Ask each framework for its CUDA version first, because that decides which sonames to load.
    describing: list[Step] = [("describe", {"framework": name}) for name in order]
    unknown = any(codes[name] and not (build and build.cuda) for name, build in builds.items())
    said = (
        dict(zip(order, probe(interpreter, describing, variables=variables), strict=True)) if unknown else {}
    )
    guesses = [
        _framework(name, packages, builds[name], codes[name], said.get(name, {}), catalog) for name in judged
    ]
    loads = dict(_load_steps(guesses, binaries, set(expected), catalog))
    setup = [*describing, *(("preload", {"framework": guess.name}) for guess in guesses if guess.gpu)]

    def ask() -> list[Answer]:
        steps: list[Step] = [*setup, *loads.values(), ("mapped", {})]
        return probe(interpreter, steps, setup=len(setup), variables=variables)

    answers = ask()
    if any(_NO_DRIVER.search(answer.get("error", "")) for answer in answers[len(setup) :]):
        # Parts of some cuDNN releases link to the driver, so skip them here. On a GPU machine, the kernels
        # load them.
        loads = {
            name: ("load", step[1] | {"self_checks": (), "lazy_parts": ()}) for name, step in loads.items()
        }
        answers = ask()

    said = dict(zip(order, answers, strict=False))
    frameworks = tuple(
        _framework(name, packages, builds[name], codes[name], said[name], catalog) for name in judged
    )
    mapped = tuple(answers[-1].get("files", ()))
    own_faults = {
        k: v for answer in answers[len(order) : len(setup)] for k, v in answer.get("faults", {}).items()
    }
    loaded = dict(zip(loads, answers[len(setup) :], strict=False))
    components = [
        *(
            _unloaded_cudnn(c, interpreter.prefix, found) if c.name == "cudnn" and not c.version else c
            for c in _libraries(frameworks, loaded, own_faults, mapped, catalog)
        ),
        *_compiler(frameworks, said, interpreter.environ, hosts, catalog),
    ]
    stack = installed.stack_of(frameworks, tuple(components), packages, catalog)
    stack = replace(stack, forward_compat=usable_compat(interpreter.prefix, catalog))
    failures = {name: answer for name, answer in said.items() if "error" in answer}
    return Observation(stack=stack, failures=failures, mapped=mapped, distributions=found)


def usable_compat(prefix: Path, catalog: Catalog) -> str | None:
    """The release of cuda-compat that activation can use, if its libraries are whole. None is loaded."""
    table = catalog.hardware.forward_compat
    if not (prefix / COMPAT_TEST).is_file():
        return None
    paths = [Path(os.path.realpath(prefix / table.folder / name)) for name in table.libraries]
    for release, package in table.releases.items():
        if all(path.name.endswith(f".so.{package.driver}") and elf.needed(path) for path in paths):
            return release
    return None


def find_packages(interpreter: Interpreter) -> tuple[dict[str, Package], dict[str, str]]:
    """Returns the distributions that the interpreter would import, and a table of their versions and
    Python's.
    """
    about = probe(interpreter, [("interpreter", {})])[0]
    folders = [Path(entry) for entry in about.get("path", ()) if entry]
    found = inventory.distributions(folders) if folders else inventory.installed(interpreter.prefix)
    python = {"python": about["python"]} if "python" in about else {}
    return found, {name: package.version for name, package in found.items()} | python


def _binaries(name: str, found: Mapping[str, Package], catalog: Catalog) -> list[Path]:
    table = catalog.frameworks[name]
    folders = dict.fromkeys(package.base for package in found.values() if table.owns(package.name))
    return [path for folder in folders for pattern in table.binaries for path in sorted(folder.glob(pattern))]


def _framework_code(binaries: Sequence[Path]) -> str:
    """Returns the GPU targets of all the files together, because some files serve only one GPU family."""
    return " ".join(dict.fromkeys(entry for path in binaries for entry in elf.device_code(path).split()))


def _framework(
    name: str, packages: Mapping[str, str], build: Build | None, code: str, said: Answer, catalog: Catalog
) -> Framework:
    """Describes an installed framework. Measured values override the catalog's."""
    claimed = installed.framework(name, packages, build, catalog)
    if not code:
        return Framework(name=name, label=claimed.label, gpu=False)
    cuda = versions.first(said.get("cuda") or claimed.cuda or "", 2) or None
    same_major = bool(cuda and claimed.cuda and versions.major(cuda) == versions.major(claimed.cuda))
    return replace(
        claimed,
        gpu=True,
        code=said.get("code") or (code if catalog.frameworks[name].code else ""),
        cuda=cuda,
        cudnn=said.get("cudnn") or claimed.cudnn,
        toolkits=claimed.toolkits if same_major else f"=={versions.major(cuda)}.*" if cuda else "",
        glibc=None,
        ptxas=catalog.frameworks[name].ptxas,
    )


def _load_steps(
    frameworks: Sequence[Framework], binaries: Mapping[str, list[Path]], expected: set[str], catalog: Catalog
) -> Iterator[tuple[str, Step]]:
    users = [framework for framework in frameworks if framework.gpu and framework.cuda]
    paths = [elf.search_paths(path) for framework in users for path in binaries[framework.name]]
    linked = {name for each in frameworks if each.gpu for name in catalog.frameworks[each.name].libraries}
    required = expected | {name for name in linked if not catalog.libraries[name].on_demand}
    for name, library in catalog.libraries.items():
        # The framework that loads this library by name decides which soname is meant.
        ordered = sorted(users, key=lambda user: name not in catalog.frameworks[user.name].libraries)
        user = next((framework for framework in ordered if name != "cudnn" or framework.cudnn), None)
        if user and (soname := library.soname(user.cuda or "", user.cudnn)):
            arguments = {
                "soname": soname,
                "before": list(dict.fromkeys(folder for before, _ in paths for folder in before)),
                "after": list(dict.fromkeys(folder for _, after in paths for folder in after)),
                "only_if_loaded": name not in required,
                "query": [library.query.symbol, library.query.style] if library.query else [],
                "cuda_symbol": library.cuda_symbol,
                "self_checks": library.self_checks,
                "lazy_parts": library.lazy_parts.get(versions.first(user.cudnn or "", 1), ()),
            }
            yield name, ("load", arguments)


def _libraries(
    frameworks: Sequence[Framework],
    loaded: Mapping[str, Answer],
    own_faults: Mapping[str, str],
    mapped: Sequence[str],
    catalog: Catalog,
) -> Iterator[Component]:
    built = next((framework.cuda for framework in frameworks if framework.gpu and framework.cuda), "")
    for name, answer in loaded.items():
        library = catalog.libraries[name]
        fault = answer.get("error") or answer.get("fault") or own_faults.get(name)
        if answer.get("absent") and not fault:
            continue
        version = answer.get("version")
        cuda = answer.get("cuda") or (
            catalog.release_of(name, version, built) if version and library.toolkit else None
        )
        # Include the library's sublibraries, even those that could not be loaded here.
        parts = f"lib{name}_*.so.{versions.first(version or '', 1)}"
        beside = Path(answer["path"]).parent.glob(f"{parts}*") if version and library.self_checks else ()
        used = {path.name: path for path in (*(path.resolve() for path in beside), *map(Path, mapped))}
        files = [path for name, path in used.items() if matches(name, library.kernels)]
        yield Component(
            name=name,
            version=version,
            cuda=cuda,
            code={path.name: code for path in files if (code := elf.device_code(path))},
            path=answer.get("path"),
            fault=fault and re.sub(r"^OSError: ", "", fault),
        )


def _unloaded_cudnn(cudnn: Component, prefix: Path, found: Mapping[str, Package]) -> Component:
    """Identifies a cuDNN that does not load, from its package and its files."""
    packages = (*found.values(), *inventory.conda_packages(prefix).values())
    for package in (p for p in packages if re.search(r"(^|-|lib)cudnn(-cu\d+)?$", p.name)):
        for file in package.files():
            if "/libcudnn_ops" in file.path and (path := package.base / file.path).is_file():
                cublas = elf.first_match(path, rb"libcublasLt\.so\.(\d+)")
                return replace(cudnn, version=package.version, cuda=cublas)
    return cudnn


def _compiler(
    frameworks: Sequence[Framework],
    said: Mapping[str, Answer],
    environ: Mapping[str, str],
    hosts: Sequence[Host],
    catalog: Catalog,
) -> Iterator[Component]:
    users = sorted((f for f in frameworks if f.gpu and f.ptxas != "no"), key=lambda f: f.ptxas != "required")
    if users and "error" not in (answer := said[users[0].name]):
        flagged = ptxas.flagged_toolkit(environ) if answer["reads_xla_flags"] else []
        toolkits = [*flagged, *answer["toolkits"]]
        capabilities = [gpu.compute_capability for host in hosts for gpu in host.gpus]
        yield ptxas.find_ptxas(toolkits, environ, capabilities, catalog.hardware.ptxas)
        yield ptxas.find_libdevice(toolkits, catalog.hardware.ptxas)
