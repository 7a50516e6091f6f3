#ifndef PREFETCHD_ROWS_H
#define PREFETCHD_ROWS_H

#include "reads.h"

/* Where records lie: in memory, or still in a file. That is open already, or else has a path. */
typedef struct {
    slice memory;
    open_file file;
    const char *path;
    int64_t first_unread; /* scratch */
} record_block;

/* Parses each ref that is not `irregular` yet into its row of the outputs, or flags it.
 * False if memory ran out. */
bool parse_rows(const schema *wanted, record_block *blocks, size_t block_count,
                const record_ref *refs, size_t count, output *outputs, uint8_t *irregular);

#endif
