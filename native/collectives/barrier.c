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

// Sleep unless the count of arrivals has changed. Gives false if the time has run out, or a signal has come.
static bool sleep_at(struct gate *gate, uint32_t arrivals, double seconds) {
    struct timespec limit = {.tv_sec = (time_t)seconds, .tv_nsec = (long)((seconds - (time_t)seconds) * 1e9)};
    gate->sleepers++;
    bool is_changed = syscall(SYS_futex, &gate->arrivals, FUTEX_WAIT, arrivals, &limit, NULL, 0) == 0 || errno == EAGAIN;
    gate->sleepers--;
    return is_changed;
}

bool pass_barrier(struct window *window, double spin_s) {
    if (window->is_at_barrier)
        spin_s = 0;  // this wait is a long one already
    else
        arrive(window);
    window->is_at_barrier = true;
    double spin_until = now_s() + spin_s;
    for (;;) {
        uint32_t arrivals = window->gate->arrivals;
        if (is_open(window, arrivals))
            break;
        if (now_s() < spin_until)
            sched_yield();
        else if (!sleep_at(window->gate, arrivals, window->patience_s))
            return false;
    }
    window->is_at_barrier = false;
    return true;
}
