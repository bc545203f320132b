"""Runs one command, and turns its result or its exception into an exit status."""

import contextlib
import errno
import logging
import os
import sys
import traceback
from collections.abc import Sequence
from pathlib import Path

import typer

from provisioner.cli import interrupts, options, output
from provisioner.cli.commands import assemble
from provisioner.cli.progress import log_path
from provisioner.core.causes import Cause
from provisioner.core.errors import INTERRUPTED, BadInput, InstallFailed, ProvisionError
from provisioner.core.findings import Finding, error
from provisioner.core.settings import load_settings
from provisioner.tools import disk


def execute(arguments: Sequence[str]) -> int:
    own = arguments[: arguments.index("--")] if "--" in arguments else arguments
    as_json = "--json" in own
    try:
        try:
            with interrupts.caught():
                words = options.with_optional_values(arguments)
                status = assemble(arguments)(args=words, prog_name="provision", standalone_mode=False)
        except typer.TyperException as failure:
            message = getattr(failure, "format_message", failure.__str__)()
            command = getattr(getattr(failure, "ctx", None), "command_path", "provision")
            raise BadInput(message, f"See `{command} --help`.") from failure
        except BrokenPipeError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            return 1
        except OSError as failure:
            raise _from_system(failure) from failure
    except ProvisionError as failure:
        logging.getLogger(__name__).debug("Failed", exc_info=True)
        output.failure(failure.findings, as_json=as_json, status=failure.exit_status)
        return failure.exit_status
    except (interrupts.Interrupted, KeyboardInterrupt):
        finding = error(Cause.INTERRUPTED, "Interrupted. What worked before still does.")
        output.failure([finding], as_json=as_json, status=INTERRUPTED)
        return INTERRUPTED
    except Exception as failure:
        output.failure([_own_fault(failure)], as_json=as_json, status=1)
        return 1
    return status if isinstance(status, int) else 0


def _own_fault(failure: Exception) -> Finding:
    logging.getLogger(__name__).debug("Failed", exc_info=True)
    last = traceback.extract_tb(failure.__traceback__)[-1]
    place = f"{os.path.basename(last.filename)}:{last.lineno}"
    trace = f" The traceback is in {path}." if (path := log_path()) else ""
    return error(
        Cause.INTERNAL_ERROR,
        f"provision itself failed at {place}: {type(failure).__name__}: {failure}",
        f"Please report this, with the command that you ran.{trace}",
    )


def _from_system(failure: OSError) -> ProvisionError:
    where = f"{failure.filename}: " if failure.filename else ""
    message = f"{where}{failure.strerror or failure}."
    if failure.errno == errno.EDQUOT:
        return disk.DiskFull(f"A quota on bytes or on files is used up: {message}", disk.QUOTA_REMEDY)
    if failure.errno in (errno.ENOSPC, errno.EFBIG):
        return InstallFailed(
            message, "Free some space, or set PROVISION_HOME to a larger disk.", cause=Cause.DISK_FULL
        )
    return BadInput(message, _permission_remedy(failure.filename))


def _permission_remedy(path: object) -> str:
    """Names the settings only if the path is one of theirs, or is on the way to one."""
    with contextlib.suppress(ProvisionError, OSError):
        settings, place = load_settings(Path.cwd(), lenient=True), Path(str(path)).absolute()
        for variable, folder in (("PROVISION_HOME", settings.home), ("PROVISION_CACHE", settings.cache)):
            if place.is_relative_to(folder) or folder.is_relative_to(place):
                return f"Check the path and its permissions. {variable} must be a folder that you can write."
    return "Check the path and its permissions. If the project is read-only, work in a copy of it."
