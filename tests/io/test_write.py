"""Each format's labels, as its own library reads them back."""

import struct
import tempfile
from contextlib import nullcontext
from pathlib import Path
from xml.etree import ElementTree

import dask.array as da
import h5py
import nibabel
import nrrd
import numpy as np
import pytest
import SimpleITK
import tifffile
import yaozarrs
import zarr
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image as Pillow

from gpums import GpumsError
from gpums.io.image import Image, align_axes
from gpums.io.labels import Labels
from gpums.io.read import read_image
from gpums.io.write import SUFFIXES, is_store, read_record, writer_for, written_paths
from gpums.io.writers import omezarr, tiff
from gpums.io.writers.partial_store import open_draft

RECORD = {"format": "gpums-labels", "text": "<µ> & \"'&amp;"}
CALIBRATION = {
    "spacing": {"T": 30.0, "Z": 2.0, "Y": 0.25, "X": 0.5},
    "units": {"T": "second"} | dict.fromkeys("ZYX", "micrometer"),
}


def random_labels(shape, dtype=np.uint8):
    return np.random.default_rng(0).integers(0, 4, shape).astype(dtype)


def write(path, data, axes, counts=None, n_classes=3, **calibration):
    labels = Labels(data, axes, Image(data, axes, **calibration), n_classes, counts=counts)
    with open_draft(path, {}, False) if is_store(path) else nullcontext(path) as destination:
        writer_for(path).write(destination, labels, lambda: RECORD)
    assert read_record(path) == RECORD
    return path


@st.composite
def chunked(draw):
    axes = "".join(draw(st.permutations("TCZ")))[: draw(st.integers(0, 3))] + "YX"
    axes = axes if draw(st.integers(0, 3)) else "".join(draw(st.permutations(axes)))
    shape = [draw(st.integers(1, 50 if axis in "YX" else 4)) for axis in axes]
    chunks = [draw(st.integers(-(-length // 2), length)) for length in shape]
    data = random_labels(shape, draw(st.sampled_from([np.uint8, np.uint16])))
    return data, da.from_array(data, chunks) if draw(st.integers(0, 3)) else data, axes


@pytest.mark.parametrize("suffix", [".tif", ".zarr", ".nii.gz", ".npy", ".nrrd", ".h5"])
@settings(max_examples=12)
@given(chunked())
def test_any_chunking_gives_the_same_voxels(monkeypatch, suffix, case):
    monkeypatch.setattr(tiff, "_TILE", 16)
    monkeypatch.setattr(omezarr, "_TOP_SIDE", 4)
    monkeypatch.setattr(omezarr, "_FLAT_CHUNK", {"T": 1, "C": 1, "Z": 2, "Y": 12, "X": 20})
    data, source, axes = case
    counts = np.zeros(4, np.int64)
    with tempfile.TemporaryDirectory() as folder:
        path = write(Path(folder, "out" + suffix), source, axes, counts)
        if suffix == ".npy":
            assert_array_equal(np.load(path), data, strict=True)
        elif suffix == ".tif":
            with tifffile.TiffFile(path) as file:
                found = align_axes(file.asarray(), file.series[0].axes, axes)
            assert_array_equal(found, data, strict=True)
        elif suffix == ".nii.gz":
            found = np.asarray(nibabel.load(path).dataobj).T
            assert_array_equal(found.squeeze(), align_axes(data, axes, "CTZYX").squeeze())
        elif suffix == ".nrrd":
            found = nrrd.read(str(path), index_order="C")[0]
            assert_array_equal(found.squeeze(), align_axes(data, axes, "TCZYX").squeeze())
        elif suffix == ".h5":
            with h5py.File(path) as file:
                names = "".join(dimension.label for dimension in file["labels"].dims).upper()
                assert_array_equal(align_axes(file["labels"][...], names, axes), data, strict=True)
        else:
            check_pyramid(path, data, axes)
        assert [entry.name for entry in Path(folder).iterdir()] == [path.name]
    assert_array_equal(counts, np.bincount(data.ravel(), minlength=4))


def check_pyramid(path, data, axes):
    yaozarrs.validate_zarr_store(str(path))
    group = zarr.open_group(path, mode="r")
    (multiscale,) = group.attrs["ome"]["multiscales"]
    data = align_axes(data, axes, "".join(axis["name"] for axis in multiscale["axes"]).upper())
    assert len(multiscale["datasets"]) > 1
    for level in multiscale["datasets"]:
        steps = level["coordinateTransformations"][0]["scale"]
        expected = data[tuple(slice(None, None, int(step)) for step in steps)]
        assert group[level["path"]].shards
        assert_array_equal(group[level["path"]][...], expected, strict=True)


def test_upper_levels_of_a_plane_larger_than_their_blocks(tmp_path):
    data = np.add.outer(np.arange(17_001) // 7, np.arange(40) // 3).astype(np.uint8) % 4
    check_pyramid(write(tmp_path / "out.zarr", da.from_array(data, 3000), "YX"), data, "YX")


@pytest.mark.parametrize("chunks", [(300, 300, 2), (110, 110, 3), (100, 300, 5)])
def test_npy_from_blocks_of_any_run_length(tmp_path, chunks):
    data = random_labels((300, 300, 5), np.uint16)
    found = np.load(write(tmp_path / "out.npy", da.from_array(data, chunks), "ZYX"))
    assert_array_equal(found, data, strict=True)
    assert found.flags.f_contiguous == (chunks[0] == 300)


def test_png(tmp_path):
    data = random_labels((1, 30, 41))
    with Pillow.open(write(tmp_path / "out.png", da.from_array(data, 16), "ZYX")) as picture:
        assert_array_equal(np.asarray(picture), data[0])
        assert "gpums" in picture.text


@pytest.mark.parametrize("suffix", [".ome.tif", ".zarr", ".h5"])
def test_calibration_survives(tmp_path, suffix):
    data = random_labels((2, 3, 4, 5, 6))
    found = read_image(write(tmp_path / f"out{suffix}", data, "TCZYX", **CALIBRATION))
    assert (found.axes, found.spacing, found.units) == ("TCZYX", *CALIBRATION.values())


def test_a_step_without_a_unit_gains_none(tmp_path):
    path = write(tmp_path / "out.tif", random_labels((5, 6)), "YX", spacing={"Y": 2.0, "X": 2.0})
    assert not read_image(path).units


def test_tiff_is_compressed_ome_and_big_when_needed(tmp_path, monkeypatch):
    data = random_labels((3, 300, 40))
    with tifffile.TiffFile(write(tmp_path / "a.tif", data, "ZYX", **CALIBRATION)) as file:
        assert (file.is_ome, file.is_bigtiff, file.pages[0].is_tiled) == (True, False, False)
        assert file.pages[0].compression == tifffile.COMPRESSION.ADOBE_DEFLATE
        assert file.pages[0].get_resolution(tifffile.RESUNIT.MICROMETER) == pytest.approx((2, 4))
    monkeypatch.setattr(tiff, "_MAX_CLASSIC_BYTES", 1000)
    with tifffile.TiffFile(write(tmp_path / "b.tif", data, "ZYX")) as file:
        assert file.is_bigtiff
        assert_array_equal(file.asarray(), data)


def test_zarr_is_a_label_image_at_the_input_origin(tmp_path):
    path = write(
        tmp_path / "out.zarr", random_labels((4, 5, 6)), "ZYX", origin={"X": 7.0}, **CALIBRATION
    )
    yaozarrs.validate_zarr_store(str(path))
    ome = zarr.open_group(path).attrs["ome"]
    assert [colour["label-value"] for colour in ome["image-label"]["colors"]] == [1, 2, 3]
    scale, shift = ome["multiscales"][0]["datasets"][1]["coordinateTransformations"]
    assert (scale["scale"], shift["translation"]) == ([2, 0.5, 1], [0, 0, 7])


SHEARED = np.array([[0, -0.5, 0, 10], [0.7, 0, 0.4, -20], [0, 0, 3, 30], [0, 0, 0, 1]])


@pytest.mark.parametrize("kind", [nibabel.Nifti1Image, nibabel.Nifti2Image])
def test_nifti_keeps_both_forms_of_a_nifti_input(tmp_path, kind):
    scan = kind(np.ones((6, 5, 4, 2), np.float32), None)
    scan.set_sform(SHEARED, "mni")
    scan.set_qform(np.diag([-0.7, 0.5, 3, 1]), "scanner")
    scan.header["descrip"] = b"a patient"
    scan.to_filename(tmp_path / "in.nii")
    image, data = read_image(tmp_path / "in.nii"), random_labels((2, 4, 5, 6))
    out = nibabel.load(write(tmp_path / "out.nii", data, "TZYX", nifti_header=image.nifti_header))
    assert_array_equal(out.get_fdata(), data.T)
    for form in ("get_sform", "get_qform"):
        (ours, our_code), (theirs, code) = (getattr(i, form)(coded=True) for i in (out, scan))
        assert_array_equal(ours, theirs)
        assert our_code == code
    assert b"patient" not in (tmp_path / "out.nii").read_bytes()


def test_nifti_from_other_formats(tmp_path):
    data, units = random_labels((4, 5, 6)), dict.fromkeys("ZYX", "millimeter")
    tilted = nibabel.load(write(tmp_path / "a.nii", data, "ZYX", affine=SHEARED, units=units))
    assert_allclose(tilted.affine, SHEARED, atol=1e-6)
    upright = [[0, -0.5, 0, 10], [0.7, 0, 0, -20], [0, 0, np.hypot(0.4, 3), 30], [0, 0, 0, 1]]
    qform, code = tilted.get_qform(coded=True)
    assert_allclose(qform, upright, atol=1e-6)
    assert code == 1
    plain = nibabel.load(write(tmp_path / "b.nii", data, "ZYX", **CALIBRATION))
    assert_allclose(plain.header.get_zooms(), [0.0005, 0.00025, 0.002])
    assert plain.header.get_xyzt_units()[0] == "mm"


def test_nifti_gives_a_slice_with_a_place_in_space_a_third_axis(tmp_path):
    data, sagittal = random_labels((5, 6)), np.eye(4)[[2, 0, 1, 3]]
    placed = nibabel.load(write(tmp_path / "a.nii", data, "YX", affine=sagittal))
    assert_array_equal(placed.get_fdata(), data.T[..., None])
    assert_allclose(placed.get_qform(), sagittal, atol=1e-6)
    assert nibabel.load(write(tmp_path / "b.nii", data, "YX")).shape == (6, 5)


TURNED = np.array([[0, -0.5, 0, 10], [0.7, 0, 0, -20], [0, 0, 3, 30], [0, 0, 0, 1]])
MILLIMETRES = dict.fromkeys("ZYX", "millimeter")


@pytest.mark.parametrize("name", ["a.nrrd", "a.mha", "a.mhd", "ü b.raw"])
def test_itk_places_labels_where_the_input_lies(tmp_path, name):
    data = random_labels((4, 5, 6), np.uint16)
    path = write(tmp_path / name, da.from_array(data, 3), "ZYX", affine=TURNED, units=MILLIMETRES)
    found = SimpleITK.ReadImage(str(path).replace(".raw", ".mhd"))
    assert_array_equal(SimpleITK.GetArrayFromImage(found), data, strict=True)
    ras = np.multiply(found.TransformIndexToPhysicalPoint((1, 2, 3)), [-1, -1, 1])
    assert_allclose(ras, (TURNED @ [1, 2, 3, 1])[:3])
    assert sorted(tmp_path.iterdir()) == sorted(written_paths(path))


@pytest.mark.parametrize("suffix", [".nrrd", ".mha", ".mhd", ".vti", ".h5"])
@pytest.mark.parametrize("axes", ["YX", "ZYX"])
def test_simulation_formats_read_back_with_their_geometry(tmp_path, suffix, axes):
    data = random_labels((4, 5, 6)[-len(axes) :])
    steps = dict(zip(axes[::-1], (0.5, 0.25, 2), strict=False))
    geometry = {"spacing": steps, "units": MILLIMETRES, "origin": {"X": 7.0}}
    found = read_image(write(tmp_path / f"a{suffix}", data, axes, **geometry))
    assert_array_equal(found.data, data, strict=True)
    assert (found.axes, found.spacing, found.origin) == (axes, steps, {"X": 7})
    assert found.units["X"] == "millimeter"
    assert read_image(write(tmp_path / f"b{suffix}", data, axes)).voxel_size is None


def test_vti_has_a_cell_for_each_voxel(tmp_path):
    data = random_labels((4, 5, 6))
    content = write(tmp_path / "a.vti", data, "ZYX", **CALIBRATION).read_bytes()
    xml, _, appended = content.partition(b"   _")
    grid = ElementTree.fromstring(xml + b"</AppendedData></VTKFile>").find("ImageData")
    assert (grid.get("WholeExtent"), grid.get("Spacing")) == ("0 6 0 5 0 4", "0.5 0.25 2")
    assert grid.get("Origin") == "-0.25 -0.125 -1"
    assert appended.startswith(struct.pack("<Q", data.size) + data.tobytes())


def test_raw_is_only_voxels_and_a_failed_write_keeps_the_old_pair(tmp_path):
    data = random_labels((4, 5, 6))
    path = write(tmp_path / "a.raw", data, "ZYX")
    before = {file: file.read_bytes() for file in tmp_path.iterdir()}
    assert before[path] == data.tobytes()
    with pytest.raises(ZeroDivisionError):
        writer_for(path).write(path, Labels(data[:2], "ZYX", Image(data, "ZYX"), 3), lambda: 1 / 0)
    assert {file: file.read_bytes() for file in tmp_path.iterdir()} == before
    path.write_bytes(b"somebody's scan")
    assert [read_record(file) for file in written_paths(path)] == [None, None]


@pytest.mark.parametrize("suffix", sorted(set(SUFFIXES) - {".png"}))
def test_object_numbers_fit(tmp_path, suffix):
    data = random_labels((4, 5, 6), np.uint32) * 10**7
    writer_for(tmp_path / f"a{suffix}").check({"Z": 4, "Y": 5, "X": 6}, data.dtype)
    path = write(tmp_path / f"a{suffix}", data, "ZYX", n_classes=3 * 10**7)
    assert_array_equal(read_image(path).data, data, strict=True)
    if is_store(path):
        yaozarrs.validate_zarr_store(str(path))


@pytest.mark.parametrize(
    ("name", "sizes", "dtype", "cause"),
    [
        ("a.png", {}, "u4", "not uint32: write .tif"),
        ("a.tif", {}, "u8", "cannot hold uint64"),
        ("a.raw", {"C": 2}, "u1", "2 channels: pick one with --channel"),
        ("a.vti", {"T": 3}, "u1", "3 time points"),
        ("a.h5", {"S": 3}, "u1", "colours only as"),
    ],
)
def test_what_a_format_cannot_hold(name, sizes, dtype, cause):
    with pytest.raises(GpumsError, match=cause):
        writer_for(Path(name)).check(sizes | {"Y": 5, "X": 6}, np.dtype(dtype))


@pytest.mark.parametrize("suffix", [suffix for suffix in SUFFIXES if "zarr" not in suffix])
def test_a_damaged_or_foreign_file_has_no_record_and_raises_nothing(tmp_path, suffix):
    path = write(tmp_path / f"a{suffix}", random_labels((5, 6)), "YX")
    content, rng = path.read_bytes(), np.random.default_rng(0)
    for length in np.linspace(0, len(content) - 1, 25).astype(int):
        for rest in (b"", bytes(len(content) - length), rng.bytes(len(content) - length)):
            path.write_bytes(content[:length] + rest)
            assert read_record(path) in (None, RECORD)
    path.write_bytes(b"text")
    assert read_record(path) is None
