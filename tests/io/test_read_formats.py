"""Pictures, .npy, raw, HDF5, NIfTI and MRC."""

import gzip
import json
import struct
import zlib
from pathlib import Path

import h5py
import imagecodecs
import mrcfile
import nibabel
import numpy as np
import PIL.Image
import pytest
import skimage.data

from gpums.io.read import read_image, read_mask
from gpums.io.readers import gzipped
from tests.io.read_support import check, noise, refusal


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
@pytest.mark.parametrize("samples", [1, 2, 3, 4])
def test_png_keeps_its_depth_and_drops_alpha(tmp_path, dtype, samples):
    data = noise(8, 9, samples, dtype=dtype) * dtype(np.iinfo(dtype).max // 127)
    (tmp_path / "a.png").write_bytes(imagecodecs.png_encode(data))
    check(tmp_path / "a.png", *((data[..., :3], "YXS") if samples > 2 else (data[..., 0], "YX")))


def test_an_optimised_grey_png_gives_its_greys(tmp_path):
    greys = np.random.default_rng(0).permutation(256)[:120].astype(np.uint8)
    for table in (greys, np.sort(greys)):
        indices = noise(8, 9, dtype=np.uint8)
        picture = PIL.Image.fromarray(indices)
        picture.putpalette(table.repeat(3))
        picture.save(tmp_path / "a.png")
        check(tmp_path / "a.png", table[indices], "YX")


@pytest.mark.parametrize("orientation", range(1, 9))
def test_jpeg_is_turned_upright(tmp_path, orientation):
    exif = PIL.Image.Exif()
    exif[0x0112] = orientation
    PIL.Image.fromarray(skimage.data.astronaut()[:24, :40]).save(tmp_path / "a.jpg", exif=exif)
    with PIL.Image.open(tmp_path / "a.jpg") as picture:
        stored = np.asarray(picture)
    turned = stored.swapaxes(0, 1) if orientation > 4 else stored
    flips = [(), (1,), (0, 1), (0,)][(orientation - 1) % 4]
    check(tmp_path / "a.jpg", np.flip(turned, flips), "YXS")


def test_a_large_scan_is_not_taken_for_a_bomb(tmp_path, monkeypatch):
    data = noise(80, 90, dtype=np.uint8)
    PIL.Image.fromarray(data).save(tmp_path / "a.bmp")
    monkeypatch.setattr(PIL.Image, "MAX_IMAGE_PIXELS", 100)
    check(tmp_path / "a.bmp", data, "YX")


def test_a_png_that_claims_an_absurd_size(tmp_path):
    content = bytearray(imagecodecs.png_encode(noise(8, 9)))
    struct.pack_into(">II", content, 16, 90_000, 90_000)
    struct.pack_into(">I", content, 29, zlib.crc32(content[12:29]))
    (tmp_path / "a.png").write_bytes(content)
    assert "claims 16,200,000,000 bytes" in refusal(tmp_path / "a.png")


@pytest.mark.parametrize("name", ["a.png", "a.gif"])
def test_an_animation_is_not_cut_to_its_first_frame(tmp_path, name):
    first, *rest = map(PIL.Image.fromarray, noise(3, 8, 9, dtype=np.uint8))
    first.save(tmp_path / name, save_all=True, append_images=rest)
    assert "animation" in refusal(tmp_path / name)


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("dtype", ["?", ">u2", "<f8"])
def test_npy(tmp_path, order, dtype):
    data = (noise(6, 10, 12) // 40).astype(dtype, order=order)
    np.save(tmp_path / "a.npy", data)
    check(tmp_path / "a.npy", data.astype(data.dtype.newbyteorder("=")), "ZYX")


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (np.array([[{}, {}]]), "pickled"),
        (np.ones((8, 9), complex), "real numbers"),
        (np.ones((0, 9)), "no voxels"),
        (np.ones(9), "not an image"),
        (np.ones(()), "not an image"),
    ],
)
def test_npy_that_is_no_image(tmp_path, data, cause):
    np.save(tmp_path / "a.npy", data)
    assert cause in refusal(tmp_path / "a.npy")


def test_raw(tmp_path):
    data, path = noise(5, 8, 9), tmp_path / "a.raw"
    data.astype(">u2").tofile(path)
    for shape in ("5,8,9", "5x8x9", "(5, 8, 9)", (5, 8, 9)):
        check(path, data, "ZYX", shape=shape, dtype=">u2")
    assert "--shape and --dtype" in refusal(path)
    assert "has 720 bytes, and 5×8×9 voxels of uint8 need 360" in refusal(
        path, shape="5,8,9", dtype="uint8"
    )
    assert "--shape 5,-8" in refusal(path, shape="5,-8", dtype="u2")
    assert "--dtype 16bit" in refusal(path, shape="5,8,9", dtype="16bit")


@pytest.mark.parametrize("options", [{}, {"chunks": (2, 4, 4), "compression": "gzip"}])
@pytest.mark.parametrize("dtype", [">i2", "f4", "?"])
def test_hdf5(tmp_path, options, dtype):
    data, path = (noise(5, 8, 9) // 40).astype(dtype), tmp_path / "a.h5"
    with h5py.File(path, "w", userblock_size=512) as file:
        dataset = file.create_dataset("scan/data", data=data, **options)
        dataset.attrs["element_size_um"] = [2, 0.5, 0.25]
        file["angles"], file["link"] = np.arange(5), h5py.SoftLink("/scan/data")
    image = check(path, data.astype(data.dtype.newbyteorder("=")), "ZYX")
    assert image.spacing == {"Z": 2, "Y": 0.5, "X": 0.25}


def test_hdf5_with_several_datasets(tmp_path):
    data, path = noise(8, 9, 2), tmp_path / "a.h5"
    with h5py.File(path, "w") as file:
        file["exchange/data"] = data
        file["exchange/data"].attrs["axistags"] = json.dumps({"axes": [{"key": a} for a in "yxc"]})
        file.create_dataset("unwritten", (10**5,) * 3, "u2", chunks=(64, 64, 64))
    assert "0: exchange/data (8×9×2); 1: unwritten" in refusal(path)
    check(path, data, "YXC", image="/exchange/data")
    assert "nothing was written" in refusal(path, image=1)


def test_hdf5_virtual_dataset_needs_its_parts(tmp_path):
    data, layout = noise(8, 9), h5py.VirtualLayout((8, 9), "u2")
    with h5py.File(tmp_path / "part.h5", "w") as file:
        file["data"] = data
    layout[:] = h5py.VirtualSource("part.h5", "data", (8, 9))
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.create_virtual_dataset("data", layout)
    assert str(tmp_path / "part.h5") in check(tmp_path / "a.h5", data, "YX").files
    (tmp_path / "part.h5").unlink()
    assert "part.h5, which is missing" in refusal(tmp_path / "a.h5")


SHEARED = np.array([[0, -2, 1, 10], [0.5, 0, 0, 20], [0, 0, 3, 30], [0, 0, 0, 1]])


@pytest.mark.parametrize(
    ("kind", "name"),
    [
        (nibabel.Nifti1Image, "a.nii"),
        (nibabel.Nifti1Image, "a.nii.gz"),
        (nibabel.Nifti2Image, "a.nii"),
        (nibabel.Nifti1Pair, "a.hdr"),
        (nibabel.Nifti1Pair, "a.img"),
    ],
)
def test_nifti(tmp_path, kind, name):
    data = noise(2, 5, 8, 9)
    volume = kind(data.T, SHEARED)
    volume.header.set_xyzt_units("micron", "msec")
    volume.header.extensions.append(nibabel.nifti1.Nifti1Extension("comment", b"moves the data"))
    volume.to_filename(tmp_path / name)
    image = check(tmp_path / name, data, "TZYX")
    np.testing.assert_allclose(image.affine, SHEARED)
    assert image.voxel_size == (pytest.approx(3), "micrometer")
    assert image.units["T"] == "millisecond"


@pytest.mark.parametrize(("slope", "intercept", "dtype"), [(1, -1024, "i4"), (-0.5, 3, "f4")])
def test_nifti_scaling(tmp_path, slope, intercept, dtype):
    data = noise(5, 8, 9) * 500
    volume = nibabel.Nifti1Image(data.T, np.eye(4))
    volume.header.set_slope_inter(slope, intercept)
    volume.to_filename(tmp_path / "a.nii")
    image = check(tmp_path / "a.nii", (data * float(slope) + intercept).astype(dtype), "ZYX")
    assert image.unsound == "the file gives no voxel size"


def test_nifti_colour(tmp_path):
    data = noise(5, 8, 9, 3, dtype=np.uint8)
    records = data.view([(name, "u1") for name in "RGB"])[..., 0]
    nibabel.Nifti1Image(records.T, SHEARED).to_filename(tmp_path / "a.nii")
    assert check(tmp_path / "a.nii", data, "ZYXS").units["X"] == "millimeter"


@pytest.mark.parametrize("member_bytes", [10**6, 1000, 512])
def test_gzip_blocks_in_any_order(tmp_path, monkeypatch, member_bytes):
    monkeypatch.setattr(gzipped, "CHECKPOINT_BYTES", 256)
    monkeypatch.setattr("gpums.io.readers.source.BLOCK_BYTES", 600)
    data = noise(20, 15, 20)
    plain = nibabel.Nifti1Image(data.T, SHEARED).to_bytes()
    members = [plain[start : start + member_bytes] for start in range(0, len(plain), member_bytes)]
    (tmp_path / "a.nii.gz").write_bytes(b"".join(map(gzip.compress, members)))
    lazy = read_image(tmp_path / "a.nii.gz", lazy=True).data
    for z in np.random.default_rng(0).permutation(20):
        np.testing.assert_array_equal(lazy[z], data[z])
    np.testing.assert_array_equal(lazy, data)


def test_gzip_checksum_is_verified(tmp_path):
    plain = nibabel.Nifti1Image(noise(50, 50, 50), SHEARED).to_bytes()
    content = bytearray(gzip.compress(plain, compresslevel=0))
    content[-1000] ^= 1
    (tmp_path / "a.nii.gz").write_bytes(content)
    assert "incorrect data check" in refusal(tmp_path / "a.nii.gz")


@pytest.mark.parametrize(("compression", "dtype"), [(None, ">f4"), ("gzip", "<f4")])
def test_mrc_axis_order(tmp_path, compression, dtype):
    data = noise(5, 8, 9, dtype=np.float32)
    with mrcfile.new(tmp_path / "a.map", data.astype(dtype), compression=compression) as file:
        file.set_extended_header(np.zeros(80, "V1"))
        file.voxel_size = (2, 3, 4)
        file.header.mapc, file.header.mapr, file.header.maps, file.header.nxstart = 3, 1, 2, -5
        file.header.cellb.beta = 150
    image = check(tmp_path / "a.map", data, "YXZ")
    assert (image.spacing, image.origin) == ({"X": 2, "Y": 3, "Z": 4}, {"Z": -20})
    assert image.voxel_size == (pytest.approx(12), "angstrom")


def test_mrc_from_old_software(tmp_path):
    data = noise(5, 8, 9, dtype=np.uint8) * 2
    with mrcfile.new(tmp_path / "a.rec", data.view(np.int8)) as file:
        file.voxel_size = 1
        file.header.dmin, file.header.dmax, file.header.map = 2, 238, b""
    assert check(tmp_path / "a.rec", data, "ZYX").voxel_size is None


@pytest.mark.parametrize("ends", [(".hdr.gz", ".img.gz"), (".hdr", ".img.gz"), (".hdr", ".img")])
def test_a_pair_opens_from_either_file(tmp_path, ends):
    data = noise(5, 8, 9)
    nibabel.Nifti1Pair(data.T, np.diag([1, 1, 2, 1])).to_filename(tmp_path / "b.img")
    for end in ends:
        content = (tmp_path / f"b{end[:4]}").read_bytes()
        (tmp_path / f"a{end}").write_bytes(gzip.compress(content) if "gz" in end else content)
    for end in ends:
        assert check(tmp_path / f"a{end}", data, "ZYX").voxel_size == (2, "millimeter")


def test_nifti_with_two_voxel_sizes_has_none(tmp_path):
    file = nibabel.Nifti1Image(noise(9, 8, 5), np.diag([1, 1, 2, 1]))
    file.header.set_zooms((0.5, 0.5, 2))
    file.to_filename(tmp_path / "a.nii")
    assert "0.5×0.5×2 in pixdim and 1×1×2 in the sform" in read_image(tmp_path / "a.nii").unsound
    assert read_image(tmp_path / "a.nii", spacing="3mm").voxel_size == (
        pytest.approx(27),
        "millimeter",
    )


@pytest.mark.parametrize("name", ["small.mnc", "minc2_1_scale.mnc", "minc2_4d.mnc"])
def test_minc2_reads_as_in_nibabel(name):
    path = Path(nibabel.__file__).parent / "tests" / "data" / name
    expected, found = nibabel.load(path), read_image(path, lazy=True)
    np.testing.assert_allclose(found.data, expected.get_fdata(), 1e-5, 1e-5)
    np.testing.assert_allclose(found.affine[:, [2, 1, 0, 3]], expected.affine)


@pytest.mark.parametrize(("flags", "offset"), [(1, 128), (0, 0), (None, 0)])
@pytest.mark.parametrize("top", [1, 255])
def test_imod_bytes_are_as_imod_shows_them(tmp_path, flags, offset, top):
    shown = (noise(5, 8, 9) > 60) * np.uint8(top)
    mrcfile.write(tmp_path / "a.mrc", (shown - np.uint8(offset)).view(np.int8))
    if flags is not None:
        with (tmp_path / "a.mrc").open("r+b") as file:
            file.seek(152)
            file.write(np.array([1146047817, flags], "<i4").tobytes())
        check(tmp_path / "a.mrc", shown, "ZYX")
    mask = read_mask(tmp_path / "a.mrc", read_image(tmp_path / "a.mrc"))
    np.testing.assert_array_equal(mask, shown > 0)
