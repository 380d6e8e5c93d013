"""The file of packed weights."""

import io
import os
import tracemalloc
import zipfile
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import pyconvops as co

DATA = Path(__file__).parents[1] / "data"
# Every later release must open these. They are never written again.
SAMPLES = {
    "log_weights_v1_4bit.npz": [
        [0.5, -0.25, 0.125, -(2**-4), 2**-5],
        [-(2**-6), 2**-7, 0, 0, -0.5],
    ],
    "log_weights_v1_8bit.npz": [[1, -0.5, 2**-20], [0, -(2**-126), 0]],
}
SAMPLE = DATA / "log_weights_v1_4bit.npz"
WEIGHTS = SAMPLES[SAMPLE.name]


@pytest.fixture
def path(tmp_path):
    return tmp_path / "weights.npz"


def members(path):
    with np.load(path, allow_pickle=False) as archive:
        return dict(archive)


@pytest.mark.parametrize("name", SAMPLES)
def test_kept_files_open(name):
    assert co.LogWeights.load(DATA / name).unpack().tolist() == SAMPLES[name]


def test_save_writes_the_documented_members(path):
    co.pack_log_weights(WEIGHTS).save(path)
    assert {name: array.tolist() for name, array in members(path).items()} == {
        "format": b"pyconvops.LogWeights",
        "version": 1,
        "shape": [2, 5],
        "bits": 4,
        "top_exponent": -1,
        "codes": [[0xE7, 0xC5, 0x03], [0x1A, 0x00, 0x0F]],
    }


@pytest.mark.parametrize("shape", [(0, 0), (0, 3), (3, 0), (1, 1), (700, 3001)])
@pytest.mark.parametrize("bits", [4, 8])
def test_round_trip(tmp_path, shape, bits):
    packed = co.pack_log_weights(np.random.default_rng(0).standard_normal(shape, np.float32), bits)
    packed.save(str(tmp_path / "no suffix"))
    loaded = co.LogWeights.load(tmp_path / "no suffix")
    assert (loaded.shape, loaded.bits, loaded.nbytes) == (shape, bits, packed.nbytes)
    assert_array_equal(loaded.unpack(), packed.unpack())


def test_a_file_that_numpy_has_written_again(path):
    fields = members(SAMPLE)
    changes = {"codes": np.asfortranarray(fields["codes"]), "shape": fields["shape"].astype(">i4")}
    np.savez_compressed(path, **fields | changes, note="kept by a user")
    assert co.LogWeights.load(path).unpack().tolist() == WEIGHTS


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"format": b"something.else.again"}, "not one that LogWeights.save wrote"),
        ({"format": None}, "not one that LogWeights.save wrote"),
        ({"version": 2, "codes": None}, "version 2.*upgrade"),
        ({"version": 0}, "version 0"),
        ({"version": 1.0}, "'version'.*float64"),
        ({"bits": 5}, "bits is 5"),
        ({"bits": 8}, r"'codes' has shape \(2, 3\).*\(2, 5\)"),
        ({"shape": [2, 7]}, r"'codes' has shape \(2, 3\).*\(2, 4\)"),
        ({"shape": [2**40, 2**40]}, "'codes' has shape"),
        ({"shape": [-2, 5]}, r"shape is \(-2, 5\)"),
        ({"shape": [2, 5, 1]}, r"'shape' has shape \(3,\)"),
        ({"top_exponent": 1}, "top_exponent is 1"),
        ({"top_exponent": -(2**40)}, "top_exponent is -"),
        ({"codes": None}, "no 'codes'"),
        ({"codes": np.zeros((2, 3), np.int64)}, "'codes'.*int64"),
        ({"codes": np.zeros((2, 3), object)}, "'codes'.*object"),
    ],
)
def test_members_that_do_not_fit(path, changes, message):
    fields = members(SAMPLE) | changes
    np.savez(path, **{name: value for name, value in fields.items() if value is not None})
    with pytest.raises(ValueError, match=rf"weights\.npz.*{message}"):
        co.LogWeights.load(path)


def test_a_small_file_that_claims_huge_weights_allocates_little(path):
    np.savez(path, **{k: v for k, v in members(SAMPLE).items() if k not in ("shape", "codes")})
    shape, header = io.BytesIO(), io.BytesIO()
    np.save(shape, [2**15, 2**16])
    description = {"descr": "|u1", "fortran_order": False, "shape": (2**15, 2**15)}
    np.lib.format.write_array_header_1_0(header, description)
    with zipfile.ZipFile(path, "a") as archive:
        archive.writestr("shape.npy", shape.getvalue())
        archive.writestr("codes.npy", header.getvalue())
        archive.getinfo("codes.npy").file_size += 2**30
    tracemalloc.start()
    try:
        with pytest.raises(ValueError, match="'codes' claims"):
            co.LogWeights.load(path)
        assert tracemalloc.get_traced_memory()[1] < 2**22
    finally:
        tracemalloc.stop()


def test_a_file_cut_at_any_length(path):
    for length in reversed(range(path.write_bytes(SAMPLE.read_bytes()))):
        os.truncate(path, length)
        with pytest.raises(ValueError, match="cannot load"):
            co.LogWeights.load(path)


def test_a_changed_byte_is_refused_or_harmless(path):
    whole, rng = SAMPLE.read_bytes(), np.random.default_rng(0)
    for place in range(len(whole)):
        damaged = bytearray(whole)
        damaged[place] ^= int(rng.integers(1, 256))
        path.unlink(missing_ok=True)
        path.write_bytes(damaged)
        try:
            loaded = co.LogWeights.load(path)
        except ValueError as error:
            assert "cannot load" in str(error)
        else:
            assert loaded.unpack().tolist() == WEIGHTS


def test_foreign_and_missing_files(tmp_path):
    np.save(tmp_path / "array.npy", np.ones(3))
    with pytest.raises(ValueError, match=r"not an \.npz file"):
        co.LogWeights.load(tmp_path / "array.npy")
    with pytest.raises(FileNotFoundError, match=r"absent\.npz"):
        co.LogWeights.load(tmp_path / "absent.npz")
    with pytest.raises(FileNotFoundError, match=r"absent/w\.npz"):
        co.pack_log_weights(WEIGHTS).save(tmp_path / "absent" / "w.npz")


@pytest.mark.parametrize("error", [OSError(28, "No space left on device"), KeyboardInterrupt()])
def test_a_failed_save_leaves_the_old_file_whole(path, monkeypatch, error):
    def write_some_and_fail(file, **arrays):
        file.write(b"PK")
        raise error

    path.write_bytes(SAMPLE.read_bytes())
    monkeypatch.setattr(np, "savez", write_some_and_fail)
    with pytest.raises(type(error)):
        co.pack_log_weights([[1.0]]).save(path)
    assert path.read_bytes() == SAMPLE.read_bytes()
    assert os.listdir(path.parent) == [path.name]


def test_saving_again_keeps_the_mode_and_follows_a_link(path):
    path.touch(0o600)
    link = path.with_name("link")
    link.symlink_to(path)
    co.pack_log_weights(WEIGHTS).save(link)
    assert link.is_symlink() and path.stat().st_mode & 0o777 == 0o600
    assert co.LogWeights.load(path).unpack().tolist() == WEIGHTS
