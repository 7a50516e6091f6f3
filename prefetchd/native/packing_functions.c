/* Makes the rows of `Packed`. */
#include "functions.h"

#include "framing.h"
#include "packed_rows.h"
#include "packing.h"

PyObject *py_arrange(PyObject *self, PyObject *args) {
    VIEW(given);
    VIEW(rows);
    long long row_length, group_values;
    if (!PyArg_ParseTuple(args, "y*LLw*", &given, &row_length, &group_values, &rows)) return NULL;
    const int64_t *lengths = given.buf;
    size_t count = ROWS(given, int64_t);
    if (rows.len != given.len || count > UINT32_MAX || row_length < 1 || row_length > INT32_MAX ||
        group_values < row_length || group_values / row_length > BRIEF_ROWS)
        return refuse("rows");
    int64_t total = 0;
    for (size_t i = 0; i < count; total += lengths[i++])
        if (!within(0, lengths[i], row_length)) return refuse("length");
    group_edge *edges OWNED = malloc(((size_t)(total / group_values) + 2) * sizeof *edges);
    if (!edges) return PyErr_NoMemory();
    RELEASE_GIL_IF(count > BRIEF_ROWS / 8);
    size_t found = arrange_records(lengths, count, row_length, group_values, rows.buf, edges);
    RETAKE_GIL();
    if (!found) return PyErr_NoMemory();
    return PyBytes_FromStringAndSize((char *)edges, (Py_ssize_t)(found * sizeof *edges));
}

PyObject *py_misfits(PyObject *self, PyObject *args) {
    BUFFERS(blocks);
    VIEW(table);
    int item_bytes, is_signed;
    if (!PyArg_ParseTuple(args, "O&y*ip", list_of_buffers, &blocks, &table, &item_bytes,
                          &is_signed))
        return NULL;
    int64_t total = acquire_cells(&blocks, &table);
    if (total < 0 || !is_int_size(item_bytes)) return refuse("type");
    const cell *cells = table.buf;
    size_t count = ROWS(table, cell);
    uint8_t *unfit OWNED = calloc(count + 1, 1);
    if (!unfit) return PyErr_NoMemory();
    RELEASE_GIL_IF(total > BRIEF_BYTES);
    for (size_t i = 0; i < count; i++)
        unfit[i] = !ints_fit(cell_data(&blocks, &cells[i]), cells[i].count,
                             (int_type){item_bytes, is_signed});
    RETAKE_GIL();
    return flagged_rows(unfit, count);
}

/* Of the blocks that have been acquired. The caller frees it. */
static slice *slices_of(const buffers *blocks) {
    slice *slices = malloc(((size_t)blocks->count + 1) * sizeof *slices);
    for (Py_ssize_t i = 0; slices && i < blocks->count; i++) slices[i] = as_slice(&blocks->views[i]);
    return slices;
}

static bool are_pieces(const Py_buffer *table, int64_t records) {
    for (const piece *p = table->buf, *end = p + ROWS(*table, piece); p < end; p++)
        if (p->record >= records || !within(p->start, p->count, MAX_RECORD_BYTES)) return false;
    return true;
}

PyObject *py_cut(PyObject *self, PyObject *args) {
    BUFFERS(blocks);
    VIEW(table);
    VIEW(pieces);
    VIEW(out);
    if (!PyArg_ParseTuple(args, "O&y*y*w*", list_of_buffers, &blocks, &table, &pieces, &out))
        return NULL;
    int64_t total = acquire_cells(&blocks, &table);
    size_t count = ROWS(pieces, piece);
    if (total < 0 || !are_pieces(&pieces, (int64_t)ROWS(table, cell)) || ROWS(out, cell) != count)
        return refuse("pieces");
    slice *slices OWNED = slices_of(&blocks);
    if (!slices) return PyErr_NoMemory();
    RELEASE_GIL_IF(total > BRIEF_BYTES);
    bool is_sound = cut_cells(slices, table.buf, pieces.buf, count, out.buf);
    RETAKE_GIL();
    return is_sound ? Py_NewRef(Py_None) : refuse("pieces");
}

PyObject *py_pack_rows(PyObject *self, PyObject *args) {
    BUFFERS(blocks);
    BUFFERS(tables);
    VIEW(pieces);
    VIEW(edge_table);
    VIEW(out);
    VIEW(ref_table);
    PyObject *described;
    long long row_length;
    if (!PyArg_ParseTuple(args, "O&O!O&y*y*Lw*w*", list_of_buffers, &blocks, &PyTuple_Type,
                          &described, list_of_buffers, &tables, &pieces, &edge_table, &row_length,
                          &out, &ref_table))
        return NULL;
    const int64_t *edges = edge_table.buf;
    record_ref *refs = ref_table.buf;
    size_t count = ROWS(ref_table, record_ref), feature_count = (size_t)PyTuple_Size(described);
    if (ROWS(edge_table, int64_t) != count + 1 || !are_pieces(&pieces, INT64_MAX) ||
        !within(0, row_length, MAX_RECORD_BYTES))
        return refuse("pieces");
    for (size_t row = 0; row < count; row++)
        if (edges[row] < 0 || edges[row] > edges[row + 1] ||
            edges[row + 1] > (int64_t)ROWS(pieces, piece))
            return refuse("rows");
    packed_feature *features OWNED = calloc(feature_count + 1, sizeof *features);
    if (!features) return PyErr_NoMemory();
    for (Py_ssize_t i = 0; i < (Py_ssize_t)feature_count; i++) {
        packed_feature *f = &features[i];
        if (!PyArg_ParseTuple(PyTuple_GetItem(described, i), "y#i", &f->key.data, &f->key.size,
                              &f->kind) ||
            f->kind < KIND_BYTES || f->kind > KIND_INT)
            return refuse("feature");
        if (i >= tables.count) continue;
        Py_buffer *table = acquire(&tables, i, PyBUF_SIMPLE);
        if (!table || ROWS(*table, cell) != ROWS(pieces, piece) || acquire_cells(&blocks, table) < 0)
            return refuse("cells");
        f->cells = table->buf;
    }
    slice *slices OWNED = slices_of(&blocks);
    if (!slices) return PyErr_NoMemory();
    uint8_t *start = out.buf, *at = start;
    RELEASE_GIL_IF(out.len > BRIEF_BYTES);
    for (size_t row = 0; at && row < count; row++) {
        uint8_t *end = put_packed_row(slices, features, feature_count, pieces.buf,
                                      (size_t)edges[row], (size_t)edges[row + 1], row_length, at,
                                      start + out.len);
        if (end) refs[row] = (record_ref){0, at - start, end - at, (int64_t)row};
        at = end;
    }
    RETAKE_GIL();
    return at ? Py_NewRef(Py_None) : refuse("rows");
}
