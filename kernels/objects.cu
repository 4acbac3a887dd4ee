// Connected objects as runs of voxels along x, and their sums. gpums/backend/runs.py says what
// each kernel gives. Sums are whole numbers, so the order of the atomics does not matter.
#include "common.cuh"

__device__ __forceinline__ i64 thread_index() { return i64(blockIdx.x) * blockDim.x + threadIdx.x; }

// The first run that stops after the voxel `at`, or `count`.
__device__ __forceinline__ int run_reaching(const int* __restrict__ stops, int count, int at) {
    int low = 0, high = count;
    while (low < high) {
        const int middle = low + (high - low) / 2;
        if (stops[middle] > at) high = middle;
        else low = middle + 1;
    }
    return low;
}

// Parents only ever fall, so a stale one is still an ancestor.
__device__ __forceinline__ int root_of(int* parents, int run) {
    const int first = run;
    for (int parent; (parent = __ldcg(parents + run)) != run;) run = parent;
    if (run != first) atomicMin(parents + first, run);
    return run;
}

__device__ __forceinline__ void add_over_warp(i64* total, u64 value) {
    for (int lanes = WARP / 2; lanes; lanes /= 2) value += __shfl_down_sync(ALL_LANES, value, lanes);
    if (threadIdx.x % WARP == 0 && value) atomicAdd(reinterpret_cast<u64*>(total), value);
}

// A thread a run. `behind` lists the z step, y step and slack of each earlier row that touches.
__global__ void connect_runs(
    const int* __restrict__ starts, const int* __restrict__ stops, int count, int height, int width,
    const int* __restrict__ behind, int n_behind, int* parents) {
    const i64 run = thread_index();
    if (run >= count) return;
    const int row = starts[run] / width, x = starts[run] % width, length = stops[run] - starts[run];
    for (int k = 0; k < n_behind; k++) {
        const int z = row / height + behind[3 * k], y = row % height + behind[3 * k + 1];
        if (z < 0 || y < 0 || y >= height) continue;
        const int first = (z * height + y) * width, slack = behind[3 * k + 2];
        const int stop = first + min(x + length + slack, width);
        int other = run_reaching(stops, count, first + max(x - slack, 0));
        for (; other < count && starts[other] < stop; other++) {
            int a = int(run), b = other;
            while ((a = root_of(parents, a)) != (b = root_of(parents, b))) {
                const int high = max(a, b), low = min(a, b);
                const int parent = atomicCAS(parents + high, high, low);
                if (parent == high) break;
                a = parent;
                b = low;
            }
        }
    }
}

// Points each index straight at its root. Index 0 must be a root.
__global__ void flatten_forest(int* parents, int count) {
    const i64 index = thread_index();
    if (index >= count) return;
    int node = int(index);
    for (int parent; (parent = __ldcg(parents + node)) != node;) node = parent;
    atomicExch(parents + index, node);
}

// A warp a row of the box, whose first voxel has the flat index `corner`. `out` starts as zeros.
__global__ void paint_runs(
    const int* __restrict__ starts, const int* __restrict__ stops, const int* __restrict__ pieces,
    int count, int height, int width, const u32* __restrict__ numbers, int corner, int rows,
    int box_height, int box_width, u32* __restrict__ out) {
    const i64 row = thread_index() / WARP;
    if (row >= rows) return;
    const int first = corner + int(row / box_height * height + row % box_height) * width;
    const int last = first + box_width;
    for (int run = run_reaching(stops, count, first); run < count && starts[run] < last; run++) {
        const u32 number = numbers[pieces[run]];
        const int stop = min(stops[run], last);
        for (int at = max(starts[run], first) + int(threadIdx.x % WARP); at < stop; at += WARP)
            out[row * box_width + at - first] = number;
    }
}

// A thread a run. `out` starts as the largest i64 in the columns of minima, and 0 in the others.
__global__ void sum_runs(
    const int* __restrict__ starts, const int* __restrict__ stops, const int* __restrict__ pieces,
    int count, int height, int width, int columns, i64* out) {
    const i64 run = thread_index();
    if (run >= count) return;
    u64* sums = reinterpret_cast<u64*>(out) + i64(pieces[run]) * columns;
    const u64 n = stops[run] - starts[run], x = starts[run] % width;
    const u64 y = starts[run] / width % height, z = starts[run] / width / height;
    // A large piece seldom gets a new extreme, and a load is cheaper than a contended atomic.
    auto lower = [&](int k, u64 value) { if (value < __ldcg(sums + k)) atomicMin(sums + k, value); };
    auto raise = [&](int k, u64 value) { if (value > __ldcg(sums + k)) atomicMax(sums + k, value); };
    atomicAdd(sums, n);
    lower(1, starts[run]);
    if (columns == 2) return;
    const u64 pairs = n * (n - 1) / 2, xs = n * x + pairs;
    lower(2, z), lower(3, y), lower(4, x);
    raise(5, z + 1), raise(6, y + 1), raise(7, x + n);
    atomicAdd(sums + 8, n * z), atomicAdd(sums + 9, n * y), atomicAdd(sums + 10, xs);
    if (columns == 11) return;
    const u64 squares = pairs / 3 * (2 * n - 1) + pairs % 3 * (2 * n - 1) / 3;
    atomicAdd(sums + 11, n * z * z), atomicAdd(sums + 12, n * z * y), atomicAdd(sums + 13, z * xs);
    atomicAdd(sums + 14, n * y * y), atomicAdd(sums + 15, y * xs);
    atomicAdd(sums + 16, n * x * x + 2 * x * pairs + squares);
}

// A warp a run. `out` holds doubles as integers of the same order: negative ones are complemented.
template <typename T>
__global__ void range_of_values(
    const int* __restrict__ starts, const int* __restrict__ stops, const int* __restrict__ pieces,
    int count, const T* __restrict__ values, i64* out) {
    const i64 run = thread_index() / WARP;
    if (run >= count) return;
    i64* range = out + 2 * i64(pieces[run]);
    for (int at = starts[run] + int(threadIdx.x % WARP); at < stops[run]; at += WARP) {
        if (!isfinite(values[at])) continue;
        const i64 bits = __double_as_longlong(double(values[at]));
        const i64 key = bits < 0 ? bits ^ 0x7fffffffffffffffll : bits;
        if (key < __ldcg(range)) atomicMin(range, key);
        if (key > __ldcg(range + 1)) atomicMax(range + 1, key);
    }
}

// A warp a run.
template <typename T>
__global__ void sum_values(
    const int* __restrict__ starts, const int* __restrict__ stops, const int* __restrict__ pieces,
    int count, const T* __restrict__ values, const double* __restrict__ scales, i64* out) {
    constexpr u64 LIMB = 1 << 26;
    const i64 run = thread_index() / WARP;
    if (run >= count) return;
    const i64 piece = pieces[run];
    u64 sums[5] = {};
    for (int at = starts[run] + int(threadIdx.x % WARP); at < stops[run]; at += WARP) {
        if (!isfinite(values[at])) continue;
        const double t = (double(values[at]) - scales[2 * piece]) * scales[2 * piece + 1];
        const u64 first = u64(t * double(LIMB * LIMB)), second = u64(t * t * double(LIMB * LIMB));
        sums[0]++;
        sums[1] += first / LIMB, sums[2] += first % LIMB;
        sums[3] += second / LIMB, sums[4] += second % LIMB;
    }
#pragma unroll
    for (int column = 0; column < 5; column++) add_over_warp(out + 5 * piece + column, sums[column]);
}

// A warp a run. The block's first voxel has the flat index `corner` in `padded`.
template <typename T>
__global__ void count_crossings(
    const int* __restrict__ starts, const int* __restrict__ stops, const int* __restrict__ pieces,
    int count, int height, int width, const T* __restrict__ padded, i64 corner, int padded_height,
    int padded_width, const i64* __restrict__ steps, const int* __restrict__ weights, int n_steps,
    u32 ignored, i64* out) {
    const i64 run = thread_index() / WARP;
    if (run >= count) return;
    const int row = starts[run] / width, length = stops[run] - starts[run];
    const i64 padded_row = i64(row / height) * padded_height + row % height;
    const T* first = padded + corner + padded_row * padded_width + starts[run] % width;
    const u32 own = *first;
    u64 sum = 0;
    for (int x = threadIdx.x % WARP; x < length; x += WARP) {
        for (int k = 0; k < n_steps; k++) {
            const u32 there = first[x + steps[k]];
            sum += there != own && there != ignored ? weights[k] : 0;
        }
    }
    add_over_warp(out + pieces[run], sum);
}

// A thread a voxel, here and below. The axis has `length` voxels, `stride` apart.
__global__ void spread_distance(
    const u16* __restrict__ squares, int count, int length, int stride,
    const u16* __restrict__ costs, int n_costs, u16* __restrict__ out) {
    const i64 at = thread_index();
    if (at >= count) return;
    const int place = int(at) / stride % length;
    int least = squares[at];
    for (int k = 1; k < n_costs && costs[k] < least; k++) {
        if (place >= k) least = min(least, squares[at - i64(k) * stride] + costs[k]);
        if (place + k < length) least = min(least, squares[at + i64(k) * stride] + costs[k]);
    }
    out[at] = u16(least);
}

__device__ __forceinline__ i64 rank_of(const u16* __restrict__ heights, i64 at) {
    return (i64(heights[at]) << 32) - at;
}

// Only voxels within `ends`, a start and a stop for each axis, move.
__global__ void point_uphill(
    const u16* __restrict__ heights, int count, int height, int width, const int* __restrict__ ends,
    const i64* __restrict__ steps, const u16* __restrict__ floors, int n_steps,
    int* __restrict__ parents) {
    const i64 at = thread_index();
    if (at >= count) return;
    i64 best = 0;
    if (heights[at]) {
        best = rank_of(heights, at);
        const int x = int(at) % width, y = int(at) / width % height, z = int(at) / width / height;
        const bool moves = ends[0] <= z && z < ends[1] && ends[2] <= y && y < ends[3] &&
                           ends[4] <= x && x < ends[5];
        for (int k = 0; moves && k < n_steps; k++)
            if (heights[at + steps[k]] >= floors[k]) best = max(best, rank_of(heights, at + steps[k]));
    }
    parents[at] = int(-best & 0xffffffffll);
}

__device__ __forceinline__ i64 pass_rank(const u16* __restrict__ heights, i64 a, i64 b, u16 floor) {
    const bool is_open = heights[a] >= floor || heights[b] >= floor;
    return is_open ? min(rank_of(heights, a), rank_of(heights, b)) : 0;
}

__global__ void find_saddles(
    const u16* __restrict__ heights, const int* __restrict__ peaks, int count,
    const i64* __restrict__ steps, const u16* __restrict__ floors, int n_steps,
    u16* __restrict__ flags) {
    const i64 at = thread_index();
    if (at >= count) return;
    const int own = peaks[at], half = n_steps / 2;
    u32 found = 0;
    for (int k = half; own && k < n_steps; k++) {
        const i64 to = at + steps[k];
        const int other = peaks[to];
        if (other == own || !other) continue;
        const i64 rank = pass_rank(heights, at, to, floors[k]);
        bool beaten = !rank;
        for (int side = 0; side < n_steps && !beaten; side++) {
            const i64 a = at + steps[side], b = to + steps[side];
            beaten = peaks[a] == own && peaks[b] == other && pass_rank(heights, a, b, floors[k]) > rank;
        }
        found |= u32(!beaten) << (k - half);
    }
    flags[at] = u16(found);
}
