"""The occupied bins of one set of voxels, with exact edges in the voxels' own dtype."""

from typing import NamedTuple

import numpy as np

from gpums.backend.types import floor_scaled, leading_bits

EXACT_INTEGERS = 1 << 52  # float64 holds these, and the halves between them


class Histogram(NamedTuple):
    """Bin i holds the `counts[i]` voxels from `low[i]` to `high[i]`, both included."""

    low: np.ndarray
    high: np.ndarray
    counts: np.ndarray

    @classmethod
    def of_leading_bits(cls, bins: np.ndarray, counts: np.ndarray, dtype: np.dtype) -> "Histogram":
        """From ascending bit patterns, which for 8 and 16 bits are the values themselves."""
        unsigned = np.dtype(f"u{dtype.itemsize}")
        if dtype.kind == "u":
            values = bins.astype(dtype)
            return cls(values, values, counts)
        sign = 1 << leading_bits(dtype) - 1
        if dtype.kind == "i":
            negatives = len(bins) - int(np.searchsorted(bins, sign))
            values = np.roll(bins.astype(unsigned).view(dtype), negatives)
            return cls(values, values, np.roll(counts, negatives))
        shift = 8 * dtype.itemsize - 16
        bits = bins.astype(unsigned) << shift
        inner, outer = bits.view(dtype), (bits | (1 << shift) - 1).view(dtype)
        finite = np.isfinite(inner)
        inner, outer, counts = inner[finite], outer[finite], counts[finite]
        low, high = np.minimum(inner, outer), np.maximum(inner, outer)
        order = np.argsort(outer)
        ordered = cls(low[order], high[order], counts[order])
        return ordered.pooled(inner[order])  # -0.0 and 0.0 are one value

    @classmethod
    def of_window(
        cls, bins: np.ndarray, counts: np.ndarray, first: np.number, last: np.number, exponent: int
    ) -> "Histogram":
        dtype = first.dtype
        if dtype.kind == "f":
            width = dtype.type(np.ldexp(1.0, exponent))
            with np.errstate(over="ignore"):  # the outermost edges may pass the largest float
                cells = bins.astype(dtype) + floor_scaled(first, 1 / width)
                low = cells * width
                high = np.nextafter((cells + 1) * width, low)
            return cls(np.maximum(low, first), np.minimum(high, last), counts)
        offsets = bins.astype(f"u{dtype.itemsize}") << exponent
        span = max(int(last) - int(first), 0)  # an empty window ends before it begins
        ends = np.minimum(offsets | (1 << exponent) - 1, span)
        return cls(offsets.view(dtype) + first, ends.view(dtype) + first, counts)

    def with_finer(self, start: int, stop: int, finer: "Histogram") -> "Histogram":
        """With the bins from `start` to `stop` replaced."""
        pairs = zip(self, finer, strict=True)
        return Histogram(*(np.concatenate([old[:start], new, old[stop:]]) for old, new in pairs))

    def pooled(self, keys: np.ndarray) -> "Histogram":
        """With each run of bins that have equal `keys` as one bin."""
        changes = keys[1:] != keys[:-1]
        if changes.all():
            return self
        starts = np.concatenate([[0], np.flatnonzero(changes) + 1])
        ends = np.append(starts[1:], len(keys)) - 1
        return Histogram(self.low[starts], self.high[ends], np.add.reduceat(self.counts, starts))

    def coarsened(self, limit: int) -> "Histogram":
        """With about `limit` bins at most, by pooling neighbours that lie close together."""
        if len(self.counts) <= limit:
            return self
        levels = self.levels()
        # Outliers and padding must not set the width, so it comes from the inner bins' spacing.
        quarter = len(levels) // 4
        spacing = (levels[3 * quarter] - levels[quarter]) / (2 * quarter)
        width = 2.0 ** np.ceil(np.log2(spacing * len(levels) / limit))
        with np.errstate(over="ignore"):
            return self.pooled(np.floor(levels / width))

    @property
    def origin(self) -> int:
        """What to subtract so that float64 can tell neighbouring levels apart."""
        if self.low.dtype.kind == "f" or self.low.itemsize < 8 or not len(self.low):
            return 0
        middle = int(self.low[len(self.low) // 2])
        return middle if abs(middle) > EXACT_INTEGERS >> 12 else 0

    def levels(self, origin: int = 0) -> np.ndarray:
        """The value that stands for each bin: its low edge, which whole numbers in floats hit."""
        low = self.low
        if origin:
            at = low.dtype.type(origin)
            above, below = (low - at).view("u8"), (at - low).view("u8")
            return np.where(low >= at, above, -below.astype(float))
        levels = low.astype(float)
        if (index := np.searchsorted(self.high, 0)) < len(low) and low[index] < 0:
            levels[index] = 0
        return levels
