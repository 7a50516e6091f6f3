/* Packed varints: counting, checking and decoding. */
#include "varint.h"

typedef const uint8_t *decoder(const uint8_t *p, const uint8_t *end, size_t count, uint8_t *out);
static decoder *decode;

INLINE const uint8_t *decode_one(const uint8_t *p, const uint8_t *end, uint8_t *out) {
    uint64_t value = 0;
    if (LIKELY(end - p >= 8)) {
        uint64_t word = load64(p), stops = ~word & CONTINUATION_BITS;
        if (LIKELY(stops)) {
            value = squeeze_varint(word & (stops ^ (stops - 1)));
            memcpy(out, &value, 8);
            return p + __builtin_ctzll(stops) / 8 + 1;
        }
    }
    for (int shift = 0; p < end; shift += 7) {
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
#define VECTOR __attribute__((target("avx2")))

/* Indexed by the continuation bits of 8 bytes: how to spread their leading varints of up to
 * 4 bytes over 32-bit lanes, how many those are, and how many bytes they take. */
static uint8_t spread[256][32] __attribute__((aligned(32)));
static uint8_t values_in[256], bytes_in[256];

static void fill_tables(void) {
    memset(spread, 0x80, sizeof spread);
    for (int bits = 0; bits < 256; bits++) {
        int start = 0, lane = 0;
        for (int at = 0; at < 8 && at - start < 4; at++) {
            if (bits >> at & 1) continue;
            for (int i = start; i <= at; i++) spread[bits][4 * lane + i - start] = (uint8_t)i;
            lane++;
            start = at + 1;
        }
        values_in[bits] = (uint8_t)lane;
        bytes_in[bits] = (uint8_t)start;
    }
}

/* Writes 8 values whatever `bits` says; the caller keeps only `values_in[bits]` of them. */
VECTOR INLINE void decode_group(const uint8_t *p, uint8_t bits, uint8_t *out) {
    __m256i lanes = _mm256_shuffle_epi8(_mm256_set1_epi64x((long long)load64(p)),
                                        _mm256_load_si256((const __m256i *)spread[bits]));
    lanes = _mm256_and_si256(lanes, _mm256_set1_epi8(0x7f));
    lanes = _mm256_maddubs_epi16(_mm256_set1_epi16((short)0x8001), lanes);
    lanes = _mm256_madd_epi16(lanes, _mm256_set1_epi32(0x40000001));
    _mm256_storeu_si256((__m256i *)out, _mm256_cvtepu32_epi64(_mm256_castsi256_si128(lanes)));
    _mm256_storeu_si256((__m256i *)(out + 32),
                        _mm256_cvtepu32_epi64(_mm256_extracti128_si256(lanes, 1)));
}

VECTOR INLINE uint64_t continuations(const uint8_t *p) {
    return (uint32_t)_mm256_movemask_epi8(_mm256_loadu_si256((const __m256i *)p));
}

VECTOR static const uint8_t *decode_vector(const uint8_t *p, const uint8_t *end, size_t count,
                                           uint8_t *out) {
    uint8_t *out_end = out + 8 * count;
    while (end - p >= 64 && out_end - out >= 64 * 8) {
        uint64_t bits = continuations(p) | continuations(p + 32) << 32;
        if (UNLIKELY(bits & bits >> 1 & bits >> 2 & bits >> 3)) { /* a varint of 5 bytes or more */
            if (!(p = decode_plain(p, end, 16, out))) return NULL;
            out += 16 * 8;
            continue;
        }
#pragma GCC unroll 8
        for (int group = 0; group < 8; group++) {
            uint8_t low = (uint8_t)bits;
            decode_group(p, low, out);
            out += 8 * values_in[low];
            p += bytes_in[low];
            bits >>= bytes_in[low];
        }
    }
    while (end - p >= 8 && out_end - out >= 8 * 8) {
        uint8_t low = (uint8_t)_mm_movemask_epi8(_mm_cvtsi64_si128((long long)load64(p)));
        if (!values_in[low]) break;
        decode_group(p, low, out);
        out += 8 * values_in[low];
        p += bytes_in[low];
    }
    return decode_plain(p, end, (size_t)(out_end - out) / 8, out);
}
#endif

void varint_init(bool plain) {
    decode = decode_plain;
#if defined(__x86_64__)
    if (!plain && __builtin_cpu_supports("avx2")) {
        fill_tables();
        decode = decode_vector;
    }
#endif
    (void)plain;
}

int64_t count_varints(slice packed) {
    const uint8_t *data = packed.data;
    if (packed.size && data[packed.size - 1] >= 0x80) return -1;
    uint32_t count = 0, has_long = 0;
    size_t at = 0;
    for (; at + 4 <= packed.size; at += 4) {
        uint32_t stops = ~load32(data + at) >> 7 & 0x01010101u;
        count += stops * 0x01010101u >> 24;
        has_long |= !stops; /* every varint of 10 bytes covers one of these words */
    }
    for (; at < packed.size; at++) count += data[at] < 0x80;
    if (has_long) {
        size_t run = 0;
        for (at = 0; at < packed.size; at++) {
            if (run == 9 && data[at] > 1) return -1;
            run = (run + 1) * (data[at] >> 7);
        }
    }
    return count;
}

#define NARROW(type) \
    for (size_t i = 0; i < count; i++) { \
        type narrow = (type)values[i]; \
        memcpy(out + i * sizeof narrow, &narrow, sizeof narrow); \
    }

static bool store_narrow(const uint64_t *values, size_t count, int_type type, uint8_t *out) {
    int bits = type.bytes == 8 ? 63 : 8 * type.bytes;
    uint64_t bias = type.is_signed ? 1ull << (bits - 1) : 0, seen = 0;
    for (size_t i = 0; i < count; i++) seen |= values[i] + bias;
    if (seen >> bits) return false;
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
