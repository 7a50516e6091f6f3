/* Compiles a schema, and parses records into its columns. */
#include "functions.h"

#include "framing.h"
#include "reads.h"
#include "rows.h"

static void free_schema(PyObject *capsule) {
    schema *wanted = PyCapsule_GetPointer(capsule, "schema");
    Py_XDECREF((PyObject *)PyCapsule_GetContext(capsule));
    free(wanted->fields);
    free(wanted->slots);
    free(wanted);
}

static bool repeats_to_a_row(const field *f) {
    size_t size = f->fallback.size;
    if (!size || size >= f->row_bytes) return size == f->row_bytes;
    return size % (size_t)f->type.bytes == 0 && f->row_bytes % size == 0;
}

static bool read_field(PyObject *tuple, field *f) {
    int in_lists, is_signed;
    Py_ssize_t count;
    if (!PyArg_ParseTuple(tuple, "y#pinipy#z#", &f->key.data, &f->key.size, &in_lists, &f->kind,
                          &count, &f->type.bytes, &is_signed, &f->prefix.data, &f->prefix.size,
                          &f->fallback.data, &f->fallback.size))
        return false;
    f->in_lists = in_lists;
    f->type.is_signed = is_signed;
    f->count = (size_t)count;
    f->row_bytes = f->kind ? f->count * (size_t)f->type.bytes : sizeof(cell);
    bool is_segments =
        (f->kind == KIND_SEGMENT_IDS || f->kind == KIND_POSITIONS) && f->type.bytes == 4;
    return (within(0, f->kind, KIND_INT) || is_segments) && within(0, count, MAX_RECORD_BYTES) &&
           is_int_size(f->type.bytes) && (f->kind != KIND_FLOAT || f->type.bytes == 4) &&
           (!f->fallback.data || repeats_to_a_row(f));
}

PyObject *py_compile(PyObject *self, PyObject *args) {
    PyObject *fields;
    int closed;
    if (!PyArg_ParseTuple(args, "O!p", &PyTuple_Type, &fields, &closed)) return NULL;
    schema *wanted = calloc(1, sizeof *wanted);
    PyObject *capsule = wanted ? PyCapsule_New(wanted, "schema", free_schema) : PyErr_NoMemory();
    if (!capsule) return free(wanted), NULL;
    PyCapsule_SetContext(capsule, Py_NewRef(fields)); /* the schema points into its bytes */
    wanted->closed = closed;
    wanted->count = (size_t)PyTuple_Size(fields);
    bool sound = (wanted->fields = calloc(wanted->count + 1, sizeof(field))) != NULL;
    for (size_t i = 0; sound && i < wanted->count; i++)
        sound = read_field(PyTuple_GetItem(fields, (Py_ssize_t)i), &wanted->fields[i]);
    if (sound && schema_prepare(wanted)) return capsule;
    Py_DECREF(capsule);
    return refuse("schema");
}

/* From a tuple of a descriptor or a path, and the size and modification time that it must have. */
static bool read_file_block(PyObject *tuple, record_block *block) {
    open_file *file = &block->file;
    bool is_open = PyTuple_Size(tuple) > 0 && PyLong_Check(PyTuple_GetItem(tuple, 0));
    return (is_open ? PyArg_ParseTuple(tuple, "iLL", &file->fd, &file->size, &file->modified_ns)
                    : PyArg_ParseTuple(tuple, "yLL", &block->path, &file->size, &file->modified_ns))
           && file->size > 0;
}

enum { BRIEF_REFS = 1024 };

static bool find_block(buffers *blocks, int64_t number, record_block *place) {
    if (place->memory.data || place->file.size) return true;
    PyObject *given = PyList_GetItem(blocks->list, number);
    if (PyTuple_Check(given)) return read_file_block(given, place);
    Py_buffer *view = acquire(blocks, number, PyBUF_SIMPLE);
    if (view) place->memory = view->buf ? as_slice(view) : (slice){(const uint8_t *)"", 0};
    return view != NULL;
}

/* Whether every ref lies within its block. It flags the places of damaged records. */
static bool check_refs(const record_block *places, size_t place_count, const record_ref *refs,
                       size_t count, uint8_t *damaged) {
    for (size_t i = 0; i < count; i++) {
        const record_ref *ref = &refs[i];
        if (!within(ref->block, 1, (int64_t)place_count) || ref->size > MAX_RECORD_BYTES)
            return false;
        if ((damaged[i] = ref->size < 0)) continue;
        slice memory = places[ref->block].memory;
        int64_t end = memory.data ? (int64_t)memory.size : INT64_MAX - FRAME_BYTES;
        if (!within(ref->start, ref->size, end)) return false;
    }
    return true;
}

PyObject *py_parse(PyObject *self, PyObject *args) {
    PyObject *capsule;
    BUFFERS(blocks);
    BUFFERS(columns);
    VIEW(table);
    if (!PyArg_ParseTuple(args, "OO&y*O&", &capsule, list_of_buffers, &blocks, &table,
                          list_of_buffers, &columns))
        return NULL;
    const schema *wanted = PyCapsule_GetPointer(capsule, "schema");
    if (!wanted) return NULL;
    const record_ref *refs = table.buf;
    size_t count = ROWS(table, record_ref);
    output *outputs OWNED = calloc(wanted->count + 1, sizeof *outputs);
    uint8_t *irregular OWNED = calloc(count + 1, 1);
    record_block *places OWNED = calloc((size_t)blocks.count + 1, sizeof *places);
    if (!outputs || !irregular || !places) return PyErr_NoMemory();

    bool has_cells = false;
    for (size_t i = 0; i < wanted->count; i++) {
        Py_buffer *view = acquire(&columns, (int64_t)i, PyBUF_WRITABLE);
        if (!view || (size_t)view->len != count * wanted->fields[i].row_bytes)
            return refuse("column");
        outputs[i] = (output){.column = view->buf, .seen_in = -1};
        has_cells |= !wanted->fields[i].kind;
    }
    /* Many refs are checked without the GIL, so every block must be at hand beforehand. */
    bool has_files = false, is_long = count > BRIEF_REFS && (size_t)blocks.count <= count;
    int64_t total = 0;
    for (size_t i = 0; i < (is_long ? (size_t)blocks.count : count); i++) {
        int64_t number = is_long ? (int64_t)i : refs[i].block;
        if (!within(number, 1, blocks.count)) return refuse("ref");
        if (!is_long && refs[i].size < 0) continue;
        if (!find_block(&blocks, number, &places[number])) return refuse("file");
        has_files |= places[number].file.size > 0;
        if (!is_long) total += refs[i].size & MAX_RECORD_BYTES;
    }
    if (has_files && has_cells) return refuse("file");
    RELEASE_GIL_IF(is_long || total > BRIEF_BYTES || has_files);
    bool is_sound = check_refs(places, (size_t)blocks.count, refs, count, irregular);
    bool fitted = is_sound &&
                  parse_rows(wanted, places, (size_t)blocks.count, refs, count, outputs, irregular);
    RETAKE_GIL();
    if (!is_sound) return refuse("ref");
    return fitted ? flagged_rows(irregular, count) : PyErr_NoMemory();
}

PyObject *py_split(PyObject *self, PyObject *args) {
    PyObject *columns, *name, *column;
    Py_ssize_t count;
    if (!PyArg_ParseTuple(args, "O!n", &PyDict_Type, &columns, &count)) return NULL;
    PyObject *batches = PyList_New(count);
    for (Py_ssize_t i = 0; batches && i < count; i++) {
        PyObject *batch = PyDict_Copy(columns);
        if (!batch || PyList_SetItem(batches, i, batch)) Py_CLEAR(batches);
        for (Py_ssize_t at = 0; batches && PyDict_Next(columns, &at, &name, &column);) {
            PyObject *part = PySequence_GetItem(column, i);
            if (!part || PyDict_SetItem(batch, name, part)) Py_CLEAR(batches);
            Py_XDECREF(part);
        }
    }
    return batches;
}
