"""Write labels safely: whole or not at all, over nothing that gpums did not write, resumably."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from gpums.api.cluster import check_shared
from gpums.api.targets import Inputs, check_labels_target, make_room
from gpums.backend import to_host
from gpums.base.arrays import Array
from gpums.base.errors import GpumsError
from gpums.base.version import __version__
from gpums.io.labels import Labels
from gpums.io.write import Describe, Record, is_store, writer_for, written_paths
from gpums.io.writers.partial_store import StoreDraft, open_draft


class Output:
    """A place for labels. Making one checks it; then call `write` within `opened`."""

    def __init__(self, target: Path, inputs: Inputs, overwrite: bool) -> None:
        self.target, self.inputs, self.overwrite = target, inputs, overwrite
        self.writer = writer_for(target)
        self.draft: StoreDraft | None = None  # an unfinished store, which a later run can finish
        self._check()

    def _check(self) -> None:
        for path in written_paths(self.target):
            check_labels_target(path, self.inputs, self.overwrite)

    @contextmanager
    def opened(
        self, job: dict[str, str], files: Sequence[str] = (), restart: bool = False
    ) -> Iterator[None]:
        """`job` says what must be the same for one run to finish another's store.

        A cluster's workers must see `files`.
        """
        make_room(self.target)
        check_shared(files, self.target if is_store(self.target) else None)
        if not is_store(self.target):
            yield
            return
        job = job | {"gpums version": __version__}
        with open_draft(self.target, job, restart or self.overwrite) as self.draft:
            yield

    def write(self, labels: Labels, describe: Describe) -> Record:
        """Write the labels and then their record, which is returned."""
        record: Record = {}

        def checked_record() -> Record:
            self._check()  # it may be hours later
            record.update(describe())
            return record

        try:
            self.writer.write(self.draft or self.target, labels, checked_record)
        except OSError as error:
            raise GpumsError(f"cannot write {self.target}: {error.strerror or error}") from error
        return record


def on_host(labels: Array) -> Array:
    """As NumPy, or as Dask with NumPy blocks."""
    if not hasattr(labels, "dask"):
        return to_host(labels)
    from dask.array import map_blocks
    from dask.array.utils import meta_from_array

    if isinstance(meta_from_array(labels), np.ndarray):
        return labels
    return map_blocks(to_host, labels, meta=np.empty((0,) * labels.ndim, labels.dtype))
