"""Fixtures for GPU tests. They use a real GPU where one works, and the emulation elsewhere."""

import functools
import os
import sys

import pytest
from hypothesis import HealthCheck, settings

from gpums.backend.cuda import device as cuda_device
from gpums.backend.cuda import kernel as cuda_kernel
from tests import emulation

settings.register_profile(
    "gpums",
    derandomize=True,
    deadline=None,
    database=None,
    max_examples=50,
    suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow],
)
settings.load_profile("gpums")


@pytest.fixture(scope="session")
def unavailable():
    """Call it with the reason that a test cannot run here: a skip, but a failure in CI."""
    return pytest.fail if os.environ.get("CI") == "true" else pytest.skip


@functools.cache
def _gpu_works():
    return cuda_device.why_unusable() is None


def _forget_devices():
    for module in (cuda_device, cuda_kernel):
        for member in vars(module).values():
            if hasattr(member, "cache_clear") and member.__module__ == module.__name__:
                member.cache_clear()


@pytest.fixture
def emulator(unavailable):
    """The emulated machine, even beside a real GPU. Set its `profile`; read its `launches`."""
    if reason := emulation.why_unavailable():
        unavailable(reason)
    emulation.machine.reset()
    _forget_devices()
    with pytest.MonkeyPatch.context() as patch:
        for name, module in emulation.MODULES.items():
            patch.setitem(sys.modules, name, module)
        yield emulation.machine
    _forget_devices()
    assert not emulation.machine.faults


@pytest.fixture
def cuda(request):
    """The `cupy` module."""
    if "emulator" in request.fixturenames or not _gpu_works():
        request.getfixturevalue("emulator")
    import cupy

    return cupy


@pytest.fixture(params=["cpu", "cuda"])
def device(request):
    """Each value for the `device` option."""
    if request.param == "cuda":
        request.getfixturevalue("cuda")
    return request.param


def pytest_collection_modifyitems(items):
    for item in items:
        params = getattr(item, "callspec", None) and item.callspec.params
        if "cuda" in item.fixturenames or any(str(v) == "cuda" for v in (params or {}).values()):
            item.add_marker("gpu")
