/* value.c: lists and dicts in an arena. */
#include "base/value.h"

#include <xxhash.h>

#include "base/json.h"

enum { FIRST_CAPACITY = 2, MAX_UNINDEXED_ENTRIES = 8 };

/* Slices share a store. Only a list that ends where the store is filled to may grow in place. */
typedef struct {
    size_t n_filled;
    size_t capacity_items;
    value items[];
} list_store;

struct value_list {
    list_store *store;
    size_t begin;
    size_t end;
};

typedef struct {
    value key;
    value item;
} dict_entry;

struct value_dict {
    dict_entry *entries;
    size_t n_entries;
    size_t capacity_entries; /* a power of two */
    uint32_t *buckets;       /* [2 * capacity_entries] of entry index + 1; NULL in a small dict */
};

value value_str_copy(arena *mem, str string) {
    const char *copy = arena_copy(mem, string.ptr, string.len);
    return copy != NULL ? value_str((str){copy, string.len}) : (value){0};
}

value value_list_create(arena *mem) {
    value_list *list = arena_alloc(mem, 1, sizeof *list);
    return list != NULL ? (value){.kind = VALUE_LIST, .list = list} : (value){0};
}

value value_dict_create(arena *mem) {
    value_dict *dict = arena_alloc(mem, 1, sizeof *dict);
    return dict != NULL ? (value){.kind = VALUE_DICT, .dict = dict} : (value){0};
}

static bool grow_list(arena *mem, value_list *list) {
    const size_t n_items = list->end - list->begin;
    const size_t capacity_items = size_max(2 * n_items, FIRST_CAPACITY);
    list_store *store = arena_alloc(mem, 1, sizeof *store + capacity_items * sizeof(value));
    if (store == NULL) {
        return false;
    }
    if (list->store != NULL) {
        memcpy(store->items, list->store->items + list->begin, n_items * sizeof(value));
    }
    store->n_filled = n_items;
    store->capacity_items = capacity_items;
    *list = (value_list){store, 0, n_items};
    return true;
}

void value_push(arena *mem, value list, value item) {
    if (list.kind != VALUE_LIST) {
        return;
    }
    value_list *l = list.list;
    const bool has_room =
        l->store != NULL && l->end == l->store->n_filled && l->end < l->store->capacity_items;
    if (has_room || grow_list(mem, l)) {
        l->store->items[l->end++] = item;
        l->store->n_filled = l->end;
    }
}

value value_list_slice(arena *mem, value list, size_t begin, size_t end) {
    if (list.kind != VALUE_LIST) {
        return (value){0};
    }
    ASSERT(begin <= end && end <= value_count(list));
    const value slice = value_list_create(mem);
    if (slice.kind == VALUE_LIST) {
        const value_list *whole = list.list;
        *slice.list = (value_list){whole->store, whole->begin + begin, whole->begin + end};
    }
    return slice;
}

bool value_list_is_tail(value tail, value list) {
    return tail.kind == VALUE_LIST && list.kind == VALUE_LIST &&
           tail.list->store == list.list->store && tail.list->end == list.list->end &&
           tail.list->begin >= list.list->begin;
}

/* A key's identity: a kind and bytes, which may point into the key. */
static str key_bytes(value *key) {
    if (key->kind == VALUE_BOOL) {
        *key = value_int(key->boolean);
    } else if (key->kind == VALUE_FLOAT && key->real > -0x1p63 && key->real < 0x1p63 &&
               key->real == (double)(int64_t)key->real) {
        *key = value_int((int64_t)key->real);
    }
    if (key->kind == VALUE_STRING || key->kind == VALUE_BIGINT) {
        return key->string;
    }
    return (str){(const char *)&key->integer, value_is_set(*key) ? sizeof key->integer : 0};
}

static bool same_key(value a, value b) {
    const str a_bytes = key_bytes(&a);
    const str b_bytes = key_bytes(&b);
    return a.kind == b.kind && str_equal(a_bytes, b_bytes);
}

/* The key's bucket, or the empty one where it belongs. The table's address seeds the hash, so that
 * a request cannot hold keys that were chosen to collide. */
static uint32_t *find_bucket(const value_dict *dict, value key) {
    const str bytes = key_bytes(&key);
    const size_t mask = 2 * dict->capacity_entries - 1;
    size_t i = XXH3_64bits_withSeed(bytes.ptr, bytes.len, (uintptr_t)dict->buckets) & mask;
    while (dict->buckets[i] != 0 && !same_key(dict->entries[dict->buckets[i] - 1].key, key)) {
        i = (i + 1) & mask;
    }
    return &dict->buckets[i];
}

size_t value_find_key(value dict, value key) {
    if (dict.kind != VALUE_DICT) {
        return SIZE_MAX;
    }
    if (dict.dict->buckets != NULL) {
        return (size_t)*find_bucket(dict.dict, key) - 1;
    }
    for (size_t i = 0; i < dict.dict->n_entries; i++) {
        if (same_key(dict.dict->entries[i].key, key)) {
            return i;
        }
    }
    return SIZE_MAX;
}

static bool grow_dict(arena *mem, value_dict *dict) {
    const size_t capacity = size_max(2 * dict->n_entries, FIRST_CAPACITY);
    const bool indexed = capacity > MAX_UNINDEXED_ENTRIES;
    dict_entry *entries =
        arena_alloc(mem, capacity < UINT32_MAX ? capacity : SIZE_MAX, sizeof *entries);
    uint32_t *buckets = indexed ? arena_alloc(mem, 2 * capacity, sizeof *buckets) : NULL;
    if (entries == NULL || (indexed && buckets == NULL)) {
        return false;
    }
    const value_dict old = *dict;
    *dict = (value_dict){entries, old.n_entries, capacity, buckets};
    for (size_t i = 0; i < old.n_entries; i++) {
        entries[i] = old.entries[i];
        if (indexed) {
            *find_bucket(dict, entries[i].key) = (uint32_t)i + 1;
        }
    }
    return true;
}

void value_set_key(arena *mem, value dict, value key, value item) {
    if (dict.kind != VALUE_DICT) {
        return;
    }
    value_dict *d = dict.dict;
    const size_t index = value_find_key(dict, key);
    if (index != SIZE_MAX) {
        d->entries[index].item = item;
    } else if (d->n_entries < d->capacity_entries || grow_dict(mem, d)) {
        d->entries[d->n_entries++] = (dict_entry){key, item};
        if (d->buckets != NULL) {
            *find_bucket(d, key) = (uint32_t)d->n_entries;
        }
    }
}

void value_set_str(arena *mem, value dict, str key, value item) {
    value_set_key(mem, dict, value_str(key), item);
}

void value_set(arena *mem, value dict, const char *key, value item) {
    value_set_key(mem, dict, value_text(key), item);
}

size_t value_count(value container) {
    if (container.kind == VALUE_LIST) {
        return container.list->end - container.list->begin;
    }
    return container.kind == VALUE_DICT ? container.dict->n_entries : 0;
}

value value_at(value container, size_t index) {
    if (index >= value_count(container)) {
        return (value){0};
    }
    if (container.kind == VALUE_LIST) {
        return container.list->store->items[container.list->begin + index];
    }
    return container.dict->entries[index].item;
}

value value_key_at(value dict, size_t index) {
    const bool exists = dict.kind == VALUE_DICT && index < dict.dict->n_entries;
    return exists ? dict.dict->entries[index].key : (value){0};
}

value value_get_str(value dict, str key) {
    return value_at(dict, value_find_key(dict, value_str(key)));
}

value value_get(value dict, const char *key) {
    return value_get_str(dict, str_from(key));
}

bool value_to_double(value v, double *out) {
    if (v.kind == VALUE_INT || v.kind == VALUE_FLOAT) {
        *out = v.kind == VALUE_INT ? (double)v.integer : v.real;
        return true;
    }
    return v.kind == VALUE_BIGINT && json_read_double(v.string, out);
}

bool value_is_text(value v, const char *text) {
    return v.kind == VALUE_STRING && str_is(v.string, text);
}

const char *value_kind_name(value v) {
    static const char *const names[] = {
        [VALUE_UNDEFINED] = "nothing",
        [VALUE_NULL] = "null",
        [VALUE_BOOL] = "a boolean",
        [VALUE_INT] = "an integer",
        [VALUE_BIGINT] = "an integer past 64 bits",
        [VALUE_FLOAT] = "a number",
        [VALUE_STRING] = "a string",
        [VALUE_LIST] = "an array",
        [VALUE_DICT] = "an object",
        [VALUE_OBJECT] = "a template object",
    };
    return names[v.kind];
}
