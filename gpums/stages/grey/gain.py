"""Compare slices by rank, and carry grey values from one to another."""

import numpy as np

MOST_GAIN = 20.0  # between two slices that are compared, even if all values rise or fall as one
_QUANTILES = 1 / (1 + np.exp(np.linspace(5, -5, 64)))  # denser in the tails, where objects are


class Slice:
    """A histogram that answers questions of rank."""

    def __init__(self, levels: np.ndarray, counts: np.ndarray) -> None:
        self.levels = levels
        self.running = np.zeros(len(counts) + 1)
        counts.cumsum(out=self.running[1:])

    def ranks(self, cuts: np.ndarray) -> np.ndarray:
        """The voxels up to each cut, after a 0 and before the total."""
        stops = [0, *self.levels.searchsorted(cuts, "right").tolist(), len(self.levels)]
        return self.running[stops]

    def level_at(self, ranks: np.ndarray) -> np.ndarray:
        return self.levels[self.running[1:-1].searchsorted(ranks)]

    def medians(self, cuts: np.ndarray) -> np.ndarray:
        ranks = self.ranks(cuts)
        return self.level_at((ranks[:-1] + ranks[1:]) / 2)


def carry(values: np.ndarray, old: np.ndarray, new: np.ndarray) -> np.ndarray:
    """Where `values` go when the ascending marks `old` move to `new`, or to each row of it."""
    if len(old) == 1:
        return values + (new - old)
    below = (old.searchsorted(values, "right") - 1).clip(0, len(old) - 1)
    # Past the outermost marks, the whole range gives the gain.
    outside = (values < old[0]) | (values >= old[-1])
    low, high = np.where(outside, 0, below), np.where(outside, len(old) - 1, below + 1)
    gains = (new[..., high] - new[..., low]) / np.maximum(old[high] - old[low], 1e-300)
    return new[..., below] + (values - old[below]) * gains


def follow_gain(slices: list[Slice]) -> tuple[np.ndarray, int]:
    """Marks that move with each slice's gain and offset, and the slice to compare with.

    A change counts as drift if a gain and an offset explain it. Any other is a change of content.
    """
    # Without the end levels, where padding and clipping stay put.
    inner = [(data.running[1], data.running[-2] - data.running[1]) for data in slices]
    rows = np.array(
        [
            data.level_at(low + size * _QUANTILES)
            for data, (low, size) in zip(slices, inner, strict=True)
        ]
    )
    means = rows.mean(1)
    spreads = np.abs(rows - means[:, None]).mean(1)

    def is_drift(old: int, new: int) -> bool:
        if not 0 < max(spreads[old], spreads[new]) < MOST_GAIN * min(spreads[old], spreads[new]):
            return False
        expected = means[new] + (rows[old] - means[old]) * (spreads[new] / spreads[old])
        unexplained = np.abs(rows[new] - expected).mean()
        return unexplained < min(np.abs(rows[new] - rows[old]).mean() / 4, spreads[new] / 16)

    reference = int(spreads.argsort()[len(rows) // 2])
    values = np.tile(np.unique(rows[reference, [0, -1]]), (len(rows), 1))
    for order in (range(reference + 1, len(rows)), range(reference - 1, -1, -1)):
        base = reference
        for index in order:
            values[index] = values[base]
            # The reference comes first, so that errors do not add up along the stack.
            old = next((each for each in (reference, base) if is_drift(each, index)), None)
            if old is not None:
                gain = spreads[index] / spreads[old]
                values[index] = means[index] + (values[old] - means[old]) * gain
            # Slow drift must build up against one base before it stands out from noise.
            if np.abs(rows[index] - rows[base]).mean() > spreads[base] / 8:
                base = index
    lowest = np.sort([data.levels[0] for data in slices])
    if lowest[0] == lowest[len(lowest) // 2] < values.min():  # padding
        values = np.column_stack([np.full(len(values), lowest[0]), values])
    return values, reference
