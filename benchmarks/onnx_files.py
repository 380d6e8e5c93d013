"""Model files as users have them: PyTorch's exports, their quantized forms, and a Piper voice."""

import logging
import warnings
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import torch

from . import architectures
from .torch_models import Model

VOICE = "rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
_LETTERS = range(14, 60)  # among the voice's phoneme ids


def exported(name: str, shape: tuple[int, ...], folder: Path, varies: bool = False) -> Path:
    """A network of `architectures`, from "x" to "y". Its batch and its image size may vary."""
    torch.manual_seed(0)
    model, path = Model(getattr(architectures, name), shape), folder / f"{name}.onnx"
    # Statistics that fit the data keep the signal alive through all the layers. Without the shift,
    # each would also amplify small errors, as no trained network does.
    with torch.no_grad():
        for module in model.modules():
            if isinstance(module, torch.nn.BatchNorm2d):
                module.momentum = 1
                module.bias.uniform_(0, 2)
        model(torch.randn(2, *shape[1:]))
    axes = {"x": {0: "batch", 2: "height", 3: "width"}} if varies else None
    names = {"input_names": ["x"], "output_names": ["y"], "dynamic_axes": axes}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # This exporter is the older one, which needs no package.
        torch.onnx.export(model.eval(), (torch.randn(shape),), path, dynamo=False, **names)
    return path


def quantized(path: Path, x: np.ndarray) -> Path:
    """The QDQ form that ONNX Runtime's tool makes: uint8 data, and int8 weights by channel."""
    from onnxruntime import quantization

    feeds, target = iter([{"x": x}]), path.with_suffix(".int8.onnx")
    reader = SimpleNamespace(get_next=lambda: next(feeds, None))
    logging.disable(logging.WARNING)  # It advises us to optimize the model first.
    try:
        quantization.quantize_static(
            path, target, reader, per_channel=True, activation_type=quantization.QuantType.QUInt8
        )
    finally:
        logging.disable(logging.NOTSET)
    return target


def piper_voice() -> Path:
    from huggingface_hub import hf_hub_download

    return Path(hf_hub_download(*VOICE))


def piper_feed(length: int) -> dict[str, np.ndarray]:
    """Random phonemes with a blank after each, and both noise scales at 0."""
    ids = np.random.default_rng(length).choice(_LETTERS, (1, length))
    ids[:, 1::2] = 0
    return {"input": ids, "input_lengths": np.array([length]), "scales": np.float32([0, 1, 0])}
