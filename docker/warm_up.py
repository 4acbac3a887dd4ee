"""Compile the loops of the usual jobs while the image is built, so that no start has to."""

import importlib

import numpy as np

import gpums

SHAPE = (32, 1024, 1024)  # large enough for Numba to take over from NumPy

rng = np.random.default_rng(0)
plane = rng.normal(np.where(np.arange(SHAPE[-1]) % 64 < 32, 40, 90), 5, SHAPE[1:])
for dtype in ("uint8", "uint16", "int16", "int32", "float32"):
    stack = np.broadcast_to(plane, SHAPE).astype(dtype)
    for options in ({}, {"mask": plane > 35}, {"ignore_value": 40}, {"per_axis": 0}):
        gpums.segment(stack, device="cpu", **options)
    gpums.segment(stack, 4, device="cpu")  # more cuts have a loop of their own
    gpums.segment(stack[:4], spatial_radius=2, device="cpu")
noisy = rng.normal(plane, 25, (8, *plane.shape)).astype("float32")
gpums.measure(gpums.segment(noisy, device="cpu"), 1, device="cpu").table()
gpums.segment(np.dstack([plane, plane.T, plane]).astype("uint8"), channel_axis=-1, device="cpu")
for split in (False, True):
    objects = gpums.measure(plane > 60, 1, plane, split=split, min_size=2, device="cpu")
    objects.table("all"), objects.summary()

importlib.import_module("matplotlib.font_manager")  # lists the fonts, for reports
