"""Runs the smoke kernels, and turns their answers into checks."""

from collections.abc import Iterator, Sequence

from msgspec import Struct
from msgspec.structs import replace

from provisioner.catalog.catalog import Catalog
from provisioner.catalog.probe_table import probe_table
from provisioner.core.causes import Cause
from provisioner.core.findings import Check, error, info, judged
from provisioner.stack.model import Stack
from provisioner.target.host import Host
from provisioner.verify.gpu_use import GpuUse
from provisioner.verify.probe_process import Answer, Interpreter, Step, probe

_REMEDY = "Run `provision doctor` on this environment."


class Trial(Struct, frozen=True):
    """What the probe said of one framework's, or one package's, kernels."""

    name: str
    gpus: int
    """How many GPUs it had to run on. With 0, it ran on the CPU."""
    devices: Answer
    kernels: dict[str, Answer]
    every_device: Answer = {}
    """If it saw too few GPUs, the devices that it sees when told to use them all."""

    @property
    def ran_on_gpu(self) -> bool:
        return bool(self.gpus) and any("difference" in answer for answer in self.kernels.values())


class KernelRun(Struct, frozen=True):
    trials: tuple[Trial, ...]
    mapped: tuple[str, ...]
    output: str
    """What the failing kernels printed."""
    more: tuple[Check, ...] = ()

    @property
    def checks(self) -> tuple[Check, ...]:
        return (*(check for trial in self.trials for check in _checks(trial)), *self.more)

    @property
    def passed(self) -> bool:
        return all(check.status != "fail" for check in self.checks)

    @property
    def ran_on_gpu(self) -> bool:
        return any(trial.ran_on_gpu for trial in self.trials)

    def explained(self, stack: Stack, hosts: Sequence[Host], catalog: Catalog) -> tuple[Check, ...]:
        """Returns the checks. The first failed one starts with the causes that its output suggests."""
        checks = self.checks
        failed = next((check for check in checks if check.status == "fail"), None)
        if failed is None:
            return checks
        from provisioner.explain.suspects import explain_text

        suspects = explain_text(self.output, catalog, stack=stack, hosts=hosts)
        led = replace(failed, findings=(*suspects, *failed.findings))
        return tuple(led if check is failed else check for check in checks)


def runners_among(packages: Sequence[str]) -> list[str]:
    """The packages, other than frameworks, that have a smoke kernel."""
    return [name for name, each in probe_table().runners.items() if set(each.distributions) & set(packages)]


def run_kernels(
    interpreter: Interpreter,
    runners: Sequence[str],
    beside: Sequence[str],
    use: GpuUse,
    catalog: Catalog,
    order: Sequence[str] = (),
) -> KernelRun:
    """Runs all kernels in one process.

    The frameworks in `beside` are only used to load data, so each does one matrix product on the CPU. The
    frameworks are imported in `order`, or with those in `beside` first if no order is given.
    """
    frameworks = order or [name for name in (*beside, *runners) if name in catalog.frameworks]
    tables = [catalog.frameworks[name] for name in frameworks]
    variables = {name: value for table in tables for name, value in table.probe_variables.items()}
    if not use.gpus:
        variables |= {name: value for table in tables for name, value in table.cpu_variables.items()}
        variables["CUDA_VISIBLE_DEVICES"] = ""
    setup: list[Step] = [("import", {"module": table.module}) for table in tables]
    known = probe_table().runners
    trials = [Trial(name, 0, {}, {"matmul": {}}) for name in beside]
    for name in runners:
        excuses = {kernel: use.ruled_out.get(library) for kernel, library in known[name].kernels.items()}
        skips = {kernel: {"skipped": why} if why else {} for kernel, why in excuses.items()}
        trials.append(Trial(name, use.gpus, {}, skips))
    steps = [*setup, *(step for trial in trials for step in _steps(trial)), ("mapped", {})]
    answers = probe(
        interpreter, steps, setup=len(setup), variables=variables, extra_seconds=use.extra_seconds
    )
    said = iter(answers[len(setup) :])
    done = []
    for trial in trials:
        devices, every_gpu = next(said), known[trial.name].every_gpu
        trial = replace(
            trial, devices=devices, kernels={k: a or next(said) for k, a in trial.kernels.items()}
        )
        if every_gpu and 0 < len(devices.get("devices", ())) < trial.gpus:
            again = probe(
                interpreter,
                [*setup, _steps(trial)[0]],
                variables=variables | every_gpu,
                extra_seconds=use.extra_seconds,
            )
            trial = replace(trial, every_device=again[-1])
        done.append(trial)
    output = "\n".join(dict.fromkeys(answer["trace"] for answer in answers if "error" in answer))
    return KernelRun(tuple(done), tuple(answers[-1].get("files", ())), output)


def _steps(trial: Trial) -> list[Step]:
    """Returns the probe steps that list the devices and run each kernel that has no answer yet."""
    arguments = {"framework": trial.name, "gpus": trial.gpus}
    open_kernels = (kernel for kernel, answer in trial.kernels.items() if not answer)
    return [("devices", arguments), *(("kernel", {**arguments, "name": kernel}) for kernel in open_kernels)]


def _checks(trial: Trial) -> Iterator[Check]:
    runner, gpus = trial.name, trial.gpus
    where, name = "the GPU" if gpus else "the CPU", f"{runner}-devices"
    if "error" in trial.devices:
        message = f"{runner} cannot use {where}: {_line(trial.devices)}"
        yield judged(name, [error(Cause.KERNEL_FAILED, message, _REMEDY)], "")
        return
    seen = trial.devices["devices"]
    if len(seen) < gpus:
        message = f"{runner} sees {len(seen)} of the {gpus} visible GPUs."
        if len(trial.every_device.get("devices", ())) < gpus:
            yield judged(name, [error(Cause.DEVICES_HIDDEN, message, _REMEDY)], "")
            return
        settings = " ".join(map("=".join, probe_table().runners[runner].every_gpu.items()))
        note = f"{message} It leaves out a small GPU beside a larger one."
        yield judged(name, [info(Cause.DEVICES_HIDDEN, note, f"To use them all, set {settings}.")], message)
    if not seen:
        yield Check(f"{runner}-kernels", "skip", "it cannot compute without a GPU")
        return
    for kernel, answer in trial.kernels.items():
        name = f"{runner}-{kernel.replace('_', '-')}"
        if "skipped" in answer:
            yield Check(name, "skip", answer["skipped"])
        elif "error" in answer:
            message = f"{runner}'s {kernel} kernel failed on {where}: {_line(answer)}"
            yield judged(name, [error(Cause.KERNEL_FAILED, message, _REMEDY)], "")
        else:
            place = ", ".join(answer["devices"]) if gpus else "the CPU"
            yield Check(name, "pass", f"matches NumPy on {place} (within {answer['difference']:.0e})")


def _line(answer: Answer) -> str:
    return " ".join(str(answer["error"]).split())[:400]
