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


@pytest.mark.parametrize(
    ("template", "lengths", "axes"),
    [
        ("r01c02f03p{0:02}-ch{1}sk1fk1fl1", (6, 2), "ZC"),  # Opera
        ("r01c02f03p{0:02}-ch{1}sk{2}fk1fl1", (3, 2, 4), "ZCT"),
        ("P_C03_T{0:04}F001L01A{2:02}Z{1:02}C{2:02}", (2, 5, 3), "TZC"),  # Yokogawa
        ("P_C03_T0001F001L01A{1:02}Z{0:02}C{1:02}", (5, 2), "ZC"),
        ("Series004_z{0:03}_ch{1:02}", (5, 2), "ZC"),  # Leica
        ("a_w{0}_s1_t{1}", (2, 5), "CT"),  # MetaMorph
        ("img_channel{0:03}_position000_time{1:09}_z{2:03}", (2, 3, 4), "CTZ"),  # Micro-Manager
        ("scan_2024-03-01_rec{0:08}", (12,), "Z"),
        ("sample{0:03}", (12,), "Z"),
        ("slice{0}", (3,), "Z"),
        ("core 7 ({0})", (12,), "Z"),
    ],
)
def test_instruments_names_give_the_axes(tmp_path, template, lengths, axes):
    names = [template.format(*np.add(index, 1)) + ".tif" for index in np.ndindex(lengths)]
    check(tmp_path, write(tmp_path, names).reshape(*lengths, 8, 9), axes + "YX")
    if len(lengths) > 1:
        (tmp_path / names[3]).unlink()
        assert "missing" in refusal(tmp_path)


@pytest.mark.parametrize("template", ["cells_{}", "cells_{}nm", "Ex{}_cells", "cells_w{}"])
@pytest.mark.parametrize(
    "lasers", [(405, 488, 561), (488, 640), (350, 405, 445, 488, 514, 532, 561, 594, 640)]
)
def test_wavelengths_are_channels(tmp_path, template, lasers):
    check(tmp_path, write(tmp_path, [template.format(n) + ".tif" for n in lasers]), "CYX")


@pytest.mark.parametrize("numbers", [(400, 500, 600), (1001, 1002, 2001, 2002)])
def test_numbers_that_may_not_count_slices_need_axes(tmp_path, numbers):
    data = write(tmp_path, [f"a_{number}.tif" for number in numbers])
    assert "--axes CYX" in refusal(tmp_path)
    check(tmp_path, data, "CYX", axes="CYX")


@pytest.mark.parametrize(
    "template",
    [
        "sample{0}_{1:04}",
        "rock_{0}_slice{1}",
        "s{0}_{1:03}",
        "r01c0{0}f01p{1:02}-ch1sk1fk1fl1",
        "r01c01f0{0}p{1:02}-ch1sk1fk1fl1",
        "P_C0{0}_T0001F001L01A01Z{1:02}C01",
        "P_C03_T0001F00{0}L01A01Z{1:02}C01",
    ],
)
@pytest.mark.parametrize("depths", [(12, 12), (12, 10)])
def test_two_samples_in_one_folder_are_two_images(tmp_path, template, depths):
    names = [template.format(n, z + 1) + ".tif" for n in (1, 2) for z in range(depths[n - 1])]
    data = write(tmp_path, names)
    assert "holds 2 images; choose with --image" in refusal(tmp_path)
    check(tmp_path, data[12:], "ZYX", image=1)


@pytest.mark.parametrize(
    "template",
    [
        "r0{0}c0{1}f01p01-ch1sk1fk1fl1",
        "r01c0{0}f01p01-ch1sk1fk1fl1",
        "r01c01f0{0}p01-ch{1}sk1fk1fl1",
        "P_C0{0}_T0001F001L01A01Z01C01",
        "plate_A0{0}_s{1}_w1",
        "plate_A01_s{0}_w{1}",
        "plate_B0{0}_w{1}",
        "mouse{0}",
        "tile_x00{0}_y00{1}",
    ],
)
def test_wells_and_fields_are_not_slices_or_channels(tmp_path, template):
    write(tmp_path, {template.format(a, b) + ".tif" for a in (1, 2, 3) for b in (1, 2)})
    assert "--image" in refusal(tmp_path)


SKYSCAN_LOG = """[System]
Scanner=SkyScan1272
[Acquisition]
Camera Pixel Size (um)=7.4
Image Pixel Size (um)=4.500000
[Reconstruction]
Section to Section Step=1
Result Image Width (pixels)=9
Result Image Height (pixels)=8
Pixel Size (um)=9.00012
"""


@pytest.mark.parametrize(
    ("old", "new", "spacing"),
    [
        ("", "", (9.00012,) * 3),
        ("9.00012", "9,5", (9.5,) * 3),
        ("Step=1", "Step=2", (18.00024, 9.00012, 9.00012)),
        ("Width (pixels)=9", "Width (pixels)=18", ()),
    ],
)
def test_a_skyscan_log_gives_the_voxel_size(tmp_path, old, new, spacing):
    names = [f"bone_rec{z:08}.tif" for z in range(20, 25)]
    data = write(tmp_path, [*names, "bone_rec_spr.tif"])[:-1]
    (tmp_path / "bone_rec.log").write_text(SKYSCAN_LOG.replace(old, new), newline="\r\n")
    assert tuple(check(tmp_path, data, "ZYX").spacing.values()) == spacing
