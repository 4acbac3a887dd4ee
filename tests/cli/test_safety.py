"""What may be replaced, and what is left after a fault."""

import signal
import subprocess
import sys
from pathlib import Path

import imagecodecs
import numpy as np
import pytest
import zarr
from numpy.testing import assert_array_equal

from gpums.io.read import read_image
from gpums.io.readers import source
from gpums.io.writers.partial_store import open_draft
from gpums.io.writers.shards import ShardedArray
from tests.cli.support import contents, phantom, save
from tests.io.read_support import write_dicom

SUFFIXES = ["tif", "zarr", "nii.gz", "nii", "png", "npy"]
DRAFT = Path("out.zarr.gpums-partial")
posix = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals and limits")


@pytest.fixture
def plane(gpums):
    image, truth = phantom((200, 240))
    save("in.tif", image)
    return truth


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_only_overwrite_replaces(gpums, plane, suffix):
    gpums(f"segment in.tif out.{suffix} --classes 2")
    gpums.refuses(f"segment in.tif out.{suffix}", "--overwrite")
    gpums(f"segment in.tif out.{suffix} --overwrite")
    assert_array_equal(read_image(f"out.{suffix}").data.squeeze(), plane)
    assert sorted(path.name for path in Path().iterdir()) == ["in.tif", f"out.{suffix}"]
    gpums.refuses(f"segment out.{suffix} out.{suffix} --overwrite", "is an input")


def test_no_input_is_replaced_under_another_name(gpums, plane):
    gpums("segment in.tif labels.tif")
    Path("soft.tif").symlink_to("labels.tif")
    Path("hard.tif").hardlink_to("labels.tif")
    for line in ("labels.tif soft.tif", "in.tif soft.tif --mask labels.tif"):
        gpums.refuses(f"segment {line} --overwrite", "is an input")
    gpums.refuses("segment labels.tif hard.tif --overwrite", "hard.tif")
    gpums.refuses("segment 'label*.tif' labels.tif --overwrite", "is an input")


@pytest.mark.parametrize("count", [2, 3])
@pytest.mark.parametrize("suffix", ["tif", "png", "npy", "zarr"])
def test_a_glob_without_its_output_destroys_nothing(gpums, suffix, count):
    image = phantom((20, 20))[0]
    writers = {"tif": save, "npy": np.save, "zarr": zarr.save, "png": imagecodecs.imwrite}
    names = [f"{number}.{suffix}" for number in range(count)]
    for name in names:
        writers[suffix](name, image)
    words = " ".join(names)
    gpums.refuses(f"fit {words} --overwrite", names[-1])
    gpums.refuses(f"segment {words} --overwrite", names[-1])


@pytest.mark.parametrize("flag", ["", "--overwrite", "--skip-existing"])
def test_a_file_that_another_program_saved_is_never_replaced(gpums, plane, flag):
    save("edited.tif", plane)
    gpums.refuses(f"segment in.tif edited.tif {flag}", "did not write it")
    assert "--overwrite" not in gpums.err


@pytest.mark.parametrize(
    "words",
    ["'s/*.tif'", "'s/*.TIF'", "'s/[12].tif'", "s", "in.tif --mask 's/*.tif'", "in.tif --mask s"],
)
def test_no_output_lands_among_slices(gpums, words):
    image = phantom((2, 20, 20))[0]
    for name, data in {"in.tif": image, "s/1.tif": image[0], "s/2.tif": image[1]}.items():
        save(name, data)
    gpums.refuses(f"segment {words} s/labels.tif", "put it elsewhere")


def test_no_output_lands_among_the_slices_of_a_dicom_export(gpums):
    Path("export/series").mkdir(parents=True)
    write_dicom("export/series/1", phantom((20, 20))[0])
    gpums.refuses("segment export export/series/labels.tif", "put it elsewhere")


@pytest.mark.parametrize("folders", ["s1 s2", "s1 s2 s3"])
def test_a_glob_of_folders_without_its_output_writes_nothing(gpums, folders):
    for folder in folders.split():
        save(f"{folder}/1.tif", phantom((20, 20))[0])
    gpums.refuses(f"segment {folders} --overwrite", "leave out the output")
    gpums.refuses("segment s1 s1/labels.tif", "part of the input")


def test_overwrite_deletes_only_label_stores(gpums, plane):
    save("mine.zarr/notes.tif", plane)
    gpums.refuses("segment in.tif mine.zarr --overwrite", "not a label store")
    gpums("segment in.tif out.zarr")
    save("out.zarr/scan.tif", plane)
    gpums.refuses("segment out.zarr/scan.tif out.zarr --overwrite", "holds an input")
    gpums.refuses("segment in.tif out.zarr --overwrite", "scan.tif")


def test_side_files_need_overwrite_too(gpums, plane):
    for name in ("t.csv", "r.html"):
        Path(name).write_text("mine")
    Path("scan.json").write_text('{"EchoTime": 0.03}')
    gpums.refuses("segment in.tif out.tif --csv t.csv", "--overwrite")
    gpums.refuses("segment in.tif out.tif --report r.html", "--overwrite")
    gpums.refuses("fit in.tif scan.json --overwrite", "not a gpums model")
    gpums.refuses("segment in.tif out.tif --json scan.json --overwrite", "not a gpums model")


def run_apart(line, before=""):
    script = f"import os, resource, signal, sys\n{before}\nfrom gpums.cli import main\nexit(main())"
    words = [sys.executable, "-B", "-c", script, *line.split()]
    return subprocess.run(words, capture_output=True, text=True)


@posix
@pytest.mark.parametrize("suffix", SUFFIXES)
def test_a_full_disk_leaves_the_old_output_whole(gpums, plane, suffix):
    gpums(f"segment in.tif out.{suffix} --classes 2")
    before = contents()
    limit = "resource.setrlimit(resource.RLIMIT_FSIZE, (6000, 6000))"
    done = run_apart(f"segment in.tif out.{suffix} --overwrite", limit)
    assert done.returncode == 1
    assert done.stderr == f"error: cannot write out.{suffix}: File too large\n"
    assert {n: c for n, c in contents().items() if not n.startswith(DRAFT.name)} == before


@pytest.fixture
def series(gpums, monkeypatch):
    monkeypatch.setattr("gpums.io.labels._MEMORY_BLOCK_VOXELS", 32 * 32)
    monkeypatch.setattr(source, "BLOCK_BYTES", 32 * 32)
    image, truth = phantom((4, 5, 32, 32))
    save("in.tif", image, "TZYX")
    return truth


@pytest.fixture
def shards_written(monkeypatch):
    """The first level's shards as they are written. Past `.limit` of them comes Ctrl-C."""

    class Written(list):
        limit = np.inf

    written, write = Written(), ShardedArray.write

    def counted(array, block, start):
        if array.path.name == "0":
            if len(written) >= written.limit:
                raise KeyboardInterrupt
            written.append(start)
        write(array, block, start)

    monkeypatch.setattr(ShardedArray, "write", counted)
    return written


def interrupt(gpums, shards_written, line):
    shards_written.limit = 12
    gpums(line, code=130)
    shards_written.limit = np.inf
    shards_written.clear()


def assert_finished(outcome, truth):
    assert_array_equal(zarr.open_array("out.zarr/0"), truth)
    assert_array_equal(zarr.open_array("out.zarr/1"), truth[..., ::2, ::2])
    counts = [np.bincount(frame.ravel())[1:] for frame in truth]
    assert [row["voxels"] for row in outcome["classes"]] == np.ravel(counts).tolist()
    assert not DRAFT.exists()


def test_resume_does_only_what_is_left(gpums, series, shards_written, monkeypatch):
    interrupt(gpums, shards_written, "segment in.tif out.zarr")
    assert not Path("out.zarr").exists()
    assert not (DRAFT / "store/zarr.json").exists()
    monkeypatch.setattr("gpums.api.fitting.fit_stages", None)  # nor is it fitted again
    monkeypatch.setattr(source, "IN_MEMORY_BYTES", 0)  # and the blocks come another way
    monkeypatch.setattr(source, "BLOCK_BYTES", 4 * 32 * 32)
    assert_finished(gpums.json("segment in.tif out.zarr"), series)
    assert 8 <= len(shards_written) < 20


@pytest.mark.parametrize("lost", ["store/0/c/0", "store/1/c/1", "block.json", "model.json"])
@pytest.mark.parametrize("fate", ["gone", "cut short", "zeros"])
def test_resume_writes_again_what_was_lost(gpums, series, shards_written, lost, fate):
    interrupt(gpums, shards_written, "segment in.tif out.zarr")
    for path in filter(Path.is_file, [DRAFT / lost, *(DRAFT / lost).rglob("*")]):
        content = path.read_bytes()
        half = len(content) // 2
        path.write_bytes(bytes(half) + content[half:] if fate == "zeros" else content[:half])
        if fate == "gone":
            path.unlink()
    assert_finished(gpums.json("segment in.tif out.zarr"), series)


def test_resume_refuses_other_work(gpums, series, shards_written):
    interrupt(gpums, shards_written, "segment in.tif out.zarr")
    gpums.refuses("segment in.tif out.zarr --classes 2", "differs in settings")
    image, truth = phantom((4, 5, 32, 32), seed=9)
    save("in.tif", image, "TZYX")
    gpums.refuses("segment in.tif out.zarr", "differs in input")
    assert_finished(gpums.json("segment in.tif out.zarr --overwrite"), truth)


@posix
@pytest.mark.parametrize(("number", "code"), [("SIGKILL", -9), ("SIGTERM", 143), ("SIGINT", 130)])
def test_a_signal_leaves_the_old_store_whole(gpums, series, number, code):
    gpums("segment in.tif out.zarr --classes 2")
    before = contents("out.zarr")
    stop_midway = f"""
import gpums.io.labels, gpums.io.writers.partial_store as draft
signal.signal(signal.SIGINT, signal.default_int_handler)
gpums.io.labels._MEMORY_BLOCK_VOXELS = 1024
record = draft.StoreDraft.record
def stop(self, start, counts):
    record(self, start, counts)
    if start[0] == 2:
        signal.raise_signal({getattr(signal, number)})
draft.StoreDraft.record = stop
"""
    done = run_apart("segment in.tif out.zarr --overwrite", stop_midway)
    assert done.returncode == code
    assert "Traceback" not in done.stderr
    assert contents("out.zarr") == before
    assert_finished(gpums.json("segment in.tif out.zarr --overwrite"), series)


def test_a_second_run_at_the_same_time_is_refused(gpums, plane):
    with open_draft(Path("out.zarr"), {}, restart=False):
        done = run_apart("segment in.tif out.zarr --overwrite")
    assert (done.returncode, done.stderr) == (1, "error: another run is writing out.zarr now\n")


@pytest.mark.parametrize("terminal", [False, True])
def test_progress(gpums, series, monkeypatch, terminal):
    monkeypatch.setattr(source, "IN_MEMORY_BYTES", 0)
    monkeypatch.setattr("gpums.cli.console._QUIET_SECONDS", 0)
    monkeypatch.setattr("gpums.cli.console._LOG_SECONDS", 0)
    monkeypatch.setattr(sys.stderr, "isatty", lambda: terminal)
    monkeypatch.setenv("TERM", "xterm")
    gpums("segment in.tif out.zarr")
    assert ("\x1b[" in gpums.err) == terminal
    assert ("writing out.zarr: 50% (10 of 20)" in gpums.err) != terminal
    assert "fitting in.tif" in gpums.err
