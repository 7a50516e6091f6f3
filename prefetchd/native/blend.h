/* Resizing along one axis in float32, for pixels of more than 8 bits. The twin is in
 * `codec/images/resize.py`, and adds in the same order. */
#ifndef PREFETCHD_BLEND_H
#define PREFETCHD_BLEND_H

#include "bytes.h"

/* Values are [outer][source][inner], and sums [outer][count][inner]. Places, which lie below
 * `source`, and their weights are [count][taps]. */
typedef struct {
    size_t outer, source, inner, count, taps;
    const int64_t *places;
    const float *weights;
} blend_axis;

/* `values` are float, or else uint16. */
void blend_wide(const void *values, bool are_floats, const blend_axis *axis, float *sums);

#endif
