"""Every kernel instantiation compiles with NVRTC, which needs no GPU, into code fit to run."""

import functools
import importlib
import pkgutil
import re

import pytest

import gpums.backend.cuda
from gpums.backend.cuda.kernel import FOLDER, OPTIONS, Kernel

ARCHITECTURES = ["sm_75", "sm_90", "sm_120"]


def find_kernels():
    package = gpums.backend.cuda
    names = [module.name for module in pkgutil.iter_modules(package.__path__)]
    modules = [importlib.import_module(f"{package.__name__}.{name}") for name in names]
    members = (member for module in modules for member in vars(module).values())
    return sorted({m for m in members if isinstance(m, Kernel)}, key=lambda kernel: kernel.name)


KERNELS = find_kernels()


@pytest.fixture(scope="module")
def nvrtc(unavailable):
    try:
        from cuda.bindings import nvrtc

        nvrtc.nvrtcVersion()
    except (ImportError, RuntimeError):
        unavailable("compiling kernels needs cuda-bindings and NVRTC, from the test extra")
    return nvrtc


@functools.cache
def compile_source(nvrtc, source, expressions, *options):
    """The compiler's log and the PTX."""
    _, program = nvrtc.nvrtcCreateProgram(source.encode(), b"kernel.cu", 0, [], [])
    for expression in expressions:
        nvrtc.nvrtcAddNameExpression(program, expression.encode())
    flags = [option.encode() for option in (*OPTIONS, *options)]
    (status,) = nvrtc.nvrtcCompileProgram(program, len(flags), flags)

    def fetch(get_size, get):
        text = bytes(get_size(program)[1] or 1)
        get(program, text)
        return text.decode()

    log = fetch(nvrtc.nvrtcGetProgramLogSize, nvrtc.nvrtcGetProgramLog)
    assert status == nvrtc.nvrtcResult.NVRTC_SUCCESS, log
    ptx = fetch(nvrtc.nvrtcGetPTXSize, nvrtc.nvrtcGetPTX)
    nvrtc.nvrtcDestroyProgram(program)
    return log, ptx


def compile_kernel(nvrtc, kernel, architecture):
    # CuPy adds -ftz to every compilation.
    options = (f"-arch={architecture}", "-ftz=true", "--ptxas-options=-v", "--no-cache")
    return compile_source(nvrtc, kernel.source, tuple(kernel.expressions), *options)


def test_every_kernel_in_the_folder_is_listed():
    pattern = re.compile(r"__global__\s+void\s+(?:__launch_bounds__\(.*?\)\s+)?(\w+)\(", re.S)
    written = {
        (path.name, name)
        for path in FOLDER.glob("*.cu")
        for name in pattern.findall(path.read_text("utf-8")) or ["no kernel found"]
    }
    assert written == {(kernel.file, kernel.name) for kernel in KERNELS}


@pytest.mark.parametrize("file", sorted(path.name for path in FOLDER.glob("*.cu")))
def test_file_compiles_alone_without_warnings(nvrtc, file):
    source = (FOLDER / file).read_text("utf-8")
    unused = "--diag-suppress=177"  # no template is instantiated here
    log, _ = compile_source(nvrtc, source, (), "-arch=compute_75", f"-I{FOLDER}", unused)
    assert "warning" not in log


@pytest.mark.parametrize("architecture", ARCHITECTURES)
@pytest.mark.parametrize("kernel", KERNELS, ids=lambda kernel: kernel.name)
def test_every_instantiation_stays_in_registers(nvrtc, kernel, architecture):
    log, _ = compile_kernel(nvrtc, kernel, architecture)
    spills = dict(re.findall(r"properties for (\w+)\n.*?(\d+) bytes spill stores", log))
    assert len(spills) >= len(kernel.expressions)
    assert {name: size for name, size in spills.items() if size != "0"} == {}
    assert "warning" not in log


@pytest.mark.parametrize("name", ["byte_histogram", "histogram", "label"])
def test_voxel_kernels_load_16_bytes_at_a_time(nvrtc, name):
    (kernel,) = (kernel for kernel in KERNELS if kernel.name == name)
    _, ptx = compile_kernel(nvrtc, kernel, ARCHITECTURES[0])
    entries = ptx.split(".entry ")[1:]
    assert len(entries) == len(kernel.expressions)
    wide_load = re.compile(r"ld\.global[\w.:]*\.(v4\.[usbf]32|v2\.[usbf]64)")
    assert [entry.split("(")[0] for entry in entries if not wide_load.search(entry)] == []
