/* Unaligned little-endian loads, and the table that points at records. */
#ifndef PREFETCHD_BYTES_H
#define PREFETCHD_BYTES_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#if __BYTE_ORDER__ != __ORDER_LITTLE_ENDIAN__
#error "big-endian machines use the portable path"
#endif

#define LIKELY(x) __builtin_expect(!!(x), 1)
#define UNLIKELY(x) __builtin_expect(!!(x), 0)
#define INLINE static inline __attribute__((always_inline))

INLINE uint64_t load64(const uint8_t *p) {
    uint64_t value;
    memcpy(&value, p, 8);
    return value;
}

INLINE uint32_t load32(const uint8_t *p) {
    uint32_t value;
    memcpy(&value, p, 4);
    return value;
}

/* All ones in the low `count` bytes, for a count of 0 to 8. */
INLINE uint64_t low_bytes(size_t count) {
    static const uint64_t masks[9] = {
        0, 0xff, 0xffff, 0xffffff, 0xffffffff, 0xffffffffff, 0xffffffffffff, 0xffffffffffffff,
        UINT64_MAX};
    return masks[count];
}

typedef struct {
    const uint8_t *data;
    size_t size;
} slice;

/* One row of `Records.refs`: a payload's place in a block. */
typedef struct {
    int64_t block, start, size, row;
} record_ref;

#endif
