/* keys.c: reads the keys, and finds a request's among them. */
#include "server/keys.h"

#include <errno.h>
#include <stdio.h>

#include "base/digest.h"
#include "base/mem.h"

enum { MAX_FILE_BYTES = 16 << 20 };

typedef struct {
    uint8_t bytes[DIGEST_MAX_BYTES];
} key_digest;

struct keys {
    key_digest *digests;
    size_t count;
    bool are_several;
};

static key_digest digest_of(str key) {
    digest d = digest_start(DIGEST_SHA256);
    digest_add(&d, STR("lockstep key "));
    digest_add(&d, key);
    key_digest result;
    digest_finish(d, result.bytes);
    mem_wipe(&d, sizeof d);
    return result;
}

/* Its time depends on no byte of either. */
static bool are_equal(const key_digest *a, const key_digest *b) {
    volatile uint8_t difference = 0;
    for (size_t i = 0; i < sizeof a->bytes; i++) {
        difference |= a->bytes[i] ^ b->bytes[i];
    }
    return difference == 0;
}

static error_code add_keys(keys *k, arena *mem, str list, char separator, const char *source,
                           error_info *err) {
    const size_t n_before = k->count;
    size_t n_items = 0;
    for (str rest = list, item; http_next_item(&rest, separator, &item);) {
        n_items++;
    }
    key_digest *digests = arena_alloc(mem, n_before + n_items, sizeof *digests);
    if (digests == NULL) {
        return error_memory(err);
    }
    for (size_t i = 0; i < n_before; i++) {
        digests[i] = k->digests[i];
    }
    k->digests = digests;
    for (str key; http_next_item(&list, separator, &key);) {
        if (separator == ',' || key.ptr[0] != '#') {
            digests[k->count] = digest_of(key);
            k->are_several |= !are_equal(&digests[0], &digests[k->count++]);
        }
    }
    return k->count > n_before
               ? ERROR_NONE
               : error_set(err, ERROR_INPUT, "%s holds no API key, which would let anyone in",
                           source);
}

static error_code add_lines(keys *k, arena *mem, str lines, const char *path, error_info *err) {
    if (lines.len == MAX_FILE_BYTES) {
        return error_set(err, ERROR_LIMIT, "%s exceeds the limit of %d MiB for a file of keys",
                         path, MAX_FILE_BYTES >> 20);
    }
    str_strip_prefix(&lines, "\xEF\xBB\xBF");
    if (memchr(lines.ptr, '\0', lines.len) != NULL) {
        return error_set(err, ERROR_INPUT, "%s is not UTF-8 text, with a key on each line", path);
    }
    return add_keys(k, mem, lines, '\n', path, err);
}

/* Straight into one buffer that never moves, so that wiping it leaves no copy. */
static error_code read_file(keys *k, arena *mem, const char *path, error_info *err) {
    FILE *file = fopen(path, "rb");
    if (file == NULL) {
        return error_set(err, ERROR_IO, "cannot open %s: %s", path, strerror(errno));
    }
    setvbuf(file, NULL, _IONBF, 0);
    char *bytes = mem_alloc(MAX_FILE_BYTES, 1);
    const size_t n_bytes = bytes != NULL ? fread(bytes, 1, MAX_FILE_BYTES, file) : 0;
    const error_code code =
        bytes == NULL  ? error_memory(err)
        : ferror(file) ? error_set(err, ERROR_IO, "cannot read %s: %s", path, strerror(errno))
                       : add_lines(k, mem, (str){bytes, n_bytes}, path, err);
    mem_wipe(bytes, n_bytes);
    mem_free(bytes);
    fclose(file);
    return code;
}

static error_code read_files(keys *k, arena *mem, str list, error_info *err) {
    size_t n_files = 0;
    for (str name; http_next_item(&list, ',', &name); n_files++) {
        const char *path = arena_copy(mem, name.ptr, name.len);
        TRY(path != NULL ? read_file(k, mem, path, err) : error_memory(err));
    }
    return n_files == 0
               ? error_set(err, ERROR_INPUT, "--api-key-file is empty, which would let anyone in")
               : ERROR_NONE;
}

error_code keys_create(arena *mem, const server_options *options, keys **out, error_info *err) {
    keys *k = arena_alloc(mem, 1, sizeof *k);
    if (k == NULL) {
        return error_memory(err);
    }
    if (options->api_keys != NULL) {
        TRY(add_keys(k, mem, str_from(options->api_keys), ',', "--api-key", err));
    }
    if (options->api_key_files != NULL) {
        TRY(read_files(k, mem, str_from(options->api_key_files), err));
    }
    *out = k;
    return ERROR_NONE;
}

size_t keys_count(const keys *k) {
    return k->count;
}

bool keys_are_several(const keys *k) {
    return k->are_several;
}

static size_t find(const keys *k, str given) {
    const key_digest wanted = digest_of(given);
    size_t found = KEYS_NONE;
    for (size_t i = k->count; i-- > 0;) {
        found = are_equal(&k->digests[i], &wanted) ? i : found;
    }
    return found;
}

static str bearer_of(const http_request *request) {
    const str header = http_header(request, "authorization");
    const str scheme = STR("Bearer ");
    return header.len > scheme.len && http_same_text(str_slice(header, 0, scheme.len), scheme)
               ? str_trim(str_slice(header, scheme.len, header.len))
               : header;
}

size_t keys_find(const keys *k, const http_request *request) {
    const size_t index = find(k, bearer_of(request));
    return index != KEYS_NONE ? index : find(k, http_header(request, "x-api-key"));
}

void keys_explain_refusal(const http_request *request, error_info *err) {
    const bool sent_any = bearer_of(request).len + http_header(request, "x-api-key").len > 0;
    error_format(err, "Invalid API Key%s",
                 sent_any ? "" : ": send one as 'Authorization: Bearer KEY' or 'x-api-key: KEY'");
}

uint64_t keys_scope(const keys *k, size_t index) {
    ASSERT(index < k->count);
    uint64_t scope = 0;
    for (size_t i = 0; i < sizeof scope; i++) {
        scope = scope << 8 | k->digests[index].bytes[i];
    }
    return scope != 0 ? scope : 1;
}
