"""The panel in a real window, driven by its buttons and the mouse."""

import csv
import threading
from pathlib import Path

import dask.array as da
import numpy as np
import pytest
import tifffile

import gpums
from tests.scenes import assert_repeats, phases

STACK = phases((10, 64, 72))


@pytest.fixture
def segment(panel, wait):
    """Press the button, and give the labels layer."""

    def press():
        panel.segment_button.click()
        wait()
        assert panel.error.text() == ""
        return panel.shown.labels

    return press


@pytest.fixture
def choose_file(monkeypatch):
    """Answer the next file dialogs with this name."""

    def choose(name):
        dialog = "qtpy.QtWidgets.QFileDialog"
        monkeypatch.setattr(f"{dialog}.getSaveFileName", lambda *_: (name, ""))
        monkeypatch.setattr(f"{dialog}.getExistingDirectory", lambda *_: name)

    return choose


def click(panel, text):
    from qtpy.QtWidgets import QPushButton

    next(b for b in panel.findChildren(QPushButton) if b.text().startswith(text)).click()


def mouse(histogram, action, value):
    from qtpy.QtCore import QEvent, QPointF, Qt
    from qtpy.QtGui import QMouseEvent
    from qtpy.QtWidgets import QApplication

    at, left = QPointF(histogram.x_of(value), 60), Qt.MouseButton.LeftButton
    event = QMouseEvent(QEvent.Type[action], at, at, left, left, Qt.KeyboardModifier.NoModifier)
    QApplication.sendEvent(histogram, event)


def select_rows(table, *rows):
    from qtpy.QtCore import QItemSelectionModel

    flags = QItemSelectionModel.SelectionFlag
    for row in rows:
        table.selectionModel().select(table.model().index(row, 0), flags.Select | flags.Rows)


def test_one_button_gives_labels_that_overlay_the_image(viewer, panel, segment):
    place = {"scale": (2, 0.5, 0.5), "translate": (4, 10, -3), "rotate": 20, "units": "um"}
    image = viewer.add_image(STACK, **place)
    image.affine = [[1, 0, 0, 0], [0, 1, 0.2, 5], [0, 0, 1, 0], [0, 0, 0, 1]]
    labels = segment()
    expected = gpums.segment(STACK, axes="ZYX", spacing="2,0.5,0.5um")
    np.testing.assert_array_equal(labels.data, expected.labels)
    np.testing.assert_allclose(labels.data_to_world((3, 5, 7)), image.data_to_world((3, 5, 7)))
    assert labels.units == image.units
    assert panel.table.cells.columns["volume"][0].endswith("µm³")
    assert segment() is labels and len(viewer.layers) == 2


def test_the_canvas_shows_each_class_in_its_colour(viewer, segment):
    viewer.add_image(STACK[0])
    labels = segment()
    labels.opacity = 1
    drawn = viewer.export_figure(flash=False)[..., :3] / 255
    assert drawn.shape[:2] == labels.data.shape
    same = np.abs(drawn - labels.colormap.map(labels.data)[..., :3]).max(-1) < 0.02
    assert same.mean() > 0.99


def test_a_drag_changes_the_slice_before_the_button_is_released(viewer, panel, segment, wait):
    viewer.add_image(STACK)
    panel.form.context.setChecked(False)
    labels = segment()
    mouse(panel.histogram, "MouseButtonPress", panel.shown.review.model.thresholds[0])
    mouse(panel.histogram, "MouseMove", 60)
    low, high = labels.metadata["model"].thresholds
    expected = 1 + (low < STACK).astype(int) + (high < STACK)
    assert low == pytest.approx(60, abs=1)
    np.testing.assert_array_equal(labels._slice.image.raw, expected[viewer.dims.current_step[0]])
    mouse(panel.histogram, "MouseButtonRelease", 60)
    wait()
    assert panel.table.cells.columns["voxels"][0] == f"{(expected == 1).sum():,}"


def test_the_command_repeats_every_change(viewer, panel, segment, wait, choose_file):
    def check(n_classes):
        wait()
        click(panel, "Save its files")
        wait()
        assert labels.data.max() == n_classes
        assert_repeats(panel.command.toPlainText(), labels.data, "ZYX")

    tifffile.imwrite("a scan.tif", phases((10, 64, 72), 22))
    viewer.open("a scan.tif")[0].scale = (3, 1, 1)
    choose_file(".")
    panel.form.classes.setValue(3)
    labels = segment()
    check(3)
    panel.form.classes.stepBy(1)
    check(4)
    select_rows(panel.table, 2, 3)
    click(panel, "Merge")
    check(3)
    mouse(panel.histogram, "MouseButtonPress", panel.shown.review.model.thresholds[0])
    for action in ("MouseMove", "MouseButtonRelease"):
        mouse(panel.histogram, action, 70)
    check(3)
    ellipse = [[5, 5], [5, 60], [55, 60], [55, 5]]
    panel.form.mask_layer.choose(viewer.add_shapes([ellipse], shape_type="ellipse"))
    segment()
    check(4)
    assert (labels.data > 0).mean() == pytest.approx(np.pi * 25.5 * 28 / 64 / 72, rel=0.03)


def test_within_sample_leaves_out_the_air(viewer, panel, segment):
    viewer.add_image(np.pad(phases((64, 72), 22) + 1000.0, 20))
    panel.form.within.setChecked(True)
    inside = segment().data > 0
    assert inside[22:-22, 22:-22].all()
    assert not inside[:18].any()
    assert "--within sample" in panel.command.toPlainText()


def test_masks_are_placed_by_world_coordinates(viewer, panel, segment):
    image = viewer.add_image(STACK, scale=(2, 0.5, 0.5), translate=(0, 10, 0))
    expected = np.zeros(STACK.shape, bool)
    expected[:, 10:51, 4:61] = True
    drawn = viewer.add_shapes([[[8, 15, 2], [8, 15, 30], [8, 35, 30], [8, 35, 2]]])
    painted = viewer.add_labels(expected * 7, scale=image.scale, translate=image.translate)
    for mask in (drawn, painted):
        panel.form.mask_layer.choose(mask)
        np.testing.assert_array_equal(segment().data > 0, expected)


def test_a_pyramid_gets_labels_for_each_level(viewer, panel, segment):
    plane = phases((128, 160))
    viewer.add_image([da.from_array(plane, 64), da.from_array(plane[::2, ::2])], scale=(3, 3))
    panel.form.context.setChecked(False)
    panel.form.mask_layer.choose(viewer.add_shapes([[[0, 0], [0, 237], [500, 237], [500, 0]]]))
    fine, coarse = map(np.asarray, segment().data)
    assert fine[:, :80].all() and not fine[:, 80:].any() and fine.max() == 3
    np.testing.assert_array_equal(coarse, fine[::2, ::2])


def test_the_histogram_and_table_follow_time_and_channel(viewer, panel, segment):
    series = np.stack([STACK[:3], STACK[3:6] // 2], 1)
    viewer.add_image(series, axis_labels=("time", "channel", "y", "x"))
    labels = segment()
    for time, channel in [(0, 0), (2, 1)]:
        viewer.dims.current_step = time, channel, 0, 0
        counts = np.bincount(labels.data[time, channel].ravel())[1:]
        assert panel.table.cells.columns["voxels"] == [f"{count:,}" for count in counts]
        assert panel.histogram.bars.edges[-1] == pytest.approx(series[:, channel].max(), abs=12)


def test_colour_with_alpha(viewer, panel, segment):
    rgb = np.stack([STACK[0], STACK[0] // 2, 255 - STACK[0]], -1)
    viewer.add_image(np.dstack([rgb, np.full_like(STACK[0], 255)]), rgb=True)
    np.testing.assert_array_equal(segment().data, gpums.segment(rgb, channel_axis=-1).labels)
    assert not panel.histogram.grab().isNull() and panel.histogram.bars.thresholds is None


def test_a_large_stack_shows_a_slice_early_and_can_be_cancelled(viewer, panel, wait):
    """256 GB, of which the first blocks come at once and the others only when allowed."""
    plane, reads, allowed = np.tile(phases((128, 128)), (16, 16)), [], threading.Event()

    def read(block_id=None):
        reads.append(block_id)
        if len(reads) > 400:
            allowed.wait(60)
        return plane[None]

    chunks = (1,) * 64_000, (2048,), (2048,)
    viewer.add_image(da.map_blocks(read, chunks=chunks, meta=np.empty((0, 0, 0), "u1")))
    panel.segment_button.click()
    wait(lambda: panel.shown)
    assert panel.worker.is_busy and panel.estimate.isVisible()
    assert np.unique(panel.shown.labels._slice.image.raw).tolist() == [1, 2, 3]
    click(panel, "Cancel")
    allowed.set()
    panel.worker._thread.submit(int).result(60)
    wait()
    assert len(reads) < 1000 and panel.shown.review.is_preview and panel.error.text() == ""


def test_results_are_saved(viewer, panel, segment, wait, choose_file):
    viewer.add_image(STACK, scale=(2, 1, 1), units="mm")
    labels = segment()
    names = {"labels": "a.ome.tif", "model": "a.json", "table": "a.csv", "report": "a.html"}
    for what, name in names.items():
        choose_file(name)
        click(panel, f"Save {what}")
        wait()
        assert panel.done.text() == f"Saved to {name}"
    saved = gpums.read_image("a.ome.tif")
    np.testing.assert_array_equal(saved.data, labels.data)
    assert saved.voxel_size == (2, "millimeter")
    np.testing.assert_array_equal(gpums.Model.load("a.json").apply(STACK), labels.data)
    rows = csv.DictReader(Path("a.csv").read_text().splitlines())
    assert [int(row["voxels"]) for row in rows] == np.bincount(labels.data.ravel())[1:].tolist()


def test_errors_are_plain_and_the_panel_goes_on(viewer, panel, segment, wait, choose_file):
    def error_after(text):
        click(panel, text)
        wait()
        assert panel.error.isVisible() and panel.form.isEnabled()
        return panel.error.text()

    assert not panel.segment_button.isEnabled()
    tifffile.imwrite("scan.tif", STACK)
    viewer.open("scan.tif")
    panel.form.mask_layer.choose(viewer.add_shapes(name="<b>area"))
    assert error_after("Segment").startswith("<b>area has no rectangle")
    panel.form.mask_layer.choose(viewer.add_labels(np.ones((5, 5), int)))
    assert "does not lie on the pixels of scan" in error_after("Segment")
    panel.form.mask_layer.choose(None)
    panel.form.axes.setText("YX")
    assert "give 3 different letters" in error_after("Segment")
    panel.form.axes.clear()
    segment()
    select_rows(panel.table, 0, 2)
    assert "neighbouring" in error_after("Merge")
    choose_file("scan.tif")
    assert "never replaces" in error_after("Save labels")


def test_layers_can_go_and_each_image_keeps_its_classes(viewer, panel, segment):
    first, second = viewer.add_image(STACK), viewer.add_image(STACK // 2)
    labels = segment()
    panel.form.image.choose(second)
    assert panel.shown is None
    segment()
    second.name = "renamed"
    assert panel.form.image.currentText() == "renamed"
    viewer.layers.remove(second)
    assert panel.form.image.layer is first and panel.shown.labels is labels
    viewer.layers.remove(labels)
    assert not panel.results.isVisible()


def test_the_reader_gives_calibrated_channels_that_the_command_finds(viewer, panel, segment):
    sizes = {"PhysicalSizeZ": 2, "PhysicalSizeY": 0.5, "PhysicalSizeX": 0.5}
    data, names = np.stack([STACK, 255 - STACK], 1), {"Channel": {"Name": ["DAPI", "GFP"]}}
    tifffile.imwrite("cells.ome.tif", data, metadata={"axes": "ZCYX", **sizes, **names})
    _, green = viewer.open("cells.ome.tif", plugin="gpums")
    assert (green.name, green.scale.tolist()) == ("cells GFP", [2, 0.5, 0.5])
    panel.form.image.choose(green)
    labels = segment()
    assert panel.command.toPlainText().endswith("cells_c1_labels.ome.zarr --channel 1")
    assert_repeats(panel.command.toPlainText(), labels.data, "ZYX")


@pytest.mark.parametrize("lazy", [False, True])
def test_objects_are_shown_and_saved_until_the_classes_change(
    viewer, panel, segment, wait, choose_file, lazy
):
    viewer.add_image(da.from_array(STACK, 32) if lazy else STACK, scale=(2, 1, 1), units="um")
    classes = np.asarray(segment().data)
    panel.objects.select.setCurrentText("brightest")
    panel.objects.split.click()
    click(panel, "Measure")
    wait()
    expected = gpums.measure(classes, "brightest", STACK, split=True, spacing="2,1,1um")
    np.testing.assert_array_equal(viewer.layers[-1].data, expected.labels)
    np.testing.assert_equal(panel.objects.table.cells.columns, dict(expected.table()))
    choose_file("objects.csv")
    click(panel, "Save objects")
    wait()
    assert Path("objects.csv").read_text("utf-8") == "".join(expected.csv())
    segment()
    assert len(viewer.layers) == 2 and not panel.objects.table.cells.columns
