#ifndef PREFETCHD_PACKING_H
#define PREFETCHD_PACKING_H

#include "bytes.h"

/* A place between two groups: the records and the rows before it. */
typedef struct {
    int64_t records, rows;
} group_edge;

/* The twin of `arranged` in `order/packing.py`, which defines it. There are under 2^32 lengths,
 * from 0 to `row_length`. Writes each record's row, and the edges, for which there must be room:
 * 2 more than the lengths' sum over `group_values`. Returns their number, or 0 if memory ran out. */
size_t arrange_records(const int64_t *lengths, size_t count, int64_t row_length,
                       int64_t group_values, int64_t *rows, group_edge *edges);

#endif
