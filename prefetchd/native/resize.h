/* Bilinear resizing in whole numbers. `codec/images/resize.py` has the twin, and the arithmetic. */
#ifndef PREFETCHD_RESIZE_H
#define PREFETCHD_RESIZE_H

#include "bytes.h"

enum { MAX_IMAGE_SIDE = 65535 };

typedef struct {
    int top, left, height, width;
} box;

/* Pixels of `depth` bytes, 1 or 4. Row y starts `(y & row_mask) * stride` bytes into `data`. */
typedef struct {
    const uint8_t *data;
    size_t stride, row_mask;
    int depth;
    box part;
} picture;

/* Makes the rows up to `last` present, for a picture that is decoded as it is resized. */
typedef bool row_supply(void *context, int last);

/* One row of a batch. It takes the leading `channels` bytes of each pixel. */
typedef struct {
    void *data;
    int height, width, channels;
    box place; /* the part of it that is drawn; the rest is zeros */
    int flip, antialias, channels_first;
    const float *levels; /* what each channel's 256 values become, or NULL to store bytes */
} frame;

void resize_init(bool plain);

/* How many rows of a part this high must be present at once. */
int rows_blended(int height, const frame *to);

/* `supply` may be NULL. False if it failed, or memory ran out. */
bool resize_picture(const picture *from, row_supply *supply, void *context, const frame *to);

#endif
