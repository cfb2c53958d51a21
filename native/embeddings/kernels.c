// The loops of a sharded table's step. `trainshed_job/embeddings/kernels.py` calls them, and has the same in NumPy.
//
// All arrays are contiguous. A function that returns a bool does nothing, and gives false, if an index is out of range.
#include <stdbool.h>
#include <stdint.h>
#include <string.h>

#define EXPORT __attribute__((visibility("default")))

#define MOST_DIGIT_BITS 11  // so that the counts of a sorting pass stay in the nearest cache
#define CACHE_LINE_FLOATS 16
#define ROWS_AHEAD 8  // a table's rows lie all over the memory, so each is asked for this long before it is needed
#define PARTIAL_SUMS 16

static bool all_below(const int64_t *indices, int64_t count, int64_t limit) {
    bool is_any_outside = false;
    for (int64_t i = 0; i < count; i++)
        is_any_outside |= (uint64_t)indices[i] >= (uint64_t)limit;
    return !is_any_outside;
}

// The row to ask for while the one at `places[i]` is worked on.
static const float *row_ahead(const float *array, int64_t width, const int64_t *places, int64_t count, int64_t i) {
    return array + places[i + ROWS_AHEAD < count ? i + ROWS_AHEAD : i] * width;
}

// Turn ids into keys, as `layout.py` defines them.
EXPORT bool find_keys(const int64_t *ids, int64_t count, int64_t rows, const int64_t *lane_keys, int64_t lanes,
                      int64_t *keys) {
    if (!all_below(ids, count, rows))
        return false;
    for (int64_t i = 0; i < count; i++)
        keys[i] = lane_keys[(uint64_t)ids[i] % lanes] + (uint64_t)ids[i] / lanes;
    return true;
}

// One pass of a radix sort: put the positions `from` into `to`, ordered by one digit of their values.
static void sort_by_digit(const int64_t *values, int64_t count, int shift, int bits, const int64_t *from, int64_t *to) {
    int64_t next[1 << MOST_DIGIT_BITS];
    int64_t mask = (1 << bits) - 1;
    memset(next, 0, sizeof *next << bits);
    for (int64_t i = 0; i < count; i++)
        next[values[i] >> shift & mask]++;
    int64_t start = 0;
    for (int64_t digit = 0; digit <= mask; digit++) {
        int64_t size = next[digit];
        next[digit] = start;
        start += size;
    }
    for (int64_t i = 0; i < count; i++)
        to[next[values[from[i]] >> shift & mask]++] = from[i];
}

// Fill `order` with the positions of the values in ascending order. Equal values keep their order.
static void sort_positions(const int64_t *values, int64_t count, int64_t *order, int64_t *spare) {
    uint64_t used_bits = 1;
    for (int64_t i = 0; i < count; i++)
        used_bits |= values[i];
    int bits = 64 - __builtin_clzll(used_bits);
    int passes = (bits + MOST_DIGIT_BITS - 1) / MOST_DIGIT_BITS;
    int digit_bits = (bits + passes - 1) / passes;
    int64_t *buffers[] = {order, spare};  // used in turn, so that the last pass fills `order`
    for (int64_t i = 0; i < count; i++)
        buffers[passes % 2][i] = i;
    for (int pass = 0; pass < passes; pass++) {
        int left = passes - pass;
        sort_by_digit(values, count, pass * digit_bits, digit_bits, buffers[left % 2], buffers[(left - 1) % 2]);
    }
}

// Group equal keys, and return the number of groups. `result` holds the four arrays of a `Groups`, each `count` long.
EXPORT int64_t group(const int64_t *keys, int64_t count, int64_t *result) {
    int64_t *distinct = result;
    int64_t *places = result + count;
    int64_t *users = result + 2 * count;
    int64_t *starts = result + 3 * count;
    sort_positions(keys, count, users, places);
    int64_t groups = 0;
    for (int64_t i = 0; i < count; i++) {
        // The next group's entries are written either way, since a branch here could not be predicted.
        int64_t key = keys[users[i]];
        distinct[groups] = key;
        starts[groups] = i;
        groups += i == 0 || key != keys[users[i - 1]];
        places[users[i]] = groups - 1;
    }
    return groups;
}

// Copy the array's rows at these places into `taken`.
EXPORT bool take_rows(const float *array, int64_t rows, int64_t width, const int64_t *places, int64_t count,
                      float *taken) {
    if (!all_below(places, count, rows))
        return false;
    for (int64_t i = 0; i < count; i++) {
        const float *ahead = row_ahead(array, width, places, count, i);
        const float *row = array + places[i] * width;
        float *copy = taken + i * width;
        int64_t column = 0;
        for (; column + CACHE_LINE_FLOATS <= width; column += CACHE_LINE_FLOATS) {
            __builtin_prefetch(ahead + column);
            memcpy(copy + column, row + column, CACHE_LINE_FLOATS * sizeof *row);
        }
        __builtin_prefetch(ahead + width - 1);
        for (; column < width; column++)
            copy[column] = row[column];
    }
    return true;
}

// Add `factor * added` to the array's rows at these places, one after another.
EXPORT bool add_rows(float *restrict array, int64_t rows, int64_t width, const int64_t *places, int64_t count,
                     const float *restrict added, float factor) {
    if (!all_below(places, count, rows))
        return false;
    for (int64_t i = 0; i < count; i++) {
        const float *ahead = row_ahead(array, width, places, count, i);
        const float *change = added + i * width;
        float *row = array + places[i] * width;
        int64_t column = 0;
        for (; column + CACHE_LINE_FLOATS <= width; column += CACHE_LINE_FLOATS) {
            __builtin_prefetch(ahead + column);
            for (int within = 0; within < CACHE_LINE_FLOATS; within++)
                row[column + within] += factor * change[column + within];
        }
        __builtin_prefetch(ahead + width - 1);
        for (; column < width; column++)
            row[column] += factor * change[column];
    }
    return true;
}

// The sum of the values' squares, in double precision.
EXPORT double sum_squares(const float *values, int64_t count) {
    double partial[PARTIAL_SUMS] = {0};  // with a single sum, each addition would wait for the one before
    int64_t i = 0;
    for (; i + PARTIAL_SUMS <= count; i += PARTIAL_SUMS)
        for (int part = 0; part < PARTIAL_SUMS; part++)
            partial[part] += (double)values[i + part] * values[i + part];
    double total = 0;
    for (; i < count; i++)
        total += (double)values[i] * values[i];
    for (int part = 0; part < PARTIAL_SUMS; part++)
        total += partial[part];
    return total;
}
