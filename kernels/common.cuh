// What every kernel file shares. NVRTC has no standard headers.
#ifndef GPUMS_COMMON_CUH
#define GPUMS_COMMON_CUH

typedef unsigned char u8;
typedef unsigned short u16;
typedef unsigned int u32;
typedef unsigned long long u64;
typedef long long i64;

constexpr int WARP = 32;
constexpr u32 ALL_LANES = 0xffffffffu;

extern __shared__ __align__(16) unsigned char shared_bytes[];

template <int BYTES> struct WordOf;
template <> struct WordOf<1> { typedef u8 type; };
template <> struct WordOf<2> { typedef u16 type; };
template <> struct WordOf<4> { typedef u32 type; };
template <> struct WordOf<8> { typedef u64 type; };
template <> struct WordOf<16> { typedef uint4 type; };

template <typename T> constexpr bool IS_FLOAT = T(0.5) != T(0);

template <typename To, typename From>
__device__ __forceinline__ To bit_cast(From from) {
    To to;
    memcpy(&to, &from, sizeof(To));
    return to;
}

// Infinity, or an integer type's maximum.
template <typename T>
__device__ __forceinline__ T largest() {
    if constexpr (IS_FLOAT<T>) return T(bit_cast<float>(0x7f800000));
    else return T(~0ull >> (64 - 8 * sizeof(T) + (T(-1) < T(1))));
}

// What to compare in place of x. CuPy makes float comparisons take subnormals for 0, so floats
// are compared as integers of the same order, in which NaN lies beyond infinity.
template <typename T>
__device__ __forceinline__ T ordered(T x) { return x; }

__device__ __forceinline__ int ordered(float x) {
    const int bits = __float_as_int(x);
    return bits < 0 ? 0x80000000u - bits : bits;
}

// N neighbouring values, packed in registers and moved by one instruction.
template <typename T, int N>
struct Pack {
    static constexpr int SIZE = N;
    static constexpr int BYTES = N * sizeof(T);
    static constexpr int PER_WORD = sizeof(T) < 4 ? 4 / sizeof(T) : 1;
    static constexpr u32 FIELD = u32(~0ull >> (64 - 32 / PER_WORD));
    typedef typename WordOf<(BYTES < 16 ? BYTES : 16)>::type Access;

    u32 words[(BYTES + 3) / 4] = {};

    __device__ __forceinline__ T operator[](int i) const {
        if constexpr (sizeof(T) == 8) return bit_cast<T>(u64(words[2 * i + 1]) << 32 | words[2 * i]);
        else if constexpr (sizeof(T) == 4) return bit_cast<T>(words[i]);
        else return T(words[i / PER_WORD] >> 32 / PER_WORD * (i % PER_WORD) & FIELD);
    }

    // For integers of up to 32 bits that do not overflow.
    __device__ __forceinline__ void add(int i, u32 value) {
        words[i / PER_WORD] += value << 32 / PER_WORD * (i % PER_WORD);
    }

    __device__ __forceinline__ void load_aligned(const T* from) {
        const Access access = __ldg(reinterpret_cast<const Access*>(from));
        memcpy(words, &access, BYTES);
    }

    __device__ __forceinline__ void load(const T* from) {
        if (reinterpret_cast<u64>(from) % sizeof(Access) == 0) return load_aligned(from);
#pragma unroll
        for (int i = 0; i < N; i++) add(i, from[i]);
    }

    __device__ __forceinline__ void store(T* to) const {
        if (reinterpret_cast<u64>(to) % sizeof(Access) == 0) {
#pragma unroll
            for (int part = 0; part < BYTES / int(sizeof(Access)); part++) {
                Access access;
                memcpy(&access, words + 4 * part, sizeof(Access));
                reinterpret_cast<Access*>(to)[part] = access;
            }
        } else {
#pragma unroll
            for (int i = 0; i < N; i++) to[i] = (*this)[i];
        }
    }
};

// A grid of rows × parts blocks of THREADS walks a (rows, length) array of any alignment.
//
// Calls visit(index, values, usable) with Packs of 16 bytes, and with Packs of one for the few
// values at a row's ends. `usable` is the mask's Pack, if MASKED.
template <int THREADS, bool MASKED, typename T, typename Visit>
__device__ __forceinline__ void walk_row(
    const T* values, const u8* mask, i64 length, u32 parts, Visit visit) {
    constexpr int N = 16 / sizeof(T), STEP = THREADS * N;
    constexpr int LOADS = MASKED ? 2 : 4, TILE = LOADS * STEP;  // in flight for each thread
    const u32 part = blockIdx.x % parts;
    const i64 start = i64(blockIdx.x / parts) * length;
    const i64 head = min(i64((0 - reinterpret_cast<u64>(values + start)) % 16 / sizeof(T)), length);
    const i64 body = (length - head) / N * N, end = start + head + body;

    if (part == 0 && threadIdx.x < length - body) {
        const i64 index = start + threadIdx.x + (threadIdx.x < head ? 0 : body);
        Pack<T, 1> value;
        Pack<u8, 1> usable;
        value.load_aligned(values + index);
        if constexpr (MASKED) usable.load_aligned(mask + index);
        visit(index, value, usable);
    }

    // Whole tiles need no bounds checks. What is left of the last is visited pack by pack.
    i64 at = start + head + i64(part) * TILE + threadIdx.x * N;
#pragma unroll 1
    for (; at < end - (TILE - STEP); at += i64(parts) * TILE) {
        Pack<T, N> packs[LOADS];
        Pack<u8, N> usable[LOADS];
#pragma unroll
        for (int u = 0; u < LOADS; u++) {
            packs[u].load_aligned(values + at + u * STEP);
            if constexpr (MASKED) usable[u].load(mask + at + u * STEP);
        }
#pragma unroll
        for (int u = 0; u < LOADS; u++) visit(at + u * STEP, packs[u], usable[u]);
    }
#pragma unroll 1
    for (; at < end; at += STEP) {
        Pack<T, N> pack;
        Pack<u8, N> usable;
        pack.load_aligned(values + at);
        if constexpr (MASKED) usable.load(mask + at);
        visit(at, pack, usable);
    }
}

#endif
