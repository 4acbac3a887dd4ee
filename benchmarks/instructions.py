"""Instructions a voxel in the kernels' main loops, compiled for an H100.

This needs no GPU: it counts along the path that ordinary voxels take through the disassembly. An
H100 issues 128 instructions a clock on each of 132 multiprocessors, 64 of them to the integer pipe.
The limit is what that leaves for a voxel at 90% of its copy bandwidth: 3 TB/s, at 1.755 GHz.
"""

import re
import subprocess
import tempfile
from collections.abc import Iterator
from importlib.util import find_spec
from pathlib import Path

import numpy as np

from benchmarks.harness import Row
from gpums.backend.cuda.kernel import OPTIONS, Kernel, Variant
from gpums.backend.cuda.levels import BYTE_HISTOGRAM, HISTOGRAM, LABEL, LABEL_BY_TABLE

CLOCKS_A_BYTE = 132 * 1.755e9 / (0.9 * 3e12)
INTEGER = re.compile(r"IADD|VIADD|LOP|PLOP|SHF|[IF]SETP|F?SEL|LEA|PRMT|\w*MNMX|MOV|SGXT|IABS")
LOOP_BYTES = 64  # four 16-byte loads
U1, U2, F4 = map(np.dtype, ["u1", "u2", "f4"])
# A job's path is the shortest that has the most of the instruction named last.
JOBS = [
    ("uint8 histogram", U1, BYTE_HISTOGRAM, (False,), "ATOMS"),
    ("uint16 histogram", U2, HISTOGRAM, (U2, False, False), "ATOMS.POPC"),
    ("uint16 histogram, full range", U2, HISTOGRAM, (U2, False, False), "ATOMS.ADD"),
    ("float32 histogram, first pass", F4, HISTOGRAM, (F4, False, False), "ATOMS.ADD"),
    ("float32 histogram, finer bins", F4, HISTOGRAM, (F4, True, False), "ATOMS.POPC"),
    ("uint8 labels", U1, LABEL_BY_TABLE, (U1, U1, False), "STG.E.128"),
    ("uint16 labels, 15 cuts", U2, LABEL, (U2, U1, 4), "STG.E.64"),
    ("uint16 labels, 254 cuts", U2, LABEL_BY_TABLE, (U2, U1, False), "STG.E.64"),
    ("float32 labels, 15 cuts", F4, LABEL, (F4, U1, 4), "STG.E "),
    ("float32 labels, 254 cuts", F4, LABEL, (F4, U1, 8), "STG.E "),
]


def find_nvdisasm() -> str | None:
    from cuda.pathfinder import find_nvidia_binary_utility

    return find_nvidia_binary_utility("nvdisasm")


def disassembly(nvdisasm: str, kernel: Kernel, variant: Variant) -> list[str]:
    """Instructions, and labels that end in a colon."""
    from cuda.bindings import nvrtc

    _, program = nvrtc.nvrtcCreateProgram(kernel.source.encode(), b"kernel.cu", 0, [], [])
    nvrtc.nvrtcAddNameExpression(program, kernel.expression(variant).encode())
    flags = [flag.encode() for flag in (*OPTIONS, "-arch=sm_90", "-ftz=true")]
    nvrtc.nvrtcCompileProgram(program, len(flags), flags)
    cubin = bytes(nvrtc.nvrtcGetCUBINSize(program)[1])
    nvrtc.nvrtcGetCUBIN(program, cubin)
    with tempfile.TemporaryDirectory() as folder:
        (file := Path(folder, "kernel.cubin")).write_bytes(cubin)
        text = subprocess.check_output([nvdisasm, "-c", file], text=True)
    return [a or b for a, b in re.findall(r"^(\.L_x_\d+:)|\*/\s+(.*?)\s*;", text, re.M)]


def main_loop(lines: list[str], wanted: str) -> list[str]:
    """One turn of the unmasked loop that loads `LOOP_BYTES`."""
    jumps = {
        at: lines.index(f"{target[1]}:")
        for at, line in enumerate(lines)
        if (target := re.search(r"BRA.*(\.L_x_\d+)", line))
    }
    last, first = next(
        (at, to)
        for at, to in jumps.items()
        if re.findall(r"LDG\.E\.(\w+)", " ".join(lines[to:at])) == ["128"] * 4
    )
    paths = {last: (0, [lines[last]])}
    for at in reversed(range(first, last)):
        always = lines[at].startswith("BRA") and not re.search(r"P\d", lines[at])
        ways = [paths[to] for to in (jumps.get(at), None if always else at + 1) if to in paths]
        if ways:
            found, rest = min(ways, key=lambda way: (-way[0], len(way[1])))
            own = [] if lines[at].endswith(":") else [lines[at]]
            paths[at] = found + (wanted in lines[at]), own + rest
    return [re.sub(r"^@\S+ ", "", line) for line in paths[first][1]]


def rows() -> Iterator[Row]:
    if not (nvdisasm := find_spec("cuda") and find_nvdisasm()):
        print("This needs nvdisasm, from the bench extra on Linux or Windows.")
        return
    for job, dtype, kernel, variant, wanted in JOBS:
        path = main_loop(disassembly(nvdisasm, kernel, variant), wanted)
        voxels = LOOP_BYTES / dtype.itemsize
        clocks = CLOCKS_A_BYTE * (dtype.itemsize + ("labels" in job))
        integer = sum(bool(INTEGER.match(line)) for line in path)
        yield Row(f"{job}, all", len(path) / voxels, "limit", 128 * clocks, 1, "")
        yield Row(f"{job}, integer", integer / voxels, "limit", 64 * clocks, 1, "")
