import csv
from pathlib import Path

import numpy as np
import pytest
import tifffile
from numpy.testing import assert_array_equal

from tests.cli.support import contents, phantom, save


def scans(*names):
    truths = []
    for seed, name in enumerate(names):
        image, truth = phantom((24, 32), seed=seed)
        save(name, image)
        truths.append(truth)
    return truths


def test_equal_names_never_collide(gpums):
    names = ["a/x.tif", "b/x.tif", "b/x.tiff", "b/X.ome.tif", "b/x_tif.tif", "b/x.1.tif"]
    truths = scans(*names)
    outcomes = gpums.json(f"segment {' '.join(names)} out")
    assert outcomes[0]["output"] == str(Path("out/a/x_labels.ome.tif"))
    assert len({outcome["output"].lower() for outcome in outcomes}) == len(names)
    for outcome, truth in zip(outcomes, truths, strict=True):
        assert_array_equal(tifffile.imread(outcome["output"]), truth)


def test_a_bad_file_stops_no_other(gpums):
    truths = scans("a.tif", "c.tif")
    Path("b.tif").write_text("not an image")
    gpums("segment a.tif b.tif c.tif out --format npy --csv t.csv", code=1)
    first, last = gpums.err.splitlines()
    assert "b.tif" in first
    assert last == "error: 1 of 3 inputs failed"
    assert_array_equal([np.load(f"out/{name}_labels.npy") for name in "ac"], truths)
    files = [row["file"] for row in csv.DictReader(Path("t.csv").read_text().splitlines())]
    assert files == ["a.tif"] * 3 + ["c.tif"] * 3


def test_skip_existing_goes_on_and_keeps_the_table_whole(gpums):
    scans("a.tif", "b.tif")
    whole = gpums("segment a.tif b.tif first --csv")
    gpums("segment a.tif out")
    before = Path("out/a_labels.ome.tif").stat()
    assert gpums("segment a.tif b.tif out --skip-existing --csv") == whole
    assert Path("out/a_labels.ome.tif").stat().st_ino == before.st_ino
    gpums("segment a.tif b.tif out --skip-existing --classes 2", code=1)
    assert "other settings" in gpums.err


def test_another_input_of_the_same_name_is_neither_skipped_nor_replaced(gpums):
    scans("a/x.tif", "b/x.tif")
    gpums("segment a/x.tif out/")
    before = contents("out")
    for flag in ("--skip-existing", "--overwrite"):
        gpums(f"segment b/x.tif out/ {flag}", code=1)
        assert "another input" in gpums.err
    assert contents("out") == before


def test_one_model_for_all(gpums):
    scans("a.tif")
    image, truth = phantom((24, 32), (120, 200))
    save("b.tif", image)
    gpums("fit a.tif m.json")
    gpums("segment a.tif b.tif out --model m.json --report out/report.html")
    assert_array_equal(tifffile.imread("out/b_labels.ome.tif"), truth + 1)
    assert sorted(p.name for p in Path("out").glob("*.html")) == ["report-a.html", "report-b.html"]


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_many_small_files_keep_their_order_warnings_and_errors(gpums, monkeypatch):
    monkeypatch.setattr("gpums.api.processes.cpu_count", lambda: 2)
    cases = [phantom((30, 30), seed=seed) for seed in range(40)]
    cases[3] = cases[30] = np.ones((9, 9)), np.ones((9, 9))
    names = [f"{number}.npy" for number in range(41)]
    for name, (image, _) in zip(names, cases, strict=False):
        np.save(name, image)
    Path(names[-1]).touch()
    outcomes = gpums.json(f"segment {' '.join(names)} out", code=1)
    assert [outcome["input"] for outcome in outcomes] == names
    for outcome, (_, truth) in zip(outcomes, cases, strict=False):
        assert_array_equal(np.load(outcome["output"]), truth)
    first, second, third, _ = gpums.err.splitlines()
    assert (first[:16], second[:17]) == ("warning: 3.npy: ", "warning: 30.npy: ")
    assert "40.npy" in third


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_batch_forks_safely_after_cuda_has_started(gpums, emulator, monkeypatch):
    monkeypatch.setattr("gpums.api.processes.cpu_count", lambda: 2)
    monkeypatch.setattr("gpums.blocks.voxels._STREAMING_SECONDS", 1)
    for number in range(32):
        np.save(f"{number}.npy", phantom((30, 30))[0])
    assert gpums.json("segment 0.npy first.npy")["device"] == "cuda:0"
    outcomes = gpums.json(f"segment {' '.join(f'{number}.npy' for number in range(32))} out")
    assert {outcome["device"] for outcome in outcomes} == {"cpu"}
    assert_array_equal(np.load("out/31_labels.npy"), np.load("first.npy"))


def test_folders_of_slices_are_stacks(gpums):
    truths = scans("s1/1.tif", "s1/2.tif", "s2/1.tif", "s2/2.tif")
    gpums("segment s1 s2/ out --format npy")
    assert_array_equal(np.load("out/s2_labels.npy"), truths[2:])


def test_the_same_glob_again_passes_over_its_own_results(gpums):
    scans("a.tif", "b.tif")
    gpums("segment a.tif ./")
    gpums("segment a.tif a_labels.ome.tif b.tif . --skip-existing")
    assert sorted(contents()) == ["a.tif", "a_labels.ome.tif", "b.tif", "b_labels.ome.tif"]


def test_skipping_labels_of_a_refitted_model_is_refused(gpums):
    save("a.tif", phantom((20, 24))[0])
    gpums("fit a.tif m.json --classes 2")
    gpums("segment a.tif out --model m.json")
    gpums("segment a.tif out --model m.json --skip-existing")
    assert not gpums.err
    gpums("fit a.tif m.json --overwrite")
    gpums("segment a.tif out --model m.json --skip-existing", code=1)
    assert "another model" in gpums.err


@pytest.mark.parametrize("changed", ["a.tif", "mask.tif", "stack/2.tif"])
def test_labels_of_a_changed_input_or_mask_are_not_skipped(gpums, changed):
    scans("a.tif", "mask.tif", "stack/1.tif", "stack/2.tif")
    line = f"segment {'stack' if 'stack' in changed else 'a.tif'} out.npy --mask mask.tif"
    gpums(line)
    assert gpums.json(f"{line} --skip-existing")["skipped"]
    save(changed, phantom((24, 32), seed=9)[0])
    gpums.refuses(f"{line} --skip-existing", "last changed")


def test_a_class_number_needs_equal_classes_in_a_batch(gpums):
    three, same = scans("a.tif", "c.tif")
    image, two = phantom((24, 32), (40, 200))
    save("b.tif", image)
    gpums.refuses("segment a.tif b.tif out --select 2", "a.tif has 3 and b.tif has 2")
    gpums("segment a.tif b.tif out --select brightest --format npy")
    assert_array_equal([np.load(f"out/{name}_labels.npy") for name in "ab"], [three == 3, two == 2])
    gpums("segment a.tif c.tif alike --select 2 --format npy")
    assert_array_equal(np.load("alike/c_labels.npy"), same == 2)
