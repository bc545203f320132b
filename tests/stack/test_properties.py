"""Over random projects and machines, an accepted plan passes every rule and never depends on chance."""

import datetime
from pathlib import Path

from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from provisioner.catalog.catalog import Catalog
from provisioner.core import versions
from provisioner.core.sources import ALL
from provisioner.project.model import Origin, PipRequirement, Project, PythonRequirement
from provisioner.request.builder import build_request
from provisioner.request.model import Overrides
from provisioner.stack import rules
from provisioner.stack.plan import plan_of
from provisioner.stack.solver.refusal import refuse
from provisioner.stack.solver.search import Search
from provisioner.target.host import Gpu, Host

CATALOG, ORIGIN, TODAY = Catalog(), Origin("requirements.txt", 1), datetime.date(2026, 12, 25)
PACKAGES = {"jax": "jax", "torch": "torch", "tensorflow": "tensorflow", "cupy": "cupy-cuda12x"}


@st.composite
def requirements(draw, name):
    version = draw(st.sampled_from(list(CATALOG.releases(PACKAGES[name]))))
    operator = draw(st.sampled_from(["", "", "==", ">=", "<="]))
    extras = draw(st.sampled_from([(), ("cuda12",), ("cuda11-pip",), ("and-cuda",)]))
    return PipRequirement(name=name, specifier=operator and operator + version, extras=extras, origin=ORIGIN)


@st.composite
def projects(draw):
    names = draw(st.lists(st.sampled_from(sorted(PACKAGES)), min_size=1, max_size=2, unique=True))
    python = draw(st.none() | st.sampled_from(list(CATALOG.pythons.released)))
    return Project(
        root=Path(),
        requirements=tuple(draw(requirements(name)) for name in names),
        pythons=(PythonRequirement(f"=={python}.*", draw(st.booleans()), ORIGIN),) if python else (),
        changed=draw(st.none() | st.dates(datetime.date(2020, 1, 1), TODAY)),
    )


hosts = st.builds(
    Host,
    name=st.just("node"),
    driver=st.sampled_from(
        ["450.80.02", "470.82.01", "520.61.05", "535.104.05", "570.124.06", "580.65.06", "610"]
    ),
    gpus=st.sampled_from(["3.7", "6.1", "7.0", "7.5", "8.0", "8.6", "8.9", "9.0", "12.0"]).map(
        lambda c: (Gpu("G", c),)
    ),
    glibc=st.sampled_from(["2.17", "2.28", "2.35"]),
    arch=st.just("x86_64"),
)


def solve(project, machines, allowed, catalog):
    request = build_request(project, Overrides(), allowed, catalog, arch="x86_64", today=TODAY)
    search = Search(request, machines, catalog)
    choice = next(iter(search), None)
    return plan_of(choice, search) if choice else refuse(search).findings


@settings(
    max_examples=60, derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
@given(projects(), st.lists(hosts, min_size=1, max_size=2), st.sampled_from([ALL, ALL[:2]]))
def test_accepted_plans_are_sound_and_repeatable(project, machines, allowed):
    plan = solve(project, machines, allowed, CATALOG)
    if isinstance(plan, tuple):
        assert plan[0].severity == "error"
        assert plan[0].message
        return
    assert repr(plan) == repr(solve(project, machines, allowed, Catalog()))
    summary = plan.summary
    assert not rules.violations(plan.stack, machines, CATALOG)
    assert summary.accelerator == "cuda"
    assert {pin.source for pin in plan.pins} <= set(allowed)
    chosen = summary.frameworks | summary.cpu_frameworks
    assert all(versions.admits(r.specifier, chosen[r.name]) for r in project.requirements)
    assert all(
        versions.overlap(preference.specifier, f"=={summary.python}.*")
        for preference in project.pythons
        if preference.firm
    )

    # The best known limits, stated apart from the rules and the catalog.
    major = versions.major(summary.cuda)
    for machine in machines:
        capability = versions.numbers(machine.gpus[0].compute_capability)
        assert versions.major(machine.driver) >= {9: 384, 10: 410, 11: 450, 12: 525, 13: 580}[major]
        assert capability >= {9: (3, 0), 10: (3, 0), 11: (3, 5), 12: (5, 0), 13: (7, 5)}[major]
        assert capability < (10, 0) or versions.numbers(summary.cuda) >= (12, 8)
        assert capability >= (7, 5) or versions.numbers(summary.cudnn or "0") < (9, 11)
    if "jax" in summary.frameworks:
        assert (versions.major(summary.cudnn) == 8) == (
            versions.numbers(summary.frameworks["jax"]) < (0, 4, 29)
        )


# The CUDA of each wheel that accepts several releases of torch, stated apart from the catalog. PyPI's is
# under "", and is read from the wheel's version.py.
COMPANION_BUILDS = {
    "torchvision==0.29.1": {"": "13.0", "cu126": "12.6", "cu130": "13.0", "cu132": "13.2"},
    "torchvision==0.29.2": {"": "13.2", "cu130": "13.0", "cu132": "13.2"},
    "torchaudio==2.11.0": {"": "13.0", "cu126": "12.6", "cu128": "12.8", "cu129": "12.9", "cu130": "13.0"},
    "torchaudio==2.11.1": {"": "13.2", "cu130": "13.0", "cu132": "13.2"},
}


@st.composite
def families(draw):
    """torch with its companions. At most one of them is pinned, and recent dates are the likelier."""
    names = ["torch", "torchvision", "torchaudio"]
    pinned = draw(st.sampled_from([None, *names]))
    # The first torchvisions name no one torch.
    releases = [each for each in CATALOG.releases(pinned or "torch") if not versions.older(each, "0.4")]
    pin = "==" + draw(st.sampled_from(releases[-6:]) | st.sampled_from(releases))
    recent = st.dates(datetime.date(2026, 3, 1), TODAY)
    return Project(
        root=Path(),
        requirements=tuple(
            PipRequirement(name=name, specifier=pin if name == pinned else "", origin=ORIGIN)
            for name in names
        ),
        changed=draw(st.none() | recent | st.dates(datetime.date(2020, 1, 1), TODAY)),
    )


@settings(
    max_examples=200, derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
@given(families(), hosts)
def test_a_frameworks_family_has_one_cuda(project, machine):
    plan = solve(project, [machine], ALL, CATALOG)
    if isinstance(plan, tuple):
        return
    core, *companions = (pin for pin in plan.pins if CATALOG.framework_of(pin.name))
    release, _, variant = core.requirement.partition("+")
    assert len(companions) == 2
    for pin in companions:
        requirement, _, local = pin.requirement.partition("+")
        assert (pin.source, pin.page.partition("/")[0]) == (core.source, core.page.partition("/")[0])
        if builds := COMPANION_BUILDS.get(requirement):
            assert builds.get(local) == plan.stack.frameworks[0].cuda
            continue
        version = versions.exact(versions.split(requirement)[1])
        unlabelled = versions.older(version, "0.10") if pin.name == "torchaudio" else version == "0.8.0"
        assert local == ("" if unlabelled else variant)
        requires = CATALOG.releases(pin.name)[version].requires
        assert release in (line.partition("+")[0] for line in requires)
