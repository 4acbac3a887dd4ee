// Mean shift: move each seed to the weighted mean of the points around it, for several steps.
//
// A seed is a row of coordinates and then the three fields below. A set's `limits` are the
// kernel's scale (for the flat kernel, its squared radius) and the square of a negligible step.
// Seeds that still move at the end join `next_queue`, so that later launches waste no threads on
// those that have arrived. With no `queue`, every seed takes part. Blocks are numbered by set,
// then by group of seeds; a launch takes those from `first_block` on.
#include "pairs.cuh"

enum Field { DENSITY, STEPS, CONVERGED, FIELDS };

// A set's queue is its length and then that many seeds. Gives -1 past the end.
__device__ __forceinline__ int queued_seed(const int* queue, i64 set, int n_seeds, i64 place) {
    if (!queue) return place < n_seeds ? int(place) : -1;
    queue += set * (n_seeds + 1ll);
    return place < queue[0] ? queue[1 + place] : -1;
}

__device__ __forceinline__ void enqueue(int* queue, i64 set, int n_seeds, int seed) {
    if (!queue) return;
    queue += set * (n_seeds + 1ll);
    queue[1 + atomicAdd(queue, 1)] = seed;
}

template <bool FLAT, class T> __device__ __forceinline__ T weighed(T squares, T scale, T weight) {
    if constexpr (FLAT) return squares <= scale ? weight : 0;
    else return gaussian(squares, scale, weight);
}

// Up to 8 dimensions: a thread holds S seeds in registers. Float points come divided by their
// bandwidth, so that the scale is 1 and costs no instruction.
template <class T, int D, int S, bool FLAT>
__global__ void __launch_bounds__(THREADS, 2) weighted_mean(
    const T* __restrict__ points,  // (sets, n_points, D + 1)
    const T* __restrict__ limits,  // (sets, 2)
    T* seeds,                      // (sets, n_seeds, D + FIELDS)
    const int* queue, int* next_queue,  // (sets, 1 + n_seeds)
    int n_points, int n_seeds, int groups, int steps, int team, i64 first_block) {
    __shared__ Point<T, D> tile[TILE];

    const i64 block = first_block + blockIdx.x, set = block / groups;
    const i64 first = (block % groups * (THREADS / team) + threadIdx.x / team) * S;
    const int member = threadIdx.x & (team - 1);
    const T scale = limits[2 * set], negligible = limits[2 * set + 1];
    points += set * n_points * (D + 1);
    seeds += set * n_seeds * (D + FIELDS);

    int seed[S];  // -1 once it has arrived
    T at[S][D];
    bool moving = false;
#pragma unroll
    for (int s = 0; s < S; s++) {
        seed[s] = queued_seed(queue, set, n_seeds, first + s);
        moving |= seed[s] >= 0;
#pragma unroll
        for (int axis = 0; axis < D; axis++)
            at[s][axis] = seed[s] < 0 ? 0 : seeds[i64(seed[s]) * (D + FIELDS) + axis];
    }

    for (int step = 0; step < steps && __syncthreads_or(moving); step++) {
        T sums[S][D + 1] = {};  // the pull along each axis, and the density
        for (i64 start = 0; start < n_points; start += TILE) {
            const int count = int(min(n_points - start, i64(TILE)));
            if (step == 0 || n_points > TILE) load_tile(tile, points + start * (D + 1), count);
            T part[S][D + 1] = {};  // summing by tile keeps float's rounding small
#pragma unroll 2
            for (int j = moving ? member : count; j < count; j += team) {
                const Point<T, D> point = tile[j];
#pragma unroll
                for (int s = 0; s < S; s++) {
                    constexpr bool PRESCALED = sizeof(T) == 4;
                    T offset[D], squares = PRESCALED ? -point.column[D] : 0, near;
#pragma unroll
                    for (int axis = 0; axis < D; axis++) {
                        offset[axis] = point.column[axis] - at[s][axis];
                        squares = fma(offset[axis], offset[axis], squares);
                    }
                    if constexpr (PRESCALED) near = exp2f(-squares);
                    else near = weighed<FLAT>(squares, scale, point.column[D]);
#pragma unroll
                    for (int axis = 0; axis < D; axis++)
                        part[s][axis] = fma(near, offset[axis], part[s][axis]);
                    part[s][D] += near;
                }
            }
#pragma unroll
            for (int i = 0; i < S * (D + 1); i++) sums[i % S][i / S] += part[i % S][i / S];
        }

        moving = false;
#pragma unroll
        for (int s = 0; s < S; s++) {
            const T density = team_sum(sums[s][D], team);
            T length = 0;
#pragma unroll
            for (int axis = 0; axis < D; axis++) {
                const T move = team_sum(sums[s][axis], team) / (density > 0 ? density : 1);
                at[s][axis] += move;
                length += move * move;
            }
            const bool arrived = length <= negligible;
            if (seed[s] >= 0 && member == 0 && (arrived || step == steps - 1)) {
                T* row = seeds + i64(seed[s]) * (D + FIELDS);
#pragma unroll
                for (int axis = 0; axis < D; axis++) row[axis] = at[s][axis];
                row[D + DENSITY] = density;
                row[D + STEPS] += step + 1;
                row[D + CONVERGED] = arrived;
                if (!arrived) enqueue(next_queue, set, n_seeds, seed[s]);
            }
            if (arrived) seed[s] = -1;
            moving |= seed[s] >= 0;
        }
    }
}

// Any number of dimensions: a block has S seeds. For each tile its threads first weigh a point
// each, and then sum an axis of a seed each, into `sums`.
template <class T, int S, bool FLAT>
__global__ void __launch_bounds__(THREADS, 2) weighted_mean_wide(
    const T* __restrict__ points,  // (sets, n_points, dimensions + 1)
    const T* __restrict__ limits,  // (sets, 2)
    T* seeds,                      // (sets, n_seeds, dimensions + FIELDS)
    const int* queue, int* next_queue,  // (sets, 1 + n_seeds)
    int n_points, int n_seeds, int groups, int steps, int dimensions,
    T* sums,                       // (sets, n_seeds, dimensions + 1)
    i64 first_block) {
    __shared__ T near[S][THREADS + 1];  // padded against bank conflicts
    __shared__ int seed[S];             // -1 once it has arrived

    const i64 block = first_block + blockIdx.x, set = block / groups;
    const i64 row_width = dimensions + FIELDS;
    const int width = dimensions + 1, thread = threadIdx.x;
    const T scale = limits[2 * set], negligible = limits[2 * set + 1];
    points += set * n_points * width;
    seeds += set * n_seeds * row_width;
    sums += set * n_seeds * width;

    int own = thread < S ? queued_seed(queue, set, n_seeds, block % groups * S + thread) : -1;
    if (thread < S) seed[thread] = own;
    for (int step = 0; step < steps && __syncthreads_or(own >= 0); step++) {
        for (i64 start = 0; start < n_points; start += THREADS) {
            const int count = int(min(n_points - start, i64(THREADS)));
            const T* tile = points + start * width;
            if (thread < count) {
                const T* point = tile + i64(thread) * width;
#pragma unroll 1
                for (int s = 0; s < S; s++) {
                    if (seed[s] < 0) continue;
                    const T* at = seeds + seed[s] * row_width;
                    T squares = 0;
                    for (int axis = 0; axis < dimensions; axis++)
                        squares = fma(point[axis] - at[axis], point[axis] - at[axis], squares);
                    near[s][thread] = weighed<FLAT>(squares, scale, point[dimensions]);
                }
            }
            __syncthreads();
            for (int item = thread; item < S * width; item += THREADS) {
                const int s = item / width, axis = item % width;
                if (seed[s] < 0) continue;
                const T at = seeds[seed[s] * row_width + axis];
                T part = 0;
                for (int j = 0; j < count; j++)
                    part += near[s][j] * (axis < dimensions ? tile[i64(j) * width + axis] - at : 1);
                T& sum = sums[i64(seed[s]) * width + axis];
                sum = start ? sum + part : part;
            }
            __syncthreads();
        }
        if (own < 0) continue;
        T* row = seeds + own * row_width;
        const T* pull = sums + i64(own) * width;
        const T density = pull[dimensions];
        T length = 0;
        for (int axis = 0; axis < dimensions; axis++) {
            const T move = pull[axis] / (density > 0 ? density : 1);
            row[axis] += move;
            length += move * move;
        }
        row[dimensions + DENSITY] = density;
        row[dimensions + STEPS] += 1;
        row[dimensions + CONVERGED] = length <= negligible;
        if (length <= negligible) seed[thread] = own = -1;
    }
    if (own >= 0) enqueue(next_queue, set, n_seeds, own);
}
