// Histograms of 16-, 32- and 64-bit values, one for each row.
//
// 65,536 counters of 32 bits do not fit in shared memory. So a block samples its row, gives 32-bit
// counters to the run of bins where most voxels lie, and 8-bit counters to the other bins.
// From Ampere on, one instruction increments a 32-bit counter for all lanes that hit it, so
// padding and narrow peaks do not queue up.
#include "common.cuh"

constexpr u32 THREADS = 1024;
constexpr u32 PAGES = 64;  // the sample's bins

// The bins in circular order from `start` are slots. The first `wide` slots have 32-bit counters,
// the next have 8-bit counters until shared memory ends, and any others count in `table` itself.
struct Counters {
    u64* table;
    u32 bins, start, wide, bytes;

    static __device__ __forceinline__ u32* word_at(u32 byte) {
        return reinterpret_cast<u32*>(shared_bytes + (byte & ~3u));
    }

    __device__ __forceinline__ u32 byte_of(u32 slot) const { return slot + 3 * min(slot, wide); }

    __device__ __forceinline__ void add_to_table(u32 slot, u64 count) const {
        const u32 bin = start + slot;
        if (slot < bins) atomicAdd(table + (bin < bins ? bin : bin - bins), count);
    }

    __device__ __forceinline__ void clear() const {
        for (u32 byte = 4 * threadIdx.x; byte < bytes; byte += 4 * THREADS) *word_at(byte) = 0;
    }

    __device__ __forceinline__ void flush() const {
        for (u32 slot = threadIdx.x; slot < bins && byte_of(slot) < bytes; slot += THREADS) {
            const u32 count = slot < wide ? *word_at(4 * slot) : shared_bytes[byte_of(slot)];
            if (count) add_to_table(slot, count);
        }
    }
};

// An 8-bit counter wrapped and carried one into the next of its word, which may have wrapped too.
// `before` is the word as it was.
__device__ __noinline__ void settle_carry(Counters counters, u32 slot, u32 before) {
    u32 byte = counters.byte_of(slot) % 4;
    do {
        counters.add_to_table(slot, 256);
        if (++byte == 4) return;
        counters.add_to_table(++slot, ~0ull);
    } while (u8(before >> 8 * byte) == 255);
}

// The start of the run of `wide` bins that holds most of the block's samples, one for each thread.
// A thread whose sample does not count passes `bins`.
__device__ __forceinline__ u32 fullest_run(u32 sampled_bin, u32 bins, u32 wide) {
    u32* pages = reinterpret_cast<u32*>(shared_bytes);
    u32& best = pages[PAGES];
    const u32 page_bins = (bins + PAGES - 1) / PAGES, run = wide / page_bins;
    if (threadIdx.x <= PAGES) pages[threadIdx.x] = 0;
    __syncthreads();
    if (sampled_bin < bins) atomicAdd(pages + sampled_bin / page_bins, 1u);
    __syncthreads();
    if (threadIdx.x < PAGES) {
        u32 score = 0;  // the middle weighs a little more, which leaves room for both tails
        for (u32 i = 0; i < run; i++)
            score += pages[(threadIdx.x + i) % PAGES] * (256 + min(i, run - 1 - i));
        atomicMax(&best, score * PAGES + threadIdx.x);
    }
    __syncthreads();
    const u32 start = best % PAGES * page_bins;
    __syncthreads();
    return start < bins ? start : 0;
}

// Equal bins from `first` to `last`, and one more for all the rest.
template <typename T>
struct Window {
    typedef typename WordOf<sizeof(T)>::type Bits;

    T first, last, scale;
    int exponent;
    u32 offset, outside;

    __device__ __forceinline__ Window(T first, T last, int exponent, u32 outside)
        : first(first), last(last), scale(0), exponent(exponent), offset(0), outside(outside) {
        if constexpr (IS_FLOAT<T>) {
            scale = T(bit_cast<double>(u64(1023 - exponent) << 52));
            offset = floor_scaled(first);
        }
    }

    // The low 32 bits of floor(x × scale). A tiny negative product underflows to 0, but belongs
    // below it.
    __device__ __forceinline__ u32 floor_scaled(T x) const {
        u32 cell;
        if constexpr (sizeof(T) == 4) cell = __float2int_rd(x * scale);
        else cell = __double2ll_rd(x * scale);
        return ordered(x) < 0 && x * scale == 0 ? ~0u : cell;
    }

    __device__ __forceinline__ u32 bin(T x) const {
        u32 inside;
        if constexpr (IS_FLOAT<T>) inside = floor_scaled(x) - offset;
        else inside = (Bits(x) - Bits(first)) >> exponent;
        return (ordered(x) >= ordered(first)) & (ordered(x) <= ordered(last)) ? inside : outside;
    }
};

// Without WINDOWED, a value's bin is its top 16 bits, and every bin has a shared counter.
template <typename T, bool WINDOWED, bool MASKED>
__global__ void __launch_bounds__(THREADS, 1) histogram(
    const T* __restrict__ values, const u8* __restrict__ mask, i64 length, u32 parts,
    T ignore, bool ignoring, const T* __restrict__ firsts, const T* __restrict__ lasts,
    const int* __restrict__ exponents, u32 bins, u32 wide, u32 bytes, u64* __restrict__ tables) {
    typedef typename WordOf<sizeof(T)>::type Bits;
    const i64 row = blockIdx.x / parts;
    const Window<T> window = WINDOWED
        ? Window<T>(firsts[row], lasts[row], exponents[row], bins - 1) : Window<T>(0, 0, 0, 0);
    auto bin_of = [&](T x) {
        return WINDOWED ? window.bin(x) : u32(bit_cast<Bits>(x) >> (8 * sizeof(T) - 16));
    };
    // 16-bit values have a bin each, so the caller drops the ignored one afterwards.
    auto ignored = [&](T x) { return sizeof(T) > 2 && ignoring & (ordered(x) == ordered(ignore)); };

    Counters counters{tables + row * bins, bins, 0, wide, bytes};
    if (wide && wide < bins) {
        // The odd step keeps the samples from all falling on one column of the image.
        const i64 at = row * length + threadIdx.x * (length / THREADS + 0x9e3779b1u) % length;
        const bool used = (!MASKED || mask[at]) && !ignored(values[at]);
        counters.start = fullest_run(used ? bin_of(values[at]) : bins, bins, wide);
    }
    counters.clear();
    __syncthreads();

    auto count = [&](i64, auto pack, auto usable) {
        constexpr int N = decltype(pack)::SIZE;
        u32 slots[N], highest = 0;
        bool used[N];
#pragma unroll
        for (int i = 0; i < N; i++) {
            const u32 slot = bin_of(pack[i]) - counters.start;
            used[i] = (!MASKED || usable[i]) && !ignored(pack[i]);
            slots[i] = WINDOWED ? min(slot, slot + bins) : slot & 0xffff;
            highest = max(highest, used[i] ? slots[i] : 0);
        }
        if (highest < wide) {
#pragma unroll
            for (int i = 0; i < N; i++)
                if (used[i]) atomicAdd(counters.word_at(4 * slots[i]), 1u);
            return;
        }

        // All of the pack's atomics are under way before the first result is looked at.
        u32 ones[N], before[N] = {};
#pragma unroll
        for (int i = 0; i < N; i++) {
            const u32 byte = counters.byte_of(slots[i]);
            ones[i] = __funnelshift_r(1, 1, 24 * byte);  // 1 in that byte of its word
            if (!used[i]) continue;
            if (WINDOWED && byte >= bytes) counters.add_to_table(slots[i], 1);
            else before[i] = atomicAdd(counters.word_at(byte), ones[i]);
        }
        u32 room[N], least_room = ~0u;  // 0 where an 8-bit counter was full
#pragma unroll
        for (int i = 0; i < N; i++) {
            room[i] = (~before[i] & 255 * ones[i]) | (wide - min(slots[i], wide));
            least_room = min(least_room, room[i]);
        }
        if (least_room) return;
#pragma unroll
        for (int i = 0; i < N; i++)
            if (!room[i]) settle_carry(counters, slots[i], before[i]);
    };
    walk_row<THREADS, MASKED>(values, mask, length, parts, count);
    __syncthreads();

    counters.flush();
}
