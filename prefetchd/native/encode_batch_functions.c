/* Measures a batch's columns, and encodes a record for each row. */
#include "functions.h"

#include "python_values.h"

static PyObject *list_item(PyObject *list, Py_ssize_t index) {
#ifdef Py_GIL_DISABLED
    return PyList_GetItemRef(list, index);
#else
    return Py_XNewRef(PyList_GetItem(list, index));
#endif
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
    input_column *columns;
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

static bool read_array_column(PyObject *described, size_t rows, input_column *to,
                              column_memory *memory) {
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

static bool read_object_column(reader *from, PyObject *described, size_t rows, input_column *to,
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
        calloc(count + 1, sizeof(input_column)), calloc(count + 1, sizeof(column_memory)), count};
    if (!all.columns || !all.memory || !reserve(&from.memory, 0)) return PyErr_NoMemory();
    if ((uintptr_t)ends.buf % sizeof(int64_t)) return refuse("ends");
    for (size_t i = 0; i < count; i++) {
        input_column *to = &all.columns[i];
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
