/* Copies out the values that cells point at. */
#include "functions.h"

#include "cells.h"
#include "framing.h"

PyObject *py_numbers(PyObject *self, PyObject *args) {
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

PyObject *py_blobs(PyObject *self, PyObject *args) {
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

PyObject *py_strings(PyObject *self, PyObject *args) {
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

PyObject *py_steps(PyObject *self, PyObject *args) {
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
