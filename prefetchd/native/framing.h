#ifndef PREFETCHD_FRAMING_H
#define PREFETCHD_FRAMING_H

#include "bytes.h"

enum { HEADER_BYTES = 12, FRAME_BYTES = 16, MAX_RECORD_BYTES = 0x7fffffff };

/* Whether these 12 bytes are a length within the limit, and its CRC. */
bool header_is_sound(const uint8_t *header);

/* Whether these bytes are exactly one record with two valid CRCs. */
bool record_is_sound(const uint8_t *record, size_t size);

/* Lists up to `capacity` whole, sound records from `*position` on, and moves it past them. */
size_t scan_records(slice data, size_t *position, record_ref *refs, size_t capacity,
                    int64_t first_row);

/* The first place from `position` on with a sound header, or -1. */
int64_t find_header(slice data, size_t position);

#endif
