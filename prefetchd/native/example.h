#ifndef PREFETCHD_EXAMPLE_H
#define PREFETCHD_EXAMPLE_H

#include "wire.h"

/* Where a feature's values lie, for a second pass once the column's shape is known. */
typedef struct {
    int64_t block, start, size, count, kind;
} cell;

/* Kinds of a field that is made from the list of a packed row's segments. */
enum { KIND_SEGMENT_IDS = 8, KIND_POSITIONS };

/* A wanted feature. With a `kind` its values go straight to a row; without, it gets a cell. */
typedef struct {
    uint64_t head, tail; /* the key's first and last 8 bytes */
    slice key;
    int kind;
    bool in_lists;
    bool is_scalar; /* a row is one number, and its entry is short */
    uint64_t key_mask, tail_at, tags; /* what a scalar's entry is compared with */
    int_range range;
    int_type type;
    size_t count, row_bytes;
    slice prefix;   /* what a string holds before the row's bytes */
    slice fallback; /* repeated, the row of a record without the feature; NULL if there is none */
} field;

typedef struct {
    field *fields;
    size_t count;
    uint32_t *slots; /* open addressing: a field's number + 1, or 0 */
    size_t slot_mask;
    uint64_t multiplier;
    bool reads_lists; /* records are SequenceExamples */
    bool closed;      /* a feature that is not wanted makes a record irregular */
} schema;

/* Per field: its column, and the last row in which it was seen. The rest starts as zeros. */
typedef struct output {
    uint8_t *column;
    bool is_streamed; /* see `stream_bytes` */
    int64_t seen_in;
    /* The scalar that came after this field last time. Most files keep one order of keys. */
    const field *next_field;
    struct output *next;
} output;

/* Completes a schema whose fields are set. False if memory ran out. */
bool schema_prepare(schema *wanted);

const field *schema_find(const schema *wanted, slice key);

typedef struct {
    const uint8_t *placed; /* where the record lacks a string that is in its row already */
    slice upcoming;        /* the record that will be parsed next */
} parse_hints;

/* Fills `row` of every output. False: the record is irregular, and the row is undefined.
 * `outputs` has one to spare, for the start of a record. Either hint may be zeros. */
bool parse_example(const schema *wanted, slice block, const record_ref *ref, int64_t row,
                   output *outputs, parse_hints hints);

#endif
