"""A plan: one choice of the solver, as packages to install and the reasons for them."""

import datetime
from collections.abc import Iterator
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from provisioner.catalog.catalog import Catalog
from provisioner.catalog.tables import Series
from provisioner.core import versions
from provisioner.core.causes import Cause
from provisioner.core.findings import Finding, distinct, info, warning
from provisioner.project.model import CondaRequirement, Origin, PipRequirement
from provisioner.request.model import SETTLING, applies
from provisioner.stack import package_notes, rules
from provisioner.stack.extensions import Compiler, Support
from provisioner.stack.forward_compat import as_loaded
from provisioner.stack.model import Stack
from provisioner.stack.rules import consistency_rules, host_rules
from provisioner.stack.solver import options
from provisioner.stack.solver.options import Option
from provisioner.stack.solver.search import Choice, Rejection, Search, preference_rank
from provisioner.target.host import Gpu, Host


class Pin(Struct, frozen=True, omit_defaults=True):
    """A package of the stack. `page` is where its source lists it."""

    requirement: str
    source: str = "pypi"
    page: str = ""

    @property
    def name(self) -> str:
        return versions.split(self.requirement)[0]


class Reason(Struct, frozen=True):
    part: str
    choice: str
    why: str


class Summary(Struct, frozen=True, kw_only=True):
    """What a plan decided. This is the part of a plan that a lock stores."""

    python: str
    as_of: datetime.date
    framework_as_of: datetime.date | None = None
    """The date for packages built on a framework that had to be newer than `as_of`."""
    accelerator: Literal["cuda", "cpu"]
    frameworks: dict[str, str]
    cpu_frameworks: dict[str, str] = {}
    """The frameworks that get a CPU build, because the project only loads data with them."""
    gpu_packages: dict[str, str] | None = None
    """The other packages with CUDA code whose releases were chosen to fit."""
    cuda: str | None = None
    cudnn: str | None = None
    ptxas: str | None = None
    forward_compat: str | None = None
    """The release of cuda-compat, if the driver of some host is too old for the CUDA."""
    hosts: tuple[Host, ...]
    reasons: tuple[Reason, ...]

    def loaded_hosts(self, catalog: Catalog) -> tuple[Host, ...]:
        """The hosts, each with the driver whose libcuda loads there."""
        return as_loaded(self.hosts, self.forward_compat, catalog)

    @property
    def oldest_glibc(self) -> str:
        return min((host.glibc for host in self.hosts), key=versions.numbers)


class Plan(Struct, frozen=True, kw_only=True):
    summary: Summary
    stack: Stack
    pins: tuple[Pin, ...]
    bounds: tuple[str, ...]
    """Corrections to what the frameworks declare."""
    excluded: tuple[str, ...]
    """Packages never to install: those in --without, and a planned framework's other names."""
    pip: tuple[PipRequirement, ...]
    constraints: tuple[PipRequirement, ...]
    overrides: tuple[PipRequirement, ...]
    conda_stack: tuple[str, ...]
    programs: tuple[str, ...]
    """Programs from conda that the Python packages need."""
    conda: tuple[CondaRequirement, ...]
    compiler: Compiler | None
    extensions: Support
    findings: tuple[Finding, ...]


def plan_of(choice: Choice, search: Search) -> Plan:
    if not (release := choice.stack.forward_compat) or not search.with_compat:
        return _plan_of(choice, search)
    plan, package = (
        _plan_of(choice, search.with_compat),
        search.catalog.hardware.forward_compat.releases[release],
    )
    old = [host for host in search.hosts if host not in search.with_compat.hosts]
    drivers = " and ".join(dict.fromkeys(str(host.driver) for host in old))
    why = f"driver {drivers} is too old for this CUDA, so the libcuda of {package.driver} is used there"
    *reasons, date = plan.summary.reasons
    summary = replace(
        plan.summary,
        forward_compat=release,
        hosts=tuple(search.hosts),
        reasons=(*reasons, Reason("cuda-compat", release, why), date),
    )
    message = (
        f"No build that fits runs on driver {drivers}, so the plan has cuda-compat {release}, NVIDIA's "
        "forward-compatibility package. provision's use of it has not been confirmed on a GPU."
    )
    barred = (
        r.faults for r in search.rejections if {f.cause for f in r.faults} == {Cause.SOURCE_UNAVAILABLE}
    )
    remedy = "Confirm it with `provision verify --require-gpu` on such a machine."
    if faults := next(barred, None):
        remedy += f" Or do without it: {faults[0].message} {faults[0].remedy}"
    return replace(
        plan,
        summary=summary,
        conda_stack=(*plan.conda_stack, package.conda),
        findings=(warning(Cause.UNCONFIRMED, message, remedy), *plan.findings),
    )


def _plan_of(choice: Choice, search: Search) -> Plan:
    request, catalog = search.request, search.catalog

    def applying(requirements: tuple[PipRequirement, ...]) -> tuple[PipRequirement, ...]:
        return tuple(r for r in requirements if applies(r.marker, choice.python, search.arch))

    def version(name: str) -> str | None:
        component = choice.stack.component(name)
        return component.version if component else None

    pins = [pin for option in choice.options for pin in _pins(option, search)]
    pins += [Pin(requirement) for requirement in choice.libraries.pip]
    pins += [Pin(f"{pick.build.package}=={pick.build.release.version}") for pick in choice.picks]
    # A wheel that the project requires itself is left at the project's version.
    own = {r.name for r in applying(request.pip) if r.firm and r.specifier}
    added = ((each.wheel(catalog), each.version) for pick in choice.picks for each in pick.added)
    pins += [Pin(f"{wheel}=={release}") for wheel, release in added if wheel not in own]
    other_names = {
        series.package or catalog.frameworks[option.required.framework].core
        for option in choice.options
        for series in (*catalog.frameworks[option.required.framework].builds, Series())
    } - {pin.name for pin in pins}
    pip = applying(request.pip)
    names = [*(r.name for r in pip), *(catalog.conda.pypi_name(r.name) for r in request.conda)]
    programs = {program for name in names for program in catalog.conda.programs.get(name, ())}
    programs -= {*request.without, *(r.name for r in request.conda)}
    support = search.extensions(choice.python, choice.options).support(choice.libraries.cuda)
    pins += map(Pin, catalog.packages.with_frameworks if choice.options else ())
    pins += map(Pin, support.pip)
    cores = [f"{o.build.package}=={o.build.version}" for o in choice.options if o.build.is_conda]
    beside = [option for option in choice.options if option.required.only_loads_data]
    return Plan(
        summary=Summary(
            python=choice.python,
            as_of=choice.as_of,
            framework_as_of=choice.framework_as_of,
            accelerator="cuda" if choice.libraries.cuda else "cpu",
            frameworks={o.required.framework: o.version for o in choice.options if o not in beside},
            cpu_frameworks={option.required.framework: option.version for option in beside},
            gpu_packages={pick.build.package: pick.build.release.version for pick in choice.picks} or None,
            cuda=choice.libraries.cuda,
            cudnn=version("cudnn"),
            ptxas=version("ptxas"),
            hosts=tuple(search.hosts),
            reasons=tuple(_reasons(choice, search, support)),
        ),
        stack=choice.stack,
        pins=tuple(pins),
        bounds=tuple(
            dict.fromkeys(
                need.name + need.specifier
                for need in consistency_rules.corrections(choice.stack, catalog)
                if need.name not in (*catalog.libraries, "toolkit")
            )
        ),
        excluded=tuple(sorted({*request.without, *other_names})),
        pip=pip,
        constraints=applying(request.constraints),
        overrides=applying(request.overrides),
        conda_stack=(f"python={choice.python}", *cores, *choice.libraries.conda, *support.conda),
        programs=tuple(sorted(programs)),
        conda=request.conda,
        compiler=support.compiler,
        extensions=support,
        findings=distinct(
            (
                *_notices(choice, search),
                *support.findings,
                *package_notes.on_packages(choice.picks, choice.libraries.cuda, catalog),
                *package_notes.on_cuda_wheels(
                    request, [pin.requirement for pin in pins], choice.libraries.cuda, catalog
                ),
                *search.packages.warnings_on_brought(
                    [option.build for option in choice.options], version("ptxas")
                ),
                *rules.findings_of(rules.judge(choice.stack, search.hosts, catalog)),
            )
        ),
    )


def frameworks_date(plan: Summary, catalog: Catalog) -> datetime.date | None:
    """The date of the plan's newest framework, or None unless the plan's own date is much later."""
    dates = [
        release.date + SETTLING
        for name, version in plan.frameworks.items()
        if (release := catalog.releases(catalog.frameworks[name].reported).get(version))
    ]
    return max(dates) if dates and max(dates) + 3 * SETTLING < plan.as_of else None


def closest(rejections: list[Rejection]) -> Rejection:
    """The rejected candidate with the fewest faults. A barred source counts last: it can be allowed."""
    return min(
        rejections, key=lambda r: (sum(f.cause != Cause.SOURCE_UNAVAILABLE for f in r.faults), len(r.faults))
    )


def hiding_advice(gpu: Gpu) -> str:
    return (
        f"To plan without the {gpu.name}, set CUDA_VISIBLE_DEVICES on that machine to the other GPUs' UUIDs, "
        "which `nvidia-smi -L` prints."
    )


def _way_around(fault: Finding, search: Search) -> str:
    """How the user can get the build that `fault` ruled out: allow a source, or hide an old GPU."""
    if fault.cause in (Cause.SOURCE_UNAVAILABLE, Cause.NVCC_MISSING):
        return fault.remedy
    mixed = (host for host in search.hosts if len({gpu.compute_capability for gpu in host.gpus}) > 1)
    blamed = [gpu for host in mixed for gpu in host.gpus if host_rules.named(gpu) in fault.message]
    return hiding_advice(blamed[0]) if blamed and fault.cause == Cause.GPU_TOO_OLD else ""


def _avoided(option: Option, python: str, search: Search) -> Finding | None:
    """Warns if the release of the project's date was skipped because a library in it fails here."""
    column = search.column(option.required, python)
    cost = next(cost for cost, other in column if other is option)
    for theirs, other in column if cost.releases and not cost.broken_libraries else ():
        preferred = theirs.broken_preferences <= cost.broken_preferences and not theirs.releases
        if preferred and theirs.broken_libraries and not search.alone(python, other):
            broken = options.broken_libraries(other, search.hosts, search.catalog)[0]
            reported = search.catalog.frameworks[option.required.framework].reported
            remedy = f"To keep the earlier release, add --with {reported}=={other.version}."
            return warning(Cause.CHANGED, f"{broken.message} So the plan has {option.build.label}.", remedy)
    return None


def _pins(option: Option, search: Search) -> Iterator[Pin]:
    build, series = option.build, option.build.series
    companions = search.catalog.frameworks[build.framework].companions
    if not build.is_conda:
        page = series.page.format(package=build.package)
        yield Pin(f"{build.package}=={build.full_version}", series.source, page)
    yield from (Pin(f"{plugin}=={build.version}") for plugin in series.plugins)
    for pairing in option.companions:
        requirement = f"{pairing.package}=={pairing.release.version}"
        companion = companions[pairing.package]
        if companion.variants and series.local:
            # With the local version in the pin, the resolver cannot fall back to PyPI's wheel.
            if search.arch == "x86_64" and versions.admits(companion.labelled, pairing.release.version):
                requirement += f"+{series.local}"
            yield Pin(requirement, series.source, series.page.format(package=pairing.package))
        else:
            yield Pin(requirement)


def _reasons(choice: Choice, search: Search, support: Support) -> Iterator[Reason]:
    request, catalog, libraries = search.request, search.catalog, choice.libraries
    met = [
        preference
        for preference in request.pythons
        if versions.overlap(preference.specifier, f"=={choice.python}.*")
    ]
    preference = next((preference for preference in met if preference.is_exact), next(iter(met), None))
    established = "established at the project's date, and supported"
    yield Reason(
        "Python",
        choice.python,
        f"{preference.specifier} in {preference.origin}" if preference else established,
    )

    for option in choice.options:
        table, build = catalog.frameworks[option.required.framework], option.build
        bounds = search.bounds(option.required, choice.python)
        kept = [b for b in bounds if b not in options.broken_preferences(option, bounds, catalog)]
        if pin := next((b for b in kept if b.specifier.startswith("==")), None):
            why = f"{pin.name}{pin.specifier} in {pin.origin}"
        else:
            exact = (
                next(
                    cost for cost, o in search.column(option.required, choice.python) if o is option
                ).releases
                == 0
            )
            near = "newest at" if exact else "nearest that fits to"
            near = "has the extensions' wheels, near" if support.wheels and not exact else near
            why = f"{near} {request.date}; for {option.required.origin}"
            if users := [
                p.build.label
                for p in choice.picks
                if p.build.table.framework == build.framework and p.build.built_for.startswith("==")
            ]:
                why = f"the release for {' and '.join(users)}"
        if option.required.only_loads_data:
            why += "; CPU build, as it only loads data"
        parts = [f"{p.package} {p.release.version}" for p in option.companions]
        label = build.label + ("" if build.cuda else f" (CPU{', from conda-forge' * build.is_conda})")
        yield Reason(
            table.title,
            ", ".join([*parts[:1], label] if table.reported != table.core else [label, *parts]),
            why,
        )

    for pick in choice.picks:
        yield Reason(pick.build.package, pick.build.release.version, package_notes.why(pick, request))

    if libraries.cuda:
        native = not (search.native and versions.older(search.native, libraries.cuda))
        driver = (
            "the driver runs it natively"
            if native
            else f"runs on this CUDA {search.native} driver, same major"
        )
        driver = "runs through cuda-compat" if choice.stack.forward_compat else driver
        yield Reason("CUDA", libraries.cuda, f"{driver}; {libraries.provider}")
        built = max(
            (o.build.cudnn for o in choice.options if o.build.cudnn), key=versions.numbers, default=None
        )
        if built and (cudnn := choice.stack.component("cudnn")):
            why = f"built with {versions.first(built, 2)}: the same major and no older, for the same CUDA"
            yield Reason("cuDNN", cudnn.version or "", why)
        elif cudnn := choice.stack.component("cudnn"):
            yield Reason("cuDNN", cudnn.version or "", "the major that the packages were built with")
        if (ptxas := choice.stack.component("ptxas")) and ptxas.version:
            yield Reason("ptxas", ptxas.version, "compiles for every target GPU; brings libdevice")

    yield from (Reason(*reason) for reason in support.reasons)

    moved = f"moved from {request.date} for the wheels of Python {choice.python}"
    yield Reason("Date", str(choice.as_of), request.date_reason if choice.as_of == request.date else moved)


def _unmet(choice: Choice, search: Search) -> Iterator[tuple[Origin, str, str]]:
    """The preferences that the plan does not meet: who states each, what it is, and what the plan has."""
    request, catalog = search.request, search.catalog
    python = next((preference for preference in request.pythons if not preference.firm), None)
    if python and not versions.overlap(python.specifier, f"=={choice.python}.*"):
        yield python.origin, f"Python {python.specifier}", choice.python
    for option in choice.options:
        bounds = search.bounds(option.required, choice.python)
        for bound in options.broken_preferences(option, bounds, catalog):
            yield bound.origin, bound.name + bound.specifier, option.versions(catalog)[bound.name]
    cuda, flavour = choice.libraries.cuda, request.flavour
    # The build that was asked for may run on a later toolkit.
    had = (cuda, *(option.build.cuda for option in choice.options))
    if (
        cuda
        and flavour
        and not any(f"{v}.".startswith(f"{versions.first(flavour.version, 2)}.") for v in had)
    ):
        yield flavour.origin, f"CUDA {flavour.version}", cuda


def _moves(choice: Choice, search: Search) -> Iterator[Finding]:
    """If a fault forced the plan away from the preferences, one warning tells the whole of it."""
    unmet = list(_unmet(choice, search))
    better = [r for r in search.rejections if preference_rank(r.rank) < preference_rank(choice.rank)]
    if not better:
        for origin, preference, now in unmet:
            yield warning(Cause.CHANGED, f"{origin} asks for {preference}; the plan has {now}.")
        return
    best = min(preference_rank(rejection.rank) for rejection in better)
    fault = closest([rejection for rejection in better if preference_rank(rejection.rank) == best]).faults[0]
    asked = "; ".join(
        f"{origin} asks for {', '.join(preference for other, preference, _ in unmet if other == origin)}"
        for origin in dict.fromkeys(origin for origin, _, _ in unmet)
    )
    taken = " with ".join(option.build.label for option in choice.options)
    said = f"The nearest that works is {taken}, on Python {choice.python}."
    message = f"{asked and f'{asked}. But '}{fault.message} {said}"
    yield warning(fault.cause, message, _way_around(fault, search))


def _notices(choice: Choice, search: Search) -> Iterator[Finding]:
    request, catalog = search.request, search.catalog
    yield from _moves(choice, search)
    for option in choice.options:
        build = option.build
        if avoided := _avoided(option, choice.python, search):
            yield avoided
        if option.required.from_conda and not build.is_conda:
            message = f"conda-forge's {build.package} is used only for the CPU; the plan has {build.label}."
            yield warning(Cause.CHANGED, message)
        if build.yanked:
            yield warning(
                Cause.PYTHON_PACKAGE_DRIFT,
                f"{build.label} was yanked by its authors.",
                "Pin another release.",
            )
        if build.derived:
            yield info(
                Cause.DERIVED,
                f"{build.label} is known only from `catalog refresh`; its CUDA is assumed unchanged.",
            )
        if build.series.unconfirmed:
            yield info(
                Cause.UNCONFIRMED,
                f"For {build.label} the catalog could not confirm {build.series.unconfirmed}.",
            )
    cuda = choice.libraries.cuda
    on_wheels = {r.origin for r in request.cuda_wheels}
    for bound in (bound for bound in request.library_bounds if bound.origin not in on_wheels):
        component = choice.stack.component(bound.name)
        if component and component.version and not versions.admits(bound.specifier, component.version):
            yield info(
                Cause.CHANGED,
                f"{bound.origin} asks for {bound.name}{bound.specifier}; the plan has {component.version}.",
            )
    if choice.as_of != request.date:
        yield info(
            Cause.CHANGED,
            f"The date moves from {request.date} to {choice.as_of}, for Python {choice.python}.",
        )
    if choice.framework_as_of:
        message = f"The packages that must follow the later framework go on to {choice.framework_as_of}."
        yield info(Cause.CHANGED, message)
    planned = {pick.build.package for pick in choice.picks}
    unplanned = [r for r in request.pip if r.name in catalog.gpu_packages.packages and r.name not in planned]
    if search.gpu_hosts and not cuda and unplanned:
        message = (
            f"The catalog does not know which CUDA this build of {unplanned[0].name} ({unplanned[0].origin}) "
            "needs, so nothing is planned for the GPU."
        )
        yield warning(Cause.NO_FRAMEWORK, message, "Add the wheels of its CUDA libraries with --with.")
    elif search.gpu_hosts and not cuda:
        titles = ", ".join(table.title for table in catalog.frameworks.values())
        message = f"The project names none of {titles}, so nothing is planned for the GPU."
        yield warning(Cause.NO_FRAMEWORK, message, "If it needs one, add it with --with.")
