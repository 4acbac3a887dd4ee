"""The emulation must compute what a GPU computes, and refuse what a GPU would get wrong."""

import multiprocessing
import re
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext

import numpy as np
import pytest
import scipy.ndimage

import gpums
from gpums.backend import select_backend
from gpums.backend.cuda.device import Device
from gpums.backend.cuda.kernel import Kernel
from tests.emulation import H100, KernelFault, UnorderedStreams, catalogue

SOURCE = """
extern __shared__ __align__(16) unsigned char shared_bytes[];
constexpr unsigned ALL = 0xffffffffu;

template <typename T, int THREADS>
__global__ void __launch_bounds__(THREADS) total(const T* values, int count, T* sum) {
    __shared__ T partial[THREADS / 32];
    const int i = blockIdx.x * blockDim.x + threadIdx.x;
    T mine = i < count ? values[i] : 0;
    for (int step = 16; step; step /= 2) mine += __shfl_down_sync(ALL, mine, step);
    if (threadIdx.x % 32 == 0) partial[threadIdx.x / 32] = mine;
    __syncthreads();
    if (threadIdx.x < blockDim.x / 32) atomicAdd(sum, partial[threadIdx.x]);
}

__global__ void votes(unsigned* out) {
    const int t = threadIdx.x;
    out += 8 * t;
    out[0] = __ballot_sync(ALL, t % 3 == 0);
    out[1] = __match_any_sync(ALL, t % 2);
    out[2] = 2 * __any_sync(ALL, t == 40) + __all_sync(ALL, t < 40);
    out[3] = __shfl_sync(ALL, t, 3, 8);
    out[4] = __shfl_up_sync(ALL, t, 2);
    out[5] = __shfl_xor_sync(ALL, t, 5);
    out[6] = __syncthreads_count(t < 5);
    out[7] = 2 * __syncthreads_or(t == 63) + __syncthreads_and(t != 0);
}

__global__ void last_writer(int* out) { *out = blockIdx.x * blockDim.x + threadIdx.x; }

__global__ void misbehave(float* data, int how, int index) {
    __shared__ float fixed[4];
    float* dynamic = reinterpret_cast<float*>(shared_bytes);
    const int t = threadIdx.x;
    if (how == 0 && t == 0) data[index] = 1;
    if (how == 1) data[0] = data[index];
    if (how == 2) data[0] = reinterpret_cast<const float4*>(data + index)->y;
    if (how == 3) data[0] = fixed[index];
    if (how == 4) data[0] = dynamic[index];
    if (how == 5) { dynamic[t] = t; data[0] = dynamic[t ^ index]; }
    if (how == 6 && t != index) __syncwarp();
    if (how == 6 || (how == 7 && t < index)) __syncthreads();
    if (how == 7) __syncthreads();
    if (how == 8) { dynamic[t] = t; __syncwarp(); data[0] = dynamic[t ^ index]; }
}
"""
TOTAL = "total<float, 128>"


@pytest.fixture
def cupy(emulator, cuda):
    return cuda


def kernel(cupy, name):
    module = cupy.RawModule(code=SOURCE, options=("--std=c++17",), name_expressions=[name])
    return module.get_function(name)


def total(cupy, count):
    result = cupy.zeros(1, "f4")
    arguments = (cupy.arange(count, dtype="f4"), np.int32(count), result)
    kernel(cupy, TOTAL)((-(-count // 128),), (128,), arguments)
    return result.item()


def test_reduction_from_several_host_threads(cuda):
    counts = range(300, 340)
    with ThreadPoolExecutor(4) as pool:
        sums = list(pool.map(lambda count: total(cuda, count), counts))
    assert sums == [count * (count - 1) / 2 for count in counts]


def test_warp_and_block_intrinsics(cuda):
    out = cuda.empty((64, 8), "u4")
    kernel(cuda, "votes")((1,), (64,), (out,))
    t = np.arange(64)
    expected = [
        np.where(t < 32, 0x49249249, 0x92492492),
        np.where(t % 2, 0xAAAAAAAA, 0x55555555),
        np.where(t < 32, 1, 2),
        t // 8 * 8 + 3,
        np.where(t % 32 < 2, t, t - 2),
        t ^ 5,
        np.full(64, 5),
        np.full(64, 2),
    ]
    np.testing.assert_array_equal(out.get().T, expected)


def test_subnormal_floats_count_as_zero(cuda):
    values, result = cuda.asarray(np.float32([1e-40, 1e-40])), cuda.zeros(1, "f4")
    kernel(cuda, TOTAL)((1,), (32,), (values, np.int32(2), result))
    assert result.item() == 0
    assert np.float32(1e-40) * 2 > 0  # the host's mode is as it was


def test_thread_order_alternates_and_launches_are_recorded(cupy, emulator):
    out, winners = cupy.zeros(1, "i4"), []
    for _ in range(2):
        kernel(cupy, "last_writer")((3,), (40,), (out,))
        winners.append(out.item())
    assert winners == [119, 0]
    assert emulator.launched() == ["last_writer"] * 2


@pytest.mark.parametrize(
    ("how", "harmless", "harmful", "message"),
    [
        (0, 7, 8, r"out-of-bounds write .*kernel.cu:35"),
        (1, 0, -1, "out-of-bounds read"),
        (2, 4, 2, "misaligned"),
        (3, 3, 4, "fixed-size array"),
        (4, 63, 64, "dynamic shared memory"),
        (5, 0, 1, "race"),
        (6, -1, 3, "warp diverged"),
        (7, 64, 32, "different barriers"),
        (8, 1, 32, "race"),
    ],
)
def test_faults_are_caught(cupy, how, harmless, harmful, message):
    data = cupy.zeros(16, "f4")[4:12]

    def run(index):
        arguments = (data, np.int32(how), np.int32(index))
        kernel(cupy, "misbehave")((1,), (64,), arguments, shared_mem=256)

    for _ in range(3):  # in both orders, and again after a fault
        run(harmless)
        run(harmless)
        with pytest.raises(KernelFault, match=message):
            run(harmful)


@pytest.mark.parametrize("how", [3, 4])
def test_fresh_memory_is_poisoned(cupy, how):
    data = cupy.zeros(1, "f4")
    kernel(cupy, "misbehave")((1,), (1,), (data, np.int32(how), np.int32(2)), shared_mem=16)
    assert np.isnan([data.item(), *cupy.empty(3).get(), *cupy.empty_like(data).get()]).all()


def mutate(monkeypatch, file, pattern, replacement, occurrence=0):
    """Change one match of `pattern` in what is compiled for a real kernel file."""
    original = Kernel.source.fget

    def source(kernel):
        text = original(kernel)
        if kernel.file != file:
            return text
        match = list(re.finditer(pattern, text))[occurrence]
        return text[: match.start()] + match.expand(replacement) + text[match.end() :]

    monkeypatch.setattr(Kernel, "source", property(source))


def segment_on_gpu(cupy, dtype):
    image = np.random.default_rng(0).choice([20, 21, 200, 203], 5001).astype(dtype)
    labels = gpums.segment(cupy.asarray(image), boundaries="valleys").labels
    np.testing.assert_array_equal(labels.get(), 1 + (image > 100))


@pytest.mark.parametrize("dtype", ["u1", "u2"])
def test_real_kernels_pass_unchanged(cupy, dtype):
    segment_on_gpu(cupy, dtype)


@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize(
    ("file", "dtype", "barrier"),
    [
        ("byte_histogram.cu", "u1", 0),
        ("byte_histogram.cu", "u1", -1),
        ("histogram.cu", "u2", 0),
        ("histogram.cu", "u2", -1),
        ("label.cu", "u2", 0),
        ("label.cu", "u1", -1),
    ],
)
def test_a_removed_barrier_fails(cupy, emulator, monkeypatch, file, dtype, barrier, reverse):
    emulator.profile, emulator.reverse = H100, reverse  # a T4's histogram takes no sample
    mutate(monkeypatch, file, r"__syncthreads\(\);", "", barrier)
    with pytest.raises(KernelFault, match="race in shared memory"):
        segment_on_gpu(cupy, dtype)


def test_a_write_one_past_the_labels_fails(cupy, monkeypatch):
    mutate(monkeypatch, "label.cu", r"labels \+ index", r"\g<0> + 1")
    with pytest.raises(KernelFault, match=r"out-of-bounds write .*label\.cu:\d+"):
        segment_on_gpu(cupy, "u2")


def test_arguments_are_checked_against_the_signature(cupy):
    data, count = cupy.zeros(4, "f4"), np.int32(4)
    for arguments, message in [
        ((data, 4, data), "would pass int64"),
        ((data, np.float32(4), data), "would pass float32"),
        ((data, np.uint32(2**31), data), "would pass uint32"),
        ((data, cupy.asarray(count), data), "expected a NumPy scalar"),
        ((data.get(), count, data), "expected a device array"),
        ((data.astype("f8"), count, data), "array of float32"),
        ((data.astype("i4"), count, data), "array of float32"),
        ((data, count), "takes 3 arguments"),
    ]:
        with pytest.raises(TypeError, match=message):
            kernel(cupy, TOTAL)((1,), (32,), arguments)


def test_launch_limits(cupy, emulator):
    function = kernel(cupy, TOTAL)
    arguments = (cupy.zeros(4, "f4"), np.int32(4), cupy.zeros(1, "f4"))
    for grid, block in [((0,), (32,)), ((1, 65536), (32,)), ((1,), (64, 32)), ((1,), (1, 1, 65))]:
        with pytest.raises(RuntimeError, match="INVALID_VALUE"):
            function(grid, block, arguments)
    with pytest.raises(KernelFault, match="launch_bounds"):
        function((1,), (160,), arguments)

    assert function.shared_size_bytes == 16
    with pytest.raises(RuntimeError, match="shared memory"):
        function((1,), (32,), arguments, shared_mem=48 << 10)
    with pytest.raises(RuntimeError, match="shared memory"):
        function.max_dynamic_shared_size_bytes = 100 << 10
    emulator.profile = H100
    function.max_dynamic_shared_size_bytes = 100 << 10
    function((1,), (32,), arguments, shared_mem=100 << 10)


@pytest.mark.parametrize(
    "statement",
    [
        "np.asarray(x)",
        "np.array([x[0], x[1]])",
        "host[:] = x",
        "x + host",
        "host + x",
        "x * [1, 2, 3]",
        "x[1:] = host[1:]",
        "cupy.exp(host)",
        "cupy.concatenate([x, host])",
        "x.max(initial=0)",
        "cupy.add(x, x, where=x > 0)",
        "cupy.take(x, x, mode='clip')",
        "x.argsort(kind='heapsort')",
        "np.empty_like(x, subok=False)",
        "cupy.insert",
        "range(x[1])",
        "x.set(host.astype('f4'))",
        "x.get(out=host[:2])",
        "cupy.asarray(host.astype(object))",
    ],
)
def test_refuses_what_cupy_refuses(cuda, statement):
    names = {"np": np, "cupy": cuda, "x": cuda.arange(3), "host": np.arange(3)}
    with pytest.raises((TypeError, AttributeError, ValueError)):
        exec(statement, names)


def test_arrays_behave_like_cupy(cuda):
    import cupyx.scipy.ndimage

    host = np.arange(12.0).reshape(3, 4)
    array = cuda.asarray(host)
    assert isinstance(np.sum(array), cuda.ndarray) and isinstance(array[0, 0], cuda.ndarray)
    assert (np.float64(1) + array).data.ptr % 256 == 0
    assert array[1].data.ptr == array.data.ptr + 32
    assert cuda.asarray(array) is array
    array[1:].reshape(-1)[::2] *= 2
    assert host[1, 0] == 4
    host[1:, ::2] *= 2
    smooth = cupyx.scipy.ndimage.uniform_filter(array, 3)
    np.testing.assert_allclose(smooth.get(), scipy.ndimage.uniform_filter(host, 3))


def test_arrays_stay_on_their_device(cupy, emulator):
    emulator.n_devices = 2
    with cupy.cuda.Device(1):
        array = cupy.ones(1, "i4")
    with pytest.raises(ValueError, match="on device 1"):
        array + 1
    with pytest.raises(ValueError, match="on device 1"):
        kernel(cupy, "last_writer")((1,), (1,), (array,))
    with pytest.raises(UnorderedStreams):
        array.copy()
    array.device.synchronize()
    assert array.copy().device.id == 0
    cupy.cuda.Device().synchronize()


def test_work_on_a_device_that_was_not_entered_fails(cupy, monkeypatch):
    monkeypatch.setattr(Device, "active", lambda self: nullcontext())
    with pytest.raises(ValueError, match="whichever device is current"):
        segment_on_gpu(cupy, "u1")


def test_a_copy_between_gpus_that_waits_for_neither_fails(cupy, emulator, monkeypatch):
    emulator.n_devices = 2
    monkeypatch.setattr(Device, "_fetch", lambda self, array: array.copy())
    with pytest.raises(UnorderedStreams):
        gpums.segment(cupy.arange(100), device="cuda:1")
    cupy.cuda.Device().synchronize()
    emulator.faults.clear()


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_cuda_fails_in_a_child_that_was_forked_after_it_started(cupy):
    cupy.zeros(1)
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert pool.apply(gpums.segment, ([1, 2, 90, 91], 2)).device == "cpu"
        with pytest.raises(gpums.GpumsError, match="forked after CUDA"):
            pool.apply(select_backend, ("cuda",))


def test_auto_takes_the_emulated_gpu_only_inside_the_fixture(request):
    assert not hasattr(sys.modules.get("cupy"), "__emulated__")
    select_backend("auto", heavy=True)  # its answer must not be remembered
    request.getfixturevalue("emulator")
    assert select_backend("auto", heavy=True).xp.__emulated__


def test_catalogue_matches_the_installed_cupy():
    pytest.importorskip("cupy", minversion="14.3")
    installed = catalogue.describe_installed()
    for name, parameters in catalogue.load().items():
        assert set(parameters) <= set(installed.get(name, parameters)), name
    assert len(catalogue.load().keys() - installed.keys()) < 10  # NumPy's own names vary a little
