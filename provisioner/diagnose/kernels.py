"""Runs the smoke kernels, and turns their answers into checks."""

from collections.abc import Sequence

from msgspec import Struct
from msgspec.structs import replace

from provisioner.catalog.catalog import Catalog
from provisioner.causes import Cause
from provisioner.diagnose.probing import Answer, Interpreter, Step, probe
from provisioner.findings import Check, error, judged
from provisioner.stack.model import Stack
from provisioner.target.host import Host

KERNELS = ("codegen", "matmul", "convolution", "qr", "fft", "all_reduce")


class KernelRun(Struct, frozen=True):
    checks: tuple[Check, ...]
    mapped: tuple[str, ...]
    output: str
    """What the failing kernels printed."""

    @property
    def passed(self) -> bool:
        return all(check.status != "fail" for check in self.checks)

    def explained(self, stack: Stack, hosts: Sequence[Host], catalog: Catalog) -> tuple[Check, ...]:
        """The checks, the first failure among them led by what its output suggests."""
        failed = next((check for check in self.checks if check.status == "fail"), None)
        if failed is None:
            return self.checks
        from provisioner.explain.suspects import explain_text

        suspects = explain_text(self.output, catalog, stack=stack, hosts=hosts)
        led = replace(failed, findings=(*suspects, *failed.findings))
        return tuple(led if check is failed else check for check in self.checks)


def run_kernels(
    interpreter: Interpreter,
    frameworks: Sequence[str],
    beside: Sequence[str],
    gpus: int,
    catalog: Catalog,
    order: Sequence[str] = (),
) -> KernelRun:
    """On `gpus` GPUs, or with 0 on the CPU. All are imported first: in `order`, or else `beside` first."""
    tables = [catalog.frameworks[name] for name in order or (*beside, *frameworks)]
    variables = {name: value for table in tables for name, value in table.probe_variables.items()}
    if not gpus:
        variables |= {name: value for table in tables for name, value in table.cpu_variables.items()}
        variables["CUDA_VISIBLE_DEVICES"] = ""
    steps: list[Step] = [("import", {"module": table.module}) for table in tables]
    for name in frameworks:
        steps.append(("devices", {"framework": name, "gpu": bool(gpus)}))
        steps += [("kernel", {"framework": name, "name": kernel, "gpu": bool(gpus)}) for kernel in KERNELS]
    answers = probe(interpreter, [*steps, ("mapped", {})], setup=len(tables), variables=variables)
    checks = []
    for number, name in enumerate(frameworks):
        start = len(tables) + number * (len(KERNELS) + 1)
        checks += _checks(name, answers[start], answers[start + 1 : start + 1 + len(KERNELS)], gpus)
    output = "\n".join(dict.fromkeys(answer["trace"] for answer in answers if "error" in answer))
    return KernelRun(tuple(checks), tuple(answers[-1].get("files", ())), output)


def _checks(framework: str, devices: Answer, answers: Sequence[Answer], gpus: int) -> list[Check]:
    where, name = "the GPU" if gpus else "the CPU", f"{framework}-devices"
    remedy = "Run `provision doctor` on this environment."
    if "error" in devices:
        return [
            judged(
                name,
                [error(Cause.KERNEL_FAILED, f"{framework} cannot use {where}: {_line(devices)}", remedy)],
                "",
            )
        ]
    seen = devices["devices"]
    if len(seen) < gpus:
        message = f"{framework} sees {len(seen)} of the {gpus} visible GPUs."
        return [judged(name, [error(Cause.DEVICES_HIDDEN, message, remedy)], "")]
    if not seen:
        return [Check(f"{framework}-kernels", "skip", "it cannot compute without a GPU")]
    checks = []
    for kernel, answer in zip(KERNELS, answers, strict=True):
        name = f"{framework}-{kernel.replace('_', '-')}"
        if "skipped" in answer:
            checks.append(Check(name, "skip", answer["skipped"]))
        elif "error" in answer:
            message = f"{framework}'s {kernel} kernel failed on {where}: {_line(answer)}"
            checks.append(judged(name, [error(Cause.KERNEL_FAILED, message, remedy)], ""))
        else:
            place = ", ".join(answer["devices"]) if gpus else "the CPU"
            checks.append(
                Check(name, "pass", f"matches NumPy on {place} (within {answer['difference']:.0e})")
            )
    return checks


def _line(answer: Answer) -> str:
    return " ".join(str(answer["error"]).split())[:400]
