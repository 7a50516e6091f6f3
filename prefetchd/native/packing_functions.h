/* The module's functions for `Packed`. `_ext.pyi` describes them. */
#ifndef PREFETCHD_PACKING_FUNCTIONS_H
#define PREFETCHD_PACKING_FUNCTIONS_H

#include "arguments.h"

PyObject *py_arrange(PyObject *self, PyObject *args);
PyObject *py_misfits(PyObject *self, PyObject *args);
PyObject *py_cut(PyObject *self, PyObject *args);
PyObject *py_pack_rows(PyObject *self, PyObject *args);

#endif
