"""Single calls: values, strides, tensors as programs have them, and bad input."""

from functools import partial
from itertools import product

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn import functional as F
from torch_checks import assert_close, layout, outcome, without_and_with

import pyconvops as co
import pyconvops.torch
from pyconvops.torch import _onednn, _operators

backward = torch.ops.aten.convolution_backward
FLOATS = [torch.float32, torch.float64, torch.bfloat16, torch.float16]
PLAIN = [1, 1], [0, 0], [1, 1], False, [0, 0], 1


def channels_last(tensor):
    return tensor.movedim(1, -1).contiguous().movedim(-1, 1)


ORDERS = [
    lambda tensor: tensor,
    channels_last,
    lambda tensor: tensor.transpose(0, -1).contiguous().transpose(0, -1),
    lambda tensor: torch.stack([tensor, tensor], -1)[..., 0],
]


def all_passes(x, w, b, gy, options):
    y = torch.convolution(x, w, b, *options)
    return y, *backward(gy, x, w, [y.shape[1]], *options, [True] * 3)


@given(st.randoms(use_true_random=True))
def test_random_layers_have_exact_values_and_pytorchs_strides(random):
    """Every axis has a length of 2 or more, since oneDNN misreads some strides of shorter ones."""
    torch.manual_seed(random.getrandbits(32))
    axes, groups, transposed = random.randint(1, 3), random.randint(1, 3), random.random() < 0.4
    inputs, outputs = random.choices([2, 5, 16], k=2)
    draw = partial(random.choices, k=axes)
    stride, dilation = draw([1, 1, 2]), draw([1, 1, 2])
    extra = [random.randrange(s) * transposed for s in stride]
    options = stride, draw([0, 1]), dilation, transposed, extra, groups
    channels = (groups * inputs, outputs) if transposed else (groups * outputs, inputs)
    dtype = random.choice(FLOATS)
    x = torch.randn(random.choice([1, 2]), groups * inputs, *draw([7, 10])).to(dtype)
    w, b = torch.randn(*channels, *draw([2, 3])).to(dtype), torch.randn(groups * outputs).to(dtype)
    gy = torch.randn(torch.convolution(x, w, b, *options).shape).to(dtype)
    exact = all_passes(x.double(), w.double(), b.double(), gy.double(), options)

    x, w, gy = (random.choice(ORDERS)(tensor) for tensor in (x, w, gy))
    plain, ours = without_and_with(partial(all_passes, x, w, b, gy, options))
    assert list(map(layout, ours)) == list(map(layout, plain))
    for actual, expected in zip(ours, exact, strict=True):
        assert_close(actual, expected)


@pytest.mark.parametrize("channels", [1, 8])
@pytest.mark.parametrize(("size", "taps"), [(1, 1), (9, 1), (3, 3), (9, 3)])
def test_axes_of_length_one_have_pytorchs_strides_too(channels, size, taps):
    """They decide the memory format of the layers that follow."""
    x, w = torch.randn(16, channels, size, size), torch.randn(4, channels, taps, taps)
    for formats in product([torch.contiguous_format, torch.channels_last], repeat=2):
        operands = [t.to(memory_format=f) for t, f in zip((x, w), formats, strict=True)]
        plain, ours = without_and_with(partial(F.conv2d, *operands))
        assert ours.stride() == plain.stride()


def test_a_transposed_signal_of_one_channel_gives_pytorchs_strides():
    x, w = torch.randn(2, 50, 1).transpose(1, 2), torch.randn(4, 1, 3)
    plain, ours = without_and_with(partial(F.conv1d, x, w))
    assert ours.stride() == plain.stride()


def test_strides_follow_the_backend_that_pytorch_would_have_taken(monkeypatch):
    x = torch.randn(2, 4, 6, 6, 6).to(memory_format=torch.channels_last_3d)
    for uses_onednn in True, False, True:
        monkeypatch.setattr(torch.backends.mkldnn, "enabled", uses_onednn)
        plain, ours = without_and_with(lambda: F.conv3d(x, torch.ones(4, 4, 3, 3, 3)))
        assert ours.stride() == plain.stride()


@pytest.mark.parametrize("algorithm", ["auto", "direct"])
def test_the_bits_are_those_of_our_conv(algorithm):
    x, w, b = torch.randn(2, 32, 24, 24), torch.randn(32, 32, 3, 3), torch.randn(32)
    bits = {name: co.conv(x, w, b, padding=1, algorithm=name) for name in ("auto", "direct")}
    assert (bits["auto"] != bits["direct"]).any()
    with pyconvops.torch.enable(algorithm):
        assert (F.conv2d(x, w, b, padding=1).numpy() == bits[algorithm]).all()


@pytest.mark.parametrize("wanted", list(product([False, True], repeat=3)))
def test_only_the_wanted_gradients_are_computed(wanted, runs):
    x, w, gy = torch.randn(2, 3, 6, 6), torch.randn(4, 3, 3, 3), torch.randn(2, 4, 4, 4)
    exact = backward(gy.double(), x.double(), w.double(), [4], *PLAIN, [True] * 3)
    pyconvops.torch.enable()
    gradients = backward(gy, x, w, [4], *PLAIN, wanted)
    assert len(runs) == sum(wanted)
    for gradient, expected, is_wanted in zip(gradients, exact, wanted, strict=True):
        assert (gradient is not None) == is_wanted
        if is_wanted:
            assert_close(gradient, expected)


@pytest.mark.parametrize("gain", [0.01, 100])
def test_passes_are_shared_with_onednn_by_their_costs(gain, monkeypatch, runs):
    """float32 stands in for a type that this CPU multiplies faster than we do, or slower."""
    monkeypatch.setitem(_onednn.GAINS, torch.float32, gain)
    monkeypatch.setattr(_operators, "_plans", {})
    x, w = channels_last(torch.randn(4, 64, 32, 32)), torch.randn(64, 64, 3, 3)
    operands = x, w, torch.randn(64), torch.randn(4, 64, 30, 30)
    plain, ours = without_and_with(partial(all_passes, *operands, PLAIN))
    assert len(runs) == (4 if gain < 1 else 1)  # The bias's gradient is always ours.
    assert list(map(layout, ours)) == list(map(layout, plain))
    for actual, expected in zip(ours, plain, strict=True):
        assert_close(actual, expected, 1e-4)


def test_weights_are_read_again_on_every_call():
    x, w = torch.randn(1, 32, 12, 12), torch.randn(32, 32, 3, 3)
    pyconvops.torch.enable()
    before = F.conv2d(x, w)
    w.numpy()[...] *= 2  # which PyTorch does not notice
    assert torch.equal(F.conv2d(x, w), 2 * before)


def test_tensors_are_not_copied_and_stay_resizable():
    x, w = channels_last(torch.randn(4, 16, 128, 128)), torch.randn(1, 16, 3, 3)
    pyconvops.torch.enable()
    with torch.autograd.profiler.profile(profile_memory=True) as profile:
        y = F.conv2d(x, w)
    events = profile.function_events
    assert sum(max(event.self_cpu_memory_usage, 0) for event in events) == y.nbytes
    assert all(tensor.untyped_storage().resizable() for tensor in (x, w, y))


class Subclass(torch.Tensor):
    pass


def unaligned(tensor):
    raw = bytearray(1) + bytearray(tensor.numpy().tobytes())
    return torch.frombuffer(raw, dtype=tensor.dtype, offset=1).view(tensor.shape)


ODD_TENSORS = {
    "broadcast": lambda x: x[:1, :1].expand(x.shape),
    "overlapping": lambda x: x.as_strided(x.shape, (1, 2, 1, 3)),
    "offset": lambda x: torch.cat([x, x])[2:],
    "lazily negated": lambda x: torch.complex(x, x).conj().imag,
    "unaligned": unaligned,
    "no samples": lambda x: x[:0],
    "no batch axis": lambda x: x[0],
    "subclass": lambda x: x.as_subclass(Subclass),
    "shared": lambda x: x.share_memory_(),
}


@pytest.mark.parametrize("kind", ODD_TENSORS)
def test_tensors_as_programs_have_them(kind):
    x = ODD_TENSORS[kind](torch.randn(2, 3, 6, 6)).requires_grad_()
    w = torch.randn(4, 3, 3, 3, requires_grad=True)

    def compute():
        y = F.conv2d(x, w)
        return y, *torch.autograd.grad(y.sum(), (x, w))

    for plain, ours in zip(*without_and_with(compute), strict=True):
        assert (type(ours), layout(ours)) == (type(plain), layout(plain))
        assert_close(ours, plain)


def test_other_layouts_and_devices_stay_with_pytorch(runs):
    x, w = torch.randn(2, 3, 6, 6), torch.randn(4, 3, 3, 3)
    expected = F.conv2d(x, w)
    pyconvops.torch.enable()
    assert_close(F.conv2d(x.to_mkldnn(), w).to_dense(), expected)
    assert F.conv2d(x.to("meta"), w.to("meta")).shape == expected.shape
    assert runs == []
    with torch.device("meta"):
        assert_close(F.conv2d(x, w), expected)
    assert len(runs) == 1


X, W, B, GY = torch.ones(2, 4, 6, 6), torch.ones(4, 4, 3, 3), torch.ones(4), torch.ones(2, 4, 4, 4)
SHARED_FAULTS = [
    *({"x": x} for x in (X[:, :3], X[0, 0], X[None], X[:, :, :0], X[:, :0], X.double(), X.int())),
    *({"w": w} for w in (W[0], W[0, 0], W[:0], W[:, :, :0], W.half(), W.to_sparse())),
    *({"b": b} for b in (B[:3], B[None], B[0], B[:0], B.double(), B.long())),
    *({"stride": stride} for stride in (0, -1, (1, 1, 1), (), 1.5)),
    *({"padding": padding} for padding in (-1, (1, 1, 1), "full")),
    *({"dilation": dilation} for dilation in (0, -1, (1, 1, 1))),
    *({"groups": groups} for groups in (0, -1, 3, 8)),
    {"x": X.to(torch.float8_e4m3fn), "w": W.to(torch.float8_e4m3fn), "b": None},
    {"x": torch.empty(X.shape, dtype=torch.bits8)},
]
FAULTS = [
    *((function, fault) for function in (F.conv2d, F.conv_transpose2d) for fault in SHARED_FAULTS),
    (F.conv2d, {"dilation": 3}),
    (F.conv2d, {"padding": "same", "stride": 2}),
    *((F.conv_transpose2d, {"output_padding": extra}) for extra in (1, -1, (0, 0, 0))),
    (F.conv_transpose2d, {"padding": 5}),
]


@pytest.mark.parametrize(("function", "fault"), FAULTS)
def test_bad_input_gets_what_pytorch_gives(function, fault):
    options = {"x": X, "w": W, "b": B} | fault
    call = partial(function, *map(options.pop, "xwb"), **options)
    with pyconvops.torch.enable():
        function(X, W, B)  # whose plan must not serve the bad call
    plain, ours = without_and_with(partial(outcome, call))
    assert ours is plain if isinstance(plain, type) else torch.equal(ours, plain)


@pytest.mark.parametrize("gy", [GY[:1], GY[:, :2], GY[:, :, :3], GY[0], GY.double(), GY.int()])
def test_a_bad_gradient_gets_what_pytorch_gives(gy, runs):
    call = partial(backward, gy, X, W, [4], *PLAIN, [True] * 3)
    plain, ours = without_and_with(partial(outcome, call))
    assert ours is plain is RuntimeError
    assert runs == []


@pytest.mark.parametrize("offset", [0, 16])
def test_weights_whose_storage_was_freed_get_pytorchs_error(offset):
    flat = torch.ones(offset + W.numel())
    w = flat[offset:].view(W.shape)
    pyconvops.torch.enable()
    F.conv2d(X, w)
    flat.untyped_storage().resize_(0)
    with pytest.raises(RuntimeError, match="not allocated"):
        F.conv2d(X, w)


def test_four_spatial_axes_are_refused_as_they_were():
    x, ones, zeros = torch.ones(2, 2, 3, 3, 3, 3), [1] * 4, [0] * 4
    call = partial(torch.convolution, x, x, None, ones, zeros, ones, False, zeros, 1)
    assert without_and_with(partial(outcome, call)) == (RuntimeError, RuntimeError)


class OnlyConvolves(torch.Tensor):
    @classmethod
    def __torch_function__(cls, function, types, args=(), kwargs=None):
        if function is not F.conv2d:
            return NotImplemented
        with torch._C.DisableTorchFunctionSubclass():
            return function(*args, **(kwargs or {}))


def test_a_subclass_is_asked_for_nothing_more(monkeypatch):
    monkeypatch.setattr(_operators, "_plans", {})
    w = W.clone().requires_grad_()
    pyconvops.torch.enable()
    F.conv2d(X.as_subclass(OnlyConvolves), w).sum().backward()
    assert torch.equal(w.grad, torch.full_like(w, GY[:, 0].numel()))


def test_plans_are_bounded(monkeypatch):
    monkeypatch.setattr(_operators, "_MAX_PLANS", 4)
    monkeypatch.setattr(_operators, "_plans", {})
    pyconvops.torch.enable()
    for length in range(3, 13):
        assert F.conv1d(torch.ones(1, length), torch.ones(1, 1, 3)).tolist() == [[3] * (length - 2)]
        assert 1 <= len(_operators._plans) <= 4
