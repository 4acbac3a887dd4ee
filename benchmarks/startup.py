"""Small files, timed as whole processes."""

import compileall
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import imageio.v3 as iio
from skimage import data

import gpums as package
from benchmarks.harness import Row, seconds

MULTI_OTSU = """
import sys
from pathlib import Path
import numpy as np
from skimage import io
from skimage.filters import threshold_multiotsu

for name in sys.argv[2:]:
    image = io.imread(name)
    labels = np.digitize(image, threshold_multiotsu(image)).astype(np.uint8)
    io.imsave(Path(sys.argv[1], Path(name).name), labels, check_contrast=False)
"""
BATCH = 2000


def python(*words: object) -> None:
    subprocess.run([sys.executable, *map(str, words)], check=True, capture_output=True)


def gpums(*words: object) -> None:
    python("-m", "gpums", *words)


def rows() -> Iterator[Row]:
    compileall.compile_dir(Path(package.__file__).parent, quiet=1)  # as pip does for the peers
    with tempfile.TemporaryDirectory() as name:
        folder, camera = Path(name), data.camera()
        for results in ("ours", "theirs"):
            (folder / results).mkdir()
        ours = partial(gpums, "segment", "--overwrite")
        theirs = partial(python, "-c", MULTI_OTSU, folder / "theirs")
        peer = "scikit-image multi-Otsu script"
        for suffix, target in ((".png", 2), (".tif", None)):
            iio.imwrite(image := folder / f"camera{suffix}", camera)
            yield Row(
                f"512² {suffix}, whole process",
                seconds(partial(ours, image, folder / "ours" / image.name)),
                peer,
                seconds(partial(theirs, image)),
                target,
            )
        help_time, numpy_time = partial(gpums, "--help"), partial(python, "-c", "import numpy")
        yield Row("gpums --help", seconds(help_time, 1), "import numpy", seconds(numpy_time, 1))
        files = [folder / f"{number}.png" for number in range(BATCH)]
        for number, file in enumerate(files):
            top, left = divmod(number * 73 % 256**2, 256)
            iio.imwrite(file, camera[top : top + 256, left : left + 256], compress_level=1)
        script = seconds(partial(theirs, *files))
        for flags in ([], ["--no-context"]):
            batch = seconds(partial(ours, *files, folder / "ours", *flags))
            yield Row(", ".join([f"{BATCH:,} PNG files of 256²", *flags]), batch, peer, script, 4)
