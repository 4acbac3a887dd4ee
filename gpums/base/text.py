"""Numbers and names as text for people."""

import math

_DIGITS = 4
_MOST_DECIMALS = 7  # past this, and past _LARGEST, an exponent is easier to read
_LARGEST = 1e15
_METRES = {"nm": 1e-9, "µm": 1e-6, "mm": 1e-3, "cm": 1e-2, "m": 1.0}
_POWERS = {"": "", "2": "²", "3": "³"}


def printable(text: object) -> str:
    """One line that cannot steer a terminal, whatever a file's name or metadata holds."""
    line = str(text)
    return (
        line
        if line.isprintable()
        else "".join(c if c.isprintable() else ascii(c)[1:-1] for c in line)
    )


def number(value: float, scale: float | None = None, digits: int = _DIGITS) -> str:
    """`value` to `digits` significant digits of `scale`, by default itself. Whole digits all stay.

    Examples
    --------
    >>> number(41.62062), number(1412345.6), number(1e6 + 0.0512, scale=0.2), number(3.1234e-9)
    ('41.62', '1,412,346', '1,000,000.0512', '3.123e-09')
    """
    if isinstance(value, int):
        return f"{value:,}"
    if not value or not math.isfinite(value):
        return f"{value:g}"
    decimals = max(digits - 1 - math.floor(math.log10(abs(scale or value))), 0)
    if abs(value) >= _LARGEST or (decimals > _MOST_DECIMALS and abs(value) < 1e-3):
        return f"{value:.{digits}g}"
    text = f"{round(value, decimals) + 0.0:,.{decimals}f}"
    return text.rstrip("0").rstrip(".") if decimals else text


def quantity(value: float, unit: str, largest: float | None = None) -> str:
    """A length, area or volume, in a unit that suits it or the `largest` of its column.

    Examples
    --------
    >>> quantity(1.4e6, "mm^3"), quantity(5e7, "µm^3"), quantity(640.5, "µm^2")
    ('1,400 cm³', '0.05 mm³', '640.5 µm²')
    """
    length, _, power = unit.partition("^")
    size = abs(largest or value)
    if length in _METRES and size and not 0.01 <= size < 1e6:
        factors = {to: (_METRES[length] / m) ** int(power or 1) for to, m in _METRES.items()}
        length = min(factors, key=lambda to: abs(math.log10(size * factors[to]) - 2.5))
        value *= factors[length]
    return f"{number(float(value))} {length}{_POWERS.get(power, f'^{power}')}".strip()


def percent(share: float) -> str:
    return "<0.01%" if 0 < share < 1e-4 else f"{share:.2%}"


def cause_of(error: BaseException) -> str:
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename}: {error.strerror}" if error.filename else error.strerror
    return f"out of memory: {error}" if isinstance(error, MemoryError) else str(error)
