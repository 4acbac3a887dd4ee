"""Inputs that several tests share."""

import numpy as np

DTYPES = [
    "u1",
    "i1",
    "u2",
    "i2",
    "u4",
    "i4",
    "u8",
    "i8",
    "f2",
    "f4",
    "f8",
    "g",
    ">u2",
    ">i4",
    ">f8",
]


def three_phases(shape=(6, 40, 50), seed=0):
    """Whole numbers from 0 to 127 as uint8, and the true labels."""
    rng = np.random.default_rng(seed)
    truth = rng.integers(1, 4, shape)
    return np.rint(40 * truth - 20 + rng.normal(0, 3, shape).clip(-12, 12)).astype("u1"), truth
