// The joint spatial and range mean shift of Comaniciu and Meer (2002), with flat kernels.
//
// A thread follows one voxel's window. The input has a halo of twice the window's reach, filled
// with NaN beyond the image, and NaN is near nothing, so the inner loop checks no bounds or mask.
#include "common.cuh"

constexpr int FILTER_THREADS = 512;

// A voxel's current value and its running sums: in registers for a known number of channels.
template <typename Real, int CHANNELS>
struct State {
    Real values[2 * CHANNELS];
    __device__ State(Real*, i64, i64) {}
    __device__ Real& centre(int c) { return values[c]; }
    __device__ Real& sum(int c) { return values[CHANNELS + c]; }
};

// For any other number, in global memory, laid out like the output.
template <typename Real>
struct State<Real, 0> {
    Real *centres, *sums;
    i64 plane;
    __device__ State(Real* first, i64 plane, i64 apart)
        : centres(first), sums(first + apart), plane(plane) {}
    __device__ Real& centre(int c) { return centres[c * plane]; }
    __device__ Real& sum(int c) { return sums[c * plane]; }
};

__device__ int moved(int place, int pull, int count, int reach) {
    return min(max(place + __float2int_rn(__fdiv_rn(float(pull), float(count))), -reach), reach);
}

// `padded` is (images, channels, z, y, x). `out` is the same without the halo, and gets how far
// each value moves. `rows` holds the window as (z, y, half width in x, unused). A block takes the
// voxels of one tile; with TILED, it first copies them and their halo to shared memory.
template <typename Real, int CHANNELS, bool TILED>
__global__ void __launch_bounds__(FILTER_THREADS, 1) mean_shift_filter(
    const Real* __restrict__ padded, const int4* __restrict__ rows, int row_count,
    int any_channels, int depth, int height, int width, int reach_z, int reach_y, int reach_x,
    int tile_z, int tile_y, int tile_x, Real limit, Real settled, int max_iter,
    Real* __restrict__ out, Real* __restrict__ scratch, i64 out_size) {
    const int channels = CHANNELS ? CHANNELS : any_channels;
    const int tiles_x = (width + tile_x - 1) / tile_x, tiles_y = (height + tile_y - 1) / tile_y;
    const int tiles_z = (depth + tile_z - 1) / tile_z;
    const int x0 = blockIdx.x % tiles_x * tile_x, y0 = blockIdx.x / tiles_x % tiles_y * tile_y;
    const int z0 = blockIdx.x / (tiles_x * tiles_y) % tiles_z * tile_z;
    const i64 image = blockIdx.x / (tiles_x * tiles_y * tiles_z);
    const int size_z = min(tile_z, depth - z0), size_y = min(tile_y, height - y0);
    const int size_x = min(tile_x, width - x0);

    // The host keeps one padded image below 2^31 elements.
    int y_step = width + 4 * reach_x, z_step = y_step * (height + 4 * reach_y);
    int plane = z_step * (depth + 4 * reach_z);
    const Real* source = padded + image * channels * plane + (z0 * z_step + y0 * y_step + x0);
    if (TILED) {
        Real* tile = reinterpret_cast<Real*>(shared_bytes);
        const int span_x = size_x + 4 * reach_x, span_y = size_y + 4 * reach_y;
        const int span_z = size_z + 4 * reach_z;
        for (int line = threadIdx.x / WARP; line < channels * span_z * span_y;
             line += blockDim.x / WARP) {
            const int y = line % span_y, z = line / span_y % span_z, c = line / (span_y * span_z);
            const Real* from = source + (c * plane + z * z_step + y * y_step);
            for (int x = threadIdx.x % WARP; x < span_x; x += WARP)
                tile[line * span_x + x] = from[x];
        }
        __syncthreads();
        source = tile, y_step = span_x, z_step = span_x * span_y, plane = z_step * span_z;
    }

    const i64 out_plane = i64(depth) * height * width;
    for (int voxel = threadIdx.x; voxel < size_z * size_y * size_x; voxel += blockDim.x) {
        const int x = voxel % size_x, y = voxel / size_x % size_y, z = voxel / (size_x * size_y);
        const int home = (z + 2 * reach_z) * z_step + (y + 2 * reach_y) * y_step + x + 2 * reach_x;
        const i64 line = i64(z0 + z) * height + y0 + y;
        const i64 target = image * channels * out_plane + line * width + x0 + x;
        State<Real, CHANNELS> state(CHANNELS ? nullptr : scratch + target, out_plane, out_size);
        for (int c = 0; c < channels; c++) state.centre(c) = source[c * plane + home];

        int at_z = 0, at_y = 0, at_x = 0;
        for (int iteration = 0; iteration < max_iter; iteration++) {
            const int at = home + at_z * z_step + at_y * y_step + at_x;
            int count = 0, pull_z = 0, pull_y = 0, pull_x = 0;
            for (int c = 0; c < channels; c++) state.sum(c) = 0;
            for (int r = 0; r < row_count; r++) {
                const int4 row = __ldg(rows + r);
                const Real* middle = source + (at + row.x * z_step + row.y * y_step);
                int found = 0;
                for (int dx = -row.z; dx <= row.z; dx++) {
                    Real square = 0;
                    for (int c = 0; c < channels; c++) {
                        const Real away = middle[c * plane + dx] - state.centre(c);
                        square += away * away;
                    }
                    if (square <= limit) {
                        for (int c = 0; c < channels; c++)
                            state.sum(c) += middle[c * plane + dx] - state.centre(c);
                        found++, pull_x += dx;
                    }
                }
                count += found, pull_z += found * row.x, pull_y += found * row.y;
            }
            if (count == 0) break;
            const Real share = Real(1) / Real(count);
            Real step = 0;
            for (int c = 0; c < channels; c++) {
                const Real change = state.sum(c) * share;
                state.centre(c) += change, step += change * change;
            }
            const int to_z = moved(at_z, pull_z, count, reach_z);
            const int to_y = moved(at_y, pull_y, count, reach_y);
            const int to_x = moved(at_x, pull_x, count, reach_x);
            if (step <= settled && to_z == at_z && to_y == at_y && to_x == at_x) break;
            at_z = to_z, at_y = to_y, at_x = to_x;
        }
        for (int c = 0; c < channels; c++) {
            const Real change = state.centre(c) - source[c * plane + home];
            out[target + c * out_plane] = isfinite(change) ? change : Real(0);
        }
    }
}
