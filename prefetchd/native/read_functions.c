/* Lists and reads single records of local files. */
#include "functions.h"

#include "framing.h"
#include "reads.h"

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

PyObject *py_gather(PyObject *self, PyObject *args) {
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

PyObject *py_refer(PyObject *self, PyObject *args) {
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

PyObject *py_advise(PyObject *self, PyObject *args) {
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

PyObject *py_hop(PyObject *self, PyObject *args) {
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
