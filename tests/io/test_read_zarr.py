import functools
import http.server
import shutil
import threading

import numpy as np
import pytest
import zarr

from gpums import GpumsError
from gpums.io.read import read_image
from tests.io.read_support import check, noise, refusal

AXES = [{"name": "channel", "type": "channel"}] + [
    {"name": name, "type": "space", "unit": "micrometer"} for name in "zyx"
]


def write_ome(path, data, version="0.5", **options):
    group = zarr.create_group(path, zarr_format=3 if version == "0.5" else 2)
    levels = []
    for level, step in enumerate((1, 2)):
        part = data[..., ::step, ::step]
        group.create_array(f"s{level}", data=part, chunks=(1, 2, 32, 32), **options)
        transforms = [
            {"type": "scale", "scale": [1, 2, 0.25 * step, 0.25 * step]},
            {"type": "translation", "translation": [0, 5, 0, 0]},
        ]
        levels.append({"path": f"s{level}", "coordinateTransformations": transforms})
    overall = [{"type": "scale", "scale": [1, 2, 1, 1]}]
    ome = {
        "multiscales": [{"axes": AXES, "datasets": levels, "coordinateTransformations": overall}],
        "omero": {"channels": [{"label": "DAPI"}, {"label": "GFP"}]},
    }
    group.attrs.update({"ome": ome} if version == "0.5" else ome)


@pytest.fixture
def data():
    return noise(2, 3, 40, 64)


@pytest.mark.parametrize(
    "options", [{"version": "0.4"}, {"version": "0.5"}, {"shards": (1, 4, 64, 64)}]
)
def test_ome_zarr(tmp_path, data, options):
    write_ome(tmp_path / "a", data, **options)
    image = check(tmp_path / "a", data, "CZYX")
    assert (image.spacing, image.origin) == ({"Z": 4, "Y": 0.25, "X": 0.25}, {"Z": 10})
    assert (image.channel_names, image.notes) == (("DAPI", "GFP"), ())


def test_plain_arrays(tmp_path):
    data = noise(2, 8, 9)
    zarr.create_array(tmp_path / "a.zarr", data=data, dimension_names=["c", "y", "x"])
    check(tmp_path / "a.zarr", data, "CYX")
    group = zarr.create_group(tmp_path / "b.zarr", zarr_format=2)
    group.create_array("volumes/raw", data=data)
    check(tmp_path / "b.zarr", data, "ZYX")
    group.create_array("other", data=data[0])
    assert "0: other (8×9); 1: volumes/raw (2×8×9)" in refusal(tmp_path / "b.zarr")


def test_bioformats2raw_layout(tmp_path, data):
    zarr.create_group(tmp_path, zarr_format=2, attributes={"bioformats2raw.layout": 3})
    write_ome(tmp_path / "0", data, "0.4")
    check(tmp_path, data, "CZYX")
    write_ome(tmp_path / "1", data + 1, "0.4")
    assert "--image: 0 (2×3×40×64); 1 (2×3×40×64)" in refusal(tmp_path)
    check(tmp_path, data + 1, "CZYX", image=1)


def test_blank_chunks_may_be_left_out(tmp_path, data):
    data[..., 32:] = 0
    write_ome(tmp_path, data)
    assert "8 of 16 chunks are not stored" in check(tmp_path, data, "CZYX").notes[0]


@pytest.mark.parametrize(
    ("lost", "cause"),
    [("s0", "array 's0' is missing"), ("s0/c", "no chunks"), ("s0/c/1", "pyramid has data")],
)
def test_an_incomplete_store_is_not_a_blank_image(tmp_path, data, lost, cause):
    write_ome(tmp_path, data)
    shutil.rmtree(tmp_path / lost)
    assert "is incomplete" in refusal(tmp_path, lazy=True)
    assert cause in refusal(tmp_path, lazy=True)


def test_a_store_without_metadata(tmp_path):
    (tmp_path / "a.zarr").mkdir()
    assert "a.zarr is not a Zarr store" in refusal(tmp_path / "a.zarr")


def test_a_store_that_a_worker_cannot_see(tmp_path, data):
    write_ome(tmp_path / "a.zarr", data)
    lazy = read_image(tmp_path / "a.zarr", lazy=True).data
    shutil.rmtree(tmp_path / "a.zarr")
    with pytest.raises(GpumsError, match=r"a\.zarr"):
        lazy.compute()


def test_an_absurd_shape(tmp_path):
    array = zarr.create_array(tmp_path, shape=(10**9,) * 3, chunks=(8, 8, 8), dtype="u1")
    array[0, 0, 0] = 1
    assert "past the limit" in refusal(tmp_path)


def test_url(tmp_path, data):
    write_ome(tmp_path / "a.zarr", data)
    np.save(tmp_path / "a.npy", data)
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}"
        try:
            assert check(f"{url}/a.zarr", data, "CZYX").files == (f"{url}/a.zarr",)
            assert "only Zarr can be read from a URL" in refusal(f"{url}/a.npy")
            shutil.rmtree(tmp_path / "a.zarr" / "s0" / "c" / "1")
            assert "is incomplete" in refusal(f"{url}/a.zarr")
        finally:
            server.shutdown()
