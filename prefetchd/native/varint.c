/* Packed varints: counting, checking and decoding. */
#include "varint.h"

#include "copy.h"

typedef const uint8_t *decoder(const uint8_t *p, const uint8_t *end, size_t count, uint8_t *out);
static decoder *decode;

INLINE const uint8_t *decode_one(const uint8_t *p, const uint8_t *end, uint8_t *out) {
    uint64_t value = 0;
    int shift = 0;
    if (LIKELY(end - p >= 8)) {
        uint64_t word = load64(p), stops = ~word & CONTINUATION_BITS;
        value = squeeze_varint(word & (stops ^ (stops - 1)));
        if (LIKELY(stops)) {
            memcpy(out, &value, 8);
            return p + __builtin_ctzll(stops) / 8 + 1;
        }
        p += 8;
        shift = 56;
    }
    for (; p < end; shift += 7) {
        uint8_t byte = *p++;
        if (shift == 63 && byte > 1) return NULL;
        value |= (uint64_t)(byte & 0x7f) << shift;
        if (byte < 0x80) {
            memcpy(out, &value, 8);
            return p;
        }
    }
    return NULL;
}

static const uint8_t *decode_plain(const uint8_t *p, const uint8_t *end, size_t count,
                                   uint8_t *out) {
    for (; count && p; count--, out += 8) p = decode_one(p, end, out);
    return p;
}

#if defined(__x86_64__)
#include <immintrin.h>
#define VECTOR __attribute__((target("avx2,popcnt")))

/* Indexed by which of 8 bytes start a varint: a shuffle that gives each its 4 bytes in a lane.
 * The lanes are in the order that unpacking them to 64 bits undoes. */
static uint8_t spread[256][32] __attribute__((aligned(32)));

static void fill_spread(void) {
    static const int lanes[8] = {0, 1, 4, 5, 2, 3, 6, 7};
    for (int starts = 0; starts < 256; starts++) {
        for (int at = 0, value = 0; at < 8; at++) {
            if (!(starts >> at & 1)) continue;
            for (int i = 0; i < 4; i++) spread[starts][4 * lanes[value] + i] = (uint8_t)(at + i);
            value++;
        }
    }
}

/* Decodes the varints that start in 8 bytes, none longer than 4. Reads 16 bytes, writes 8 values,
 * and returns the end of those that count. No group waits for the one before it. */
VECTOR INLINE uint8_t *decode_group(const uint8_t *p, uint8_t starts, uint8_t *out) {
    prefetch_next_page(out);
    const __m256i digits = _mm256_set1_epi8(0x7f), zero = _mm256_setzero_si256();
    __m256i lanes = _mm256_broadcastsi128_si256(_mm_loadu_si128((const __m128i *)p));
    lanes = _mm256_shuffle_epi8(lanes, _mm256_load_si256((const __m256i *)spread[starts]));
    __m256i stops = _mm256_andnot_si256(lanes, _mm256_set1_epi8((char)0x80));
    __m256i own = _mm256_and_si256(_mm256_add_epi32(stops, _mm256_set1_epi32(-1)), digits);
    lanes = _mm256_maddubs_epi16(_mm256_set1_epi16((short)0x8001), _mm256_and_si256(lanes, own));
    lanes = _mm256_madd_epi16(lanes, _mm256_set1_epi32(0x40000001));
    _mm256_storeu_si256((__m256i *)out, _mm256_unpacklo_epi32(lanes, zero));
    _mm256_storeu_si256((__m256i *)(out + 32), _mm256_unpackhi_epi32(lanes, zero));
    return out + 8 * __builtin_popcount(starts);
}

VECTOR INLINE uint64_t continuations(const uint8_t *p) {
    return (uint32_t)_mm256_movemask_epi8(_mm256_loadu_si256((const __m256i *)p));
}

INLINE bool has_five_byte_varint(uint64_t bits) { return bits & bits >> 1 & bits >> 2 & bits >> 3; }

/* Decodes until a long varint or either end is near. It calls nothing: GCC would then leave the
 * vectors' upper halves in use, which slows all the SSE code that follows. */
VECTOR static const uint8_t *decode_groups(const uint8_t *p, const uint8_t *end, uint8_t **next,
                                           const uint8_t *out_end) {
    uint8_t *out = *next;
    uint64_t starts = 1; /* of the bytes from `p` on */
    while (end - p >= 40 && out_end - out >= 32 * 8) {
        uint64_t bits = continuations(p) | continuations(p + 8) << 8;
        if (UNLIKELY(has_five_byte_varint(bits))) break;
        starts = ~bits << 1 | (starts & 1);
#pragma GCC unroll 4
        for (int group = 0; group < 4; group++, p += 8, starts >>= 8)
            out = decode_group(p, (uint8_t)starts, out);
    }
    for (; end - p >= 16 && out_end - out >= 8 * 8; p += 8, starts >>= 8) {
        uint64_t bits = (uint32_t)_mm_movemask_epi8(_mm_loadu_si128((const __m128i *)p));
        if (has_five_byte_varint(bits)) break;
        starts = ~bits << 1 | (starts & 1);
        out = decode_group(p, (uint8_t)starts, out);
    }
    *next = out;
    return p + __builtin_ctzll(starts);
}

static const uint8_t *decode_vector(const uint8_t *p, const uint8_t *end, size_t count,
                                    uint8_t *out) {
    for (uint8_t *out_end = out + 8 * count; p && out < out_end; out += 8 * count) {
        p = decode_groups(p, end, &out, out_end);
        count = (size_t)(out_end - out) / 8;
        if (count > 16) count = 16;
        p = decode_plain(p, end, count, out);
    }
    return p;
}
#endif

const char *varint_init(bool plain) {
    decode = decode_plain;
#if defined(__x86_64__)
    if (!plain && __builtin_cpu_supports("avx2")) {
        fill_spread();
        decode = decode_vector;
        return "avx2";
    }
#endif
    (void)plain;
    return NULL;
}

static int64_t count_bytewise(slice packed) {
    size_t count = 0, run = 0;
    for (size_t at = 0; at < packed.size; at++) {
        if (run == 9 && packed.data[at] > 1) return -1;
        count += packed.data[at] < 0x80;
        run = (run + 1) * (packed.data[at] >> 7);
    }
    return (int64_t)count;
}

/* The compiler makes these SSE2 or NEON, which need no check at run time. */
typedef int8_t bytes16 __attribute__((vector_size(16)));
typedef int32_t words4 __attribute__((vector_size(16)));
typedef uint64_t halves __attribute__((vector_size(16)));

/* -1 for each byte that ends a varint. Every varint of 10 bytes leaves a word without one. */
INLINE bytes16 find_stops(const uint8_t *p, words4 *has_long) {
    bytes16 stops;
    memcpy(&stops, p, 16);
    stops = stops >= 0;
    *has_long |= (words4)stops == 0;
    return stops;
}

INLINE uint64_t sum_of(bytes16 counts) {
    return (((halves)counts)[0] + ((halves)counts)[1]) * 0x0101010101010101ull >> 56;
}

int64_t count_varints(slice packed) {
    if (packed.size && packed.data[packed.size - 1] >= 0x80) return -1;
    if (packed.size < 16) return count_bytewise(packed);
    static const bytes16 from_end = {15, 14, 13, 12, 11, 10, 9, 8, 7, 6, 5, 4, 3, 2, 1, 0};
    words4 has_long = {0};
    bytes16 last = find_stops(packed.data + packed.size - 16, &has_long);
    uint64_t count = sum_of(-(last & (from_end < (int8_t)(packed.size % 16))));
    for (size_t at = 0, whole = packed.size / 16; at < whole;) {
        bytes16 counts = {0};
        size_t stop = whole - at < 15 ? whole : at + 15; /* so that the sum fits a byte */
        for (; at < stop; at++) counts -= find_stops(packed.data + 16 * at, &has_long);
        count += sum_of(counts);
    }
    return ((halves)has_long)[0] | ((halves)has_long)[1] ? count_bytewise(packed) : (int64_t)count;
}

#define NARROW(type) \
    for (size_t i = 0; i < count; i++) { \
        type narrow = (type)values[i]; \
        memcpy(out + i * sizeof narrow, &narrow, sizeof narrow); \
    }

static bool store_narrow(const uint64_t *values, size_t count, int_type type, uint8_t *out) {
    int_range range = range_of(type);
    uint64_t seen = 0;
    for (size_t i = 0; i < count; i++) seen |= values[i] + range.bias;
    if (seen & range.excess) return false;
    switch (type.bytes) {
        case 1: NARROW(uint8_t) break;
        case 2: NARROW(uint16_t) break;
        case 4: NARROW(uint32_t) break;
        default: NARROW(uint64_t)
    }
    return true;
}

const uint8_t *store_varints(slice packed, size_t count, int_type type, uint8_t *out) {
    const uint8_t *p = packed.data, *end = p + packed.size;
    if (type.bytes == 8 && type.is_signed) return decode(p, end, count, out);
    uint64_t values[1024];
    while (count) {
        size_t some = count < 1024 ? count : 1024;
        p = decode(p, end, some, (uint8_t *)values);
        if (!p || !store_narrow(values, some, type, out)) return NULL;
        out += some * (size_t)type.bytes;
        count -= some;
    }
    return p;
}
