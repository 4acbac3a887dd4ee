// Runs a grid on one CPU thread, with a fibre for each CUDA thread.
//
// Kernels are compiled with g++'s sanitizer instrumentation but linked against the hooks at the
// end of this file, so every load and store is checked for bounds and for shared-memory races.

#include <dlfcn.h>
#include <fenv.h>
#include <link.h>
#include <setjmp.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>
#include <ucontext.h>

struct Triple { unsigned x, y, z; };
Triple threadIdx, blockIdx, blockDim, gridDim;

struct Span {
    uintptr_t start, stop;
    bool holds(uintptr_t address, size_t size) const {
        return address >= start && address + size <= stop;
    }
};

struct Launch {  // mirrored in kernels.py
    void (*entry)(void**);
    void** arguments;
    Span* arrays;
    size_t n_arrays;
    unsigned char* dynamic_shared;
    size_t dynamic_bytes;
    Triple grid, block;
    unsigned poison, reverse, flush_subnormals;
    size_t fault_offset;
    char fault[200];
};

namespace {

constexpr int MAX_THREADS = 1024, STACK_BYTES = 64 << 10, DYNAMIC_CAPACITY = 256 << 10;
enum State { READY, AT_WARP_CALL, AT_BARRIER, DONE };
enum Access { READ, WRITE, ATOMIC, VOLATILE };

struct Fibre { jmp_buf context; State state; int line; Triple index; uint64_t offered; bool made; };
struct Touch { uint64_t time; int thread; };
struct History { Touch by[3]; };  // of one shared byte, indexed by Access

alignas(64) char stacks[MAX_THREADS][STACK_BYTES];
Fibre fibres[MAX_THREADS];
History histories[2 * DYNAMIC_CAPACITY];
jmp_buf scheduler, abandon;
Launch* launch;
Span image, shared, unrequested;  // the kernel's constants; all shared memory; its unused part
int current, n_threads, barrier_votes, barrier_size;
uint64_t exchanged[32], now, barrier_time, warp_time[32];
unsigned exchanging;

[[noreturn]] void fail(const char* what, void* code = nullptr) {
    snprintf(launch->fault, sizeof launch->fault, "%s (block %u,%u,%u, thread %d)", what,
             blockIdx.x, blockIdx.y, blockIdx.z, current);
    launch->fault_offset = code ? (uintptr_t)code - image.start - 1 : 0;
    _longjmp(abandon, 1);
}

void wait(State state, int line, uint64_t offered) {
    Fibre& self = fibres[current];
    self.state = state, self.line = line, self.offered = offered;
    if (!_setjmp(self.context)) _longjmp(scheduler, 1);
}

void fibre_main() {
    for (;;) launch->entry(launch->arguments), wait(DONE, 0, 0);
}

// swapcontext makes a system call, so it only starts a fibre; _longjmp does the switching.
void resume(int thread) {
    current = thread;
    threadIdx = fibres[thread].index;
    if (_setjmp(scheduler)) return;
    if (fibres[current].made) _longjmp(fibres[current].context, 1);
    fibres[current].made = true;
    static ucontext_t start;
    getcontext(&start);
    start.uc_stack = {stacks[current], 0, STACK_BYTES};
    makecontext(&start, fibre_main, 0);
    setcontext(&start);
}

size_t in_order(size_t i, size_t count) { return launch->reverse ? count - 1 - i : i; }

// Wakes the threads that wait in `state`. All that have not returned must be at the same call.
int release(int first, int count, State state, const char* complaint) {
    int waiting = 0, live = 0, line = 0;
    for (Fibre* f = fibres + first; f < fibres + first + count; f++) {
        live += f->state != DONE;
        if (f->state != state) continue;
        if (waiting++ && f->line != line) fail(complaint);
        line = f->line, f->state = READY;
    }
    if (waiting && waiting != live) fail(complaint);
    return waiting;
}

// A warp runs as far as it can before the next one starts: the least forgiving schedule.
void run_warp(int first) {
    const int lanes = n_threads - first < 32 ? n_threads - first : 32;
    do {
        for (int i = 0; i < lanes; i++)
            if (int thread = first + in_order(i, lanes); fibres[thread].state == READY)
                resume(thread);
        now++;
        exchanging = 0;
        for (int lane = 0; lane < 32; lane++) {
            const bool here = lane < lanes && fibres[first + lane].state == AT_WARP_CALL;
            exchanged[lane] = here ? fibres[first + lane].offered : launch->poison * 0x100000001ull;
            exchanging |= unsigned(here) << lane;
        }
    } while (release(first, lanes, AT_WARP_CALL, "a warp diverged at a warp intrinsic"));
}

void run_block() {
    for (uintptr_t at = shared.start; at + 4 <= shared.stop; at += 4) {
        if (unrequested.holds(at, 4)) at = unrequested.stop - 4;
        memcpy((void*)at, &launch->poison, 4);
    }
    for (int thread = 0; thread < n_threads; thread++) fibres[thread].state = READY;
    const int n_warps = (n_threads + 31) / 32;
    do {
        barrier_time = ++now;
        for (int warp = 0; warp < n_warps; warp++) run_warp(32 * in_order(warp, n_warps));
        barrier_votes = 0;
        for (int thread = 0; thread < n_threads; thread++) barrier_votes += fibres[thread].offered;
        barrier_size = release(0, n_threads, AT_BARRIER, "threads wait at different barriers");
    } while (barrier_size);
}

// __shared__ is thread_local, so the kernel library's TLS segment is its shared memory.
void locate(void* code) {
    Dl_info library;
    dladdr(code, &library);
    image = {(uintptr_t)library.dli_fbase, 0};
    dl_iterate_phdr([](dl_phdr_info* info, size_t, void*) {
        if (info->dlpi_addr != image.start) return 0;
        for (auto* part = info->dlpi_phdr; part < info->dlpi_phdr + info->dlpi_phnum; part++) {
            const uintptr_t tls = (uintptr_t)info->dlpi_tls_data;
            if (part->p_type == PT_LOAD) image.stop = image.start + part->p_vaddr + part->p_memsz;
            if (part->p_type == PT_TLS) shared = {tls, tls + part->p_memsz};
        }
        return 1;
    }, nullptr);
}

// CuPy compiles with -ftz=true. The CPU's switch covers double too, so only float kernels get it.
struct FloatMode {
    fenv_t before;
    explicit FloatMode(bool flush) {
        fegetenv(&before);
        fenv_t mode = before;
#if defined(__x86_64__)
        mode.__mxcsr |= flush ? 0x8040 : 0;
#elif defined(__aarch64__)
        mode.__fpcr |= flush << 24;
#endif
        fesetenv(&mode);
    }
    ~FloatMode() { fesetenv(&before); }
};

bool unordered(const Touch& touch) {
    if (touch.time < barrier_time || touch.thread == current) return false;
    return touch.thread / 32 != current / 32 || touch.time >= warp_time[current / 32];
}

// Two accesses of one kind are let through: many threads may well store the same flag.
void check_race(uintptr_t address, size_t size, Access access, void* code) {
    History* history = histories + (address - shared.start);
    for (History* byte = history; byte < history + size; byte++) {
        for (int other = READ; other <= ATOMIC; other++)
            if (other != access && unordered(byte->by[other]))
                fail("race in shared memory: no barrier since another thread used it", code);
        if (!unordered(byte->by[access])) byte->by[access] = {now, current};
    }
}

void check(const void* pointer, size_t size, Access access, void* code) {
    const uintptr_t address = (uintptr_t)pointer;
    if (address - (uintptr_t)stacks[current] < STACK_BYTES) return;
    if (shared.holds(address, size)) {
        if (address + size > unrequested.start && address < unrequested.stop)
            fail("out of bounds in dynamic shared memory", code);
        if (access != VOLATILE) check_race(address, size, access, code);
        return;
    }
    for (size_t i = 0; i < launch->n_arrays; i++)
        if (launch->arrays[i].holds(address, size)) return;
    if (access == READ && image.holds(address, size)) return;
    fail(access == READ ? "out-of-bounds read" : "out-of-bounds write", code);
}

}  // namespace

#define CALLER __builtin_return_address(0)

extern "C" {

size_t static_shared_bytes(void* entry) {
    locate(entry);
    return shared.stop - shared.start - DYNAMIC_CAPACITY;
}

int run_grid(Launch* request) {
    launch = request;
    locate((void*)launch->entry);
    const uintptr_t dynamic = (uintptr_t)launch->dynamic_shared;
    unrequested = {dynamic + launch->dynamic_bytes, dynamic + DYNAMIC_CAPACITY};
    gridDim = launch->grid, blockDim = launch->block;
    auto unravel = [](size_t i, Triple n) {
        return Triple{unsigned(i % n.x), unsigned(i / n.x % n.y), unsigned(i / n.x / n.y)};
    };
    n_threads = blockDim.x * blockDim.y * blockDim.z;
    for (int i = 0; i < n_threads; i++) fibres[i].index = unravel(i, blockDim);
    const FloatMode mode(launch->flush_subnormals);
    if (_setjmp(abandon)) {
        for (Fibre& fibre : fibres) fibre.made = false;
        return 1;
    }
    const size_t n_blocks = size_t(gridDim.x) * gridDim.y * gridDim.z;
    for (size_t i = 0; i < n_blocks; i++) {
        blockIdx = unravel(in_order(i, n_blocks), gridDim);
        run_block();
    }
    return 0;
}

// Called from cuda.h.
void emulated_fail(const char* what) { fail(what, CALLER); }
void emulated_atomic(const void* address, size_t size) { check(address, size, ATOMIC, CALLER); }
int emulated_lane() { return current % 32; }
void emulated_order_warp() { warp_time[current / 32] = now; }

int emulated_barrier(int vote, int line, bool count_against) {
    wait(AT_BARRIER, line, vote != 0);
    return count_against ? barrier_size - barrier_votes : barrier_votes;
}

unsigned emulated_exchange(unsigned mask, uint64_t value, int line, uint64_t* lanes) {
    if (mask != ~0u) fail("only the full warp mask is emulated", CALLER);
    wait(AT_WARP_CALL, line, value);
    memcpy(lanes, exchanged, sizeof exchanged);
    return exchanging;
}

// Called by g++'s instrumentation.
#define HOOK(name, n, access) void __tsan_##name##n(void* at) { check(at, n, access, CALLER); }
#define HOOKS(n) HOOK(read, n, READ) HOOK(write, n, WRITE) \
    HOOK(volatile_read, n, VOLATILE) HOOK(volatile_write, n, VOLATILE)
HOOKS(1) HOOKS(2) HOOKS(4) HOOKS(8) HOOKS(16)
void __tsan_read_range(void* at, size_t size) { check(at, size, READ, CALLER); }
void __tsan_write_range(void* at, size_t size) { check(at, size, WRITE, CALLER); }
void __tsan_init() {}
void __ubsan_handle_type_mismatch_v1() { fail("misaligned address", CALLER); }
void __ubsan_handle_out_of_bounds() { fail("index out of bounds of a fixed-size array", CALLER); }
void __ubsan_handle_divrem_overflow() { fail("integer division by zero", CALLER); }
void __ubsan_handle_shift_out_of_bounds() { fail("shift by the width or more", CALLER); }
void __ubsan_handle_float_cast_overflow() { fail("float does not fit the integer type", CALLER); }

}  // extern "C"
