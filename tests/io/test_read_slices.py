import numpy as np
import PIL.Image
import pytest
import tifffile

from gpums import GpumsError
from gpums.io.read import read_image
from tests.io.read_support import check, noise, refusal


def write(folder, names, shape=(8, 9)):
    folder.mkdir(exist_ok=True)
    data = noise(len(names), *shape)
    for name, plane in zip(names, data, strict=True):
        tifffile.imwrite(folder / name, plane, photometric="minisblack")
    return data


def test_natural_order_in_any_case_among_strays(tmp_path):
    folder = tmp_path / "Präparat [1] 骨"
    names = ["s8.tif", "S9.TIF", "s10.tiff", "s11.tif"]
    data = write(folder, [*names, "mask.tif"])[:4]
    for stray in ("notes.txt", "._s8.tif", ".DS_Store", "Thumbs.db", "scan.log", "dark.bin"):
        (folder / stray).write_text("not an image")
    (folder / "old").mkdir()
    for name in (folder, f"{folder}/", folder / "*.tif*"):
        image = check(name, data, "ZYX")
        assert image.files == tuple(str(folder / name) for name in names)
        assert image.notes == ("left out, as not named like the slices: mask.tif",)


def test_names_without_numbers_are_stacked_only_on_request(tmp_path):
    data = write(tmp_path, ["a.tif", "B.tif", "c.tif"])
    assert "--axes ZYX" in refusal(tmp_path)
    check(tmp_path, data, "ZYX", axes="ZYX")


@pytest.mark.parametrize(
    ("numbers", "notes"),
    [
        ([1, 2, 4, 5, 9], ("the slice numbers skip 3, 6 to 8",)),
        ([10, 20, 40], ("the slice numbers skip 30",)),
        ([5, 10, 15], ()),
    ],
)
def test_gaps_are_reported(tmp_path, numbers, notes):
    write(tmp_path, [f"scan2_{number:03}.tif" for number in numbers])
    assert read_image(tmp_path).notes == notes


def test_channels_in_the_names_are_not_stacked_as_slices(tmp_path):
    names = [f"cell_t{t}_z{z}_ch{c}.tif" for t in range(2) for z in range(3) for c in range(2)]
    check(tmp_path, write(tmp_path, names).reshape(2, 3, 2, 8, 9), "TZCYX")
    (tmp_path / names[3]).unlink()
    assert "make 2×3×2, and there are 11" in refusal(tmp_path)


def test_two_runs_are_listed(tmp_path):
    data = write(tmp_path, ["dapi_1.tif", "dapi_2.tif", "gfp_1.tif", "gfp_2.tif"])
    assert "0: dapi_*.tif (2); 1: gfp_*.tif (2)" in refusal(tmp_path)
    check(tmp_path, data[2:], "ZYX", image=1)
    check(tmp_path / "dapi_?.tif", data[:2], "ZYX")


def test_volumes_stack_as_time(tmp_path):
    check(tmp_path, write(tmp_path, ["t1.tif", "t2.tif"], shape=(5, 8, 9)), "TZYX")


def test_colour_slices(tmp_path):
    data = noise(3, 8, 9, 3, dtype=np.uint8)
    for z, plane in enumerate(data):
        PIL.Image.fromarray(plane).save(tmp_path / f"{z}.png")
    check(tmp_path, data, "ZYXS")


@pytest.mark.parametrize("lazy", [False, True])
@pytest.mark.parametrize("odd", [noise(8, 10), noise(8, 9, dtype=np.uint8), None])
def test_a_bad_slice_is_named(tmp_path, lazy, odd):
    write(tmp_path, ["1.tif", "2.tif", "3.tif"])
    if odd is None:
        (tmp_path / "2.tif").write_bytes((tmp_path / "2.tif").read_bytes()[:-20])
    else:
        tifffile.imwrite(tmp_path / "2.tif", odd)
    with pytest.raises(GpumsError, match=r"2\.tif is (8×|truncated)"):
        np.asarray(read_image(tmp_path, lazy=lazy).data)


def test_a_number_used_twice(tmp_path):
    write(tmp_path, ["s1.tif", "s01.tif", "s2.tif"])
    assert "same slice number" in refusal(tmp_path)


def test_nothing_to_stack(tmp_path):
    assert "holds no image files" in refusal(tmp_path)
    assert "matches no image file" in refusal(tmp_path / "*.tif")


def numbered_by_value(folder, names):
    for value, name in enumerate(names):
        np.save(folder / f"{name}.npy", np.full((6, 7), value))
    return folder


@pytest.mark.parametrize(
    "numbers",
    ["0.05 0.25 0.5 0.75 1.0 1.25", "0.0 0.5 1.0 1.5", "1.8 1.9 1.10 1.11", "0.50 0.75 1.00"],
)
def test_decimals_sort_by_value_and_counters_by_count(tmp_path, numbers):
    image = read_image(numbered_by_value(tmp_path, [f"z_{n}" for n in numbers.split()]))
    assert image.data[:, 0, 0].tolist() == list(range(len(numbers.split())))


def test_a_grid_of_names_is_not_interleaved_into_slices(tmp_path):
    numbered_by_value(tmp_path, [f"well_{z}_w{c}" for z in range(4) for c in (1, 2)])
    with pytest.raises(GpumsError, match="--axes"):
        read_image(tmp_path)
    assert read_image(tmp_path, axes="ZCYX").data[:, 1, 0, 0].tolist() == [1, 3, 5, 7]
