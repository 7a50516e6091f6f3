#ifndef PREFETCHD_READS_H
#define PREFETCHD_READS_H

#include "example.h"
#include "framing.h"

/* A local file, as it was when the loader opened. */
typedef struct {
    const char *path;
    int64_t size, modified_ns;
} known_file;

typedef struct {
    int fd;
    long long size, modified_ns;
} open_file;

int open_for_reading(const char *path);
bool is_unchanged(const open_file *file);

/* Fills `block` from `offset` on, and lists up to `most` sound records at its start. Returns where
 * they end. Whatever stops it, Python reads that part again to say why. */
size_t read_block(const open_file *file, int64_t offset, uint8_t *block, size_t size,
                  ref_list *list, size_t most);

/* A record, with its framing, to copy from a file to `start` in a block. */
typedef struct {
    int64_t file, offset, size, start;
} pick;

/* Reads and checks the picks, which are sorted by file. Whatever fails for any reason gets its
 * flag set, and Python reads it again to say why. */
void gather_records(const known_file *files, const pick *picks, size_t count, uint8_t *block,
                    uint8_t *failed);

/* Records by file and number in it, and where each starts and stops there with its framing. */
typedef struct {
    const int64_t *files, *rows, *starts, *stops;
    size_t count;
} extents;

/* Makes refs to records that stay in their files. Each file that has one becomes a block, and
 * `used` gets its number. `block_of` is zeros, one for each file. Returns how many blocks there
 * are, or -1 if an extent cannot be a record of its file. */
int64_t refer_to_extents(extents given, const int64_t *file_sizes, int64_t *block_of, int64_t *used,
                         record_ref *refs);

/* Has the system fetch the records, whose blocks are `files`, unless they seem to be cached.
 * `links` has room for an entry for each file and each record. */
void advise_records(const known_file *files, size_t file_count, const record_ref *refs,
                    size_t count, int64_t *links);

/* Lists up to `capacity` records of `least_bytes` or more from their headers alone, between
 * `*offset` and `stop`. Moves `*offset` past them; a ref's start is its payload's file offset. */
size_t hop_records(int fd, int64_t *offset, int64_t stop, int64_t end, int64_t least_bytes,
                   record_ref *refs, size_t capacity);

/* `parse_example` for a record still in its file, whose CRCs it checks. A value that makes up
 * most of it may be read straight into its row. `scratch` has room for it with its framing. */
bool parse_from_file(const schema *wanted, int fd, const record_ref *ref, int64_t row,
                     output *outputs, uint8_t *scratch);

#endif
