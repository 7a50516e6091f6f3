/* CRC32C, with the instructions of x86-64 or AArch64 where the running CPU has them. */
#include "crc32c.h"

#if defined(__x86_64__)
#include <immintrin.h>
#define HARDWARE __attribute__((target("sse4.2")))
#define HARDWARE_NAME "sse4.2"
#define step64(crc, word) _mm_crc32_u64(crc, word)
#define step8(crc, byte) _mm_crc32_u8((uint32_t)(crc), byte)
static bool cpu_has_crc(void) { return __builtin_cpu_supports("sse4.2"); }

#elif defined(__aarch64__) && (defined(__linux__) || defined(__APPLE__))
#define HARDWARE_NAME "armv8-crc"
#if defined(__clang__)
#define HARDWARE __attribute__((target("crc")))
#define step64(crc, word) __builtin_arm_crc32cd((uint32_t)(crc), word)
#define step8(crc, byte) __builtin_arm_crc32cb((uint32_t)(crc), byte)
#else
#include <arm_acle.h>
#define HARDWARE __attribute__((target("+crc")))
#define step64(crc, word) __crc32cd((uint32_t)(crc), word)
#define step8(crc, byte) __crc32cb((uint32_t)(crc), byte)
#endif
#if defined(__APPLE__)
static bool cpu_has_crc(void) { return true; }
#else
#include <sys/auxv.h>
static bool cpu_has_crc(void) { return getauxval(AT_HWCAP) & (1 << 7); /* HWCAP_CRC32 */ }
#endif
#endif

#define POLYNOMIAL 0x82f63b78u

uint32_t (*crc32c_extend)(uint32_t, const uint8_t *, size_t);
static uint32_t byte_table[256];

static uint32_t extend_by_table(uint32_t crc, const uint8_t *data, size_t size) {
    crc = ~crc;
    while (size--) crc = byte_table[(crc ^ *data++) & 0xff] ^ (crc >> 8);
    return ~crc;
}

#ifdef HARDWARE
/* The instruction takes three cycles but can start on every one, so three stretches run at once.
 * A skip table moves a stretch's CRC past the stretch that follows it. */
enum { LONG_STRETCH = 2048, MEDIUM_STRETCH = 256, SHORT_STRETCH = 64 };
typedef uint32_t skip_table[4][256];
static skip_table skip_long, skip_medium, skip_short;

static void fill_skip_table(skip_table table, size_t stretch) {
    for (int part = 0; part < 4; part++) {
        for (int bit = 0; bit < 8; bit++) {
            uint32_t moved = 1u << (8 * part + bit);
            for (size_t i = 0; i < stretch; i++) moved = byte_table[moved & 0xff] ^ (moved >> 8);
            for (int low = 0; low < 1 << bit; low++)
                table[part][(1 << bit) | low] = moved ^ table[part][low];
        }
    }
}

INLINE uint32_t skip(skip_table table, uint64_t crc) {
    return table[0][crc & 0xff] ^ table[1][(crc >> 8) & 0xff] ^ table[2][(crc >> 16) & 0xff] ^
           table[3][(crc >> 24) & 0xff];
}

HARDWARE INLINE uint64_t three_stretches(uint64_t first, const uint8_t *data, size_t stretch,
                                         skip_table table) {
    uint64_t second = 0, third = 0;
#pragma GCC unroll 8
    for (size_t at = 0; at < stretch; at += 8) {
        first = step64(first, load64(data + at));
        second = step64(second, load64(data + stretch + at));
        third = step64(third, load64(data + 2 * stretch + at));
    }
    return skip(table, skip(table, first) ^ second) ^ third;
}

HARDWARE static uint32_t extend_by_cpu(uint32_t start, const uint8_t *data, size_t size) {
    uint64_t crc = ~start;
    if (size >= 8) {
        /* The odd bytes go first, as a word with leading zeros, since a loop would mispredict. */
        size_t odd = size % 8;
        crc = step64(0, (load64(data) ^ crc) << 1 << (63 - 8 * odd)) ^ crc >> 8 * odd;
        data += odd;
        size -= odd;
    }
    for (; size >= 3 * LONG_STRETCH; data += 3 * LONG_STRETCH, size -= 3 * LONG_STRETCH)
        crc = three_stretches(crc, data, LONG_STRETCH, skip_long);
    for (; size >= 3 * MEDIUM_STRETCH; data += 3 * MEDIUM_STRETCH, size -= 3 * MEDIUM_STRETCH)
        crc = three_stretches(crc, data, MEDIUM_STRETCH, skip_medium);
    for (; size >= 3 * SHORT_STRETCH; data += 3 * SHORT_STRETCH, size -= 3 * SHORT_STRETCH)
        crc = three_stretches(crc, data, SHORT_STRETCH, skip_short);
    for (; size >= 8; data += 8, size -= 8) crc = step64(crc, load64(data));
    while (size--) crc = step8(crc, *data++);
    return ~(uint32_t)crc;
}
#endif

#if defined(__x86_64__)
/* Carry-less multiplication has its own execution unit, so it folds four more stretches into
 * vectors while the CRC instruction takes its three. */
#define FOLDING __attribute__((target("sse4.2,avx2,pclmul,vpclmulqdq")))
typedef uint64_t fold_factors[4];
static fold_factors over_128, over_32;

static uint32_t power_of_x(size_t exponent) {
    uint32_t power = 1u << 31;
    while (exponent--) power = (power >> 1) ^ (power & 1 ? POLYNOMIAL : 0);
    return power;
}

static void fill_factors(fold_factors factors, size_t bytes) {
    factors[0] = factors[2] = power_of_x(8 * bytes + 31);
    factors[1] = factors[3] = power_of_x(8 * bytes - 33);
}

FOLDING INLINE __m256i load256(const void *p) { return _mm256_loadu_si256((const __m256i *)p); }

/* Moves `sum` forward by the distance that `factors` stand for, on to `next`. */
FOLDING INLINE __m256i fold(__m256i sum, __m256i factors, __m256i next) {
    return _mm256_clmulepi64_epi128(sum, factors, 0x00) ^
           _mm256_clmulepi64_epi128(sum, factors, 0x11) ^ next;
}

FOLDING INLINE uint64_t seven_stretches(uint64_t crc, const uint8_t *data, size_t stretch,
                                        skip_table table) {
    const uint8_t *rest = data + 4 * stretch;
    uint64_t crcs[3] = {0, 0, 0};
    __m256i sums[4], factors = load256(over_128);
    for (int i = 0; i < 4; i++) sums[i] = load256(data + 32 * i);
    sums[0] ^= _mm256_set_epi64x(0, 0, 0, (long long)crc);
    for (size_t at = 0;;) {
        for (int word = 0; word < 4; word++, at += 8)
            for (size_t i = 0; i < 3; i++)
                crcs[i] = step64(crcs[i], load64(rest + i * stretch + at));
        if (at == stretch) break;
        for (int i = 0; i < 4; i++)
            sums[i] = fold(sums[i], factors, load256(data + 4 * at + 32 * i));
    }
    for (int i = 1; i < 4; i++) sums[0] = fold(sums[0], load256(over_32), sums[i]);
    crc = 0;
    for (int word = 0; word < 4; word++) crc = step64(crc, (uint64_t)sums[0][word]);
    for (int i = 0; i < 3; i++) crc = skip(table, crc) ^ crcs[i];
    return crc;
}

/* It calls nothing, so that GCC clears the vectors' upper halves when it returns. */
FOLDING static uint32_t extend_by_sevens(uint32_t start, const uint8_t *data, size_t size) {
    uint64_t crc = ~start;
    for (; size >= 7 * LONG_STRETCH; data += 7 * LONG_STRETCH, size -= 7 * LONG_STRETCH)
        crc = seven_stretches(crc, data, LONG_STRETCH, skip_long);
    for (; size; data += 7 * MEDIUM_STRETCH, size -= 7 * MEDIUM_STRETCH)
        crc = seven_stretches(crc, data, MEDIUM_STRETCH, skip_medium);
    return ~(uint32_t)crc;
}

static uint32_t extend_by_folding(uint32_t crc, const uint8_t *data, size_t size) {
    if (size < 7 * MEDIUM_STRETCH) return extend_by_cpu(crc, data, size);
    size_t rest = size % (7 * MEDIUM_STRETCH);
    return extend_by_cpu(extend_by_sevens(crc, data, size - rest), data + size - rest, rest);
}
#endif

const char *crc32c_init(bool plain) {
    for (uint32_t byte = 0; byte < 256; byte++) {
        uint32_t crc = byte;
        for (int bit = 0; bit < 8; bit++) crc = (crc >> 1) ^ (crc & 1 ? POLYNOMIAL : 0);
        byte_table[byte] = crc;
    }
#ifdef HARDWARE
    if (!plain && cpu_has_crc()) {
        fill_skip_table(skip_long, LONG_STRETCH);
        fill_skip_table(skip_medium, MEDIUM_STRETCH);
        fill_skip_table(skip_short, SHORT_STRETCH);
#if defined(__x86_64__)
        if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("vpclmulqdq")) {
            fill_factors(over_128, 128);
            fill_factors(over_32, 32);
            crc32c_extend = extend_by_folding;
            return HARDWARE_NAME "+vpclmulqdq";
        }
#endif
        crc32c_extend = extend_by_cpu;
        return HARDWARE_NAME;
    }
#endif
    crc32c_extend = extend_by_table;
    return "table";
}
