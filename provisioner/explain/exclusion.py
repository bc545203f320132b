"""Finds the causes that a measured stack rules out, because their rules had all the facts and passed."""

from collections.abc import Sequence

from provisioner.catalog.catalog import Catalog
from provisioner.core.causes import Cause
from provisioner.stack import rules
from provisioner.stack.model import Stack
from provisioner.target.host import Host


def ruled_out(stack: Stack, hosts: Sequence[Host], catalog: Catalog) -> set[Cause]:
    checks = rules.judge(stack, hosts, catalog)
    passed = {check.name for check in checks if check.status == "pass"}
    users = stack.gpu_frameworks
    cudnn, ptxas, libdevice = map(stack.component, ("cudnn", "ptxas", "libdevice"))
    has_cudnn = "cudnn" in passed or any(check.name == "cudnn" and check.findings for check in checks)
    cudnn_compared = has_cudnn and any(user.cudnn for user in users)
    has_code = "framework-code" in passed and all(user.code for user in users)
    cleared = {
        Cause.CPU_ONLY_BUILD: bool(users) and len(users) == len(stack.frameworks),
        Cause.FRAMEWORK_PAIR_MISMATCH: bool(stack.packages),
        Cause.DRIVER_TOO_OLD: "driver" in passed,
        Cause.GPU_TOO_OLD: has_code,
        Cause.GPU_TOO_NEW: has_code,
        Cause.CUDNN_MAJOR_MISMATCH: cudnn_compared,
        Cause.CUDNN_TOO_OLD: cudnn_compared,
        Cause.CUDNN_WRONG_CUDA: bool(cudnn and cudnn.cuda) and any(user.cuda for user in users),
        Cause.LIBRARY_MISSING: "libraries" in passed,
        Cause.LIBRARY_TOO_OLD: "toolkit" in passed,
        Cause.MIXED_CUDA_MAJORS: "toolkit" in passed,
        Cause.PTXAS_MISSING: bool(ptxas and ptxas.path and not ptxas.fault),
        Cause.PTXAS_TOO_OLD: "ptxas-targets" in passed,
        Cause.PTXAS_NEWER_THAN_DRIVER: "ptxas-targets" in passed and all(host.driver for host in hosts),
        Cause.LIBDEVICE_MISSING: bool(libdevice and libdevice.path and not libdevice.fault),
    }
    found = {finding.cause for finding in rules.findings_of(checks)}
    return {cause for cause, is_clear in cleared.items() if is_clear} - found
