/* Decodes and resizes images and masks. */
#include "functions.h"

#include "blend.h"
#include "jpeg.h"
#include "png_filters.h"

static bool is_side(int pixels) { return 0 < pixels && pixels <= MAX_IMAGE_SIDE; }

static bool lies_within(box part, int height, int width) {
    return is_side(part.height) && is_side(part.width) && within(part.top, part.height, height) &&
           within(part.left, part.width, width);
}

/* Fills `to` from a layout. Returns the bytes of one frame, or 0 after an error. */
static int64_t read_layout(PyObject *layout, const Py_buffer *out, frame *to) {
    Py_ssize_t level_bytes;
    if (!PyArg_ParseTuple(layout, "iiippy#", &to->height, &to->width, &to->channels, &to->antialias,
                          &to->channels_first, &to->levels, &level_bytes))
        return 0;
    if (!level_bytes) to->levels = NULL;
    to->place = (box){0, 0, to->height, to->width};
    if (!is_side(to->height) || !is_side(to->width) ||
        (to->channels != 1 && to->channels != 3 && to->channels != 4) ||
        (level_bytes && (level_bytes != 1024 * to->channels ||
                         ((uintptr_t)to->levels | (uintptr_t)out->buf) % sizeof(float))))
        return refuse("layout"), 0;
    return (int64_t)to->height * to->width * to->channels * (level_bytes ? 4 : 1);
}

PyObject *py_resize(PyObject *self, PyObject *args) {
    VIEW(pixels);
    VIEW(out);
    PyObject *layout;
    picture from = {.row_mask = SIZE_MAX};
    box *part = &from.part;
    frame to;
    int height, width;
    if (!PyArg_ParseTuple(args, "y*(iii)(iiii)pw*O!", &pixels, &height, &width, &from.depth,
                          &part->top, &part->left, &part->height, &part->width, &to.flip, &out,
                          &PyTuple_Type, &layout))
        return NULL;
    int64_t frame_bytes = read_layout(layout, &out, &to);
    if (!frame_bytes || frame_bytes != out.len) return refuse("frame");
    if (!is_side(height) || !is_side(width) || !lies_within(*part, height, width) ||
        from.depth != (to.channels == 1 ? 1 : 4) ||
        (int64_t)height * width * from.depth != pixels.len)
        return refuse("pixels");
    from.data = pixels.buf;
    from.stride = (size_t)width * (size_t)from.depth;
    to.data = out.buf;
    RELEASE_GIL_IF(pixels.len + out.len > BRIEF_BYTES);
    bool done = resize_picture(&from, NULL, NULL, &to);
    RETAKE_GIL();
    return done ? Py_NewRef(Py_None) : PyErr_NoMemory();
}

PyObject *py_bind_jpeg(PyObject *self, PyObject *args) {
    const char *path;
    return PyArg_ParseTuple(args, "y", &path) ? PyBool_FromLong(jpeg_bind(path)) : NULL;
}

PyObject *py_jpeg_size(PyObject *self, PyObject *args) {
    VIEW(file);
    int height, width;
    if (!PyArg_ParseTuple(args, "y*", &file)) return NULL;
    if (!jpeg_size(as_slice(&file), &height, &width)) Py_RETURN_NONE;
    return Py_BuildValue("ii", height, width);
}

PyObject *py_jpeg_complaint(PyObject *self, PyObject *args) {
    VIEW(file);
    char text[JPEG_MESSAGE_BYTES];
    if (!PyArg_ParseTuple(args, "y*", &file)) return NULL;
    RELEASE_GIL_IF(true);
    bool is_checked = jpeg_complaint(as_slice(&file), text);
    RETAKE_GIL();
    return is_checked ? PyUnicode_FromString(text) : refuse("libjpeg");
}

typedef struct {
    Py_ssize_t row;
    slice file;
    box part, place;
    int flip;
} jpeg_job;

PyObject *py_jpegs(PyObject *self, PyObject *args) {
    PyObject *described, *layout;
    VIEW(out);
    frame to;
    if (!PyArg_ParseTuple(args, "O!w*O!", &PyTuple_Type, &described, &out, &PyTuple_Type, &layout))
        return NULL;
    int64_t frame_bytes = read_layout(layout, &out, &to);
    if (!frame_bytes) return NULL;
    size_t count = (size_t)PyTuple_Size(described);
    jpeg_job *jobs OWNED = calloc(count + 1, sizeof *jobs);
    uint8_t *failed OWNED = calloc(count + 1, 1);
    if (!jobs || !failed) return PyErr_NoMemory();
    for (jpeg_job *job = jobs; job < jobs + count; job++) {
        box *part = &job->part, *place = &job->place;
        *place = to.place;
        if (!PyArg_ParseTuple(PyTuple_GetItem(described, job - jobs), "ny#(iiii)p|(iiii)",
                              &job->row, &job->file.data, &job->file.size, &part->top, &part->left,
                              &part->height, &part->width, &job->flip, &place->top, &place->left,
                              &place->height, &place->width))
            return NULL;
        if (!within(job->row, 1, out.len / frame_bytes) ||
            !lies_within(*place, to.height, to.width) ||
            !lies_within(*part, MAX_IMAGE_SIDE, MAX_IMAGE_SIDE))
            return refuse("job");
    }
    RELEASE_GIL_IF(count);
    for (size_t i = 0; i < count; i++) {
        to.data = (uint8_t *)out.buf + jobs[i].row * frame_bytes;
        to.flip = jobs[i].flip;
        to.place = jobs[i].place;
        failed[i] = !jpeg_to_frame(jobs[i].file, jobs[i].part, &to);
    }
    RETAKE_GIL();
    return flagged_rows(failed, count);
}

PyObject *py_unfilter(PyObject *self, PyObject *args) {
    VIEW(filtered);
    VIEW(out);
    int height, pixel_bytes;
    if (!PyArg_ParseTuple(args, "y*iiw*", &filtered, &height, &pixel_bytes, &out)) return NULL;
    if (!is_side(height) || pixel_bytes < 1 || pixel_bytes > MAX_PNG_PIXEL_BYTES || !out.len ||
        out.len % (height * pixel_bytes))
        return refuse("rows");
    if (filtered.len < out.len + height) Py_RETURN_FALSE;
    size_t row_bytes = (size_t)(out.len / height);
    uint8_t *zeros OWNED = calloc(row_bytes, 1);
    if (!zeros) return PyErr_NoMemory();
    RELEASE_GIL_IF(out.len > BRIEF_BYTES);
    bool done =
        unfilter_png(filtered.buf, (size_t)height, row_bytes, (size_t)pixel_bytes, zeros, out.buf);
    RETAKE_GIL();
    return PyBool_FromLong(done);
}

PyObject *py_blend(PyObject *self, PyObject *args) {
    VIEW(values);
    VIEW(places);
    VIEW(weights);
    VIEW(sums);
    int outer, source, inner, count, are_floats;
    if (!PyArg_ParseTuple(args, "y*(iii)piy*y*w*", &values, &outer, &source, &inner, &are_floats,
                          &count, &places, &weights, &sums))
        return NULL;
    int64_t item_bytes = are_floats ? 4 : 2, run = (int64_t)outer * inner;
    if (!is_side(outer) || !is_side(source) || !is_side(count) || inner < 1 ||
        inner > 4 * MAX_IMAGE_SIDE || values.len != run * source * item_bytes ||
        sums.len != run * count * 4 || weights.len % (4 * count) || places.len != 2 * weights.len ||
        (uintptr_t)values.buf % (size_t)item_bytes || (uintptr_t)places.buf % 8 ||
        ((uintptr_t)weights.buf | (uintptr_t)sums.buf) % 4)
        return refuse("axis");
    blend_axis axis = {(size_t)outer, (size_t)source, (size_t)inner, (size_t)count,
                       ROWS(weights, float) / (size_t)count, places.buf, weights.buf};
    for (size_t i = 0; i < ROWS(places, int64_t); i++)
        if (!within(axis.places[i], 1, source)) return refuse("place");
    RELEASE_GIL_IF(values.len + sums.len > BRIEF_BYTES);
    blend_wide(values.buf, are_floats, &axis, sums.buf);
    RETAKE_GIL();
    Py_RETURN_NONE;
}
