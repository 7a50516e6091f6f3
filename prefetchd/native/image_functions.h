/* The module's functions for images. `_ext.pyi` describes them. */
#ifndef PREFETCHD_IMAGE_FUNCTIONS_H
#define PREFETCHD_IMAGE_FUNCTIONS_H

#include "arguments.h"

PyObject *py_resize(PyObject *self, PyObject *args);
PyObject *py_bind_jpeg(PyObject *self, PyObject *args);
PyObject *py_jpeg_size(PyObject *self, PyObject *args);
PyObject *py_jpeg_complaint(PyObject *self, PyObject *args);
PyObject *py_jpegs(PyObject *self, PyObject *args);
PyObject *py_unfilter(PyObject *self, PyObject *args);
PyObject *py_blend(PyObject *self, PyObject *args);

#endif
