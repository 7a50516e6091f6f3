#include "encode.h"

#include <stdlib.h>

#include "crc32c.h"
#include "framing.h"

INLINE bool has_room(const cursor *out, size_t bytes) {
    return bytes <= (size_t)(out->end - out->at);
}

INLINE size_t varint_size(uint64_t number) {
    return (size_t)(9 * (63 - __builtin_clzll(number | 1)) + 73) / 64;
}

INLINE size_t field_size(size_t content) { return 1 + varint_size(content) + content; }

INLINE uint8_t *put_varint(uint8_t *at, uint64_t number) {
    for (; number >= 0x80; number >>= 7) *at++ = (uint8_t)number | 0x80;
    *at = (uint8_t)number;
    return at + 1;
}

/* It may write to all of `VARINT_BYTES`, but has no loop to mispredict. */
INLINE uint8_t *put_roomy_varint(uint8_t *at, uint64_t number, size_t size) {
    uint64_t word = (number & 0x0fffffffull) | (number & 0x00fffffff0000000ull) << 4;
    word = (word & 0x00003fff00003fffull) | (word & 0x0fffc0000fffc000ull) << 2;
    word = (word & 0x007f007f007f007full) | (word & 0x3f803f803f803f80ull) << 1;
    if (UNLIKELY(size > 8)) {
        word |= CONTINUATION_BITS;
        at[8] = (uint8_t)(number >> 56);
        at[9] = 1;
    } else {
        word |= CONTINUATION_BITS & low_bytes(size - 1);
    }
    memcpy(at, &word, 8);
    return at + size;
}

INLINE uint8_t *put_opening(uint8_t *at, uint8_t tag, size_t content) {
    *at = tag;
    return put_varint(at + 1, content);
}

typedef struct {
    size_t content, list, message;
    bool is_narrow; /* many ints, of which none takes over 4 bytes */
} sizes;

enum { MANY_INTS = 16, INTS_AT_ONCE = 128 };

/* The loops over narrow ints are written so that the compiler makes vectors of them. */
static size_t narrow_size(value given) {
    uint64_t bits = 0;
    uint32_t extra = 0;
    for (size_t i = 0; i < given.count; i++) {
        uint64_t number = load64(given.data + 8 * i);
        int32_t low = (int32_t)number;
        bits |= number;
        extra += (low >= 1 << 7) + (low >= 1 << 14) + (low >= 1 << 21);
    }
    return bits >> 28 || given.count >> 30 ? 0 : given.count + extra;
}

/* Returns how many it wrote, which is all but those near the end of the room. */
static size_t put_narrow_ints(uint8_t **position, const uint8_t *end, value given) {
    uint32_t words[INTS_AT_ONCE], lengths[INTS_AT_ONCE];
    uint8_t *at = *position;
    size_t done = 0;
    for (size_t some; done < given.count; done += some) {
        some = given.count - done < INTS_AT_ONCE ? given.count - done : INTS_AT_ONCE;
        if ((size_t)(end - at) < 4 * some) break;
        for (size_t i = 0; i < some; i++) {
            int32_t low = (int32_t)load64(given.data + 8 * (done + i)) & 0x0fffffff;
            int32_t two = -(low >= 1 << 7), three = -(low >= 1 << 14), four = -(low >= 1 << 21);
            uint32_t word = (low & 0x3fff) | (low & 0x0fffc000) << 2;
            word = (word & 0x007f007f) | (word & 0x3f803f80) << 1;
            words[i] = word | (two & 0x80) | (three & 0x8000) | (four & 0x800000);
            lengths[i] = (uint32_t)(1 - two - three - four);
        }
#pragma GCC unroll 4
        for (size_t i = 0; i < some; at += lengths[i++]) memcpy(at, &words[i], 4);
    }
    *position = at;
    return done;
}

INLINE sizes sizes_of(value given) {
    size_t content = given.count * unit_bytes(given.form);
    if (given.form == FORM_NOTHING) return (sizes){0};
    if (given.form == FORM_MESSAGE) return (sizes){content, 0, content, false};
    bool is_narrow = false;
    if (given.form == FORM_INTS) {
        is_narrow = (content = given.count < MANY_INTS ? 0 : narrow_size(given)) > 0;
        for (size_t i = 0; !is_narrow && i < given.count; i++)
            content += varint_size(load64(given.data + 8 * i));
    }
    bool is_bare = given.form == FORM_STRINGS || (!content && given.form != FORM_STRING);
    size_t list = is_bare ? content : field_size(content);
    return (sizes){content, list, field_size(list), is_narrow};
}

static bool put_ints(cursor *out, value given, size_t bytes, bool is_narrow) {
    uint8_t *at = out->at, *end = out->end;
    for (size_t i = is_narrow ? put_narrow_ints(&at, end, given) : 0; i < given.count; i++) {
        uint64_t number = load64(given.data + 8 * i);
        size_t size = varint_size(number);
        if (LIKELY(end - at >= VARINT_BYTES)) at = put_roomy_varint(at, number, size);
        else if ((size_t)(end - at) >= size) at = put_varint(at, number);
        else return false;
    }
    out->at += bytes;
    return at == out->at;
}

/* The caller has seen that there is room. */
INLINE bool put_message(cursor *out, value given, sizes size) {
    if (given.form != FORM_NOTHING && given.form != FORM_MESSAGE) {
        uint8_t tag = given.form == FORM_INTS ? TAG_3 : given.form == FORM_FLOATS ? TAG_2 : TAG_1;
        out->at = put_opening(out->at, tag, size.list);
        if (size.list != size.content) out->at = put_opening(out->at, TAG_1, size.content);
    }
    if (given.form == FORM_INTS) return put_ints(out, given, size.content, size.is_narrow);
    if (size.content) memcpy(out->at, given.data, size.content);
    out->at += size.content;
    return true;
}

bool put_field(cursor *out, uint8_t tag, value given) {
    sizes size = sizes_of(given);
    if (!has_room(out, field_size(size.message))) return false;
    out->at = put_opening(out->at, tag, size.message);
    return put_message(out, given, size);
}

INLINE uint8_t *put_key(uint8_t *at, slice key) {
    at = put_opening(at, TAG_1, key.size);
    return (uint8_t *)memcpy(at, key.data, key.size) + key.size;
}

bool put_entry(cursor *out, slice key, value given) {
    sizes size = sizes_of(given);
    size_t entry = field_size(key.size) + field_size(size.message);
    if (!has_room(out, field_size(entry))) return false;
    out->at = put_opening(put_key(put_opening(out->at, TAG_1, entry), key), TAG_2, size.message);
    return put_message(out, given, size);
}

bool close_field(cursor *out, uint8_t tag, uint8_t *start, size_t gap) {
    size_t content = (size_t)(out->at - start) - gap, opening = 1 + varint_size(content);
    if (opening != gap) {
        if (opening + content > (size_t)(out->end - start)) return false;
        memmove(start + opening, start + gap, content);
    }
    out->at = put_opening(start, tag, content) + content;
    return true;
}

INLINE void put_crc(uint8_t *data, size_t size) {
    uint32_t crc = crc32c_mask(crc32c_extend(0, data, size));
    memcpy(data + size, &crc, 4);
}

bool close_record(cursor *out, uint8_t *record) {
    uint64_t size = (uint64_t)(out->at - record) - HEADER_BYTES;
    if (size > MAX_RECORD_BYTES || !has_room(out, 4)) return false;
    memcpy(record, &size, 8);
    put_crc(record, 8);
    put_crc(record + HEADER_BYTES, size);
    out->at += 4;
    return true;
}

INLINE bool skip(cursor *out, size_t bytes) { return has_room(out, bytes) && (out->at += bytes); }

INLINE value cell_of(const input_column *from, size_t cell) {
    size_t first = from->offsets ? (size_t)from->offsets[cell] : cell;
    size_t count = from->offsets ? (size_t)from->offsets[cell + 1] - first : 1;
    return (value){from->data + first * from->width * unit_bytes(from->form), count * from->width,
                   from->form};
}

static bool put_steps(cursor *out, const input_column *from, size_t row) {
    uint8_t *entry = out->at;
    if (!has_room(out, 2 + field_size(from->key.size) + 2)) return false;
    uint8_t *list = put_key(entry + 2, from->key);
    out->at = list + 2;
    for (int64_t step = from->steps[row]; step < from->steps[row + 1]; step++)
        if (!put_field(out, TAG_1, cell_of(from, (size_t)step))) return false;
    return close_field(out, TAG_2, list, 2) && close_field(out, TAG_1, entry, 2);
}

static bool put_any_cell(cursor *out, const input_column *from, size_t row) {
    if (from->rows) return put_entry(out, from->key, from->rows[row]);
    if (from->steps) return put_steps(out, from, row);
    bool is_missing = from->missing && from->missing[row];
    return put_entry(out, from->key, is_missing ? (value){0} : cell_of(from, row));
}

/* For a column of single numbers, all of an entry before the number, by the number's size. */
enum { PREFIX_BYTES = 32, LONG_PREFIX_BYTES = 96, KEYLESS_PREFIX_BYTES = 10 };
typedef struct {
    size_t size; /* 0 for any other column */
    uint8_t starts[VARINT_BYTES][PREFIX_BYTES], rest[LONG_PREFIX_BYTES - PREFIX_BYTES];
} prefixes;

static void fill_prefixes(const input_column *from, prefixes *to) {
    size_t size = from->key.size + KEYLESS_PREFIX_BYTES;
    if (from->rows || from->offsets || from->steps || from->width != 1 ||
        from->form == FORM_STRING || size > LONG_PREFIX_BYTES)
        return;
    to->size = size;
    for (size_t bytes = 1; bytes <= VARINT_BYTES; bytes++) {
        uint8_t whole[LONG_PREFIX_BYTES] = {0};
        uint8_t *at = put_key(put_opening(whole, TAG_1, size - 2 + bytes), from->key);
        at = put_opening(at, TAG_2, bytes + 4);
        at = put_opening(at, from->form == FORM_INTS ? TAG_3 : TAG_2, bytes + 2);
        put_opening(at, TAG_1, bytes);
        memcpy(to->starts[bytes - 1], whole, PREFIX_BYTES);
        memcpy(to->rest, whole + PREFIX_BYTES, sizeof to->rest);
    }
}

INLINE uint8_t *put_prefix(uint8_t *at, const prefixes *prefix, size_t bytes) {
    memcpy(at, prefix->starts[bytes - 1], PREFIX_BYTES);
    uint8_t *end = at + prefix->size;
    if (prefix->size > PREFIX_BYTES) {
        memcpy(at + PREFIX_BYTES, prefix->rest, sizeof prefix->rest);
        end[-5] = (uint8_t)(bytes + 4);
        end[-3] = (uint8_t)(bytes + 2);
        end[-1] = (uint8_t)bytes;
    }
    return end;
}

/* `gap` is what the last row's tag and length took, so that the entries seldom have to move. */
INLINE bool put_entries(cursor *out, uint8_t tag, size_t *gap, const input_column *columns,
                        const prefixes *prefix, size_t count, size_t row) {
    uint8_t *start = out->at;
    if (!skip(out, *gap)) return false;
    uint8_t *at = out->at, *end = out->end;
    for (const input_column *from = columns; from < columns + count; from++, prefix++) {
        if (!prefix->size || end - at < LONG_PREFIX_BYTES + VARINT_BYTES ||
            (from->missing && from->missing[row])) {
            out->at = at;
            if (!put_any_cell(out, from, row)) return false;
            at = out->at;
        } else if (from->form == FORM_INTS) {
            uint64_t number = load64(from->data + 8 * row);
            size_t size = varint_size(number);
            at = put_roomy_varint(put_prefix(at, prefix, size), number, size);
        } else {
            at = (uint8_t *)memcpy(put_prefix(at, prefix, 4), from->data + 4 * row, 4) + 4;
        }
    }
    out->at = at;
    size_t left = *gap;
    *gap = 1 + varint_size((size_t)(at - start) - left);
    return close_field(out, tag, start, left);
}

enum { ROWS_AHEAD = 32 };

bool put_rows(cursor *out, const input_column *columns, size_t count, size_t rows, int64_t *ends) {
    prefixes *prefix = calloc(count + 1, sizeof *prefix);
    size_t plain = 0, gaps[2] = {2, 2}, row = 0;
    if (!prefix) return false;
    for (; plain < count && !columns[plain].in_lists; plain++)
        fill_prefixes(&columns[plain], &prefix[plain]);
    for (uint8_t *start = out->at; row < rows; row++) {
        uint8_t *record = out->at;
        /* The CPU follows only a few streams by itself. */
        for (size_t i = row % 8; i < plain && row + ROWS_AHEAD < rows; i += 8)
            if (prefix[i].size) __builtin_prefetch(cell_of(&columns[i], row + ROWS_AHEAD).data);
        if (!skip(out, HEADER_BYTES) ||
            !put_entries(out, TAG_1, &gaps[0], columns, prefix, plain, row) ||
            (plain < count && !put_entries(out, TAG_2, &gaps[1], columns + plain, prefix + plain,
                                           count - plain, row)) ||
            !close_record(out, record))
            break;
        ends[row] = out->at - start;
    }
    free(prefix);
    return row == rows;
}
