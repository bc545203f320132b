"""CTranslate2's smoke kernel. It runs only whole models, so this is the encoder of a tiny Whisper."""

from __future__ import annotations

import importlib
import math
import tempfile
from typing import Any

from .kernels import convolution
from .skip import Skipped

ctranslate2: Any = importlib.import_module("ctranslate2")
np: Any = importlib.import_module("numpy")

_MELS, _FRAMES, _WIDTH = 80, 3000, 32
_TOKENS = ["<|endoftext|>", "<|startoftranscript|>", "<|nospeech|>", "<|notimestamps|>"]


def _gelu(x: Any) -> Any:
    return x * (1 + np.vectorize(math.erf)(x / math.sqrt(2))) / 2


def _normalised(x: Any) -> Any:
    return (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-5)


def _scaled(weights: Any) -> Any:
    return weights / math.sqrt(weights[0].size)


def _reference(features: Any, first: Any, second: Any, up: Any, down: Any) -> Any:
    """NumPy's result for the encoder. Attention is left out, because its weights are all zero."""
    x = features[:, :, None]
    for weights, stride in ((first, 1), (second, 2)):
        padded = np.pad(x, ((0, 0), (0, 0), (0, 0), (1, 1)), "constant")
        x = _gelu(convolution(padded, _scaled(weights)[:, :, None])[..., ::stride])
    x = x[:, :, 0].transpose(0, 2, 1)
    return _normalised(x + _gelu(_normalised(x) @ _scaled(up).T) @ _scaled(down).T)


_SHAPES = [(1, _MELS, _FRAMES), (_WIDTH, _MELS, 3), (_WIDTH, _WIDTH, 3), (_WIDTH, _WIDTH), (_WIDTH, _WIDTH)]
CASES = {"encoder": (_SHAPES, _reference)}


def devices(gpus: int) -> list[str]:
    return [f"cuda:{index}" for index in range(ctranslate2.get_cuda_device_count())] if gpus else ["cpu:0"]


def is_on(result: Any, device: str) -> bool:
    return bool(result[0] == device)


def to_numpy(result: Any) -> Any:
    return result[1]


def encoder(device: str, features: Any, *weights: Any) -> Any:
    kind, _, index = device.partition(":")
    with tempfile.TemporaryDirectory(dir=".") as folder:
        try:
            _whisper(*map(_scaled, weights)).save(folder)
            ctranslate2.models.Whisper.encode  # noqa: B018
        except (AttributeError, TypeError, ValueError) as failure:
            raise Skipped(f"this release describes its models in another way: {failure}") from failure
        model = ctranslate2.models.Whisper(folder, kind, device_index=int(index), compute_type="float32")
    result = model.encode(ctranslate2.StorageView.from_array(features), to_cpu=True)
    return f"{model.device}:{model.device_index[0]}", np.array(result)


def _whisper(first: Any, second: Any, up: Any, down: Any) -> Any:
    def zeros(*shape: int) -> Any:
        return np.zeros(shape, "float32")

    spec = ctranslate2.specs.WhisperSpec(1, 1, 1, 1)
    encoding, decoding = spec.encoder.layer[0], spec.decoder.layer[0]
    spec.encoder.conv1.weight, spec.encoder.conv2.weight = first, second
    spec.encoder.conv1.bias, spec.encoder.conv2.bias = zeros(_WIDTH), zeros(_WIDTH)
    spec.decoder.embeddings.weight = zeros(len(_TOKENS), _WIDTH)
    spec.decoder.projection.weight = zeros(len(_TOKENS), _WIDTH)
    for half in (spec.encoder, spec.decoder):
        half.position_encodings.encodings = zeros(_FRAMES // 2, _WIDTH)
    for layer in (encoding, decoding):
        layer.ffn.linear_0.weight, layer.ffn.linear_1.weight = up, down
    attentions = (encoding.self_attention, decoding.self_attention, decoding.attention)
    for attention, sizes in zip(attentions, ((3, 1), (3, 1), (1, 2, 1))):
        for linear, size in zip(attention.linear, sizes):
            linear.weight = zeros(size * _WIDTH, _WIDTH)
    for part in (spec.encoder, spec.decoder, encoding.ffn, decoding.ffn, *attentions):
        part.layer_norm.gamma, part.layer_norm.beta = zeros(_WIDTH) + 1, zeros(_WIDTH)
    spec.register_vocabulary(_TOKENS)
    spec.validate()
    return spec
