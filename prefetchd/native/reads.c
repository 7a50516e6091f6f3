/* Reads of local files that check each record while its bytes are still in the cache. */
#define _GNU_SOURCE
#define _DARWIN_C_SOURCE
#include "reads.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

#include "crc32c.h"
#include "framing.h"

#ifdef __APPLE__
#define st_mtim st_mtimespec
#endif

/* How far into a record its large value may start, and a read small enough to stay in cache. */
enum { HEAD_BYTES = 2048, CHUNK_BYTES = 256 << 10 };
/* Below this, copying a value into its row costs less than the reads that would place it there. */
enum { LEAST_PLACED_BYTES = 32 << 10 };
enum { PROBE_INTERVAL = 32 }; /* records between looks at whether a file is cached */

static bool read_exactly(int fd, uint8_t *out, size_t size, int64_t offset) {
    while (size) {
        ssize_t got = pread(fd, out, size, offset);
        if (got < 0 && errno == EINTR) continue;
        if (got <= 0) return false;
        out += got;
        offset += got;
        size -= (size_t)got;
    }
    return true;
}

/* libc's `pread` lets the thread be cancelled, at a cost that shows in reads of a few kB. */
static bool read_record(int fd, uint8_t *out, size_t size, int64_t offset) {
#if defined(__linux__) && defined(__LP64__)
    if (syscall(SYS_pread64, fd, out, size, offset) == (long)size) return true;
#endif
    return read_exactly(fd, out, size, offset);
}

bool is_unchanged(const open_file *file) {
    struct stat now;
    return !fstat(file->fd, &now) && now.st_size == file->size &&
           (int64_t)now.st_mtim.tv_sec * 1000000000 + now.st_mtim.tv_nsec == file->modified_ns;
}

int open_for_reading(const char *path) { return open(path, O_RDONLY | O_CLOEXEC); }

static int open_unchanged(const known_file *file) {
    int fd = open_for_reading(file->path);
    if (fd < 0) return -1;
    if (is_unchanged(&(open_file){fd, file->size, file->modified_ns})) return fd;
    close(fd);
    return -1;
}

size_t read_block(const open_file *file, int64_t offset, uint8_t *block, size_t size,
                  ref_list *list, size_t most) {
    size_t filled = 0, end = 0;
    while (filled < size && list->count < most) {
        size_t chunk = size - filled < CHUNK_BYTES ? size - filled : CHUNK_BYTES;
        if (!read_exactly(file->fd, block + filled, chunk, offset + (int64_t)filled)) break;
        filled += chunk;
        if (!scan_records((slice){block, filled}, &end, list, most)) break;
        if (filled - end < FRAME_BYTES) continue;
        /* Go on only for a record that is not all here yet, and that the block has room for. */
        uint64_t length = load64(block + end);
        if (length <= filled - end - FRAME_BYTES || length > size - end - FRAME_BYTES) break;
    }
    if (is_unchanged(file)) return end;
    return list->count = 0;
}

void gather_records(const known_file *files, const pick *picks, size_t count, uint8_t *block,
                    uint8_t *failed) {
    for (size_t i = 0; i < count;) {
        int64_t file = picks[i].file;
        int fd = open_unchanged(&files[file]);
        for (; i < count && picks[i].file == file; i++) {
            uint8_t *record = block + picks[i].start;
            size_t size = (size_t)picks[i].size;
            failed[i] = fd < 0 || !read_exactly(fd, record, size, picks[i].offset) ||
                        !record_is_sound(record, size);
        }
        if (fd >= 0) close(fd);
    }
}

/* Advice visits every page, even if all are cached, as they likely are if the last is. */
static bool seems_cached(int fd, int64_t stop) {
#ifdef RWF_NOWAIT
    uint8_t last;
    return preadv2(fd, &(struct iovec){&last, 1}, 1, stop - 1, RWF_NOWAIT) == 1;
#else
    return false;
#endif
}

/* The payloads are wanted later and out of order: have the disk bring them in meanwhile. */
static void read_ahead(int fd, int64_t start, int64_t stop) {
#ifdef POSIX_FADV_WILLNEED
    posix_fadvise(fd, start, stop - start, POSIX_FADV_WILLNEED);
#endif
}

int64_t refer_to_extents(extents given, const int64_t *file_sizes, int64_t *block_of, int64_t *used,
                         record_ref *refs) {
    int64_t blocks = 0;
    for (size_t i = 0; i < given.count; i++) {
        int64_t file = given.files[i], start = given.starts[i], stop = given.stops[i];
        if (start < 0 || stop < start || stop > file_sizes[file]) return -1;
        int64_t size = stop - start - FRAME_BYTES;
        if (size < 0 || size > MAX_RECORD_BYTES) return -1;
        if (!block_of[file]) used[blocks] = file, block_of[file] = ++blocks;
        refs[i] = (record_ref){block_of[file] - 1, start + HEADER_BYTES, size, given.rows[i]};
    }
    return blocks;
}

void advise_records(const known_file *files, size_t file_count, const record_ref *refs,
                    size_t count, int64_t *links) {
    int64_t *first_in_file = links, *next_in_file = links + file_count;
    for (size_t file = 0; file < file_count; file++) first_in_file[file] = -1;
    for (size_t i = count; i--;) {
        next_in_file[i] = first_in_file[refs[i].block];
        first_in_file[refs[i].block] = (int64_t)i;
    }
    for (size_t file = 0; file < file_count; file++) {
        int fd = open_for_reading(files[file].path);
        if (fd < 0) continue;
        bool is_cached = true;
        for (int64_t i = first_in_file[file], seen = 0; i >= 0; i = next_in_file[i], seen++) {
            int64_t start = refs[i].start - HEADER_BYTES, stop = start + refs[i].size + FRAME_BYTES;
            if (is_cached && seen % PROBE_INTERVAL == 0) is_cached = seems_cached(fd, stop);
            if (!is_cached) read_ahead(fd, start, stop);
        }
        close(fd);
    }
}

size_t hop_records(int fd, int64_t *offset, int64_t stop, int64_t end, int64_t least_bytes,
                   record_ref *refs, size_t capacity) {
    uint8_t header[HEADER_BYTES];
    size_t count = 0;
    if (*offset < stop && !seems_cached(fd, stop)) read_ahead(fd, *offset, stop);
    while (count < capacity && *offset < stop) {
        if (!read_exactly(fd, header, HEADER_BYTES, *offset) || !header_is_sound(header)) break;
        int64_t size = (int64_t)load64(header);
        if (size < least_bytes || size + FRAME_BYTES > end - *offset) break;
        refs[count] = (record_ref){0, *offset + HEADER_BYTES, size, (int64_t)count};
        count++;
        *offset += size + FRAME_BYTES;
    }
    return count;
}

/* The field whose one string starts in the payload's head and runs past it, and where its row's
 * bytes start. Every length that `take_field` follows here lies in the head. */
static const field *find_large_value(const schema *wanted, slice payload, size_t head,
                                     const uint8_t **start) {
    const uint8_t *limit = payload.data + head - 32;
    slice map, entry, name, value, list, string;
    if (!take_field(&payload, TAG_1, &map)) return NULL;
    do {
        if (map.data > limit || !take_field(&map, TAG_1, &entry)) return NULL;
    } while (entry.size < HEAD_BYTES);
    if (!take_field(&entry, TAG_1, &name) || entry.data > limit) return NULL;
    if (!take_field(&entry, TAG_2, &value) || !take_field(&value, TAG_1, &list) ||
        !take_field(&list, TAG_1, &string) || entry.size || value.size || list.size)
        return NULL;
    const field *f = schema_find(wanted, name);
    if (!f || f->kind != KIND_BYTES || f->prefix.size || string.size != f->row_bytes) return NULL;
    *start = string.data;
    return f;
}

/* The kernel writes a row through the cache, so it may read each line that it overwrites. Up to
 * this size, a streamed copy costs less than that. Intel's long copies skip those reads. */
static size_t most_streamed_bytes(void) {
#if defined(__x86_64__)
    if (__builtin_cpu_is("intel")) return 64 << 10;
#endif
    return CHUNK_BYTES;
}

static bool is_worth_placing(const schema *wanted, const output *outputs, size_t size) {
    if (size <= LEAST_PLACED_BYTES) return false;
    for (size_t i = 0; size <= most_streamed_bytes() && i < wanted->count; i++)
        if (outputs[i].is_streamed) return false;
    return true;
}

bool parse_from_file(const schema *wanted, int fd, const record_ref *ref, int64_t row,
                     output *outputs, uint8_t *scratch) {
    size_t size = (size_t)ref->size, whole = size + FRAME_BYTES;
    int64_t offset = ref->start - HEADER_BYTES;
    uint8_t *payload = scratch + HEADER_BYTES;
    const record_ref in_scratch = {0, HEADER_BYTES, ref->size, 0};
    const uint8_t *value = NULL;
    const field *large = NULL;
    if (is_worth_placing(wanted, outputs, size)) {
        if (!read_exactly(fd, scratch, HEADER_BYTES + HEAD_BYTES, offset)) return false;
        large = find_large_value(wanted, (slice){payload, size}, HEAD_BYTES, &value);
    }
    if (!large)
        return read_record(fd, scratch, whole, offset) && record_is_sound(scratch, whole) &&
               parse_example(wanted, (slice){scratch, whole}, &in_scratch, row, outputs,
                             (parse_hints){0});

    size_t before = (size_t)(value - payload), after = before + large->row_bytes;
    uint8_t *out = outputs[large - wanted->fields].column + (size_t)row * large->row_bytes;
    uint32_t crc = crc32c_extend(0, payload, before);
    for (size_t done = 0, chunk; done < large->row_bytes; done += chunk) {
        chunk = large->row_bytes - done < CHUNK_BYTES ? large->row_bytes - done : CHUNK_BYTES;
        if (!read_exactly(fd, out + done, chunk, ref->start + (int64_t)(before + done)))
            return false;
        crc = crc32c_extend(crc, out + done, chunk);
    }
    if (!read_exactly(fd, payload + after, size - after + 4, ref->start + (int64_t)after))
        return false;
    crc = crc32c_extend(crc, payload + after, size - after);
    return load64(scratch) == size && header_is_sound(scratch) &&
           crc32c_mask(crc) == load32(payload + size) &&
           parse_example(wanted, (slice){scratch, whole}, &in_scratch, row, outputs,
                         (parse_hints){.placed = value});
}
