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

#endif
