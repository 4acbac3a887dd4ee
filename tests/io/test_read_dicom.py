import shutil
import struct

import imagecodecs
import numpy as np
import pydicom
import pytest

from gpums.io.read import read_image
from tests.io.read_support import check, dicom_slice, noise, refusal, write_dicom


def test_series_is_sorted_by_position_and_rescaled(tmp_path):
    data = noise(3, 8, 9)
    for name, z in (("IM1", 2), ("IM2", 0), ("IM3", 1)):
        write_dicom(tmp_path / name, data[z], z=3 * z, bits=12, RescaleIntercept=-1024)
    shutil.copy(tmp_path / "IM1", tmp_path / "IM1 copy")
    (tmp_path / "README").write_text("exported on Monday")
    image = check(tmp_path, data.astype(np.int16) - 1024, "ZYX")
    assert image.voxel_size == (pytest.approx(0.375), "millimeter")
    np.testing.assert_allclose(image.affine @ [4, 2, 1, 1], [-11, -21, 3, 1])


def test_padding_is_rescaled_too(tmp_path):
    data = noise(8, 9, dtype=np.int16)
    data[0, :2] = -2000, -1995
    # 63536 is -2000 as some scanners write it.
    padding = {"PixelPaddingValue": 63536, "PixelPaddingRangeLimit": -1990}
    write_dicom(tmp_path / "a.dcm", data, RescaleSlope=2, RescaleIntercept=-1024, **padding)
    expected = np.where(data < 0, -2000, data).astype(np.int32) * 2 - 1024
    assert check(tmp_path / "a.dcm", expected, "YX").padding == -5024


def test_each_slice_has_its_own_slope(tmp_path):
    data = noise(2, 8, 9)
    data[:, 0, 0] = 0
    for z, slope in enumerate((1, 0.25)):
        write_dicom(tmp_path / f"{z}.dcm", data[z], z=z, RescaleSlope=slope, PixelPaddingValue=0)
    expected = np.where(data, data * [[[1]], [[0.25]]], np.nan).astype(np.float32)
    assert check(tmp_path, expected, "ZYX").padding is None


def test_tilt_shears_voxels_and_uneven_steps_give_no_one_size(tmp_path):
    for z in (0, 5, 10, 15):
        tilted = [1, 0, 0, 0, 0.8, -0.6]
        write_dicom(tmp_path / f"{z}.dcm", noise(8, 9), z=z, ImageOrientationPatient=tilted)
    assert read_image(tmp_path).voxel_size == (pytest.approx(0.5 * 0.25 * 4), "millimeter")
    (tmp_path / "5.dcm").unlink()
    image = read_image(tmp_path)
    assert image.voxel_size is None
    assert image.unsound == "the slice steps are uneven, from 4 to 8 mm"
    assert "mean step" in image.notes[0]
    assert read_image(tmp_path, spacing="z=4").notes == ()


def test_an_export_with_several_series(tmp_path):
    data, study = noise(2, 8, 9), tmp_path / "PA0" / "ST0"
    study.mkdir(parents=True)
    for z in range(2):
        write_dicom(study / f"A{z}", data[z], z=z, SeriesNumber=2, SeriesDescription="Bone")
    write_dicom(study / "B", noise(6, 6), series="1.2.4", SeriesNumber=3)
    write_dicom(study / "C", noise(7, 7), ImageOrientationPatient=[0, 1, 0, 0, 0, -1])
    assert "3 images; choose with --image: 0: series 2 Bone (2×8×9); 1:" in refusal(tmp_path)
    check(tmp_path, data, "ZYX", image=0)


@pytest.mark.parametrize(("keyword", "axis"), [("InstanceNumber", "T"), ("EchoTime", "C")])
def test_repeated_positions_are_times_or_echoes(tmp_path, keyword, axis):
    data = noise(2, 3, 8, 9)
    for repeat, z in np.ndindex(2, 3):
        write_dicom(tmp_path / f"{z}_{-repeat}", data[repeat, z], z=z, **{keyword: repeat + 1})
    check(tmp_path, data, axis + "ZYX")
    (tmp_path / "1_0").unlink()
    assert "more slices at some positions" in refusal(tmp_path)


def test_enhanced_multiframe(tmp_path):
    def item(**attributes):
        dataset = pydicom.Dataset()
        dataset.update(attributes)
        return dataset

    data = noise(3, 8, 9)
    frames = [
        item(PlanePositionSequence=[item(ImagePositionPatient=[0, 0, -2 * z])]) for z in range(3)
    ]
    shared = item(PixelValueTransformationSequence=[item(RescaleSlope=0.5, RescaleIntercept=0)])
    groups = {
        "PerFrameFunctionalGroupsSequence": frames,
        "SharedFunctionalGroupsSequence": [shared],
    }
    write_dicom(tmp_path / "a.dcm", data, **groups)
    assert check(tmp_path / "a.dcm", data[::-1] * np.float32(0.5), "ZYX").spacing["Z"] == 2


@pytest.mark.parametrize(
    ("syntax", "encode"),
    [
        (pydicom.uid.JPEGLSLossless, imagecodecs.jpegls_encode),
        (
            pydicom.uid.JPEGLosslessSV1,
            lambda data: imagecodecs.jpeg8_encode(data, lossless=True, bitspersample=16),
        ),
    ],
)
def test_lossless_jpeg_needs_no_further_package(tmp_path, syntax, encode):
    data = noise(16, 18, dtype=np.int16) - 60
    dataset = dicom_slice(data)
    dataset.PixelData = pydicom.encaps.encapsulate([encode(data.view(np.uint16))])
    dataset.file_meta.TransferSyntaxUID = syntax
    dataset.save_as(tmp_path / "a.dcm", enforce_file_format=True)
    check(tmp_path / "a.dcm", data, "YX")


def test_monochrome1_is_inverted(tmp_path):
    data = noise(8, 9)
    write_dicom(tmp_path / "a.dcm", data, photometric="MONOCHROME1", bits=12)
    check(tmp_path / "a.dcm", 4095 - data, "YX")


def test_a_bad_slice_is_named_not_skipped(tmp_path):
    for z in range(3):
        write_dicom(tmp_path / f"IM{z}", noise(8, 9 + z // 2), z=z)
    assert "IM2 is 8×10" in refusal(tmp_path)
    content = (tmp_path / "IM2").read_bytes()
    for length in (0, 100, 140, 200, 400, len(content) - 10):
        (tmp_path / "IM2").write_bytes(content[:length])
        assert "IM2" in refusal(tmp_path)


def csa_header(**entries):
    """Siemens's own header, with a list of numbers for each name."""
    content = struct.pack("<4s4xII", b"SV10", len(entries), 77)
    for name, values in entries.items():
        content += struct.pack("<64si4s3i", name.encode(), len(values), b"FD", 4, len(values), 77)
        for value in values:
            content += struct.pack("<4i8s", 8, 8, 77, 8, str(value).encode())
    return content


@pytest.mark.parametrize("direction", [1, -1])
def test_mosaics_are_volumes(tmp_path, direction):
    data = noise(2, 7, 8, 10)
    for time, volume in enumerate(data):
        tiles = np.pad(volume, ((0, 2), (0, 0), (0, 0))).reshape(3, 3, 8, 10)
        kind = {"ImageType": ["ORIGINAL", "PRIMARY", "M", "MOSAIC"], "SpacingBetweenSlices": 3}
        file = dicom_slice(tiles.swapaxes(1, 2).reshape(24, 30), InstanceNumber=time + 1, **kind)
        file.save_as(tmp_path / f"{time}.dcm", enforce_file_format=True)
        assert "does not say how many slices" in refusal(tmp_path / f"{time}.dcm")
        csa = csa_header(NumberOfImagesInMosaic=[7], SliceNormalVector=[0, 0, direction])
        file.private_block(0x29, "SIEMENS CSA HEADER", create=True).add_new(0x10, "OB", csa)
        file.save_as(tmp_path / f"{time}.dcm", enforce_file_format=True)
    image = check(tmp_path, data[:, ::direction], "TZYX")
    assert image.voxel_size == (pytest.approx(0.375), "millimeter")
    np.testing.assert_allclose(image.affine[:3, 3], [-12.5, -24, min(18 * direction, 0)])


@pytest.mark.parametrize("maker", ["Siemens", "Philips", "GE", "enhanced"])
def test_magnitude_and_phase_are_two_images(tmp_path, maker):
    data = noise(2, 3, 8, 9)
    for part, z in np.ndindex(2, 3):
        words = {"Siemens": ["MP"[part], "ND"], "Philips": [f"{'MP'[part]}_FFE", "MP"[part], "FFE"]}
        kind = ["ORIGINAL", "PRIMARY", *words.get(maker, ["OTHER"])]
        file = dicom_slice(data[part, z], z=z, ImageType=kind)
        if maker == "GE":
            file.private_block(0x43, "GEMS_PARM_01", create=True).add_new(0x2F, "SS", part)
        if maker == "enhanced":
            file.ComplexImageComponent = ("MAGNITUDE", "PHASE")[part]
        file.save_as(tmp_path / f"{part}{z}.dcm", enforce_file_format=True)
    assert "phase (3×8×9)" in refusal(tmp_path)
    check(tmp_path, data[0], "ZYX", image=0)
    check(tmp_path, data[1], "ZYX", image="phase")


@pytest.mark.parametrize("spacing", [[0, 0], [0.5, 0], None])
def test_one_slice_without_a_pixel_size_gives_no_volumes(tmp_path, spacing):
    for z in range(3):
        write_dicom(tmp_path / f"{z}.dcm", noise(8, 9), z=z, PixelSpacing=[1, 1] if z else spacing)
    assert read_image(tmp_path).no_volumes == "its PixelSpacing is missing or zero"
    assert read_image(tmp_path, spacing="2mm").voxel_size == (8, "millimeter")
