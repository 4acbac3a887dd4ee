"""Score the default rule on labelled images, beside multi-Otsu, as Markdown tables.

    python -m benchmarks.accuracy LEVEL_COUNTS.npz

Each entry of the file is named SET/IMAGE. It has a row for each grey level: the level, then the
voxels of each true class that have it.
"""

import argparse
from collections import defaultdict
from collections.abc import Callable, Iterator
from unittest import mock

import numpy as np
from scipy.optimize import linear_sum_assignment
from skimage.filters import threshold_multiotsu

import gpums
from gpums.backend import select_backend
from gpums.stages.grey import overlap, phases, placement
from gpums.stages.grey.auto import find_classes

Rule = Callable[[np.ndarray, np.ndarray], np.ndarray]  # levels, counts by true class -> classes
Sets = dict[str, list[np.ndarray]]

# Each constant, and the value at which it would have no effect.
CONSTANTS = {
    phases: {"DEEP": 1},
    overlap: {"SHALLOW": 1, "SLIGHT": 0, "SLACK": 0, "SHARP": 0, "EXPLAINED": 0, "EDGE_RATIO": 0},
    placement: {"FLOOR": 1, "LEAN": 0},
}


def ours(levels: np.ndarray, truth: np.ndarray, n_classes: int | None = None) -> np.ndarray:
    found = find_classes(select_backend("cpu"), levels, truth.sum(1), gpums.CCA(), n_classes)
    return found.thresholds.searchsorted(levels)


def multi_otsu(levels: np.ndarray, truth: np.ndarray, n_classes: int) -> np.ndarray:
    width = int(levels[-1] - levels[0]) + 1
    edges = levels[0] - 0.5 + np.linspace(0, width, min(width, 256) + 1)
    shares = np.histogram(levels, edges, weights=truth.sum(1) / truth.sum())[0]
    histogram = shares, (edges[:-1] + edges[1:]) / 2
    return threshold_multiotsu(hist=histogram, classes=n_classes).searchsorted(levels)


RULES: dict[str, Rule] = {
    "gpums": ours,
    "gpums, given K": lambda levels, truth: ours(levels, truth, truth.shape[1]),
    "Otsu": lambda levels, truth: multi_otsu(levels, truth, 2),
    "multi-Otsu, 3": lambda levels, truth: multi_otsu(levels, truth, 3),
    "multi-Otsu, given K": lambda levels, truth: multi_otsu(levels, truth, truth.shape[1]),
    "best class for each level": lambda levels, truth: truth.argmax(1),
}


def scores(rule: Rule, image: np.ndarray) -> tuple[float, float, bool]:
    """The adjusted Rand index, Dice over the true classes, and whether the count is right."""
    truth = image[:, 1:].astype(np.int64)
    classes = rule(image[:, 0].astype(float), truth)
    overlap = np.array([truth[classes == k].sum(0) for k in np.unique(classes)], float)
    found, true = overlap.sum(1), overlap.sum(0)

    def pairs(sizes: np.ndarray) -> float:
        return float((sizes * (sizes - 1)).sum())

    expected = pairs(found) * pairs(true) / pairs(true.sum())
    rand = (pairs(overlap) - expected) / ((pairs(found) + pairs(true)) / 2 - expected)
    dice = 2 * overlap / np.add.outer(found, true)
    matched = dice[linear_sum_assignment(dice, maximize=True)]
    return rand, matched.sum() / len(true), len(found) == len(true)


def by_set(rule: Rule, sets: Sets) -> np.ndarray:
    return np.array([np.mean([scores(rule, x) for x in images], 0) for images in sets.values()])


def variants(sets: Sets) -> Iterator[np.ndarray]:
    """The Rand index of each set with the constants as they are, then each halved and doubled."""
    yield by_set(ours, sets)[:, 0]
    for module, constants in CONSTANTS.items():
        for name, neutral in constants.items():
            for factor in (0.5, 2):
                value = neutral + factor * (getattr(module, name) - neutral)
                with mock.patch.object(module, name, value):
                    yield by_set(ours, sets)[:, 0]


def line(*cells: object) -> str:
    return "| " + " | ".join(f"{x:.3f}" if isinstance(x, float) else str(x) for x in cells) + " |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("level_counts")
    sets: Sets = defaultdict(list)
    for name, image in np.load(parser.parse_args().level_counts).items():
        sets[name.partition("/")[0]].append(image)
    results = {name: by_set(rule, sets) for name, rule in RULES.items()}

    print(line("Rule", "ARI", "Dice", "Count right"), "|---|--:|--:|--:|", sep="\n")
    for name, result in results.items():
        rand, dice, right = result.mean(0)
        print(line(name, rand, dice, f"{right:.0%}"))

    tried = np.array(list(variants(sets)))
    held_out = [tried[(tried.sum(1) - column).argmax(), k] for k, column in enumerate(tried.T)]
    columns = {name: result[:, 0] for name, result in results.items()} | {"left out": held_out}
    print("", line("ARI", "Images", *columns), "|---" + "|--:" * (len(columns) + 1) + "|", sep="\n")
    for k, (name, images) in enumerate(sets.items()):
        print(line(name, len(images), *(column[k] for column in columns.values())))
    means = tried.mean(1)
    print(f"\nMean ARI with the constants chosen on the other sets: {np.mean(held_out):.3f}")
    print(f"With any one constant halved or doubled: {means.min():.3f} to {means.max():.3f}")


if __name__ == "__main__":
    main()
