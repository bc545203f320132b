"""What a plan says about its GPU packages, and about the project's own pins on NVIDIA's wheels."""

from collections.abc import Iterator, Sequence

from provisioner.catalog.catalog import Catalog
from provisioner.core import versions
from provisioner.core.causes import Cause
from provisioner.core.findings import Finding, info, listed, warning
from provisioner.request.model import Request
from provisioner.stack.solver.packages import Pick, unknown_bounds


def why(pick: Pick, request: Request) -> str:
    version, use = pick.build.release.version, pick.use
    kept = (
        b for b in pick.required.bounds if b.specifier[:2] == "==" and versions.admits(b.specifier, version)
    )
    pin = next(kept, None)
    parts = [f"{pin.name}{pin.specifier} in {pin.origin}" if pin else f"fits the stack, near {request.date}"]
    needs = [f"{pick.build.table.framework}{pick.build.built_for}"] if pick.build.built_for else []
    needs += [f"CUDA {versions.major(use.cuda)}"] if use else []
    needs += [f"cuDNN {use.cudnn}"] if use and use.cudnn else []
    return "; ".join([*parts, f"built for {', '.join(needs)}"] if needs else parts)


def on_packages(picks: Sequence[Pick], cuda: str | None, catalog: Catalog) -> Iterator[Finding]:
    for pick in picks:
        yield from pick.warnings
        for bound in unknown_bounds(pick.required, catalog)[:1]:
            yield warning(
                Cause.CHANGED,
                f"The catalog has no {bound.name}{bound.specifier} ({bound.origin}); "
                f"the plan has {pick.build.label}.",
                f"To measure the new releases, run `provision catalog refresh {bound.name}`.",
            )
        if fault := pick.passed_over:
            yield warning(fault.cause, f"{fault.message} The nearest that works is {pick.build.label}.")
        if beside := [a for a in pick.added if cuda and versions.major(a.cuda) != versions.major(cuda)]:
            titles = ", ".join(catalog.libraries[each.library].title for each in beside)
            yield info(
                Cause.MIXED_CUDA_MAJORS,
                f"{pick.build.label} is built for CUDA {versions.major(beside[0].cuda)}, so its {titles} "
                f"will be installed beside CUDA {cuda}.",
            )


def on_cuda_wheels(
    request: Request, pins: Sequence[str], cuda: str | None, catalog: Catalog
) -> Iterator[Finding]:
    """Reports the project's pins on NVIDIA's wheels that the plan's requirements, `pins`, replace."""
    planned = dict(map(versions.split, pins))
    # A build from outside PyPI may require more CUDA wheels than the plan lists.
    possible = {entry.wheel(cuda or "") for entry in catalog.libraries.values()}
    possible = possible if possible & planned.keys() else set()
    changed, left = [], []
    for r in (r for r in request.cuda_wheels if r not in (*request.pip, *request.constraints)):
        version = versions.exact(planned.get(r.name, ""))
        if version and not versions.admits(r.specifier, version):
            changed.append(f"{r.name}{r.specifier} ({r.origin}) by {version}")
        elif r.name in catalog.library_of_wheel and r.name not in {*planned, *possible}:
            changed.append(f"{r.name}{r.specifier} ({r.origin}) is left out")
        elif not version and r.specifier:
            left.append(r.name + r.specifier)
    if changed:
        message = f"The planned stack replaces the project's own CUDA wheels: {listed(changed)}."
        yield warning(
            Cause.CHANGED, message, "To insist on a version for the plan's CUDA, give it with --with."
        )
    if left:
        yield info(Cause.CHANGED, f"The framework's own requirements replace these: {listed(left)}.")
