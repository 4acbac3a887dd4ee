"""The settings of a fit, checked once."""

from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import Literal, TypeAlias

from gpums.base.errors import GpumsError
from gpums.method.bandwidth import CCA, check_bandwidth, is_positive

Spacing: TypeAlias = float | Sequence[float | None] | None


@dataclass(frozen=True, kw_only=True)
class Options:
    """See `gpums.segment` for their meaning."""

    n_classes: int | None = None
    bandwidth: CCA | float = CCA()  # noqa: RUF009
    boundaries: str = "auto"
    context: Literal["auto", False] = "auto"
    within: Literal["sample"] | None = None
    thresholds: Sequence[float] | None = None  # of the prepared values, in place of a fit
    ignore_value: float | None = None
    channel_axis: int | None = None
    per_axis: int | Sequence[int] | None = None
    independent_axis: int | None = None
    background_radius: float | None = None
    objects: str = "auto"
    spatial_radius: float | None = None
    spacing: Spacing = None
    device: str = "auto"

    def __post_init__(self) -> None:
        check_bandwidth(self.bandwidth)
        if self.context is not False and self.context != "auto":
            raise GpumsError(f"context must be 'auto' or False, not {self.context!r}")
        if not isinstance(self.within, str | None) or self.within not in ("sample", None):
            raise GpumsError("within must be 'sample' or None; for any other region, give a mask")
        choices = {"boundaries": ("auto", "valleys"), "objects": ("auto", "bright", "dark")}
        for name, allowed in choices.items():
            if not isinstance(value := getattr(self, name), str) or value not in allowed:
                raise GpumsError(f"{name} must be one of {allowed}, not {value!r}")
        for name in ("background_radius", "spatial_radius"):
            if (value := getattr(self, name)) is not None and not is_positive(value):
                raise GpumsError(f"{name} must be a positive number, not {value!r}")
        if (count := self.n_classes) is None:
            return
        if not isinstance(count, Integral) or not is_positive(count):
            raise GpumsError(f"n_classes must be a whole number from 1 up, not {count!r}")
        if self.boundaries == "valleys":
            raise GpumsError("boundaries='valleys' gives a class for each mode, so drop n_classes")

    @property
    def uses_context(self) -> bool:
        return self.context == "auto" and self.boundaries == "auto" and self.thresholds is None

    @property
    def fit_axes(self) -> tuple[int, ...]:
        """The axes that index the fits, the independent one first."""
        linked = self.per_axis if isinstance(self.per_axis, Sequence) else [self.per_axis]
        return tuple(axis for axis in (self.independent_axis, *linked) if axis is not None)
