"""Pointwise and depthwise layers in a row, as one op. Only the compiler makes it."""

from dataclasses import dataclass

from ..._arrays.device import Device
from ..._base.types import Array
from ..._cpu import PipelineKernel
from ..op import Kernel, Op
from .passes import Forward


@dataclass(frozen=True)
class Pipeline(Op):
    """After x come the other operands of each stage in turn. Only the last may have a residual."""

    stages: tuple[Forward, ...]

    only_calls_kernels = True

    @property
    def name(self) -> str:  # type: ignore[override]
        return ">".join(stage.name for stage in self.stages)

    def kernel(self, device: Device, accumulate: bool = False) -> Kernel:
        kernel = PipelineKernel(
            [
                (op.layer.problem, op.activation, op.layer.y_shape, op.shared_weights)
                for op in self.stages
            ]
        )

        def run(y: Array, x: Array, *others: Array) -> None:
            operands, weights, biases = iter(others), [], []
            for stage in self.stages:
                weights.append(next(operands))
                biases.append(next(operands) if stage.has_bias else None)
            kernel.run(y, x, next(operands, None), weights, biases)

        return run
