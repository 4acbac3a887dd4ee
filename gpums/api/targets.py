"""Where results go, and what they may replace."""

import hashlib
import json
import os
from collections import Counter
from collections.abc import Iterable, Sequence
from functools import cached_property
from pathlib import Path

from gpums.base.errors import GpumsError
from gpums.io.read import holds_zarr, is_image_file, matching_paths
from gpums.io.write import is_store, output_suffix, read_record, writer_for

_KEPT_FORMATS = {".png": "png", ".npy": "npy", ".nii": "nii.gz", ".zarr": "ome.zarr"}


class Inputs:
    """The files and folders that a run reads, under whatever name or link."""

    def __init__(self, paths: Iterable[str | None]) -> None:
        found = {path: _identity(Path(path)) for path in paths if path}
        patterns = [path for path, identity in found.items() if not identity]
        slices = {str(match): pattern for pattern in patterns for match in matching_paths(pattern)}
        found |= {match: _identity(Path(match)) for match in slices}
        self._names = {identity: path for path, identity in found.items() if identity}
        self._paths = [Path(path) for path, identity in found.items() if identity]
        self._any_folder = any(path.is_dir() for path in self._paths)
        self._slice_folders = {Path(m).resolve().parent: pattern for m, pattern in slices.items()}

    @cached_property
    def _holders(self) -> set[Path]:
        ways = (way for path in self._paths for way in (path.resolve(), path.absolute()))
        return {folder for way in ways for folder in way.parents}

    def protect(self, target: Path) -> None:
        if _identity(target) in self._names:
            raise GpumsError(f"{target} is an input, and gpums never replaces one")
        if target.is_dir() and target.resolve() in self._holders:
            raise GpumsError(f"{target} holds an input, and gpums never deletes one")
        if not (self._any_folder or self._slice_folders) or not output_suffix(target):
            return
        if pattern := self._slice_folders.get(target.resolve().parent):
            raise GpumsError(f"{target} would lie among the slices {pattern}: put it elsewhere")
        for depth, folder in enumerate(target.resolve().parents):
            name = self._names.get(_identity(folder) or (0, 0))
            if name and (
                depth == 0 or holds_zarr(folder) or target.resolve().parent in self._holders
            ):
                raise GpumsError(
                    f"{target} would become part of the input {name}: put it elsewhere"
                )


def _identity(path: Path) -> tuple[int, int] | None:
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_dev, status.st_ino


def is_batch(inputs: Sequence[str], name: str, extension: str | None) -> bool:
    """Whether OUT is a folder for the results. A glob that lacks its OUT ends here."""
    output = Path(name)
    if "://" in name:
        raise GpumsError(f"the output must be on a file system, not at {name}")
    as_folder = name.endswith(("/", os.sep)) or output.is_dir() or not output.suffix
    if len(inputs) == 1 and (is_store(output) or not as_folder):
        writer_for(output)
        if extension:
            raise GpumsError(f"--format is for a batch: the name {name} already gives the format")
        return False
    hint = "did you leave out the output folder?"
    if output.is_file() or holds_zarr(output) or (output_suffix(output) and not as_folder):
        raise GpumsError(
            f"the last argument must be a folder for the results, not {name}: {hint} "
            "For one stack of slices, give their folder or quote the pattern"
        )
    last, folder = Path(inputs[-1]).resolve(), output.resolve()
    alike = len(inputs) > 1 or last.parent == folder.parent or last.name == folder.name
    if alike and last.is_dir() and folder.is_dir():
        # After a glob of folders of slices, results would end up among the last one's slices.
        for entry in output.iterdir():
            ours = entry.is_dir() or read_record(entry)
            if not ours and is_image_file(entry):
                raise GpumsError(f"{name} holds images, such as {entry.name}: {hint}")
    return True


def input_id(source: str) -> str:
    """Tells inputs of the same name apart, without giving away where they are."""
    return digest(source if "://" in source else str(Path(source).resolve()))


def state_of(files: Iterable[str]) -> str:
    """A digest of the sizes and times of these files, folders and patterns."""
    states = []
    for name in files:
        if Path(name).is_file():
            paths = [Path(name)]
        else:
            paths = [Path(folder, file) for folder, _, names in os.walk(name) for file in names]
            paths = paths or matching_paths(name)
        for path in sorted(paths):  # a URL has none
            status = path.stat()
            states.append([path.name, status.st_size, status.st_mtime_ns])
    return digest(states)


def digest(content: object) -> str:
    return hashlib.sha256(json.dumps(content).encode()).hexdigest()[:16]


def without_own_labels(inputs: list[str], folder: Path) -> list[str]:
    """When results lie beside the inputs, the same glob also finds them the second time."""
    ours = [
        name
        for name in inputs
        if "_labels." in name and Path(name).resolve().is_relative_to(folder.resolve())
    ]
    known = set(map(input_id, inputs)) if ours else set()
    records = {name: read_record(Path(name)) for name in ours}
    made_from = {name: record["input_id"] for name, record in records.items() if record}
    return [name for name in inputs if made_from.get(name) not in known]


def batch_targets(inputs: Sequence[str], folder: Path, extension: str | None) -> list[Path]:
    """An output for each input. Folders are mirrored, so that equal names stay apart."""
    paths = [_as_path(name) for name in inputs]
    root = os.path.commonpath([path.parent for path in paths])
    named = []
    for path in paths:
        whole = Path(path.name.removesuffix(".gz"))
        kind = extension or _KEPT_FORMATS.get(whole.suffix.lower(), "ome.tif")
        stem = whole.stem if whole.suffix[1:2].isalpha() else whole.name
        named.append((folder / path.parent.relative_to(root), stem.removesuffix(".ome"), kind))
    # Some file systems ignore case. The format is left out, so that reports stay apart too.
    uses = Counter(str(parent / stem).casefold() for parent, stem, _ in named)
    targets, taken = [], Counter[str]()
    for path, (parent, stem, kind) in zip(paths, named, strict=True):
        if uses[str(parent / stem).casefold()] > 1:
            stem = path.name.replace(".", "_")
        while taken[str(parent / stem).casefold()]:
            stem += "_"
        taken[str(parent / stem).casefold()] += 1
        targets.append(parent / f"{stem}_labels.{kind}")
    return targets


def _as_path(name: str) -> Path:
    """An absolute path to name the output after, also for a URL or a pattern."""
    if not Path(name).exists():
        name = "".join("_" if c in "*?[]:" else c for c in name.partition("://")[2] or name)
    return Path(os.path.normpath(Path(name).absolute()))


def check_labels_target(target: Path, inputs: Inputs, overwrite: bool) -> None:
    """Nothing is ever replaced but what gpums wrote, and empty files."""
    inputs.protect(target)
    if not target.exists():
        return
    if not target.is_dir():
        if target.is_file() and target.stat().st_size and read_record(target) is None:
            raise GpumsError(
                f"{target} exists, and gpums did not write it, so it stays: did you leave out the "
                "output's name? If not, choose another"
            )
    elif read_record(target) is None:
        if not is_store(target) or any(target.iterdir()):
            raise GpumsError(f"{target} is a folder, and not a label store that gpums wrote")
    elif foreign := _foreign_entries(target):
        raise GpumsError(f"{target} also holds {foreign[0]}, which gpums did not write: move it")
    _check_free(target, overwrite)


def _foreign_entries(store: Path) -> list[str]:
    names = (entry.name for entry in store.iterdir())
    return [n for n in names if not (n.isdecimal() or n == "zarr.json" or n.startswith("."))]


def check_side_target(target: Path, suffixes: tuple[str, ...], inputs: Inputs, may: bool) -> None:
    """For a table, report or model. Its suffix keeps a slip from replacing an image."""
    if target.suffix.lower() not in suffixes:
        raise GpumsError(f"expected a name that ends in {suffixes[0]}, not {target}")
    inputs.protect(target)
    if target.is_dir():
        raise GpumsError(f"{target} is a folder")
    if target.suffix.lower() == ".json" and target.is_file() and _is_other_json(target):
        # After a glob with a name left out, it can be a scan's sidecar.
        raise GpumsError(
            f"{target} is not a gpums model or result, so it stays: choose another name"
        )
    if target.exists():
        _check_free(target, may)


def _is_other_json(path: Path) -> bool:
    try:
        content = json.loads(path.read_bytes())
    except ValueError:
        return False
    first = content[0] if isinstance(content, list) and content else content
    if not isinstance(first, dict):
        return bool(first)
    is_outcome = "input" in first and ("classes" in first or "error" in first)
    return bool(first) and not (is_outcome or "gpums" in str(first.get("format")))


def _check_free(target: Path, overwrite: bool) -> None:
    if not overwrite:
        raise GpumsError(f"{target} exists: pass --overwrite to replace it")
    if not target.is_file() and not target.is_dir():
        raise GpumsError(f"{target} is not a regular file")


def make_room(target: Path) -> None:
    """Make the target's folder, and fail now rather than after the work if it is read-only."""
    folder = target.resolve().parent
    folder.mkdir(parents=True, exist_ok=True)
    if not os.access(folder, os.W_OK):
        raise GpumsError(f"cannot write {target}: its folder is read-only")
