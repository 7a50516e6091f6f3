#ifndef PREFETCHD_CELLS_H
#define PREFETCHD_CELLS_H

#include "example.h"

/* Each takes a cell and the bytes that it points at. False: the cell is not as asked. */

/* Stores the cell's first `count` numbers: floats as they are, ints as `type`. */
bool cell_numbers(const cell *c, slice data, size_t count, int_type type, uint8_t *out);

/* Copies the cell's one string, less `prefix`, if that is exactly `row_bytes`. */
bool cell_blob(const cell *c, slice data, slice prefix, size_t row_bytes, uint8_t *out);

/* Takes the next of the cell's strings off `data`. */
bool cell_next_string(const cell *c, slice *data, slice *string);

/* A plain feature has steps of `width` values. For a width of 0, it is one step as it is. */
INLINE int64_t cell_step_count(const cell *c, int64_t width) {
    return c->kind == KIND_STEPS ? c->count : width ? c->count / width : 1;
}

/* Writes a cell for each of those steps, or for each step of a feature list. */
bool cell_steps(const cell *c, slice data, int64_t width, cell *steps);

#endif
