/* Each output row is blended from source rows into 15-bit values, and then along its length. */
#include "resize.h"

#include <stdlib.h>

enum { WEIGHT_BITS = 14, SPARE_BITS = 7, GROUP = 8 };

/* For each output place on one axis: its first source place, and the weights from there on.
 * Weights lie in pairs, as [pair][place][2], and places are padded to whole groups. */
typedef struct {
    int pairs, places;
    int32_t *first;
    int16_t *weights;
} taps;

INLINE int16_t *weight(const taps *t, int place, int tap) {
    return t->weights + ((size_t)(tap / 2) * (size_t)t->places + (size_t)place) * 2 + tap % 2;
}

static int tap_pairs(int64_t from, int64_t to, bool antialias) {
    return antialias ? (int)((from + to - 1) / to) : 1;
}

int rows_blended(int height, const frame *to) {
    return 2 * tap_pairs(height, to->place.height, to->antialias);
}

/* Distances count in 1 / (2 * to) of a source pixel, where every centre is a whole number. */
static bool make_taps(taps *t, int64_t from, int64_t to, bool antialias, bool flip) {
    int64_t radius = 2 * (antialias && from > to ? from : to);
    t->pairs = tap_pairs(from, to, antialias);
    t->places = (int)(to + GROUP - 1) / GROUP * GROUP;
    if (!(t->first = calloc((size_t)t->places * (size_t)(1 + t->pairs), 4))) return false;
    t->weights = (int16_t *)(t->first + t->places);
    for (int64_t i = 0, first = 0; i < to; i++) {
        int64_t centre = (2 * i + 1) * from, total = 0, sum = 0, given = 0, end;
        while ((2 * first + 1) * to <= centre - radius) first++;
        for (end = first; end < from && (2 * end + 1) * to < centre + radius; end++)
            total += radius - llabs((2 * end + 1) * to - centre);
        int place = (int)(flip ? to - 1 - i : i);
        t->first[place] = (int32_t)first;
        for (int64_t at = first; at < end; at++) {
            sum += radius - llabs((2 * at + 1) * to - centre);
            int64_t due = at + 1 < end ? ((sum << WEIGHT_BITS) + total / 2) / total
                                       : 1 << WEIGHT_BITS;
            *weight(t, place, (int)(at - first)) = (int16_t)(due - given);
            given = due;
        }
    }
    return true;
}

/* Taps of no weight reach below the part, and get its last row. */
INLINE int row_number(const picture *from, int row) {
    return from->part.top + (row < from->part.height ? row : from->part.height - 1);
}

INLINE const uint8_t *source_row(const picture *from, int row) {
    size_t place = (size_t)row_number(from, row) & from->row_mask;
    return from->data + place * from->stride + from->part.left * from->depth;
}

INLINE void blend_two_rows(const uint8_t *a, const uint8_t *b, int16_t weight_b, size_t count,
                           int16_t *restrict out) {
    for (size_t i = 0; i < count; i++) {
        int step = ((int16_t)(b[i] - a[i]) * weight_b + (1 << (SPARE_BITS - 1))) >> SPARE_BITS;
        out[i] = (int16_t)((a[i] << SPARE_BITS) + step);
    }
}

INLINE void blend_many_rows(const picture *from, const taps *rows, int y, int32_t *restrict sums,
                            int16_t *restrict out) {
    size_t count = (size_t)from->part.width * (size_t)from->depth;
    for (size_t i = 0; i < count; i++) sums[i] = 1 << (SPARE_BITS - 1);
    for (int tap = 0; tap < 2 * rows->pairs; tap += 2) {
        const uint8_t *a = source_row(from, rows->first[y] + tap);
        const uint8_t *b = source_row(from, rows->first[y] + tap + 1);
        int16_t weight_a = *weight(rows, y, tap), weight_b = *weight(rows, y, tap + 1);
        for (size_t i = 0; i < count; i++) sums[i] += a[i] * weight_a + b[i] * weight_b;
    }
    for (size_t i = 0; i < count; i++) out[i] = (int16_t)(sums[i] >> SPARE_BITS);
}

INLINE void blend_columns(const int16_t *row, const taps *columns, int depth,
                          uint8_t *restrict line) {
    for (int x = 0; x < columns->places; x++) {
        int32_t sums[4] = {0};
        const int16_t *at = row + columns->first[x] * depth;
        for (int tap = 0; tap < 2 * columns->pairs; tap += 2, at += 2 * depth) {
            const int16_t *pair = weight(columns, x, tap);
            for (int c = 0; c < depth; c++) sums[c] += at[c] * pair[0] + at[depth + c] * pair[1];
        }
        for (int c = 0; c < depth; c++)
            line[x * depth + c] = (uint8_t)(((sums[c] >> (WEIGHT_BITS + SPARE_BITS - 1)) + 1) >> 1);
    }
}

INLINE void drop_alpha(const uint8_t *line, size_t count, uint8_t *restrict out) {
    for (size_t x = 0; x < count; x++)
        for (size_t c = 0; c < 3; c++) out[3 * x + c] = line[4 * x + c];
}

/* The steps that gain from a CPU's own instructions. */
typedef struct {
    void (*two_rows)(const uint8_t *, const uint8_t *, int16_t, size_t, int16_t *);
    void (*many_rows)(const picture *, const taps *, int, int32_t *, int16_t *);
    void (*colour_columns)(const int16_t *, const taps *, uint8_t *);
    void (*drop_alpha)(const uint8_t *, size_t, uint8_t *);
} kernels;

/* Every AArch64 CPU has NEON, and compilers use it for the other steps by themselves. */
#if defined(__aarch64__)
#include <arm_neon.h>

static void colour_columns(const int16_t *row, const taps *columns, uint8_t *line) {
    for (int x = 0; x < columns->places; x += 2) {
        int32x4_t a = vdupq_n_s32(0), b = a;
        for (int tap = 0; tap < 2 * columns->pairs; tap += 2) {
            int16x4_t weights = vld1_s16(weight(columns, x, tap));
            int16x8_t left = vld1q_s16(row + 4 * (columns->first[x] + tap));
            int16x8_t right = vld1q_s16(row + 4 * (columns->first[x + 1] + tap));
            a = vmlal_lane_s16(a, vget_low_s16(left), weights, 0);
            a = vmlal_high_lane_s16(a, left, weights, 1);
            b = vmlal_lane_s16(b, vget_low_s16(right), weights, 2);
            b = vmlal_high_lane_s16(b, right, weights, 3);
        }
        int16x8_t both = vshrn_high_n_s32(vshrn_n_s32(a, WEIGHT_BITS), b, WEIGHT_BITS);
        vst1_u8(line + 4 * x, vqrshrun_n_s16(both, SPARE_BITS));
    }
}
#else
static void colour_columns(const int16_t *row, const taps *columns, uint8_t *line) {
    blend_columns(row, columns, 4, line);
}
#endif

static const kernels plain_kernels = {blend_two_rows, blend_many_rows, colour_columns, drop_alpha};
static const kernels *chosen = &plain_kernels;

#if defined(__x86_64__)
#include <immintrin.h>
#define VECTOR __attribute__((target("avx2")))

VECTOR INLINE __m256i widen(const uint8_t *bytes) {
    return _mm256_cvtepu8_epi16(_mm_loadu_si128((const void *)bytes));
}

VECTOR static void two_rows_vector(const uint8_t *a, const uint8_t *b, int16_t weight_b,
                                   size_t count, int16_t *out) {
    /* Both factors are negated, since 16 bits hold -32768 but not 32768. */
    __m256i factor = _mm256_set1_epi16((int16_t)(-2 * weight_b));
    size_t i = 0;
    for (; i + 16 <= count; i += 16) {
        __m256i upper = _mm256_slli_epi16(widen(a + i), SPARE_BITS);
        __m256i gap = _mm256_sub_epi16(upper, _mm256_slli_epi16(widen(b + i), SPARE_BITS));
        _mm256_storeu_si256((void *)(out + i),
                            _mm256_add_epi16(upper, _mm256_mulhrs_epi16(gap, factor)));
    }
    blend_two_rows(a + i, b + i, weight_b, count - i, out + i);
}

VECTOR static void many_rows_vector(const picture *from, const taps *rows, int y, int32_t *sums,
                                    int16_t *out) {
    size_t count = (size_t)from->part.width * (size_t)from->depth;
    if (count < 32) {
        blend_many_rows(from, rows, y, sums, out);
        return;
    }
    const picture source = *from; /* which no store can change */
    for (size_t next = 0; next < count; next += 32) {
        size_t at = next + 32 <= count ? next : count - 32;
        __m256i total[4];
        for (int i = 0; i < 4; i++) total[i] = _mm256_set1_epi32(1 << (SPARE_BITS - 1));
        for (int tap = 0; tap < 2 * rows->pairs; tap += 2) {
            const uint8_t *a = source_row(&source, rows->first[y] + tap) + at;
            const uint8_t *b = source_row(&source, rows->first[y] + tap + 1) + at;
            __m256i pair = _mm256_set1_epi32((int)load32((const uint8_t *)weight(rows, y, tap)));
            for (int i = 0; i < 4; i += 2) {
                __m256i upper = widen(a + 8 * i), lower = widen(b + 8 * i);
                __m256i low = _mm256_madd_epi16(_mm256_unpacklo_epi16(upper, lower), pair);
                __m256i high = _mm256_madd_epi16(_mm256_unpackhi_epi16(upper, lower), pair);
                total[i] = _mm256_add_epi32(total[i], low);
                total[i + 1] = _mm256_add_epi32(total[i + 1], high);
            }
        }
        for (int i = 0; i < 4; i += 2)
            _mm256_storeu_si256((void *)(out + at + 8 * i),
                                _mm256_packs_epi32(_mm256_srai_epi32(total[i], SPARE_BITS),
                                                   _mm256_srai_epi32(total[i + 1], SPARE_BITS)));
    }
}

/* One pair of taps for places 0 and 4 of `first`, a place in each half of the vector. */
VECTOR INLINE __m256i weigh(const int16_t *row, const int32_t *first, __m256i weights) {
    const __m256i by_channel = _mm256_broadcastsi128_si256(
        _mm_setr_epi8(0, 1, 8, 9, 2, 3, 10, 11, 4, 5, 12, 13, 6, 7, 14, 15));
    __m256i pixels = _mm256_loadu2_m128i((const void *)(row + 4 * (size_t)first[4]),
                                         (const void *)(row + 4 * (size_t)first[0]));
    return _mm256_madd_epi16(_mm256_shuffle_epi8(pixels, by_channel), weights);
}

VECTOR INLINE __m256i narrow(__m256i a, __m256i b) {
    __m256i both = _mm256_packs_epi32(_mm256_srai_epi32(a, WEIGHT_BITS),
                                      _mm256_srai_epi32(b, WEIGHT_BITS));
    return _mm256_mulhrs_epi16(both, _mm256_set1_epi16(1 << (15 - SPARE_BITS)));
}

VECTOR INLINE void colour_groups(const int16_t *row, taps columns, int pairs, uint8_t *line) {
    for (int x = 0; x < columns.places; x += GROUP) {
        const int32_t *first = columns.first + x;
        __m256i a = _mm256_setzero_si256(), b = a, c = a, d = a;
        for (int pair = 0; pair < pairs; pair++) {
            __m256i weights = _mm256_loadu_si256((const void *)weight(&columns, x, 2 * pair));
            const int16_t *at = row + 8 * pair;
            a = _mm256_add_epi32(a, weigh(at, first, _mm256_shuffle_epi32(weights, 0x00)));
            b = _mm256_add_epi32(b, weigh(at, first + 1, _mm256_shuffle_epi32(weights, 0x55)));
            c = _mm256_add_epi32(c, weigh(at, first + 2, _mm256_shuffle_epi32(weights, 0xaa)));
            d = _mm256_add_epi32(d, weigh(at, first + 3, _mm256_shuffle_epi32(weights, 0xff)));
        }
        _mm256_storeu_si256((void *)(line + 4 * x),
                            _mm256_packus_epi16(narrow(a, b), narrow(c, d)));
    }
}

VECTOR static void colour_columns_vector(const int16_t *row, const taps *columns, uint8_t *line) {
    if (columns->pairs == 1) /* the usual counts get loops of their own */
        colour_groups(row, *columns, 1, line);
    else if (columns->pairs == 2)
        colour_groups(row, *columns, 2, line);
    else
        colour_groups(row, *columns, columns->pairs, line);
}

VECTOR static void drop_alpha_vector(const uint8_t *line, size_t count, uint8_t *out) {
    const __m128i colours = _mm_setr_epi8(0, 1, 2, 4, 5, 6, 8, 9, 10, 12, 13, 14, 0, 0, 0, 0);
    size_t x = 0;
    for (; x + 6 <= count; x += 4) /* a store runs 4 bytes past its 4 pixels */
        _mm_storeu_si128((void *)(out + 3 * x),
                         _mm_shuffle_epi8(_mm_loadu_si128((const void *)(line + 4 * x)), colours));
    drop_alpha(line + 4 * x, count - x, out + 3 * x);
}

static const kernels vector_kernels = {two_rows_vector, many_rows_vector, colour_columns_vector,
                                       drop_alpha_vector};
#endif

void resize_init(bool plain) {
    chosen = &plain_kernels;
#if defined(__x86_64__)
    if (!plain && __builtin_cpu_supports("avx2")) chosen = &vector_kernels;
#endif
    (void)plain;
}

static void store_line(const uint8_t *restrict line, size_t depth, const frame *to, size_t y) {
    size_t width = (size_t)to->place.width, channels = (size_t)to->channels;
    size_t plane = (size_t)to->height * (size_t)to->width;
    size_t first = ((size_t)to->place.top + y) * (size_t)to->width + (size_t)to->place.left;
    if (!to->levels && !to->channels_first) {
        uint8_t *out = (uint8_t *)to->data + first * channels;
        if (channels == depth)
            memcpy(out, line, width * depth);
        else
            chosen->drop_alpha(line, width, out);
        return;
    }
    size_t step = to->channels_first ? 1 : channels;
    for (size_t c = 0; c < channels; c++) {
        size_t start = to->channels_first ? c * plane + first : first * channels + c;
        if (to->levels) {
            const float *levels = to->levels + 256 * c;
            float *restrict out = (float *)to->data + start;
            for (size_t x = 0; x < width; x++) out[x * step] = levels[line[x * depth + c]];
        } else {
            uint8_t *restrict out = (uint8_t *)to->data + start;
            for (size_t x = 0; x < width; x++) out[x] = line[x * depth + c];
        }
    }
}

bool resize_picture(const picture *from, row_supply *supply, void *context, const frame *to) {
    taps rows = {0}, columns = {0};
    box place = to->place;
    if (place.height < to->height || place.width < to->width)
        memset(to->data, 0,
               (size_t)to->height * (size_t)(to->width * to->channels) * (to->levels ? 4 : 1));
    bool ready = make_taps(&rows, from->part.height, place.height, to->antialias, false) &&
                 make_taps(&columns, from->part.width, place.width, to->antialias, to->flip);
    size_t depth = (size_t)from->depth, count = (size_t)from->part.width * depth;
    /* Taps of no weight reach past the row's end. */
    int16_t *row = calloc(count + 2 * (size_t)columns.pairs * depth, sizeof *row);
    int32_t *sums = malloc(count * sizeof *sums);
    uint8_t *line = malloc((size_t)(place.width + GROUP) * depth);
    ready = ready && row && sums && line;
    for (int y = 0; ready && y < place.height; y++) {
        int last = row_number(from, rows.first[y] + 2 * rows.pairs - 1);
        if (supply && !(ready = supply(context, last))) break;
        if (rows.pairs == 1)
            chosen->two_rows(source_row(from, rows.first[y]), source_row(from, rows.first[y] + 1),
                             *weight(&rows, y, 1), count, row);
        else
            chosen->many_rows(from, &rows, y, sums, row);
        if (depth == 4)
            chosen->colour_columns(row, &columns, line);
        else
            blend_columns(row, &columns, 1, line);
        store_line(line, depth, to, (size_t)y);
    }
    free(rows.first);
    free(columns.first);
    free(row);
    free(sums);
    free(line);
    return ready;
}
