// Finds the sound records with which a buffer begins. `trainshed_job/pipes/scanner.py` calls it.
//
// A scan stops at the first record that is cut short, damaged or otherwise unusual, and leaves that to the parser in
// Python, which alone skips records and words errors. Both processors are little-endian, as the formats are.
//
// Each scan finds up to `most` records, and sets `*count`. The data of record `i` lies from `starts[i]` to `ends[i]`.
// It returns the bytes that those records take.
#include <stdbool.h>
#include <stdint.h>
#include <string.h>
#include <sys/param.h>

#define EXPORTED __attribute__((visibility("default")))

#ifdef __x86_64__
#include <cpuid.h>
#include <nmmintrin.h>
#define USES_CRC __attribute__((target("sse4.2,crc32")))
#define crc_of_word _mm_crc32_u64
#define crc_of_byte _mm_crc32_u8
#else
#include <arm_acle.h>
#include <sys/auxv.h>
#define USES_CRC __attribute__((target("crc")))
#define crc_of_word __crc32cd
#define crc_of_byte __crc32cb
#endif

// A TFRecord is its length, the checksum of the length, its data, and the checksum of the data.
#define LENGTH_BYTES 8
#define CHECKSUM_BYTES 4
#define TFRECORD_HEADER_BYTES (LENGTH_BYTES + CHECKSUM_BYTES)
#define MASK_DELTA 0xA282EAD8u
#define LANES 4  // records whose checksums are worked out side by side

// A RecordIO part is the magic number, a word with a flag above the length, its data, and padding to 4 bytes.
#define RECORDIO_MAGIC 0xCED7230Au
#define RECORDIO_HEADER_BYTES 8
#define RECORDIO_LENGTH_BITS 29

static uint32_t read_32(const uint8_t *bytes) {
    uint32_t value;
    memcpy(&value, bytes, sizeof value);
    return value;
}

static uint64_t read_64(const uint8_t *bytes) {
    uint64_t value;
    memcpy(&value, bytes, sizeof value);
    return value;
}

// The state of a CRC-32C after these bytes.
USES_CRC static uint32_t extended(uint64_t state, const uint8_t *bytes, uint64_t length) {
    uint64_t done = 0;
    for (; done + 8 <= length; done += 8)
        state = crc_of_word(state, read_64(bytes + done));
    for (; done < length; done++)
        state = crc_of_byte(state, bytes[done]);
    return state;
}

// Whether the checksum that is stored here is that of a CRC with this state. TFRecord masks it.
static bool matches(uint32_t state, const uint8_t *checksum) {
    uint32_t crc = ~state;
    return (crc >> 15 | crc << 17) + MASK_DELTA == read_32(checksum);
}

// How many of these records have the right checksum of their data, before the first that has not.
//
// A step of a CRC must wait for the one before, so the processor is given those of several records at once.
USES_CRC static uint64_t count_sound(const uint8_t *data, const int64_t *starts, const int64_t *ends, uint64_t count) {
    for (uint64_t first = 0; first < count; first += LANES) {
        const uint8_t *bytes[LANES];
        uint64_t lengths[LANES];
        uint64_t states[LANES];
        uint64_t shortest = UINT64_MAX;
        for (int lane = 0; lane < LANES; lane++) {
            uint64_t record = MIN(first + lane, count - 1);  // spare lanes repeat the last record
            bytes[lane] = data + starts[record];
            lengths[lane] = ends[record] - starts[record];
            states[lane] = UINT32_MAX;
            shortest = MIN(shortest, lengths[lane]);
        }
        uint64_t done = 0;
        for (; done + 8 <= shortest; done += 8)
            for (int lane = 0; lane < LANES; lane++)
                states[lane] = crc_of_word(states[lane], read_64(bytes[lane] + done));
        for (int lane = 0; lane < LANES; lane++) {
            uint32_t state = extended(states[lane], bytes[lane] + done, lengths[lane] - done);
            if (!matches(state, bytes[lane] + lengths[lane]))
                return first + lane;
        }
    }
    return count;
}

// Whether this processor has the instructions for CRC-32C.
EXPORTED bool can_scan(void) {
#ifdef __x86_64__
    unsigned eax, ebx, ecx, edx;
    return __get_cpuid(1, &eax, &ebx, &ecx, &edx) && (ecx & bit_SSE4_2);
#else
    return getauxval(AT_HWCAP) & HWCAP_CRC32;
#endif
}

// Finds TFRecords whose two checksums are right.
EXPORTED uint64_t scan_tfrecord(
    const uint8_t *data, uint64_t size, int64_t *starts, int64_t *ends, uint64_t most, uint64_t *count) {
    const uint64_t overhead = TFRECORD_HEADER_BYTES + CHECKSUM_BYTES;
    uint64_t place = 0;
    for (*count = 0; *count < most && size - place >= overhead; ++*count) {
        uint64_t length = read_64(data + place);
        uint64_t start = place + TFRECORD_HEADER_BYTES;
        if (length > size - place - overhead)
            break;
        if (!matches(extended(UINT32_MAX, data + place, LENGTH_BYTES), data + place + LENGTH_BYTES))
            break;
        starts[*count] = start;
        ends[*count] = start + length;
        place += length + overhead;
    }
    *count = count_sound(data, starts, ends, *count);
    return *count ? ends[*count - 1] + CHECKSUM_BYTES : 0;
}

// Finds RecordIO records that have one part each.
EXPORTED uint64_t scan_recordio(
    const uint8_t *data, uint64_t size, int64_t *starts, int64_t *ends, uint64_t most, uint64_t *count) {
    uint64_t place = 0;
    for (*count = 0; *count < most && size - place >= RECORDIO_HEADER_BYTES; ++*count) {
        uint64_t length = read_32(data + place + 4);
        uint64_t start = place + RECORDIO_HEADER_BYTES;
        uint64_t padded = (length + 3) / 4 * 4;
        bool has_flag = length >> RECORDIO_LENGTH_BITS;
        if (read_32(data + place) != RECORDIO_MAGIC || has_flag || padded > size - start)
            break;
        starts[*count] = start;
        ends[*count] = start + length;
        place = start + padded;
    }
    return place;
}

// Finds lines that end in a newline, which is no part of their data.
EXPORTED uint64_t scan_textline(
    const uint8_t *data, uint64_t size, int64_t *starts, int64_t *ends, uint64_t most, uint64_t *count) {
    uint64_t place = 0;
    for (*count = 0; *count < most; ++*count) {
        const uint8_t *newline = memchr(data + place, '\n', size - place);
        if (!newline)
            break;
        starts[*count] = place;
        ends[*count] = newline - data;
        place = newline - data + 1;
    }
    return place;
}
