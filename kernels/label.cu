// A voxel's label is its row's base plus the number of that row's cuts below its value, or 0 where
// it is masked, ignored or not finite.
#include "common.cuh"

constexpr int MOST_CUTS_COMPARED = 12;  // more are searched

template <typename T>
__device__ __forceinline__ u32 is_below(T cut, T x) {
    if constexpr (sizeof(T) == 2) return u32(int(cut) - int(x)) >> 31;  // half the instructions
    else return ordered(cut) < ordered(x);
}

template <typename T>
__device__ __forceinline__ u32 cuts_below(T x, const T* __restrict__ cuts, u32 count) {
    u32 below = 0;
    for (u32 step = count ? 1u << (31 - __clz(count)) : 0; step; step /= 2)
        if (below + step <= count && is_below(cuts[below + step - 1], x)) below += step;
    return below;
}

template <typename T, typename Label>
__global__ void __launch_bounds__(256, 2) label(
    const T* __restrict__ values, const u8* __restrict__ mask, i64 length, u32 parts,
    T ignore, bool ignoring, const T* __restrict__ all_cuts, u32 n_cuts,
    const Label* __restrict__ bases, Label* __restrict__ labels) {
    const i64 row = blockIdx.x / parts;
    const T* cuts = all_cuts + row * n_cuts;
    const u32 base = bases[row];

    // Bytes arrive too fast to compare each with several cuts, so they look their label up.
    __shared__ Label of_byte[sizeof(T) == 1 ? 256 : 1];
    if constexpr (sizeof(T) == 1) {
        for (int bits = threadIdx.x; bits < 256; bits += blockDim.x) {
            const T x = T(bits);
            of_byte[bits] = ignoring && x == ignore ? 0 : base + cuts_below(x, cuts, n_cuts);
        }
        __syncthreads();
    }

    auto write = [&](i64 index, auto pack, auto usable, bool masked) {
        constexpr int N = decltype(pack)::SIZE;
        u32 found[N];
        if constexpr (sizeof(T) == 1) {
#pragma unroll
            for (int i = 0; i < N; i++) found[i] = of_byte[u8(pack[i])];
        } else {
#pragma unroll
            for (int i = 0; i < N; i++) found[i] = base;
            if (n_cuts > MOST_CUTS_COMPARED) {
#pragma unroll
                for (int i = 0; i < N; i++) found[i] += cuts_below(pack[i], cuts, n_cuts);
            } else {
#pragma unroll 1
                for (u32 k = 0; k < n_cuts; k++) {
                    const T cut = cuts[k];
#pragma unroll
                    for (int i = 0; i < N; i++) found[i] += is_below(cut, pack[i]);
                }
            }
            if (ignoring) {
#pragma unroll
                for (int i = 0; i < N; i++)
                    found[i] = ordered(pack[i]) == ordered(ignore) ? 0 : found[i];
            }
        }
        Pack<Label, N> out;
#pragma unroll
        for (int i = 0; i < N; i++) {
            if constexpr (IS_FLOAT<T>) found[i] = isfinite(pack[i]) ? found[i] : 0;
            out.add(i, masked && !usable[i] ? 0 : found[i]);
        }
        out.store(labels + index);
    };
    auto write_all = [&](i64 index, auto pack, auto usable) { write(index, pack, usable, false); };
    auto write_usable = [&](i64 index, auto pack, auto usable) { write(index, pack, usable, true); };
    if (mask) walk_row<2, true>(values, mask, length, parts, write_usable, [] {});
    else walk_row<4, false>(values, mask, length, parts, write_all, [] {});
}
