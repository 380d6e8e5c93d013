"""What a user might write. `mypy --strict` must accept it, and need each of the `type: ignore`s."""

from contextlib import suppress
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

import pyconvops as co
from pyconvops import autograd as ag
from pyconvops import graph


def layer(x: NDArray[np.float32], w: NDArray[np.float32]) -> NDArray[np.float32]:
    return co.conv(x, w, stride=(1, 2), padding=[(0, 1), 1], activation=("leaky_relu", 0.2))


def pool_a_dask_array(x: object) -> None:
    co.max_pool(x, 2).compute()


x, w = np.ones((2, 4, 8, 8), np.float32), np.ones((4, 4, 3, 3), np.float32)
print(layer(x, w).shape, co.__version__, co.config()["isa"])
y = co.conv(x, w, [0.0] * 4, padding="same", dilation=np.int64(1), stride=np.array([1, 1]))
gx, gw, gb = co.conv_backward(y, x, w, padding=1, activation="relu", y=y)
gradients: co.Gradients = co.conv_backward(y, x, w, padding=1, wrt=["w"], out=(None, gw, None))
co.conv_backward_weight(y, x, w.shape, padding=1, dtype=np.float64, out=gradients.w)
shape: tuple[int, ...] = co.deconv_output_shape(x.shape, w.shape, stride=2, output_padding=1)
co.avg_pool_backward(co.max_pool(co.space2depth(x, 2), (2, 2)), (2, 16, 4, 4), 2)
loss, gradient = co.ctc_loss_and_grad(x[0], [[1, 2]] * 8)

packed: co.LogWeights = co.pack_log_weights(w.reshape(18, 8))
packed.save(Path("weights.npz"))
co.quantized_linear(x, co.LogWeights.load("weights.npz"))
co.set_num_threads(co.get_num_threads())

weights = ag.Variable(w)
(2 * ag.conv(x, weights, activation="relu")[:, ::2]).mean(axis=(2, 3)).sum().backward()
weights.data -= 0.1 * weights.grad
(slope,) = ag.grad(ag.tanh(weights).sum(), [weights], create_graph=True)
step = graph.compile(lambda x, w: ag.conv(x, w).sum(), grad=(1,))
print(step(x, w)[0], step.plan(x, w).ops, step.plan(x, w).arena_bytes)

with suppress(TypeError):
    co.conv(x, w, stride=1.5)  # type: ignore[arg-type]
with suppress(TypeError):
    co.conv(x, w, strides=1)  # type: ignore[call-arg]
