"""What an ImageJ header says of a TIFF's values: its calibration function, and its channels."""

from collections.abc import Callable, Mapping
from functools import partial

import numpy as np
from tifffile import TiffPage

from gpums.io.readers.source import Source
from gpums.io.readers.values import scale, scaled_dtype

# By the header's `cf`, as in ImageJ's CurveFitter. 0 to 3 are polynomials.
_FUNCTIONS: dict[int, Callable[..., np.ndarray]] = {
    **dict.fromkeys(range(4), lambda x, *c: np.polynomial.polynomial.polyval(x, c)),
    4: lambda x, a, b, *_: a * np.exp(b * x),
    5: lambda x, a, b, *_: a * x**b,
    6: lambda x, a, b, *_: a * np.log(b * np.maximum(x, 0.5)),
    7: lambda x, a, b, c, d, *_: d + (a - d) / (1 + (x / c) ** b),
    8: lambda x, a, b, c, d, *_: np.where(x > a, b * (x - a) ** c * np.exp((a - x) / d), 0),
    9: lambda x, a, b, c, *_: a + b * np.log(x - c),
    10: lambda x, a, b, c, d, *_: np.where(
        (a <= x) & (x < d), c * ((x - a) / (d - x)) ** (1 / b), 0
    ),
    11: lambda x, a, b, c, *_: a * np.exp(-b * x) + c,
    12: lambda x, a, b, c, d, *_: a + (b - a) * np.exp(-((x - c) ** 2) / (2 * d**2)),
    13: lambda x, a, b, c, *_: a * (1 - np.exp(-b * x)) + c,
    21: lambda x, *_: np.log10(255 / np.maximum(x, 0.5)),  # uncalibrated optical density
}
_SIGNED = [-32768, 1]  # ImageJ's way of storing signed 16-bit data


def calibrated(source: Source, header: Mapping[str, float], as_mask: bool) -> Source | None:
    """The values that ImageJ would measure; None if they are those that are stored."""
    function = _FUNCTIONS.get(int(header.get("cf", -1)))
    if function is None or source.dtype.str[1:] not in ("u1", "u2"):
        return None
    terms = [float(header[name]) for name in ("c0", "c1", "c2", "c3", "c4") if name in header]
    bits, is_linear = 8 * source.dtype.itemsize, header["cf"] == 0 and len(terms) == 2
    if is_linear and (not as_mask or terms == _SIGNED):
        intercept, slope = terms
        dtype = scaled_dtype(source.dtype, bits, [(slope, intercept)])
        dtype = np.dtype(np.int16) if terms == _SIGNED else dtype
        return source.map(partial(scale, slope=slope, intercept=intercept, dtype=dtype))
    if as_mask:
        return None
    with np.errstate(all="ignore"):  # outside the function's domain there is no value
        table = function(np.arange(1 << bits, dtype=float), *terms).astype(np.float32)
    return source.map(partial(np.take, table))


def is_composite(page: TiffPage) -> bool:
    """Whether ImageJ opens a pixel's samples as channels, each with its own colour table."""
    header = page.parent.imagej_metadata or {}
    is_stated = header.get("channels") == page.samplesperpixel > 1
    return is_stated and ("mode" in header or page.bitspersample > 8)
