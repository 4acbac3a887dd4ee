// A voxel's label is its row's base plus the number of that row's cuts below its value, or 0 where
// it is masked, ignored or not finite.
#include "common.cuh"

constexpr int SEARCH_THREADS = 256, TABLE_THREADS = 1024;
constexpr int INFINITE_HALF = 0x7c00;

// Stores the labels that label_of(pack, found) finds for each Pack, and 0 outside the mask.
template <int THREADS, typename T, typename Label, typename LabelOf>
__device__ __forceinline__ void write_labels(
    const T* values, const u8* mask, i64 length, u32 parts, Label* labels, LabelOf label_of) {
    auto write = [&](i64 index, auto pack, auto usable, bool masked) {
        constexpr int N = decltype(pack)::SIZE;
        u32 found[N];
        label_of(pack, found);
        Pack<Label, N> out;
#pragma unroll
        for (int i = 0; i < N; i++) out.add(i, masked && !usable[i] ? 0 : found[i]);
        out.store(labels + index);
    };
    auto write_all = [&](i64 index, auto pack, auto usable) { write(index, pack, usable, false); };
    auto write_usable = [&](i64 index, auto pack, auto usable) { write(index, pack, usable, true); };
    if (mask) walk_row<THREADS, true>(values, mask, length, parts, write_usable);
    else walk_row<THREADS, false>(values, mask, length, parts, write_all);
}

// A gap after every 32 keys puts the keys that one step of a search reads in different banks.
__device__ constexpr u32 with_gaps(u32 index) { return index + index / WARP; }

// Labels by binary search. Byte labels take STEPS steps through fewer than 2^STEPS cuts in shared
// memory. With STEPS = 0, any number of cuts is searched where it lies.
template <typename T, typename Label, int STEPS>
__global__ void __launch_bounds__(SEARCH_THREADS, 2) label(
    const T* __restrict__ values, const u8* __restrict__ mask, i64 length, u32 parts,
    T ignore, bool ignoring, const T* __restrict__ all_cuts, u32 n_cuts,
    const Label* __restrict__ bases, Label* __restrict__ labels) {
    typedef decltype(+ordered(T())) Key;
    const i64 row = blockIdx.x / parts;
    const T* cuts = all_cuts + row * n_cuts;
    const u32 base = bases[row];

    __shared__ Key keys[with_gaps(1 << STEPS)];
    if (const u32 i = threadIdx.x; i < 1 << STEPS)
        keys[with_gaps(i)] = i < n_cuts ? ordered(cuts[i]) : largest<Key>();
    __syncthreads();

    auto label_of = [&](Key x) {
        u32 below = 0;
        if constexpr (STEPS == 0) {
            for (u32 step = n_cuts ? 1u << (31 - __clz(n_cuts)) : 0; step; step /= 2)
                if (below + step <= n_cuts && ordered(cuts[below + step - 1]) < x) below += step;
            return base + below;
        } else {
            // Here `below` counts bytes, gaps included, which saves an instruction at each step.
#pragma unroll
            for (u32 step = 1 << STEPS >> 1; step; step /= 2) {
                const Key* above = reinterpret_cast<const Key*>(reinterpret_cast<u8*>(keys) + below);
                if (above[with_gaps(step - 1)] < x) below += with_gaps(step) * sizeof(Key);
            }
            // Rounding up a multiplication by 32 / 33 leaves the gaps out again.
            constexpr u32 ONE = 1 << 24, RATIO = ONE / sizeof(Key) * WARP / (WARP + 1);
            return (below * RATIO + ((base + 1) * ONE - 1)) / ONE;
        }
    };
    write_labels<SEARCH_THREADS>(values, mask, length, parts, labels, [&](auto pack, u32* found) {
        constexpr int N = decltype(pack)::SIZE;
#pragma unroll
        for (int i = 0; i < N; i++) found[i] = label_of(ordered(pack[i]));
        if constexpr (IS_FLOAT<T>) {
#pragma unroll
            for (int i = 0; i < N; i++) found[i] = isfinite(pack[i]) ? found[i] : 0;
        }
        if (ignoring) {
#pragma unroll
            for (int i = 0; i < N; i++) found[i] = ordered(pack[i]) == ordered(ignore) ? 0 : found[i];
        }
    });
}

// Labels of 8- and 16-bit values from a table in dynamic shared memory, a Label for each value.
// With HALVES the values are the bits of float16s; `ignore` and the cuts are sign and magnitude as
// one integer.
template <typename T, typename Label, bool HALVES>
__global__ void __launch_bounds__(TABLE_THREADS, 1) label_by_table(
    const T* __restrict__ values, const u8* __restrict__ mask, i64 length, u32 parts,
    T ignore, bool ignoring, const T* __restrict__ all_cuts, u32 n_cuts,
    const Label* __restrict__ bases, Label* __restrict__ labels) {
    typedef typename WordOf<sizeof(T)>::type Bits;
    const i64 row = blockIdx.x / parts;
    const T* cuts = all_cuts + row * n_cuts;
    Label* table = reinterpret_cast<Label*>(shared_bytes);

    u32 below = 0;
    for (int rank = T(~largest<T>()) + int(threadIdx.x); rank <= largest<T>(); rank += blockDim.x) {
        const bool negative_half = HALVES && rank < 0;
        const int x = rank + negative_half;
        const bool used = !(ignoring && x == ignore) && !(HALVES && abs(x) >= INFINITE_HALF);
        while (below < n_cuts && cuts[below] < x) below++;
        table[Bits(negative_half ? rank ^ 0x7fff : rank)] = used ? bases[row] + below : 0;
    }
    __syncthreads();

    write_labels<TABLE_THREADS>(values, mask, length, parts, labels, [&](auto pack, u32* found) {
#pragma unroll
        for (int i = 0; i < pack.SIZE; i++) found[i] = table[Bits(pack[i])];
    });
}
