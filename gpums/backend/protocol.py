"""What both backends offer."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from types import ModuleType
from typing import Protocol

import numpy as np
from numpy.typing import DTypeLike

from gpums.backend.palettes import Palettes
from gpums.backend.runs import ObjectPrimitives
from gpums.backend.smoothing import Smoothing
from gpums.backend.threads import Item, Outcome
from gpums.backend.types import Cuts, Piece, Shifted, Windows
from gpums.backend.window import FilterWindow
from gpums.base.arrays import Box, MemoryArray


class Backend(ObjectPrimitives, Protocol):
    """One device: its memory, its way to run work, and the primitives.

    Each method runs on that device, whichever is current. `xp` does so only within a function
    that `call` or `map` runs, and within `active` and `lane`.
    """

    name: str  # "cpu" or "cuda:N"
    xp: ModuleType  # NumPy or CuPy
    free_pairs: int  # a sum over so many pairs of points costs little beside the call itself

    @property
    def table_bytes(self) -> int:
        """How much the histograms of one call may take."""

    def active(self) -> AbstractContextManager[None]:
        """The context in which `xp` works on this device."""

    def lane(self, image: object) -> AbstractContextManager[None]:
        """The same for work on a block of `image`. Workers take turns within one memory budget."""

    def call(self, function: Callable[[], Outcome]) -> Outcome:
        """Run `function` on this device."""

    def map(
        self,
        function: Callable[[Item], Outcome],
        items: Sequence[Item],
        arrays: Sequence[MemoryArray],
    ) -> Iterator[Outcome]:
        """Run `function` on each of `items`, parts of `arrays`, the first of which is the image."""

    def tile_bytes(self, array: MemoryArray) -> int:
        """How much memory the work on one tile of the array may take."""

    def piece_bytes(self, array: MemoryArray, copied: bool) -> int:
        """How much of the array one call of a voxel primitive should get."""

    def tile_voxels(self, array: MemoryArray, scratch_bytes: int, cpu_tile: int) -> int:
        """How many voxels to work on at a time, if each needs `scratch_bytes` of temporaries."""

    def holds(self, array: MemoryArray) -> bool:
        """Whether the array is in this device's memory."""

    def asarray(self, array: MemoryArray, dtype: DTypeLike | None = None) -> MemoryArray:
        """The array on this device: contiguous, aligned, and copied only if need be."""

    def store(self, values: MemoryArray, target: MemoryArray) -> None:
        """Copy from this device into `target`, wherever that lives."""

    def histogram(self, piece: Piece, windows: Windows | None) -> MemoryArray:
        """Counts by row and bin. With no `windows`, a value's bin is its leading bits."""

    def label(self, piece: Piece, cuts: Cuts, out: MemoryArray) -> None:
        """Write each voxel's grey class: 0 where it is masked, ignored or not finite."""

    def label_channels(self, piece: Piece, palettes: Palettes, out: MemoryArray) -> None:
        """Write each voxel's colour class: 0 where it is masked, ignored or not finite."""

    def similarity(
        self, points: MemoryArray, weights: MemoryArray, scales: np.ndarray
    ) -> np.ndarray:
        """Σ_j w_j exp(-scale ‖x_j - x_k‖²) at each point x_k, as (batch, scales, points)."""

    def shift(
        self,
        points: MemoryArray,
        weights: MemoryArray,
        bandwidths: np.ndarray,
        seeds: MemoryArray | None = None,
        *,
        kernel: str = "gaussian",
        max_iter: int = 1,
        tolerance: float = 1e-3,
    ) -> Shifted:
        """Move each seed to the weighted mean around it, until a step is below `tolerance` × σ."""

    def filter(
        self,
        padded: MemoryArray,
        window: FilterWindow,
        bandwidth: float,
        max_iter: int,
        tolerance: float,
    ) -> MemoryArray:
        """How far the mean-shift filter moves each voxel's value."""

    def smooth(self, values: MemoryArray, smoothing: Smoothing, core: Box) -> MemoryArray:
        """The `core` of (frames, z, y, x) as float32, smoothed along z, then y, then x.

        A neighbour that is left out or outside counts as the voxel itself.
        """

    def remove_rims(
        self,
        labels: MemoryArray,
        values: MemoryArray,
        modes: np.ndarray,
        removable: np.ndarray,
        radius: int,
    ) -> MemoryArray:
        """New labels, as (frames, z, y, x). `modes` and `removable` are indexed by label.

        A voxel between a darker and a brighter class, `radius` away, joins the one nearer in value.
        """
