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

bool cell_steps(const cell *c, slice data, cell *steps) {
    const uint8_t *block = data.data - c->start;
    for (int64_t i = 0; i < c->count; i++) {
        feature step;
        if (!take_step(&data, &step)) return false;
        steps[i] = (cell){c->block, step.data.data - block, (int64_t)step.data.size, step.count,
                          step.kind};
    }
    return true;
}
