"""A histogram read as a continuous distribution."""

import numpy as np

# Stretching or gamma-mapping leaves gaps that are much like their neighbours. Wider ones are real.
_COMB_RATIO = 3


def _visible(width: np.ndarray, level: np.ndarray) -> np.ndarray:
    """`width`, or enough not to be rounded away beside a far outlier."""
    return np.maximum(width, np.abs(level) * 2.0**-48)


class Distribution:
    """Two or more grey levels, each with its voxels spread towards the levels beside it.

    Spreading makes the density the same whether the levels are dense or a comb.
    """

    def __init__(self, levels: np.ndarray, counts: np.ndarray) -> None:
        self.levels, self.counts = levels, counts
        upto = counts.cumsum().astype(float)
        self.total = float(upto[-1])
        gaps = levels[1:] - levels[:-1]
        around = np.concatenate([gaps[1:2], gaps, gaps[-2:-1]]) if len(gaps) > 1 else gaps.repeat(3)
        usual = np.minimum(around[:-2], around[2:])
        real = np.flatnonzero(gaps > _COMB_RATIO * usual)
        # Knots of the cumulative count: one a level, and more where the data stop and start.
        stops = real + 2 * np.arange(1, len(real) + 1)
        knots = np.empty(len(levels) + 2 * len(real) + 2)
        heights = np.empty(len(knots))
        plain = np.ones(len(knots), bool)
        plain[0] = plain[-1] = plain[stops] = plain[stops + 1] = False
        knots[plain], heights[plain] = levels, upto - counts / 2
        for at, side, way in ((stops, levels[real], 1), (stops + 1, levels[real + 1], -1)):
            knots[at] = side + way * np.minimum(_visible(usual[real], side), gaps[real] / 3)
        heights[stops] = heights[stops + 1] = upto[real]
        self.low = knots[0] = levels[0] - _visible(min(gaps[0], usual[0]) / 2, levels[0])
        self.high = knots[-1] = levels[-1] + _visible(min(gaps[-1], usual[-1]) / 2, levels[-1])
        heights[0], heights[-1] = 0, self.total
        self._knots, self._heights = knots, heights

    def below(self, values: np.ndarray | list[float]) -> np.ndarray:
        """How many voxels are darker than each of `values`."""
        return np.interp(np.asarray(values), self._knots, self._heights)

    def value_at(self, ranks: np.ndarray | list[float]) -> np.ndarray:
        """The inverse of `below`. A rank that falls in a gap gives the middle of the gap."""
        nudge = 1e-12 * self.total
        sides = np.interp(np.add.outer([-nudge, nudge], ranks), self._heights, self._knots)
        return (sides[0] + sides[1]) / 2

    def spacing_at(self, ranks: np.ndarray) -> np.ndarray:
        """The distance between the levels around each of `ranks`, real gaps aside."""
        after = self._heights.searchsorted(ranks).clip(1, len(self._knots) - 1)
        return self._knots[after] - self._knots[after - 1]
