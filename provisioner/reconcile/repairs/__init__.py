"""The repairs, in the order in which they are asked. To add one, write its function and list it here."""

from provisioner.reconcile.candidates import Repair
from provisioner.reconcile.repairs import builds, conda, drift, earlier_lock, pip, plans, providers

OF_BUILDS: tuple[Repair, ...] = (
    builds.download_again,
    builds.lift_date,
    builds.build_in_place,
    builds.trust_recorded_metadata,
    builds.build_with_stack,
    builds.add_build_tools,
    builds.build_as_of_release,
    builds.build_with_dependencies,
)
"""These change no locked package, so they also serve a lock that must be built as it is."""

OF_LOCKS: tuple[Repair, ...] = (
    conda.trust_conda,
    pip.take_own_wheel,
    builds.overlook_invalid_bound,
    builds.name_url,
    builds.install_a_copy,
    *OF_BUILDS,
    conda.free_earlier_pins,
    conda.ease_conda,
    conda.leave_out_of_dump,
    conda.move_to_pip,
    conda.bound_in_conda,
    conda.cap_at_date,
    conda.add_programs,
    pip.make_room_for_floor,
    pip.pass_over_wheel,
    pip.take_same_release,
    pip.relax_preference,
    pip.pass_date,
    pip.take_later_wheel,
    pip.avoid_bad_release,
    pip.share_versions,
    pip.add_floor,
    conda.take_from_conda,
    pip.take_earlier_wheel,
    pip.undo_bots_pin,
    pip.leave_out_unused,
    pip.follow_replaced_python,
    conda.move_all_to_pip,
    pip.follow_framework,
    plans.prefer_python_with_wheels,
    plans.take_python_of_pins,
    plans.take_python_of_build,
    pip.leave_out_unbuilt,
    pip.free_unused,
    plans.plan_framework,
    plans.resolve_without_stack,
    plans.limit_gpu_package,
    plans.skip_plan,
    plans.skip_python,
    earlier_lock.drop_unneeded_amendment,
    earlier_lock.drop_impossible_amendment,
)
"""These lead to a lock that resolves and builds."""

REPAIRS: tuple[Repair, ...] = (
    *OF_LOCKS,
    drift.take_older_python,
    drift.take_later_python,
    providers.add_missing_package,
    providers.compile_small_extensions,
    providers.put_root_on_path,
    providers.put_library_on_path,
    providers.add_missing_native,
    providers.add_extra,
    providers.add_named_offer,
    drift.use_one_thread,
    drift.add_cuda_libraries,
    drift.cross_named_release,
    drift.move_release,
    providers.compile_for_dependency,
    drift.move_date,
    drift.move_other_release,
)
"""Also those that mend a project which does not start."""
