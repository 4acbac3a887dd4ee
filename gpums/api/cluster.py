"""Join a `dask.distributed` cluster, and check that its workers can do the job."""

import json
import logging
import os
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from gpums.base.errors import GpumsError, import_extra
from gpums.base.version import __version__

_WORKER_PATIENCE = 6  # workers start after their scheduler, and may wait in a queue


def on_cluster() -> bool:
    """Whether a `distributed.Client` is active."""
    if "distributed" not in sys.modules:  # then there is none, and Dask need not be imported
        return False
    from gpums.blocks.schedule import active_client

    return active_client() is not None


@contextmanager
def connect(
    scheduler: str | None = None, scheduler_file: str | None = None, timeout: float = 5
) -> Iterator[None]:
    """Run the block-wise work within on this cluster, once its workers are found fit for it.

    With neither an address nor a file, the work stays where it is.
    """
    if not (scheduler or scheduler_file):
        yield
        return
    if scheduler and scheduler_file:
        raise GpumsError("--scheduler and --scheduler-file do not go together")
    if not 0 < (patience := timeout) < 1e9:
        raise GpumsError(f"--connect-timeout must be a positive number, not {patience}")
    distributed = import_extra("distributed", "cluster", "a cluster")
    address = scheduler or _address_in(Path(str(scheduler_file)), patience)
    for name in ("distributed", "distributed.client"):  # we say what went wrong, and once
        logging.getLogger(name).setLevel(logging.CRITICAL)
    try:
        client = distributed.Client(address, timeout=patience)
    except (OSError, ValueError, TypeError, RuntimeError) as error:
        cause = str(error.__cause__ or "").rpartition("Error: ")[2] or error
        raise GpumsError(f"cannot reach a Dask scheduler at {address}: {cause}") from error
    import dask

    from gpums.blocks.schedule import WORKER_TIMEOUT

    with client, dask.config.set({WORKER_TIMEOUT: _WORKER_PATIENCE * patience}):
        try:
            client.wait_for_workers(1, timeout=_WORKER_PATIENCE * patience)
        except TimeoutError as error:
            raise GpumsError(f"the scheduler at {address} has no workers") from error
        for worker, version in client.run(_version_there()).items():
            if version != __version__:
                has = f"gpums {version}" if version else "no gpums"
                raise GpumsError(f"the worker at {worker} has {has}, and this is {__version__}")
        yield


def _version_there() -> Any:
    def version() -> str | None:  # nested, so that it travels whole to a worker that lacks gpums
        try:
            import gpums
        except ImportError:
            return None
        return gpums.__version__

    return version


def _address_in(path: Path, patience: float) -> str:
    """Dask would wait for the file for ever."""
    deadline = time.monotonic() + patience
    while True:
        try:
            return str(json.loads(path.read_bytes())["address"])
        except (OSError, ValueError, KeyError, TypeError) as error:
            if time.monotonic() > deadline:
                cause = getattr(error, "strerror", None) or "it holds no scheduler's address"
                raise GpumsError(f"cannot use the scheduler file {path}: {cause}") from error
        time.sleep(0.1)


def check_shared(files: Sequence[str], store: Path | None) -> None:
    """Every worker must see the files that we see, and be able to write to a store's folder."""
    if not on_cluster():
        return
    from gpums.blocks.schedule import active_client

    if not (client := active_client()) or client.status != "running":
        raise GpumsError("the Dask scheduler went away")
    local = [str(Path(file).resolve()) for file in files if Path(file).exists()]
    sizes = {file: _size(file) for file in local[:: len(local) // 64 + 1]}
    _ask_workers(client, sizes, None)
    if store:
        folder = store.resolve().parent
        # A folder of the same name on a worker's own disk would swallow its blocks.
        probe = folder / f".gpums-probe-{os.urandom(4).hex()}"
        probe.touch()
        try:
            _ask_workers(client, {}, str(probe))
        finally:
            probe.unlink()


def _size(file: str) -> int | None:
    path = Path(file)
    return None if not os.access(path, os.R_OK) else 0 if path.is_dir() else path.stat().st_size


def _ask_workers(client: Any, sizes: dict[str, int | None], probe: str | None) -> None:
    for worker, fault in client.run(_first_fault, sizes, probe, on_error="return").items():
        if isinstance(fault, str):  # one that has just died is no reason to stop
            raise GpumsError(
                f"the worker at {worker} cannot {fault}: workers need the same paths as this "
                "command, on a shared file system"
            )


def _first_fault(sizes: dict[str, int | None], probe: str | None) -> str | None:
    if probe and not (Path(probe).exists() and os.access(Path(probe).parent, os.W_OK)):
        return f"write to {Path(probe).parent}"
    return next((f"read {file}" for file, size in sizes.items() if _size(file) != size), None)
