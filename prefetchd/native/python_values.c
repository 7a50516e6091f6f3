#include "python_values.h"

#include <float.h>
#include <math.h>

/* The name is interned, since a type's cache would keep each new copy of it. */
static PyObject *attribute(PyObject *object, const char *name) {
    OBJECT *interned = PyUnicode_InternFromString(name);
    return interned ? PyObject_GetAttr(object, interned) : NULL;
}

static PyObject *call_method(PyObject *object, const char *name, PyObject *argument_or_null) {
    OBJECT *method = attribute(object, name);
    return method ? PyObject_CallFunctionObjArgs(method, argument_or_null, NULL) : NULL;
}

int read_specials(PyObject *tuple, void *address) {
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

bool append_string(arena *memory, PyObject *object, bool as_field) {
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

/* A masked array's buffer has what lies under the mask, so the portable path must see it.
 * `PyObject_HasAttr` would swallow a Ctrl-C, and then answer that there is no mask. */
static bool lacks_mask(const reader *from, PyObject *array) {
    OBJECT *mask = attribute(array, "mask");
    /* `numpy.ma.nomask`, which is usual in what netCDF4 gives. */
    if (mask) return Py_TYPE(mask) == from->special.boolean && PyObject_Not(mask) == 1;
    if (!PyErr_ExceptionMatches(PyExc_AttributeError)) return false;
    PyErr_Clear();
    return true;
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
    if (type == special->array) return read_array(from, object, read);
    if (PyObject_TypeCheck(object, special->array))
        return lacks_mask(from, object) && read_array(from, object, read);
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

bool read_feature_value(reader *from, PyObject *object, bool in_lists, reading *read) {
    if (in_lists) return read_steps(from, object, read);
    return read_value(from, object, read) && is_familiar(from->known, read);
}

bool can_go_on(void) {
    if (PyErr_Occurred() && !PyErr_ExceptionMatches(PyExc_Exception)) return false;
    PyErr_Clear();
    return true;
}
