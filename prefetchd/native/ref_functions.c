/* Joins and measures tables of refs, and copies out what they point at. */
#include "functions.h"

#include "bytes.h"

PyObject *py_rebase(PyObject *self, PyObject *args) {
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

PyObject *py_compact(PyObject *self, PyObject *args) {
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

PyObject *py_total_size(PyObject *self, PyObject *args) {
    VIEW(table);
    if (!PyArg_ParseTuple(args, "y*", &table)) return NULL;
    uint64_t bytes = 0;
    for (size_t i = 0; i < ROWS(table, record_ref); i++)
        bytes += (uint64_t)((const record_ref *)table.buf)[i].size;
    return PyLong_FromLongLong((long long)bytes);
}
