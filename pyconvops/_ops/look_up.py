"""A function from eight bits to eight bits, by its table. Only the compiler makes it."""

from dataclasses import dataclass

from .._arrays.device import Device
from .._arrays.specs import Spec
from .._base.types import Array
from .elementwise import in_kernel_shape
from .op import Op


@dataclass(frozen=True)
class LookUp(Op):
    """The table has an entry for each of the 256 bytes."""

    name = "look_up"
    follows_operands = True
    in_place = True
    only_calls_kernels = True
    kernels_take_integers = True

    def result(self, x: Spec, table: Spec) -> Spec:
        return x.dense(dtype=table.dtype, channels_last=bool(x.prefers_channels_last()))

    def run(self, device: Device, y: Array, x: Array, table: Array) -> None:
        with in_kernel_shape(device, y, x) as (y, x):
            device.kernels.look_up(x, table, y)
