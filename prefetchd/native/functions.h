/* The module's functions, by the file that has them. They check every index and size, then release
 * the GIL around the plain C. `_ext.pyi` describes each. */
#ifndef PREFETCHD_FUNCTIONS_H
#define PREFETCHD_FUNCTIONS_H

#include "arguments.h"

typedef PyObject *module_function(PyObject *self, PyObject *args);

/* framing_functions.c */
module_function py_crc32c, py_scan, py_read_block, py_find_header;

/* read_functions.c */
module_function py_gather, py_refer, py_advise, py_hop;

/* ref_functions.c */
module_function py_rebase, py_compact, py_total_size;

/* order_functions.c */
module_function py_shuffle, py_permute;

/* parse_functions.c */
module_function py_compile, py_parse, py_split;

/* cell_functions.c */
module_function py_numbers, py_blobs, py_strings, py_steps;

/* image_functions.c */
module_function py_resize, py_bind_jpeg, py_jpeg_size, py_jpeg_complaint, py_jpegs,
    py_unfilter, py_blend;

/* packing_functions.c */
module_function py_arrange, py_misfits, py_cut, py_pack_rows;

/* encode_record_functions.c */
module_function py_encode_record;

/* encode_batch_functions.c */
module_function py_measure_values, py_encode_rows;

#endif
