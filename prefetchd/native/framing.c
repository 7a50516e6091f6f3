/* TFRecord framing. It only finds sound records: Python says what is wrong with the others. */
#include "framing.h"

#include <stdlib.h>

#include "crc32c.h"

INLINE bool followed_by_its_crc(const uint8_t *data, size_t size) {
    return crc32c_mask(crc32c_extend(0, data, size)) == load32(data + size);
}

bool header_is_sound(const uint8_t *header) {
    return load64(header) <= MAX_RECORD_BYTES && followed_by_its_crc(header, 8);
}

bool record_is_sound(const uint8_t *record, size_t size) {
    return size >= FRAME_BYTES && load64(record) == size - FRAME_BYTES && header_is_sound(record) &&
           followed_by_its_crc(record + HEADER_BYTES, size - FRAME_BYTES);
}

static size_t scan_into(slice data, size_t *position, record_ref *refs, size_t capacity,
                        int64_t first_row) {
    size_t at = *position, count = 0;
    while (count < capacity && data.size - at >= FRAME_BYTES) {
        uint64_t size = load64(data.data + at);
        if (size > data.size - at - FRAME_BYTES) break;
        if (!record_is_sound(data.data + at, size + FRAME_BYTES)) break;
        refs[count] = (record_ref){0, (int64_t)at + HEADER_BYTES, (int64_t)size,
                                   first_row + (int64_t)count};
        count++;
        at += size + FRAME_BYTES;
    }
    *position = at;
    return count;
}

bool scan_records(slice data, size_t *position, ref_list *list, size_t most) {
    do {
        if (list->count == list->capacity && list->count < most) {
            size_t capacity = 2 * list->capacity + 1024 < most ? 2 * list->capacity + 1024 : most;
            record_ref *grown = realloc(list->refs, capacity * sizeof *grown);
            if (!grown) return false;
            *list = (ref_list){grown, list->count, capacity};
        }
        if (list->count == list->capacity) break;
        list->count += scan_into(data, position, list->refs + list->count,
                                 list->capacity - list->count, (int64_t)list->count);
    } while (list->count == list->capacity);
    return true;
}

int64_t find_header(slice data, size_t position) {
    for (; position + HEADER_BYTES <= data.size; position++) {
        const uint8_t *header = data.data + position;
        /* Lost pages read as zeros, which would cost a CRC for each byte. */
        if ((load64(header) | load32(header + 8)) && header_is_sound(header))
            return (int64_t)position;
    }
    return -1;
}
