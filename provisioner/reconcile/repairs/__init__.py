"""The repairs. Each answers a failure with an amendment, or passes. The first new amendment is made."""

from provisioner.core.failures import Failure, Kind, Stage
from provisioner.lock.amendments import Amendment
from provisioner.reconcile.driver import Repair
from provisioner.reconcile.repairs import builds, conda, earlier_lock, imports, pip, plans
from provisioner.resolve.attempt import Attempt
from provisioner.resolve.facts import Facts

OF_BUILDS: tuple[Repair, ...] = (
    builds.download_again,
    builds.build_in_place,
    builds.trust_recorded_metadata,
    builds.build_with_stack,
    builds.add_build_tools,
    builds.build_as_of_release,
)
"""These change no locked package, so they also serve a lock that must be built as it is."""

REPAIRS: tuple[Repair, ...] = (
    earlier_lock.forget,
    conda.trust_conda,
    pip.take_own_wheel,
    *OF_BUILDS,
    conda.withdraw_conda_extra,
    conda.free_earlier_pins,
    conda.withdraw_unsolvable_from_conda,
    conda.ease_conda,
    conda.move_to_pip,
    conda.bound_in_conda,
    conda.cap_at_date,
    conda.add_programs,
    pip.make_room_for_floor,
    pip.withdraw_floor,
    pip.pass_over_wheel,
    pip.relax_preference,
    pip.pass_date,
    pip.take_later_wheel,
    pip.withdraw_later_wheel,
    pip.avoid_bad_release,
    pip.withdraw_unbuildable_bound,
    pip.share_versions,
    pip.add_floor,
    conda.take_from_conda,
    conda.withdraw_conflicting_from_conda,
    conda.move_all_to_pip,
    imports.withdraw_unresolvable_mend,
    pip.follow_framework,
    plans.withdraw_needless_python,
    plans.prefer_python_with_wheels,
    plans.plan_framework,
    plans.resolve_without_stack,
    plans.limit_gpu_package,
    plans.skip_plan,
    plans.skip_python,
    imports.withdraw_useless_mend,
    imports.take_older_python,
    imports.add_missing_package,
    imports.add_missing_native,
    imports.add_cuda_libraries,
    imports.move_release,
    imports.take_frameworks_date,
    imports.withdraw_harmful_mend,
    plans.withdraw_last_hope,
)


def _unless_probed(repair: Repair) -> Repair:
    def limited(attempt: Attempt, failure: Failure, facts: Facts) -> Amendment | None:
        is_mend = failure.stage is Stage.PROBE and failure.kind is not Kind.DAMAGED_FILES
        return None if is_mend else repair(attempt, failure, facts)

    return limited


WITHOUT_MENDING: tuple[Repair, ...] = (earlier_lock.restore, *map(_unless_probed, REPAIRS))
"""These add nothing new for an import or an entry point that fails."""
