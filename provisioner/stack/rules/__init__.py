"""The one set of rules. The solver, `verify`, `doctor` and `explain` all judge a stack through here."""

from collections.abc import Callable, Iterable, Sequence

from provisioner.catalog.catalog import Catalog
from provisioner.core.findings import Check, Finding, distinct, judged
from provisioner.stack.forward_compat import as_loaded
from provisioner.stack.model import Stack
from provisioner.stack.rules import consistency_rules, host_rules, newer_gpus
from provisioner.target.host import Host

Rule = Callable[[Stack, Host, Catalog], Check]

# Root causes come before their symptoms.
RULES: tuple[Rule, ...] = (
    host_rules.is_gpu_build,
    host_rules.driver_runs_cuda,
    host_rules.driver_knows_gpu,
    host_rules.framework_serves_gpus,
    host_rules.platform_fits,
    consistency_rules.cudnn_fits,
    consistency_rules.toolkit_fits,
    consistency_rules.libraries_load,
    host_rules.libraries_serve_gpus,
    newer_gpus.cuda_knows_gpus,
    consistency_rules.compiler_present,
    host_rules.ptxas_serves_gpus,
    consistency_rules.needs_hold,
)


def judge(stack: Stack, hosts: Sequence[Host], catalog: Catalog) -> tuple[Check, ...]:
    """One check for each rule, over all the hosts."""
    if stack.forward_compat:
        hosts = as_loaded(hosts, stack.forward_compat, catalog)
    return tuple(_merged([rule(stack, host, catalog) for host in hosts]) for rule in RULES)


def violations(stack: Stack, hosts: Sequence[Host], catalog: Catalog) -> tuple[Finding, ...]:
    return tuple(f for f in findings_of(judge(stack, hosts, catalog)) if f.severity == "error")


def findings_of(checks: Iterable[Check]) -> tuple[Finding, ...]:
    return distinct(finding for check in checks for finding in check.findings)


def _merged(checks: Sequence[Check]) -> Check:
    answered = [check for check in checks if check.status != "skip"]
    if len(checks) == 1 or not answered:
        return checks[0]
    detail = "; ".join(dict.fromkeys(check.detail for check in answered))
    return judged(checks[0].name, findings_of(answered), detail)
