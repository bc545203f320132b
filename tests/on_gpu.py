"""Runs detection and the probe on a real GPU, under the Python that starts this, with no network.

That Python need not have provision's dependencies, or pytest. The probe needs only the standard library and
NumPy; the parts that need more say that they were skipped. `--save DIR` keeps every raw answer.
"""

import argparse
import importlib.util
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).parents[1]
KERNELS = {
    "jax": ("codegen", "matmul", "convolution", "qr", "fft", "all_reduce"),
    "torch": ("elementwise", "codegen", "matmul", "convolution", "qr", "fft", "all_reduce"),
    "tensorflow": ("elementwise", "codegen", "matmul", "convolution", "cholesky", "fft", "all_reduce"),
    "cupy": ("codegen", "matmul", "qr", "fft"),
}
FRAMEWORKS = tuple(KERNELS)
NO_PREALLOCATION = {"XLA_PYTHON_CLIENT_PREALLOCATE": "false", "TF_FORCE_GPU_ALLOW_GROWTH": "true"}
# Installing moves templates/ into the package. A bare checkout has it in the root.
PROVISION = "import provisioner; provisioner.__path__.append('.'); import provisioner.__main__"
DEPENDENCIES = ("jinja2", "msgspec", "packaging", "platformdirs", "pynvml", "tomli", "typer")


def run(*words):
    env = {**os.environ, **NO_PREALLOCATION}
    return subprocess.run(
        [str(word) for word in words], env=env, cwd=ROOT, capture_output=True, text=True, timeout=900
    )


def probe_framework(name, gpu, raw):
    """Yields a name, whether it passed, and what was said."""
    steps = [(operation, {"framework": name}) for operation in ("describe", "preload")]
    steps.append(("devices", {"framework": name, "gpus": int(gpu)}))
    steps += [("kernel", {"framework": name, "name": kernel, "gpus": int(gpu)}) for kernel in KERNELS[name]]
    with tempfile.NamedTemporaryFile("w", suffix=".json") as file:
        json.dump([*steps, ("mapped", {})], file)
        file.flush()
        done = run(sys.executable, ROOT / "provisioner" / "probe" / "__main__.py", file.name)
    raw[name] = answers = [json.loads(line) for line in done.stdout.splitlines()]
    for (operation, arguments), answer in zip(steps, answers):  # noqa: B905, for Pythons before 3.10
        passed = "error" not in answer and not answer.get("faults")
        yield f"{name} {arguments.get('name', operation)}", passed, answer.get("error") or json.dumps(answer)
    if len(answers) <= len(steps):
        yield f"{name} probe", False, f"ended with status {done.returncode}: {done.stderr[-500:]}"


def whole_tool(raw):
    missing = [name for name in DEPENDENCIES if not importlib.util.find_spec(name)]
    if missing:
        yield "detect and doctor", None, f"this Python lacks {', '.join(missing)}"
        return
    raw["detect"] = json.loads(run(sys.executable, "-c", PROVISION, "detect", "--json").stdout)
    hosts = raw["detect"].get("hosts", [])
    listed = run("sh", "-c", "nvidia-smi --query-gpu=driver_version,compute_cap --format=csv,noheader").stdout
    ours = [f"{host['driver']}, {gpu['compute_capability']}" for host in hosts for gpu in host["gpus"]]
    yield (
        "detect agrees with nvidia-smi",
        bool(ours) and ours == listed.splitlines(),
        "; ".join(ours) or "no GPU",
    )
    raw["doctor"] = json.loads(run(sys.executable, "-c", PROVISION, "doctor", sys.prefix, "--json").stdout)
    said = " ".join(finding["message"] for finding in raw["doctor"]["findings"])
    yield "doctor", raw["doctor"]["verdict"] == "gpu-verified", f"{raw['doctor']['verdict']}. {said}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--save", type=Path, metavar="DIR")
    parser.add_argument("--cpu", action="store_true", help="only try this script's probe, on the CPU")
    options = parser.parse_args()
    raw = {}
    present = [name for name in FRAMEWORKS if importlib.util.find_spec(name)]
    results = [] if present else [("frameworks", False, f"this Python has none of {', '.join(FRAMEWORKS)}")]
    results += [result for name in present for result in probe_framework(name, not options.cpu, raw)]
    results += [] if options.cpu else whole_tool(raw)
    for name, passed, said in results:
        print(f"{'skip' if passed is None else 'pass' if passed else 'FAIL'}  {name}: {said}")
    if options.save:
        options.save.mkdir(parents=True, exist_ok=True)
        (options.save / "answers.json").write_text(json.dumps(raw, indent=1))
    return int(any(passed is False for _, passed, _ in results))


if __name__ == "__main__":
    sys.exit(main())
