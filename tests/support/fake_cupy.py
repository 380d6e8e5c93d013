"""As much of CuPy as pyconvops and its tests use, on host memory, for `pytest --emulate-cuda`.

As in CuPy, an array is not a NumPy array, does not mix with one, and reaches the host only by
`get`. Its kernels fail on an unaligned array, and its logical functions on a complex one. Fresh
memory is NaN in every float type.

There are two GPUs. CuPy computes on the current one, and waits for its stream, wherever an array
lies. That can go wrong silently, so here it is an error to read or write an array of the other.
"""

import ctypes
import functools
import importlib.util
import math
import sys
import threading
import types
from pathlib import Path

import numpy as np

__version__ = "emulated"
_ALIGNMENT = 256
_CAPACITY = 1 << 34
_REAL_ONLY = (np.logical_and, np.logical_not, np.logical_or, np.logical_xor)


class _Current(threading.local):
    def __init__(self):
        self.devices = [0]


_current = _Current()


class Device:
    attributes = types.MappingProxyType({"MaxSharedMemoryPerBlockOptin": 227 * 1024})  # of GPU 0

    def __init__(self, device=None):
        self.id = _current.devices[-1] if device is None else int(device)

    def __int__(self):
        return self.id

    def __eq__(self, other):
        return isinstance(other, Device) and self.id == other.id

    def __enter__(self):
        _current.devices.append(self.id)
        return self

    def __exit__(self, *exception):
        _current.devices.pop()


class MemoryPointer:
    def __init__(self, owner, ptr, device_id):
        self.owner, self.ptr, self.device_id = owner, ptr, device_id

    def __add__(self, offset):
        return MemoryPointer(self.owner, self.ptr + offset, self.device_id)


def _alloc(size):
    if size > _CAPACITY:
        raise MemoryError(f"Out of memory allocating {size:,} bytes")
    block = np.empty(size + _ALIGNMENT, np.uint8)
    ctypes.memset(block.ctypes.data, 0xFF, min(block.size, 1 << 26))
    start = block.ctypes.data + -block.ctypes.data % _ALIGNMENT
    return MemoryPointer(block, start, _current.devices[-1])


class ndarray(np.lib.mixins.NDArrayOperatorsMixin):
    __array_priority__ = 100

    def __init__(self, shape, dtype=float, memptr=None, strides=None):
        shape, dtype = (shape,) if np.ndim(shape) == 0 else tuple(shape), np.dtype(dtype)
        if not dtype.isnative or dtype.kind in "OSU":
            raise ValueError(f"Unsupported dtype {dtype}")
        memory = memptr or _alloc(math.prod(map(int, shape)) * dtype.itemsize)
        interface = {"version": 3, "data": (memory.ptr, False), "typestr": f"|V{dtype.itemsize}"}
        interface.update(shape=shape, strides=strides)
        holder = types.SimpleNamespace(__array_interface__=interface, memory=memory)
        self._host, self.device = np.asarray(holder).view(dtype), Device(memory.device_id)

    @property
    def data(self):
        return MemoryPointer(self._host, self._host.ctypes.data if self.size else 0, self.device.id)

    def _read(self):
        if self.size and self.device != Device():
            raise ValueError(f"the array is on GPU {self.device.id}, which is not the current one")
        return self._host

    def _derive(self, result):
        """A view costs no work on the device, but anything else does."""
        if result.size and not np.may_share_memory(result, self._host):
            self._read()
        return _wrap(result, self.device)

    def get(self):
        return self._read().copy()

    def item(self):
        return self._read().item()

    def __getattr__(self, name):
        if name.startswith("_") or name == "ctypes":
            raise AttributeError(name)
        value = getattr(self._host, name)
        if name in ("reshape", "ravel", "squeeze", "swapaxes", "transpose", "view"):
            return lambda *args, **kwargs: self._derive(value(*args, **kwargs))
        if callable(value):
            return functools.partial(_on_device(getattr(np.ndarray, name)), self)
        return _wrap(value, self.device)

    def __getitem__(self, key):
        return self._derive(self._host[_unwrap(key)])

    def __setitem__(self, key, value):
        _unwrap(self)[_unwrap(key)] = _unwrap(value)

    def __len__(self):
        return len(self._host)

    def __bool__(self):
        return bool(self._read())

    def __int__(self):
        return int(self._read())

    def __float__(self):
        return float(self._read())

    def __array__(self, dtype=None, copy=None):
        raise TypeError("Implicit conversion to a NumPy array is not allowed. Use `.get()`.")

    def __array_ufunc__(self, ufunc, method, *args, **kwargs):
        return _on_device(ufunc if method == "__call__" else getattr(ufunc, method))(
            *args, **kwargs
        )

    def __array_function__(self, function, kinds, args, kwargs):
        return _on_device(function)(*args, **kwargs)


def _wrap(value, device):
    if type(value) in (tuple, list):
        return type(value)(_wrap(item, device) for item in value)
    if not isinstance(value, (np.ndarray, np.generic)):
        return value
    array = object.__new__(ndarray)
    array._host, array.device = np.asarray(value), device
    return array


def _unwrap(value):
    if type(value) in (tuple, list):
        return type(value)(map(_unwrap, value))
    if isinstance(value, np.ndarray) and value.ndim:
        raise TypeError(f"Unsupported type {type(value)}")
    if not isinstance(value, ndarray):
        return value
    host = value._read()
    steps = [step for step, n in zip(host.strides, host.shape, strict=True) if n > 1]
    if host.size and any(i % host.itemsize for i in (host.ctypes.data, *steps)):
        raise RuntimeError("cudaErrorMisalignedAddress")
    return host


def _on_device(function):
    def call(*args, **kwargs):
        if function in (np.broadcast_to, np.moveaxis):
            return args[0]._derive(function(args[0]._host, *args[1:], **kwargs))
        args, kwargs = _unwrap(args), {name: _unwrap(value) for name, value in kwargs.items()}
        if function in _REAL_ONLY and any(map(np.iscomplexobj, args)):
            raise TypeError(f"Wrong type of arguments for cupy_{function.__name__}")
        with np.errstate(all="ignore"):
            return _wrap(function(*args, **kwargs), Device())

    return call


def empty(shape, dtype=float):
    return ndarray(shape, dtype)


def asarray(value, dtype=None):
    if isinstance(value, ndarray):
        if value.device == Device() and (dtype is None or value.dtype == dtype):
            return value
        value = value._read()
    host = np.asarray(value, dtype)
    array = ndarray(host.shape, host.dtype.newbyteorder("="))
    array._host[...] = host
    return array


def asnumpy(value):
    return value.get() if isinstance(value, ndarray) else np.asarray(value)


@functools.cache
def __getattr__(name):
    value = getattr(np, name)
    return value if isinstance(value, type) or not callable(value) else _on_device(value)


cuda = types.SimpleNamespace(
    Device=Device,
    MemoryPointer=MemoryPointer,
    alloc=_alloc,
    get_current_stream=lambda: types.SimpleNamespace(ptr=0),
    get_device_id=lambda: _current.devices[-1],
    runtime=types.SimpleNamespace(getDeviceCount=lambda: 2),
)


def install(build):
    """Become `cupy`, and put the emulated kernels from a build folder in place of the real ones."""
    (path,) = Path(build, "tests", "cuda", "emulator").glob("_cuda.*.so")
    spec = importlib.util.spec_from_file_location("pyconvops._cuda", path)
    sys.modules["cupy"], sys.modules["cupy.cuda"] = sys.modules[__name__], cuda
    sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(sys.modules[spec.name])
