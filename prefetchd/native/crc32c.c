/* CRC32C, with the instructions of x86-64 or AArch64 where the running CPU has them. */
#include "crc32c.h"

#if defined(__x86_64__)
#include <nmmintrin.h>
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
        crc32c_extend = extend_by_cpu;
        return HARDWARE_NAME;
    }
#endif
    crc32c_extend = extend_by_table;
    return "table";
}
