/* Bilinear resizing in whole numbers. `codec/image_resize.py` has the twin, and the arithmetic. */
#ifndef PREFETCHD_RESIZE_H
#define PREFETCHD_RESIZE_H

#include "bytes.h"

enum { MAX_IMAGE_SIDE = 65535 };

/* A rectangle of pixels of `depth` bytes, 1 or 4, in rows that start `stride` bytes apart. */
typedef struct {
    const uint8_t *data;
    int height, width, depth;
    size_t stride;
} picture;

/* One row of a batch. It takes the leading `channels` bytes of each pixel. */
typedef struct {
    void *data;
    int height, width, channels;
    int flip, antialias, channels_first;
    const float *levels; /* what each channel's 256 values become, or NULL to store bytes */
} frame;

void resize_init(bool plain);

/* False if memory ran out. */
bool resize_picture(const picture *from, const frame *to);

#endif
