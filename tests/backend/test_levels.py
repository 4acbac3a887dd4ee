"""The histogram and labelling primitives, in every form, against plain NumPy."""

import math
from fractions import Fraction

import numpy as np
import pytest

from gpums.backend import select_backend, to_host
from gpums.backend.cpu import levels as cpu_levels
from gpums.backend.types import VOXEL_DTYPES, Cuts, Piece, Windows
from gpums.stages.grey.count import FLOAT_BINS, INTEGER_BINS
from gpums.stages.grey.refine_bins import exponent_for
from tests.emulation import H100


@pytest.fixture(params=["numpy", "numba", "cuda", "large shared memory"])
def backend(request, monkeypatch):
    if request.param == "large shared memory":
        request.getfixturevalue("emulator").profile = H100
    elif request.param == "cuda":
        request.getfixturevalue("cuda")
    else:
        monkeypatch.setattr(cpu_levels, "repays_numba", lambda _: request.param == "numba")
        return select_backend("cpu")
    return select_backend("cuda")


def random_rows(dtype, shape, seed=0):
    """Every bit pattern, among them NaN, beside a narrow peak and a run of one value."""
    rng = np.random.default_rng(seed)
    size = math.prod(shape)
    values = np.frombuffer(rng.bytes(size * dtype.itemsize), dtype).copy()
    if dtype.kind == "f":  # a GPU's arithmetic takes subnormals for 0
        values[::5] = rng.integers(-2, 3, size)[::5] * np.finfo(dtype).smallest_subnormal
    peak = rng.random(size) < 0.6
    values[peak] = rng.normal(60, 9, size)[peak].clip(0)
    values[size // 3 : size // 2] = 7
    return values.reshape(shape)


def piece_of(backend, values, mask, ignore, offset=0):
    """`offset` elements before the values misalign them."""
    padded = backend.asarray(np.concatenate([np.zeros(offset, values.dtype), values.ravel()]))
    mask = None if mask is None else backend.asarray(mask)
    return Piece(padded[offset:].reshape(values.shape), mask, ignore, np.arange(len(values)))


def usable(values, mask, ignore):
    kept = np.ones(values.shape, bool) if mask is None else mask
    return kept if ignore is None else kept & (values != ignore)


def leading_counts(values, kept):
    width = 8 * values.itemsize
    bins = values.view(f"u{values.itemsize}") >> max(width - 16, 0)
    rows = zip(bins.astype(int), kept, strict=True)
    return np.array([np.bincount(row[k], minlength=1 << min(width, 16)) for row, k in rows])


def situations(dtype):
    rng = np.random.default_rng(1)
    for shape, offset, masked in [
        ((1, 70_003), 1, False),
        ((3, 2_501), 3, True),
        ((2, 3), 0, False),
    ]:
        mask = rng.random(shape) < 0.7 if masked else None
        ignore = dtype.type(0 if masked else 60) if offset else None
        yield random_rows(dtype, shape), mask, ignore, offset


@pytest.mark.parametrize("dtype", VOXEL_DTYPES[:4] + VOXEL_DTYPES[8:], ids=str)
def test_histogram_of_leading_bits(backend, dtype):
    for values, mask, ignore, offset in situations(dtype):
        table = backend.histogram(piece_of(backend, values, mask, ignore, offset), None)
        expected = leading_counts(values, usable(values, mask, ignore))
        np.testing.assert_array_equal(to_host(table), expected)


@pytest.mark.parametrize("dtype", VOXEL_DTYPES[4:], ids=str)
def test_histogram_in_windows(backend, dtype):
    top = 71_000.3 if dtype.kind == "f" else np.iinfo(dtype).max
    bottom = -3.7 if dtype.kind == "f" else np.iinfo(dtype).min
    ends = [(dtype.type(a), dtype.type(b)) for a, b in [(bottom, top), (0, 66), (50, top)]]
    for values, mask, ignore, offset in situations(dtype):
        first, last = np.array(ends[: len(values)]).T
        bins = FLOAT_BINS if dtype.kind == "f" else INTEGER_BINS
        exponent = np.array([exponent_for(*pair, bins) for pair in ends[: len(values)]], np.int32)
        windows = Windows(first.copy(), last.copy(), exponent, bins)
        table = backend.histogram(piece_of(backend, values, mask, ignore, offset), windows)
        expected = np.zeros((len(values), windows.bins + 1), int)
        for row, kept in enumerate(usable(values, mask, ignore)):
            low, high, power = first[row].item(), last[row].item(), int(exponent[row])
            width = Fraction(2) ** power
            for x in values[row][kept].tolist():
                if not low <= x <= high:
                    expected[row, -1] += 1
                elif dtype.kind == "f":
                    expected[row, Fraction(x) // width - Fraction(low) // width] += 1
                else:
                    expected[row, (x - low) >> power] += 1
        np.testing.assert_array_equal(to_host(table), expected)


@pytest.mark.parametrize("dtype", ["u2", "i4"])
def test_counters_that_share_a_word_overflow_into_each_other(backend, dtype):
    # Four groups around the range, so that no run of wide counters holds them all.
    rng = np.random.default_rng(0)
    bins = 1 << 16 if dtype == "u2" else INTEGER_BINS
    values = rng.integers(-6, 6, (1, 400_000)) + rng.integers(0, 4, 400_000) * (bins // 4)
    values = (values % bins).astype(dtype)
    ends = np.zeros(1, dtype), np.full(1, bins - 1).astype(dtype), np.zeros(1, np.int32)
    windows = None if dtype == "u2" else Windows(*ends, bins)
    table = to_host(backend.histogram(piece_of(backend, values, None, None), windows))
    np.testing.assert_array_equal(table[0], np.bincount(values[0], minlength=table.size))


@pytest.mark.parametrize("dtype", ["u1", "i2", "i4", "f4"])
def test_counting_in_four_tables(monkeypatch, dtype):
    monkeypatch.setattr(cpu_levels, "repays_numba", lambda _: True)
    monkeypatch.setattr(cpu_levels, "_MIN_VOXELS_FOR_COPIES", 1)
    values = np.random.default_rng(0).poisson(2, (1, 200_003)).astype(dtype)
    ends = np.zeros(1, dtype), np.full(1, 99, dtype), np.zeros(1, np.int32)
    windows = Windows(*ends, 100) if values.itemsize > 2 else None
    backend = select_backend("cpu")
    for mask in (None, values != 1):
        (table,) = backend.histogram(piece_of(backend, values, mask, None, 1), windows)
        kept = values[usable(values, mask, None)].astype(int)
        np.testing.assert_array_equal(table, np.bincount(kept, minlength=len(table)))


@pytest.mark.parametrize("cuts", [[], [0], [-6e-8, 0, 6e-8], [-65504, -2, 65504], range(-40, 40)])
def test_labels_of_every_float16(backend, cuts):
    values = np.arange(1 << 16, dtype="u2").view("f2")[None]
    cuts, exact = np.array([cuts], "f2"), values.astype(float)
    for mask, ignore in [(None, None), (None, np.float16(0)), (exact != 3, np.float16(-1.5))]:
        out = backend.xp.empty(values.shape, "u1")
        backend.label(piece_of(backend, values, mask, ignore), Cuts(cuts, np.ones(1, "u1")), out)
        expected = 1 + (exact[..., None] > cuts).sum(-1)
        expected *= usable(exact, mask, ignore) & np.isfinite(exact)
        np.testing.assert_array_equal(to_host(out), expected)


@pytest.mark.parametrize("dtype", VOXEL_DTYPES, ids=str)
def test_labels(backend, dtype):
    rng = np.random.default_rng(2)
    kinds = [(n_cuts, "u1") for n_cuts in (0, 1, 3, 4, 15, 16, 70, 252)]
    kinds += [(300, "u2"), (70_000, "u4")] if dtype in ("i1", "u2", "f8") else []
    for n_cuts, label_dtype in kinds:
        for values, mask, ignore, offset in list(situations(dtype))[n_cuts not in (1, 16) :]:
            cuts = np.sort(rng.uniform(30, 90, (len(values), n_cuts)).astype(dtype))
            if dtype.kind == "f" and n_cuts:
                cuts[:, 0] = (
                    np.array([-1, 0, 1])[: len(values)] * np.finfo(dtype).smallest_subnormal
                )
            base = np.arange(1, len(values) + 1, dtype=label_dtype)
            out = backend.xp.empty(values.shape, label_dtype)
            backend.label(piece_of(backend, values, mask, ignore, offset), Cuts(cuts, base), out)
            expected = base[:, None] + np.array(list(map(np.searchsorted, cuts, values)))
            expected *= usable(values, mask, ignore) & np.isfinite(values)
            np.testing.assert_array_equal(to_host(out), expected)
