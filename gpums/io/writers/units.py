"""OME-Zarr's unit names in the terms of other formats."""

# name: (OME-XML symbol, size in SI units)
_LENGTHS = {
    "picometer": ("pm", 1e-12),
    "angstrom": ("Å", 1e-10),
    "nanometer": ("nm", 1e-9),
    "micrometer": ("µm", 1e-6),
    "millimeter": ("mm", 1e-3),
    "centimeter": ("cm", 1e-2),
    "inch": ("in", 0.0254),
    "meter": ("m", 1.0),
    "kilometer": ("km", 1e3),
}
_TIMES = {
    "nanosecond": ("ns", 1e-9),
    "microsecond": ("µs", 1e-6),
    "millisecond": ("ms", 1e-3),
    "second": ("s", 1.0),
    "minute": ("min", 60.0),
    "hour": ("h", 3600.0),
    "day": ("d", 86400.0),
}


def symbol(unit: str | None) -> str | None:
    return (_LENGTHS | _TIMES).get(unit or "", (None,))[0]


def metres(unit: str | None) -> float | None:
    return _LENGTHS[unit][1] if unit in _LENGTHS else None


def seconds(unit: str | None) -> float | None:
    return _TIMES[unit][1] if unit in _TIMES else None
