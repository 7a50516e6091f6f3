/* Values to Examples, in the layout that `codec/encoding/values.py` writes. Each function is false
 * if the output has no room, or if another thread changed the numbers meanwhile. */
#ifndef PREFETCHD_ENCODE_H
#define PREFETCHD_ENCODE_H

#include "wire.h"

enum { FIELD_BYTES = 6, VARINT_BYTES = 10 }; /* the most that a tag and a length, or an int, take */

typedef enum {
    FORM_NOTHING,
    FORM_STRING,  /* one string of `count` bytes */
    FORM_FLOATS,  /* `count` float32 */
    FORM_INTS,    /* `count` int64 */
    FORM_STRINGS, /* `count` bytes of tagged strings */
    FORM_MESSAGE, /* `count` bytes of a whole Feature or FeatureList */
} value_form;

typedef struct {
    const uint8_t *data;
    size_t count;
    value_form form;
} value;

typedef struct {
    uint8_t *at, *end;
} cursor;

/* The bytes of one of a value's `count`. */
INLINE size_t unit_bytes(value_form form) {
    return form == FORM_INTS ? 8 : form == FORM_FLOATS ? 4 : 1;
}

INLINE size_t most_message_bytes(value given) {
    size_t each = given.form == FORM_INTS ? VARINT_BYTES : unit_bytes(given.form);
    return given.count * each + (given.form == FORM_MESSAGE ? 0 : 2 * FIELD_BYTES);
}

/* One field, whose content is the value's message. */
bool put_field(cursor *out, uint8_t tag, value given);

/* One entry of a map of features or of feature lists. */
bool put_entry(cursor *out, slice key, value given);

/* Makes a field of what was written from `start + gap` on, and moves it to `start`. */
bool close_field(cursor *out, uint8_t tag, uint8_t *start, size_t gap);

/* Frames the payload that was written from `record + HEADER_BYTES` on. */
bool close_record(cursor *out, uint8_t *record);

/* As `InputColumn` in `codec/encoding/input_column.py`. The caller has checked its edges. */
typedef struct {
    slice key;
    bool in_lists;
    const value *rows; /* if there are these, the rest is unused */
    value_form form;
    const uint8_t *data;
    size_t width; /* the units in one of its values */
    const int64_t *offsets, *steps;
    const uint8_t *missing;
} input_column;

/* Frames each row, and notes where it ends. Feature lists come after the other columns. */
bool put_rows(cursor *out, const input_column *columns, size_t count, size_t rows, int64_t *ends);

#endif
