/* Encodes one record from dicts of Python values. */
#include "functions.h"

#include "framing.h"
#include "python_values.h"

/* An arena of references. */
static void release_objects(arena *held) {
    for (size_t i = 0; i < held->size / sizeof(PyObject *); i++)
        Py_DECREF(((PyObject **)held->data)[i]);
    free(held->data);
}
#define OBJECTS(name) arena name __attribute__((cleanup(release_objects))) = {0}

INLINE bool hold(arena *held, PyObject *object) {
    return append(held, &object, sizeof object) && Py_NewRef(object);
}

/* Adds a map of features or of feature lists to `record`, and their packed tallies to `used`. */
static bool append_map(reader *from, PyObject *given, PyObject *tallies, bool in_lists,
                       arena *record, arena *used) {
    enum { GAP = 3 }; /* right for 128 B to 16 kB */
    size_t start = record->size;
    OBJECT *values = borrowable(given);
    if (!values || !append(record, "\0\0", GAP)) return false;
    PyObject *borrowed_key, *borrowed_value;
    for (Py_ssize_t at = 0; PyDict_Next(values, &at, &borrowed_key, &borrowed_value);) {
        OBJECT *key = Py_NewRef(borrowed_key);
        OBJECT *object = Py_NewRef(borrowed_value);
        PyObject *packed = PyUnicode_CheckExact(key) ? PyDict_GetItemWithError(tallies, key) : NULL;
        const familiar *known = familiar_in(packed);
        if (!known || !hold(used, packed)) return false;
        familiar copy = *known; /* reading a value may run Python */
        from->known = &copy;
        from->holds_strings = copy.holds_strings && !in_lists;
        from->memory.size = 0;
        reading read;
        Py_ssize_t key_size = 0;
        slice name = {(const uint8_t *)PyUnicode_AsUTF8AndSize(key, &key_size), 0};
        name.size = (size_t)key_size;
        bool is_added = name.data && read_feature_value(from, object, in_lists, &read) &&
                        append_value(record, &name, value_of(from, &read));
        from->known = NULL;
        if (!is_added) return false;
    }
    if (!reserve(record, FIELD_BYTES)) return false;
    cursor out = {record->data + record->size, record->data + record->capacity};
    if (!close_field(&out, in_lists ? TAG_2 : TAG_1, record->data + start, GAP)) return false;
    record->size = (size_t)(out.at - record->data);
    return true;
}

PyObject *py_encode_record(PyObject *self, PyObject *args) {
    READER(from);
    ARENA(record);
    OBJECTS(used);
    PyObject *features, *lists, *tallies, *list_tallies;
    if (!PyArg_ParseTuple(args, "OOO!O!O&", &features, &lists, &PyDict_Type, &tallies, &PyDict_Type,
                          &list_tallies, read_specials, &from.special))
        return NULL;
    bool has_lists = lists != Py_None && (!PyDict_CheckExact(lists) || PyDict_Size(lists));
    if (!PyDict_CheckExact(features) || (has_lists && !PyDict_CheckExact(lists))) Py_RETURN_NONE;
    if (!append(&record, (uint8_t[HEADER_BYTES]){0}, HEADER_BYTES) ||
        !append_map(&from, features, tallies, false, &record, &used) ||
        (has_lists && !append_map(&from, lists, list_tallies, true, &record, &used)) ||
        !reserve(&record, 4))
        return can_go_on() ? Py_NewRef(Py_None) : NULL;
    cursor out = {record.data + record.size, record.data + record.capacity};
    if (!close_record(&out, record.data)) Py_RETURN_NONE;
    PyObject *framed = PyBytes_FromStringAndSize((char *)record.data, out.at - record.data);
    for (size_t i = 0; framed && i < used.size / sizeof(PyObject *); i++) {
        familiar *known = familiar_in(((PyObject **)used.data)[i]);
        if (known) known->records++;
    }
    return framed;
}
