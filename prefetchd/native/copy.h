/* Copies into a batch that is too large for the cache. */
#ifndef PREFETCHD_COPY_H
#define PREFETCHD_COPY_H

#include "bytes.h"

#if defined(__x86_64__)
#include <emmintrin.h>
#endif

enum { LINE_BYTES = 64, LEAST_STREAMED_ROW_BYTES = 1024 };

INLINE void prefetch(const uint8_t *data, size_t size) {
    for (size_t at = 0; at < size; at += LINE_BYTES) __builtin_prefetch(data + at);
}

/* The address need not be valid. */
INLINE void prefetch_beyond(const void *place, uintptr_t distance) {
    __builtin_prefetch((const void *)((uintptr_t)place + distance));
}

/* For a long run of writes, since the CPU's own guesses stop at the end of each page. */
INLINE void prefetch_next_page(const void *place) {
    __builtin_prefetch((const void *)((uintptr_t)place + 4096), 0, 2);
}

/* Writes past the cache where the CPU can, which saves reading each line that is overwritten.
 * Meanwhile it fetches `upcoming`. `finish_streaming` must follow before another thread looks. */
INLINE void stream_bytes(uint8_t *out, const uint8_t *in, size_t size, slice upcoming) {
    size_t at = -(uintptr_t)out % LINE_BYTES;
    if (at > size) at = size;
    memcpy(out, in, at);
    for (; size - at >= LINE_BYTES; at += LINE_BYTES) {
        if (at < upcoming.size) __builtin_prefetch(upcoming.data + at);
#if defined(__x86_64__)
        for (size_t part = at; part < at + LINE_BYTES; part += 16)
            _mm_stream_si128((__m128i *)(out + part), _mm_loadu_si128((const __m128i *)(in + part)));
#else
        memcpy(out + at, in + at, LINE_BYTES);
#endif
    }
    memcpy(out + at, in + at, size - at);
}

INLINE void finish_streaming(void) {
#if defined(__x86_64__)
    _mm_sfence();
#endif
}

#endif
