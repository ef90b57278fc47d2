/* image_rows.c: the list of encoded images, the one that is being encoded, and the one that a
 * thread is decoding. */
#include "engine/image_rows.h"

#include "base/mem.h"
#include "base/os.h"
#include "engine/image_verdicts.h"

typedef struct encoded encoded;

struct encoded {
    encoded *next;
    image_name name;
    uint64_t used_at; /* the supply that last gave it to a request */
    size_t needed_in; /* runs, by a request that lacks an earlier image; SIZE_MAX if by none */
    size_t n_bytes;
    float rows[];
};

/* Between the start of its thread and `is_done`, only that thread touches the last three. */
typedef struct {
    const image_rows_options *options;
    ls_image *image; /* NULL if there is none */
    image_name name;
    os_thread *thread;
    atomic_bool is_done;
    encoder_input *input;
    error_code code;
    error_info err;
} decoding;

struct image_rows {
    const image_rows_options *options;
    encoded *finished;
    encoded *unfinished;  /* or NULL */
    encoder_input *input; /* of that one */
    size_t n_bytes;       /* of both kinds */
    uint64_t n_supplies;
    decoding next;
};

image_rows *image_rows_create(const image_rows_options *options) {
    image_rows *store = mem_alloc(1, sizeof *store);
    if (store != NULL) {
        store->options = store->next.options = options;
    }
    return store;
}

static void discard(const image_rows *store, encoder_input *input) {
    if (input != NULL) {
        store->options->encoder->verbs->discard(store->options->encoder, input);
    }
}

static void drop(image_rows *store, encoded **link) {
    encoded *dropped = *link;
    *link = dropped->next;
    store->n_bytes -= dropped->n_bytes;
    mem_free(dropped);
}

static void drop_unfinished(image_rows *store) {
    if (store->unfinished != NULL) {
        drop(store, &store->unfinished);
    }
    discard(store, store->input);
    store->input = NULL;
}

/* Waits for it, and hands over its input, which may be NULL. */
static encoder_input *end_decoding(decoding *d) {
    os_thread_join(d->thread);
    ls_image_release(d->image);
    encoder_input *input = d->input;
    d->thread = NULL;
    d->image = NULL;
    d->input = NULL;
    return input;
}

void image_rows_destroy(image_rows *store) {
    if (store != NULL) {
        discard(store, end_decoding(&store->next));
        drop_unfinished(store);
        while (store->finished != NULL) {
            drop(store, &store->finished);
        }
        mem_free(store);
    }
}

void image_rows_forget(image_rows *store, ledger_scope scope) {
    if (store->unfinished != NULL && store->unfinished->name.scope == scope) {
        drop_unfinished(store);
    }
    for (encoded **link = &store->finished; *link != NULL;) {
        if ((*link)->name.scope == scope) {
            drop(store, link);
        } else {
            link = &(*link)->next;
        }
    }
}

/* Supplying */

static encoded *find(const image_rows *store, const ls_request *r, size_t run) {
    const ls_image *image = r->images.sources[run].image;
    encoded *e = image != NULL ? store->finished : NULL;
    while (e != NULL && !image_name_equal(e->name, image_name_of(image, r->scope))) {
        e = e->next;
    }
    return e;
}

static void supply(const image_rows *store, ls_request *r) {
    const ledger_map map = ledger_map_of(r->ledger);
    size_t run = ledger_runs_before(map, request_computed_count(r));
    for (encoded *e = NULL; run < map.n_runs && (e = find(store, r, run)) != NULL; run++) {
        e->used_at = store->n_supplies;
        r->images.rows[run] =
            e->rows + r->images.sources[run].first_row * store->options->encoder->row_width;
    }
    request_set_supplied(r, run);
    for (size_t later = run + 1; later < map.n_runs; later++) {
        encoded *e = find(store, r, later);
        if (e != NULL) {
            e->needed_in = size_min(e->needed_in, later - run);
        }
    }
}

void image_rows_supply(image_rows *store, const request_list *requests) {
    store->n_supplies++;
    for (encoded *e = store->finished; e != NULL; e = e->next) {
        e->needed_in = SIZE_MAX;
    }
    for (ls_request *r = requests->first; r != NULL; r = r->next) {
        if (r->sequence != NULL) {
            supply(store, r);
        }
    }
}

/* Encoding */

static bool lacks_rows(const ls_request *r) {
    return r->sequence != NULL && r->n_supplied_runs < r->images.n_runs;
}

/* Or NULL. */
static ls_image *wanted_by(const ls_request *r) {
    return lacks_rows(r) ? r->images.sources[r->n_supplied_runs].image : NULL;
}

static bool wants(const ls_request *r, image_name name) {
    return wanted_by(r) != NULL && image_name_equal(image_name_of(wanted_by(r), r->scope), name);
}

static bool is_under_way(const image_rows *store, const ls_request *r) {
    return store->unfinished != NULL ? wants(r, store->unfinished->name)
                                     : store->next.image != NULL && wants(r, store->next.name);
}

/* Requests take turns, an image each. NULL if none wants any. */
static ls_request *choose(const image_rows *store, const request_list *requests) {
    ls_request *chosen = NULL;
    for (ls_request *r = requests->first; r != NULL; r = r->next) {
        if (is_under_way(store, r)) {
            return r;
        }
        if (wanted_by(r) != NULL && (chosen == NULL || r->image_turn < chosen->image_turn)) {
            chosen = r;
        }
    }
    return chosen;
}

/* A history is computed from its start, so by age alone each image would push out the next. */
static bool goes_before(const encoded *e, const encoded *other) {
    return e->needed_in != other->needed_in ? e->needed_in > other->needed_in
                                            : e->used_at <= other->used_at;
}

/* False if it is better to wait until requests have computed the rows that they have. */
static bool make_room(image_rows *store, const ls_request *r, size_t n_bytes) {
    const bool has_rows = r->n_supplied_runs >
                          ledger_runs_before(ledger_map_of(r->ledger), request_computed_count(r));
    while (store->n_bytes + n_bytes > store->options->encoder->rows_bytes) {
        encoded **victim = NULL;
        for (encoded **link = &store->finished; *link != NULL; link = &(*link)->next) {
            const bool is_free = (*link)->used_at != store->n_supplies;
            victim = is_free && (victim == NULL || goes_before(*link, *victim)) ? link : victim;
        }
        if (victim == NULL || (has_rows && (*victim)->needed_in != SIZE_MAX)) {
            return false;
        }
        drop(store, victim);
    }
    return true;
}

static void decode(void *context) {
    decoding *d = context;
    const image_rows_options *options = d->options;
    d->code = options->encoder->verbs->decode(options->encoder, d->image->file, &d->input, &d->err);
    atomic_store(&d->is_done, true);
    if (options->wake != NULL) {
        options->wake(options->context);
    }
}

static void start_decoding(image_rows *store, ls_image *image, image_name name) {
    decoding *d = &store->next;
    d->image = image_file_share(image);
    d->name = name;
    d->code = ERROR_NONE;
    d->input = image_verdicts_take_input(store->options->verdicts, name);
    atomic_store(&d->is_done, d->input != NULL);
    if (d->input == NULL && store->options->wake == NULL) {
        decode(d);
    } else if (d->input == NULL) {
        error_info err;
        const error_code code = os_thread_start(decode, d, &d->thread, &err);
        if (code != ERROR_NONE) {
            d->code = code;
            d->err = err;
            atomic_store(&d->is_done, true);
        }
    }
}

/* There is none unfinished afterwards if it must wait, for room or for the decoder. */
static error_code begin(image_rows *store, const ls_request *r, error_info *err) {
    image_encoder *e = store->options->encoder;
    decoding *d = &store->next;
    const size_t n_bytes = wanted_by(r)->layout.n_rows * e->row_width * sizeof(float);
    drop_unfinished(store);
    if (d->image != NULL && atomic_load(&d->is_done) && !wants(r, d->name)) {
        discard(store, end_decoding(d));
    }
    if (d->image == NULL) {
        start_decoding(store, wanted_by(r), image_name_of(wanted_by(r), r->scope));
    }
    if (!atomic_load(&d->is_done) || !wants(r, d->name) || !make_room(store, r, n_bytes)) {
        return ERROR_NONE;
    }
    store->input = end_decoding(d);
    *err = d->err;
    TRY(d->code);
    store->unfinished = mem_resize(NULL, 1, sizeof *store->unfinished + n_bytes);
    TRY(store->unfinished != NULL ? ERROR_NONE : error_memory(err));
    *store->unfinished = (encoded){.name = d->name, .n_bytes = n_bytes};
    store->n_bytes += n_bytes;
    e->verbs->begin(e, store->input, store->unfinished->rows);
    return ERROR_NONE;
}

static void finish(image_rows *store, ls_request *r) {
    encoded *e = store->unfinished;
    store->unfinished = NULL;
    drop_unfinished(store);
    e->next = store->finished;
    e->used_at = r->image_turn = store->n_supplies;
    store->finished = e;
    r->usage.n_images_encoded++;
}

/* A conversation from a slot's file is computed up to its first image that is not cached. */
static bool end_at_lost_image(const request_list *requests) {
    for (ls_request *r = requests->first; r != NULL; r = r->next) {
        if (lacks_rows(r) && wanted_by(r) == NULL && request_awaits_image(r)) {
            r->finish = LS_FINISH_LENGTH;
            return true;
        }
    }
    return false;
}

bool image_rows_advance(image_rows *store, const request_list *requests, uint64_t now_ns) {
    if (end_at_lost_image(requests)) {
        return true;
    }
    ls_request *r = choose(store, requests);
    if (r == NULL) {
        return false;
    }
    image_encoder *e = store->options->encoder;
    encoding_progress progress = {0};
    error_info err;
    const bool has_begun = store->unfinished != NULL && is_under_way(store, r);
    error_code code = has_begun ? ERROR_NONE : begin(store, r, &err);
    if (code == ERROR_NONE && store->unfinished == NULL) {
        return false;
    }
    code = code == ERROR_NONE ? e->verbs->advance(e, &progress, &err) : code;
    if (code != ERROR_NONE) {
        drop_unfinished(store);
        request_fail(r, error_wrap(&err, code, "cannot encode an image"), &err);
        return true;
    }
    const image_name name = store->unfinished->name;
    if (progress.is_done) {
        finish(store, r);
    }
    for (ls_request *other = requests->first; other != NULL; other = other->next) {
        if (wants(other, name)) {
            request_report_encoding(other, progress.is_done ? 0 : (float)progress.share, now_ns);
        }
    }
    return true;
}
