/* The module itself: its table of functions, and how it suits the CPU and the interpreter. */
#include "functions.h"

#include "crc32c.h"
#include "resize.h"
#include "varint.h"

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

#define METHOD(name) {#name, py_##name, METH_VARARGS, NULL}
static PyMethodDef methods[] = {
    METHOD(select_cpu), METHOD(instructions), METHOD(is_switched_off), METHOD(shareable),
    METHOD(crc32c), METHOD(scan), METHOD(read_block), METHOD(find_header),
    METHOD(gather), METHOD(refer), METHOD(advise), METHOD(hop),
    METHOD(rebase), METHOD(compact), METHOD(total_size),
    METHOD(shuffle), METHOD(permute),
    METHOD(compile), METHOD(parse), METHOD(split),
    METHOD(numbers), METHOD(blobs), METHOD(strings), METHOD(steps),
    METHOD(resize), METHOD(bind_jpeg), METHOD(jpeg_size), METHOD(jpeg_complaint), METHOD(jpegs),
    METHOD(unfilter), METHOD(blend),
    METHOD(arrange), METHOD(misfits), METHOD(cut), METHOD(pack_rows),
    METHOD(encode_record),
    METHOD(measure_values), METHOD(encode_rows),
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
