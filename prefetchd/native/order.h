#ifndef PREFETCHD_ORDER_H
#define PREFETCHD_ORDER_H

#include "bytes.h"

/* Twins of the functions in `order/permutations.py`, which define them. */
void shuffle_refs(record_ref *refs, size_t count, uint64_t key);
void permute_positions(int64_t *positions, size_t count, uint64_t total, uint64_t side,
                       uint64_t key);

#endif
