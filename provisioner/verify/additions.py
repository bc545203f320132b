"""After `add`, repeats only the checks that the new packages can affect."""

import shutil
from collections.abc import Collection
from importlib.metadata import PathDistribution
from pathlib import Path, PurePath

from msgspec.structs import replace

from provisioner.context import Context
from provisioner.core import versions
from provisioner.core.findings import Check
from provisioner.envs import inventory
from provisioner.envs.environment import Environment
from provisioner.envs.record import Record
from provisioner.lock.model import LockedStack
from provisioner.request.model import Overrides
from provisioner.verify import imports, integrity
from provisioner.verify.verification import Proof, VerifyJob

_SCRIPTS = {"console_scripts", "gui_scripts"}


def is_inert(before: Environment, prefix: Path, overrides: Overrides, stack: LockedStack) -> bool:
    """Whether `prefix` is `before` plus packages that nothing in `before` would have noticed."""
    old, sought = before.stack, before.record.sought
    new = [package for package in stack.pip if package not in old.pip]
    same = (
        set(old.pip) <= set(stack.pip)
        and set(old.conda) == set(stack.conda)
        and _setting(before.lock.overrides, old) == _setting(overrides, stack)
    )
    if not same or stack.entry.compiler or not sought or sought.verdict != before.record.report.verdict:
        return False
    # What was only a warning may be an error with the new packages.
    if any(each.severity != "info" for check in before.record.report.checks for each in check.findings):
        return False
    installed = inventory.installed(prefix)
    return all(
        package.file.endswith("-none-any.whl")
        and package.name in installed
        and _is_unnoticed(installed[package.name], before.prefix, prefix, sought.names)
        for package in new
    )


def _setting(overrides: Overrides, stack: LockedStack) -> object:
    entry = stack.entry
    return entry.stack, entry.local, entry.settings, entry.variables, overrides.variables


def _is_unnoticed(package: inventory.Package, before: Path, prefix: Path, sought: Collection[str]) -> bool:
    """It has its own folders, nobody looked for it, and it has no way to be found without being named."""
    paths = [PurePath(file.path) for file in package.files()]
    site = before / package.base.relative_to(prefix.resolve())
    scripts = [path for path in paths if path.parts[0] == ".."]
    tops = {path.parts[0] for path in paths if path not in scripts} - {"__pycache__"}
    names = {package.name, *(versions.canonical(top.removesuffix(".py")) for top in tops)}
    return (
        bool(paths)
        and names.isdisjoint(sought)
        and not any(top.endswith(".pth") or (site / top).exists() for top in tops)
        and not any((site / name).exists() for top in tops for name in (f"{top}.py", top.removesuffix(".py")))
        and not any(".so" in path.suffixes for path in paths)
        and all(
            path.parent.name == "bin" and not (site / path).exists() and not shutil.which(path.name)
            for path in scripts
        )
        and {entry.group for entry in PathDistribution(package.record).entry_points} <= _SCRIPTS
    )


class AdditionProof(Proof):
    """The files, the lock and the new imports are checked, and the project is started, as always."""

    def __init__(self, context: Context, job: VerifyJob, before: Environment) -> None:
        super().__init__(context, replace(job, stored=before.record, unchanged=True))
        self.before = before.stack.entry

    def stored_checks(self, stored: Record) -> list[Check]:
        job = self.job
        new = [name for name in job.stack.entry.direct if name not in self.before.direct]
        with self.context.step("Verifying what was added"):
            imported = imports.check_imports(
                self.interpreter, new, (), self.variables, job.remedy, self.excuses
            )[0]
            fresh = [integrity.check_files(job.prefix, deep=False, remedy=self.rebuild), self.lock_check()]
        fresh += [replace(imported, name="new-imports"), *self.render_checks()]
        if any(check.status == "fail" for check in fresh):
            return self.environment_checks()
        names = {check.name for check in fresh}
        return [*fresh, *(check for check in stored.stored_checks() if check.name not in names)]
