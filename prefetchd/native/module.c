/* Only this file and the `*_functions.c` speak the Python API. They check every index and size,
 * then release the GIL around the plain C. `_ext.pyi` describes the functions. */
#include "arguments.h"

#include "cells.h"
#include "crc32c.h"
#include "encode_functions.h"
#include "framing.h"
#include "image_functions.h"
#include "order.h"
#include "packing_functions.h"
#include "reads.h"
#include "resize.h"
#include "rows.h"

static const char *crc_instructions, *vector_instructions;

static void select_cpu(bool plain) {
    crc_instructions = crc32c_init(plain);
    vector_instructions = varint_init(plain);
    resize_init(plain); /* it chooses as the varints do */
}

static PyObject *py_select_cpu(PyObject *self, PyObject *args) {
    int plain;
    if (!PyArg_ParseTuple(args, "p", &plain)) return NULL;
    select_cpu(plain);
    return PyUnicode_FromString(crc_instructions);
}

static PyObject *py_instructions(PyObject *self, PyObject *args) {
    return Py_BuildValue("sz", crc_instructions, vector_instructions);
}

static PyObject *py_is_switched_off(PyObject *self, PyObject *args) {
    const char *value = getenv("PREFETCHD_NATIVE");
    return PyBool_FromLong(value && !strcmp(value, "0"));
}

/* With no GIL, CPython loses count of a buffer's views when threads slice them at once, and then
 * releases it early (gh-155606). A count that cannot reach 0 leaves that to the reference count. */
static PyObject *py_shareable(PyObject *self, PyObject *args) {
    PyObject *view;
    if (!PyArg_ParseTuple(args, "O!", &PyMemoryView_Type, &view)) return NULL;
#if defined(Py_GIL_DISABLED) && !defined(Py_DEBUG) /* which asserts that the count ends at 0 */
    _Py_atomic_store_ssize(&((PyMemoryViewObject *)view)->mbuf->exports, PY_SSIZE_T_MAX / 2);
#endif
    return Py_NewRef(view);
}

static PyObject *py_crc32c(PyObject *self, PyObject *args) {
    VIEW(data);
    unsigned int crc = 0;
    if (!PyArg_ParseTuple(args, "y*|I", &data, &crc)) return NULL;
    RELEASE_GIL_IF(data.len > BRIEF_BYTES);
    crc = crc32c_extend(crc, data.buf, (size_t)data.len);
    RETAKE_GIL();
    return PyLong_FromUnsignedLong(crc);
}

static void release_refs(ref_list *list) { free(list->refs); }
#define REF_LIST(name) ref_list name __attribute__((cleanup(release_refs))) = {0}

static PyObject *refs_and_end(const ref_list *list, size_t end) {
    return Py_BuildValue("y#n", list->refs ? (char *)list->refs : "",
                         list->count * sizeof *list->refs, end);
}

static PyObject *py_scan(PyObject *self, PyObject *args) {
    VIEW(data);
    REF_LIST(list);
    Py_ssize_t most;
    if (!PyArg_ParseTuple(args, "y*n", &data, &most)) return NULL;
    size_t end = 0;
    RELEASE_GIL_IF(data.len > BRIEF_BYTES);
    bool fits = scan_records(as_slice(&data), &end, &list, most > 0 ? (size_t)most : 0);
    RETAKE_GIL();
    return fits ? refs_and_end(&list, end) : PyErr_NoMemory();
}

static PyObject *py_read_block(PyObject *self, PyObject *args) {
    VIEW(block);
    REF_LIST(list);
    open_file file;
    long long offset;
    Py_ssize_t most;
    if (!PyArg_ParseTuple(args, "iLLLw*n", &file.fd, &file.size, &file.modified_ns, &offset, &block,
                          &most))
        return NULL;
    if (!within(offset, block.len, file.size)) return refuse("range");
    RELEASE_GIL_IF(true);
    size_t end =
        read_block(&file, offset, block.buf, (size_t)block.len, &list, most > 0 ? (size_t)most : 0);
    RETAKE_GIL();
    return refs_and_end(&list, end);
}

static PyObject *py_find_header(PyObject *self, PyObject *args) {
    VIEW(data);
    if (!PyArg_ParseTuple(args, "y*", &data)) return NULL;
    RELEASE_GIL_IF(data.len > BRIEF_BYTES);
    int64_t found = find_header(as_slice(&data), 0);
    RETAKE_GIL();
    return PyLong_FromLongLong(found);
}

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

static PyObject *py_compile(PyObject *self, PyObject *args) {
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

static PyObject *py_parse(PyObject *self, PyObject *args) {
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

static PyObject *py_split(PyObject *self, PyObject *args) {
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

static PyObject *py_numbers(PyObject *self, PyObject *args) {
    BUFFERS(blocks);
    VIEW(table);
    VIEW(out);
    int item_bytes, is_signed;
    Py_ssize_t width;
    if (!PyArg_ParseTuple(args, "O&y*w*ipn", list_of_buffers, &blocks, &table, &out, &item_bytes,
                          &is_signed, &width))
        return NULL;
    int64_t total = acquire_cells(&blocks, &table), items = 0;
    const cell *cells = table.buf;
    size_t count = ROWS(table, cell);
    if (total < 0 || !is_int_size(item_bytes) || width > MAX_RECORD_BYTES) return refuse("type");
    for (size_t i = 0; i < count; i++) items += width < 0 ? cells[i].count : width;
    if (items * item_bytes != out.len) return refuse("column");
    uint8_t *unfit OWNED = calloc(count + 1, 1), *row = out.buf;
    if (!unfit) return PyErr_NoMemory();
    RELEASE_GIL_IF(total > BRIEF_BYTES);
    for (size_t i = 0; i < count; i++) {
        int64_t room = width < 0 ? cells[i].count : width;
        size_t some = (size_t)(cells[i].count < room ? cells[i].count : room);
        unfit[i] = !cell_numbers(&cells[i], cell_data(&blocks, &cells[i]), some,
                                 (int_type){item_bytes, is_signed}, row);
        row += room * item_bytes;
    }
    RETAKE_GIL();
    return flagged_rows(unfit, count);
}

static PyObject *py_blobs(PyObject *self, PyObject *args) {
    BUFFERS(blocks);
    VIEW(table);
    VIEW(out);
    VIEW(prefix);
    if (!PyArg_ParseTuple(args, "O&y*w*y*", list_of_buffers, &blocks, &table, &out, &prefix) ||
        acquire_cells(&blocks, &table) < 0)
        return NULL;
    const cell *cells = table.buf;
    size_t count = ROWS(table, cell), row_bytes = count ? (size_t)out.len / count : 0;
    uint8_t *unfit OWNED = calloc(count + 1, 1);
    if (!unfit) return PyErr_NoMemory();
    RELEASE_GIL_IF(out.len > BRIEF_BYTES);
    for (size_t i = 0; i < count; i++)
        unfit[i] = !cell_blob(&cells[i], cell_data(&blocks, &cells[i]), as_slice(&prefix),
                              row_bytes, (uint8_t *)out.buf + i * row_bytes);
    RETAKE_GIL();
    return flagged_rows(unfit, count);
}

static PyObject *py_strings(PyObject *self, PyObject *args) {
    BUFFERS(blocks);
    VIEW(table);
    if (!PyArg_ParseTuple(args, "O&y*", list_of_buffers, &blocks, &table) ||
        acquire_cells(&blocks, &table) < 0)
        return NULL;
    PyObject *strings = PyList_New(0);
    for (const cell *c = table.buf, *end = c + ROWS(table, cell); strings && c < end; c++) {
        slice data = cell_data(&blocks, c), string;
        for (int64_t i = 0; strings && i < c->count; i++) {
            PyObject *value = cell_next_string(c, &data, &string)
                ? PyBytes_FromStringAndSize((const char *)string.data, (Py_ssize_t)string.size)
                : refuse("strings");
            if (!value || PyList_Append(strings, value)) Py_CLEAR(strings);
            Py_XDECREF(value);
        }
    }
    return strings;
}

static PyObject *py_steps(PyObject *self, PyObject *args) {
    BUFFERS(blocks);
    VIEW(table);
    VIEW(given);
    VIEW(out);
    if (!PyArg_ParseTuple(args, "O&y*y*w*", list_of_buffers, &blocks, &table, &given, &out))
        return NULL;
    const int64_t *widths = given.buf;
    int64_t total = acquire_cells(&blocks, &table), room = (int64_t)ROWS(out, cell);
    const cell *cells = table.buf;
    cell *steps = out.buf;
    bool sound = total >= 0 && ROWS(given, int64_t) == ROWS(table, cell);
    RELEASE_GIL_IF(total > BRIEF_BYTES);
    for (size_t i = 0; sound && i < ROWS(table, cell); i++) {
        int64_t count = cell_step_count(&cells[i], widths[i]);
        sound = widths[i] >= 0 && (room -= count) >= 0 &&
                cell_steps(&cells[i], cell_data(&blocks, &cells[i]), widths[i], steps);
        if (sound) steps += count;
    }
    RETAKE_GIL();
    return sound && !room ? Py_NewRef(Py_None) : refuse("steps");
}

static PyObject *py_rebase(PyObject *self, PyObject *args) {
    VIEW(from);
    VIEW(to);
    Py_ssize_t at, base;
    if (!PyArg_ParseTuple(args, "y*w*nn", &from, &to, &at, &base)) return NULL;
    size_t count = ROWS(from, record_ref);
    if (!within(at, (int64_t)count, (int64_t)ROWS(to, record_ref))) return refuse("refs");
    record_ref *refs = memcpy((record_ref *)to.buf + at, from.buf, count * sizeof *refs);
    for (size_t i = 0; i < count; i++) refs[i].block += base;
    Py_RETURN_NONE;
}

static PyObject *py_compact(PyObject *self, PyObject *args) {
    BUFFERS(blocks);
    VIEW(table);
    VIEW(out);
    if (!PyArg_ParseTuple(args, "O&y*w*", list_of_buffers, &blocks, &table, &out)) return NULL;
    const record_ref *refs = table.buf;
    size_t count = ROWS(table, record_ref);
    int64_t total = 0;
    for (size_t i = 0; i < count; total += refs[i++].size) {
        Py_buffer *block = acquire(&blocks, refs[i].block, PyBUF_SIMPLE);
        if (!block || !within(refs[i].start, refs[i].size, block->len) ||
            !within(total, refs[i].size, out.len))
            return refuse("refs");
    }
    if (total != out.len) return refuse("refs");
    RELEASE_GIL_IF(out.len > BRIEF_BYTES);
    for (size_t i = 0, at = 0; i < count; at += (size_t)refs[i++].size) {
        const uint8_t *block = blocks.views[refs[i].block].buf;
        if (refs[i].size)
            memmove((uint8_t *)out.buf + at, block + refs[i].start, (size_t)refs[i].size);
    }
    RETAKE_GIL();
    Py_RETURN_NONE;
}

static PyObject *py_total_size(PyObject *self, PyObject *args) {
    VIEW(table);
    if (!PyArg_ParseTuple(args, "y*", &table)) return NULL;
    uint64_t bytes = 0;
    for (size_t i = 0; i < ROWS(table, record_ref); i++)
        bytes += (uint64_t)((const record_ref *)table.buf)[i].size;
    return PyLong_FromLongLong((long long)bytes);
}

static PyObject *py_shuffle(PyObject *self, PyObject *args) {
    VIEW(refs);
    unsigned long long key;
    if (!PyArg_ParseTuple(args, "w*K", &refs, &key)) return NULL;
    RELEASE_GIL_IF(ROWS(refs, record_ref) > BRIEF_ROWS);
    shuffle_refs(refs.buf, ROWS(refs, record_ref), key);
    RETAKE_GIL();
    Py_RETURN_NONE;
}

static PyObject *py_permute(PyObject *self, PyObject *args) {
    VIEW(view);
    long long total, side;
    unsigned long long key;
    if (!PyArg_ParseTuple(args, "w*LLK", &view, &total, &side, &key)) return NULL;
    int64_t *positions = view.buf;
    size_t count = ROWS(view, int64_t);
    if (!within(1, side, INT32_MAX) || side * side < total) return refuse("side");
    for (size_t i = 0; i < count; i++)
        if (!within(positions[i], 1, total)) return refuse("position");
    RELEASE_GIL_IF(count > BRIEF_ROWS);
    permute_positions(positions, count, (uint64_t)total, (uint64_t)side, key);
    RETAKE_GIL();
    Py_RETURN_NONE;
}

/* From a tuple of (path, size, mtime), which must outlive the result. The caller frees that. */
static known_file *read_known_files(PyObject *described) {
    known_file *files = calloc((size_t)PyTuple_Size(described) + 1, sizeof *files);
    if (!files) PyErr_NoMemory();
    for (Py_ssize_t i = 0; files && i < PyTuple_Size(described); i++)
        if (!PyArg_ParseTuple(PyTuple_GetItem(described, i), "yLL", &files[i].path, &files[i].size,
                              &files[i].modified_ns))
            return free(files), NULL;
    return files;
}

static PyObject *py_gather(PyObject *self, PyObject *args) {
    PyObject *described;
    VIEW(table);
    VIEW(block);
    if (!PyArg_ParseTuple(args, "O!y*w*", &PyTuple_Type, &described, &table, &block)) return NULL;
    const pick *picks = table.buf;
    size_t count = ROWS(table, pick);
    known_file *files OWNED = read_known_files(described);
    if (!files) return NULL;
    uint8_t *failed OWNED = calloc(count + 1, 1);
    if (!failed) return PyErr_NoMemory();
    for (size_t i = 0; i < count; i++)
        if (!within(picks[i].file, 1, PyTuple_Size(described)) ||
            !within(picks[i].start, picks[i].size, block.len))
            return refuse("pick");
    RELEASE_GIL_IF(true);
    gather_records(files, picks, count, block.buf, failed);
    RETAKE_GIL();
    return flagged_rows(failed, count);
}

static PyObject *py_refer(PyObject *self, PyObject *args) {
    VIEW(sizes);
    VIEW(files);
    VIEW(rows);
    VIEW(starts);
    VIEW(stops);
    VIEW(refs);
    if (!PyArg_ParseTuple(args, "y*y*y*y*y*w*", &sizes, &files, &rows, &starts, &stops, &refs))
        return NULL;
    extents given = {files.buf, rows.buf, starts.buf, stops.buf, ROWS(files, int64_t)};
    size_t file_count = ROWS(sizes, int64_t);
    if (rows.len != files.len || starts.len != files.len || stops.len != files.len ||
        ROWS(refs, record_ref) != given.count)
        return refuse("extents");
    for (size_t i = 0; i < given.count; i++)
        if (!within(given.files[i], 1, (int64_t)file_count)) return refuse("extents");
    int64_t *block_of OWNED = calloc(file_count + 1, sizeof *block_of);
    int64_t *used OWNED = malloc((given.count + 1) * sizeof *used);
    if (!block_of || !used) return PyErr_NoMemory();
    int64_t blocks = refer_to_extents(given, sizes.buf, block_of, used, refs.buf);
    if (blocks < 0) Py_RETURN_NONE;
    return PyBytes_FromStringAndSize((char *)used, blocks * (Py_ssize_t)sizeof *used);
}

static PyObject *py_advise(PyObject *self, PyObject *args) {
    PyObject *described;
    VIEW(table);
    if (!PyArg_ParseTuple(args, "O!y*", &PyTuple_Type, &described, &table)) return NULL;
    const record_ref *refs = table.buf;
    size_t count = ROWS(table, record_ref), file_count = (size_t)PyTuple_Size(described);
    known_file *files OWNED = read_known_files(described);
    if (!files) return NULL;
    int64_t *links OWNED = malloc((file_count + count + 1) * sizeof *links);
    if (!links) return PyErr_NoMemory();
    for (size_t i = 0; i < count; i++)
        if (!within(refs[i].block, 1, (int64_t)file_count) ||
            !within(refs[i].start, refs[i].size, INT64_MAX - FRAME_BYTES))
            return refuse("ref");
    RELEASE_GIL_IF(true);
    advise_records(files, file_count, refs, count, links);
    RETAKE_GIL();
    Py_RETURN_NONE;
}

static PyObject *py_hop(PyObject *self, PyObject *args) {
    VIEW(refs);
    int fd;
    long long start, stop, end, least_bytes;
    if (!PyArg_ParseTuple(args, "iLLLLw*", &fd, &start, &stop, &end, &least_bytes, &refs))
        return NULL;
    if (start < 0 || stop < start || end < stop) return refuse("range");
    int64_t offset = start;
    RELEASE_GIL_IF(true);
    size_t count =
        hop_records(fd, &offset, stop, end, least_bytes, refs.buf, ROWS(refs, record_ref));
    RETAKE_GIL();
    return Py_BuildValue("nL", (Py_ssize_t)count, (long long)offset);
}

#define METHOD(name) {#name, py_##name, METH_VARARGS, NULL}
static PyMethodDef methods[] = {
    METHOD(select_cpu), METHOD(crc32c),  METHOD(scan),    METHOD(find_header), METHOD(compile),
    METHOD(parse),      METHOD(numbers), METHOD(blobs),   METHOD(strings),     METHOD(steps),
    METHOD(rebase),     METHOD(shuffle), METHOD(permute), METHOD(gather),      METHOD(hop),
    METHOD(total_size), METHOD(resize),  METHOD(bind_jpeg), METHOD(jpeg_size), METHOD(jpegs),
    METHOD(unfilter), METHOD(blend), METHOD(instructions), METHOD(jpeg_complaint),
    METHOD(shareable),
    METHOD(read_block), METHOD(refer), METHOD(advise), METHOD(is_switched_off), METHOD(compact),
    METHOD(encode_record), METHOD(measure_values), METHOD(encode_rows), METHOD(split),
    METHOD(arrange), METHOD(misfits), METHOD(cut), METHOD(pack_rows),
    {NULL, NULL, 0, NULL}};

static struct PyModuleDef module = {
    .m_base = PyModuleDef_HEAD_INIT, .m_name = "_ext", .m_size = -1, .m_methods = methods};

PyMODINIT_FUNC PyInit__ext(void) {
    select_cpu(false);
    PyObject *created = PyModule_Create(&module);
#ifdef Py_GIL_DISABLED
    /* The tables are filled above, `jpeg_bind` has a lock, and all else belongs to one call. */
    if (created) PyUnstable_Module_SetGIL(created, Py_MOD_GIL_NOT_USED);
#endif
    return created;
}
