#include "png_filters.h"

#include <stdlib.h>

enum { NONE, SUB, UP, AVERAGE, PAETH };
enum { WORD = 8 };

INLINE int predicted(int filter, int left, int above, int corner) {
    if (filter == SUB) return left;
    if (filter == AVERAGE) return (left + above) / 2;
    int from_left = abs(above - corner), from_above = abs(left - corner);
    int from_corner = abs(left + above - 2 * corner);
    int other = from_above <= from_corner ? above : corner;
    return from_left <= from_above && from_left <= from_corner ? left : other;
}

/* For the filters that look left, and so go a pixel at a time. */
INLINE void undo_row(int filter, const uint8_t *in, const uint8_t *above, size_t count, size_t step,
                     uint8_t *restrict out) {
    for (size_t i = 0; i < step; i++) out[i] = (uint8_t)(in[i] + predicted(filter, 0, above[i], 0));
    size_t i = step;
    /* A mask is mostly flat, and there a whole word repeats the pixel before it. */
    for (; step <= 2 && filter != AVERAGE && i + WORD <= count; i += WORD) {
        if (!load64(in + i) && (filter == SUB || load64(above + i) == load64(above + i - step))) {
            uint64_t word = step == 1 ? out[i - 1] * 0x0101010101010101u
                                      : (out[i - 2] | out[i - 1] << 8) * 0x0001000100010001u;
            memcpy(out + i, &word, WORD);
            continue;
        }
        for (size_t j = i; j < i + WORD; j++)
            out[j] = (uint8_t)(in[j] + predicted(filter, out[j - step], above[j], above[j - step]));
    }
    for (; i < count; i++)
        out[i] = (uint8_t)(in[i] + predicted(filter, out[i - step], above[i], above[i - step]));
}

INLINE bool undo_rows(const uint8_t *in, size_t rows, size_t count, size_t step,
                      const uint8_t *above, uint8_t *out) {
    for (; rows--; in += count, above = out, out += count) {
        switch (*in++) {
        case NONE: memcpy(out, in, count); break;
        case UP:
            for (size_t i = 0; i < count; i++) out[i] = (uint8_t)(in[i] + above[i]);
            break;
        case SUB: undo_row(SUB, in, above, count, step, out); break;
        case AVERAGE: undo_row(AVERAGE, in, above, count, step, out); break;
        case PAETH: undo_row(PAETH, in, above, count, step, out); break;
        default: return false;
        }
    }
    return true;
}

bool unfilter_png(const uint8_t *filtered, size_t rows, size_t row_bytes, size_t pixel_bytes,
                  const uint8_t *zeros, uint8_t *out) {
    if (pixel_bytes == 1) return undo_rows(filtered, rows, row_bytes, 1, zeros, out);
    if (pixel_bytes == 2) return undo_rows(filtered, rows, row_bytes, 2, zeros, out);
    return undo_rows(filtered, rows, row_bytes, pixel_bytes, zeros, out);
}
