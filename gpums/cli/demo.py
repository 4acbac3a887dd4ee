"""`gpums demo`: the main job on a sample image."""

from argparse import Namespace
from pathlib import Path

import imagecodecs
from skimage import data

from gpums.base.errors import GpumsError
from gpums.cli import segment
from gpums.cli.arguments import parse


def run(arguments: Namespace) -> int:
    folder = Path(arguments.folder)
    image, labels, report = (folder / name for name in ("coins.png", "labels.tif", "report.html"))
    sample = bytes(imagecodecs.png_encode(data.coins()))
    repeated = image.is_file() and image.read_bytes() == sample
    if image.exists() and not repeated:
        raise GpumsError(f"{image} exists: name another folder, as in gpums demo FOLDER")
    folder.mkdir(parents=True, exist_ok=True)
    image.write_bytes(sample)
    words = ["segment", str(image), str(labels), "--report", str(report)]
    words += ["--device", arguments.device] * (arguments.device != "auto")
    job = parse(words + ["--overwrite"] * repeated)
    print(f"$ {job.line}")
    code = segment.run(job)
    print(f"Open {report} in a browser to see the result.")
    return code
