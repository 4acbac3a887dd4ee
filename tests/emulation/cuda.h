// What NVRTC predefines, for g++. runtime.cpp holds the scheduler and the checks.
// __CUDA_ARCH__ stays undefined, so that it can guard inline PTX.

#define __global__ inline
#define __device__
#define __host__
#define __constant__
#define __forceinline__ inline
#define __noinline__
#define __shared__ thread_local
#define __align__(n) __attribute__((aligned(n)))
#define __launch_bounds__(...)  // compiler.py turns it into a call of emulation::launch_bounds

using size_t = decltype(sizeof 0);

extern "C" {
[[noreturn]] void emulated_fail(const char* what);
void emulated_atomic(const void* address, size_t size);
int emulated_lane();
void emulated_order_warp();
int emulated_barrier(int vote, int line, bool count_against);
unsigned emulated_exchange(unsigned mask, unsigned long long value, int line, unsigned long long*);
}

#define VECTORS(name, T) \
    struct alignas(2 * sizeof(T)) name##2 { T x, y; }; \
    struct name##3 { T x, y, z; }; \
    struct alignas(sizeof(T) > 4 ? 16 : 4 * sizeof(T)) name##4 { T x, y, z, w; }; \
    inline name##2 make_##name##2(T x, T y) { return {x, y}; } \
    inline name##3 make_##name##3(T x, T y, T z) { return {x, y, z}; } \
    inline name##4 make_##name##4(T x, T y, T z, T w) { return {x, y, z, w}; }
VECTORS(char, signed char) VECTORS(uchar, unsigned char)
VECTORS(short, short) VECTORS(ushort, unsigned short) VECTORS(int, int) VECTORS(uint, unsigned)
VECTORS(longlong, long long) VECTORS(ulonglong, unsigned long long)
VECTORS(float, float) VECTORS(double, double)

extern const uint3 threadIdx, blockIdx, blockDim, gridDim;
constexpr int warpSize = 32;

namespace emulation {

template <class To, class From> To bits(From value) {
    To result{};
    __builtin_memcpy(&result, &value, sizeof(To) < sizeof(From) ? sizeof(To) : sizeof(From));
    return result;
}

inline void launch_bounds(unsigned threads, unsigned = 0) {
    if (blockDim.x * blockDim.y * blockDim.z > threads)
        emulated_fail("more threads than __launch_bounds__ allows");
}

struct Warp {  // what every lane offered
    unsigned long long values[32];
    unsigned present;
    template <class T> Warp(unsigned mask, T value, int line) {
        present = emulated_exchange(mask, bits<unsigned long long>(value), line, values);
    }
    __attribute__((no_sanitize("thread", "bounds")))
    unsigned holding(unsigned long long value) const {
        unsigned lanes = 0;
        for (int lane = 0; lane < 32; lane++) lanes |= unsigned(values[lane] == value) << lane;
        return lanes & present;
    }
};

// `source` counts from the start of the lane's group; outside the group a lane keeps its value.
template <class T> T shuffle(unsigned mask, T value, int source, int width, int line) {
    const Warp warp(mask, value, line);
    if (source < 0 || source >= width) return value;
    return bits<T>(warp.values[emulated_lane() / width * width + source]);
}

template <class T, class Change> __attribute__((no_sanitize("thread"), noinline))
T swap(T* address, Change change) {
    const T old = *address;
    *address = change(old);
    return old;
}

// Conversions saturate on the GPU.
template <class Integer> Integer saturate(double x) {
    constexpr bool is_signed = Integer(-1) < 0;
    constexpr Integer top = ~0ull >> (64 - 8 * sizeof(Integer) + is_signed), bottom = ~top;
    return x != x ? 0 : x >= double(top) ? top : x <= double(bottom) ? bottom : Integer(x);
}

}  // namespace emulation

// Barriers and warp intrinsics. The line tells one call from another when threads diverge.
#define LINE int line = __builtin_LINE()
inline void __syncthreads(LINE) { emulated_barrier(0, line, false); }
inline int __syncthreads_count(int vote, LINE) { return emulated_barrier(vote, line, false); }
inline int __syncthreads_or(int vote, LINE) { return emulated_barrier(vote, line, false) > 0; }
inline int __syncthreads_and(int vote, LINE) { return emulated_barrier(vote, line, true) == 0; }
inline void __threadfence() {}
inline void __threadfence_block() {}
inline void __trap() { emulated_fail("trap"); }
inline void __syncwarp(unsigned mask = ~0u, LINE) {
    emulation::Warp warp(mask, 0, line);
    emulated_order_warp();
}
inline unsigned __ballot_sync(unsigned mask, int vote, LINE) {
    return emulation::Warp(mask, vote != 0, line).holding(1);
}
inline int __any_sync(unsigned mask, int vote, LINE) { return !!__ballot_sync(mask, vote, line); }
inline int __all_sync(unsigned mask, int vote, LINE) { return !__ballot_sync(mask, !vote, line); }
template <class T> unsigned __match_any_sync(unsigned mask, T value, LINE) {
    return emulation::Warp(mask, value, line).holding(emulation::bits<unsigned long long>(value));
}
#define SHUFFLE(name, source) \
    template <class T> T name(unsigned mask, T value, int by, int width = 32, LINE) { \
        const int lane = emulated_lane() % width; \
        return emulation::shuffle(mask, value, source, width, line); \
    }
SHUFFLE(__shfl_sync, by & (width - 1)) SHUFFLE(__shfl_xor_sync, lane ^ by)
SHUFFLE(__shfl_up_sync, lane - by) SHUFFLE(__shfl_down_sync, lane + by)

// Atomics, for the types that CUDA has them for. Fibres never interrupt one.
#define ATOMIC(name, T, result, ...) \
    __attribute__((always_inline)) inline T name(T* address, ##__VA_ARGS__, T value) { \
        emulated_atomic(address, sizeof(T)); \
        return emulation::swap(address, [=](T old) { return result; }); \
    }
#define INTEGER_ATOMIC(name, ...) ATOMIC(name, int, __VA_ARGS__) \
    ATOMIC(name, unsigned, __VA_ARGS__) ATOMIC(name, unsigned long long, __VA_ARGS__)
#define SWAP_IF_EQUAL(T) ATOMIC(atomicCAS, T, old == expected ? value : old, T expected)
INTEGER_ATOMIC(atomicAdd, old + value) INTEGER_ATOMIC(atomicExch, value)
INTEGER_ATOMIC(atomicOr, old | value) INTEGER_ATOMIC(atomicAnd, old & value)
INTEGER_ATOMIC(atomicMin, value < old ? value : old)
INTEGER_ATOMIC(atomicMax, value > old ? value : old)
ATOMIC(atomicMin, long long, value < old ? value : old)
ATOMIC(atomicMax, long long, value > old ? value : old)
ATOMIC(atomicAdd, float, old + value) ATOMIC(atomicAdd, double, old + value)
ATOMIC(atomicSub, int, old - value) ATOMIC(atomicSub, unsigned, old - value)
SWAP_IF_EQUAL(int) SWAP_IF_EQUAL(unsigned) SWAP_IF_EQUAL(unsigned long long)

// Cache hints.
#define LOAD(name) template <class T> T name(const T* address) { return *address; }
#define STORE(name) template <class T> void name(T* address, T value) { *address = value; }
LOAD(__ldg) LOAD(__ldcs) LOAD(__ldcg) LOAD(__ldca) STORE(__stcs) STORE(__stcg) STORE(__stwt)

// Mathematics.
#define MATH(name, parameters, arguments) \
    extern "C" double name parameters(double); \
    extern "C" float name##f parameters(float); \
    inline float name parameters(float) { return name##f arguments; }
#define ONE(T) (T x)
#define TWO(T) (T x, T y)
#define THREE(T) (T x, T y, T z)
#define UNARY(name) MATH(name, ONE, (x))
#define BINARY(name) MATH(name, TWO, (x, y))
UNARY(exp) UNARY(exp2) UNARY(expm1) UNARY(log) UNARY(log2) UNARY(log1p) UNARY(sqrt) UNARY(fabs)
UNARY(floor) UNARY(ceil) UNARY(rint) UNARY(round) UNARY(trunc) UNARY(nearbyint)
BINARY(fmin) BINARY(fmax) BINARY(pow) BINARY(copysign) MATH(fma, THREE, (x, y, z))
extern "C" void* memcpy(void*, const void*, size_t);
inline float __expf(float x) { return expf(x); }
inline float rsqrtf(float x) { return 1 / sqrtf(x); }
inline float __frcp_rn(float x) { return 1 / x; }
inline float __fdividef(float x, float y) { return x / y; }
inline float __saturatef(float x) { return fminf(fmaxf(x, 0), 1); }
inline float __fmaf_rn(float x, float y, float z) { return fmaf(x, y, z); }
template <class T> bool isnan(T x) { return __builtin_isnan(x); }
template <class T> bool isinf(T x) { return __builtin_isinf(x); }
template <class T> bool isfinite(T x) { return __builtin_isfinite(x); }
template <class T> auto abs(T x) { return x < 0 ? -x : x; }
template <class A, class B> auto min(A a, B b) { return b < a || a != a ? +b : +a; }
template <class A, class B> auto max(A a, B b) { return b > a || a != a ? +b : +a; }

#define ROUNDED(name, op) \
    inline float __f##name##_rn(float x, float y) { return x op y; } \
    inline double __d##name##_rn(double x, double y) { return x op y; }
ROUNDED(add, +) ROUNDED(sub, -) ROUNDED(mul, *) ROUNDED(div, /)

#define CONVERT(name, From, To, round) \
    inline To name(From x) { return emulation::saturate<To>(round(x)); }
#define CONVERSIONS(From, name, To) \
    CONVERT(__##From##2##name##_rn, From, To, rint) CONVERT(__##From##2##name##_rz, From, To, trunc) \
    CONVERT(__##From##2##name##_rd, From, To, floor) CONVERT(__##From##2##name##_ru, From, To, ceil)
CONVERSIONS(float, int, int) CONVERSIONS(float, uint, unsigned) CONVERSIONS(float, ll, long long)
CONVERSIONS(double, int, int) CONVERSIONS(double, uint, unsigned) CONVERSIONS(double, ll, long long)

#define REINTERPRET(name, From, To) inline To name(From x) { return emulation::bits<To>(x); }
REINTERPRET(__float_as_int, float, int) REINTERPRET(__int_as_float, int, float)
REINTERPRET(__float_as_uint, float, unsigned) REINTERPRET(__uint_as_float, unsigned, float)
REINTERPRET(__double_as_longlong, double, long long)
REINTERPRET(__longlong_as_double, long long, double)

inline int __popc(unsigned x) { return __builtin_popcount(x); }
inline int __popcll(unsigned long long x) { return __builtin_popcountll(x); }
inline int __ffs(int x) { return __builtin_ffs(x); }
inline int __clz(int x) { return x ? __builtin_clz(x) : 32; }
inline int __clzll(long long x) { return x ? __builtin_clzll(x) : 64; }
inline unsigned __umulhi(unsigned x, unsigned y) { return 1ull * x * y >> 32; }
inline unsigned __funnelshift_r(unsigned low, unsigned high, unsigned by) {
    return (1ull * high << 32 | low) >> (by & 31);
}
inline unsigned __byte_perm(unsigned low, unsigned high, unsigned choice) {
    unsigned result = 0;
    for (int i = 0; i < 4; i++)
        result |= unsigned((1ull * high << 32 | low) >> 8 * (choice >> 4 * i & 7) & 255) << 8 * i;
    return result;
}

#undef LINE
#undef ATOMIC
#undef LOAD
#undef STORE
#undef VECTORS
#undef ONE
#undef TWO
#undef THREE
