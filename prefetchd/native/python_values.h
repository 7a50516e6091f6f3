/* Reads ordinary Python values for `encode.c`. Here `false` means "ask the portable path", which
 * stores the unusual ones and words every refusal. */
#ifndef PREFETCHD_PYTHON_VALUES_H
#define PREFETCHD_PYTHON_VALUES_H

#include "arguments.h"

#include "arena.h"

/* As `special_objects` in `codec/encoding/familiar.py` gives them. */
typedef struct {
    PyTypeObject *array, *number, *boolean, *int64, *float32, *float64;
    PyObject *na, *nat;
} specials;

/* A converter for `PyArg_ParseTuple`. */
int read_specials(PyObject *tuple, void *address);

/* What a feature has held so far. `codec/encoding/familiar.py` packs it. */
enum { MOST_AXES = 8 };
typedef struct {
    int64_t records, fewest, most, kinds, dtypes, holds_strings, rank, shape[MOST_AXES];
} familiar;

INLINE familiar *familiar_in(PyObject *packed) {
    bool fits = packed && PyByteArray_CheckExact(packed) &&
                PyByteArray_Size(packed) == sizeof(familiar);
    return fits ? (familiar *)PyByteArray_AsString(packed) : NULL;
}

/* A value, and what a tally notes of it. With no `data`, it lies at `start` in the arena. */
typedef struct {
    value given;
    size_t start, count;
    int kind, dtype, rank;
    int64_t shape[MOST_AXES];
} reading;

typedef struct {
    specials special;
    arena memory;
    bool holds_strings;
    const familiar *known; /* if there is one, any value that would change it is unusual */
} reader;

static inline void release_reader(reader *from) { free(from->memory.data); }
#define READER(name) reader name __attribute__((cleanup(release_reader))) = {0}

/* An empty value may come before the arena has any memory. */
INLINE const uint8_t *held_at(const reader *from, size_t start) {
    return from->memory.data ? from->memory.data + start : (const uint8_t *)"";
}

INLINE value value_of(const reader *from, const reading *read) {
    value given = read->given;
    if (!given.data && given.form != FORM_NOTHING) given.data = held_at(from, read->start);
    return given;
}

INLINE value_form form_of_kind(int kind, value_form of_bytes) {
    return kind == KIND_INT ? FORM_INTS : kind == KIND_FLOAT ? FORM_FLOATS : of_bytes;
}

/* Adds a string's bytes, as they are or as a field. */
bool append_string(arena *memory, PyObject *object, bool as_field);

/* Bytes are not copied, so the caller keeps `object` alive. A false may leave an exception set. */
bool read_feature_value(reader *from, PyObject *object, bool in_lists, reading *read);

/* After a false. Any ordinary error is the portable path's to meet again, and to word. */
bool can_go_on(void);

#endif
