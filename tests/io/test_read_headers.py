"""NRRD and MetaImage against ITK, and the headers that people write by hand."""

import numpy as np
import pytest
import SimpleITK

from gpums.io.read import read_image
from tests.io.read_support import check, noise, refusal


@pytest.mark.parametrize("name", ["a.nrrd", "a.nhdr", "a.mha", "a.mhd"])
@pytest.mark.parametrize("compressed", [False, True])
@pytest.mark.parametrize(("dtype", "axes"), [("i2", "ZYX"), ("f4", "ZYXC"), ("u4", "YX")])
def test_what_itk_writes(tmp_path, name, compressed, dtype, axes):
    data = noise(*({"Z": 5, "Y": 8, "X": 9, "C": 2}[axis] for axis in axes), dtype=dtype)
    written = SimpleITK.GetImageFromArray(data, "C" in axes)
    count = written.GetDimension()
    written.SetSpacing([0.5, 0.25, 2][:count])
    written.SetOrigin([1, -2, 3][:count])
    written.SetDirection(np.array([[0, 1, 0], [-1, 0, 0], [0, 0, 1.0]])[:count, :count].ravel())
    SimpleITK.WriteImage(written, str(tmp_path / name), compressed)
    image = check(tmp_path / name, data, axes)
    assert image.voxel_size == (pytest.approx(np.prod(written.GetSpacing())), "millimeter")
    place = (image.affine @ [4, 3, 2 * (count == 3), 1] * [-1, -1, 1, 1])[:count]
    np.testing.assert_allclose(place, written.TransformIndexToPhysicalPoint([4, 3, 2][:count]))


HEADERS = {
    ".nhdr": "NRRD0004\ntype: ushort\ndimension: 3\nsizes: 9 8 5\nspacings: 0.5 0.5 2\n"
    'units: "µm" "µm" "µm"\nendian: little\nencoding: raw\ndata file: a.vol\n',
    ".mhd": "NDims = 3\nDimSize = 9 8 5\nElementSpacing = 0,0005 0,0005 2e-3\n"
    "ElementType = MET_USHORT\nElementDataFile = C:\\scans\\a.vol\n",
    ".vgi": "{volume1}\n[representation]\nsize = 9 8 5\ndatatype = unsigned integer\n"
    "bitsperelement = 16\n[file1]\nSkipHeader = 0\nFileFormat = raw\nName = old name.vol\n"
    "{volumeprimitive1}\n[geometry]\nresolution = 0.0005 0.0005 0.002\nunit = mm\n",
}


@pytest.mark.parametrize("suffix", HEADERS)
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_a_header_beside_raw_voxels(tmp_path, suffix, newline):
    data, header = noise(5, 8, 9), tmp_path / f"a{suffix}"
    data.tofile(tmp_path / "a.vol")
    header.write_text(HEADERS[suffix], "utf-8", newline=newline)
    for path in (header, tmp_path / "a.vol"):
        size, unit = check(path, data, "ZYX").voxel_size
        assert size * {"micrometer": 1, "millimeter": 1e9}[unit] == pytest.approx(0.5)
    assert len(read_image(header).files) == 2
    for wrong in ("9 8 4", "9 8 6", "9 8"):
        header.write_text(HEADERS[suffix].replace("9 8 5", wrong), "utf-8")
        assert f"a{suffix}" in refusal(header) or "a.vol" in refusal(header)
