/* The module's functions for writing. `_ext.pyi` describes them. */
#ifndef PREFETCHD_ENCODE_FUNCTIONS_H
#define PREFETCHD_ENCODE_FUNCTIONS_H

#include "arguments.h"

PyObject *py_encode_record(PyObject *self, PyObject *args);
PyObject *py_measure_values(PyObject *self, PyObject *args);
PyObject *py_encode_rows(PyObject *self, PyObject *args);

#endif
