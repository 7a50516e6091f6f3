#ifndef PREFETCHD_VARINT_H
#define PREFETCHD_VARINT_H

#include "bytes.h"

#define CONTINUATION_BITS 0x8080808080808080ull

/* An integer column's type. */
typedef struct {
    int bytes;
    bool is_signed;
} int_type;

/* A value fits its type if adding `bias` leaves none of the `excess` bits set. */
typedef struct {
    uint64_t bias, excess;
} int_range;

INLINE int_range range_of(int_type type) {
    if (type.bytes == 8) return (int_range){0, type.is_signed ? 0 : 1ull << 63};
    int bits = 8 * type.bytes;
    return (int_range){type.is_signed ? 1ull << (bits - 1) : 0, UINT64_MAX << bits};
}

/* Picks the vector decoder where the CPU has one, unless `plain`. Returns its name or NULL. */
const char *varint_init(bool plain);

/* The value of a varint of up to 8 bytes, given with zeros above it. */
INLINE uint64_t squeeze_varint(uint64_t word) {
    word = (word & 0x007f007f007f007full) | ((word & 0x7f007f007f007f00ull) >> 1);
    word = (word & 0x00003fff00003fffull) | ((word & 0x3fff00003fff0000ull) >> 2);
    return (word & 0x000000000fffffffull) | ((word & 0x0fffffff00000000ull) >> 4);
}

/* How many varints are packed here, or -1 if one is cut or holds more than 64 bits. */
int64_t count_varints(slice packed);

/* Stores the first `count` varints as `type`, and returns where they end.
 * NULL: there are fewer, or one is malformed or does not fit. */
const uint8_t *store_varints(slice packed, size_t count, int_type type, uint8_t *out);

#endif
