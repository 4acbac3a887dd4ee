"""The emulated computer: its GPUs, their streams and the record of launches."""

import os
import sys
import threading
from dataclasses import dataclass, field
from types import SimpleNamespace


@dataclass(frozen=True)
class Profile:
    """A kind of GPU, with few multiprocessors so that grids stay small."""

    name: str
    architecture: int
    multiprocessors: int
    threads_per_multiprocessor: int
    shared_per_multiprocessor: int
    shared_per_block: int  # once a kernel has opted in
    memory: int


T4 = Profile("Emulated T4", 75, 2, 1024, 64 << 10, 64 << 10, 16 << 30)
H100 = Profile("Emulated H100", 90, 3, 2048, 228 << 10, 227 << 10, 80 << 30)
DEFAULT_SHARED_BYTES = 48 << 10
MAX_THREADS = 1024
MAX_BLOCK = (1024, 1024, 64)
MAX_GRID = (2**31 - 1, 65535, 65535)


@dataclass
class Machine:
    """What a test may set (before its first GPU call) and read."""

    profile: Profile = T4
    n_devices: int = 1
    reverse: bool | None = None  # thread and block order; None alternates from launch to launch
    launches: list = field(default_factory=list)
    downloads: list = field(default_factory=list)  # the bytes of each copy to the host
    synchronisations: int = 0  # how often the host has waited for a stream
    used: int = 0  # bytes of device memory
    peak: int = 0
    under_way: dict = field(default_factory=dict)  # for each stream, see `ordering`
    faults: list = field(default_factory=list)  # those that could not be raised where they arose
    process: int | None = None  # the one that started CUDA

    def reset(self):
        self.__init__()

    def launched(self, prefix=""):
        """The names of the kernels that ran, in order, that start with `prefix`."""
        return [launch.name for launch in self.launches if launch.name.startswith(prefix)]


machine = Machine()


class CUDARuntimeError(RuntimeError):
    pass


class CUDADriverError(RuntimeError):
    pass


class OutOfMemoryError(MemoryError):
    pass


class UnorderedStreams(RuntimeError):
    """On a GPU the result would depend on timing."""


class _Current(threading.local):
    def __init__(self):
        self.devices = [0]
        self.streams = []


_current = _Current()


def _start():
    machine.process = machine.process or os.getpid()
    if machine.process != os.getpid():
        raise CUDARuntimeError("cudaErrorInitializationError: forked after CUDA had started")


def getDevice():
    _start()
    return _current.devices[-1]


def check_entered():
    """gpums must enter a device before any work, so that one GPU is enough to show the lapse."""
    frame = sys._getframe()
    while frame.f_globals.get("__name__", "").startswith((__package__, "numpy")):
        frame = frame.f_back
    if frame.f_globals.get("__name__", "").startswith("gpums") and len(_current.devices) == 1:
        raise ValueError("this runs on whichever device is current: use `backend.active()`")


def getDeviceCount():
    _start()
    return machine.n_devices


def _check_device(device):
    if not 0 <= device < machine.n_devices:
        raise CUDARuntimeError("cudaErrorInvalidDevice: invalid device ordinal")


def getDeviceProperties(device):
    _check_device(device)
    profile = machine.profile
    return {
        "name": profile.name.encode(),
        "major": profile.architecture // 10,
        "minor": profile.architecture % 10,
        "totalGlobalMem": profile.memory,
        "multiProcessorCount": profile.multiprocessors,
        "maxThreadsPerBlock": MAX_THREADS,
        "maxThreadsPerMultiProcessor": profile.threads_per_multiprocessor,
        "sharedMemPerBlock": DEFAULT_SHARED_BYTES,
        "sharedMemPerBlockOptin": profile.shared_per_block,
        "sharedMemPerMultiprocessor": profile.shared_per_multiprocessor,
        "warpSize": 32,
    }


def memGetInfo():
    return machine.profile.memory - machine.used, machine.profile.memory


class Device:
    def __init__(self, device=None):
        self.id = getDevice() if device is None else int(device)

    def __int__(self):
        return self.id

    def __eq__(self, other):
        return isinstance(other, Device) and other.id == self.id

    def __enter__(self):
        _check_device(self.id)
        _current.devices.append(self.id)
        return self

    def __exit__(self, *error):
        _current.devices.pop()

    def synchronize(self):
        _check_device(self.id)
        _wait_for([stream for stream in list(machine.under_way) if stream.device_id == self.id])

    @property
    def compute_capability(self):
        return str(machine.profile.architecture)

    @property
    def mem_info(self):
        return memGetInfo()

    @property
    def attributes(self):
        _check_device(self.id)
        profile = machine.profile
        reserved = profile.shared_per_multiprocessor - profile.shared_per_block
        return {
            "MultiProcessorCount": profile.multiprocessors,
            "MaxThreadsPerBlock": MAX_THREADS,
            "MaxThreadsPerMultiProcessor": profile.threads_per_multiprocessor,
            "MaxRegistersPerMultiprocessor": 65536,
            "MaxSharedMemoryPerBlock": DEFAULT_SHARED_BYTES,
            "MaxSharedMemoryPerBlockOptin": profile.shared_per_block,
            "MaxSharedMemoryPerMultiprocessor": profile.shared_per_multiprocessor,
            "ReservedSharedMemoryPerBlock": reserved,
            "WarpSize": 32,
            **{f"MaxGridDim{axis}": size for axis, size in zip("XYZ", MAX_GRID, strict=True)},
        }


class Stream:
    """None waits for another, not even for a device's default stream."""

    def __init__(self, null=False, non_blocking=False, ptds=False):
        self.device_id = getDevice()

    def __enter__(self):
        if self.device_id != getDevice():
            raise RuntimeError(f"this stream is on device {self.device_id}, not {getDevice()}")
        _current.streams.append(self)
        return self

    def __exit__(self, *error):
        _current.streams.pop()

    def synchronize(self):
        _wait_for([self])


def _wait_for(streams):
    machine.synchronisations += 1
    for stream in streams:
        machine.under_way.pop(stream, None)


_default_streams = {}


def get_current_stream():
    mine = (stream for stream in reversed(_current.streams) if stream.device_id == getDevice())
    return next(mine, None) or _default_streams.setdefault(getDevice(), Stream())


def get_default_memory_pool():
    return SimpleNamespace(
        free_all_blocks=lambda: None,
        free_bytes=lambda: 0,
        used_bytes=lambda: machine.used,
        get_limit=lambda: 0,
    )
