/* Checks records, and finds them in a block. */
#include "functions.h"

#include "crc32c.h"
#include "framing.h"
#include "reads.h"

PyObject *py_crc32c(PyObject *self, PyObject *args) {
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

PyObject *py_scan(PyObject *self, PyObject *args) {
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

PyObject *py_read_block(PyObject *self, PyObject *args) {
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

PyObject *py_find_header(PyObject *self, PyObject *args) {
    VIEW(data);
    if (!PyArg_ParseTuple(args, "y*", &data)) return NULL;
    RELEASE_GIL_IF(data.len > BRIEF_BYTES);
    int64_t found = find_header(as_slice(&data), 0);
    RETAKE_GIL();
    return PyLong_FromLongLong(found);
}
