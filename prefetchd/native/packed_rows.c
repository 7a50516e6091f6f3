/* Values are copied as they are stored, so each is decoded only once, into its batch. */
#include "packed_rows.h"

#include "copy.h"

/* Sizes take 5 bytes whatever they are, so that they can be written after what they measure. */
enum { OPENING_BYTES = 6 };
enum { CHECKED_INTS = 1024, MADE_AT_ONCE = 1024 };

static bool has_five_byte_varint(slice packed) {
    uint8_t seen = 0;
    for (size_t i = 3; i < packed.size; i++)
        seen |= packed.data[i - 3] & packed.data[i - 2] & packed.data[i - 1] & packed.data[i];
    return seen >> 7;
}

bool ints_fit(slice packed, int64_t count, int_type type) {
    if (type.bytes >= 4 && !has_five_byte_varint(packed)) return true;
    uint8_t scratch[8 * CHECKED_INTS];
    for (size_t some; count > 0; count -= (int64_t)some) {
        some = count < CHECKED_INTS ? (size_t)count : CHECKED_INTS;
        const uint8_t *next = store_varints(packed, some, type, scratch);
        if (!next) return false;
        packed = (slice){next, packed.size - (size_t)(next - packed.data)};
    }
    return true;
}

static const uint8_t *after_varints(const uint8_t *p, const uint8_t *end, int64_t count) {
    /* No stretch holds more of them than it has bytes. */
    while (count >= 32 && end - p >= count) {
        int64_t stretch = count < 240 ? count / 16 * 16 : 240;
        uint8_t stops = 0;
        for (int64_t i = 0; i < stretch; i++) stops += p[i] < 0x80;
        p += stretch;
        count -= stops;
    }
    for (; count && p < end; p++) count -= *p < 0x80;
    return count ? NULL : p;
}

/* Takes `count` values off the front of `from`. Strings keep their tags. */
static bool take_values(slice *from, int64_t kind, int64_t count) {
    const uint8_t *end = from->data + from->size, *next = NULL;
    if (kind == KIND_INT) next = after_varints(from->data, end, count);
    if (kind == KIND_FLOAT && (uint64_t)count <= from->size / 4) next = from->data + 4 * count;
    if (kind == KIND_BYTES) {
        for (slice string; count && take_field(from, TAG_1, &string);) count--;
        next = count ? NULL : from->data;
    }
    if (next) *from = (slice){next, (size_t)(end - next)};
    return next != NULL;
}

bool cut_cells(const slice *blocks, const cell *cells, const piece *pieces, size_t count,
               cell *out) {
    int64_t record = -1, taken = 0;
    slice rest = {0};
    for (const piece *p = pieces; p < pieces + count; p++, out++) {
        *out = (cell){0};
        if (p->record < 0 || !p->count) continue;
        const cell *whole = &cells[p->record];
        *out = *whole;
        if (p->start > whole->count - p->count) return false;
        if (p->count == whole->count) continue;
        const uint8_t *block = blocks[whole->block].data;
        if (p->record != record || p->start < taken) {
            rest = (slice){block + whole->start, (size_t)whole->size};
            record = p->record;
            taken = 0;
        }
        if (!take_values(&rest, whole->kind, p->start - taken)) return false;
        slice values = rest;
        taken = p->start + p->count;
        if (taken == whole->count) rest = (slice){rest.data + rest.size, 0};
        else if (!take_values(&rest, whole->kind, p->count)) return false;
        values.size -= rest.size;
        if (whole->kind == KIND_BYTES && p->count == 1) {
            slice tagged = values;
            if (!take_field(&tagged, TAG_1, &values)) return false;
        }
        *out = (cell){whole->block, values.data - block, (int64_t)values.size, p->count,
                      whole->kind};
    }
    return true;
}

/* Once `at` is NULL for lack of room, it stays so. */
typedef struct {
    uint8_t *at;
    const uint8_t *end;
} writer;

INLINE uint8_t *reserve(writer *out, size_t size) {
    uint8_t *place = out->at && size <= (size_t)(out->end - out->at) ? out->at : NULL;
    out->at = place ? place + size : NULL;
    return place;
}

INLINE void put_five_bytes(uint8_t *at, uint64_t number) {
    for (int i = 0; i < 5; i++) at[i] = (uint8_t)(number >> 7 * i & 0x7f) | (i < 4) << 7;
}

/* Gives the field that starts at `opening` all that has been written since. */
INLINE void close_field(const writer *out, uint8_t *opening, uint8_t tag) {
    if (!out->at) return;
    *opening = tag;
    put_five_bytes(opening + 1, (uint64_t)(out->at - opening - OPENING_BYTES));
}

static void put_bytes(writer *out, slice data, bool is_tagged) {
    uint8_t *opening = reserve(out, is_tagged ? OPENING_BYTES : 0), *to = reserve(out, data.size);
    if (to) memcpy(to, data.data, data.size);
    if (is_tagged) close_field(out, opening, TAG_1);
}

static void put_padding(writer *out, int kind, int64_t count) {
    size_t size = (size_t)count * (kind == KIND_INT ? 1 : kind == KIND_FLOAT ? 4 : 2);
    uint8_t *to = reserve(out, size);
    if (to) memset(to, 0, size);
    for (size_t at = 0; to && kind == KIND_BYTES && at < size; at += 2) to[at] = TAG_1;
}

static void put_piece(writer *out, const slice *blocks, const packed_feature *f, size_t number,
                      const piece *p) {
    if (!p->count) return;
    if (!f->cells) {
        uint8_t *to = reserve(out, 5);
        if (to) put_five_bytes(to, 2 * (uint64_t)p->count + (p->record < 0));
    } else if (p->record < 0) {
        put_padding(out, f->kind, p->count);
    } else {
        const cell *c = &f->cells[number];
        put_bytes(out, (slice){blocks[c->block].data + c->start, (size_t)c->size},
                  f->kind == KIND_BYTES && c->count == 1);
    }
}

uint8_t *put_packed_row(const slice *blocks, const packed_feature *features, size_t feature_count,
                        const piece *pieces, size_t first, size_t stop, int64_t row_length,
                        uint8_t *start, const uint8_t *end) {
    writer out = {start, end};
    piece padding = {-1, 0, row_length};
    for (size_t i = first; i < stop; i++) padding.count -= pieces[i].count;
    if (padding.count < 0) return NULL;
    uint8_t *map = reserve(&out, OPENING_BYTES);
    for (const packed_feature *f = features; f < features + feature_count; f++) {
        uint8_t *entry = reserve(&out, OPENING_BYTES);
        put_bytes(&out, f->key, true);
        uint8_t *message = reserve(&out, OPENING_BYTES), *list = reserve(&out, OPENING_BYTES);
        uint8_t *packed = f->kind == KIND_BYTES ? NULL : reserve(&out, OPENING_BYTES);
        for (size_t i = first; i < stop; i++) put_piece(&out, blocks, f, i, &pieces[i]);
        put_piece(&out, blocks, f, 0, &padding);
        if (packed) close_field(&out, packed, TAG_1);
        close_field(&out, list, (uint8_t)(f->kind << 3 | 2));
        close_field(&out, message, TAG_2);
        close_field(&out, entry, TAG_1);
    }
    close_field(&out, map, TAG_1);
    return out.at;
}

bool store_segments(const field *f, slice segments, uint8_t *row, bool is_streamed) {
    const uint8_t *end = segments.data + segments.size;
    int32_t made[MADE_AT_ONCE], id = 0;
    size_t left = f->count, held = 0;
    for (uint64_t number; segments.size; segments.size = (size_t)(end - segments.data)) {
        segments.data = store_varints(segments, 1, (int_type){8, true}, (uint8_t *)&number);
        if (!segments.data || number / 2 > left) return false;
        bool is_real = !(number & 1);
        id += is_real;
        int32_t step = is_real && f->kind == KIND_POSITIONS;
        int32_t value = is_real && f->kind == KIND_SEGMENT_IDS ? id : 0;
        for (size_t count = number / 2, some; count; count -= some) {
            some = count < MADE_AT_ONCE - held ? count : MADE_AT_ONCE - held;
            for (size_t i = 0; i < some; i++, value += step) made[held + i] = value;
            held += some;
            left -= some;
            if (held < MADE_AT_ONCE && left) continue;
            if (is_streamed) stream_bytes(row, (const uint8_t *)made, 4 * held, (slice){0});
            else memcpy(row, made, 4 * held);
            row += 4 * held;
            held = 0;
        }
    }
    return !left;
}
