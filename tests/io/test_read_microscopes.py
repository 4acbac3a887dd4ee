"""CZI, ND2 and LIF against their libraries' own reading, and electron microscopes' TIFFs."""

import math
import struct

import liffile
import nd2
import numpy as np
import pytest
import tifffile
from numpy.testing import assert_array_equal
from pylibCZIrw import czi

import gpums
from gpums import GpumsWarning
from gpums.io.read import read_image
from tests.io.read_support import check, noise, refusal, two_phases


def write_czi(path, tiles, **options):
    """`tiles` lists each one's pixels, its (X, Y) corner, its plane and its scene."""
    with czi.create_czi(str(path), exist_ok=True, **options) as file:
        for pixels, corner, plane, scene in tiles:
            file.write(pixels, corner, plane, scene=scene)
        steps = {"scale_x": 2e-7, "scale_y": 2e-7, "scale_z": 1e-6}
        file.write_metadata(channel_names={0: "DAPI", 1: "GFP"}, **steps)


def planes_of(data):
    places = np.ndindex(data.shape[:3])
    return [(data[at], (0, 0), dict(zip("TCZ", at, strict=True)), 0) for at in places]


@pytest.mark.parametrize("compression", [None, "zstd1:ExplicitLevel=2"])
@pytest.mark.parametrize("dtype", ["u1", "u2", "f4"])
def test_czi(tmp_path, compression, dtype):
    data = noise(2, 2, 3, 20, 24, dtype=dtype)
    write_czi(tmp_path / "a.czi", planes_of(data), compression_options=compression)
    image = check(tmp_path / "a.czi", data, "TCZYX")
    assert image.voxel_size == (pytest.approx(0.04), "micrometer")
    assert image.channel_names == ("DAPI", "GFP")
    write_czi(tmp_path / "a.czi", planes_of(data)[:-1])
    assert "lacks the plane" in refusal(tmp_path / "a.czi")


def test_czi_scenes_are_images_and_colours_come_as_rgb(tmp_path):
    data = noise(2, 20, 24, 3, dtype="u1")
    write_czi(tmp_path / "a.czi", [(data[n], (-100 + 10 * n, 7), {}, n) for n in (0, 1)])
    assert "0: scene 0 (20×24×3); 1: scene 1" in refusal(tmp_path / "a.czi")
    check(tmp_path / "a.czi", data[1, ..., ::-1], "YXS", image=1)


def test_czi_tiles_are_stitched_and_their_gaps_are_no_data(tmp_path):
    corners = [(0, 0), (40, 2), (3, 44)]
    write_czi(tmp_path / "a.czi", [(two_phases()[0][n], corners[n], {}, 0) for n in range(3)])
    with czi.open_czi(str(tmp_path / "a.czi")) as file:
        assert check(tmp_path / "a.czi", file.read()[..., 0], "YX").padding == 0


def nd2_entries(fields):
    """Nikon's binary form of nested names and values."""
    content = b""
    for name, value in fields.items():
        kind = {bool: 1, int: 2, float: 6, str: 8, dict: 11}[type(value)]
        head = bytes([kind, len(name) + 1]) + f"{name}\0".encode("utf-16-le")
        if kind == 11:
            inner = nd2_entries(value)
            body = struct.pack("<IQ", len(value), len(head) + 12 + len(inner)) + inner
            body += bytes(8 * len(value))
        elif kind == 8:
            body = f"{value}\0".encode("utf-16-le")
        else:
            body = struct.pack({1: "<?", 2: "<i", 6: "<d"}[kind], value)
        content += head + body
    return content


def write_nd2(path, data, frames_lost=0):
    """`data` has the axes T, position, Z, Y, X and C."""
    times, positions, depth, height, width, channels = data.shape
    loops = {
        1: {"uiCount": times, "dStart": 0.0, "dPeriod": 100.0, "dDuration": 0.0},
        2: {"Points": {f"i{n}": {"dPosX": 1.0 * n} for n in range(positions)}},
        4: {"uiCount": depth, "dZStep": 2.0},
    }
    nested = {}
    for kind in (4, 2, 1):
        loop = {"eType": kind, "uLoopPars": loops[kind]} | nested
        nested = {"ppNextLevelEx": {"i0": loop}}
    frames = data.reshape(-1, height, width, channels)[: -frames_lost or None]
    attributes = {"uiWidth": width, "uiHeight": height, "uiWidthBytes": frames[0, 0].nbytes}
    attributes |= {"uiComp": channels, "uiSequenceCount": len(frames)}
    attributes |= {"uiBpcInMemory": 16, "uiBpcSignificant": 12}
    planes = {
        f"a{n}": {
            "sDescription": f"dye {n}",
            "pFluorescentProbe": {"m_sName": ""},
            "pFilterPath": {"m_pFilter": {"i0": {"m_sName": ""}}},
        }
        for n in range(channels)
    }
    picture = {"bCalibrated": True, "dCalibration": 0.5}
    picture["sPicturePlanes"] = {"uiCount": channels, "sPlaneNew": planes}
    chunks = {
        "ImageAttributesLV!": nd2_entries({"SLxImageAttributes": attributes}),
        "ImageMetadataLV!": nd2_entries({"SLxExperiment": loop}),
        "ImageMetadataSeqLV|0!": nd2_entries({"SLxPictureMetadata": picture}),
    } | {f"ImageDataSeq|{n}!": bytes(8) + frame.tobytes() for n, frame in enumerate(frames)}

    def chunk(name, content, room=32):
        head = struct.pack("<IIQ", 0x0ABECEDA, room, len(content))
        return head + name.encode().ljust(room, b"\0") + content

    content, index = chunk("ND2 FILE SIGNATURE CHUNK NAME01!", b"Ver3.0".ljust(64, b"\0")), b""
    for name, body in chunks.items():
        index += name.encode() + struct.pack("<QQ", len(content), len(body))
        content += chunk(name, body, 4072)
    index += b"ND2 CHUNK MAP SIGNATURE 0000001!" + struct.pack("<Q", len(content))
    path.write_bytes(content + chunk("ND2 FILEMAP SIGNATURE NAME 0001!", index))


@pytest.mark.parametrize(("channels", "axes"), [(1, "TZYX"), (2, "TZCYX")])
def test_nd2(tmp_path, channels, axes):
    data, path = noise(2, 2, 3, 20, 24, channels), tmp_path / "a.nd2"
    write_nd2(path, data)
    assert_array_equal(nd2.imread(path), np.moveaxis(data, -1, 3).squeeze())
    assert "1: position 1" in refusal(path)
    image = check(path, nd2.imread(path)[:, 1], axes, image=1)
    assert image.voxel_size == (0.5, "micrometer")
    assert image.channel_names == (("dye 0", "dye 1") if channels > 1 else ())
    write_nd2(path, data, frames_lost=2)
    assert "it has 10 of 12 frames" in refusal(path, image=0)


def write_lif(path, series):
    """`series` has, by name, an array and a letter for each axis. M counts tiles."""
    elements, blocks = "", b""
    for name, (data, axes) in series.items():
        stored = np.pad(data, [(0, "S" in axes and axis == "X") for axis in axes] * np.array(1))
        steps, sizes = (dict(zip(axes, n, strict=True)) for n in (stored.strides, data.shape))
        along = "S" if "S" in axes else "C"
        channels = "".join(
            f'<ChannelDescription DataType="0" ChannelTag="{3 - n if along == "S" else 0}" '
            f'Resolution="{8 * data.itemsize}" NameOfMeasuredQuantity="" Min="0" Max="1" Unit="" '
            f'LUTName="" IsLUTInverted="0" BytesInc="{n * steps.get(along, 0)}" BitInc="0"/>'
            for n in range(sizes.get(along, 1))
        )
        dimensions = "".join(
            f'<DimensionDescription DimID="{number}" NumberOfElements="{sizes[axis]}" Origin="0" '
            f'Length="{(sizes[axis] - 1) * step}" Unit="m" BytesInc="{steps[axis]}" BitInc="0"/>'
            for number, axis, step in zip(
                (1, 2, 3, 10), "XYZM", (5e-7, 5e-7, -2e-6, 1), strict=True
            )
            if axis in axes
        )
        elements += (
            f'<Element Name="{name}"><Data><Image><ImageDescription><Channels>{channels}</Channels>'
            f"<Dimensions>{dimensions}</Dimensions></ImageDescription></Image></Data>"
            f'<Memory Size="{stored.nbytes}" MemoryBlockID="{name}"/></Element>'
        )
        blocks += struct.pack("<IIBQBI", 0x70, 0, 0x2A, stored.nbytes, 0x2A, len(name))
        blocks += name.encode("utf-16-le") + stored.tobytes()
    xml = f'<Head Version="2"><Element Name="a"><Children>{elements}</Children></Element></Head>'
    head = struct.pack("<IIBI", 0x70, 2 * len(xml) + 5, 0x2A, len(xml))
    path.write_bytes(head + xml.encode("utf-16-le") + blocks)


def test_lif(tmp_path):
    stack, tiles, photo = noise(3, 2, 20, 24), noise(2, 20, 24), noise(20, 23, 3, dtype="u1")
    path = tmp_path / "a.lif"
    write_lif(path, {"Stack": (stack, "ZCYX"), "Map": (tiles, "MYX"), "Photo": (photo, "YXS")})
    assert "0: Stack (3×2×20×24); 1: Map tile 0 (20×24); 2: Map tile 1" in refusal(path)
    assert_array_equal(liffile.imread(path, 0), stack)
    assert check(path, stack, "ZCYX", image="Stack").voxel_size == (0.5, "micrometer")
    check(path, tiles[1], "YX", image=2)
    check(path, photo[..., ::-1], "YXS", image="Photo")


@pytest.mark.parametrize("tail", [b"", b"\0"])
@pytest.mark.parametrize("suffix", [".czi", ".nd2", ".lif"])
def test_half_a_file_is_refused(tmp_path, suffix, tail):
    data, path = two_phases()[0], tmp_path / f"a{suffix}"
    {
        ".czi": lambda: write_czi(path, planes_of(data[None, None])),
        ".nd2": lambda: write_nd2(path, data[None, None, ..., None]),
        ".lif": lambda: write_lif(path, {"Stack": (data, "ZYX")}),
    }[suffix]()
    check(path, data, "ZYX")
    content = path.read_bytes()
    path.write_bytes(content[: len(content) // 2] + tail * math.ceil(len(content) / 2))
    assert path.name in refusal(path)


FEI = "[Scan]\r\nPixelWidth=5e-007\r\nPixelHeight=5e-007\r\n[Image]\r\nResolutionX=128\r\n"
SEM_TAGS = {
    "FEI": (34682, "s", 0, FEI + "ResolutionY=100\r\n"),
    "FEI, by the bar": (34682, "s", 0, FEI + "[PrivateFei]\r\nDatabarHeight=20\r\n"),
    "Zeiss": (34118, "s", 0, "0\r\nAP_IMAGE_PIXEL_SIZE\r\nImage Pixel Size = 500.0 nm\r\n"),
    "Zeiss, for the screen": (34118, "s", 0, "0\r\nAP_PIXEL_SIZE\r\nPixel Size = 62.5 nm\r\n"),
    "Tescan": (50431, 7, None, b"PixelSizeX=500.0e-9\nPixelSizeY=500.0e-9\nImageStripSize=20\n"),
}


@pytest.mark.parametrize("maker", SEM_TAGS)
@pytest.mark.parametrize("saved", ["grey", "as RGB", "as slices"])
def test_a_data_bar_is_not_sample(tmp_path, maker, saved):
    data, truth = two_phases((120, 128))
    data[100:] = truth[100:] = 0
    data[106:114, 10:90:3] = 65535
    for name in ("1.tif", "2.tif")[: 1 + (saved == "as slices")]:
        pixels = np.dstack([data] * 3) if saved == "as RGB" else data
        tifffile.imwrite(tmp_path / name, pixels, metadata=None, extratags=[SEM_TAGS[maker]])
    inside = np.indices(truth.shape)[1] < 120
    with pytest.warns(GpumsWarning, match="last 20 rows are the microscope's data bar"):
        result = gpums.segment(tmp_path, mask=inside)
    assert (result.labels == truth * inside).all()
    assert read_image(tmp_path).spacing == {"Y": 0.5, "X": 0.5}
    assert (
        gpums.measure(result, 2, spacing="1um").table()["voxels"].sum()
        == (result.labels == 2).sum()
    )
