"""Score the default classes on labelled images, beside multi-Otsu, as a Markdown table.

    python -m benchmarks.accuracy FOLDER    FOLDER holds SET/ITEM.npz, with `image` and `truth`
    python -m benchmarks.accuracy           generated scans

`truth` numbers the classes from 1, and is 0 where a voxel is not scored. Scores are averaged within
a set and then over sets. Multi-Otsu is favoured: it knows the number of classes, and sees only the
scored voxels.
"""

import argparse
import warnings
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

import numpy as np
from skimage.filters import threshold_multiotsu

import gpums
from benchmarks.scans import scans

Item = tuple[str, np.ndarray, np.ndarray]  # SET/ITEM, image, truth

_BLUNDER = 0.15  # below multi-Otsu


def adjusted_rand_index(labels: np.ndarray, truth: np.ndarray) -> float:
    """Of the voxels whose truth is not 0."""
    found, true = labels[truth > 0].astype(int), truth[truth > 0].astype(int)
    tables = np.bincount(found * (true.max() + 1) + true), np.bincount(found), np.bincount(true)
    both, ours, theirs = (float(sizes @ (sizes - 1.0)) for sizes in tables)
    chance = ours * theirs / (len(true) * (len(true) - 1.0))
    return (both - chance) / ((ours + theirs) / 2 - chance)


def multi_otsu(image: np.ndarray, truth: np.ndarray) -> np.ndarray:
    values = image[truth > 0].astype(np.float32)
    return np.digitize(image, threshold_multiotsu(values, int(truth.max()), nbins=128))


def best_for_each_level(image: np.ndarray, truth: np.ndarray) -> np.ndarray:
    """Each of 256 grey levels gets its commonest true class."""
    scored, classes = truth > 0, int(truth.max())
    levels = np.interp(image, [image[scored].min(), image[scored].max()], [0, 255]).astype(int)
    counts = np.bincount(levels[scored] * classes + truth[scored] - 1, minlength=256 * classes)
    return counts.reshape(256, classes).argmax(1)[levels]


METHODS: dict[str, Callable[[np.ndarray, np.ndarray], np.ndarray]] = {
    "gpums": lambda image, _: np.asarray(gpums.segment(image).labels),
    "`context=False`": lambda image, _: np.asarray(gpums.segment(image, context=False).labels),
    "multi-Otsu, given K": multi_otsu,
    "best for each level": best_for_each_level,
}


def is_stable(image: np.ndarray) -> bool:
    """Whether the number of classes survives a flip, a crop of a tenth and a little noise."""
    crop = tuple(slice(length // 20, length - length // 20) for length in image.shape)
    noise = np.random.default_rng(0).normal(0, image.std() / 50, image.shape) * (image != 0)
    changed = image, image[::-1], image[crop], (image + noise).astype(np.float32)
    return len({gpums.fit(each).n_classes for each in changed}) == 1


def labelled(folder: Path) -> Iterator[Item]:
    for path in sorted(folder.glob("*/*.npz")):
        with np.load(path) as item:
            yield f"{path.parent.name}/{path.stem}", item["image"], item["truth"]


def report(items: Iterable[Item]) -> Iterator[str]:
    sets, stable = defaultdict(list), []
    for name, image, truth in items:
        scores = [adjusted_rand_index(label(image, truth), truth) for label in METHODS.values()]
        sets[name.split("/")[0]].append(scores)
        stable.append(is_stable(image))
    means = {name: np.mean(scores, 0) for name, scores in sets.items()}
    yield f"| ARI | {' | '.join(METHODS)} |\n|---|{'--:|' * len(METHODS)}"
    for name, row in (*means.items(), ("mean", np.mean(list(means.values()), 0))):
        yield f"| {name} | {' | '.join(f'{score:.2f}' for score in row)} |"
    every = np.concatenate(list(sets.values()))
    yield (
        f"\n{np.sum(every[:, 0] < every[:, 2] - _BLUNDER)} of {len(every)} images are over "
        f"{_BLUNDER} below multi-Otsu. The number of classes is stable on {np.mean(stable):.0%}."
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("folder", type=Path, nargs="?")
    folder = parser.parse_args().folder
    if folder and not any(folder.glob("*/*.npz")):
        parser.error(f"{folder} holds no SET/ITEM.npz")
    warnings.simplefilter("ignore", gpums.GpumsWarning)
    print(*report(labelled(folder) if folder else scans(0)), sep="\n")


if __name__ == "__main__":
    main()
