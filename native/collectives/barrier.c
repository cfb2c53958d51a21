// A barrier in shared memory, at which a rank may sleep until the last one wakes it.
#include <errno.h>
#include <limits.h>
#include <linux/futex.h>
#include <sched.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#include "window.h"

static double now_s(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec + now.tv_nsec * 1e-9;
}

// The count of arrivals at which all ranks have come to this rank's latest barrier.
static uint32_t full_count(const struct window *window) {
    return (uint32_t)(*window->barriers * window->size);
}

static bool is_open(const struct window *window, uint32_t arrivals) {
    return (int32_t)(arrivals - full_count(window)) >= 0;
}

static void arrive(struct window *window) {
    struct gate *gate = window->gate;
    ++*window->barriers;
    bool is_last = ++gate->arrivals == full_count(window);
    if (is_last && gate->sleepers)
        syscall(SYS_futex, &gate->arrivals, FUTEX_WAKE, INT_MAX, NULL, NULL, 0);
}

// Tell the processor that this is a loop that only waits.
static void relax(void) {
#ifdef __x86_64__
    __builtin_ia32_pause();
#else
    __asm__ volatile("yield");
#endif
}

// Sleep unless the count of arrivals has changed. Gives false if the time has run out, or a signal has come.
static bool sleep_at(struct gate *gate, uint32_t arrivals, double seconds) {
    struct timespec limit = {.tv_sec = (time_t)seconds, .tv_nsec = (long)((seconds - (time_t)seconds) * 1e9)};
    gate->sleepers++;
    long result = syscall(SYS_futex, &gate->arrivals, FUTEX_WAIT, arrivals, &limit, NULL, 0);
    gate->sleepers--;
    return result == 0 || errno == EAGAIN;
}

bool pass_barrier(struct window *window) {
    bool is_resumed = window->is_at_barrier;
    if (!is_resumed)
        arrive(window);
    window->is_at_barrier = true;
    double began_s = now_s() - (is_resumed ? window->patience_s : 0);
    for (;;) {
        uint32_t arrivals = window->gate->arrivals;
        if (is_open(window, arrivals))
            break;
        double waited_s = now_s() - began_s;
        if (waited_s < window->hold_s)
            relax();
        else if (waited_s < window->spin_s)
            sched_yield();
        else if (!sleep_at(window->gate, arrivals, window->patience_s))
            return false;
    }
    window->is_at_barrier = false;
    return true;
}
