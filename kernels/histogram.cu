// Histograms of 16-, 32- and 64-bit values, one for each row.
//
// 65,536 counters of 32 bits do not fit in shared memory, but counters of 16 or 8 bits do. They
// share words, and the thread that overflows one settles the difference in the global table.
// A bin that a thread meets again and again, such as padding, is counted in a register.
#include "common.cuh"

constexpr u32 HITS_OF_A_COMMON_BIN = 3;  // in one tile

template <int BITS>
struct PackedCounts {
    static constexpr u32 PER_WORD = 32 / BITS;
    static constexpr u32 FULL = (1u << BITS) - 1;

    u32* words;
    u32 bins;  // that have a shared counter
    u64* table;

    __device__ __forceinline__ void clear() const {
        for (u32 i = threadIdx.x; i * PER_WORD < bins; i += blockDim.x) words[i] = 0;
    }

    // Takes no branch: a count of 0 goes to a word of the lane's own, where it holds nobody up.
    // Returns the word as it was, for `wrapped` and `settle`.
    __device__ __forceinline__ u32 add_shared(u32 bin, u32 count) const {
        return atomicAdd(words + (count ? bin / PER_WORD : threadIdx.x % WARP), count << shift(bin));
    }

    static __device__ __forceinline__ u32 shift(u32 bin) { return bin % PER_WORD * BITS; }

    static __device__ __forceinline__ bool wrapped(u32 bin, u32 count, u32 before) {
        return (~before & FULL << shift(bin)) < count << shift(bin);
    }

    // The counter wrapped and carried one into the next of its word, which may have wrapped too.
    static __device__ __noinline__ void settle(u64* table, u32 bins, u32 bin, u32 before) {
        do {
            atomicAdd(table + bin, u64(FULL) + 1);
            if (++bin % PER_WORD == 0 || bin == bins) return;
            atomicAdd(table + bin, ~0ull);
        } while (wrapped(bin, 1, before));
    }

    __device__ __forceinline__ void add(u32 bin, u32 count) const {
        if (bin >= bins || count > FULL) atomicAdd(table + bin, u64(count));
        else if (const u32 before = add_shared(bin, count); wrapped(bin, count, before))
            settle(table, bins, bin, before);
    }

    __device__ __forceinline__ void flush() const {
        for (u32 bin = threadIdx.x; bin < bins; bin += blockDim.x)
            if (const u32 count = words[bin / PER_WORD] >> shift(bin) & FULL)
                atomicAdd(table + bin, u64(count));
    }
};

// Equal bins from `first` to `last`, and one more for all the rest.
template <typename T>
struct Window {
    typedef typename WordOf<sizeof(T)>::type Bits;

    T first, last, scale, offset;
    int exponent;
    u32 outside;

    __device__ __forceinline__ Window(T first, T last, int exponent, u32 outside)
        : first(first), last(last), scale(0), offset(0), exponent(exponent), outside(outside) {
        if constexpr (IS_FLOAT<T>) {
            scale = T(bit_cast<double>(u64(1023 - exponent) << 52));
            offset = floor_scaled(first);
        }
    }

    // A tiny negative product underflows to 0, but belongs below it.
    __device__ __forceinline__ T floor_scaled(T x) const {
        const T cell = floor(x * scale);
        return ordered(x) < 0 && cell == 0 ? -1 : cell;
    }

    __device__ __forceinline__ u32 bin(T x) const {
        if (!(ordered(x) >= ordered(first) && ordered(x) <= ordered(last))) return outside;
        if constexpr (IS_FLOAT<T>) return u32(floor_scaled(x) - offset);
        else return u32((Bits(x) - Bits(first)) >> exponent);
    }
};

// Without WINDOWED, a value's bin is its top 16 bits.
template <typename T, bool WINDOWED, bool MASKED, int BITS>
__global__ void __launch_bounds__(1024, 1) histogram(
    const T* __restrict__ values, const u8* __restrict__ mask, i64 length, u32 parts,
    T ignore, bool ignoring, const T* __restrict__ firsts, const T* __restrict__ lasts,
    const int* __restrict__ exponents, u32 columns, u32 shared_bins, u64* __restrict__ tables) {
    typedef typename WordOf<sizeof(T)>::type Bits;
    const i64 row = blockIdx.x / parts;
    const PackedCounts<BITS> counts{
        reinterpret_cast<u32*>(shared_bytes), shared_bins, tables + row * columns};
    const Window<T> window = WINDOWED
        ? Window<T>(firsts[row], lasts[row], exponents[row], columns - 1) : Window<T>(0, 0, 0, 0);
    counts.clear();
    __syncthreads();

    u32 common = 0, latest = 0, hits = 0, held = 0;
    auto count = [&](i64, auto pack, auto usable) {
        // All of a pack's atomics are under way before the first result is looked at.
        constexpr int N = decltype(pack)::SIZE;
        u32 bins[N], added[N], before[N];
        bool wrapped = false;
#pragma unroll
        for (int i = 0; i < N; i++) {
            const T x = pack[i];
            // 16-bit values have a bin each, so the caller drops the ignored one afterwards.
            const bool ignored = sizeof(T) > 2 && ignoring && ordered(x) == ordered(ignore);
            const bool used = (!MASKED || usable[i]) && !ignored;
            bins[i] = WINDOWED ? window.bin(x) : u32(bit_cast<Bits>(x) >> (8 * sizeof(T) - 16));
            const bool rare = used && bins[i] != common;
            const bool shared = !WINDOWED || bins[i] < shared_bins;
            hits += used && !rare;
            latest = used ? bins[i] : latest;
            added[i] = rare && shared;
            before[i] = counts.add_shared(bins[i], added[i]);
            if (rare && !shared) atomicAdd(counts.table + bins[i], 1ull);
        }
#pragma unroll
        for (int i = 0; i < N; i++) wrapped |= counts.wrapped(bins[i], added[i], before[i]);
        if (!wrapped) return;
#pragma unroll
        for (int i = 0; i < N; i++)
            if (counts.wrapped(bins[i], added[i], before[i]))
                counts.settle(counts.table, shared_bins, bins[i], before[i]);
    };
    auto reconsider_common = [&] {
        held += hits;
        if (hits < HITS_OF_A_COMMON_BIN) {
            if (held) counts.add(common, held);
            common = latest;
            held = 0;
        }
        hits = 0;
    };
    walk_row<MASKED ? 2 : WINDOWED ? 3 : 4, MASKED>(values, mask, length, parts, count, reconsider_common);
    if (held + hits) counts.add(common, held + hits);
    __syncthreads();

    counts.flush();
}
