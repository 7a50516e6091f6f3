/* Packed rows as Examples of their own. `codec/packed_rows.py` describes them, and has the twins. */
#ifndef PREFETCHD_PACKED_ROWS_H
#define PREFETCHD_PACKED_ROWS_H

#include "example.h"

/* `count` of a record's values from `start`, or as much padding if `record` is below 0. */
typedef struct {
    int64_t record, start, count;
} piece;

/* A feature of the rows. It has a cell for each piece, or none if it lists the rows' segments. */
typedef struct {
    slice key;
    int kind;
    const cell *cells;
} packed_feature;

/* Whether every int of a cell fits `type`. */
bool ints_fit(slice packed, int64_t count, int_type type);

/* Narrows the records' cells to the pieces. Where a piece lies after the one before it in the same
 * record, the search goes on from there. False if a record has too few values. */
bool cut_cells(const slice *blocks, const cell *cells, const piece *pieces, size_t count,
               cell *out);

/* Writes a row, whose pieces are `first` to `stop`. Returns its end, or NULL if it lacks room. */
uint8_t *put_packed_row(const slice *blocks, const packed_feature *features, size_t feature_count,
                        const piece *pieces, size_t first, size_t stop, int64_t row_length,
                        uint8_t *out, const uint8_t *end);

/* Fills an int32 row of `f->count` segment ids or positions from a row's list of segments. */
bool store_segments(const field *f, slice segments, uint8_t *row, bool is_streamed);

#endif
