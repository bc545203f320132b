"""The packages that someone installed into a generation without provision, and that no lock holds."""

import shlex
from pathlib import Path
from urllib.parse import unquote, urlsplit

from provisioner.core import sources, versions
from provisioner.core.causes import Cause
from provisioner.core.findings import Finding, warning
from provisioner.core.redact import redact
from provisioner.envs import inventory, requirements
from provisioner.envs.environment import Environment
from provisioner.envs.inventory import Package
from provisioner.envs.requirements import Key
from provisioner.lock.model import LockedStack


def listed(found: Environment) -> list[Finding]:
    """A warning for `verify` about packages that are not in the lock.

    A locked package at another version is left out, because the lock check reports it.
    """
    locked = _versions(found.stack)
    extra = {key: package for key, package in unlocked(found).items() if key not in locked}
    return _finding(found, extra, "Installed by hand, so the next build will not have")


def lost(found: Environment, new: LockedStack) -> list[Finding]:
    """A warning about the packages installed by hand that a build of `new` would not have."""
    before, after = _versions(found.stack), _versions(new)
    gone = {
        key: package
        for key, package in unlocked(found).items()
        if key not in after or (key in before and before[key] == after[key])
    }
    return _finding(found, gone, "Installed by hand, and left behind by this build")


def unlocked(found: Environment) -> dict[Key, Package]:
    locked = _versions(found.stack)
    local = {Path(found.record.project or "/", each.path).resolve() for each in found.stack.entry.local}
    local_names = {each.name for each in found.stack.entry.local}

    def is_foreign(key: Key, package: Package) -> bool:
        if key in locked:
            return bool(locked[key]) and versions.parsed(locked[key]) != versions.parsed(package.version)
        origin = inventory.direct_url(package)
        return key[1] not in local_names and not (
            origin and Path(unquote(urlsplit(origin.url).path)) in local
        )

    conda = {("conda", name): package for name, package in inventory.conda_packages(found.prefix).items()}
    pip = {("pip", name): package for name, package in inventory.installed(found.prefix).items()}
    foreign = {key: package for key, package in (conda | pip).items() if is_foreign(key, package)}
    owners = inventory.conda_owners(found.prefix) if foreign.keys() & pip.keys() else {}
    return {key: package for key, package in foreign.items() if key[0] == "conda" or key[1] not in owners}


def _versions(stack: LockedStack) -> dict[Key, str]:
    """The locked versions. A package from a URL gets "", because its version may depend on its build."""
    conda = {("conda", package.name): package.version for package in stack.conda}
    return conda | {("pip", package.name): "" if package.url else package.version for package in stack.pip}


def _finding(found: Environment, packages: dict[Key, Package], said: str) -> list[Finding]:
    if not packages:
        return []
    needs = requirements.needs(found.prefix, found.stack.entry.plan.python, {})
    needed = {other for key in packages for other in needs.get(key, ())}
    wanted = [key for key in packages if key not in needed] or list(packages)
    words = ["provision", "add", *(_spec(key, packages[key]) for key in wanted), "-n", found.record.name]
    names = ", ".join(f"{package.name} {package.version}" for package in packages.values())
    remedy = f"To keep {'them' if len(packages) > 1 else 'it'}, run: {shlex.join(words)}"
    return [warning(Cause.CHANGED, f"{said}: {names}.", remedy)]


def _spec(key: Key, package: Package) -> str:
    if key[0] == "conda":
        return f"{sources.CONDA_FORGE}::{package.name}=={package.version}"
    if not (origin := inventory.direct_url(package)):
        return f"{package.name}=={package.version}"
    repository = origin.vcs_info
    url = f"{repository.vcs}+{origin.url}@{repository.commit_id}" if repository else origin.url
    return redact(f"{package.name} @ {url}")
