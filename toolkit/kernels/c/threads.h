/* The one thread pool. Worker t waits for task t, so that from step to step a core meets the data
 * it has cached. The caller runs task 0 and then any task that its worker has not yet claimed, so a
 * sleeping, descheduled or missing worker delays nothing and changes no result. */
#pragma once
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <time.h>

#include "common.h"

enum {
    MAX_THREADS = 256,
    CACHE_LINE = 128,
    SPINS_PER_YIELD = 256,
    NANOSECONDS_AWAKE = 1000000, /* long enough to bridge the Python between two steps */
};

typedef int (*kernel)(void **arrays, const void *args, i64 task, i64 tasks);

/* Subnormal results, which optimizer state decays into, are many times slower on most CPUs.
 * Kernels flush them to zero; the caller's own setting is put back afterwards. */
#if defined(__x86_64__)
enum { FLUSH_TO_ZERO = 1 << 15 };
INLINE uint64_t float_mode(void) { return __builtin_ia32_stmxcsr(); }
INLINE void set_float_mode(uint64_t mode) { __builtin_ia32_ldmxcsr(mode); }
INLINE void relax(void) { __builtin_ia32_pause(); }
#elif defined(__aarch64__)
enum { FLUSH_TO_ZERO = 1 << 24 };
INLINE uint64_t float_mode(void) {
    uint64_t mode;
    __asm__ volatile("mrs %0, fpcr" : "=r"(mode));
    return mode;
}
INLINE void set_float_mode(uint64_t mode) { __asm__ volatile("msr fpcr, %0" : : "r"(mode)); }
INLINE void relax(void) { __asm__ volatile("yield"); }
#else
enum { FLUSH_TO_ZERO = 0 };
INLINE uint64_t float_mode(void) { return 0; }
INLINE void set_float_mode(uint64_t mode) { (void)mode; }
INLINE void relax(void) {}
#endif

static struct {
    kernel function;
    void **arrays;
    const void *args;
    i64 tasks, workers;
    _Alignas(CACHE_LINE) atomic_int unfinished, failed;
    _Alignas(CACHE_LINE) atomic_int sleepers;
    struct {
        _Alignas(CACHE_LINE) atomic_int open;
    } slots[MAX_THREADS];
    pthread_mutex_t bed;
    pthread_cond_t alarm;
} pool = {.bed = PTHREAD_MUTEX_INITIALIZER, .alarm = PTHREAD_COND_INITIALIZER};

static i64 nanoseconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * (i64)1000000000 + now.tv_nsec;
}

static void try_task(i64 task) {
    if (!pool.slots[task].open || !atomic_exchange(&pool.slots[task].open, 0)) return;
    if (pool.function(pool.arrays, pool.args, task, pool.tasks)) pool.failed = 1;
    pool.unfinished--;
}

static void await_task(i64 task) {
    for (i64 bedtime = nanoseconds() + NANOSECONDS_AWAKE; nanoseconds() < bedtime; sched_yield())
        for (int spin = 0; spin < SPINS_PER_YIELD; spin++, relax())
            if (pool.slots[task].open) return;
    pthread_mutex_lock(&pool.bed);
    pool.sleepers++;
    if (!pool.slots[task].open) pthread_cond_wait(&pool.alarm, &pool.bed);
    pool.sleepers--;
    pthread_mutex_unlock(&pool.bed);
}

static void *work(void *task) {
    set_float_mode(float_mode() | FLUSH_TO_ZERO);
    for (;;) {
        await_task((intptr_t)task);
        try_task((intptr_t)task);
    }
    return NULL;
}

static void hire(i64 workers) {
    sigset_t all, before; /* signals belong to Python's threads */
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    for (pthread_t thread; pool.workers < workers; pool.workers++) {
        if (pthread_create(&thread, NULL, work, (void *)(intptr_t)(pool.workers + 1))) break;
        pthread_detach(thread);
    }
    pthread_sigmask(SIG_SETMASK, &before, NULL);
}

/* Runs all tasks of a kernel. One caller at a time. */
static int run_tasks(kernel function, void **arrays, const void *args, i64 tasks) {
    if (tasks == 1) return function(arrays, args, 0, 1);
    if (pool.workers < tasks - 1) hire(tasks - 1);
    pool.function = function, pool.arrays = arrays, pool.args = args, pool.tasks = tasks;
    pool.failed = 0;
    pool.unfinished = tasks - 1;
    for (i64 task = 1; task < tasks; task++) pool.slots[task].open = 1;
    if (pool.sleepers) {
        pthread_mutex_lock(&pool.bed);
        pthread_cond_broadcast(&pool.alarm);
        pthread_mutex_unlock(&pool.bed);
    }
    int failed = function(arrays, args, 0, tasks);
    for (i64 task = 1; task < tasks; task++) try_task(task);
    for (i64 spin = 1; pool.unfinished; spin++, relax())
        if (spin % SPINS_PER_YIELD == 0) sched_yield();
    return failed || pool.failed;
}

/* A forked child has none of its parent's threads. */
static void forget_workers(void) {
    pool.workers = 0;
    pool.sleepers = 0;
    pthread_mutex_init(&pool.bed, NULL);
    pthread_cond_init(&pool.alarm, NULL);
}
