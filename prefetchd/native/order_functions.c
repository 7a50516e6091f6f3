/* Shuffles refs, and permutes positions. */
#include "functions.h"

#include "order.h"

PyObject *py_shuffle(PyObject *self, PyObject *args) {
    VIEW(refs);
    unsigned long long key;
    if (!PyArg_ParseTuple(args, "w*K", &refs, &key)) return NULL;
    RELEASE_GIL_IF(ROWS(refs, record_ref) > BRIEF_ROWS);
    shuffle_refs(refs.buf, ROWS(refs, record_ref), key);
    RETAKE_GIL();
    Py_RETURN_NONE;
}

PyObject *py_permute(PyObject *self, PyObject *args) {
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
