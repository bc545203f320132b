"""The `detect` command."""

from pathlib import Path

from provisioner.core import ownership
from provisioner.core.settings import Settings
from provisioner.target.profiles import save_profile
from provisioner.target.resolve import Target, TargetOptions, resolve_target


def detect(settings: Settings, named: Target | None, save: str | None) -> tuple[Target, Path | None]:
    """Returns the target, and the path of its profile if it was saved.

    The target is the one that was `named`, or else this machine. A target in the settings is ignored.
    """
    target = named or resolve_target(TargetOptions(), settings.profiles)
    if save is None:
        return target, None
    ownership.stamp(settings.home)
    return target, save_profile(settings.profiles, save, target.hosts)
