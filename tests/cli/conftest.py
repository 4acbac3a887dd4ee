import pytest

from gpums.io.readers import source
from tests.cli.support import Command


@pytest.fixture
def gpums(tmp_path, monkeypatch, capsys):
    """The command, run in this process and in an empty folder."""
    monkeypatch.chdir(tmp_path)
    return Command(capsys)


@pytest.fixture(params=["in memory", "in blocks"])
def any_size(request, monkeypatch):
    """Run a test again with its files read as large ones are."""
    if request.param == "in blocks":
        monkeypatch.setattr(source, "IN_MEMORY_BYTES", 0)
        monkeypatch.setattr(source, "BLOCK_BYTES", 4096)
