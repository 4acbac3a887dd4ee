"""What every kind of fit records of how it was made."""

from dataclasses import dataclass
from typing import Any

from gpums.method.bandwidth import Sweep


@dataclass(frozen=True, eq=False, kw_only=True)
class Provenance:
    bandwidth: float | None = None
    gamma: float | None = None
    sweep: Sweep | None = None
    dtype: str | None = None  # of the data that it saw, like `range`
    range: tuple[Any, ...] | None = None  # lowest and highest: numbers, or one for each channel

    def _saved_provenance(self) -> dict[str, Any]:
        return {
            "bandwidth": self.bandwidth,
            "gamma": self.gamma,
            "sweep": self.sweep and self.sweep._asdict(),
            "dtype": self.dtype,
            "range": self.range,
        }

    @staticmethod
    def _loaded_provenance(saved: dict[str, Any]) -> dict[str, Any]:
        """All but `range`, which each kind checks for itself."""
        plain = {name: saved[name] for name in ("bandwidth", "gamma", "dtype")}
        return {**plain, "sweep": Sweep.from_dict(saved["sweep"])}
