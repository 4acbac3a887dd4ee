"""Draw the picture of each page whose example saves PAGE.png: python docs/draw_jobs.py [PAGE...]"""

import contextlib
import re
import sys
import tempfile
from pathlib import Path

from PIL import Image

DOCS = Path(__file__).resolve().parent
WIDTH = 1000


def draw(page: Path) -> None:
    text, name = page.read_text("utf-8"), f"{page.stem}.png"
    if f'"{name}"' not in text:
        return
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        exec("\n".join(re.findall(r"^```python\n(.*?)^```", text, re.S | re.M)), {})
        with Image.open(name) as picture:
            picture.thumbnail((WIDTH, 2 * WIDTH))
            picture.convert("RGB").quantize().save(DOCS / "images" / name, optimize=True)


if __name__ == "__main__":
    for path in [DOCS / f"{stem}.md" for stem in sys.argv[1:]] or sorted(DOCS.glob("*.md")):
        draw(path)
