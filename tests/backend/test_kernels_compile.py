"""Every kernel instantiation compiles with NVRTC, which needs no GPU, into code fit to run."""

import hashlib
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
def compiled(unavailable, pytestconfig):
    """`compile_source`, with its answers kept in pytest's cache until a source changes."""
    try:
        from cuda.bindings import nvrtc

        version = nvrtc.nvrtcVersion()[1:]
    except (ImportError, RuntimeError):
        unavailable("compiling kernels needs cuda-bindings and NVRTC, from the test extra")
    cache = getattr(pytestconfig, "cache", None)

    def cached(*job):
        key = f"nvrtc/{hashlib.sha256(repr((version, OPTIONS, job)).encode()).hexdigest()}"
        answer = cache and cache.get(key, None)
        if not answer:
            answer = compile_source(nvrtc, *job)
            if cache:
                cache.set(key, answer)
        return answer

    return cached


def compile_source(nvrtc, source, expressions, *options):
    """The compiler's log, and the kinds of global load in each kernel's PTX."""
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
    entries = {entry.split("(")[0]: entry for entry in ptx.split(".entry ")[1:]}
    return log, {name: re.findall(r"ld\.global\S*", entry) for name, entry in entries.items()}


def compile_kernel(compiled, kernel, architecture):
    # CuPy adds -ftz to every compilation.
    options = (f"-arch={architecture}", "-ftz=true", "--ptxas-options=-v", "--no-cache")
    return compiled(kernel.source, tuple(kernel.expressions), *options)


def test_every_kernel_in_the_folder_is_listed():
    pattern = re.compile(r"__global__\s+void\s+(?:__launch_bounds__\(.*?\)\s+)?(\w+)\(", re.S)
    written = {
        (path.name, name)
        for path in FOLDER.glob("*.cu")
        for name in pattern.findall(path.read_text("utf-8")) or ["no kernel found"]
    }
    assert written == {(kernel.file, kernel.name) for kernel in KERNELS}


@pytest.mark.parametrize("file", sorted(path.name for path in FOLDER.glob("*.cu")))
def test_file_compiles_alone_without_warnings(compiled, file):
    source = (FOLDER / file).read_text("utf-8")
    unused = "--diag-suppress=177"  # no template is instantiated here
    log, _ = compiled(source, (), "-arch=compute_75", f"-I{FOLDER}", unused)
    assert "warning" not in log


@pytest.mark.parametrize("architecture", ARCHITECTURES)
@pytest.mark.parametrize("kernel", KERNELS, ids=lambda kernel: kernel.name)
def test_every_instantiation_stays_in_registers(compiled, kernel, architecture):
    log, _ = compile_kernel(compiled, kernel, architecture)
    spills = dict(re.findall(r"properties for (\w+)\n.*?(\d+) bytes spill stores", log))
    assert len(spills) >= len(kernel.expressions)
    assert {name: size for name, size in spills.items() if size != "0"} == {}
    assert "warning" not in log


@pytest.mark.parametrize("name", ["byte_histogram", "histogram", "label", "label_by_table"])
def test_voxel_kernels_load_16_bytes_at_a_time(compiled, name):
    (kernel,) = (kernel for kernel in KERNELS if kernel.name == name)
    _, loads = compile_kernel(compiled, kernel, ARCHITECTURES[0])
    assert len(loads) == len(kernel.expressions)
    for entry, kinds in loads.items():
        assert re.search(r"v4\.[usbf]32|v2\.[usbf]64", " ".join(kinds)), entry
