/* model_digest.c: hashes rows as they pass, and whole tensors on demand. */
#include "format/model_digest.h"

#include "base/mem.h"
#include "format/digest_file.h"
#include "format/model_store.h"

enum {
    TASK_BYTES = 256 << 10, /* stays in cache between the read and the hash */
    WORD_ROWS = 64,
    /* Less is hashed in a few milliseconds. */
    MIN_REMEMBERED_BYTES = 16 << 20,
};

typedef struct {
    _Atomic uint64_t low, high;
} hash_sum;

struct tensor_digest {
    hash_sum sum;
    atomic_size_t n_rows;   /* in the sum */
    _Atomic uint64_t *seen; /* a bit for each row */
    atomic_bool is_mapped;
    atomic_bool is_table; /* it stays on disk, and counts as mapped */
    atomic_bool *has_lost_pages;
};

/* It lies in pages that child processes share, with the tensors' bits after it. */
struct model_digest {
    size_t n_bytes;
    const model_file *file;
    digest_file *remembered; /* or NULL */
    atomic_bool has_lost_pages;
    tensor_digest tensors[];
};

static size_t row_bytes_of(const tensor_info *tensor) {
    return weight_row_bytes(tensor->type, tensor->dims[0]);
}

static size_t word_count(const stored_tensor *t) {
    return size_div_up(tensor_row_count(&t->info), WORD_ROWS);
}

static bool is_hashed(const stored_tensor *t) {
    return t->digest->n_rows == tensor_row_count(&t->info);
}

/* An editor that maps a file can change a dirty page and leave no mark. Once the page is written
 * back, its next change gives the file a new stamp. A read-only file system may refuse. */
static void write_back(const model_file *file) {
    for (const model_source_file *s = file->sources; s != NULL; s = s->next) {
        error_info ignored;
        __attribute__((unused)) const error_code code = os_file_sync(s->file, &ignored);
    }
}

error_code model_digest_create(const model_file *file, model_digest **out, error_info *err) {
    write_back(file);
    size_t n_bytes = sizeof(model_digest) + file->n_tensors * sizeof(tensor_digest);
    for (size_t i = 0; i < file->n_tensors; i++) {
        n_bytes += word_count(&file->tensors[i]) * sizeof(uint64_t);
    }
    model_digest *d = os_pages_share(n_bytes);
    if (d == NULL) {
        return error_memory(err);
    }
    d->n_bytes = n_bytes;
    d->file = file;
    _Atomic uint64_t *words = (_Atomic uint64_t *)(d->tensors + file->n_tensors);
    for (size_t i = 0; i < file->n_tensors; i++) {
        d->tensors[i].seen = words;
        d->tensors[i].has_lost_pages = &d->has_lost_pages;
        file->tensors[i].digest = &d->tensors[i];
        words += word_count(&file->tensors[i]);
    }
    *out = d;
    return ERROR_NONE;
}

void model_digest_destroy(model_digest *d) {
    if (d != NULL) {
        for (size_t i = 0; i < d->file->n_tensors; i++) {
            d->file->tensors[i].digest = NULL;
        }
        digest_file_destroy(d->remembered);
        os_pages_release(d, d->n_bytes);
    }
}

const model_file *model_digest_file(const model_digest *d) {
    return d->file;
}

static void add_sum(hash_sum *total, tensor_hash part) {
    total->low ^= part.low;
    total->high ^= part.high;
}

void model_digest_add_rows(const stored_tensor *t, size_t begin, size_t end, const uint8_t *rows) {
    if (t->digest == NULL || is_hashed(t)) {
        return;
    }
    const size_t row_bytes = row_bytes_of(&t->info);
    tensor_hash sum = {0};
    size_t n_added = 0;
    for (size_t row = begin; row < end;) {
        const size_t n_rows = size_min(end - row, WORD_ROWS - row % WORD_ROWS);
        const uint64_t mask = UINT64_MAX >> (WORD_ROWS - n_rows) << row % WORD_ROWS;
        const uint64_t seen = atomic_fetch_or(&t->digest->seen[row / WORD_ROWS], mask);
        for (const size_t word_end = row + n_rows; row < word_end; row++) {
            if ((seen >> row % WORD_ROWS & 1) == 0) {
                row_hash_add(&sum, row, rows + (row - begin) * row_bytes, row_bytes);
                n_added++;
            }
        }
    }
    add_sum(&t->digest->sum, sum);
    t->digest->n_rows += n_added;
}

atomic_bool *model_digest_add_mapping(const stored_tensor *t) {
    if (t->digest == NULL) {
        return NULL;
    }
    t->digest->is_mapped = true;
    return t->digest->has_lost_pages;
}

void model_digest_add_table(const stored_tensor *t) {
    if (t->digest != NULL) {
        t->digest->is_mapped = t->digest->is_table = true;
    }
}

/* The tensor as the executor reads it. */
static stored_tensor as_used(const stored_tensor *t) {
    return t->digest->is_table ? model_store_as_stored(t) : *t;
}

typedef struct {
    const stored_tensor *t;
    const atomic_bool *stops;
    size_t row_bytes, task_rows;
    uint8_t *buffers; /* [n_threads][task_rows][row_bytes] */
    hash_sum sum;
    atomic_int code; /* the first failure's, whose thread then writes `err` */
    error_info *err;
} hash_job;

static void hash_task(void *context, size_t task, size_t thread) {
    hash_job *job = context;
    int none = ERROR_NONE;
    if (job->code != none) {
        return;
    }
    const size_t begin = task * job->task_rows;
    const size_t end = size_min(begin + job->task_rows, tensor_row_count(&job->t->info));
    uint8_t *rows = job->buffers + thread * job->task_rows * job->row_bytes;
    error_info err;
    const error_code code = *job->stops ? error_set(&err, ERROR_INTERNAL, "the engine is closing")
                                        : model_store_read_rows(job->t, begin, end, rows, &err);
    if (code == ERROR_NONE) {
        tensor_hash sum = {0};
        for (size_t row = begin; row < end; row++, rows += job->row_bytes) {
            row_hash_add(&sum, row, rows, job->row_bytes);
        }
        add_sum(&job->sum, sum);
    } else if (atomic_compare_exchange_strong(&job->code, &none, (int)code)) {
        *job->err = err;
    }
}

/* Threads start at the first tensor that has work for them. */
typedef struct {
    digest_work work;
    pool *workers; /* or NULL */
} hasher;

static error_code hash_tensor(hasher *h, const stored_tensor *shown, tensor_hash *out,
                              error_info *err) {
    const stored_tensor used = as_used(shown);
    const stored_tensor *t = &used;
    hash_job job = {t, h->work.stops, row_bytes_of(&t->info), .err = err};
    job.task_rows = size_div_up(TASK_BYTES, job.row_bytes);
    const size_t n_tasks = size_div_up(tensor_row_count(&t->info), job.task_rows);
    if (n_tasks > 1 && h->workers == NULL) {
        TRY(pool_create(h->work.n_threads, &h->workers, err));
    }
    job.buffers = mem_resize(NULL, h->work.n_threads * job.task_rows, job.row_bytes);
    if (job.buffers == NULL) {
        return error_memory(err);
    }
    if (n_tasks > 1) {
        pool_run(h->workers, n_tasks, hash_task, &job);
    } else {
        hash_task(&job, 0, 0);
    }
    mem_free(job.buffers);
    *out = (tensor_hash){job.sum.low, job.sum.high};
    return (error_code)job.code;
}

static void set_digest(const stored_tensor *t, tensor_hash hash) {
    t->digest->sum.low = hash.low;
    t->digest->sum.high = hash.high;
    t->digest->n_rows = tensor_row_count(&t->info);
}

digest_progress model_digest_progress(const model_digest *d) {
    digest_progress progress = {0};
    for (size_t i = 0; i < d->file->n_tensors; i++) {
        const stored_tensor t = as_used(&d->file->tensors[i]);
        const uint64_t n_bytes = tensor_row_count(&t.info) * row_bytes_of(&t.info);
        *(is_hashed(&t) ? &progress.hashed_bytes : &progress.unhashed_bytes) += n_bytes;
        progress.unhashed_table_bytes += t.digest->is_table && !is_hashed(&t) ? n_bytes : 0;
    }
    return progress;
}

error_code model_digest_recall(model_digest *d, const char *folder, error_info *err) {
    if (folder == NULL || model_digest_progress(d).unhashed_bytes < MIN_REMEMBERED_BYTES) {
        return ERROR_NONE;
    }
    TRY(digest_file_open(d->file, folder, &d->remembered, err));
    const atomic_bool never = false;
    hasher h = {.work = {1, &never}};
    error_code code = ERROR_NONE;
    for (size_t i = 0; i < d->file->n_tensors && code == ERROR_NONE; i++) {
        const stored_tensor *t = &d->file->tensors[i];
        const stored_tensor used = as_used(t);
        tensor_hash hash;
        if (!is_hashed(t) && digest_file_find(d->remembered, i, &used, &hash)) {
            if (hash.low == 0 && hash.high == 0) {
                code = hash_tensor(&h, t, &hash, err);
            }
            set_digest(t, hash);
        }
    }
    pool_destroy(h.workers);
    return code;
}

error_code model_digest_finish(model_digest *d, digest_work work, error_info *err) {
    hasher h = {.work = work};
    error_code code = ERROR_NONE;
    for (size_t i = 0; i < d->file->n_tensors && code == ERROR_NONE; i++) {
        const stored_tensor *t = &d->file->tensors[i];
        if (is_hashed(t)) {
            continue;
        }
        const uint64_t begun_ns = os_unix_ns();
        tensor_hash hash;
        code = hash_tensor(&h, t, &hash, err);
        if (code == ERROR_NONE) {
            set_digest(t, hash);
        }
        if (d->remembered != NULL && (code == ERROR_NONE || code == ERROR_INPUT)) {
            /* Zero marks a tensor that holds NaN, so that the next start reads it first. */
            const stored_tensor used = as_used(t);
            digest_file_add(d->remembered, i, &used, code == ERROR_NONE ? hash : (tensor_hash){0},
                            begun_ns);
        }
    }
    pool_destroy(h.workers);
    if (d->remembered != NULL) {
        digest_file_write(d->remembered);
    }
    return code;
}

error_code model_digest_verify(const model_digest *d, bool wants_all, digest_work work,
                               error_info *err) {
    write_back(d->file);
    hasher h = {.work = work};
    error_code code = ERROR_NONE;
    for (size_t i = 0; i < d->file->n_tensors && code == ERROR_NONE; i++) {
        const stored_tensor *t = &d->file->tensors[i];
        const tensor_hash loaded = model_digest_of(d, i);
        tensor_hash found = loaded;
        if (wants_all || t->digest->is_mapped) {
            code = hash_tensor(&h, t, &found, err);
        }
        if (code == ERROR_NONE && (found.low != loaded.low || found.high != loaded.high)) {
            code = error_set(err, ERROR_INPUT, "tensor %s is not what was loaded", t->info.name);
        }
    }
    pool_destroy(h.workers);
    return code;
}

tensor_hash model_digest_of(const model_digest *d, size_t tensor_index) {
    ASSERT(is_hashed(&d->file->tensors[tensor_index]));
    const hash_sum *sum = &d->tensors[tensor_index].sum;
    return (tensor_hash){sum->low, sum->high};
}

bool model_digest_maps_from(const model_digest *d, const model_source_file *source) {
    for (size_t i = 0; i < d->file->n_tensors; i++) {
        size_t n_shards = 0;
        const stored_tensor *shards = model_store_shards(&d->file->tensors[i], &n_shards);
        for (size_t s = 0; d->tensors[i].is_mapped && s < n_shards; s++) {
            if (shards[s].source == source->file) {
                return true;
            }
        }
    }
    return false;
}

bool model_digest_has_lost_pages(const model_digest *d) {
    return d->has_lost_pages;
}
