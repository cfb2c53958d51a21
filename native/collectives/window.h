// The ranks of one host, and the memory that they share. `trainshed_job/collectives/compiled.py` has the same structs.
#pragma once

#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

#define EXPORT __attribute__((visibility("default")))

// In the shared memory: what all ranks' barriers have in common.
struct gate {
    _Atomic uint32_t arrivals;  // at all barriers so far, of all ranks. It may wrap around
    _Atomic uint32_t sleepers;
};

// One rank's view of the shared memory.
struct window {
    struct gate *gate;
    _Atomic int64_t *barriers;  // this rank's count of them, by which the others tell who is absent
    char *slots;                // two for each rank: all the first ones, then all the second ones
    int64_t slot_bytes;
    int64_t rank;
    int64_t size;
    double hold_s;      // a wait keeps its core for this long,
    double spin_s;      // offers it to other threads until it has lasted this long, and then sleeps
    double patience_s;  // a sleep ends after this long, so that Python can look for a stall
    bool is_at_barrier;
};

// Wait for all ranks. Gives false if patience runs out or a signal comes first. The next call then goes on waiting at
// the same barrier.
EXPORT bool pass_barrier(struct window *window);
