// Total similarity, the sum of w_j exp(-scale |x_j - x_k|^2) at each point x_k, for many scales.
#include "pairs.cuh"

// A thread holds S of the x_k and G scales in registers. D = 0 stands for any number of
// `dimensions`, which are then read through the cache. Blocks are numbered by set, then by group
// of scales, then by group of x_k; a launch takes those from `first_block` on.
template <class T, int D, int S, int G>
__global__ void __launch_bounds__(THREADS, 2) similarity(
    const T* __restrict__ points,  // (sets, n_points, dimensions + 1)
    const T* __restrict__ scales,  // (sets, n_scales)
    T* __restrict__ totals,        // (sets, n_scales, n_points)
    int n_points, int dimensions, int n_scales, int team, i64 first_block) {
    constexpr int HELD = D ? D : 1;
    __shared__ Point<T, HELD> tile[D ? TILE : 1];

    const int a_block = THREADS / team * S, member = threadIdx.x & (team - 1);
    const int point_groups = (n_points - 1) / a_block + 1, scale_groups = (n_scales - 1) / G + 1;
    const i64 block = first_block + blockIdx.x, set = block / point_groups / scale_groups;
    const int first_scale = int(block / point_groups % scale_groups) * G;
    const i64 first = block % point_groups * a_block + threadIdx.x / team * S;
    const i64 width = dimensions + 1;
    points += set * n_points * width;

    const T* own[S];
    T at[S][HELD], scale[G], total[S][G] = {};
#pragma unroll
    for (int s = 0; s < S; s++) {
        own[s] = points + min(first + s, i64(n_points - 1)) * width;
#pragma unroll
        for (int axis = 0; axis < HELD; axis++) at[s][axis] = own[s][axis];
    }
#pragma unroll
    for (int g = 0; g < G; g++)
        scale[g] = scales[set * n_scales + min(first_scale + g, n_scales - 1)];

    for (int left = n_points; left > 0; left -= TILE, points += TILE * width) {
        const int count = min(left, TILE);
        if constexpr (D > 0) load_tile(tile, points, count);
        T part[S][G] = {};  // summing by tile keeps float's rounding small
#pragma unroll 2
        for (int j = member; j < count; j += team) {
            T squares[S] = {}, weight;
            if constexpr (D > 0) {
                const Point<T, D> point = tile[j];
                weight = point.column[D];
#pragma unroll
                for (int i = 0; i < S * D; i++) {
                    const T offset = point.column[i % D] - at[i / D][i % D];
                    squares[i / D] = fma(offset, offset, squares[i / D]);
                }
            } else {
                weight = points[j * width + dimensions];
                for (int axis = 0; axis < dimensions; axis++) {
                    const T x = points[j * width + axis];
#pragma unroll
                    for (int s = 0; s < S; s++)
                        squares[s] = fma(x - own[s][axis], x - own[s][axis], squares[s]);
                }
            }
#pragma unroll
            for (int i = 0; i < S * G; i++)
                part[i / G][i % G] += gaussian(squares[i / G], scale[i % G], weight);
        }
#pragma unroll
        for (int i = 0; i < S * G; i++) total[i / G][i % G] += part[i / G][i % G];
    }

#pragma unroll
    for (int i = 0; i < S * G; i++) {
        const T sum = team_sum(total[i / G][i % G], team);
        if (member == 0 && first + i / G < n_points && first_scale + i % G < n_scales)
            totals[(set * n_scales + first_scale + i % G) * n_points + first + i / G] = sum;
    }
}
