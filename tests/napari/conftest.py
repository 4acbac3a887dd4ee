"""One real napari window for all the tests. Under Linux it needs a display, such as Xvfb's."""

import os
import sys
import time
from pathlib import Path

import pytest

import gpums


@pytest.fixture(scope="package")
def window(tmp_path_factory):
    if sys.platform == "linux" and not os.environ.get("DISPLAY"):
        pytest.skip("there is no display: run the tests under xvfb-run")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("NAPARI_CONFIG", str(tmp_path_factory.mktemp("napari") / "settings.yaml"))
        napari = pytest.importorskip("napari")
        import npe2

        viewer, plugins = napari.Viewer(), npe2.PluginManager.instance()
        if "gpums" not in plugins:  # a checkout that is not installed
            manifest = Path(gpums.__file__).parent / "napari" / "napari.yaml"
            plugins.register(npe2.PluginManifest.from_file(manifest))
        yield viewer
        viewer.close()


@pytest.fixture
def viewer(window, tmp_path, monkeypatch):
    """Empty, in an empty folder. An error that escapes into Qt's loop fails the test."""
    monkeypatch.chdir(tmp_path)
    escaped = []
    monkeypatch.setattr(sys, "excepthook", lambda kind, error, _: escaped.append(error))
    yield window
    window.layers.clear()
    if escaped:
        raise escaped[0]


@pytest.fixture
def panel(viewer):
    dock, made = viewer.window.add_plugin_dock_widget("gpums", "Segment")
    yield made
    made.worker.stop()
    viewer.window.remove_dock_widget(dock)
    made.deleteLater()


@pytest.fixture
def wait(panel):
    """Run Qt's loop until `condition()` holds; by default, until the panel's job is over."""
    from qtpy.QtWidgets import QApplication

    def until(condition=lambda: not panel.worker.is_busy):
        deadline = time.monotonic() + 120
        while not condition():
            assert time.monotonic() < deadline
            QApplication.processEvents()
            time.sleep(0.005)
        QApplication.processEvents()

    return until
