/* Ordinary JPEG images, decoded by a libjpeg-turbo that the process has already loaded.
 *
 * Python's JPEG bindings take the GIL back several times an image, and beside a busy thread each
 * time costs 5 ms. Whatever libjpeg so much as warns about is left to those bindings. */
#ifndef PREFETCHD_JPEG_H
#define PREFETCHD_JPEG_H

#include "resize.h"

/* Finds the library in a loaded shared object or among its dependencies. If that fails, so do
 * the other functions. */
bool jpeg_bind(const char *path);

bool jpeg_size(slice file, int *height, int *width);

/* False if the image is unusual or bad, or `part` does not lie in it. */
bool jpeg_to_frame(slice file, box part, const frame *to);

/* Decodes the whole of any kind of JPEG image, and words libjpeg's first error or warning in
 * `text`, which stays empty if there is none. False if the library cannot be used. */
enum { JPEG_MESSAGE_BYTES = 200 }; /* libjpeg's JMSG_LENGTH_MAX */
bool jpeg_complaint(slice file, char text[JPEG_MESSAGE_BYTES]);

#endif
