/* The second pass, for columns whose shape depends on the batch. */
#include "cells.h"

bool cell_numbers(const cell *c, slice data, size_t count, int_type type, uint8_t *out) {
    if (!count) return true;
    if (c->kind == KIND_INT) return store_varints(data, count, type, out) != NULL;
    if (c->kind != KIND_FLOAT || type.bytes != 4 || count > data.size / 4) return false;
    memcpy(out, data.data, 4 * count);
    return true;
}

bool cell_blob(const cell *c, slice data, slice prefix, size_t row_bytes, uint8_t *out) {
    if (c->kind != KIND_BYTES || c->count != 1 || data.size != prefix.size + row_bytes ||
        memcmp(data.data, prefix.data, prefix.size))
        return false;
    memcpy(out, data.data + prefix.size, row_bytes);
    return true;
}

bool cell_next_string(const cell *c, slice *data, slice *string) {
    *string = *data;
    return c->kind == KIND_BYTES && (c->count == 1 || take_field(data, TAG_1, string));
}

/* Takes the next `width` of a plain feature's values, of which it has more than that in all. */
static bool take_values(slice *from, int kind, int64_t width, feature *step) {
    slice rest = *from, string = {0};
    size_t size = 0;
    if (kind == KIND_FLOAT) {
        if ((size = 4 * (size_t)width) > from->size) return false;
    } else if (kind == KIND_INT) {
        for (int64_t left = width; left; left -= from->data[size++] < 0x80)
            if (size == from->size) return false;
    } else {
        for (int64_t left = width; left; left--)
            if (!take_field(&rest, TAG_1, &string)) return false;
        size = from->size - rest.size;
    }
    *step = (feature){kind == KIND_BYTES && width == 1 ? string : (slice){from->data, size}, width,
                      kind};
    *from = (slice){from->data + size, from->size - size};
    return true;
}

bool cell_steps(const cell *c, slice data, int64_t width, cell *steps) {
    const uint8_t *block = data.data - c->start;
    if (c->kind != KIND_STEPS && (!width || width == c->count)) return *steps = *c, true;
    for (int64_t i = 0, count = cell_step_count(c, width); i < count; i++) {
        feature step;
        if (!(c->kind == KIND_STEPS ? take_step(&data, &step)
                                    : take_values(&data, (int)c->kind, width, &step)))
            return false;
        steps[i] = (cell){c->block, step.data.data - block, (int64_t)step.data.size, step.count,
                          step.kind};
    }
    return true;
}
