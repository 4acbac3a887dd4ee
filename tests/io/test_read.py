"""What holds for every format: names, faults, axes, spacing, masks and blocks."""

import math
import subprocess
import sys

import nibabel
import numpy as np
import PIL.Image
import pytest
import tifffile
from hypothesis import given, settings
from hypothesis import strategies as st

from gpums import GpumsError
from gpums.blocks.boxes import block_shape
from gpums.io.image import Image
from gpums.io.read import read_image, read_mask
from tests.io.read_support import WRITERS, check, noise, refusal, write_nifti


@pytest.fixture(params=WRITERS)
def sample(request, tmp_path):
    WRITERS[request.param](tmp_path / request.param, noise(9, 20, 24))
    return tmp_path / request.param


@pytest.mark.parametrize("name", ["Größe [1] 骨*.TIF", "no extension", "wrong.png"])
def test_the_name_does_not_matter(sample, name):
    clean = read_image(sample)
    renamed = sample.rename(sample.with_name(name))
    assert check(renamed, clean.data, clean.axes).files == (str(renamed),)


def test_a_cut_file_is_refused_by_name_unless_its_image_is_whole(sample, capfd):
    clean, content = read_image(sample), sample.read_bytes()
    refused = 0
    for length in np.linspace(0, len(content) - 1, 40).astype(int):
        sample.write_bytes(content[:length])
        try:
            image = read_image(sample)
        except GpumsError as error:
            assert sample.name in str(error) and str(error).isprintable()
            refused += 1
        else:
            np.testing.assert_array_equal(image.data, clean.data, strict=True)
    assert refused >= 30
    assert capfd.readouterr().err == ""


def test_a_file_cut_after_opening_is_named_by_its_task(sample):
    lazy = read_image(sample, lazy=True).data
    sample.write_bytes(sample.read_bytes()[: sample.stat().st_size // 2])
    with pytest.raises(GpumsError, match=sample.name):
        lazy.compute()


def test_tasks_do_not_depend_on_the_working_folder(sample, monkeypatch):
    monkeypatch.chdir(sample.parent)
    lazy = read_image(sample.name, lazy=True).data
    monkeypatch.chdir(sample.parent.parent)
    np.testing.assert_array_equal(lazy, read_image(sample).data)


def test_small_files_load_no_heavy_library(tmp_path):
    names = ["a.png", "a.jpg", "lzw.tif", "a.ome.tif", "a.npy"]
    for name in names:
        WRITERS[name](tmp_path / name, noise(9, 20, 24))
    script = (
        "import sys; from gpums.io.read import read_image; list(map(read_image, sys.argv[1:]));"
        "print(sorted({'dask', 'zarr', 'scipy', 'numba'} & set(sys.modules)))"
    )
    command = [sys.executable, "-c", script, *(tmp_path / name for name in names)]
    assert subprocess.check_output(command, text=True).strip() == "[]"


@pytest.mark.parametrize(
    ("name", "module", "extra"),
    [
        ("a.h5", "h5py", "hdf5"),
        ("a.nii", "nibabel", "nifti"),
        ("a.mrc", "mrcfile", "mrc"),
        ("a.dcm", "pydicom", "dicom"),
    ],
)
def test_a_missing_extra_gives_the_install_command(tmp_path, monkeypatch, name, module, extra):
    WRITERS[name](tmp_path / name, noise(9, 20, 24))
    monkeypatch.setitem(sys.modules, module, None)
    assert f'pip install ".[{extra}]"' in refusal(tmp_path / name)


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.OIR", b"p\0\0\0", "(OIR): convert it"),
        ("a.tif", b"ZISRAWFILE", "damaged"),
        ("a.tif", b"<html>", "not the .tif file"),
        ("a.txt", b"1 2 3", "no format that gpums reads"),
        ("a.png", b"", "is empty"),
        ("a.png", None, "does not exist"),
    ],
)
def test_what_is_no_image(tmp_path, name, content, cause):
    if content is not None:
        (tmp_path / name).write_bytes(content)
    assert cause in refusal(tmp_path / name)


def test_a_huge_file_opens_lazily_and_reads_past_4_gib(tmp_path):
    with (tmp_path / "a.raw").open("wb") as file:  # a sparse file
        file.seek(2100 * 1024 * 1024 * 2 - 2)
        file.write(b"\x07\0")
    data = read_image(tmp_path / "a.raw", shape="2100,1024,1024", dtype="<u2").data
    assert data.chunksize == (16, 1024, 1024)
    assert data[-1, -1, -2:].compute().tolist() == [0, 7]


@settings(max_examples=200)
@given(
    st.lists(st.tuples(st.integers(1, 500), st.integers(1, 40)), min_size=2, max_size=5),
    st.integers(1, 10**6),
)
def test_blocks_are_whole_grains_near_the_budget(axes, budget):
    shape, grain = [length for length, _ in axes], [min(pair) for pair in axes]
    block = block_shape(shape, grain, budget)
    assert all(
        b == n or (b < n and b % g == 0) for b, n, g in zip(block, shape, grain, strict=True)
    )
    assert math.prod(block) <= max(budget, math.prod(grain))
    assert math.prod(block) > budget / 2 or list(block) == shape


@pytest.mark.parametrize(
    ("shape", "axes"),
    [
        ((3, 8, 9), "ZYX"),
        ((8, 9, 3), "YXS"),
        ((8, 9, 1), "YXC"),
        ((5, 8, 9, 3), "ZYXS"),
        ((9, 10, 8, 9), "TZYX"),
        ((1, 5, 8, 9), "TZYX"),
        ((1, 2, 1, 8, 9), "TCZYX"),
        ((2, 10, 8, 9), None),
        ((8, 9, 2), None),
        ((2, 2, 2, 8, 9), None),
    ],
)
def test_unnamed_axes_are_guessed_only_when_clear(tmp_path, shape, axes):
    np.save(tmp_path / "a.npy", noise(*shape))
    if axes is None:
        assert "name them with --axes" in refusal(tmp_path / "a.npy")
    else:
        check(tmp_path / "a.npy", noise(*shape), axes)


@pytest.fixture
def calibrated(tmp_path):
    write_nifti(tmp_path / "a.nii", noise(5, 8, 9), np.diag([0.25, 0.5, 2, 1]) + np.eye(4, k=3))
    return tmp_path / "a.nii"


def test_axes_override(calibrated):
    assert read_image(calibrated, axes="tyx").spacing == {"Y": 0.5, "X": 0.25}
    assert read_image(calibrated, axes="XYZ").spacing == {"X": 2, "Y": 0.5, "Z": 0.25}
    assert read_image(calibrated, axes="XYZ").affine is None
    assert "has 3 (5×8×9)" in refusal(calibrated, axes="YX")
    for axes in ("ZZX", "QYX", "TZY"):
        assert f"--axes {axes} must" in refusal(calibrated, axes=axes)


@pytest.mark.parametrize(
    ("spacing", "steps", "unit"),
    [
        ("3, 2, 1", (3, 2, 1), "millimeter"),
        ((3, 2, 1), (3, 2, 1), "millimeter"),
        ("(3, 2, 1)", (3, 2, 1), "millimeter"),
        ("0.7 µm", (0.7, 0.7, 0.7), "micrometer"),
        ("z=800um", (800, 500, 250), "micrometer"),
        ("1e-3m", (1e-3, 1e-3, 1e-3), "meter"),
    ],
)
def test_spacing_override(calibrated, spacing, steps, unit):
    image = read_image(calibrated, spacing=spacing)
    assert [image.spacing[axis] for axis in "ZYX"] == pytest.approx(steps)
    assert np.diag(image.affine)[2::-1] == pytest.approx(steps)
    assert image.affine[0, 3] == pytest.approx({"micrometer": 1e3, "meter": 1e-3}.get(unit, 1))
    assert image.voxel_size == (pytest.approx(math.prod(steps)), unit)


@pytest.mark.parametrize(
    "spacing", ["", "1,2", "0", "-1", "nan", "1ft", "1s", "1um,1mm,1", "z=1,2"]
)
def test_bad_spacing(calibrated, spacing):
    assert "--spacing" in refusal(calibrated, spacing=spacing)


def test_select_channel():
    data = noise(2, 8, 9, 3)
    np.testing.assert_array_equal(Image(data, "CYXS").select_channel("1").data, data[1])
    np.testing.assert_array_equal(Image(data, "ZYXS").select_channel("green").data, data[..., 1])
    assert Image(data[0, ..., 0], "YX").select_channel(0).axes == "YX"
    with pytest.raises(GpumsError, match=r"no channel 2: it has 0 to 1 \(a, b\)"):
        Image(data, "CYXS", channel_names=("a", "b")).select_channel(2)


@pytest.mark.parametrize(
    ("axes", "shape", "expected"),
    [
        ("YX", (8, 9), (1, 1, 1, 8, 9)),
        ("TYX", (5, 8, 9), (5, 1, 1, 8, 9)),
        ("CZYX", (2, 5, 8, 9), (1, 5, 2, 8, 9)),
        (None, (5, 8, 9), (1, 5, 1, 8, 9)),
        (None, (2, 8, 9), (1, 1, 2, 8, 9)),
        ("ZYX", (2, 8, 9), None),
        ("YX", (9, 8), None),
        (None, (7, 8, 9), None),
    ],
)
def test_mask_axes_are_matched_by_name(tmp_path, axes, shape, expected):
    like, data = Image(np.zeros((5, 5, 2, 8, 9)), "TZCYX"), noise(*shape) // 60
    tifffile.imwrite(tmp_path / "m.tif", data, metadata={"axes": axes} if axes else None)
    if expected is None:
        with pytest.raises(GpumsError, match=r"m\.tif .* does not fit"):
            read_mask(tmp_path / "m.tif", like)
    else:
        ordered = data.swapaxes(0, 1) if axes == "CZYX" else data
        mask = read_mask(tmp_path / "m.tif", like)
        np.testing.assert_array_equal(mask, ordered.reshape(expected) != 0, strict=True)


@pytest.mark.parametrize("name", ["bool.tif", "imagej.png", "rgb.png", "a.jpg", "nan.npy"])
def test_masks_as_tools_save_them(tmp_path, name):
    inside, path = np.hypot(*np.mgrid[-10:10, -12:12]) < 7, tmp_path / name
    picture = PIL.Image.fromarray(inside * np.uint8(255))
    if name == "bool.tif":
        tifffile.imwrite(path, inside, photometric="miniswhite")
    elif name == "nan.npy":
        np.save(path, np.where(inside, 0.5, np.nan))
    else:
        if name == "imagej.png":
            picture.putpalette(np.arange(256, dtype=np.uint8)[::-1].repeat(3))
        (picture.convert("RGBA") if name == "rgb.png" else picture).save(path)
    mask = read_mask(path, Image(np.zeros((20, 24, 3)), "YXS"))
    np.testing.assert_array_equal(mask, inside[..., None], strict=True)


def test_a_mask_is_turned_by_its_affine(calibrated, tmp_path):
    like, inside = read_image(calibrated, lazy=True), noise(5, 8, 9) // 60
    upright = nibabel.Nifti1Image(inside.T, like.affine)
    upright.as_reoriented([[1, -1], [2, 1], [0, -1]]).to_filename(tmp_path / "m.nii")
    np.testing.assert_array_equal(read_mask(tmp_path / "m.nii", like).compute(), inside != 0)
    write_nifti(tmp_path / "m.nii", inside, like.affine + np.eye(4, k=3))
    with pytest.raises(GpumsError, match="another grid"):
        read_mask(tmp_path / "m.nii", like)
