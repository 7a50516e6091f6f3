/* What the module's functions use to hold and check their arguments, and to release the GIL. */
#ifndef PREFETCHD_ARGUMENTS_H
#define PREFETCHD_ARGUMENTS_H

#define PY_SSIZE_T_CLEAN
#include <Python.h>
#include <stdlib.h>

#include "cells.h"

/* Winning the GIL back from a busy thread takes 5 ms, so brief work keeps it. */
enum { BRIEF_BYTES = 128 << 10, BRIEF_ROWS = 1 << 15 };
#define RELEASE_GIL_IF(slow) PyThreadState *thread = (slow) ? PyEval_SaveThread() : NULL
#define RETAKE_GIL() if (thread) PyEval_RestoreThread(thread)

/* A new reference to a list or dict whose items can be borrowed. With no GIL, another thread could
 * free an item of the caller's own between any two instructions. */
static inline PyObject *borrowable(PyObject *container) {
#ifdef Py_GIL_DISABLED
    return PyDict_Check(container) ? PyDict_Copy(container)
                                   : PyList_GetSlice(container, 0, PY_SSIZE_T_MAX);
#else
    return Py_NewRef(container);
#endif
}

static inline void release_view(Py_buffer *view) { if (view->obj) PyBuffer_Release(view); }
static inline void release_object(PyObject **object) { Py_XDECREF(*object); }
static inline void release_memory(void *pointer) { free(*(void **)pointer); }
#define VIEW(name) Py_buffer name __attribute__((cleanup(release_view))) = {0}
#define OBJECT __attribute__((cleanup(release_object))) PyObject
#define OWNED __attribute__((cleanup(release_memory)))
#define ROWS(view, type) ((size_t)(view).len / sizeof(type))

static inline slice as_slice(const Py_buffer *view) {
    return (slice){view->buf, (size_t)view->len};
}

static inline void *refuse(const char *what) {
    if (!PyErr_Occurred()) PyErr_Format(PyExc_ValueError, "inconsistent %s", what);
    return NULL;
}

static inline bool within(int64_t start, int64_t size, int64_t total) {
    return start >= 0 && size >= 0 && start <= total && size <= total - start;
}

static inline bool is_int_size(int bytes) {
    return bytes == 1 || bytes == 2 || bytes == 4 || bytes == 8;
}

/* The buffers in a list, each acquired when first needed. */
typedef struct {
    PyObject *list;
    Py_buffer *views;
    Py_ssize_t count;
} buffers;

static inline void release_buffers(buffers *all) {
    for (Py_ssize_t i = 0; all->views && i < all->count; i++) release_view(&all->views[i]);
    free(all->views);
    Py_XDECREF(all->list);
}
#define BUFFERS(name) buffers name __attribute__((cleanup(release_buffers))) = {0}

static inline int list_of_buffers(PyObject *list, void *address) {
    buffers *all = address;
    if (PyList_Size(list) < 0 || !(all->list = borrowable(list))) return 0;
    all->count = PyList_Size(all->list);
    if (!(all->views = calloc((size_t)all->count + 1, sizeof(Py_buffer)))) PyErr_NoMemory();
    return all->views != NULL;
}

static inline Py_buffer *acquire(buffers *all, int64_t number, int flags) {
    if (number < 0 || number >= all->count) return refuse("block number");
    Py_buffer *view = &all->views[number];
    if (view->obj) return view;
    return PyObject_GetBuffer(PyList_GetItem(all->list, number), view, flags) ? NULL : view;
}

/* Acquires the blocks that the cells point into. Returns the cells' bytes, or -1. */
static inline int64_t acquire_cells(buffers *blocks, const Py_buffer *table) {
    const cell *cells = table->buf;
    int64_t total = 0;
    for (size_t i = 0; i < ROWS(*table, cell); i++) {
        Py_buffer *view = acquire(blocks, cells[i].block, PyBUF_SIMPLE);
        if (!view || !within(cells[i].start, cells[i].size, view->len) ||
            !within(0, cells[i].count, cells[i].size + 1))
            return refuse("cell"), -1;
        total += cells[i].size;
    }
    return total;
}

static inline slice cell_data(const buffers *blocks, const cell *c) {
    return (slice){(uint8_t *)blocks->views[c->block].buf + c->start, (size_t)c->size};
}

static inline PyObject *flagged_rows(const uint8_t *flags, size_t count) {
    PyObject *rows = PyList_New(0);
    for (size_t i = 0; rows && i < count; i++) {
        if (!flags[i]) continue;
        PyObject *row = PyLong_FromSize_t(i);
        if (!row || PyList_Append(rows, row)) Py_CLEAR(rows);
        Py_XDECREF(row);
    }
    return rows;
}

#endif
