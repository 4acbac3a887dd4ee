"""Draw images/classes.png: python docs/draw_classes.py"""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from scipy.ndimage import gaussian_filter
from skimage import data

import gpums
from gpums.backend import select_backend
from gpums.stages.grey.density import LATTICE, smooth
from gpums.stages.grey.inliers import SMALLEST_SHARE, find_inliers


def pores() -> np.ndarray:
    rng = np.random.default_rng(0)
    field = gaussian_filter(rng.standard_normal((240, 480)), 7)
    return rng.normal(
        gaussian_filter(60 + 120.0 * (field > np.quantile(field, 0.15)), 1.5), 6
    ).round()


def draw_histogram(axes, image: np.ndarray, model: gpums.Model) -> None:
    levels, counts = np.unique(image, return_counts=True)
    inliers = find_inliers(levels.astype(float), counts, SMALLEST_SHARE)
    (density,) = smooth(select_backend("cpu"), [inliers], gpums.CCA())
    values, slope = density.value(LATTICE), 1 + density.slope(0)
    slope[density.heights[0] < 50] = np.nan  # too few voxels to tell
    top = 2.0
    heights = np.sqrt(counts / counts.max()) * top
    axes.fill_between(levels, heights, color="0.85", label="√histogram")
    axes.plot(values, slope, color="C0", label="slope m′")
    axes.axhline(1, color="C0", linewidth=0.6, linestyle=":")
    axes.plot(model.modes, 0 * model.modes, "k^", clip_on=False, label="typical values")
    axes.vlines(model.thresholds, 0, top, color="C3", label="boundary")
    axes.set(xlabel="grey value", ylim=(0, None))


def main() -> None:
    images = {
        "A valley: blurred pores": pores(),
        "A shoulder: ink with no peak": data.text()[:, :344],
        "No threshold fits: uneven light": data.page(),
    }
    figure = Figure((12, 7), layout="constrained")
    grid = figure.subplots(3, len(images))
    for (top, middle, bottom), (title, image) in zip(grid.T, images.items(), strict=True):
        result = gpums.segment(image)
        top.set_title(title)
        for axes, picture in ((top, image), (bottom, result.labels)):
            axes.imshow(picture, cmap="gray")
            axes.set(xticks=[], yticks=[])
        draw_histogram(middle, image, result.model)
    grid[1, 1].legend(frameon=False, loc="upper left", fontsize="small")
    figure.savefig(Path(__file__).parent / "images" / "classes.png", dpi=80)


if __name__ == "__main__":
    main()
