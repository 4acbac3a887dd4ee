// What the sums over all pairs of points share.
//
// A point is a row of D coordinates and a weight. In float the weight is stored as its base-2
// logarithm, so that one special-function instruction gives a whole weighted Gaussian.
#ifndef GPUMS_PAIRS_CUH
#define GPUMS_PAIRS_CUH

#include "common.cuh"

constexpr int THREADS = 128;
constexpr int TILE = 512;  // points in shared memory at a time

template <class T, int D> struct alignas(D == 1 ? 2 * sizeof(T) : 16) Point {
    T column[D + 1];
};

// In float, `scale` includes log2(e). CuPy compiles with -ftz, so exp2f is one instruction.
__device__ __forceinline__ float gaussian(float squares, float scale, float log_weight) {
    return exp2f(fmaf(squares, -scale, log_weight));
}

__device__ __forceinline__ double gaussian(double squares, double scale, double weight) {
    return weight * exp(squares * -scale);
}

// Copy `count` points into `tile`, once every thread has done with the last ones.
template <class T, int D>
__device__ __forceinline__ void load_tile(Point<T, D>* tile, const T* points, int count) {
    __syncthreads();
    for (u32 i = threadIdx.x; i < u32(count) * (D + 1); i += THREADS)
        tile[i / (D + 1)].column[i % (D + 1)] = points[i];
    __syncthreads();
}

// A team is a power of two of neighbouring threads that share out the points for the same seeds.
// Every member gets the same sum, to the last bit.
template <class T> __device__ __forceinline__ T team_sum(T value, int team) {
    __shared__ T of_warp[THREADS / WARP];
    for (int step = min(team, WARP) / 2; step; step /= 2)
        value += __shfl_xor_sync(ALL_LANES, value, step);
    if (team <= WARP) return value;
    __syncthreads();
    if (threadIdx.x % WARP == 0) of_warp[threadIdx.x / WARP] = value;
    __syncthreads();
    const int first = (threadIdx.x & -team) / WARP;
    value = 0;
    for (int warp = first; warp < first + team / WARP; warp++) value += of_warp[warp];
    return value;
}

#endif
