/* response_store.c: items form a tree, in which each points to the one before it. A response points
 * to its last item. Both are kept as JSON text, under the store's lock. */
#include "server/response_store.h"

#include <inttypes.h>
#include <stdio.h>

#include "base/json.h"
#include "base/mem.h"
#include "base/os.h"
#include "base/random.h"

enum { N_BUCKETS = 1 << 14 };

typedef enum { ITEMS_BY_TEXT, ITEMS_BY_ID, RESPONSES_BY_ID, TABLE_COUNT } table;

/* A place in a hash table. Its key is `scope` and `text` together. */
typedef struct entry {
    struct entry *next, **back;
    const void *scope;
    str text;
    void *owner;
} entry;

typedef struct item {
    entry by_text, by_id;
    struct item *before;
    size_t n_items, n_path_bytes; /* of this one and all before it */
    size_t n_users;               /* the items that follow it, and the responses that end in it */
} item;

typedef struct record {
    entry by_id;
    struct record *older, *newer;
    item *last;
    size_t n_output_items;
    str json; /* without its output */
} record;

struct response_store {
    os_monitor *monitor;
    entry **buckets; /* [TABLE_COUNT][N_BUCKETS]; NULL until the first response */
    record *oldest, *newest;
    size_t n_bytes;
};

struct response_stores {
    size_t n_stores;
    response_store at[];
};

/* Tables */

static entry **bucket_of(const response_store *store, table t, const void *scope, str text) {
    const uint64_t hash = random_mix(str_hash(text) ^ (uintptr_t)scope);
    return &store->buckets[(size_t)t * N_BUCKETS + hash % N_BUCKETS];
}

static void *look_up(const response_store *store, table t, const void *scope, str text) {
    const entry *e = store->buckets != NULL ? *bucket_of(store, t, scope, text) : NULL;
    while (e != NULL && (e->scope != scope || !str_equal(e->text, text))) {
        e = e->next;
    }
    return e != NULL ? e->owner : NULL;
}

static void enter(response_store *store, table t, entry *e, const void *scope, str text,
                  void *owner) {
    entry **bucket = bucket_of(store, t, scope, text);
    *e = (entry){*bucket, bucket, scope, text, owner};
    if (e->next != NULL) {
        e->next->back = &e->next;
    }
    *bucket = e;
}

static void leave(const entry *e) {
    *e->back = e->next;
    if (e->next != NULL) {
        e->next->back = e->back;
    }
}

/* Items and responses */

/* Zeroed, with copies of the two texts after it, to which they then point. */
static void *allocate(response_store *store, size_t head_bytes, str *id, str *json) {
    const size_t n_bytes = head_bytes + id->len + json->len;
    char *block = mem_alloc(1, n_bytes);
    if (block != NULL) {
        id->ptr = memcpy(block + head_bytes, id->ptr, id->len);
        json->ptr = memcpy(block + head_bytes + id->len, json->ptr, json->len);
        store->n_bytes += n_bytes;
    }
    return block;
}

static size_t item_bytes(const item *it) {
    return sizeof *it + it->by_id.text.len + it->by_text.text.len;
}

static void release(response_store *store, item *it) {
    while (it != NULL && --it->n_users == 0) {
        item *before = it->before;
        leave(&it->by_text);
        leave(&it->by_id);
        store->n_bytes -= item_bytes(it);
        mem_free(it);
        it = before;
    }
}

/* The item with this text that follows `before`, with one more user. NULL if memory runs out. */
static item *share(response_store *store, item *before, str json, value own_id) {
    item *it = look_up(store, ITEMS_BY_TEXT, before, json);
    if (it == NULL) {
        char made_id[24];
        snprintf(made_id, sizeof made_id, "item_%016" PRIx64, os_random_seed());
        str id = own_id.kind == VALUE_STRING ? own_id.string : str_from(made_id);
        it = allocate(store, sizeof *it, &id, &json);
        if (it == NULL) {
            return NULL;
        }
        enter(store, ITEMS_BY_TEXT, &it->by_text, before, json, it);
        enter(store, ITEMS_BY_ID, &it->by_id, NULL, id, it);
        it->before = before;
        it->n_items = 1;
        it->n_path_bytes = item_bytes(it);
        if (before != NULL) {
            it->n_items += before->n_items;
            it->n_path_bytes += before->n_path_bytes;
            before->n_users++;
        }
    }
    it->n_users++;
    return it;
}

/* The caller is a user of `*last`, before and after, even if this fails. */
static bool append(response_store *store, item **last, value items) {
    strbuf json = {0};
    bool is_kept = true;
    for (size_t i = 0; is_kept && i < value_count(items); i++) {
        strbuf_truncate(&json, 0);
        json_write(&json, value_at(items, i));
        const value id = value_get(value_at(items, i), "id");
        item *next = json.failed ? NULL : share(store, *last, strbuf_str(&json), id);
        is_kept = next != NULL;
        if (is_kept) {
            release(store, *last);
            *last = next;
        }
    }
    strbuf_free(&json);
    return is_kept;
}

static void unlist(response_store *store, const record *r) {
    *(r->older != NULL ? &r->older->newer : &store->oldest) = r->newer;
    *(r->newer != NULL ? &r->newer->older : &store->newest) = r->older;
}

static void list_as_newest(response_store *store, record *r) {
    r->older = store->newest;
    r->newer = NULL;
    *(r->older != NULL ? &r->older->newer : &store->oldest) = r;
    store->newest = r;
}

static void discard(response_store *store, record *r) {
    unlist(store, r);
    leave(&r->by_id);
    release(store, r->last);
    store->n_bytes -= sizeof *r + r->by_id.text.len + r->json.len;
    mem_free(r);
}

static bool add(response_store *store, str id, str json, value input, value output) {
    if (store->buckets == NULL) {
        store->buckets = mem_alloc((size_t)TABLE_COUNT * N_BUCKETS, sizeof(entry *));
    }
    item *last = NULL;
    const bool fits =
        store->buckets != NULL && append(store, &last, input) && append(store, &last, output) &&
        (last != NULL ? last->n_path_bytes : 0) + sizeof(record) + id.len + json.len <=
            RESPONSE_STORE_BYTES;
    record *r = fits ? allocate(store, sizeof *r, &id, &json) : NULL;
    if (r == NULL) {
        release(store, last);
        return false;
    }
    *r = (record){.last = last, .n_output_items = value_count(output), .json = json};
    enter(store, RESPONSES_BY_ID, &r->by_id, NULL, id, r);
    list_as_newest(store, r);
    for (record *old = store->oldest, *next = NULL;
         old != r && store->n_bytes > RESPONSE_STORE_BYTES; old = next) {
        next = old->newer;
        discard(store, old);
    }
    return true;
}

static void write_without_output(strbuf *out, value response) {
    for (size_t i = 0; i < value_count(response); i++) {
        const value key = value_key_at(response, i);
        strbuf_add_char(out, i == 0 ? '{' : ',');
        json_write(out, key);
        strbuf_add_char(out, ':');
        json_write(out, value_is_text(key, "output") ? value_null() : value_at(response, i));
    }
    strbuf_add_char(out, '}');
}

bool response_store_add(response_store *store, value response, value input) {
    strbuf json = {0};
    write_without_output(&json, response);
    os_monitor_lock(store->monitor);
    const bool is_kept =
        !json.failed && add(store, value_get(response, "id").string, strbuf_str(&json), input,
                            value_get(response, "output"));
    os_monitor_unlock(store->monitor);
    strbuf_free(&json);
    return is_kept;
}

bool response_store_remove(response_store *store, str id) {
    os_monitor_lock(store->monitor);
    record *r = look_up(store, RESPONSES_BY_ID, NULL, id);
    const bool is_known = r != NULL;
    if (is_known) {
        discard(store, r);
    }
    os_monitor_unlock(store->monitor);
    return is_known;
}

/* Reading */

/* The items [begin, end) of those that end in `last`. */
static error_code copy_items(const item *last, size_t begin, size_t end, bool with_ids, arena *mem,
                             value *out, error_info *err) {
    value *items = arena_alloc(mem, end - begin, sizeof *items);
    if (items == NULL) {
        return error_memory(err);
    }
    for (const item *it = last; it != NULL && it->n_items > begin; it = it->before) {
        if (it->n_items <= end) {
            value *copy = &items[it->n_items - 1 - begin];
            TRY(json_parse(mem, it->by_text.text, copy, err));
            if (with_ids) {
                value_set(mem, *copy, "id", value_str_copy(mem, it->by_id.text));
            }
        }
    }
    *out = value_list_create(mem);
    for (size_t i = 0; i < end - begin; i++) {
        value_push(mem, *out, items[i]);
    }
    return ERROR_NONE;
}

static error_code find(response_store *store, stored_kind kind, str id, arena *mem, value *out,
                       error_info *err) {
    if (kind == STORED_ITEM) {
        const item *it = look_up(store, ITEMS_BY_ID, NULL, id);
        return it != NULL ? json_parse(mem, it->by_text.text, out, err) : ERROR_NONE;
    }
    record *r = look_up(store, RESPONSES_BY_ID, NULL, id);
    if (r == NULL) {
        return ERROR_NONE;
    }
    unlist(store, r);
    list_as_newest(store, r);
    const size_t n_items = r->last != NULL ? r->last->n_items : 0;
    const size_t n_input = n_items - r->n_output_items;
    if (kind != STORED_RESPONSE) {
        const bool is_input = kind == STORED_INPUT;
        return copy_items(r->last, 0, is_input ? n_input : n_items, is_input, mem, out, err);
    }
    value output = {0};
    TRY(copy_items(r->last, n_input, n_items, false, mem, &output, err));
    TRY(json_parse(mem, r->json, out, err));
    value_set(mem, *out, "output", output);
    return ERROR_NONE;
}

error_code response_store_find(response_store *store, stored_kind kind, str id, arena *mem,
                               value *out, error_info *err) {
    value found = {0};
    os_monitor_lock(store->monitor);
    const error_code code = find(store, kind, id, mem, &found, err);
    os_monitor_unlock(store->monitor);
    TRY(arena_failed(mem) ? error_memory(err) : code);
    *out = found;
    return ERROR_NONE;
}

response_stores *response_stores_create(size_t n_keys) {
    const size_t n_stores = size_max(n_keys, 1);
    response_stores *stores = mem_alloc(1, sizeof *stores + n_stores * sizeof(response_store));
    for (; stores != NULL && stores->n_stores < n_stores; stores->n_stores++) {
        stores->at[stores->n_stores].monitor = os_monitor_create();
        if (stores->at[stores->n_stores].monitor == NULL) {
            response_stores_destroy(stores);
            return NULL;
        }
    }
    return stores;
}

void response_stores_destroy(response_stores *stores) {
    for (size_t i = 0; stores != NULL && i < stores->n_stores; i++) {
        response_store *store = &stores->at[i];
        for (record *r = store->oldest, *next = NULL; r != NULL; r = next) {
            next = r->newer;
            discard(store, r);
        }
        mem_free(store->buckets);
        os_monitor_destroy(store->monitor);
    }
    mem_free(stores);
}

response_store *response_stores_at(response_stores *stores, size_t key) {
    ASSERT(key < stores->n_stores);
    return &stores->at[key];
}
