"""Compile one kernel instantiation with g++, cached on disk by content."""

import functools
import hashlib
import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

HERE = Path(__file__).parent
CACHE = HERE / "__pycache__" / "kernels"
COMMON_FLAGS = ("-std=c++17", "-shared", "-fPIC", "-fcf-protection=none", "-U_FORTIFY_SOURCE")
KERNEL_FLAGS = (
    *("-O1", "-g1", "-w", "-fvisibility=hidden", "-fsigned-char", "-fno-exceptions"),
    *("-fno-strict-aliasing", "-ffp-contract=off", "-fno-tree-loop-distribute-patterns"),
    "-fsanitize=thread,alignment,bounds,integer-divide-by-zero,shift-exponent,float-cast-overflow",
    "--param=tsan-instrument-func-entry-exit=0",
    "--param=tsan-distinguish-volatile=1",
    "-nostdlib",  # keeps the real sanitizer libraries out; runtime.cpp has the hooks
    "-Wl,--no-undefined",
)
LAUNCH_BOUNDS = re.compile(
    r"^(?!\s*//).*?__launch_bounds__(\((?:[^()]|\([^()]*\))*\))[^{]*\{", re.M
)


class CompileException(Exception):
    pass


def why_unavailable():
    """The reason that kernels cannot be emulated on this machine, or None."""
    if sys.platform != "linux" or not shutil.which("g++"):
        return "running CUDA kernels without a GPU needs g++ on Linux"
    return None


def _build(source, flags, libraries=()):
    digest = hashlib.sha256(repr((source, flags, libraries)).encode()).hexdigest()
    library = CACHE / f"{digest[:24]}.so"
    if not library.exists():
        CACHE.mkdir(parents=True, exist_ok=True)
        # Renamed into place, so that parallel test processes never load half a file.
        with tempfile.TemporaryDirectory(dir=CACHE) as folder:
            output = Path(folder, library.name)
            command = ["g++", *COMMON_FLAGS, *flags, "-o", output, "-xc++", "-", "-xnone"]
            done = subprocess.run(
                [*command, *libraries], input=source.encode(), capture_output=True
            )
            if done.returncode:
                raise CompileException(os.fsdecode(done.stderr))
            output.replace(library)
    return library


@functools.cache
def build_runtime():
    return _build((HERE / "runtime.cpp").read_text(), ("-O2",), ("-ldl",))


def build_kernel(code, expression):
    """The path of a library that holds `expression`, an instantiation of a kernel in `code`."""
    parts = [
        '#line 1 "cuda.h"',
        (HERE / "cuda.h").read_text(),
        '#line 1 "kernel.cu"',
        LAUNCH_BOUNDS.sub(r"\g<0> emulation::launch_bounds\1;", code),
        f"#define EMULATED_KERNEL {expression}",
        '#line 1 "entry.h"',
        (HERE / "entry.h").read_text(),
    ]
    return _build("\n".join(parts), KERNEL_FLAGS, (str(build_runtime()), "-lm", "-lc", "-lgcc"))


def source_lines(library, offset):
    """The file and line of a code offset, then those of the calls that it was inlined into."""
    command = ["addr2line", "--inlines", "--basenames", "-e", library, hex(offset)]
    found = subprocess.run(command, capture_output=True, text=True).stdout
    return " < ".join(re.findall(r"\S+\.cuh?:\d+", found))
