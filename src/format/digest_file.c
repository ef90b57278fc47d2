/* digest_file.c: one file for each model's path: an entry for each tensor, and a checksum. */
#include "format/digest_file.h"

#include <inttypes.h>
#include <xxhash.h>

#include "base/log.h"

/* Zeroed where nothing is remembered. */
typedef struct {
    XXH128_hash_t place;
    tensor_hash digest;
} entry;

struct digest_file {
    arena *mem;
    const model_file *file;
    const char *folder, *path;
    entry *entries; /* [n_tensors] */
    bool has_news;
};

static size_t entries_bytes(const digest_file *f) {
    return f->file->n_tensors * sizeof *f->entries;
}

static void read_entries(digest_file *f) {
    os_file *stream = NULL;
    uint64_t sum = 0;
    error_info err;
    if (!os_path_is_regular(f->path) ||
        os_file_open(f->path, OS_FILE_READ, &stream, &err) != ERROR_NONE ||
        os_file_read(stream, 0, f->entries, entries_bytes(f), &err) != ERROR_NONE ||
        os_file_read(stream, entries_bytes(f), &sum, sizeof sum, &err) != ERROR_NONE ||
        sum != XXH3_64bits(f->entries, entries_bytes(f))) {
        memset(f->entries, 0, entries_bytes(f));
    }
    os_file_close(stream);
}

error_code digest_file_open(const model_file *file, const char *folder, digest_file **out,
                            error_info *err) {
    arena *mem = arena_create();
    digest_file *f = mem != NULL ? arena_alloc(mem, 1, sizeof *f) : NULL;
    if (f != NULL) {
        const char *model_path = NULL;
        if (os_real_path(mem, file->path, &model_path, err) != ERROR_NONE) {
            model_path = file->path;
        }
        const uint64_t name = XXH3_64bits(model_path, strlen(model_path));
        *f = (digest_file){mem, file, arena_printf(mem, "%s", folder),
                           arena_printf(mem, "%s/%016" PRIx64, folder, name),
                           .entries = arena_alloc(mem, file->n_tensors, sizeof *f->entries)};
    }
    if (f == NULL || arena_failed(mem)) {
        arena_destroy(mem);
        return error_memory(err);
    }
    read_entries(f);
    *out = f;
    return ERROR_NONE;
}

void digest_file_destroy(digest_file *f) {
    if (f != NULL) {
        arena_destroy(f->mem);
    }
}

/* NULL for a tensor that is converted as it is read: more than its file decides its bytes. */
static const model_source_file *source_of(const stored_tensor *t, const stored_tensor *shard) {
    const bool is_verbatim = t->info.type == t->stored_type && model_file_can_map(&shard->info);
    const model_source_file *source = is_verbatim ? t->file->sources : NULL;
    while (source != NULL && source->file != shard->source) {
        source = source->next;
    }
    return source;
}

/* False if it has none that can be remembered. */
static bool find_place(const stored_tensor *t, XXH128_hash_t *out) {
    size_t n_shards = 0;
    const stored_tensor *shards = model_store_shards(t, &n_shards);
    *out = (XXH128_hash_t){0};
    for (size_t i = 0; i < n_shards; i++) {
        const stored_tensor *shard = &shards[i];
        const model_source_file *source = source_of(t, shard);
        if (source == NULL) {
            return false;
        }
        const struct {
            os_file_stamp stamp;
            uint64_t offset_bytes, type, width, n_rows;
        } place = {source->stamp, shard->offset_bytes, shard->info.type, shard->info.dims[0],
                   tensor_row_count(&shard->info)};
        const XXH128_hash_t hash = XXH3_128bits_withSeed(&place, sizeof place, i);
        *out = (XXH128_hash_t){out->low64 ^ hash.low64, out->high64 ^ hash.high64};
    }
    return true;
}

bool digest_file_find(const digest_file *f, size_t tensor_index, const stored_tensor *t,
                      tensor_hash *out) {
    XXH128_hash_t place;
    *out = f->entries[tensor_index].digest;
    return find_place(t, &place) && XXH128_isEqual(f->entries[tensor_index].place, place);
}

static bool vouches(const model_source_file *source, uint64_t begun_unix_ns) {
    return source != NULL && os_file_keeps_change_time(source->file) &&
           source->stamp.changed_ns + OS_STAMP_SETTLES_NS <= begun_unix_ns &&
           os_file_stamp_equal(source->stamp, os_file_stamp_of(source->file));
}

void digest_file_add(digest_file *f, size_t tensor_index, const stored_tensor *t,
                     tensor_hash digest, uint64_t begun_unix_ns) {
    size_t n_shards = 0;
    const stored_tensor *shards = model_store_shards(t, &n_shards);
    entry found = {.digest = digest};
    bool is_sure = find_place(t, &found.place);
    for (size_t i = 0; is_sure && i < n_shards; i++) {
        is_sure = vouches(source_of(t, &shards[i]), begun_unix_ns);
    }
    if (is_sure) {
        f->entries[tensor_index] = found;
        f->has_news = true;
    }
}

static error_code write_entries(const digest_file *f, os_file **stream, error_info *err) {
    const uint64_t sum = XXH3_64bits(f->entries, entries_bytes(f));
    TRY(os_make_private_folder(f->folder, err));
    os_remove(f->path);
    TRY(os_file_open(f->path, OS_FILE_PRIVATE, stream, err));
    TRY(os_file_write(*stream, f->entries, entries_bytes(f), err));
    return os_file_write(*stream, &sum, sizeof sum, err);
}

void digest_file_write(digest_file *f) {
    os_file *stream = NULL;
    error_info err;
    if (f->has_news && write_entries(f, &stream, &err) != ERROR_NONE) {
        log_write(LOG_INFO, "the next start reads the mapped weights again: %s", err.message);
    }
    os_file_close(stream);
    f->has_news = false;
}
