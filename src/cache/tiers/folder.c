/* folder.c: the files of the disk tier, and the cap on their sum.
 *
 * The lock file holds a running total that is never too low: a writer adds to it before it writes,
 * and nothing subtracts. Only when it passes the cap is the folder listed, trimmed and counted.
 * A writer whose lock was broken has written behind the others' backs, so it has them count again.
 */
#include "cache/tiers/folder.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/log.h"
#include "base/mem.h"
#include "cache/tiers/lock.h"

enum {
    PATH_BYTES = 4096,
    NAME_BYTES = 64,
    ID_DIGITS = 2 * sizeof(tier_key),
    /* Trimming frees this part of the cap beyond the need, so that it is rare. */
    SLACK_DIVISOR = 16,
    MAX_COMPLAINTS = 20,
};

static const char LOCK_NAME[] = "lockstep.lock";
static const uint64_t CLOCK_TOLERANCE_NS = 60000000000;

typedef struct {
    char text[PATH_BYTES];
} path_text;

typedef struct {
    tier_name name;
    uint64_t used_ns, n_bytes;
} file_facts;

typedef struct {
    file_facts *files; /* the least valuable first */
    size_t n_files;
    uint64_t n_bytes;
    const char **partials; /* the names of files that are not whole yet */
    size_t n_partials;
} listing;

tier_name tier_name_of(const tier_header *header, const ledger_entry *tokens) {
    return (tier_name){tier_record_id(header, tokens), header->range.begin};
}

static void format_name(tier_name name, char text[NAME_BYTES]) {
    for (size_t i = 0; i < ID_DIGITS; i++) {
        text[i] = "0123456789abcdef"[name.id.bytes[i / 2] >> (i % 2 == 0 ? 4 : 0) & 15];
    }
    snprintf(text + ID_DIGITS, NAME_BYTES - ID_DIGITS, "-%zu.state", name.position);
}

/* A file is ours if and only if we could have given it its name. */
static bool parse_name(const char *text, tier_name *out) {
    if (strspn(text, "0123456789abcdef") != ID_DIGITS || text[ID_DIGITS] != '-') {
        return false;
    }
    for (size_t i = 0; i < sizeof out->id.bytes; i++) {
        const char digits[] = {text[2 * i], text[2 * i + 1], '\0'};
        out->id.bytes[i] = (uint8_t)strtoul(digits, NULL, 16);
    }
    out->position = strtoull(text + ID_DIGITS + 1, NULL, 10);
    char again[NAME_BYTES];
    format_name(*out, again);
    return strcmp(text, again) == 0;
}

static bool is_partial_name(const char *text) {
    return str_starts_with(str_from(text), STR("lockstep.")) &&
           str_ends_with(str_from(text), STR(".partial"));
}

static const char *path_in(const tier_folder *folder, const char *name, path_text *path) {
    snprintf(path->text, sizeof path->text, "%s/%s", folder->path, name);
    return path->text;
}

static const char *path_of(const tier_folder *folder, tier_name name, path_text *path) {
    char text[NAME_BYTES];
    format_name(name, text);
    return path_in(folder, text, path);
}

bool tier_folder_touch(const tier_folder *folder, tier_name name, uint64_t used_ns) {
    path_text path;
    return os_path_set_modified_ns(path_of(folder, name, &path), used_ns);
}

void tier_folder_remove(const tier_folder *folder, tier_name name) {
    path_text path;
    os_remove(path_of(folder, name, &path));
}

static int compare_ids(const void *a, const void *b) {
    return memcmp(a, b, sizeof(tier_key));
}

bool tier_census_has(const tier_census *census, tier_key id) {
    return bsearch(&id, census->ids, census->n_ids, sizeof id, compare_ids) != NULL;
}

static int compare_value(const void *left, const void *right) {
    const file_facts *a = left;
    const file_facts *b = right;
    if (a->used_ns != b->used_ns) {
        return a->used_ns < b->used_ns ? -1 : 1;
    }
    if (a->name.position != b->name.position) {
        return a->name.position > b->name.position ? -1 : 1;
    }
    return compare_ids(&a->name.id, &b->name.id);
}

/* `n_complaints` counts the lines of one start, or is NULL. */
static void complain(const char *path, const char *reason, size_t *n_complaints) {
    if (n_complaints == NULL || ++*n_complaints <= MAX_COMPLAINTS) {
        log_write(LOG_WARNING, "ignoring %s: %s", path, reason);
    }
}

/* Complains of foreign files unless `n_complaints` is NULL. */
static error_code list_files(const tier_folder *folder, arena *mem, size_t *n_complaints,
                             listing *out, error_info *err) {
    const char **names = NULL;
    size_t n_names = 0;
    TRY(os_list_folder(mem, folder->path, &names, &n_names, err));
    *out = (listing){.files = arena_alloc(mem, n_names, sizeof *out->files), .partials = names};
    if (out->files == NULL) {
        return error_memory(err);
    }
    const uint64_t latest_ns = os_unix_ns() + CLOCK_TOLERANCE_NS;
    for (size_t i = 0; i < n_names; i++) {
        path_text path;
        path_in(folder, names[i], &path);
        file_facts *file = &out->files[out->n_files];
        if (parse_name(names[i], &file->name) && os_path_is_regular(path.text)) {
            /* A file from the future would otherwise never make room. */
            const uint64_t used_ns = os_path_modified_ns(path.text);
            file->used_ns = used_ns <= latest_ns ? used_ns : 0;
            file->n_bytes = os_path_size_bytes(path.text);
            out->n_bytes += file->n_bytes;
            out->n_files++;
        } else if (is_partial_name(names[i])) {
            out->partials[out->n_partials++] = names[i];
        } else if (n_complaints != NULL && strcmp(names[i], LOCK_NAME) != 0 &&
                   os_path_kind_of(path.text) != OS_PATH_FOLDER) {
            complain(path.text, "it is not a file of this cache", n_complaints);
        }
    }
    qsort(out->files, out->n_files, sizeof *out->files, compare_value);
    return ERROR_NONE;
}

/* Removes files worth less than `incoming` until it fits; or none, if that would not be enough. */
static bool trim(const tier_folder *folder, listing *list, const file_facts *incoming) {
    const uint64_t room_bytes = folder->cap_bytes - incoming->n_bytes;
    if (list->n_bytes <= room_bytes) {
        return true;
    }
    const uint64_t goal_bytes = room_bytes - room_bytes / SLACK_DIVISOR;
    uint64_t left_bytes = list->n_bytes;
    size_t n_doomed = 0;
    while (left_bytes > goal_bytes && compare_value(&list->files[n_doomed], incoming) < 0) {
        left_bytes -= list->files[n_doomed++].n_bytes;
    }
    if (left_bytes > room_bytes) {
        return false;
    }
    for (size_t i = 0; i < n_doomed; i++) {
        tier_folder_remove(folder, list->files[i].name);
    }
    list->files += n_doomed;
    list->n_files -= n_doomed;
    list->n_bytes = left_bytes;
    return true;
}

/* A writer that lives has a lock on its partial file. */
static void remove_partials(const tier_folder *folder, const listing *list) {
    for (size_t i = 0; i < list->n_partials; i++) {
        path_text path;
        os_file *file = NULL;
        error_info err;
        if (os_path_is_regular(path_in(folder, list->partials[i], &path)) &&
            os_file_open(path.text, OS_FILE_READ, &file, &err) == ERROR_NONE &&
            os_file_try_lock(file, &err) != ERROR_LIMIT) {
            os_remove(path.text);
        }
        os_file_close(file);
    }
}

static error_code take_lock(const tier_folder *folder, bool waits, os_file **lock,
                            error_info *err) {
    path_text path;
    return tier_lock_take(path_in(folder, LOCK_NAME, &path), waits, lock, err);
}

/* Lists the folder and, if it gets the lock, cleans and trims it. */
static error_code tidy(const tier_folder *folder, arena *mem, bool waits, size_t *n_complaints,
                       listing *list, error_info *err) {
    os_file *lock = NULL;
    error_code code = take_lock(folder, waits, &lock, err);
    if (code == ERROR_NONE || code == ERROR_LIMIT) {
        code = list_files(folder, mem, n_complaints, list, err);
    }
    if (code == ERROR_NONE && lock != NULL) {
        remove_partials(folder, list);
        trim(folder, list, &(file_facts){.used_ns = UINT64_MAX});
        /* The next writer counts afresh. Emptying works on a full disk, where writing would not. */
        code = os_file_truncate(lock, 0, err);
    }
    os_file_close(lock);
    return code;
}

static error_code record_total(os_file *lock, uint64_t total_bytes, error_info *err) {
    TRY(os_file_truncate(lock, 0, err));
    return os_file_write(lock, &total_bytes, sizeof total_bytes, err);
}

static error_code no_room(const tier_folder *folder, error_info *err) {
    return error_set(err, ERROR_LIMIT, "%s is at its cap", folder->path);
}

static error_code make_room(const tier_folder *folder, arena *mem, os_file *lock,
                            const file_facts *incoming, tier_census *census, error_info *err) {
    if (incoming->n_bytes > folder->cap_bytes) {
        return no_room(folder, err);
    }
    uint64_t total_bytes = 0;
    if (os_file_read(lock, 0, &total_bytes, sizeof total_bytes, err) != ERROR_NONE ||
        total_bytes > folder->cap_bytes - incoming->n_bytes) {
        listing list;
        TRY(list_files(folder, mem, NULL, &list, err));
        remove_partials(folder, &list);
        census->ids = mem_alloc(list.n_files, sizeof *census->ids);
        if (census->ids == NULL) {
            return error_memory(err);
        }
        const bool fits = trim(folder, &list, incoming);
        for (; census->n_ids < list.n_files; census->n_ids++) {
            census->ids[census->n_ids] = list.files[census->n_ids].name.id;
        }
        qsort(census->ids, census->n_ids, sizeof *census->ids, compare_ids);
        if (!fits) {
            return no_room(folder, err);
        }
        total_bytes = list.n_bytes;
    }
    return record_total(lock, total_bytes + incoming->n_bytes, err);
}

/* Nothing is synced: what a power cut leaves fails its checksum, and is only cache. */
static error_code write_file(const tier_folder *folder, const tier_header *header,
                             const ledger_entry *tokens, const void *payload,
                             const file_facts *facts, error_info *err) {
    path_text partial;
    path_text path;
    os_file *file = NULL;
    char name[NAME_BYTES];
    snprintf(name, sizeof name, "lockstep.%016" PRIx64 ".partial", os_random_seed());
    TRY(os_file_open(path_in(folder, name, &partial), OS_FILE_PRIVATE, &file, err));
    error_code code = os_file_try_lock(file, err) == ERROR_NONE ? ERROR_NONE : ERROR_IO;
    if (code == ERROR_NONE) {
        code = tier_record_write(file, header, tokens, payload, err);
    }
    os_file_close(file);
    if (code == ERROR_NONE) {
        os_path_set_modified_ns(partial.text, facts->used_ns);
        code = os_rename(partial.text, path_of(folder, facts->name, &path), err);
    }
    if (code != ERROR_NONE) {
        os_remove(partial.text);
    }
    return code;
}

error_code tier_folder_write(const tier_folder *folder, const tier_header *header,
                             const ledger_entry *tokens, const void *payload, uint64_t used_ns,
                             tier_census *census, error_info *err) {
    const file_facts facts = {tier_name_of(header, tokens), used_ns, tier_record_bytes(header)};
    *census = (tier_census){0};
    os_file *lock = NULL;
    arena *mem = arena_create();
    /* The user may have cleared the cache by removing the folder. */
    error_code code = mem != NULL ? os_make_private_folder(folder->path, err) : error_memory(err);
    if (code == ERROR_NONE) {
        code = take_lock(folder, true, &lock, err);
    }
    if (code == ERROR_NONE) {
        code = make_room(folder, mem, lock, &facts, census, err);
    }
    if (code == ERROR_NONE) {
        code = write_file(folder, header, tokens, payload, &facts, err);
    }
    const bool must_count = code == ERROR_NONE && tier_lock_is_broken(lock);
    os_file_close(lock);
    if (must_count) {
        tidy(folder, mem, true, NULL, &(listing){0}, &(error_info){0});
    }
    arena_destroy(mem);
    return code;
}

static error_code read_label(const os_file *file, tier_name name, tier_header *header,
                             ledger_entry tokens[TIER_BLOCK_TOKENS], error_info *err) {
    TRY(tier_record_read_header(file, 0, header, err));
    if (header->is_untrusted) {
        return error_set(err, ERROR_INPUT, "it has format version 1");
    }
    if (header->kind != TIER_SEGMENT && header->kind != TIER_CHECKPOINT) {
        return error_set(err, ERROR_INPUT, "it holds no state");
    }
    TRY(tier_record_read_tokens(file, 0, header, tokens, err));
    const tier_name real = tier_name_of(header, tokens);
    if (!tier_key_equal(real.id, name.id) || real.position != name.position) {
        return error_set(err, ERROR_INPUT, "it does not hold what its name says");
    }
    return ERROR_NONE;
}

/* A file that is gone is no news: another process may have needed its room. */
static void reject(const char *path, error_code code, const error_info *err, size_t *n_complaints) {
    if (code != ERROR_NONE && code != ERROR_NOT_FOUND && code != ERROR_MEMORY) {
        complain(path, err->message, n_complaints);
    }
    if (code == ERROR_INPUT) {
        os_remove(path);
    }
}

error_code tier_folder_read(const tier_folder *folder, const tier_header *header,
                            const ledger_entry *tokens, void *payload, error_info *err) {
    const tier_name name = tier_name_of(header, tokens);
    path_text path;
    os_file *file = NULL;
    tier_header found;
    ledger_entry found_tokens[TIER_BLOCK_TOKENS];
    error_code code = os_file_open(path_of(folder, name, &path), OS_FILE_READ, &file, err);
    if (code == ERROR_NONE) {
        code = read_label(file, name, &found, found_tokens, err);
    }
    if (code == ERROR_NONE) {
        code = found.payload_bytes == header->payload_bytes
                   ? tier_record_read_payload(file, 0, &found, payload, err)
                   : error_set(err, ERROR_INPUT, "its size has changed");
    }
    os_file_close(file);
    reject(path.text, code, err, NULL);
    return code;
}

static error_code read_label_of(const tier_folder *folder, tier_name name, tier_header *header,
                                ledger_entry tokens[TIER_BLOCK_TOKENS], error_info *err) {
    path_text path;
    os_file *file = NULL;
    TRY(os_file_open(path_of(folder, name, &path), OS_FILE_READ, &file, err));
    const error_code code = read_label(file, name, header, tokens, err);
    os_file_close(file);
    return code;
}

static void visit_files(const tier_folder *folder, const listing *list, tier_visitor *visit,
                        void *context, size_t *n_complaints) {
    size_t n_untrusted = 0;
    for (const file_facts *file = list->files; file < list->files + list->n_files; file++) {
        path_text path;
        tier_header header = {0};
        ledger_entry tokens[TIER_BLOCK_TOKENS];
        error_info err;
        const error_code code = read_label_of(folder, file->name, &header, tokens, &err);
        if (code == ERROR_NONE) {
            visit(context, &header, tokens);
        } else if (header.is_untrusted) {
            tier_folder_remove(folder, file->name);
            n_untrusted++;
        } else {
            reject(path_of(folder, file->name, &path), code, &err, n_complaints);
        }
    }
    if (n_untrusted > 0) {
        log_write(LOG_INFO,
                  "removed %zu files of format version 1 from %s: their state is computed again",
                  n_untrusted, folder->path);
    }
}

bool tier_folder_holds_state(const char *path) {
    const tier_folder folder = {.path = path};
    arena *mem = arena_create();
    listing list = {0};
    error_info err;
    bool holds_state = mem == NULL || list_files(&folder, mem, NULL, &list, &err) != ERROR_NONE;
    for (size_t i = list.n_files; i > 0 && !holds_state; i--) {
        tier_header header;
        ledger_entry tokens[TIER_BLOCK_TOKENS];
        holds_state =
            read_label_of(&folder, list.files[i - 1].name, &header, tokens, &err) == ERROR_NONE;
    }
    arena_destroy(mem);
    return holds_state;
}

error_code tier_folder_open(const tier_folder *folder, tier_visitor *visit, void *context,
                            error_info *err) {
    if (strlen(folder->path) + NAME_BYTES >= PATH_BYTES) {
        return error_set(err, ERROR_INPUT, "the path %.64s... is too long", folder->path);
    }
    TRY(os_make_private_folder(folder->path, err));
    listing list = {0};
    size_t n_complaints = 0;
    arena *mem = arena_create();
    const error_code code =
        mem != NULL ? tidy(folder, mem, false, &n_complaints, &list, err) : error_memory(err);
    if (code == ERROR_NONE) {
        visit_files(folder, &list, visit, context, &n_complaints);
    }
    if (n_complaints > MAX_COMPLAINTS) {
        log_write(LOG_WARNING, "ignoring %zu more files in %s", n_complaints - MAX_COMPLAINTS,
                  folder->path);
    }
    arena_destroy(mem);
    return code;
}
