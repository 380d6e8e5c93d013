"""Random layers and arrays, for Hypothesis."""

import ml_dtypes
import numpy as np
from hypothesis import strategies as st
from layer_reference import NUMPY_MODES, Layer

FLOATS = [np.dtype(t) for t in (np.float32, np.float64, np.float16, ml_dtypes.bfloat16)]


def channels_last(array):
    if array.ndim < 3:
        return array
    return np.moveaxis(np.moveaxis(array, 1, -1).copy(), -1, 1)


def is_channels_last(array):
    return array.ndim > 2 and np.moveaxis(array, 1, -1).flags.c_contiguous


def _filled(view, array):
    view[...] = array
    return view


def sliced(array):
    """With gaps along the first and the last axis."""
    room = [n + 1 for n in array.shape]
    index = [slice(1, None)] * array.ndim
    room[-1], index[-1] = 2 * array.shape[-1], slice(None, None, 2)
    return _filled(np.full(room, 99, array.dtype)[tuple(index)], array)


def unaligned(array):
    return _filled(
        np.ndarray(array.shape, array.dtype, np.zeros(array.nbytes + 1, np.uint8), 1), array
    )


def byte_swapped(array):
    return array if array.dtype == ml_dtypes.bfloat16 else array.astype(array.dtype.newbyteorder())


LAYOUTS = {
    "c": np.array,
    "channels_last": channels_last,
    "fortran": np.asfortranarray,
    "sliced": sliced,
    "reversed": lambda array: np.flip(np.flip(array).copy()),
    "unaligned": unaligned,
}
layouts = st.sampled_from(["c", "channels_last", *LAYOUTS])
rngs = st.integers(0, 2**32).map(np.random.default_rng)


def whole_numbers(rng, shape, dtype=np.float32):
    """Small ones, whose products and sums are exact in every type."""
    values = rng.integers(-3, 4, shape)
    if np.dtype(dtype).kind == "c":
        values = values + 1j * rng.integers(-3, 4, shape)
    return values.astype(np.float32 if np.dtype(dtype) == ml_dtypes.bfloat16 else dtype).astype(
        dtype
    )


@st.composite
def operands(draw, layer, dtypes=FLOATS, layouts=layouts):
    """x, w, b and gy. Half of the time they share one dtype and one layout."""
    rng = draw(rngs)
    kind = st.tuples(st.sampled_from(dtypes), layouts)
    kinds = [draw(kind)] * 4 if draw(st.booleans()) else [draw(kind) for _ in range(4)]
    return [
        LAYOUTS[layout](whole_numbers(rng, shape, dtype))
        for shape, (dtype, layout) in zip(layer.shapes(), kinds, strict=True)
    ]


@st.composite
def conv_layers(draw, names=("conv", "deconv"), ranks=(1, 1, 2, 2, 2, 3, 4, 6), small=False):
    name, rank = draw(st.sampled_from(names)), draw(st.sampled_from(ranks))
    rng = draw(rngs)  # Hypothesis's own integers favour the trivial layers too much

    def pick(*values):
        return values[rng.integers(len(values))]

    longest = 5 if small and rank < 3 else {1: 40, 2: 14, 3: 4 if small else 6}.get(rank, 2)
    widths = (1, 2, 3) if small or rank > 3 else (1, 1, 2, 3, 4, 9, 17)
    groups, c_in, c_out = pick(1, 1, 1, 2, 3), pick(*widths), pick(*widths)
    named = pick(None, None, None, "same", "same", "valid", "full")
    plain = pick(True, False, False) or rank > 4
    axes = []
    for _ in range(rank):
        k = pick(1, 2, 3, 3, 3, 5) if rank < 3 else pick(1, 2, 3) if rank == 3 else pick(1, 2)
        s, d = (1, 1) if plain else (pick(1, 2, 2, 3, 4), pick(1, 1, 2, 3))
        e, n = d * (k - 1) + 1, int(rng.integers(1, longest + 1))
        pair = (pick(0, 1, 1, 2, 6), pick(0, 1, 1, 3)) if rank < 4 else (pick(0, 1), 0)
        p = {None: sum(pair), "valid": 0, "full": 2 * e - 2, "same": e - 1}[named]
        while (n + p - e + 1 if name == "conv" else s * (n - 1) + e - p) < 1:
            n += 1
        natural = s * (n - 1) + e - p
        low, high = (
            (natural, n * s) if named == "same" else (natural - s + 1, natural + max(s, d) - 1)
        )
        size = int(rng.integers(max(low, 1), high + 1)) if name == "deconv" else None
        padding = pair[0] if pair[0] == pair[1] else pair
        axes.append((n, k, s, d, padding, int(rng.integers(max(s, d))), size))
    lengths, taps, stride, dilation, padding, extra, sizes = zip(*axes, strict=True)
    options = {
        "stride": stride,
        "dilation": dilation,
        "padding": named or padding,
        "groups": groups,
    }
    if name == "conv":
        options["cover_all"] = named != "same" and pick(False, False, True)
        options["padding_mode"] = pick("zeros", pick(*NUMPY_MODES))
    elif pick(True, False):
        options["output_size"] = sizes
    elif named != "same":
        options["output_padding"] = extra
    w_shape = (groups * c_out, c_in, *taps) if name == "conv" else (groups * c_in, c_out, *taps)
    return Layer(name, (pick(1, 1, 2, 3), groups * c_in, *lengths), w_shape, options)


@st.composite
def linear_layers(draw, small=False):
    rng, rank = draw(rngs), draw(st.sampled_from([1, 2, 2, 3, 4, 5, 10]))
    longest = 2 if rank > 5 else 3 if small or rank > 4 else {1: 70, 2: 40}.get(rank, 6)
    x_shape = tuple(rng.integers(1, longest + 1, rank).tolist())
    kept = int(rng.integers(rank + 1))
    w_shape = (int(rng.integers(1, 4 if small else 20)), int(np.prod(x_shape[kept:])))
    is_default = kept == (rank - 1 if x_shape[-1] == w_shape[1] else 1)
    return Layer("linear", x_shape, w_shape, {} if is_default else {"batch_axes": kept})


def layers(small=False):
    convs = conv_layers(ranks=(1, 2, 3), small=True) if small else conv_layers()
    return st.sampled_from([convs, convs, linear_layers(small)]).flatmap(lambda layers: layers)


# One of each function, for tests that are not about geometry.
EXAMPLES = [
    Layer("conv", (2, 4, 6, 5), (4, 2, 3, 3), {"padding": 1, "groups": 2}),
    Layer("deconv", (2, 4, 6, 5), (4, 4, 3, 3), {"padding": 1}),
    Layer("linear", (2, 3, 5), (5, 5)),
]


def example_operands(layer, dtype=np.float32):
    rng = np.random.default_rng(0)
    return [whole_numbers(rng, shape, dtype) for shape in layer.shapes()]
