"""What was never written is refused or left out, and zeros that are meant are kept."""

import h5py
import numpy as np
import PIL.Image
import pytest
import SimpleITK
import tifffile
import zarr
from numpy.testing import assert_array_equal
from scipy import ndimage

import gpums
from gpums import GpumsError, GpumsWarning
from gpums.io.read import read_image
from tests.io.read_support import WRITERS, check, hdf5_writer, refusal, tiff_writer, two_phases

DISC = np.hypot(*(np.mgrid[:48, :48] - 23.5)) < 23


def zero_tail(path, share):
    content = path.read_bytes()
    path.write_bytes(content[: int(len(content) * share)].ljust(len(content), b"\0"))


def write_pages(path, data):
    for plane in data:
        tifffile.imwrite(path, plane, metadata=None, append="force")


def write_itk(path, data):
    SimpleITK.WriteImage(SimpleITK.GetImageFromArray(data), str(path))


STACK_WRITERS = {name: write for name, write in WRITERS.items() if name[2:] not in "png jpg bmp"}
STACK_WRITERS |= {
    "pages.tif": write_pages,
    "raw-tiles.tif": tiff_writer(tile=(32, 32)),
    "contiguous.h5": hdf5_writer(),
    "chunks.h5": hdf5_writer(chunks=(3, 24, 24)),
    "a.nrrd": write_itk,
    "a.mha": write_itk,
}


@pytest.mark.parametrize("name", STACK_WRITERS)
def test_a_copy_that_turns_to_zeros_is_refused(tmp_path, name):
    STACK_WRITERS[name](tmp_path / name, two_phases()[0])
    for share in (0.93, 0.87, 0.71, 0.54, 0.37):
        zero_tail(tmp_path / name, share)
        assert name in refusal(tmp_path / name)


@pytest.mark.parametrize("suffix", [".tif", ".bmp", ".jpg"])
@pytest.mark.parametrize("view", [True, DISC], ids=["full", "round"])
@pytest.mark.parametrize("lazy", [False, True])
def test_one_slice_that_turns_to_zeros_is_named(tmp_path, suffix, view, lazy):
    for z, plane in enumerate(two_phases()[0] // 40 * view):
        PIL.Image.fromarray(plane.astype("u1")).convert("RGB").save(tmp_path / f"{z}{suffix}")
    read_image(tmp_path)
    zero_tail(tmp_path / f"7{suffix}", 0.68)
    with pytest.raises(GpumsError, match=rf"7\{suffix} is incomplete"):
        np.asarray(read_image(tmp_path, lazy=lazy).data)


def test_ignoring_zeros_settles_it(tmp_path):
    data, truth = two_phases()
    data.flat[10_000:] = truth.flat[10_000:] = 0
    np.save(tmp_path / "a.npy", data)
    assert "--ignore-value 0" in refusal(tmp_path / "a.npy")
    gpums.segment(tmp_path / "a.npy", ignore_value=0).save(tmp_path / "labels.npy")
    check(tmp_path / "labels.npy", truth, "ZYX")


def test_zeros_that_are_meant_are_read(tmp_path):
    data, truth = two_phases()
    rng = np.random.default_rng(0)
    aligned = [
        ndimage.shift(ndimage.rotate(plane, rng.normal(0, 1), reshape=False), (-4, 3), order=0)
        for plane in data
    ]
    images = [
        data * DISC,
        data * (truth == 2),
        np.pad(data[0], (0, 9)),
        np.pad(data, ((0, 0), (0, 9), (0, 0))),
        np.pad(truth == 2, 3).astype("u1"),
        np.stack([data[0], data[1], 0 * data[2]]),
        *aligned,
    ]
    for image in images:
        np.save(tmp_path / "a.npy", image)
        found = check(tmp_path / "a.npy", image, "ZYX"[-image.ndim :])
        assert (found.mask, found.padding, found.notes) == (None, None, ())


def open_hdf5(path, shape, **options):
    file = h5py.File(path, "w")
    return file.create_dataset("data", shape, "u2", **options), file.close


def open_zarr(path, shape, **options):
    return zarr.create_array(path, shape=shape, dtype="u2", **options), lambda: None


@pytest.mark.parametrize(
    ("name", "create", "options"),
    [
        ("a.h5", open_hdf5, {}),
        ("a.h5", open_hdf5, {"chunks": (1, 48, 48)}),
        ("a.h5", open_hdf5, {"chunks": (5, 16, 16), "compression": "gzip"}),
        ("a.h5", open_hdf5, {"chunks": (2, 16, 16), "fillvalue": 65535}),
        ("a.zarr", open_zarr, {"chunks": (5, 16, 16)}),
        ("a.zarr", open_zarr, {"chunks": (2, 16, 16), "zarr_format": 2}),
        ("a.zarr", open_zarr, {"chunks": (1, 24, 24), "shards": (12, 48, 48), "fill_value": 5000}),
    ],
)
def test_what_was_never_written_gets_label_0(tmp_path, name, create, options):
    data, truth = two_phases()
    array, close = create(tmp_path / name, data.shape, **options)
    array[:7], truth[7:] = data[:7], 0
    close()
    with pytest.warns(GpumsWarning, match="get label 0"):
        assert_array_equal(gpums.segment(tmp_path / name).labels, truth)


def test_the_missing_tiles_of_a_sparse_tiff_are_padding(tmp_path):
    data = two_phases()[0][:2]
    data[1, :16] = 0
    tiles = (tile if tile.any() else None for tile in data.reshape(6, 16, 48))
    tifffile.imwrite(
        tmp_path / "a.tif", tiles, shape=data.shape, dtype="u2", tile=(16, 48), compression="zlib"
    )
    assert check(tmp_path / "a.tif", data, "ZYX").padding == 0


def test_a_fill_value_among_the_data_stays_data(tmp_path):
    data = np.random.default_rng(0).poisson(1, (12, 48, 48)).astype("u1")
    data[6:] = 0
    zarr.create_array(tmp_path, data=data, chunks=(3, 48, 48))
    assert check(tmp_path, data, "ZYX").padding is None


@pytest.mark.parametrize("kept", [0, 0.5, 0.99])
@pytest.mark.parametrize(
    "options",
    [
        {"chunks": (1, 48, 48), "shards": (6, 48, 48)},
        {"chunks": (1, 48, 48), "shards": {"shape": (6, 48, 48), "index_location": "start"}},
        {"chunks": (6, 48, 48)},
        {"chunks": (6, 48, 48), "compressors": None},
    ],
)
def test_a_short_chunk_or_shard_is_refused(tmp_path, options, kept):
    zarr.create_array(tmp_path, data=two_phases()[0], **options)
    content = (tmp_path / "c/1/0/0").read_bytes()
    (tmp_path / "c/1/0/0").write_bytes(content[: int(kept * len(content))])
    assert str(tmp_path) in refusal(tmp_path)
    with pytest.raises(GpumsError):
        read_image(tmp_path, lazy=True).data.compute()


@pytest.mark.parametrize("name", ["shaped.tif", "tiled.tif", "a.ome.tif"])
def test_a_page_chain_that_ends_before_its_metadata(tmp_path, name):
    options = {"metadata": {"axes": "ZYX"}, "imagej": name == "shaped.tif"}
    tifffile.imwrite(tmp_path / name, two_phases()[0], compression="zlib", **options)
    with tifffile.TiffFile(tmp_path / name) as file:
        pointer = file.pages[5].offset + 2 + 12 * len(file.pages[5].aspage().tags)
    with (tmp_path / name).open("r+b") as file:
        file.seek(pointer)
        file.write(bytes(4))
    assert name in refusal(tmp_path / name)
