"""Whether an environment is behind its project or the project's lock."""

import contextlib
import hashlib
import shlex
import time
from pathlib import Path

from provisioner.commands.common import lock_inputs
from provisioner.context import Context
from provisioner.core.causes import Cause
from provisioner.core.errors import BadInput
from provisioner.core.findings import Finding, listed, warning
from provisioner.envs import file_stamps, local_sources, record
from provisioner.envs.environment import Environment, read_environment
from provisioner.lock import folder, freshness, variables
from provisioner.project.digests import USUAL_FILES
from provisioner.project.model import Project
from provisioner.request import additions
from provisioner.request.model import Overrides


def of(context: Context, prefix: Path) -> Finding | None:
    """Reads nothing of the project while its files are untouched."""
    # Damage is for `verify` to report, and others may use an environment whose project they cannot see.
    with contextlib.suppress(BadInput, OSError):
        return None if file_stamps.is_untouched(prefix) else _compared(context, read_environment(prefix))
    return None


def _compared(context: Context, found: Environment) -> Finding | None:
    now, project, path = time.time_ns(), None, project_path(context, found)
    try:
        project = (
            lock_inputs.read(path, found.lock.overrides, empty=True)
            if path and Path(found.record.project or "").is_dir()
            else None
        )
        reason = _reason(context, found, project)
    except BadInput as failure:
        reason = f"Its files cannot be read. {str(failure).splitlines()[0]}"
    # An early record does not say which file --project named, so only a later change of one counts.
    if not reason or (not found.record.invocation and not _modified_since_build(found, project)):
        watch(found.prefix, found.record, project, now)
        return None
    message = f"The project has changed since {found.record.name} was built. {reason}"
    return warning(Cause.LOCK_STALE, message, f"To catch up, run: {_commands(context, found, project)}")


def watch(prefix: Path, entry: record.Record, project: Project | None, read_at: int) -> None:
    sources = local_sources.watched(prefix, project.root) if project else []
    file_stamps.watch(prefix, [*_watched(entry, project), *sources], read_at)


def project_path(context: Context, found: Environment) -> Path | None:
    """None for an environment without a project, and for a clone that provision made."""
    root, asked = found.record.project, found.record.invocation
    if not root or Path(root).parent == context.settings.home / "projects":
        return None
    return Path(root, asked.file if asked else "")


def lock_hash(place: Path | None) -> str:
    """Its manifest has the checksums of its lists."""
    with contextlib.suppress(OSError):
        return hashlib.sha256((place / folder.MANIFEST).read_bytes()).hexdigest() if place else ""
    return ""


def create_command(found: Environment) -> list[str]:
    """What built it, for the current folder."""
    entry, asked = found.record, found.record.invocation
    path = Path(entry.project, asked.file if asked else "") if entry.project else Path.cwd()
    given = asked.given if asked else additions.typed_part(found.lock.overrides)
    if (place := _place(entry)) and folder.exists(place):  # It holds the others.
        given = Overrides(variables=given.variables, check=given.check, entries=given.entries)
    flags = (*asked.machine, *asked.sources) if asked else () if found.stack.is_for_gpu else ("--cpu",)
    words = ["provision", "create", entry.name, *([] if path == Path.cwd() else ["--project", str(path)])]
    return [
        *words,
        *freshness.every_option(given),
        *flags,
        *(["--lock", asked.lock] if asked and asked.lock else []),
    ]


def _place(entry: record.Record) -> Path | None:
    if entry.invocation and entry.invocation.lock:
        return Path(entry.invocation.lock)
    return lock_inputs.project_lock(Path(entry.project), entry.name) if entry.project else None


def _watched(entry: record.Record, project: Project | None) -> list[Path]:
    paths = [project.root / name for name in (*project.files, *USUAL_FILES)] if project else []
    paths += [Path(entry.project)] if entry.project and not project else []
    return [*paths, *([place / folder.MANIFEST] if (place := _place(entry)) else [])]


def _modified_since_build(found: Environment, project: Project | None) -> bool:
    built = (record.lock_folder(found.prefix) / folder.MANIFEST).stat().st_mtime
    return any(path.exists() and path.stat().st_mtime > built for path in _watched(found.record, project))


def _reason(context: Context, found: Environment, project: Project | None) -> str:
    own, place, asked = found.lock, _place(found.record), found.record.invocation
    if place and folder.exists(place) and lock_hash(place) != (asked and asked.lock_hash):
        shared = folder.read_lock(place)
        packages = [(set(stack.conda), stack.pip) for stack in shared.stacks]
        settings = variables.harmless(variables.without_secrets(shared.overrides).variables, context.catalog)
        if (set(found.stack.conda), found.stack.pip) not in packages:
            return "Its lock has other packages."
        if not settings.items() <= variables.without_secrets(own.overrides).variables.items():
            return "Its lock sets other variables."
    reasons = [*freshness.staleness(own, project, own.overrides, context.catalog)] if project else []
    if project and (changed := local_sources.changed(found)):
        reasons.append(f"Its packages must be built again because of {listed(changed, 3)}.")
    return " ".join(reasons)


def _commands(context: Context, found: Environment, project: Project | None) -> str:
    """`create` refuses a stale lock."""
    create, place, asked = shlex.join(create_command(found)), _place(found.record), found.record.invocation
    with contextlib.suppress(BadInput):
        if project and place and folder.exists(place):
            path, shared = project.file or project.root, folder.read_lock(place)
            project = lock_inputs.read(path, shared.overrides, empty=True)
            if freshness.staleness(shared, project, shared.overrides, context.catalog):
                output = place if asked and asked.lock else None
                return f"{lock_inputs.relock_command(found.record.name, path, output)} && {create}"
    return create
