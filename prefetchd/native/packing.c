/* Whole records into rows. Saved states depend on every choice that is made here. */
#include "packing.h"

#include <stdlib.h>

enum { NO_ROW = -1, DIGIT_BITS = 6, DIGITS = 1 << DIGIT_BITS };

typedef struct {
    uint32_t shortened; /* its length less 1, which often has one digit fewer */
    uint32_t record;
} item;

/* By length, keeping the order of equals. Returns whichever of the two arrays has the result. */
static item *sorted(item *items, item *spare, size_t count, uint64_t longest) {
    for (int shift = 0; longest >> shift; shift += DIGIT_BITS) {
        size_t starts[DIGITS + 1] = {0};
        for (size_t i = 0; i < count; i++) starts[(items[i].shortened >> shift) % DIGITS + 1]++;
        for (size_t digit = 1; digit < DIGITS; digit++) starts[digit] += starts[digit - 1];
        for (size_t i = 0; i < count; i++)
            spare[starts[(items[i].shortened >> shift) % DIGITS]++] = items[i];
        item *swapped = items;
        items = spare;
        spare = swapped;
    }
    return items;
}

/* How many of the sorted items fit in `room`. */
INLINE size_t count_fitting(const item *items, size_t count, int64_t room) {
    if (!count || items[0].shortened >= room) return 0;
    if (items[count - 1].shortened < room) return count;
    size_t last = 0;
    for (size_t half; (half = count / 2); count -= half)
        last += items[last + half].shortened < room ? half : 0;
    return last + 1;
}

/* Returns the number of rows, and leaves the room that each has. */
static size_t fill_rows(item *waiting, size_t count, int64_t row_length, int64_t *rows,
                        int64_t *rooms) {
    size_t row = 0;
    for (; count; row++) {
        int64_t room = row_length;
        for (size_t fitting; (fitting = count_fitting(waiting, count, room)); count--) {
            item *taken = &waiting[fitting - 1];
            rows[taken->record] = (int64_t)row;
            room -= (int64_t)taken->shortened + 1;
            if (fitting < count) memmove(taken, taken + 1, (count - fitting) * sizeof *taken);
        }
        rooms[row] = room;
    }
    return row;
}

/* Adds the records from `stop` on for as long as each fits. Returns the first that does not. */
static size_t top_up(const int64_t *lengths, size_t stop, size_t count, int64_t *rows,
                     int64_t *rooms, size_t row_count) {
    for (; stop < count; stop++) {
        int64_t best = NO_ROW, least = INT64_MAX;
        for (size_t row = 0; lengths[stop] && row < row_count; row++)
            if (rooms[row] >= lengths[stop] && rooms[row] < least) least = rooms[best = row];
        if (best != NO_ROW) rooms[best] -= lengths[stop];
        else if (lengths[stop]) break;
        rows[stop] = best;
    }
    return stop;
}

static void renumber(int64_t *rows, size_t count, int64_t *numbers, size_t row_count,
                     int64_t next) {
    for (size_t row = 0; row < row_count; row++) numbers[row] = NO_ROW;
    for (size_t i = 0; i < count; i++) {
        if (rows[i] == NO_ROW) continue;
        bool is_new = numbers[rows[i]] == NO_ROW;
        rows[i] = numbers[rows[i]] = is_new ? next : numbers[rows[i]];
        next += is_new;
    }
}

size_t arrange_records(const int64_t *lengths, size_t count, int64_t row_length,
                       int64_t group_values, int64_t *rows, group_edge *edges) {
    size_t most_items = count < (size_t)group_values ? count : (size_t)group_values;
    item *items = malloc((2 * most_items + 1) * sizeof *items);
    /* No two rows of a group would fit into one. */
    int64_t *rooms = malloc((2 * (size_t)(group_values / row_length) + 5) * sizeof *rooms);
    if (!items || !rooms) return free(items), free(rooms), 0;
    group_edge *edge = edges;
    for (*edge = (group_edge){0, 0}; (size_t)edge->records < count; edge++) {
        size_t start = (size_t)edge->records, stop = start, waiting = 0;
        for (int64_t wanted = group_values; stop < count && wanted > 0;) wanted -= lengths[stop++];
        /* Backwards, so that the earliest of equals ends up last, and is taken first. */
        for (size_t i = stop; i-- > start;) {
            rows[i] = NO_ROW;
            if (lengths[i]) items[waiting++] = (item){(uint32_t)lengths[i] - 1, (uint32_t)i};
        }
        item *by_length = sorted(items, items + waiting, waiting, (uint64_t)row_length - 1);
        size_t row_count = fill_rows(by_length, waiting, row_length, rows, rooms);
        stop = top_up(lengths, stop, count, rows, rooms, row_count);
        renumber(rows + start, stop - start, rooms, row_count, edge->rows);
        edge[1] = (group_edge){(int64_t)stop, edge->rows + (int64_t)row_count};
    }
    free(items);
    free(rooms);
    return (size_t)(edge - edges) + 1;
}
