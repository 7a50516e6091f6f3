/* The usual protobuf layout of a Feature. `false` means "ask protobuf", never "this is bad". */
#ifndef PREFETCHD_WIRE_H
#define PREFETCHD_WIRE_H

#include "varint.h"

/* The first three are also the Feature's field numbers. `codec/example.py` has the same list. */
enum { KIND_ABSENT, KIND_BYTES, KIND_FLOAT, KIND_INT, KIND_UNSET, KIND_STEPS };
enum { TAG_1 = 0x0a, TAG_2 = 0x12, TAG_3 = 0x1a };

/* `data` holds the packed numbers, a lone string, several tagged strings, or tagged steps.
 * Counting ints costs a pass over them, so their count is -1 until `count_values`. */
typedef struct {
    slice data;
    int64_t count;
    int kind;
} feature;

/* Takes one length-delimited field with this tag off the front of `from`. */
INLINE bool take_field(slice *from, uint8_t tag, slice *field) {
    if (from->size < 2 || from->data[0] != tag) return false;
    size_t at = 1;
    uint64_t size = 0;
    for (int shift = 0;; shift += 7) {
        if (at == from->size || shift > 28) return false;
        uint8_t byte = from->data[at++];
        size |= (uint64_t)(byte & 0x7f) << shift;
        if (byte < 0x80) break;
    }
    if (size > from->size - at) return false;
    *field = (slice){from->data + at, size};
    *from = (slice){from->data + at + size, from->size - at - size};
    return true;
}

INLINE bool read_feature(slice message, feature *found) {
    *found = (feature){{message.data, 0}, 0, KIND_UNSET};
    if (!message.size) return true;
    uint8_t tag = message.data[0];
    slice list;
    if (tag != TAG_1 && tag != TAG_2 && tag != TAG_3) return false;
    if (!take_field(&message, tag, &list) || message.size) return false;
    found->kind = tag >> 3;
    if (!list.size) return true;
    slice rest = list;
    if (found->kind == KIND_BYTES) {
        for (; rest.size; found->count++)
            if (!take_field(&rest, TAG_1, &found->data)) return false;
        if (found->count > 1) found->data = list;
        return true;
    }
    if (!take_field(&rest, TAG_1, &found->data) || rest.size) return false;
    found->count = found->kind == KIND_INT ? -1 : (int64_t)found->data.size / 4;
    return found->kind == KIND_INT || found->data.size % 4 == 0;
}

INLINE bool count_values(feature *found) {
    if (found->count < 0) found->count = count_varints(found->data);
    return found->count >= 0;
}

INLINE bool take_step(slice *steps, feature *step) {
    slice message;
    return take_field(steps, TAG_1, &message) && read_feature(message, step) && count_values(step);
}

#endif
