/* Undoes the filters of a PNG image's inflated rows. `codec/images/png.py` has the twin. */
#ifndef PREFETCHD_PNG_FILTERS_H
#define PREFETCHD_PNG_FILTERS_H

#include "bytes.h"

enum { MAX_PNG_PIXEL_BYTES = 8 };

/* Each filtered row is a filter's number and `row_bytes` more, a whole number of pixels.
 * `zeros` is a row of them. False if a filter is unknown. */
bool unfilter_png(const uint8_t *filtered, size_t rows, size_t row_bytes, size_t pixel_bytes,
                  const uint8_t *zeros, uint8_t *out);

#endif
