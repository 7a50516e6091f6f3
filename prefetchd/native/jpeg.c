#include "jpeg.h"

#include <dlfcn.h>
#include <pthread.h>
#include <setjmp.h>
#include <stdatomic.h>
#include <stdlib.h>

/* libjpeg's 6b ABI, which has been frozen since 1998. The library refuses any other version or
 * size of `decompressor`, so the fields named here cannot be misplaced. */
enum { ABI_VERSION = 62, DECOMPRESSOR_BYTES = 632, AS_GREY = 1, AS_RGBA = 12 };
enum { ROWS_AT_ONCE = 8, MARGIN = 8 };
/* libjpeg-turbo writes past the cache if a row is aligned, and reading it back is slow. */
enum { MISALIGNMENT = 8 };

typedef union decompressor decompressor;

typedef struct {
    void (*on_error)(decompressor *);
    void (*on_message)(decompressor *, int level);
    void *output_message;
    void (*format_message)(decompressor *, char text[JPEG_MESSAGE_BYTES]);
    void *rest[60];
} error_manager;

union decompressor {
    struct {
        error_manager *errors;
        void *memory, *progress, *client;
        int is_decompressor, state;
        void *source;
        unsigned width, height;
        int components, stored_colours, wanted_colours;
    };
    uint8_t whole[DECOMPRESSOR_BYTES];
};

static struct {
    error_manager *(*std_error)(error_manager *);
    void (*CreateDecompress)(decompressor *, int version, size_t bytes);
    void (*mem_src)(decompressor *, const uint8_t *, unsigned long);
    int (*read_header)(decompressor *, int needs_image);
    int (*start_decompress)(decompressor *);
    int (*has_multiple_scans)(decompressor *);
    void (*crop_scanline)(decompressor *, unsigned *left, unsigned *width);
    unsigned (*skip_scanlines)(decompressor *, unsigned count);
    unsigned (*read_scanlines)(decompressor *, uint8_t **rows, unsigned count);
    int (*finish_decompress)(decompressor *);
    void (*destroy_decompress)(decompressor *);
} libjpeg;

static atomic_bool is_bound;

/* Rows pass through a ring that stays in the cache, so a large photo is never held whole. */
typedef struct {
    decompressor state; /* first, so that the handlers can find the rest */
    error_manager errors;
    jmp_buf escape;
    picture view;
    uint8_t *ring;
    unsigned next_row;
    bool may_skip;
} reader;

static void give_up(decompressor *state) { longjmp(((reader *)state)->escape, 1); }

static void give_up_if_warned(decompressor *state, int level) {
    if (level < 0) give_up(state);
}

static bool create(reader *r) {
    memset(&r->state, 0, sizeof r->state);
    r->ring = NULL;
    r->next_row = 0;
    r->state.errors = libjpeg.std_error(&r->errors);
    r->errors.on_error = give_up;
    r->errors.on_message = give_up_if_warned;
    if (setjmp(r->escape)) return false;
    libjpeg.CreateDecompress(&r->state, ABI_VERSION, sizeof r->state);
    return true;
}

static void destroy(reader *r) {
    libjpeg.destroy_decompress(&r->state);
    free(r->ring);
}

static bool read_header(reader *r, slice file) {
    if (setjmp(r->escape)) return false;
    libjpeg.mem_src(&r->state, file.data, file.size);
    libjpeg.read_header(&r->state, true);
    return r->state.components == 1 || r->state.components == 3;
}

static bool start(reader *r, box part, const frame *to) {
    if (setjmp(r->escape)) return false;
    unsigned left = (unsigned)part.left, right = left + (unsigned)part.width;
    if (right > r->state.width || (unsigned)(part.top + part.height) > r->state.height)
        return false;
    int depth = to->channels == 1 ? 1 : 4;
    r->state.wanted_colours = depth == 1 ? AS_GREY : AS_RGBA;
    libjpeg.start_decompress(&r->state);
    /* What is skipped is still checked. The margin gives the part's edges their true neighbours. */
    unsigned first = 0, width = r->state.width;
    if ((r->may_skip = !libjpeg.has_multiple_scans(&r->state))) {
        first = left > MARGIN ? left - MARGIN : 0;
        width = (right + MARGIN < width ? right + MARGIN : width) - first;
        libjpeg.crop_scanline(&r->state, &first, &width);
    }
    size_t rows = 1, stride = ((size_t)width * (size_t)depth + 63) / 64 * 64;
    while (rows < (size_t)rows_blended(part.height, to) + ROWS_AT_ONCE) rows *= 2;
    if (!(r->ring = malloc(rows * stride + MISALIGNMENT))) return false;
    part.left -= (int)first;
    r->view = (picture){r->ring + MISALIGNMENT, stride, rows - 1, depth, part};
    return true;
}

/* Reads as far as `last`, and perhaps a little further. Rows before `first` are not wanted. */
static bool read_rows(reader *r, unsigned first, unsigned last) {
    if (setjmp(r->escape)) return false;
    if (r->may_skip && first > r->next_row + 4 * MARGIN)
        r->next_row += libjpeg.skip_scanlines(&r->state, first - MARGIN - r->next_row);
    while (r->next_row <= last) {
        uint8_t *rows[ROWS_AT_ONCE], *base = r->ring + MISALIGNMENT;
        for (size_t i = 0; i < ROWS_AT_ONCE; i++)
            rows[i] = base + ((r->next_row + i) & r->view.row_mask) * r->view.stride;
        unsigned count = libjpeg.read_scanlines(&r->state, rows, ROWS_AT_ONCE);
        if (!count) return false;
        r->next_row += count;
    }
    return true;
}

static bool supply(void *context, int last) {
    reader *r = context;
    return (unsigned)last < r->next_row || read_rows(r, (unsigned)r->view.part.top, (unsigned)last);
}

/* Goes on to the file's end, to find a cut or damage below the part. */
static bool finish(reader *r) {
    if (!read_rows(r, r->state.height - 1, r->state.height - 1)) return false;
    if (setjmp(r->escape)) return false;
    return libjpeg.finish_decompress(&r->state);
}

bool jpeg_size(slice file, int *height, int *width) {
    if (!is_bound) return false;
    reader r;
    bool is_usual = create(&r) && read_header(&r, file);
    *height = (int)r.state.height;
    *width = (int)r.state.width;
    destroy(&r);
    return is_usual;
}

bool jpeg_to_frame(slice file, box part, const frame *to) {
    if (!is_bound) return false;
    reader r;
    bool done = create(&r) && read_header(&r, file) && start(&r, part, to) &&
                resize_picture(&r.view, supply, &r, to) && finish(&r);
    destroy(&r);
    return done;
}

static void note_complaint(decompressor *state) {
    state->errors->format_message(state, state->client);
    give_up(state);
}

static void note_if_warned(decompressor *state, int level) {
    if (level < 0) note_complaint(state);
}

static void read_in_stored_colours(reader *r, slice file) {
    if (setjmp(r->escape)) return;
    libjpeg.mem_src(&r->state, file.data, file.size);
    libjpeg.read_header(&r->state, true);
    r->state.wanted_colours = r->state.stored_colours;
    libjpeg.start_decompress(&r->state);
    if (!(r->ring = malloc((size_t)r->state.width * (size_t)r->state.components))) {
        strcpy(r->state.client, "Insufficient memory");
        return;
    }
    while (r->next_row < r->state.height && libjpeg.read_scanlines(&r->state, &r->ring, 1))
        r->next_row++;
    libjpeg.finish_decompress(&r->state);
}

bool jpeg_complaint(slice file, char text[JPEG_MESSAGE_BYTES]) {
    if (!is_bound) return false;
    reader r;
    bool is_created = create(&r);
    *text = 0;
    r.state.client = text;
    r.errors.on_error = note_complaint;
    r.errors.on_message = note_if_warned;
    if (is_created) read_in_stored_colours(&r, file);
    destroy(&r);
    return is_created;
}

static bool find_functions(const char *path) {
    void *library = sizeof(void *) == 8 ? dlopen(path, RTLD_LAZY | RTLD_NOLOAD) : NULL;
#define FIND(name) (libjpeg.name = (typeof(libjpeg.name))dlsym(library, "jpeg_" #name))
    if (!(library && FIND(std_error) && FIND(CreateDecompress) && FIND(mem_src) &&
          FIND(read_header) && FIND(start_decompress) && FIND(has_multiple_scans) &&
          FIND(crop_scanline) && FIND(skip_scanlines) && FIND(read_scanlines) &&
          FIND(finish_decompress) && FIND(destroy_decompress)))
        return false;
    reader r;
    bool fits = create(&r);
    destroy(&r);
    return fits;
}

bool jpeg_bind(const char *path) {
    static pthread_mutex_t binding = PTHREAD_MUTEX_INITIALIZER;
    if (is_bound) return true;
    pthread_mutex_lock(&binding);
    if (!is_bound) is_bound = find_functions(path);
    pthread_mutex_unlock(&binding);
    return is_bound;
}
