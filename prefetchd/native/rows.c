/* Parses a run of records, in the order and with the prefetching that suit where they lie. */
#include "rows.h"

#include <stdlib.h>
#include <unistd.h>

#include "copy.h"

enum { LEAST_STREAMED_BYTES = 1 << 20, MOST_PREFETCH_BYTES = 4096, EDGE_BYTES = 2 * LINE_BYTES };

static slice payload_of(const record_block *blocks, const record_ref *ref) {
    const uint8_t *block = blocks[ref->block].memory.data;
    return block && ref->size > 0 ? (slice){block + ref->start, (size_t)ref->size} : (slice){0};
}

/* Shuffled records lie far apart, where the CPU cannot guess the next. */
static void parse_in_memory(const schema *wanted, const record_block *blocks,
                            const record_ref *refs, size_t count, output *outputs,
                            uint8_t *irregular, bool fetches_as_it_goes) {
    for (size_t i = 0; i < count; i++) {
        slice next = i + 1 < count ? payload_of(blocks, &refs[i + 1]) : (slice){0};
        slice later = i + 2 < count ? payload_of(blocks, &refs[i + 2]) : (slice){0};
        /* Besides the bulk, which may be fetched along the way, features lie at either end. */
        size_t most = fetches_as_it_goes ? EDGE_BYTES : MOST_PREFETCH_BYTES;
        prefetch(later.data, later.size < most ? later.size : most);
        if (later.size) __builtin_prefetch(later.data + later.size - 1);
        slice memory = blocks[refs[i].block].memory;
        if (memory.data && !irregular[i])
            irregular[i] = !parse_example(wanted, memory, &refs[i], (int64_t)i, outputs,
                                          (parse_hints){.upcoming = next});
    }
}

/* File by file, so that only one is open at a time. */
static bool parse_unread(const schema *wanted, record_block *blocks, size_t block_count,
                         const record_ref *refs, size_t count, output *outputs,
                         uint8_t *irregular) {
    int64_t largest = -1, *next_in_file = malloc((count + 1) * sizeof *next_in_file);
    if (!next_in_file) return false;
    for (size_t i = 0; i < block_count; i++) blocks[i].first_unread = -1;
    for (size_t i = count; i--;) {
        record_block *block = &blocks[refs[i].block];
        if (block->memory.data || irregular[i]) continue;
        next_in_file[i] = block->first_unread;
        block->first_unread = (int64_t)i;
        if (largest < refs[i].size) largest = refs[i].size;
    }
    uint8_t *scratch = malloc((size_t)(largest + FRAME_BYTES));
    for (record_block *block = blocks; scratch && block < blocks + block_count; block++) {
        if (block->first_unread < 0) continue;
        open_file file = block->file;
        if (block->path) file.fd = open_for_reading(block->path);
        for (int64_t i = block->first_unread; i >= 0; i = next_in_file[i])
            irregular[i] = !parse_from_file(wanted, file.fd, &refs[i], i, outputs, scratch);
        if (!is_unchanged(&file))
            for (int64_t i = block->first_unread; i >= 0; i = next_in_file[i]) irregular[i] = true;
        if (block->path && file.fd >= 0) close(file.fd);
    }
    bool fitted = scratch != NULL;
    free(scratch);
    free(next_in_file);
    return fitted;
}

bool parse_rows(const schema *wanted, record_block *blocks, size_t block_count,
                const record_ref *refs, size_t count, output *outputs, uint8_t *irregular) {
    bool streams = false, only_scalars = true, has_files = false;
    for (size_t i = 0; i < wanted->count; i++) {
        const field *f = &wanted->fields[i];
        bool is_copied = f->kind == KIND_BYTES || f->kind == KIND_FLOAT || f->kind >= KIND_SEGMENT_IDS;
        outputs[i].is_streamed = is_copied && f->row_bytes >= LEAST_STREAMED_ROW_BYTES &&
                                 count * f->row_bytes >= LEAST_STREAMED_BYTES;
        streams |= outputs[i].is_streamed;
        only_scalars &= f->is_scalar;
    }
    for (size_t i = 0; i < block_count; i++) has_files |= blocks[i].file.size > 0;
    parse_in_memory(wanted, blocks, refs, count, outputs, irregular, streams || only_scalars);
    bool fitted =
        !has_files || parse_unread(wanted, blocks, block_count, refs, count, outputs, irregular);
    finish_streaming();
    return fitted;
}
