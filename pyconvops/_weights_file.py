"""The file of packed weights, as docs/quantization.md describes it."""

import contextlib
import os
from math import prod
from typing import IO, TYPE_CHECKING, Any, NamedTuple

import numpy as np

from ._base.dtypes import DType
from ._base.types import Array, Shape

# Every layer imports this module, and few programs use a file. So `save` and `load` import shutil
# and zipfile, which take milliseconds.
if TYPE_CHECKING:
    from zipfile import ZipFile

FORMAT = b"pyconvops.LogWeights"
VERSION = 1
BIT_WIDTHS = (4, 8)
LEAST_EXPONENT = -149
UINT8: DType = np.dtype(np.uint8)

_CHUNK = 1 << 20
_MAX_HEADER = 4096
_MAX_EXPANSION = {0: 1, 8: 1032}  # by the ZIP format's method: stored, or deflated


class Packed(NamedTuple):
    """LogWeights of csrc/core/log_weights.h. Stored pickles name this class and its module."""

    codes: Array
    columns: int
    bits: int
    top_exponent: int


def row_bytes(columns: int, bits: int) -> int:
    return (columns * bits + 7) // 8


def save(path: str | os.PathLike[str], packed: Packed) -> None:
    """Write beside the destination, and rename: a reader sees the old file or the new one."""
    import shutil

    destination = os.path.realpath(os.fsdecode(path))
    draft = os.path.join(os.path.dirname(destination), f".{os.urandom(8).hex()}.npz.tmp")
    try:
        with open(draft, "xb") as file:
            np.savez(
                file,
                format=np.array(FORMAT),
                version=np.array(VERSION, "<i8"),
                shape=np.array((len(packed.codes), packed.columns), "<i8"),
                bits=np.array(packed.bits, "<i8"),
                top_exponent=np.array(packed.top_exponent, "<i8"),
                codes=packed.codes,
            )
            file.flush()
            os.fsync(file.fileno())
        with contextlib.suppress(FileNotFoundError):
            shutil.copymode(destination, draft)
        os.replace(draft, destination)
    except BaseException as error:
        with contextlib.suppress(OSError):
            os.remove(draft)
        if isinstance(error, OSError) and error.filename == draft:
            raise type(error)(error.errno, error.strerror, os.fspath(path)) from None
        raise


def load(path: str | os.PathLike[str]) -> Packed:
    import zipfile

    with open(os.fspath(path), "rb") as file:
        try:
            with zipfile.ZipFile(file) as archive:
                return _read(_Archive(archive, os.fstat(file.fileno()).st_size))
        except MemoryError:
            raise
        except _Refused as error:
            raise ValueError(f"cannot load {os.fspath(path)!r}: {error}") from None
        # zipfile and NumPy's header parser raise a dozen kinds of exception on damaged input.
        except Exception as error:
            raise ValueError(
                f"cannot load {os.fspath(path)!r}: it is cut short, damaged or not an .npz file "
                f"({error})"
            ) from error


class _Refused(Exception):
    """The archive can be read, but is not what `save` writes."""


class _Archive:
    """Reads an .npz file's arrays, each only once its size is known to be the expected one."""

    def __init__(self, archive: "ZipFile", size: int) -> None:
        self._archive, self._size = archive, size

    def __contains__(self, name: str) -> bool:
        return f"{name}.npy" in self._archive.namelist()

    def array(self, name: str, shape: Shape, kinds: str, itemsize: int | None = None) -> Array:
        if name not in self:
            raise _Refused(f"it has no {name!r}")
        member = self._archive.getinfo(f"{name}.npy")
        expansion = _MAX_EXPANSION.get(member.compress_type, 0)
        if member.file_size > expansion * min(member.compress_size, self._size):
            raise _Refused(f"its {name!r} claims {member.file_size} bytes, which it cannot hold")
        with self._archive.open(member) as stream:
            found, fortran, dtype = _read_header(stream)
            if found != shape or dtype.kind not in kinds or itemsize not in (None, dtype.itemsize):
                raise _Refused(
                    f"its {name!r} has shape {found} and dtype {dtype}, where it should have shape "
                    f"{shape} and hold {'integers' if itemsize is None else 'bytes'}"
                )
            size = prod(shape) * dtype.itemsize
            if stream.tell() + size != member.file_size:
                held = member.file_size - stream.tell()
                raise _Refused(f"its {name!r} holds {held} bytes, and not {size}")
            data = np.empty(size, np.uint8)
            for start in range(0, size, _CHUNK):
                chunk = data[start : start + _CHUNK]
                chunk.data[:] = stream.read(len(chunk))
        return data.view(dtype).reshape(shape, order="F" if fortran else "C")

    def integer(self, name: str) -> int:
        return int(self.array(name, (), "iu"))


def _read_header(stream: IO[bytes]) -> Any:
    # Version 1.0 is what NumPy writes for such arrays, and its header is at most 64 KB.
    if (version := np.lib.format.read_magic(stream)) != (1, 0):
        raise _Refused(f"it holds an array in .npy format {version}, and not (1, 0)")
    return np.lib.format.read_array_header_1_0(stream, max_header_size=_MAX_HEADER)


def _read(archive: _Archive) -> Packed:
    try:
        is_ours = archive.array("format", (), "S", len(FORMAT)).item() == FORMAT
    except _Refused:
        is_ours = False
    if not is_ours:
        raise _Refused("it is an archive, but not one that LogWeights.save wrote")
    if (version := archive.integer("version")) != VERSION:
        advice = "; upgrade pyconvops" if version > VERSION else ""
        raise _Refused(f"it has format version {version}, and this release reads {VERSION}{advice}")
    rows, columns = archive.array("shape", (2,), "iu").tolist()
    bits, top_exponent = archive.integer("bits"), archive.integer("top_exponent")
    if not (0 <= rows < 2**60 and 0 <= columns < 2**60):
        raise _Refused(f"its shape is {(rows, columns)}")
    if bits not in BIT_WIDTHS:
        raise _Refused(f"its bits is {bits}, and not 4 or 8")
    if not LEAST_EXPONENT <= top_exponent <= 0:
        raise _Refused(f"its top_exponent is {top_exponent}, and not from {LEAST_EXPONENT} to 0")
    codes = archive.array("codes", (rows, row_bytes(columns, bits)), "u", 1)
    return Packed(np.ascontiguousarray(codes), columns, bits, top_exponent)
