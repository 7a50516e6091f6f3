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

/* Writes a cell for each step of a feature list. */
bool cell_steps(const cell *c, slice data, cell *steps);

#endif
