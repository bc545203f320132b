"""Explains why no stack exists, and names the nearest things that work."""

import shlex
from collections.abc import Iterator

from msgspec.structs import replace

from provisioner.core import sources, versions
from provisioner.core.causes import Cause
from provisioner.core.errors import NoStack
from provisioner.core.findings import Finding, error, info
from provisioner.request import specs
from provisioner.request.model import Request, RequiredFramework
from provisioner.stack.plan import closest, hiding_advice
from provisioner.stack.solver.options import Option, broken_preferences
from provisioner.stack.solver.search import Choice, Search


def refuse(search: Search) -> NoStack:
    """Builds the refusal for a search that has ended without finding a stack."""
    first, *rest = dict.fromkeys(_faults(search))
    offers = list(dict.fromkeys(_offers(search)))
    remedy = " ".join(filter(None, (first.remedy, _gpu_in_the_way(search), *offers)))
    more = (*rest[:3], *(note for note in search.request.notes if note.severity != "info"))
    refusal = NoStack(first.message, remedy, cause=first.cause, more=(*more, *_cpu_offer(search)))
    refusal.offers = tuple(offers)
    return refusal


def _faults(search: Search) -> tuple[Finding, ...]:
    """A source is to blame only if allowing it would give a stack."""
    if not set(sources.ALL) <= set(search.request.sources):
        anywhere = replace(search.request, sources=(*search.request.sources, *sources.ALL))
        wider = Search(anywhere, search.hosts, search.catalog)
        if choice := next(iter(wider), None):
            barred = (fault for option in choice.options for fault in search.alone(choice.python, option))
            # Why the builds of the allowed sources will not do.
            allowed = [r for r in search.rejections if not any(map(search.source_faults, r.options))]
            return (*barred, *(closest(allowed).faults[:1] if allowed else ()))
        # The remedy for a missing nvcc lists the allowed sources, so it must come from the user's search.
        if not wider.rejections or closest(wider.rejections).faults[0].cause != Cause.NVCC_MISSING:
            search = wider
    return closest(search.rejections).faults if search.rejections else (_no_candidate(search),)


def _no_candidate(search: Search) -> Finding:
    """Explains a search in which the pins ruled out every build before any rule was applied."""
    request, pythons = search.request, search.pythons()
    stated = " and ".join(f"{p.specifier} ({p.origin})" for p in request.pythons if p.firm)
    known = list(search.catalog.pythons.released)
    if not pythons:
        message = f"No Python from {known[0]} to {known[-1]} satisfies {stated}."
        return error(Cause.PIN_CONFLICT, message, "Choose one with --python.")
    offers = []
    for required in request.frameworks:
        found = [option for python in pythons for _, option in search.column(required, python)]
        if not found:
            return _no_build(required, search)
        title = search.catalog.frameworks[required.framework].title
        runs_on = ", ".join(python for python in known if any(search.supports(o, python) for o in found))
        offers.append(f"{title} ({_pins(required) or 'any release'}) has builds for {runs_on or 'none'}")
    offered = "; ".join(offers)
    return error(Cause.PIN_CONFLICT, f"No build fits Python {stated or 'of any one version'}: {offered}.")


def _no_build(required: RequiredFramework, search: Search) -> Finding:
    catalog = search.catalog
    table = catalog.frameworks[required.framework]
    arches = {search.arch, "x86_64"}
    cores = [build.version for arch in arches for build in catalog.builds(required.framework, arch)]
    for bound in required.bounds:
        known = list(catalog.releases(bound.name)) if bound.name in table.companions else cores
        if bound.firm and not any(versions.admits(bound.specifier, version) for version in known):
            oldest, newest = min(known, key=versions.parsed), max(known, key=versions.parsed)
            pin = f"{bound.name}{bound.specifier} ({bound.origin})"
            message = f"The catalog has no {pin}; it knows {oldest} to {newest}."
            newer = not versions.overlap(bound.specifier, f"<={newest}")
            return error(Cause.PIN_CONFLICT, message, "Run `provision catalog refresh`." if newer else "")
    kind = "GPU" if search.uses_gpu(required) else "CPU"
    firm = {bound.name for bound in required.bounds if bound.firm}
    cause = Cause.FRAMEWORK_PAIR_MISMATCH if len(firm) > 1 else Cause.PIN_CONFLICT
    wanted = f" satisfies {_pins(required)}" if firm else " exists"
    return error(cause, f"No {kind} build of {table.title} for {search.arch}{wanted}.")


def _pins(required: RequiredFramework) -> str:
    return " and ".join(f"{b.name}{b.specifier} in {b.origin}" for b in required.bounds if b.firm)


def _offers(search: Search) -> Iterator[str]:
    """Finds the smallest changes that give a stack.

    It first loosens Python, or the pins of one framework or GPU package. Then it loosens all of them.
    """
    request = search.request
    everything = [required.framework for required in request.frameworks]
    everything += [required.name for required in request.gpu_packages]
    offered = False
    # Each round is tried only if those before it found nothing.
    for attempts in (
        [([], True), *(([framework], False) for framework in everything)],
        [(everything, False)],
        [(everything, True)],
    ):
        for frameworks, free_python in () if offered else attempts:
            if choice := _first(_loosened(request, frameworks, free_python), search):
                yield _offer(choice, search, frameworks)
                offered = True
    # If the source alone is missing, the fault has said so already.
    unbarred = replace(request, sources=sources.ALL)
    if not offered and set(request.sources) != set(sources.ALL) and not _first(unbarred, search):
        anywhere = replace(_loosened(request, everything, True), sources=sources.ALL)
        if choice := _first(anywhere, search):
            needed = sorted({option.build.series.source for option in choice.options} - set(request.sources))
            yield f"With the source {' and '.join(needed)}: {_offer(choice, search, everything)}"


def _first(request: Request, search: Search) -> Choice | None:
    return next(iter(Search(request, search.hosts, search.catalog)), None)


def _loosened(request: Request, frameworks: list[str], free_python: bool) -> Request:
    """Firm bounds become preferences, so the answer stays as near to them as it can."""
    loose = tuple(
        replace(required, bounds=tuple(replace(bound, firm=False) for bound in required.bounds))
        if required.framework in frameworks
        else required
        for required in request.frameworks
    )
    pythons = tuple(replace(python, firm=python.firm and not free_python) for python in request.pythons)
    packages = tuple(
        replace(required, bounds=tuple(replace(bound, firm=False) for bound in required.bounds))
        if required.name in frameworks
        else required
        for required in request.gpu_packages
    )
    return replace(request, frameworks=loose, gpu_packages=packages, pythons=pythons, flavour=None)


def _offer(choice: Choice, search: Search, frameworks: list[str]) -> str:
    flags, names, caveats, broken = [], [], [], []
    if choice.python not in search.pythons():
        flags += ["--python", choice.python]
    for option in choice.options:
        table = search.catalog.frameworks[option.required.framework]
        reported, after = table.reported, f">={table.rewritten_in}"
        lead = f"{reported} {option.version} with " if reported in option.required.companions else ""
        names.append(lead + option.build.label)
        if option.required.framework in frameworks and not _keeps_pins(option, choice, search):
            flags += ["--with", f"{reported}=={option.version}"]
            broken += broken_preferences(option, option.required.bounds, search.catalog)
        bounds = (bound.specifier for bound in option.required.bounds)
        rewritten = table.rewritten_in and versions.admits(after, option.version)
        if rewritten and not versions.overlap(after, *bounds):
            caveats.append(f" The code must then be ported to {table.title} {table.rewritten_in}.")
    for pick in choice.picks:
        version = pick.build.release.version
        if unmet := [
            bound for bound in pick.required.bounds if not versions.admits(bound.specifier, version)
        ]:
            broken += unmet
            names.append(pick.build.label)
            flags += ["--with", f"{pick.build.package}=={version}"]
    # One --with outranks the project, but not another.
    given = (f"{b.name}{b.specifier}" for b in broken if b.origin == specs.WITH)
    instead = f" in place of {replaced}" if (replaced := ", ".join(given)) else ""
    works = f"{' and '.join(names) or 'That'} works here on Python {choice.python}: "
    works += f"add {shlex.join(flags)}{instead}."
    return works + "".join(caveats)


def _keeps_pins(option: Option, choice: Choice, search: Search) -> bool:
    """Whether the framework's pins still hold, so that only GPU packages had to change."""
    bounds = search.bounds(option.required, choice.python)
    return bool(choice.picks) and not broken_preferences(option, bounds, search.catalog)


def _gpu_in_the_way(search: Search) -> str:
    """On a machine with several GPU models, advises hiding the oldest one that prevents a plan."""
    for host in search.hosts:
        models = {gpu.compute_capability: gpu for gpu in host.gpus}
        for capability in sorted(models, key=versions.numbers) if len(models) > 1 else ():
            others = tuple(gpu for gpu in host.gpus if gpu.compute_capability != capability)
            if next(iter(Search(search.request, [replace(host, gpus=others)], search.catalog)), None):
                return hiding_advice(models[capability])
    return ""


def _cpu_offer(search: Search) -> Iterator[Finding]:
    if search.gpu_hosts:
        hosts = [replace(search.hosts[0], gpus=(), driver=None, driver_api=None)]
        if next(iter(Search(search.request, hosts, search.catalog)), None):
            message = "The project's pins do work without a GPU."
            yield info(Cause.CPU_ONLY_BUILD, message, "For that, add --cpu.")
