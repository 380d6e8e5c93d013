"""The table of ONNX's ops that run as ours, with their meanings from opset 23 on.

A translation takes the node's inputs as Variables, with None for one that is left out, and its
attributes as keyword-only parameters. It returns its outputs, whose number it can ask for as
`num_outputs`. A node goes to the reference evaluator if it has an attribute that its translation
does not name, or an output that it does not return, or if the translation raises UnsupportedError.
"""

from . import elementwise, indexing, layers, norms, pools, quantized, reductions, resize, shapes
from .operands import Translation

_TABLES = elementwise, indexing, layers, norms, pools, quantized, reductions, resize, shapes
TRANSLATIONS: dict[str, Translation] = {
    name: translation for module in _TABLES for name, translation in module.TABLE.items()
}

# The ops that look through a DequantizeLinear of their weights.
TAKE_QUANTIZED_WEIGHTS = {"Conv", "ConvTranspose", "Gemm", "MatMul", "Transpose"}
