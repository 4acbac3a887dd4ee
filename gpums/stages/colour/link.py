"""Give a phase the same label in every fit along `per_axis`, though its colour may drift."""

from collections.abc import Sequence

import numpy as np

from gpums.method.points.cells import centroids
from gpums.stages.colour.colours import Regions
from gpums.stages.colour.space import Space

_GAINS = 2.0 ** (np.arange(-12, 13) / 8)  # between one run of fits and the next
_LARGEST = 1e280  # leaves room for the gains
_GAIN_COST = 0.25  # of the distance that a gain moves the colours: no drift is the likelier story
_PRESENT = 0.2  # of a class's share of its run: with less in one fit, it may be mere strays
_STEPS = 3


def link(space: Space, runs: Sequence[np.ndarray]) -> list[np.ndarray]:
    """For the modes of each run of fits, the numbers of their phases, from dark to bright."""
    from scipy.optimize import linear_sum_assignment

    runs = [modes.clip(-_LARGEST, _LARGEST) for modes in runs]
    known, numbers = runs[0], [np.arange(len(runs[0]))]
    usual = _spacing(space.place(max(runs, key=len))) or np.inf
    for modes in runs[1:]:
        places, before = space.place(modes), space.place(known)
        gate = (max(_spacing(places), _spacing(before)) or usual) / 2
        matches = []
        for gain in _GAINS:
            drifted = space.place(known * gain)
            distances = np.linalg.norm(places[:, None] - drifted, axis=2)
            own, theirs = linear_sum_assignment(distances.clip(max=gate))
            moved = np.linalg.norm(drifted - before, axis=1)[theirs]
            cost = distances[own, theirs].clip(max=gate).sum() + _GAIN_COST * moved.mean()
            close = distances[own, theirs] < gate
            matches.append((cost, gain, own[close], theirs[close]))
        _, gain, own, theirs = min(matches, key=lambda match: match[0])
        fresh = np.setdiff1d(np.arange(len(modes)), own)
        numbers.append(np.empty(len(modes), int))
        numbers[-1][own], numbers[-1][fresh] = theirs, len(known) + np.arange(len(fresh))
        known = np.vstack([known * gain, modes[fresh]])
        known[theirs] = modes[own]
    ranks = known.mean(1).argsort(kind="stable").argsort()
    return [ranks[own] for own in numbers]


def _spacing(places: np.ndarray) -> float:
    """The typical distance to the nearest other place; 0 if there is none."""
    distances = np.linalg.norm(places[:, None] - places, axis=2)
    return float(np.median(np.sort(distances, axis=1)[:, 1])) if len(places) > 1 else 0.0


def follow(regions: Regions, run: np.ndarray, rows: Sequence[np.ndarray]) -> list[Regions]:
    """The regions of a `run`'s points, with each class moved to where each of its rows has it."""
    centres, shares = _centres(regions, run)
    followed = []
    for points in rows:
        moved = regions
        for _ in range(_STEPS):
            own, own_shares = _centres(moved, points)
            shifts = (own - centres) * (own_shares > _PRESENT * shares)[:, None]
            moved = regions._replace(prototypes=regions.prototypes + shifts[regions.owners])
        followed.append(moved)
    return followed


def _centres(regions: Regions, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    present, classes = np.unique(regions.classes(points), return_inverse=True)
    cells = centroids(points @ regions.metric, np.ones(len(points)), classes)
    count = regions.owners.max() + 1
    centres, shares = np.zeros((count, regions.metric.shape[1])), np.zeros(count)
    centres[present], shares[present] = cells.points, cells.weights / len(points)
    return centres, shares
