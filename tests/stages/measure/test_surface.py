"""Surfaces of shapes whose true area is known."""

import math

import numpy as np
import pytest
from scipy.spatial import ConvexHull, HalfspaceIntersection

import gpums
from gpums.stages.measure.crofton import stencil_for

SPACINGS = [(1, 1, 1), (1.5, 1, 1), (4, 1, 1), (3, 2, 1), (0.5, 2, 2)]


def positions(sides, spacing):
    """Of the voxels' centres, from the middle of a box with these sides."""
    counts = [round(side / step) for side, step in zip(sides, spacing, strict=True)]
    return np.ix_(*[(np.arange(n) - (n - 1) / 2) * s for n, s in zip(counts, spacing, strict=True)])


@pytest.mark.parametrize("spacing", SPACINGS)
@pytest.mark.parametrize("voxels", [5, 9.5])
def test_a_sphere(spacing, voxels):
    radius = voxels * max(spacing)
    ball = sum((p - 0.23) ** 2 for p in positions([2.3 * radius] * 3, spacing)) < radius**2
    objects = gpums.measure(ball, 1, spacing=spacing)
    table, area = objects.table("all"), 4 * math.pi * radius**2
    assert table["surface_area"] == pytest.approx([area], rel=0.03)
    assert objects.summary()["surface_area"] == pytest.approx(table["surface_area"][0])
    assert table["sphericity"] == pytest.approx([1], abs=0.03)
    assert table["axis_intermediate_length"] == pytest.approx([2 * radius], rel=0.03)


@pytest.mark.parametrize("spacing", SPACINGS)
@pytest.mark.parametrize(
    "normal", [(1, 0, 0), (0, 0, 1), (1, 1, 0), (1, 1, 1), (5, -2, 1), (1, 9, 3)]
)
def test_a_tilted_plane_without_the_border(spacing, normal):
    side, normal = max(72, 36 * max(spacing)), np.array(normal) / np.linalg.norm(normal)
    below = sum(n * p for n, p in zip(normal, positions([side] * 3, spacing), strict=True)) < 0.01
    box = [[*(sign * axis), -side / 2] for axis in np.eye(3) for sign in (1, -1)]

    def volume(offset):
        cut = HalfspaceIntersection(np.array([*box, [*normal, -offset]]), -5 * normal)
        return ConvexHull(cut.intersections).volume

    area = (volume(0.01) - volume(-0.01)) / 0.02
    summary = gpums.measure(below, 1, spacing=spacing).summary()
    assert summary["surface_area"] == pytest.approx(area, rel=0.03)
    assert summary["specific_surface"] == pytest.approx(area / side**3, rel=0.03)


@pytest.mark.parametrize("spacing", [(1, 1), (1.4, 1), (1, 3)])
def test_a_disc(spacing):
    disc = sum(p**2 for p in positions((90, 90), spacing)) < 40**2
    table = gpums.measure(disc, 1, spacing=spacing).table(["perimeter", "circularity"])
    assert table["perimeter"] == pytest.approx([80 * math.pi], rel=0.01)
    assert table["circularity"] == pytest.approx([1], abs=0.02)


@pytest.mark.parametrize("seed", range(20))
def test_weights_serve_every_tilt_of_any_voxel(seed):
    rng = np.random.default_rng(seed)
    ndim = 2 + (seed > 5)
    edges = np.diag(10 ** rng.uniform(0, 1, ndim)) @ (
        np.eye(ndim) + np.eye(ndim, k=1) * (seed % 2) / 3
    )
    stencil = stencil_for(tuple(map(tuple, edges)))
    normals = np.vstack([np.eye(ndim), rng.normal(size=(2000, ndim))])
    normals /= np.linalg.norm(normals, axis=1, keepdims=True)
    crossings = np.abs(normals @ (stencil.steps[:, -ndim:] @ edges).T) / np.linalg.det(edges) / 2
    assert np.abs(crossings @ stencil.weights * stencil.unit - 1).max() < 0.03


def test_the_outline_of_the_sample_is_no_surface():
    labels = np.zeros((40, 60), "u1")
    labels[:, 10:30], labels[:, 30:50] = 1, 2
    objects = gpums.measure(labels, 1)
    assert objects.summary()["perimeter"] == pytest.approx(40, rel=0.03)
    assert objects.table("perimeter")["perimeter"] == pytest.approx([120], rel=0.04)
