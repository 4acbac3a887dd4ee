"""Take the screenshot of napari.md. With no screen: xvfb-run python docs/draw_napari.py"""

import time
from pathlib import Path

import napari
import numpy as np
from PIL import Image
from qtpy.QtWidgets import QApplication
from scipy import ndimage

from gpums.napari.panel import Panel

TARGET = Path(__file__).resolve().parent / "images" / "napari.png"


def rock(shape=(40, 400, 400)):
    """A simulated scan of pores, grains and a dense mineral."""
    rng = np.random.default_rng(1)
    pores, mineral = (ndimage.gaussian_filter(rng.normal(size=shape), s) for s in (7, 5))
    scan = np.where(mineral > np.quantile(mineral, 0.86), 30_000.0, 20_000)
    scan[pores < np.quantile(pores, 0.24)] = 9_000
    return (ndimage.gaussian_filter(scan, 0.8) + rng.normal(0, 1500, shape)).astype("u2")


if __name__ == "__main__":
    viewer = napari.Viewer()
    viewer.window.resize(1280, 800)
    viewer.add_image(rock(), name="rock", scale=(2.5,) * 3, units="um", axis_labels=list("ZYX"))
    panel = Panel(viewer)
    viewer.window.add_dock_widget(panel, name="Segment (gpums)")
    panel.segment()
    while panel.worker.is_busy:
        time.sleep(0.01)
        QApplication.processEvents()
    for _ in range(5):
        QApplication.processEvents()
        viewer.reset_view()
    picture = Image.fromarray(viewer.screenshot(canvas_only=False, flash=False)).convert("RGB")
    picture.quantize(128, Image.Quantize.MAXCOVERAGE, kmeans=3).save(TARGET, optimize=True)
