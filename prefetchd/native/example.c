/* Example and SequenceExample, into columns. Unwanted features are checked as protobuf checks
 * them, so that both paths refuse the same records. */
#include "example.h"

#include <stdlib.h>

#include "copy.h"
#include "packed_rows.h"

/* The short route reads whole words, so it needs this much of the block from an entry's start. */
enum { SHORT_ENTRY_REACH = 144, MOST_SCALAR_KEY_BYTES = 109 };

/* The 6 bytes between a short entry's key and its values, less the kind and the values' size. */
#define SHORT_TAGS 0x000a02020412ull
#define SHORT_SIZES 0x010001000100ull

typedef struct {
    slice text;
    uint64_t head, tail;
} key;

typedef struct {
    const schema *wanted;
    output *outputs;
    slice block;
    int64_t block_number, row;
    parse_hints hints;
    output *latest; /* of the last scalar */
    uintptr_t to_upcoming; /* from a place in this record to the same place in the next */
} cursor;

/* Needs 8 readable bytes at the key's start, however short it is. */
INLINE key key_in_place(slice text) {
    size_t some = text.size < 8 ? text.size : 8;
    uint64_t mask = low_bytes(some);
    return (key){text, load64(text.data) & mask, load64(text.data + text.size - some) & mask};
}

static key key_anywhere(slice text) {
    if (text.size >= 8) return key_in_place(text);
    uint64_t word = 0;
    for (size_t i = 0; i < text.size; i++) word |= (uint64_t)text.data[i] << 8 * i;
    return (key){text, word, word};
}

INLINE size_t first_slot(const schema *wanted, uint64_t head, uint64_t tail) {
    uint64_t mixed = head + (tail << 29 | tail >> 35);
    return (size_t)(((mixed ^ mixed >> 32) * wanted->multiplier) >> 40) & wanted->slot_mask;
}

/* The field's number, or -1. */
INLINE int64_t find_field(const schema *wanted, key name, bool in_lists) {
    size_t slot = first_slot(wanted, name.head, name.tail);
    for (uint32_t entry; (entry = wanted->slots[slot]); slot = (slot + 1) & wanted->slot_mask) {
        const field *f = &wanted->fields[entry - 1];
        if (LIKELY(f->head == name.head && f->tail == name.tail && f->key.size == name.text.size &&
                   f->in_lists == in_lists &&
                   (name.text.size <= 16 || !memcmp(f->key.data, name.text.data, f->key.size))))
            return entry - 1;
    }
    return -1;
}

const field *schema_find(const schema *wanted, slice text) {
    int64_t number = find_field(wanted, key_anywhere(text), false);
    return number < 0 ? NULL : &wanted->fields[number];
}

static size_t place_fields(schema *wanted) {
    size_t collisions = 0;
    memset(wanted->slots, 0, (wanted->slot_mask + 1) * sizeof *wanted->slots);
    for (size_t i = 0; i < wanted->count; i++) {
        size_t slot = first_slot(wanted, wanted->fields[i].head, wanted->fields[i].tail);
        for (; wanted->slots[slot]; collisions++) slot = (slot + 1) & wanted->slot_mask;
        wanted->slots[slot] = (uint32_t)i + 1;
    }
    return collisions;
}

bool schema_prepare(schema *wanted) {
    size_t slots = 256;
    while (slots < 16 * wanted->count) slots *= 2;
    if (!(wanted->slots = malloc(slots * sizeof *wanted->slots))) return false;
    wanted->slot_mask = slots - 1;
    for (size_t i = 0; i < wanted->count; i++) {
        field *f = &wanted->fields[i];
        key name = key_anywhere(f->key);
        f->head = name.head;
        f->tail = name.tail;
        f->is_scalar = f->count == 1 && (f->kind == KIND_INT || f->kind == KIND_FLOAT) &&
                       !f->prefix.size && f->key.size <= MOST_SCALAR_KEY_BYTES;
        f->key_mask = low_bytes(f->key.size < 8 ? f->key.size : 8);
        f->tail_at = f->key.size < 8 ? 0 : f->key.size - 8;
        f->tags = SHORT_TAGS | (uint64_t)f->kind << 19;
        f->range = range_of(f->type);
        wanted->reads_lists |= f->in_lists;
    }
    /* A collision costs a mispredicted branch in every record, so look for a table without. */
    wanted->multiplier = 0x9e3779b97f4a7c15ull;
    for (int tries = wanted->count < 128 ? 64 : 0; place_fields(wanted) && tries; tries--)
        wanted->multiplier = wanted->multiplier * 0xd1342543de82ef95ull + 2;
    return true;
}

static bool is_utf8(slice text) {
    static const uint32_t least[4] = {0, 0x80, 0x800, 0x10000};
    for (size_t at = 0; at < text.size;) {
        uint32_t point = text.data[at++];
        if (point < 0x80) continue;
        if (point < 0xc0 || point >= 0xf8) return false;
        size_t more = point >= 0xf0 ? 3 : point >= 0xe0 ? 2 : 1;
        if (more > text.size - at) return false;
        point &= 0x3fu >> more;
        for (size_t i = 0; i < more; i++) {
            if ((text.data[at] & 0xc0) != 0x80) return false;
            point = point << 6 | (text.data[at++] & 0x3f);
        }
        if (point < least[more] || point > 0x10ffff || (point & ~0x7ffu) == 0xd800) return false;
    }
    return true;
}

INLINE bool may_ignore(const schema *wanted, key name) {
    if (wanted->closed) return false;
    return (name.text.size <= 16 && !((name.head | name.tail) & CONTINUATION_BITS)) ||
           is_utf8(name.text);
}

static void repeat(slice period, uint8_t *row, size_t size) {
    memcpy(row, period.data, period.size);
    for (size_t done = period.size; done < size; done *= 2)
        memcpy(row + done, row, done < size - done ? done : size - done);
}

/* `upcoming` is NULL unless the row is to be streamed. */
static bool store_row(const field *f, const feature *found, uint8_t *row, const slice *upcoming) {
    slice data = found->data;
    if (found->kind == KIND_ABSENT || found->kind == KIND_UNSET) {
        if (f->fallback.data) repeat(f->fallback, row, f->row_bytes);
        return f->fallback.data != NULL;
    }
    if (found->kind != f->kind)
        return f->kind >= KIND_SEGMENT_IDS && found->kind == KIND_INT &&
               store_segments(f, data, row, upcoming != NULL);
    if (f->kind == KIND_INT)
        return store_varints(data, f->count, f->type, row) == data.data + data.size;
    if (f->kind == KIND_BYTES && found->count != 1) return false;
    if (data.size != f->prefix.size + f->row_bytes) return false;
    if (f->prefix.size && memcmp(data.data, f->prefix.data, f->prefix.size)) return false;
    if (upcoming) stream_bytes(row, data.data + f->prefix.size, f->row_bytes, *upcoming);
    else memcpy(row, data.data + f->prefix.size, f->row_bytes);
    return true;
}

INLINE bool store(const cursor *at, size_t number, feature *found) {
    const field *f = &at->wanted->fields[number];
    output *out = &at->outputs[number];
    uint8_t *row = out->column + (size_t)at->row * f->row_bytes;
    out->seen_in = at->row;
    if (at->hints.placed && found->data.data == at->hints.placed) return true;
    if (f->kind) return store_row(f, found, row, out->is_streamed ? &at->hints.upcoming : NULL);
    if (!count_values(found)) return false;
    cell place = {at->block_number, found->data.data - at->block.data, (int64_t)found->data.size,
                  found->count, found->kind};
    memcpy(row, &place, sizeof place);
    return true;
}

static bool read_steps(slice steps, feature *found) {
    *found = (feature){steps, 0, KIND_STEPS};
    for (feature step; steps.size; found->count++)
        if (!take_step(&steps, &step)) return false;
    return true;
}

static bool parse_entry(const cursor *at, slice entry, bool in_lists) {
    slice text = {entry.data, 0}, value = {entry.data, 0};
    feature found;
    take_field(&entry, TAG_1, &text);
    take_field(&entry, TAG_2, &value);
    if (entry.size || !(in_lists ? read_steps(value, &found) : read_feature(value, &found)))
        return false;
    key name = key_anywhere(text);
    int64_t number = find_field(at->wanted, name, in_lists);
    if (number < 0) return may_ignore(at->wanted, name) && count_values(&found);
    return store(at, (size_t)number, &found);
}

/* Whether the `size` bytes in `word` are exactly one varint. */
INLINE bool is_one_varint(uint64_t word, size_t size) {
    return (word & CONTINUATION_BITS) == (low_bytes(size - 1) & CONTINUATION_BITS);
}

INLINE bool is_well_formed(int kind, slice values) {
    if (kind != KIND_INT) return kind == KIND_BYTES || values.size % 4 == 0;
    if (LIKELY(values.size - 1 < 9)) return values.data[values.size - 1] < 0x80;
    return count_varints(values) >= 0;
}

/* A table has more columns than the CPU can follow by itself. */
INLINE void store_in_column(uint8_t *column, int64_t row, const void *number, size_t size) {
    uint8_t *place = column + size * (size_t)row;
    prefetch_beyond(place, 2 * LINE_BYTES);
    memcpy(place, number, size);
}

/* Stores the `size` bytes at `value` if they are one number that fits. Reads 10 bytes. */
INLINE bool store_scalar(const field *f, output *out, int64_t row, const uint8_t *value,
                         size_t size) {
    if (f->kind == KIND_FLOAT) {
        if (size != 4) return false;
        store_in_column(out->column, row, value, 4);
        out->seen_in = row;
        return true;
    }
    uint64_t number = load64(value);
    if (LIKELY(size - 1 < 8)) {
        number &= low_bytes(size);
        if (!is_one_varint(number, size)) return false;
        number = squeeze_varint(number);
    } else { /* a negative number, or a hash */
        if (size - 9 > 1 || ~number & CONTINUATION_BITS) return false;
        uint64_t tenth = value[9] * (size - 9);
        if (value[8] >> 7 != size - 9 || tenth > 1) return false;
        number = squeeze_varint(number) | (uint64_t)(value[8] & 0x7f) << 56 | tenth << 63;
    }
    if ((number + f->range.bias) & f->range.excess) return false;
    if (LIKELY(f->row_bytes == 8)) store_in_column(out->column, row, &number, 8);
    else if (f->row_bytes == 4) store_in_column(out->column, row, &number, 4);
    else if (f->row_bytes == 2) memcpy(out->column + 2 * row, &number, 2);
    else out->column[row] = (uint8_t)number;
    out->seen_in = row;
    return true;
}

/* Takes scalars, the bulk of tabular data, for as long as their keys come in the last record's
 * order. Entries may start before `limit`, and must end by `end`. */
static __attribute__((noinline)) const uint8_t *
parse_expected(output **latest, int64_t row, const uint8_t *p, const uint8_t *limit,
               const uint8_t *end, uintptr_t to_upcoming) {
    output *out = *latest;
    for (const field *f; p < limit && (f = out->next_field); out = out->next) {
        size_t entry_size = p[1], size = entry_size - f->key.size - 8;
        const uint8_t *name = p + 4, *tags = name + f->key.size, *next = p + 2 + entry_size;
        prefetch_beyond(p, to_upcoming);
        uint64_t differs = (load64(name) ^ f->head) | (load64(name + f->tail_at) ^ f->tail);
        if (differs & f->key_mask) break;
        if ((load32(p) & 0xffff00ff) != (f->key.size << 24 | TAG_1 << 16 | TAG_1)) break;
        if ((load64(tags) - size * SHORT_SIZES - f->tags) << 16 || next > end) break;
        if (UNLIKELY(f->key.size > 16) && memcmp(name, f->key.data, f->key.size)) break;
        if (!store_scalar(f, out->next, row, tags + 6, size)) break;
        p = next;
    }
    *latest = out;
    return p;
}

/* Takes entries of under 128 bytes that hold one string or one packed list. All their lengths are
 * single bytes that follow from the first, so one comparison checks them. */
INLINE const uint8_t *parse_short(cursor *at, const uint8_t *p, const uint8_t *end) {
    if (at->block.size < SHORT_ENTRY_REACH) return p;
    const uint8_t *limit = at->block.data + at->block.size - SHORT_ENTRY_REACH;
    const schema wanted = *at->wanted;
    if (limit > end) limit = end;
    while (p < limit) {
        size_t entry_size = p[1], key_size = p[3], size = entry_size - key_size - 8;
        if ((load32(p) & 0x00ff80ff) != (TAG_1 << 16 | TAG_1) || size > entry_size) break;
        const uint8_t *next = p + 2 + entry_size, *value = p + 10 + key_size;
        uint64_t tags = (load64(value - 6) - size * SHORT_SIZES - SHORT_TAGS) & low_bytes(6);
        int kind = (int)(tags >> 19);
        prefetch_beyond(p, at->to_upcoming);
        if (next > end || !tags || tags & ~(3ull << 19)) break;

        key name = key_in_place((slice){p + 4, key_size});
        int64_t number = find_field(&wanted, name, false);
        if (number < 0) {
            if (!may_ignore(&wanted, name) || !is_well_formed(kind, (slice){value, size})) break;
            p = next;
            continue;
        }
        const field *f = &wanted.fields[number];
        output *out = &at->outputs[number], *before = at->latest;
        if (f->is_scalar) {
            if (kind != f->kind || !store_scalar(f, out, at->row, value, size)) break;
            bool was_expected = before->next == out;
            before->next_field = f;
            before->next = at->latest = out;
            p = next;
            if (was_expected)
                p = parse_expected(&at->latest, at->row, p, limit, end, at->to_upcoming);
            continue;
        }
        feature found = {{value, size}, kind == KIND_INT ? -1 : 1, kind};
        if (kind == KIND_FLOAT) found.count = (int64_t)size / 4;
        if ((kind == KIND_FLOAT && size % 4) || !store(at, (size_t)number, &found)) break;
        p = next;
    }
    return p;
}

static bool parse_map(cursor *at, slice map, bool in_lists) {
    const uint8_t *end = map.data + map.size;
    for (slice entry;;) {
        if (!in_lists) map.data = parse_short(at, map.data, end);
        if (!(map.size = (size_t)(end - map.data))) return true;
        if (!take_field(&map, TAG_1, &entry) || !parse_entry(at, entry, in_lists)) return false;
    }
}

bool parse_example(const schema *wanted, slice block, const record_ref *ref, int64_t row,
                   output *outputs, parse_hints hints) {
    cursor at = {wanted, outputs, block, ref->block, row, hints, &outputs[wanted->count], 0};
    slice rest = {block.data + ref->start, (size_t)ref->size}, map;
    if (hints.upcoming.data) at.to_upcoming = (uintptr_t)hints.upcoming.data - (uintptr_t)rest.data;
    while (rest.size) {
        if (take_field(&rest, TAG_1, &map)) {
            if (!parse_map(&at, map, false)) return false;
        } else if (!take_field(&rest, TAG_2, &map)) {
            return false;
        } else if ((wanted->reads_lists || wanted->closed) && !parse_map(&at, map, true)) {
            return false;
        }
    }
    int64_t unseen = 0;
#pragma GCC unroll 8
    for (size_t number = 0; number < wanted->count; number++)
        unseen |= outputs[number].seen_in ^ row;
    for (size_t number = 0; UNLIKELY(unseen) && number < wanted->count; number++) {
        if (outputs[number].seen_in == row) continue;
        feature absent = {{block.data, 0}, 0, KIND_ABSENT};
        if (!store(&at, number, &absent)) return false;
    }
    return true;
}
