/* Reads ordinary Python values for `encode.c`. Here `false` means "ask the portable path", which
 * stores the unusual ones and words every refusal. */
#include "encode_functions.h"

#include <float.h>
#include <math.h>

#include "encode.h"
#include "framing.h"

static void release_object(PyObject **object) { Py_XDECREF(*object); }
#define OBJECT __attribute__((cleanup(release_object))) PyObject

/* The name is interned, since a type's cache would keep each new copy of it. */
static PyObject *attribute(PyObject *object, const char *name) {
    OBJECT *interned = PyUnicode_InternFromString(name);
    return interned ? PyObject_GetAttr(object, interned) : NULL;
}

static PyObject *call_method(PyObject *object, const char *name, PyObject *argument_or_null) {
    OBJECT *method = attribute(object, name);
    return method ? PyObject_CallFunctionObjArgs(method, argument_or_null, NULL) : NULL;
}

static PyObject *list_item(PyObject *list, Py_ssize_t index) {
#ifdef Py_GIL_DISABLED
    return PyList_GetItemRef(list, index);
#else
    return Py_XNewRef(PyList_GetItem(list, index));
#endif
}

/* Memory that grows, and may then move. */
typedef struct {
    uint8_t *data;
    size_t size, capacity;
} arena;

static void release_arena(arena *memory) { free(memory->data); }
#define ARENA(name) arena name __attribute__((cleanup(release_arena))) = {0}

/* Room for so many more bytes, which `size` does not count yet. */
INLINE uint8_t *reserve(arena *memory, size_t bytes) {
    if (UNLIKELY(!memory->data || bytes > memory->capacity - memory->size)) {
        size_t capacity = 2 * memory->size + bytes + 512;
        uint8_t *grown = bytes < SIZE_MAX / 4 ? realloc(memory->data, capacity) : NULL;
        if (!grown) return NULL;
        *memory = (arena){grown, memory->size, capacity};
    }
    return memory->data + memory->size;
}

INLINE bool append(arena *memory, const void *data, size_t bytes) {
    uint8_t *at = reserve(memory, bytes);
    if (!at) return false;
    if (bytes) memcpy(at, data, bytes);
    memory->size += bytes;
    return true;
}

/* Adds an entry, or with no key a plain field. */
INLINE bool append_value(arena *memory, const slice *key, value given) {
    size_t room = most_message_bytes(given) + (key ? key->size : 0) + 3 * FIELD_BYTES;
    cursor out = {reserve(memory, room), NULL};
    if (!out.at) return false;
    out.end = out.at + room;
    if (!(key ? put_entry(&out, *key, given) : put_field(&out, TAG_1, given))) return false;
    memory->size = (size_t)(out.at - memory->data);
    return true;
}

/* As `special_objects` in `codec/encoding/familiar.py` gives them. */
typedef struct {
    PyTypeObject *array, *number, *boolean, *int64, *float32, *float64;
    PyObject *na, *nat;
} specials;

static int read_specials(PyObject *tuple, void *address) {
    specials *to = address;
    PyTypeObject **types[] = {&to->array, &to->number,  &to->boolean,
                              &to->int64, &to->float32, &to->float64};
    if (PyTuple_Size(tuple) != 8) return refuse("objects"), 0;
    for (int i = 0; i < 6; i++) {
        PyObject *type = PyTuple_GetItem(tuple, i);
        if (!PyType_CheckExact(type)) return refuse("objects"), 0;
        *types[i] = (PyTypeObject *)type;
    }
    to->na = PyTuple_GetItem(tuple, 6);
    to->nat = PyTuple_GetItem(tuple, 7);
    return 1;
}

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

static void release_reader(reader *from) { free(from->memory.data); }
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

INLINE bool is_familiar(const familiar *known, const reading *read) {
    if (!known) return true;
    int64_t count = (int64_t)read->count;
    return known->kinds >> read->kind & 1 && known->fewest <= count && count <= known->most &&
           (read->kind == KIND_UNSET || known->dtypes >> read->dtype & 1) &&
           (known->rank < 0 ||
            (known->rank == read->rank &&
             (!read->rank || !memcmp(known->shape, read->shape, 8 * (size_t)read->rank))));
}

INLINE bool found(reading *read, value_form form, int kind, size_t count) {
    read->given.form = form;
    read->given.count = read->count = count;
    read->kind = kind;
    return true;
}

INLINE value_form form_of_kind(int kind, value_form of_bytes) {
    return kind == KIND_INT ? FORM_INTS : kind == KIND_FLOAT ? FORM_FLOATS : of_bytes;
}

INLINE bool narrowed(double wide, float *narrow) {
    if (fabs(wide) > FLT_MAX && isfinite(wide)) return false;
    *narrow = (float)wide;
    return true;
}

INLINE bool read_int(PyObject *object, int64_t *number) {
    int overflow;
    *number = PyLong_AsLongLongAndOverflow(object, &overflow);
    return !overflow;
}

/* The letter of a buffer of numbers in this machine's byte order, or 0. */
static char number_format(const Py_buffer *view) {
    const char *format = view->format ? view->format : "B";
    if (*format == '=' || *format == '<' || *format == '@') format++;
    return *format && !format[1] && strchr("?bhilqBHILQefd", *format) ? *format : 0;
}

#define WIDEN(type, expression)                             \
    for (size_t i = 0; i < count; i++) {                    \
        type item;                                          \
        memcpy(&item, data + i * sizeof item, sizeof item); \
        int64_t wide = (int64_t)(expression);               \
        memcpy(out + 8 * i, &wide, 8);                      \
        bits |= wide;                                       \
    }

static bool widen(const uint8_t *data, size_t count, char format, size_t bytes, uint8_t *out) {
    int64_t bits = 0;
    bool is_signed = format >= 'a';
    if (format == '?') WIDEN(uint8_t, item != 0)
    else if (bytes == 8) WIDEN(int64_t, item)
    else if (bytes == 4 && is_signed) WIDEN(int32_t, item)
    else if (bytes == 4) WIDEN(uint32_t, item)
    else if (bytes == 2 && is_signed) WIDEN(int16_t, item)
    else if (bytes == 2) WIDEN(uint16_t, item)
    else if (is_signed) WIDEN(int8_t, item)
    else WIDEN(uint8_t, item)
    return is_signed || bits >= 0;
}

static bool read_numbers(reader *from, const Py_buffer *view, char format, reading *read) {
    size_t bytes = (size_t)view->itemsize;
    if (!is_int_size((int)bytes) || view->ndim > MOST_AXES) return false;
    size_t count = (size_t)view->len / bytes;
    uint8_t *packed OWNED = NULL;
    const uint8_t *data = view->buf;
    if (!PyBuffer_IsContiguous(view, 'C') &&
        (!(data = packed = malloc((size_t)view->len + 1)) ||
         PyBuffer_ToContiguous(packed, view, view->len, 'C')))
        return false;
    read->rank = view->ndim;
    for (int axis = 0; axis < view->ndim; axis++) read->shape[axis] = view->shape[axis];
    if (format == 'f')
        return append(&from->memory, data, 4 * count) &&
               found(read, FORM_FLOATS, KIND_FLOAT, count);
    uint8_t *out = count < SIZE_MAX / 8 ? reserve(&from->memory, 8 * count) : NULL;
    if (!out) return false;
    if (format == 'd') {
        for (size_t i = 0; i < count; i++) {
            double wide;
            float narrow;
            memcpy(&wide, data + 8 * i, 8);
            if (!narrowed(wide, &narrow)) return false;
            memcpy(out + 4 * i, &narrow, 4);
        }
        from->memory.size += 4 * count;
        return found(read, FORM_FLOATS, KIND_FLOAT, count);
    }
    if (view->ndim && format != '?') read->dtype = 1 + 2 * __builtin_ctzll(bytes) + (format < 'a');
    from->memory.size += 8 * count;
    return widen(data, count, format, bytes, out) && found(read, FORM_INTS, KIND_INT, count);
}

INLINE bool is_string(PyObject *object) {
    return PyBytes_Check(object) || PyUnicode_Check(object) || PyByteArray_CheckExact(object) ||
           PyMemoryView_Check(object);
}

/* Adds a string's bytes, as they are or as a field. */
static bool append_string(arena *memory, PyObject *object, bool as_field) {
    OBJECT *bytes = PyUnicode_Check(object)
                        ? PyUnicode_AsEncodedString(object, "utf-8", "surrogateescape")
                        : PyObject_Bytes(object);
    if (!bytes) return false;
    value string = {(uint8_t *)PyBytes_AsString(bytes), (size_t)PyBytes_Size(bytes), FORM_MESSAGE};
    if (as_field) return append_value(memory, NULL, string);
    return append(memory, string.data, string.count);
}

static bool read_strings(reader *from, PyObject *items, reading *read) {
    Py_ssize_t count = PyTuple_Size(items);
    for (Py_ssize_t i = 0; i < count; i++) {
        PyObject *item = PyTuple_GetItem(items, i);
        if (!is_string(item) || !append_string(&from->memory, item, true)) return false;
    }
    found(read, FORM_STRINGS, KIND_BYTES, (size_t)count);
    read->given.count = from->memory.size - read->start;
    return true;
}

static bool read_string_array(reader *from, PyObject *array, reading *read) {
    OBJECT *dtype = attribute(array, "dtype");
    OBJECT *kind = dtype ? attribute(dtype, "kind") : NULL;
    const char *letter = kind ? PyUnicode_AsUTF8AndSize(kind, NULL) : NULL;
    if (!letter || !strchr("SUTO", *letter)) return false;
    OBJECT *shape = attribute(array, "shape");
    OBJECT *flat = shape ? call_method(array, "ravel", NULL) : NULL;
    OBJECT *list = flat ? call_method(flat, "tolist", NULL) : NULL;
    OBJECT *items = list ? PySequence_Tuple(list) : NULL;
    if (!items || !PyTuple_Check(shape) || PyTuple_Size(shape) > MOST_AXES) return false;
    read->rank = (int)PyTuple_Size(shape);
    for (int axis = 0; axis < read->rank; axis++)
        read->shape[axis] = PyLong_AsLongLong(PyTuple_GetItem(shape, axis));
    return !PyErr_Occurred() && read_strings(from, items, read);
}

static bool read_array(reader *from, PyObject *array, reading *read) {
    VIEW(view);
    if (PyObject_GetBuffer(array, &view, PyBUF_RECORDS_RO)) PyErr_Clear();
    char format = view.obj ? number_format(&view) : 0;
    if (!format) return read_string_array(from, array, read);
    if (format != 'e') return read_numbers(from, &view, format, read);
    OBJECT *wider = call_method(array, "astype", (PyObject *)from->special.float32);
    VIEW(floats);
    return wider && !PyObject_GetBuffer(wider, &floats, PyBUF_RECORDS_RO) &&
           number_format(&floats) == 'f' && read_numbers(from, &floats, 'f', read);
}

/* One item of a list. Of NumPy's scalars, only those that mix as Python's numbers do. */
INLINE bool read_item(const reader *from, PyObject *item, bool *is_float, void *number) {
    *is_float = PyFloat_CheckExact(item);
    if (PyLong_CheckExact(item) || PyBool_Check(item)) return read_int(item, number);
    if (*is_float) return *(double *)number = PyFloat_AsDouble(item), true;
    VIEW(view);
    if (!PyObject_TypeCheck(item, from->special.number) ||
        PyObject_GetBuffer(item, &view, PyBUF_RECORDS_RO) || view.ndim)
        return false;
    char format = number_format(&view);
    if ((*is_float = format == 'd' || format == 'f'))
        return !isnan(*(double *)number = PyFloat_AsDouble(item)) && !PyErr_Occurred();
    return format && strchr("bhilq", format) && widen(view.buf, 1, format, view.itemsize, number);
}

static bool read_list(reader *from, PyObject *list, reading *read) {
    OBJECT *items = PySequence_Tuple(list);
    if (!items) return false;
    size_t count = (size_t)PyTuple_Size(items), ints = 0;
    if (!count) return true;
    if (is_string(PyTuple_GetItem(items, 0))) return read_strings(from, items, read);
    uint8_t *out = reserve(&from->memory, 8 * count);
    if (!out) return false;
    for (size_t i = 0; i < count; i++) {
        union { int64_t whole; double real; } number;
        bool is_float;
        float narrow;
        PyObject *item = PyTuple_GetItem(items, (Py_ssize_t)i);
        if (!read_item(from, item, &is_float, &number)) return false;
        if (!is_float && ints == i) {
            memcpy(out + 8 * ints++, &number, 8);
            continue;
        }
        for (size_t earlier = 0; ints == i && earlier < i; earlier++) { /* one float makes all so */
            narrow = (float)(double)(int64_t)load64(out + 8 * earlier);
            memcpy(out + 4 * earlier, &narrow, 4);
        }
        if (!narrowed(is_float ? number.real : (double)number.whole, &narrow)) return false;
        memcpy(out + 4 * i, &narrow, 4);
    }
    from->memory.size += (ints == count ? 8 : 4) * count;
    return ints == count ? found(read, FORM_INTS, KIND_INT, count)
                         : found(read, FORM_FLOATS, KIND_FLOAT, count);
}

/* A NumPy scalar that needs no converting. */
static bool read_scalar(PyObject *object, void *number, Py_ssize_t bytes) {
    VIEW(view);
    return !PyObject_GetBuffer(object, &view, PyBUF_SIMPLE) && view.len == bytes &&
           memcpy(number, view.buf, (size_t)bytes);
}

/* Bytes are not copied, so the caller keeps `object` alive. A false may leave an exception set. */
INLINE bool read_value(reader *from, PyObject *object, reading *read) {
    const specials *special = &from->special;
    const PyTypeObject *type = Py_TYPE(object);
    read->given = (value){0};
    read->start = from->memory.size;
    read->count = read->dtype = read->rank = 0;
    read->kind = KIND_UNSET;
    if (type == &PyLong_Type || type == &PyBool_Type || type == special->int64) {
        int64_t number;
        if (!(type == special->int64 ? read_scalar(object, &number, 8) : read_int(object, &number)))
            return false;
        return append(&from->memory, &number, 8) && found(read, FORM_INTS, KIND_INT, 1);
    }
    if (type == &PyFloat_Type || type == special->float64 || type == special->float32) {
        float number;
        if (!(type == special->float32 ? read_scalar(object, &number, 4)
                                       : narrowed(PyFloat_AsDouble(object), &number)))
            return false;
        return (from->holds_strings && isnan(number)) ||
               (append(&from->memory, &number, 4) && found(read, FORM_FLOATS, KIND_FLOAT, 1));
    }
    if (PyBytes_CheckExact(object)) {
        found(read, FORM_STRING, KIND_BYTES, 1);
        read->given.data = (uint8_t *)PyBytes_AsString(object);
        read->given.count = (size_t)PyBytes_Size(object);
        return true;
    }
    if (object == Py_None || object == special->na || object == special->nat) return true;
    if (type == &PyList_Type || type == &PyTuple_Type) return read_list(from, object, read);
    if (is_string(object)) {
        found(read, FORM_STRING, KIND_BYTES, 1);
        if (!append_string(&from->memory, object, false)) return false;
        read->given.count = from->memory.size - read->start;
        return true;
    }
    if (PyObject_TypeCheck(object, special->array)) return read_array(from, object, read);
    if (!PyObject_TypeCheck(object, special->number) && Py_TYPE(object) != special->boolean)
        return false;
    /* A timedelta is a number too, and its buffer is a row of bytes. */
    if (!read_array(from, object, read) || read->rank) return false;
    if (from->holds_strings && read->kind == KIND_FLOAT &&
        (load32(from->memory.data + read->start) & 0x7fffffff) > 0x7f800000)
        *read = (reading){.kind = KIND_UNSET};
    return true;
}

static bool read_steps(reader *from, PyObject *object, reading *read) {
    if (!PyList_CheckExact(object) && !PyTuple_CheckExact(object) &&
        Py_TYPE(object) != from->special.array)
        return false; /* an iterator must be left whole */
    OBJECT *items = PySequence_Tuple(object);
    size_t count = items ? (size_t)PyTuple_Size(items) : 0, start = from->memory.size;
    reading *steps OWNED = items ? calloc(count + 1, sizeof *steps) : NULL;
    if (!steps) return false;
    int kind = KIND_UNSET;
    for (size_t i = 0; i < count; i++) {
        if (!read_value(from, PyTuple_GetItem(items, (Py_ssize_t)i), &steps[i])) return false;
        if (kind == KIND_UNSET) kind = steps[i].kind;
    }
    ARENA(message);
    for (reading *step = steps; step < steps + count; step++) {
        if (step->kind == KIND_UNSET && kind != KIND_UNSET)
            found(step, form_of_kind(kind, FORM_STRINGS), kind, 0);
        if (!reserve(&from->memory, 0) || !is_familiar(from->known, step) ||
            !append_value(&message, NULL, value_of(from, step)))
            return false;
    }
    from->memory.size = start;
    *read = (reading){.given = {NULL, message.size, FORM_MESSAGE}, .start = start};
    return append(&from->memory, message.data, message.size);
}

INLINE bool read_feature_value(reader *from, PyObject *object, bool in_lists, reading *read) {
    if (in_lists) return read_steps(from, object, read);
    return read_value(from, object, read) && is_familiar(from->known, read);
}

/* After a false. Any ordinary error is the portable path's to meet again, and to word. */
static bool can_go_on(void) {
    if (PyErr_Occurred() && !PyErr_ExceptionMatches(PyExc_Exception)) return false;
    PyErr_Clear();
    return true;
}

/* An arena of references. */
static void release_objects(arena *held) {
    for (size_t i = 0; i < held->size / sizeof(PyObject *); i++)
        Py_DECREF(((PyObject **)held->data)[i]);
    free(held->data);
}
#define OBJECTS(name) arena name __attribute__((cleanup(release_objects))) = {0}

INLINE bool hold(arena *held, PyObject *object) {
    return append(held, &object, sizeof object) && Py_NewRef(object);
}

/* Adds a map of features or of feature lists to `record`, and their packed tallies to `used`. */
static bool append_map(reader *from, PyObject *given, PyObject *tallies, bool in_lists,
                       arena *record, arena *used) {
    enum { GAP = 3 }; /* right for 128 B to 16 kB */
    size_t start = record->size;
    OBJECT *values = borrowable(given);
    if (!values || !append(record, "\0\0", GAP)) return false;
    PyObject *borrowed_key, *borrowed_value;
    for (Py_ssize_t at = 0; PyDict_Next(values, &at, &borrowed_key, &borrowed_value);) {
        OBJECT *key = Py_NewRef(borrowed_key);
        OBJECT *object = Py_NewRef(borrowed_value);
        PyObject *packed = PyUnicode_CheckExact(key) ? PyDict_GetItemWithError(tallies, key) : NULL;
        const familiar *known = familiar_in(packed);
        if (!known || !hold(used, packed)) return false;
        familiar copy = *known; /* reading a value may run Python */
        from->known = &copy;
        from->holds_strings = copy.holds_strings && !in_lists;
        from->memory.size = 0;
        reading read;
        Py_ssize_t key_size = 0;
        slice name = {(const uint8_t *)PyUnicode_AsUTF8AndSize(key, &key_size), 0};
        name.size = (size_t)key_size;
        bool is_added = name.data && read_feature_value(from, object, in_lists, &read) &&
                        append_value(record, &name, value_of(from, &read));
        from->known = NULL;
        if (!is_added) return false;
    }
    if (!reserve(record, FIELD_BYTES)) return false;
    cursor out = {record->data + record->size, record->data + record->capacity};
    if (!close_field(&out, in_lists ? TAG_2 : TAG_1, record->data + start, GAP)) return false;
    record->size = (size_t)(out.at - record->data);
    return true;
}

PyObject *py_encode_record(PyObject *self, PyObject *args) {
    READER(from);
    ARENA(record);
    OBJECTS(used);
    PyObject *features, *lists, *tallies, *list_tallies;
    if (!PyArg_ParseTuple(args, "OOO!O!O&", &features, &lists, &PyDict_Type, &tallies, &PyDict_Type,
                          &list_tallies, read_specials, &from.special))
        return NULL;
    bool has_lists = lists != Py_None && (!PyDict_CheckExact(lists) || PyDict_Size(lists));
    if (!PyDict_CheckExact(features) || (has_lists && !PyDict_CheckExact(lists))) Py_RETURN_NONE;
    if (!append(&record, (uint8_t[HEADER_BYTES]){0}, HEADER_BYTES) ||
        !append_map(&from, features, tallies, false, &record, &used) ||
        (has_lists && !append_map(&from, lists, list_tallies, true, &record, &used)) ||
        !reserve(&record, 4))
        return can_go_on() ? Py_NewRef(Py_None) : NULL;
    cursor out = {record.data + record.size, record.data + record.capacity};
    if (!close_record(&out, record.data)) Py_RETURN_NONE;
    PyObject *framed = PyBytes_FromStringAndSize((char *)record.data, out.at - record.data);
    for (size_t i = 0; framed && i < used.size / sizeof(PyObject *); i++) {
        familiar *known = familiar_in(((PyObject **)used.data)[i]);
        if (known) known->records++;
    }
    return framed;
}

PyObject *py_measure_values(PyObject *self, PyObject *args) {
    READER(from);
    VIEW(sizes);
    PyObject *values, *packed;
    Py_ssize_t row;
    int in_lists;
    if (!PyArg_ParseTuple(args, "O!npOw*O&", &PyList_Type, &values, &row, &in_lists, &packed,
                          &sizes, read_specials, &from.special))
        return NULL;
    Py_ssize_t rows = (Py_ssize_t)ROWS(sizes, int64_t);
    if (!familiar_in(packed) || row < 0) return refuse("tally");
    familiar known = *familiar_in(packed);
    from.known = &known;
    from.holds_strings = known.holds_strings && !in_lists;
    for (reading read; row < rows; row++, from.memory.size = 0) {
        OBJECT *object = list_item(values, row);
        if (!object) return NULL;
        if (!read_feature_value(&from, object, in_lists, &read)) break;
        int64_t size = (int64_t)most_message_bytes(read.given);
        memcpy((int64_t *)sizes.buf + row, &size, 8);
    }
    return can_go_on() ? PyLong_FromSsize_t(row) : NULL;
}

/* `encode` gives the message of an unusual value. */
static bool read_objects(reader *from, PyObject *items, PyObject *encode, bool in_lists,
                         value *values, size_t *starts) {
    for (Py_ssize_t row = 0, rows = PyTuple_Size(items); row < rows; row++) {
        PyObject *object = PyTuple_GetItem(items, row);
        size_t start = from->memory.size;
        reading read;
        if (!read_feature_value(from, object, in_lists, &read)) {
            if (!can_go_on()) return false;
            OBJECT *message = PyObject_CallFunctionObjArgs(encode, object, NULL);
            from->memory.size = start;
            if (!message) return false;
            if (!PyBytes_Check(message)) return refuse("message");
            if (!append_string(&from->memory, message, false)) return PyErr_NoMemory();
            read.given = (value){NULL, from->memory.size - start, FORM_MESSAGE};
        }
        values[row] = read.given;
        starts[row] = start;
    }
    return true;
}

/* Copies `parts + 1` edges, since another thread could change them after they are checked.
 * `parts` becomes the last of them. */
static bool read_edges(const Py_buffer *view, int64_t *parts, const int64_t **edges) {
    if (!view->obj) return true;
    if (view->len % 8 || view->len / 8 - 1 != *parts) return refuse("edges");
    int64_t *copy = malloc((size_t)view->len);
    if (!(*edges = copy)) return PyErr_NoMemory();
    memcpy(copy, view->buf, (size_t)view->len);
    for (int64_t i = 0; i <= *parts; i++)
        if (copy[i] < (i ? copy[i - 1] : 0)) return refuse("edges");
    *parts = copy[*parts];
    return true;
}

typedef struct {
    Py_buffer data, missing;
    PyObject *items;
    size_t *starts;
} column_memory;

typedef struct {
    column *columns;
    column_memory *memory;
    size_t count;
} table;

static void release_table(table *all) {
    for (size_t i = 0; all->columns && all->memory && i < all->count; i++) {
        release_view(&all->memory[i].data);
        release_view(&all->memory[i].missing);
        Py_XDECREF(all->memory[i].items);
        free(all->memory[i].starts);
        free((void *)all->columns[i].rows);
        free((void *)all->columns[i].offsets);
        free((void *)all->columns[i].steps);
    }
    free(all->columns);
    free(all->memory);
}

static bool optional_view(PyObject *object, Py_buffer *view) {
    return object == Py_None || !PyObject_GetBuffer(object, view, PyBUF_SIMPLE);
}

static bool read_array_column(PyObject *described, size_t rows, column *to, column_memory *memory) {
    VIEW(offset_view);
    VIEW(step_view);
    PyObject *data, *offsets, *steps, *missing;
    Py_ssize_t width;
    int kind;
    if (!PyArg_ParseTuple(described, "iOnOOO", &kind, &data, &width, &offsets, &steps, &missing) ||
        PyObject_GetBuffer(data, &memory->data, PyBUF_SIMPLE) ||
        !optional_view(offsets, &offset_view) || !optional_view(steps, &step_view) ||
        !optional_view(missing, &memory->missing))
        return false;
    int64_t parts = (int64_t)rows, bytes;
    if (!read_edges(&step_view, &parts, &to->steps) ||
        !read_edges(&offset_view, &parts, &to->offsets))
        return false;
    to->form = form_of_kind(kind, FORM_STRING);
    to->data = memory->data.buf ? memory->data.buf : (const uint8_t *)"";
    to->width = (size_t)width;
    to->missing = memory->missing.buf;
    if (kind < KIND_BYTES || kind > KIND_INT || width < 0 || to->in_lists != !!to->steps ||
        (memory->missing.obj && (size_t)memory->missing.len != rows) ||
        __builtin_mul_overflow(parts, width, &bytes) ||
        __builtin_mul_overflow(bytes, (int64_t)unit_bytes(to->form), &bytes) ||
        bytes != memory->data.len)
        return refuse("column");
    return true;
}

static bool read_object_column(reader *from, PyObject *described, size_t rows, column *to,
                               column_memory *memory) {
    PyObject *objects, *encode;
    int holds_strings;
    if (!PyArg_ParseTuple(described, "OpO", &objects, &holds_strings, &encode) ||
        !(memory->items = PySequence_Tuple(objects)))
        return false;
    if ((size_t)PyTuple_Size(memory->items) != rows) return refuse("column");
    value *values = calloc(rows + 1, sizeof *values);
    if (!(to->rows = values) || !(memory->starts = calloc(rows + 1, sizeof(size_t))))
        return PyErr_NoMemory();
    from->holds_strings = holds_strings && !to->in_lists;
    return read_objects(from, memory->items, encode, to->in_lists, values, memory->starts);
}

PyObject *py_encode_rows(PyObject *self, PyObject *args) {
    READER(from);
    VIEW(data);
    VIEW(ends);
    PyObject *given;
    if (!PyArg_ParseTuple(args, "O!w*w*O&", &PyTuple_Type, &given, &data, &ends, read_specials,
                          &from.special))
        return NULL;
    size_t count = (size_t)PyTuple_Size(given), rows = ROWS(ends, int64_t);
    table all __attribute__((cleanup(release_table))) = {
        calloc(count + 1, sizeof(column)), calloc(count + 1, sizeof(column_memory)), count};
    if (!all.columns || !all.memory || !reserve(&from.memory, 0)) return PyErr_NoMemory();
    if ((uintptr_t)ends.buf % sizeof(int64_t)) return refuse("ends");
    for (size_t i = 0; i < count; i++) {
        column *to = &all.columns[i];
        PyObject *item = PyTuple_GetItem(given, (Py_ssize_t)i), *key, *described;
        int in_lists;
        if (!PyTuple_Check(item)) return refuse("column");
        if (!PyArg_ParseTuple(item, "SpO!", &key, &in_lists, &PyTuple_Type, &described))
            return NULL;
        to->key = (slice){(uint8_t *)PyBytes_AsString(key), (size_t)PyBytes_Size(key)};
        to->in_lists = in_lists;
        if (i && to[-1].in_lists && !in_lists) return refuse("order");
        if (!(PyTuple_Size(described) == 3
                  ? read_object_column(&from, described, rows, to, &all.memory[i])
                  : read_array_column(described, rows, to, &all.memory[i])))
            return NULL;
    }
    for (size_t i = 0; i < count; i++) { /* the arena no longer moves */
        value *values = (value *)all.columns[i].rows;
        for (size_t row = 0; values && row < rows; row++)
            if (!values[row].data) values[row].data = held_at(&from, all.memory[i].starts[row]);
    }
    cursor out = {data.buf, (uint8_t *)data.buf + data.len};
    RELEASE_GIL_IF(data.len > BRIEF_BYTES);
    bool is_whole = put_rows(&out, all.columns, count, rows, ends.buf);
    RETAKE_GIL();
    return PyBool_FromLong(is_whole);
}
