// Histograms of 8-bit values, one for each row. Needs 32 KiB of dynamic shared memory.
//
// Each lane of a warp has a table of its own, in a memory bank of its own, so the speed is the
// same whatever the data: no two lanes ever wait for each other.
#include "common.cuh"

constexpr int LEVELS = 256, THREADS = 1024;

template <bool MASKED>
__global__ void __launch_bounds__(THREADS) byte_histogram(
    const u8* __restrict__ values, const u8* __restrict__ mask, i64 length, u32 parts,
    u64* __restrict__ tables) {
    u32* counts = reinterpret_cast<u32*>(shared_bytes);
    for (int i = threadIdx.x; i < LEVELS * WARP; i += THREADS) counts[i] = 0;
    __syncthreads();

    u32* own = counts + threadIdx.x % WARP;
    auto count = [&](i64, auto levels, auto usable) {
#pragma unroll
        for (int i = 0; i < levels.SIZE; i++)
            if (!MASKED || usable[i]) atomicAdd(own + levels[i] * WARP, 1u);
    };
    walk_row<THREADS, MASKED>(values, mask, length, parts, count);
    __syncthreads();

    for (int level = threadIdx.x; level < LEVELS; level += THREADS) {
        u64 total = 0;
        for (int lane = 0; lane < WARP; lane++) total += counts[level * WARP + (lane + level) % WARP];
        if (total) atomicAdd(tables + i64(blockIdx.x / parts) * LEVELS + level, total);
    }
}
