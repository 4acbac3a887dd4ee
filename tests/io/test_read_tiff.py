import struct

import matplotlib
import numpy as np
import PIL.Image
import pytest
import skimage.data
import tifffile
from hypothesis import given, settings
from hypothesis import strategies as st

from gpums.io.read import read_image
from tests.io.read_support import check, noise, refusal


@pytest.fixture
def path(tmp_path):
    return tmp_path / "a.tif"


@settings(max_examples=60)
@given(
    lead=st.sampled_from(["", "Z", "TZ", "ZC"]),
    height=st.integers(2, 50),
    width=st.integers(5, 50),
    dtype=st.sampled_from(["u1", "i2", "u4", "i8", "f2", "f4"]),
    byteorder=st.sampled_from("<>"),
    colour=st.sampled_from([None, "contig", "separate"]),
    compression=st.sampled_from([None, "zlib", "lzw", "zstd"]),
    cut=st.sampled_from([{}, {"rowsperstrip": 3}, {"tile": (16, 32)}]),
    bigtiff=st.booleans(),
)
def test_any_layout_reads_back(tmp_path_factory, lead, height, width, dtype, colour, cut, **kind):
    axes = lead + {None: "YX", "contig": "YXS", "separate": "SYX"}[colour]
    sizes = {"T": 2, "C": 2, "Z": 4, "Y": height, "X": width, "S": 3}
    data = noise(*[sizes[axis] for axis in axes], dtype=dtype)
    path = tmp_path_factory.mktemp("tiff") / "a.tif"
    photometric = "rgb" if colour else "minisblack"
    kind |= cut | {"photometric": photometric, "planarconfig": colour}
    tifffile.imwrite(path, data, metadata={"axes": axes}, **kind)
    check(path, data, axes)


def test_blocks_follow_the_tiles(path, monkeypatch):
    tifffile.imwrite(path, noise(200, 300), tile=(32, 48), compression="zlib")
    monkeypatch.setattr("gpums.io.readers.source.BLOCK_BYTES", 64 * 96 * 2)
    assert read_image(path, lazy=True).data.chunksize == (64, 96)


def test_one_uncompressed_strip_is_read_in_parts(path, monkeypatch):
    tifffile.imwrite(path, noise(200, 300), rowsperstrip=200)
    monkeypatch.setattr("gpums.io.readers.source.BLOCK_BYTES", 16 * 300 * 2)
    assert read_image(path, lazy=True).data.chunksize == (16, 300)


def test_sparse_tiles_are_blank(path):
    tile = noise(16, 16)
    tifffile.imwrite(path, iter([tile, None]), shape=(16, 32), dtype=tile.dtype, tile=(16, 16))
    check(path, np.hstack([tile, 0 * tile]), "YX")


def test_jpeg_tiles_come_as_rgb(path):
    tifffile.imwrite(path, skimage.data.astronaut()[:70, :90], compression="jpeg", tile=(32, 32))
    check(path, tifffile.imread(path), "YXS")


@pytest.mark.parametrize("truncate", [False, True], ids=["ordinary", "as past 4 GB"])
def test_imagej_hyperstack(path, truncate):
    data = noise(2, 3, 2, 8, 9)
    header = {"axes": "TZCYX", "unit": "\\u00B5m", "spacing": 2, "finterval": 30, "xorigin": 4}
    options = {"imagej": True, "resolution": (4, 2), "byteorder": ">", "truncate": truncate}
    tifffile.imwrite(path, data, metadata=header, **options)
    image = check(path, data, "TZCYX")
    assert image.spacing == {"T": 30, "Z": 2, "Y": 0.5, "X": 0.25}
    assert image.origin == {"X": -1}
    assert image.units["T"] == "second"
    assert image.voxel_size == (0.25, "micrometer")


def test_imagej_signed_data(path):
    data = noise(8, 9, dtype=np.int16) - 60
    stored = (data.astype(int) + 32768).astype(np.uint16)
    tifffile.imwrite(path, stored, imagej=True, metadata={"cf": 0, "c0": -32768, "c1": 1})
    check(path, data, "YX")


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"resolution": (300, 300), "resolutionunit": "inch"}, "print resolution (300 dpi)"),
        ({"resolution": (37.8, 37.8), "resolutionunit": "centimeter"}, "print resolution (96"),
        ({"imagej": True, "resolution": (100, 100), "metadata": {"unit": "inch"}}, "print"),
        ({"ome": True, "metadata": {"PhysicalSizeX": 352.778, "PhysicalSizeY": 352.778}}, "print"),
        ({"resolution": (2e4, 2e4), "resolutionunit": "centimeter"}, "no Z step"),
        ({"imagej": True, "resolution": (2, 2), "metadata": {"unit": "pixel"}}, "no voxel size"),
    ],
)
def test_unsound_calibration_gives_no_volumes(path, options, reason):
    header = {"axes": "ZYX"} | options.get("metadata", {})
    tifffile.imwrite(path, noise(5, 8, 9), **(options | {"metadata": header}))
    image = read_image(path)
    assert image.voxel_size is None
    assert reason in image.unsound


def test_a_microscope_resolution_tag_is_a_pixel_size(path):
    tifffile.imwrite(path, noise(8, 9), resolution=(20000, 20000), resolutionunit="centimeter")
    assert read_image(path).voxel_size == (pytest.approx(25e-10), "centimeter")


def test_ome_images_are_listed_and_keep_their_own_metadata(path):
    first, second = noise(5, 8, 9), noise(2, 5, 16, 18, seed=1)
    steps = {"PhysicalSizeX": 0.5, "PhysicalSizeY": 0.5, "PhysicalSizeZ": 300}
    channels = {"Channel": {"Name": ["DAPI", "GFP"]}, "PhysicalSizeZUnit": "nm"}
    with tifffile.TiffWriter(path, ome=True) as file:
        file.write(first, metadata={"axes": "ZYX", "Name": "left"})
        file.write(second, subifds=1, metadata={"axes": "CZYX", "Name": "right"} | steps | channels)
        file.write(second[..., ::2, ::2], subfiletype=1)
    assert "--image: 0: left (5×8×9); 1: right (2×5×16×18)" in refusal(path)
    assert "no single image '2'" in refusal(path, image=2)
    assert check(path, first, "ZYX", image=0).spacing == {}
    image = check(path, second, "CZYX", image="right")
    assert image.voxel_size == (pytest.approx(0.075), "micrometer")
    np.testing.assert_array_equal(image.select_channel("GFP").data, second[1])


def write_ome_set(folder, data):
    names = [f"part{z}.ome.tif" for z in range(len(data))]
    planes = "".join(
        f'<TiffData FirstZ="{z}" IFD="0"><UUID FileName="{name}">urn:uuid:{z}</UUID></TiffData>'
        for z, name in enumerate(names)
    )
    image = (
        '<Image ID="Image:0"><Pixels ID="Pixels:0" DimensionOrder="XYZCT" Type="uint16" SizeT="1" '
        f'SizeC="1" SizeZ="{len(data)}" SizeY="8" SizeX="9">{planes}</Pixels></Image>'
    )
    for z, name in enumerate(names):
        body = image if z == 0 else f'<BinaryOnly MetadataFile="{names[0]}" UUID="urn:uuid:0"/>'
        space = "http://www.openmicroscopy.org/Schemas/OME/2016-06"
        xml = f'<?xml version="1.0"?><OME xmlns="{space}" UUID="urn:uuid:{z}">{body}</OME>'
        options = {"compression": "zlib" if z == 1 else None, "byteorder": "<>"[z // 2]}
        tifffile.imwrite(folder / name, data[z], description=xml, metadata=None, **options)
    return [folder / name for name in names]


def test_ome_set_opens_from_any_file_and_needs_them_all(tmp_path):
    data = noise(3, 8, 9)
    files = write_ome_set(tmp_path, data)
    for name in (*files, tmp_path):
        assert check(name, data, "ZYX").files == tuple(map(str, files))
    files[2].unlink()
    assert "it has 2 of 3 planes" in refusal(files[0])
    files[0].unlink()
    assert "part0.ome.tif is missing" in refusal(files[1])


@pytest.mark.parametrize("count", [3, 4])
def test_three_or_four_slices_are_not_colour(path, count):
    data = noise(count, 8, 9, dtype=np.uint8)
    tifffile.imwrite(path, data, photometric="rgb", planarconfig="separate")  # as imwrite guesses
    assert "not read as colour" in check(path, data, "ZYX").notes[0]
    check(path, data, "SYX", axes="SYX")


def test_many_channels_without_names_may_be_slices(path):
    tifffile.imwrite(path, noise(12, 8, 9), imagej=True)
    assert "--axes ZYX" in check(path, noise(12, 8, 9), "CYX").notes[0]
    assert read_image(path, axes="ZYX").notes == ()


def test_alpha_is_not_a_channel(path):
    data = noise(8, 9, 4, dtype=np.uint8)
    tifffile.imwrite(path, data, photometric="rgb")
    check(path, data[..., :3], "YXS")
    tifffile.imwrite(path, data[..., :2], photometric="minisblack", extrasamples=["unassalpha"])
    check(path, data[..., 0], "YX")
    tifffile.imwrite(path, data, photometric="minisblack", planarconfig="contig")
    check(path, data, "YXC")


def test_pages_saved_one_by_one_are_one_stack(path):
    data = noise(5, 8, 9)
    for plane in data:
        tifffile.imwrite(path, plane, append=True)
    check(path, data, "ZYX")
    with tifffile.TiffWriter(path) as file:
        for z, plane in enumerate(data):
            file.write(plane, metadata=None, compression="lzw" if z % 2 else None)
    check(path, data, "ZYX")


def test_a_thumbnail_is_passed_over_and_another_image_is_not(path):
    data = noise(40, 50)
    for flag in (1, 0):
        with tifffile.TiffWriter(path) as file:
            file.write(noise(7, 7, 3, dtype=np.uint8), subfiletype=flag, metadata=None)
            file.write(data, metadata=None)
        check(path, data, "YX", image=None if flag else 1)
    assert "holds 2 images" in refusal(path)


def test_a_page_copied_with_its_stacks_description(path):
    data = noise(8, 9)
    PIL.Image.fromarray(data).save(path, description="ImageJ=1.53\nimages=50\nslices=50\n")
    check(path, data, "YX")


@pytest.mark.parametrize("bits", [1, 3, 8, 12, 16])
def test_min_is_white(path, bits):
    top = 2**bits - 1
    data = np.linspace(0, top, 72).round().reshape(8, 9).astype(np.min_scalar_type(top))
    try:
        tifffile.imwrite(path, data, photometric="miniswhite", bitspersample=bits)
    except NotImplementedError:
        pytest.skip("this imagecodecs reads packed integers, but cannot write them")
    check(path, data == 0 if bits == 1 else top - data, "YX")


def ramp(name, length=256):
    return matplotlib.colormaps[name](np.linspace(0, 1, length), bytes=True)[:, :3]


@pytest.mark.parametrize(
    "table",
    [
        ramp("viridis"),
        ramp("jet", 128),
        ramp("tab10"),
        np.linspace([0] * 3, [255] * 3, 120).round(),
        np.linspace([-200] * 3, [500] * 3, 256).clip(0, 255),
    ],
    ids=["smooth", "short", "bands", "stretched grey", "contrast window"],
)
def test_indices_are_the_data_under_a_display_table(path, table):
    data = noise(8, 9, dtype=np.uint8)
    colormap = np.pad(table, ((0, 256 - len(table)), (0, 0))).T.astype(np.uint16) * 257
    tifffile.imwrite(path, data, colormap=colormap)
    check(path, data, "YX")


@pytest.mark.parametrize("suffix", ["tif", "png", "gif", "bmp"])
def test_a_palette_of_true_colours_is_looked_up(tmp_path, suffix):
    photo = PIL.Image.fromarray(skimage.data.astronaut()[::8, ::8])
    for picture in (photo.quantize(200), photo.quantize(5), photo.convert("P")):
        picture.save(tmp_path / f"a.{suffix}")
        check(tmp_path / f"a.{suffix}", np.asarray(picture.convert("RGB")), "YXS")


@pytest.mark.parametrize(
    ("dtype", "text", "padding"),
    [("i2", "-9999", -9999), ("u1", "0", 0), ("u1", "-9999", None), ("f4", "nan", None)],
)
def test_no_data_value_is_padding(path, dtype, text, padding):
    tifffile.imwrite(path, noise(8, 9, dtype=dtype), extratags=[(42113, "s", 0, text)])
    assert read_image(path).padding == padding


def test_cmyk_is_refused(path):
    tifffile.imwrite(path, noise(8, 9, 4, dtype=np.uint8), photometric="separated")
    assert "CMYK" in refusal(path)


@pytest.mark.parametrize("options", [{}, {"compression": "zlib"}, {"tile": (16, 16)}])
def test_an_absurd_size_is_refused_before_reading(path, options):
    tifffile.imwrite(path, noise(16, 16), metadata=None, **options)
    with tifffile.TiffFile(path) as file:
        tags = file.pages.first.tags
        places = [tags[code].valueoffset for code in (256, 257, 278) if code in tags]
    content = bytearray(path.read_bytes())
    for place in places:
        struct.pack_into("<I", content, place, 2_000_000)
    path.write_bytes(content)
    assert "a.tif is truncated or its header is wrong" in refusal(path, lazy=True)


@pytest.mark.parametrize("size", [42.3, 25400 / 600, 25400 / 300])
@pytest.mark.parametrize("axes", ["ZYX", "YX"])
def test_a_size_in_ome_xml_is_no_print_resolution(path, size, axes):
    sizes = {f"PhysicalSize{axis}": size for axis in axes}
    tifffile.imwrite(
        path, noise(*(5, 8, 9)[-len(axes) :]), ome=True, metadata={"axes": axes} | sizes
    )
    assert read_image(path).voxel_size == (pytest.approx(size ** len(axes)), "micrometer")


def test_imagej_leaves_out_a_z_step_of_1(path):
    header = {"axes": "ZYX", "unit": "um"}
    tifffile.imwrite(path, noise(5, 8, 9), imagej=True, resolution=(2, 2), metadata=header)
    assert read_image(path).voxel_size == (0.25, "micrometer")
    assert read_image(path, spacing="z=3").notes == ()


@pytest.mark.parametrize(
    ("header", "function"),
    [
        ({"cf": 0, "c0": -1000, "c1": 0.5}, lambda x: x / 2 - 1000),
        ({"cf": 0, "c0": 255, "c1": -1}, lambda x: 255 - x),
        ({"cf": 1, "c0": 1, "c1": 2, "c2": 3}, lambda x: 1 + 2 * x + 3 * x**2),
        ({"cf": 4, "c0": 2, "c1": 0.01}, lambda x: 2 * np.exp(x / 100)),
        ({"cf": 21}, lambda x: np.log10(255 / x)),
    ],
)
def test_imagej_values_are_calibrated(path, header, function):
    data = noise(8, 9, dtype=np.uint8)
    tifffile.imwrite(path, data, imagej=True, metadata=header | {"vunit": "HU"})
    np.testing.assert_allclose(read_image(path).data, function(data.astype(float)), 1e-6)


@pytest.mark.parametrize("planar", [False, True])
@pytest.mark.parametrize("slices", [1, 5])
def test_an_imagej_composite_has_channels_however_it_is_stored(path, planar, slices):
    data = noise(slices, *((3, 8, 9) if planar else (8, 9, 3)))
    header = f"ImageJ=1.54f\nimages={3 * slices}\nchannels=3\nslices={slices}\nmode=composite\n"
    layout = {"photometric": "rgb", "planarconfig": 1 + planar}
    tifffile.imwrite(path, data, description=header, metadata=None, **layout)
    check(path, data.squeeze(), "Z" * (slices > 1) + ("CYX" if planar else "YXC"))
