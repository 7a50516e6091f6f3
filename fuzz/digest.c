/* Prints what the plain C makes of each input, so that two CPUs can be compared.
 * Standard input is records. Any argument selects the code without special instructions. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "crc32c.h"
#include "example.h"
#include "framing.h"

enum { MOST_BYTES = 64 << 20, MOST_RECORDS = 1 << 16, ROW_BYTES = 1024 };

#define KEY(text) {(const uint8_t *)text, sizeof text - 1}
#define NUMBERS(name, kind_, count_, bytes, is_signed) \
    {.key = KEY(name), .kind = kind_, .count = count_, .type = {bytes, is_signed}, \
     .row_bytes = count_ * bytes, .fallback = {zeros, count_ * bytes}}
#define CELLS(name, in_lists_) \
    {.key = KEY(name), .in_lists = in_lists_, .type = {1, false}, .row_bytes = sizeof(cell)}

static const uint8_t zeros[ROW_BYTES];
/* `aarch64.py` writes these features. */
static field fields[] = {
    NUMBERS("int", KIND_INT, 1, 8, true),     NUMBERS("narrow", KIND_INT, 1, 2, false),
    NUMBERS("float", KIND_FLOAT, 1, 4, true), NUMBERS("a long list", KIND_INT, 100, 4, true),
    CELLS("ragged", false),                   CELLS("strings", false),
    CELLS("steps", true),
};
enum { FIELDS = sizeof fields / sizeof *fields };

static uint64_t hash(uint64_t sum, const uint8_t *data, size_t size) {
    while (size--) sum = (sum ^ *data++) * 0x100000001b3ull;
    return sum;
}

static uint64_t hash_of_varints(slice packed) {
    int64_t count = count_varints(packed);
    if (count <= 0) return 0;
    uint8_t *values = malloc(8 * (size_t)count);
    bool stored = store_varints(packed, (size_t)count, (int_type){8, true}, values);
    uint64_t sum = stored ? hash(1, values, 8 * (size_t)count) : 1;
    free(values);
    return sum;
}

int main(int argc, char **argv) {
    static uint8_t input[MOST_BYTES], rows[FIELDS][ROW_BYTES];
    static record_ref refs[MOST_RECORDS];
    (void)argv;
    fprintf(stderr, "%s", crc32c_init(argc > 1));
    varint_init(argc > 1);
    schema wanted = {.fields = fields, .count = FIELDS};
    if (!schema_prepare(&wanted)) return 1;

    slice block = {input, fread(input, 1, sizeof input, stdin)};
    ref_list list = {refs, 0, MOST_RECORDS};
    size_t end = 0;
    scan_records(block, &end, &list, MOST_RECORDS);
    size_t count = list.count;
    output outputs[FIELDS + 1] = {0};
    for (size_t i = 0; i < count; i++) {
        slice payload = {input + refs[i].start, (size_t)refs[i].size};
        for (size_t f = 0; f < FIELDS; f++) outputs[f].column = rows[f], outputs[f].seen_in = -1;
        bool regular = parse_example(&wanted, block, &refs[i], 0, outputs, (parse_hints){0});
        uint64_t sum = regular;
        for (size_t f = 0; regular && f < FIELDS; f++)
            sum = hash(sum, rows[f], fields[f].row_bytes);
        printf("%" PRIu32 " %" PRIu64 " %" PRIu64 " %" PRId64 "\n",
               crc32c_extend(0, payload.data, payload.size), hash_of_varints(payload), sum,
               find_header(block, (size_t)refs[i].start));
    }
    return 0;
}
