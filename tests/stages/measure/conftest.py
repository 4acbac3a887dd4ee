import pytest

from gpums.stages.measure import phase


@pytest.fixture
def block_voxels(monkeypatch):
    """Call it with the most voxels of a block, so that small arrays have seams."""
    return lambda limit: monkeypatch.setattr(phase, "BLOCK_VOXELS", limit)
