// Label each voxel of several channels with the class of its nearest prototype.
//
// A row's palette is, for each channel: low, high, origin, and D entries of a basis; and then D
// coordinates for each prototype. Products and sums are rounded one by one, as on the CPU, so
// that both give the same labels.
#include "common.cuh"

constexpr int THREADS = 256;
constexpr int VOXELS = 4;  // a thread: they share each load from the palette

__device__ __forceinline__ float add_product(float sum, float a, float b) {
    return __fadd_rn(sum, __fmul_rn(a, b));
}

__device__ __forceinline__ double add_product(double sum, double a, double b) {
    return __dadd_rn(sum, __dmul_rn(a, b));
}

template <class V, class T, int D>
__global__ void __launch_bounds__(THREADS, 1) nearest_colour(
    const V* __restrict__ values,    // (rows, length, channels)
    const bool* __restrict__ mask,   // (rows, length), or null
    const T* __restrict__ palettes,  // (rows, channels * (3 + D) + n_prototypes * D)
    const u16* __restrict__ owners,  // (rows, n_prototypes)
    u8* __restrict__ labels,         // (rows, length, label_bytes)
    i64 length, int channels, int n_prototypes, int label_bytes, i64 tiles_a_row, i64 tiles) {
    for (i64 tile = blockIdx.x; tile < tiles; tile += gridDim.x) {
        const i64 row = tile / tiles_a_row;
        const i64 first = tile % tiles_a_row * (THREADS * VOXELS) + threadIdx.x;
        const T* palette = palettes + row * (channels * (3 + D) + i64(n_prototypes) * D);

        i64 voxel[VOXELS];
        bool usable[VOXELS];
        T at[VOXELS][D] = {};
#pragma unroll
        for (int v = 0; v < VOXELS; v++) {
            voxel[v] = row * length + min(first + v * THREADS, length - 1);
            usable[v] = !mask || mask[voxel[v]];
        }
#pragma unroll 1
        for (int channel = 0; channel < channels; channel++, palette += 3 + D) {
#pragma unroll
            for (int v = 0; v < VOXELS; v++) {
                const T x = values[voxel[v] * channels + channel];
                usable[v] &= isfinite(x);
                const T offset = fmin(fmax(x, palette[0]), palette[1]) - palette[2];
#pragma unroll
                for (int axis = 0; axis < D; axis++)
                    at[v][axis] = add_product(at[v][axis], offset, palette[3 + axis]);
            }
        }

        T least[VOXELS] = {};
        int best[VOXELS] = {};
#pragma unroll 1
        for (int prototype = 0; prototype < n_prototypes; prototype++, palette += D) {
#pragma unroll
            for (int v = 0; v < VOXELS; v++) {
                T squares = 0;
#pragma unroll
                for (int axis = 0; axis < D; axis++) {
                    const T offset = at[v][axis] - palette[axis];
                    squares = add_product(squares, offset, offset);
                }
                if (prototype == 0 || squares < least[v]) least[v] = squares, best[v] = prototype;
            }
        }

#pragma unroll
        for (int v = 0; v < VOXELS; v++) {
            if (first + v * THREADS >= length) continue;
            const u16 label = usable[v] ? owners[row * n_prototypes + best[v]] : 0;
            labels[voxel[v] * label_bytes] = u8(label);
            if (label_bytes == 2) labels[voxel[v] * 2 + 1] = u8(label >> 8);
        }
    }
}
