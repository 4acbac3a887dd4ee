"""Score the count of nuclei with no settings, as F1 at an intersection over union of 0.5.

    python -m benchmarks.nuclei IMAGE.npz...

Each file has `image`, and `objects` with a number for each nucleus, as BBBC038 gives them.
"""

import argparse

import numpy as np
from skimage.filters import threshold_otsu
from skimage.metrics import contingency_table
from skimage.segmentation import relabel_sequential

import gpums
from benchmarks.objects import watershed_recipe

METHODS = {
    "gpums": lambda image: gpums.measure(gpums.segment(image), "foreground", split=True).labels,
    "Otsu with scikit-image's watershed": lambda a: watershed_recipe(a > threshold_otsu(a)),
}


def f1(found: np.ndarray, truth: np.ndarray) -> float:
    found, truth = (relabel_sequential(each.astype(int))[0] for each in (found, truth))
    shared = contingency_table(found, truth).toarray()
    unions = shared.sum(0) + shared.sum(1, keepdims=True) - shared
    return 2 * np.sum((2 * shared > unions)[1:, 1:]) / (found.max() + truth.max())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="+")
    items = [dict(np.load(name)) for name in parser.parse_args().files]
    print(f"| Method | Mean F1 of {len(items)} images |\n|---|--:|")
    for name, method in METHODS.items():
        scores = [f1(method(item["image"]), item["objects"]) for item in items]
        print(f"| {name} | {np.mean(scores):.3f} |")


if __name__ == "__main__":
    main()
