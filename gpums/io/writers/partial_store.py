"""An unfinished Zarr output: a folder beside it that one run holds and a later run can resume."""

import json
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from gpums.base.atomic import replacing
from gpums.base.errors import GpumsError
from gpums.io.labels import Counts, Start


class StoreDraft:
    def __init__(self, target: Path) -> None:
        self.target = target.resolve()
        self.folder = self.target.with_name(self.target.name + ".gpums-partial")
        self.store = self.folder / "store"
        self._journal = self.folder / "blocks.jsonl"

    def keep(self, name: str, value: object) -> None:
        with replacing(self.folder / f"{name}.json") as draft:
            draft.write_text(json.dumps(value))

    def recall(self, name: str) -> Any:
        """What the run that this one resumes kept under `name`, or None."""
        path = self.folder / f"{name}.json"
        try:
            return json.loads(path.read_bytes())
        except (FileNotFoundError, ValueError):  # a power cut can leave a file short
            return None

    def record(self, start: Start, counts: Counts) -> None:
        with self._journal.open("a") as journal:
            journal.write("\n" + json.dumps([start, counts]))

    def finished_blocks(self) -> dict[Start, Counts]:
        """By the journal. Their files may since have been lost."""
        finished = {}
        for line in self._journal.read_bytes().splitlines() if self._journal.exists() else []:
            with suppress(ValueError):  # a run can die within a line
                start, counts = json.loads(line)
                finished[tuple(start)] = counts
        return finished

    def finish(self, group: dict[str, object]) -> None:
        """Add the group's metadata, without which nothing opens the store; put it in place."""
        for stray in list(self.store.rglob("*.partial")):  # from a killed writer
            stray.unlink()
        (self.store / "zarr.json").write_text(json.dumps(group, indent=1))
        replaced = self.folder / "replaced"
        try:
            if self.target.exists():
                self.target.rename(replaced)
            self.store.rename(self.target)
        finally:
            self._restore()
        self._clear()

    def _restore(self) -> None:
        """Put the old output back, if a run stopped between the two renames."""
        if (self.folder / "replaced").exists() and not self.target.exists():
            (self.folder / "replaced").rename(self.target)

    def _clear(self) -> None:
        self._journal.unlink(missing_ok=True)  # first, so that it never lists a deleted block
        for entry in self.folder.iterdir():
            if entry.is_dir():
                shutil.rmtree(entry)
            elif entry.name != "lock":
                entry.unlink()


@contextmanager
def open_draft(target: Path, job: dict[str, str], restart: bool) -> Iterator[StoreDraft]:
    """Hold the draft of `target`. Work from another `job` is refused or, to `restart`, dropped."""
    import locket

    draft = StoreDraft(target)
    draft.folder.mkdir(exist_ok=True)
    lock = locket.lock_file(draft.folder / "lock", timeout=0)
    try:
        lock.acquire()
    except locket.LockError as error:
        raise GpumsError(f"another run is writing {target} now") from error
    try:
        draft._restore()
        earlier = draft.recall("job") or {}
        differing = [name for name in job if earlier.get(name) != job[name]]
        if differing and draft.store.exists() and not restart:
            raise GpumsError(
                f"{draft.folder} holds unfinished work that differs in {' and '.join(differing)}: "
                "repeat that run's command to finish it, or pass --overwrite to start afresh"
            )
        if differing or not draft.store.exists():
            draft._clear()
            draft.keep("job", job)
        yield draft
    finally:
        if not draft.store.exists():
            shutil.rmtree(draft.folder, ignore_errors=True)
        lock.release()
