"""The report: one HTML page that loads nothing and runs nothing."""

import base64
import io
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from html import escape

from matplotlib.colors import to_hex

from gpums.base.arrays import Array
from gpums.base.version import __version__
from gpums.model.model import Model
from gpums.report.figure import Row, compose, picture_rows
from gpums.report.sample import Scene
from gpums.report.style import class_colours

MAX_CHANNELS = 8
MAX_TABLE_ROWS = 1000
_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"
_STYLE = """
body { font: 15px/1.5 system-ui, sans-serif; color: #24292f; background: #f6f8fa; margin: 0 }
main { max-width: 1100px; margin: auto; padding: 24px 16px }
h1 { font-size: 24px; margin: 0 }
h2 { font-size: 17px; margin: 0 0 10px }
h1, h2, li, dd, pre { overflow-wrap: anywhere }
header p, footer, dt, th, .aside { color: #57606a }
header p { margin: 2px 0 0 }
section { background: white; border: 1px solid #d8dee4; border-radius: 8px; margin: 16px 0;
  padding: 16px 20px }
section.notes { background: #fff8dc; border-color: #e3c75f }
ul { margin: 0; padding-left: 20px }
img { display: block; width: 100%; margin-top: 10px }
.table { max-height: 420px; overflow: auto }
table { border-collapse: collapse; width: 100%; font-variant-numeric: tabular-nums }
th { position: sticky; top: 0; background: white; font-weight: 600 }
th, td { padding: 5px 12px; text-align: right; white-space: nowrap;
  border-bottom: 1px solid #eaeef2 }
th:first-child, td:first-child { text-align: left; padding-left: 0 }
.swatch { display: inline-block; width: 12px; height: 12px; border-radius: 3px; margin-right: 8px }
dl { display: grid; grid-template-columns: max-content 1fr; gap: 2px 24px; margin: 0 }
dd { margin: 0 }
pre { background: #f6f8fa; border-radius: 6px; padding: 10px 12px; margin: 0;
  white-space: pre-wrap; user-select: all }
footer { font-size: 13px }
"""


def render_report(
    image: Array,
    model: Model,
    *,
    axes: str | None = None,
    spacing: Mapping[str, float] | None = None,
    channel_names: Sequence[str] = (),
    mask: Array | None = None,
    labels: Array | None = None,
    title: str = "Segmentation",
    table: Sequence[Mapping[str, object]] = (),
    under_table: str = "",
    settings: Mapping[str, object] | None = None,
    command: str = "",
    notes: Sequence[str] = (),
    device: str = "auto",
) -> str:
    """A self-contained page about `model` on `image`. All the given text is shown as text.

    Parameters
    ----------
    image, mask, labels : array
        Of a lazy image, only a sample of blocks is read. Without `labels`, the model labels it.
    axes : str, optional
        A letter of TCZYXS for each axis. Each index along C gets pictures of its own.
    spacing : dict, optional
        The step by axis letter, to draw planes in proportion.
    table : sequence of dict
        The class table's rows. Numbers in a column named "class" get their colour.

    Examples
    --------
    >>> import numpy as np
    >>> render_report(np.eye(8), Model.from_thresholds([0.5]))[:15]
    '<!doctype html>'
    """
    scene = Scene.of(
        image, model, labels=labels, mask=mask, axes=axes, spacing=spacing, device=device
    )
    channels = scene.sizes.get("C", 1)
    if channels > MAX_CHANNELS:
        notes = [*notes, f"The pictures show the first {MAX_CHANNELS} of {channels} channels."]
    sections = []
    if table:
        remark = _tag("p", under_table) if under_table else ""
        sections.append(section("Classes", table_tag(table, model.n_classes) + remark))
    if decisions := "".join(_tag("li", line) for line in model.decisions):
        sections.append(section("What was decided", f"<ul>{decisions}</ul>"))
    for channel in range(min(channels, MAX_CHANNELS)):
        heading, view = "Pictures", scene
        if channels > 1:
            heading = ": ".join([f"Channel {channel}", *channel_names[channel : channel + 1]])
            view = replace(scene, position=scene.position | {"C": channel})
        sections.append(section(heading, "".join(map(picture_tag, picture_rows(view)))))
    return page(title, _summary(scene, axes), notes, sections, settings, command)


def page(
    title: str,
    subtitle: str,
    notes: Sequence[str],
    sections: list[str],
    settings: Mapping[str, object] | None,
    command: str,
) -> str:
    """`sections` are HTML, and all the rest is text."""
    if notes:
        items = "".join(_tag("li", note) for note in notes)
        sections = [f'<section class="notes"><ul>{items}</ul></section>', *sections]
    if settings:
        sections = [*sections, section("Settings", definitions(settings))]
    if command:
        sections = [*sections, section("To repeat this run", _tag("pre", command))]
    return "\n".join(
        [
            '<!doctype html>\n<html lang="en">\n<meta charset="utf-8">',
            f'<meta http-equiv="Content-Security-Policy" content="{_POLICY}">',
            '<meta name="viewport" content="width=device-width, initial-scale=1">',
            _tag("title", title),
            f"<style>{_STYLE}</style>\n<main>",
            f"<header>{_tag('h1', title)}{_tag('p', subtitle)}</header>",
            *sections,
            f"<footer>Made by gpums {__version__}. Pictures of a large image show a sample of "
            "its voxels.</footer>\n</main>\n</html>\n",
        ]
    )


def _tag(name: str, text: object) -> str:
    printable = str(text).encode(errors="backslashreplace").decode()  # for undecodable file names
    return f"<{name}>{escape(printable)}</{name}>"


def section(heading: str, body: str) -> str:
    return f"<section>{_tag('h2', heading)}{body}</section>"


def definitions(pairs: Mapping[str, object]) -> str:
    return (
        f"<dl>{''.join(_tag('dt', name) + _tag('dd', value) for name, value in pairs.items())}</dl>"
    )


def _summary(scene: Scene, axes: str | None) -> str:
    shape = " × ".join(map(str, scene.image.shape)) + (f" ({axes})" if axes else "")
    count = scene.model.n_classes
    return f"{shape} · {scene.image.dtype.name} · {count} class{'es' * (count > 1)}"


def picture_tag(row: Row) -> str:
    picture = io.BytesIO()
    compose([row]).savefig(picture, format="png", dpi=150, pil_kwargs={"compress_level": 3})
    encoded = base64.b64encode(picture.getvalue()).decode()
    return f'<img alt="{row.description}" src="data:image/png;base64,{encoded}">'


def table_tag(rows: Sequence[Mapping[str, object]], n_classes: int) -> str:
    colours = {str(k): to_hex(colour) for k, colour in enumerate(class_colours(n_classes))}

    def cell(column: str, value: object) -> str:
        if column.lower() == "class" and (colour := colours.get(str(value))):
            return f'<td><span class="swatch" style="background: {colour}"></span>{value}</td>'
        return _tag("td", value)

    def line(cells: Iterable[str]) -> str:
        return f"<tr>{''.join(cells)}</tr>\n"

    head = line(_tag("th", column) for column in rows[0])
    body = "".join(line(cell(c, row[c]) for c in rows[0]) for row in rows[:MAX_TABLE_ROWS])
    more = f"The first {MAX_TABLE_ROWS:,} of {len(rows):,} rows; --csv writes them all."
    aside = f'<p class="aside">{more}</p>' if len(rows) > MAX_TABLE_ROWS else ""
    return f'<div class="table"><table>{head}{body}</table></div>{aside}'
