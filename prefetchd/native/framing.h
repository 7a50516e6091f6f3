#ifndef PREFETCHD_FRAMING_H
#define PREFETCHD_FRAMING_H

#include "bytes.h"

enum { HEADER_BYTES = 12, FRAME_BYTES = 16, MAX_RECORD_BYTES = 0x7fffffff };

/* Whether these 12 bytes are a length within the limit, and its CRC. */
bool header_is_sound(const uint8_t *header);

/* Whether these bytes are exactly one record with two valid CRCs. */
bool record_is_sound(const uint8_t *record, size_t size);

/* Refs in memory from `malloc`. It starts as zeros. */
typedef struct {
    record_ref *refs;
    size_t count, capacity;
} ref_list;

/* Adds the whole, sound records from `*position` on, until `list` has `most`, and moves it past
 * them. False if memory ran out. */
bool scan_records(slice data, size_t *position, ref_list *list, size_t most);

/* The first place from `position` on with a sound header, or -1. */
int64_t find_header(slice data, size_t position);

#endif
