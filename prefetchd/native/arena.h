/* Memory that grows, and may then move. The encoder builds values and records in it. */
#ifndef PREFETCHD_ARENA_H
#define PREFETCHD_ARENA_H

#include <stdlib.h>

#include "encode.h"

typedef struct {
    uint8_t *data;
    size_t size, capacity;
} arena;

static inline void release_arena(arena *memory) { free(memory->data); }
#define ARENA(name) arena name __attribute__((cleanup(release_arena))) = {0}

/* Room for so many more bytes, which `size` does not count yet. */
INLINE uint8_t *reserve(arena *memory, size_t bytes) {
    if (UNLIKELY(!memory->data || bytes > memory->capacity - memory->size)) {
        size_t capacity = 2 * memory->size + bytes + 512;
        uint8_t *grown = bytes < SIZE_MAX / 4 ? realloc(memory->data, capacity) : NULL;
        if (!grown) return NULL;
        *memory = (arena){grown, memory->size, capacity};
    }
    return memory->data + memory->size;
}

INLINE bool append(arena *memory, const void *data, size_t bytes) {
    uint8_t *at = reserve(memory, bytes);
    if (!at) return false;
    if (bytes) memcpy(at, data, bytes);
    memory->size += bytes;
    return true;
}

/* Adds an entry, or with no key a plain field. */
INLINE bool append_value(arena *memory, const slice *key, value given) {
    size_t room = most_message_bytes(given) + (key ? key->size : 0) + 3 * FIELD_BYTES;
    cursor out = {reserve(memory, room), NULL};
    if (!out.at) return false;
    out.end = out.at + room;
    if (!(key ? put_entry(&out, *key, given) : put_field(&out, TAG_1, given))) return false;
    memory->size = (size_t)(out.at - memory->data);
    return true;
}

#endif
