// The sum of arrays of floats over the ranks of one host, with the same bits as `reduction.py` gives.
//
// The arrays are one stream, which is cut into chunks, and each chunk into a share for each rank. In one turn a rank
//   - offers the other ranks their shares of a chunk,
//   - adds up its own share of the chunk before, and
//   - collects the others' totals of the chunk before that.
// A barrier ends the turn. A rank writes only to its own slot, which has a part for each rank: for another rank the
// offer, and for itself the total.
#include <string.h>
#ifdef __x86_64__
#include <cpuid.h>
#endif

#include "window.h"

#define MOST_SHARE_FLOATS (128 << 10)  // more would leave the caches; less would take more barriers
#define CACHE_LINE_FLOATS 16
#define UNCACHED_FROM_FLOATS (2 << 20)  // a result of this size would leave the caches before it is read

// A loop's target is either apart from a source or the very same, and then the order of its steps does not matter.
#define IN_ANY_ORDER _Pragma("clang loop vectorize(assume_safety)")
// A function whose loops are compiled anew for each instruction set of its callers.
#define INLINED static inline __attribute__((always_inline))

typedef float line __attribute__((vector_size(CACHE_LINE_FLOATS * sizeof(float))));

struct sum {
    const float *const *sources;
    float *const *targets;  // each may be its source
    const int64_t *ends;    // where each array ends in the stream
    int64_t arrays;
    float before;  // the factor of each input
    float divisor;
    float after;  // the factor of the result
    int64_t first_slot;
    int64_t turns;  // that are over
};

// What is left of one rank's share of a chunk.
struct share {
    int64_t start;  // of the whole share, in the stream
    int64_t next;
    int64_t end;
    int64_t array;  // the one that holds `next`, or an earlier one
};

// The stretch of a share that lies in one array.
struct piece {
    const float *source;
    float *target;
    int64_t offset;  // in the share
    int64_t count;
};

static int64_t least(int64_t first, int64_t second) {
    return first < second ? first : second;
}

static int64_t part_floats(const struct window *window) {
    int64_t lines = window->slot_bytes / (int64_t)sizeof(float) / window->size / CACHE_LINE_FLOATS;
    return least(lines * CACHE_LINE_FLOATS, MOST_SHARE_FLOATS);
}

// The part for `rank` of the slot that `writer` fills in a turn.
static float *part_of(const struct window *window, const struct sum *sum, int64_t turn, int64_t writer, int64_t rank) {
    int64_t slot = (sum->first_slot + turn) % 2 * window->size + writer;
    return (float *)(window->slots + slot * window->slot_bytes) + rank * part_floats(window);
}

// A rank's share of a chunk. It is empty if there is no such chunk.
static struct share share_of(const struct window *window, const struct sum *sum, int64_t chunk, int64_t rank) {
    int64_t chunk_floats = part_floats(window) * window->size;
    int64_t first = chunk * chunk_floats;
    int64_t count = least(chunk_floats, sum->ends[sum->arrays - 1] - first);
    if (chunk < 0 || count <= 0)
        return (struct share){0};
    struct share share = {.start = first + count * rank / window->size};
    share.next = share.start;
    share.end = first + count * (rank + 1) / window->size;
    for (int64_t last = sum->arrays - 1; share.array < last;) {  // a binary search for its first array
        int64_t middle = (share.array + last) / 2;
        if (sum->ends[middle] > share.start)
            last = middle;
        else
            share.array = middle + 1;
    }
    return share;
}

// Take the share's next piece. Gives false if none is left.
static bool take_piece(const struct sum *sum, struct share *share, struct piece *piece) {
    if (share->next == share->end)
        return false;
    while (sum->ends[share->array] <= share->next)
        share->array++;
    int64_t skipped = share->next - (share->array ? sum->ends[share->array - 1] : 0);
    piece->source = sum->sources[share->array] + skipped;
    piece->target = sum->targets[share->array] + skipped;
    piece->offset = share->next - share->start;
    piece->count = least(share->end, sum->ends[share->array]) - share->next;
    share->next += piece->count;
    return true;
}

// Copy a piece's total into its target. A large result that has memory of its own is written past the caches, which
// saves reading that memory first.
INLINED void deliver(const struct sum *sum, struct piece piece, const float *total) {
    int64_t done = 0;
    if (piece.target != piece.source && sum->ends[sum->arrays - 1] >= UNCACHED_FROM_FLOATS) {
        for (; done < piece.count && (uintptr_t)(piece.target + done) % sizeof(line); done++)
            piece.target[done] = total[done];
        for (; done + CACHE_LINE_FLOATS <= piece.count; done += CACHE_LINE_FLOATS) {
            line floats;
            memcpy(&floats, total + done, sizeof floats);
            __builtin_nontemporal_store(floats, (line *)(piece.target + done));
        }
        atomic_thread_fence(memory_order_seq_cst);  // such stores are not ordered by themselves
    }
    memcpy(piece.target + done, total + done, (piece.count - done) * sizeof(float));
}

static void offer(const struct window *window, const struct sum *sum, int64_t peer) {
    float *part = part_of(window, sum, sum->turns, window->rank, peer);
    struct share share = share_of(window, sum, sum->turns, peer);
    for (struct piece piece; take_piece(sum, &share, &piece);)
        memcpy(part + piece.offset, piece.source, piece.count * sizeof(float));
}

// What a rank adds to a piece of this rank's share.
static const float *input_of(const struct window *window, const struct sum *sum, struct piece piece, int64_t rank) {
    if (rank == window->rank)
        return piece.source;
    return part_of(window, sum, sum->turns - 1, rank, window->rank) + piece.offset;
}

// Add all ranks' inputs in the order of the ranks, into `total`.
INLINED void add_piece(const struct window *window, const struct sum *sum, struct piece piece, float *total) {
    const float before = sum->before, divisor = sum->divisor, after = sum->after;
    const float *so_far = input_of(window, sum, piece, 0);
    float factor = before;  // what `so_far` is still to be multiplied by
    for (int64_t rank = 1; rank < window->size - 1; rank++) {
        const float *input = input_of(window, sum, piece, rank);
        IN_ANY_ORDER for (int64_t i = 0; i < piece.count; i++)
            total[i] = so_far[i] * factor + input[i] * before;
        so_far = total;
        factor = 1;
    }
    const float *last = input_of(window, sum, piece, window->size - 1);
    if (divisor == 1) {
        IN_ANY_ORDER for (int64_t i = 0; i < piece.count; i++)
            total[i] = (so_far[i] * factor + last[i] * before) * after;
    } else {
        IN_ANY_ORDER for (int64_t i = 0; i < piece.count; i++)
            total[i] = (so_far[i] * factor + last[i] * before) / divisor * after;
    }
}

INLINED void add_up(const struct window *window, const struct sum *sum) {
    float *total = part_of(window, sum, sum->turns, window->rank, window->rank);
    struct share share = share_of(window, sum, sum->turns - 1, window->rank);
    for (struct piece piece; take_piece(sum, &share, &piece);) {
        add_piece(window, sum, piece, total + piece.offset);
        deliver(sum, piece, total + piece.offset);
    }
}

INLINED void collect(const struct window *window, const struct sum *sum, int64_t peer) {
    const float *total = part_of(window, sum, sum->turns + 1, peer, peer);  // the turn before has the next one's slots
    struct share share = share_of(window, sum, sum->turns - 2, peer);
    for (struct piece piece; take_piece(sum, &share, &piece);)
        deliver(sum, piece, total + piece.offset);
}

INLINED void take_turn(const struct window *window, const struct sum *sum) {
    for (int64_t distance = 1; distance < window->size; distance++) {
        int64_t peer = (window->rank + distance) % window->size;
        offer(window, sum, peer);
        collect(window, sum, peer);
    }
    add_up(window, sum);
}

static void (*take_fastest_turn)(const struct window *, const struct sum *) = take_turn;

#ifdef __x86_64__
#define AVX_REGISTERS 6  // the bits by which the system says that it saves them

__attribute__((target("avx"))) static void take_turn_with_avx(const struct window *window, const struct sum *sum) {
    take_turn(window, sum);
}

__attribute__((constructor, target("xsave"))) static void use_avx_if_present(void) {
    unsigned features = 0, unused;
    __get_cpuid(1, &unused, &unused, &features, &unused);
    if ((features & bit_AVX) && (features & bit_OSXSAVE) && (__builtin_ia32_xgetbv(0) & AVX_REGISTERS) == AVX_REGISTERS)
        take_fastest_turn = take_turn_with_avx;
}
#endif

// Carry out the sum, with all the other ranks. Gives false if a barrier does; the next call then goes on from there.
EXPORT bool sum_floats(struct window *window, struct sum *sum) {
    int64_t chunk_floats = part_floats(window) * window->size;
    int64_t chunks = (sum->ends[sum->arrays - 1] + chunk_floats - 1) / chunk_floats;
    for (;; sum->turns++) {
        if (!window->is_at_barrier)
            take_fastest_turn(window, sum);
        if (sum->turns > chunks)  // the last turn has only read, so it needs no barrier
            return true;
        if (!pass_barrier(window))
            return false;
    }
}
