// Smoothing, and the removal of false rims. A block takes one row of (frames, z, y, x).
#include "common.cuh"

// One axis of the smoothing. A neighbour that is NaN or outside counts as the voxel itself.
// Each product and sum is rounded on its own, so that the CPU gets the same bits.
__global__ void smooth_axis(const float* __restrict__ values, const float* __restrict__ weights,
                            int radius, int width, int length, i64 stride,
                            float* __restrict__ out) {
    const i64 row = i64(blockIdx.x) * width;
    const int row_place = row / stride % length;
    for (int x = threadIdx.x; x < width; x += blockDim.x) {
        const int place = stride == 1 && length == width ? x : row_place;
        const float* at = values + row + x;
        const float centre = *at;
        float sum = __fmul_rn(centre, weights[0]);
        for (int k = 1; k <= radius; ++k) {
            const float after = place + k < length ? at[k * stride] : centre;
            const float before = place >= k ? at[-k * stride] : centre;
            const float pair = __fadd_rn(isnan(after) ? centre : after,
                                         isnan(before) ? centre : before);
            sum = __fadd_rn(sum, __fmul_rn(pair, weights[k]));
        }
        out[row + x] = sum;
    }
}

// A voxel between a darker and a brighter class, `radius` away, joins the one nearer in value.
template <typename T>
__global__ void remove_rims(const u8* __restrict__ labels, const T* __restrict__ values,
                            const double* __restrict__ modes, const bool* __restrict__ removable,
                            int radius, int depth, int height, int width, u8* __restrict__ out) {
    const i64 row = i64(blockIdx.x) * width;
    const int y = blockIdx.x % height, z = blockIdx.x / height % depth;
    for (int x = threadIdx.x; x < width; x += blockDim.x) {
        const u8* at = labels + row + x;
        u8 label = *at;
        if (removable[label]) {
            u8 low = label, high = label;
            auto look = [&](bool inside, i64 offset) {
                const u8 other = inside ? at[offset] : 0;
                if (other && other < low) low = other;
                if (other > high) high = other;
            };
            const i64 y_step = i64(radius) * width, z_step = y_step * height;
            look(x >= radius, -radius), look(x + radius < width, radius);
            look(y >= radius, -y_step), look(y + radius < height, y_step);
            look(z >= radius, -z_step), look(z + radius < depth, z_step);
            if (low < label && label < high)
                label = double(values[row + x]) > (modes[low] + modes[high]) / 2 ? high : low;
        }
        out[row + x] = label;
    }
}
