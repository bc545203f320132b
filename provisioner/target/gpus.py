"""Tells a GPU's compute capability from its name, however that is written."""

import difflib
import functools
import re

from msgspec import Struct

from provisioner.catalog.catalog import read_table
from provisioner.core.errors import BadInput
from provisioner.target.host import Gpu

_ADVICE = "give the compute capability, as in --gpu 8.6 (nvidia-smi --query-gpu=compute_cap --format=csv)."
_CAPABILITY = re.compile(r"(?:sm|compute|cc)[ _-]?(\d\d?)\.?(\d)[af]?|(\d+)\.(\d+)", re.IGNORECASE)
_ELLIPSIS = ("...", "\N{HORIZONTAL ELLIPSIS}")


class GpuModel(Struct, frozen=True, forbid_unknown_fields=True):
    capability: str
    source: str
    names: tuple[str, ...]
    arch: str | None = None
    """The only processor that these GPUs come with."""


class GpuTable(Struct, frozen=True, forbid_unknown_fields=True):
    noise: frozenset[str]
    series: frozenset[str]
    joined: tuple[str, ...]
    data_centre: str
    sources: dict[str, str]
    families: dict[str, tuple[str, ...]]
    gpus: tuple[GpuModel, ...]


@functools.cache
def gpu_table() -> GpuTable:
    return read_table("gpus", GpuTable)


def find_gpu(text: str) -> Gpu:
    """The GPU meant by a capability ("8.0", "sm_80") or a name ("a100-sxm4-80gb", "rtx4090")."""
    text = text.strip()
    if found := _CAPABILITY.fullmatch(text):
        return _of_capability(".".join(filter(None, found.groups())))
    gpus = matching_gpus(text)
    choices = {gpu.compute_capability: gpu for gpu in reversed(gpus)}
    if len(choices) == 1:
        return gpus[0]
    if choices:
        listed = ", ".join(f"{gpu.name} ({gpu.compute_capability})" for gpu in choices.values())
        raise BadInput(
            f"The GPU {text!r} is ambiguous: it could be {listed}.", f"Give the full name, or {_ADVICE}"
        )
    near = _near_names(text)
    advice = f"Did you mean {' or '.join(near)}? If not," if near else "Check the name, or"
    raise BadInput(f"The GPU {text!r} is not in the catalog.", f"{advice} {_ADVICE}")


def matching_gpus(name: str) -> tuple[Gpu, ...]:
    """Every GPU that `name` could mean, the closest first. A name may be cut short with "..."."""
    name = name.strip()
    words = _words(name)
    if not is_truncated(name):
        return _matching(words, whole=True)
    readings = [words]
    if words and name.rstrip("".join(_ELLIPSIS)).lower().endswith(words[-1]):
        readings += [[*words[:-1], word] for word in sorted(_vocabulary()) if word.startswith(words[-1])]
    return tuple(dict.fromkeys(gpu for reading in readings for gpu in _matching(reading, whole=False)))


def is_truncated(name: str) -> bool:
    return name.endswith(_ELLIPSIS)


def is_data_centre(gpu: Gpu) -> bool:
    return re.match(gpu_table().data_centre, gpu.name) is not None


def as_option(gpu: Gpu) -> str:
    """The value of --gpu that gives the same plans: its capability, or its model where that matters."""
    capability = gpu.compute_capability
    models = [each for each in matching_gpus(gpu.name) if each.compute_capability == capability]
    if models and is_data_centre(gpu) and not is_data_centre(_of_capability(capability)):
        return models[0].name
    return capability


def required_arch(gpu: Gpu) -> str | None:
    """The processor of every machine with this GPU, if there is only one."""
    names = {match.name for match in matching_gpus(gpu.name)[:1]}
    return next((row.arch for row in gpu_table().gpus if names.intersection(row.names)), None)


def _of_capability(capability: str) -> Gpu:
    families = gpu_table().families
    for family, capabilities in families.items():
        if capability in capabilities:
            return Gpu(f"{family} GPU (sm_{capability.replace('.', '')})", capability)
    known = sorted((one for several in families.values() for one in several), key=float)
    raise BadInput(
        f"No GPU in the catalog has compute capability {capability}.",
        f"Give a GPU's name or one of these capabilities: {', '.join(known)}.",
    )


def _matching(words: list[str], *, whole: bool) -> tuple[Gpu, ...]:
    """The models that these words can mean.

    Unknown words after the model, such as "SXM4" or "80GB", describe the board and are ignored. Unknown words
    before it mean another product, so nothing matches.
    """
    vocabulary, series = _vocabulary(), gpu_table().series
    model = next((word for word in words if word in vocabulary and _has_digit(word)), None)
    if not vocabulary.issuperset(words[: words.index(model)] if model else words):
        return ()
    given = vocabulary.intersection(words)
    if model and not model[0].isdigit():
        given -= series
    if given <= series:
        return ()
    fitting = [
        (gpu, own)
        for gpu, own in _models().items()
        if given <= own and (model or not any(map(_has_digit, own)))
    ]
    exact = tuple(gpu for gpu, own in fitting if whole and own == vocabulary.intersection(words))
    return exact or tuple(gpu for gpu, _ in sorted(fitting, key=lambda pair: len(pair[1])))


def _near_names(text: str) -> list[str]:
    spellings = {"".join(_words(gpu.name)): gpu.name for gpu in _models()}
    return [spellings[near] for near in difflib.get_close_matches("".join(_words(text[:80])), spellings, n=3)]


@functools.cache
def _models() -> dict[Gpu, frozenset[str]]:
    rows = gpu_table().gpus
    return {Gpu(name, row.capability): frozenset(_words(name)) for row in rows for name in row.names}


@functools.cache
def _vocabulary() -> frozenset[str]:
    return frozenset().union(*_models().values())


def _words(name: str) -> list[str]:
    table = gpu_table()
    text = re.sub(r"^\d{1,2} ?x ?", "", name.lower())
    text = re.sub(f"({'|'.join(table.joined)})", r" \1 ", text)
    text = re.sub(r"(?<=\d)[ _-](?=m\b)", "", text)
    return [word for word in re.findall(r"[^\W_]+", text) if word not in table.noise]


def _has_digit(word: str) -> bool:
    return any(map(str.isdigit, word))
