/* image_checks.c: ls_images_check. Only a decoded image gets rows, so a cached one is sound. */
#include "engine/image_checks.h"

#include <stdio.h>

#include "base/mem.h"
#include "base/os.h"
#include "engine/engine.h"
#include "engine/introspect.h"

enum { MAX_VERDICTS = 1024 };

typedef struct {
    image_name name;
    char damage[168]; /* empty if it is sound */
} verdict;

struct image_checks {
    const image_encoder *encoder;
    os_monitor *monitor; /* guards the rest */
    image_name kept_name;
    encoder_input *kept; /* or NULL */
    size_t n_added;
    verdict verdicts[MAX_VERDICTS]; /* a ring */
};

image_checks *image_checks_create(const image_encoder *e) {
    image_checks *c = mem_alloc(1, sizeof *c);
    if (c == NULL || (c->monitor = os_monitor_create()) == NULL) {
        mem_free(c);
        return NULL;
    }
    c->encoder = e;
    return c;
}

void image_checks_destroy(image_checks *c) {
    if (c != NULL) {
        c->encoder->verbs->discard(c->encoder, c->kept);
        os_monitor_destroy(c->monitor);
        mem_free(c);
    }
}

encoder_input *image_checks_take_input(image_checks *c, image_name name) {
    os_monitor_lock(c->monitor);
    encoder_input *input = image_name_equal(c->kept_name, name) ? c->kept : NULL;
    c->kept = input != NULL ? NULL : c->kept;
    os_monitor_unlock(c->monitor);
    return input;
}

/* Fills in the verdict of that name, if there is one. */
static bool recall(image_checks *c, verdict *v) {
    bool is_known = false;
    os_monitor_lock(c->monitor);
    for (size_t i = size_min(c->n_added, MAX_VERDICTS); !is_known && i-- > 0;) {
        is_known = image_name_equal(c->verdicts[i].name, v->name);
        if (is_known) {
            *v = c->verdicts[i];
        }
    }
    os_monitor_unlock(c->monitor);
    return is_known;
}

/* Takes over `input`, which may be NULL. */
static void remember(image_checks *c, const verdict *v, encoder_input *input) {
    os_monitor_lock(c->monitor);
    c->verdicts[c->n_added++ % MAX_VERDICTS] = *v;
    encoder_input *replaced = input != NULL ? c->kept : NULL;
    if (input != NULL) {
        c->kept = input;
        c->kept_name = v->name;
    }
    os_monitor_unlock(c->monitor);
    c->encoder->verbs->discard(c->encoder, replaced);
}

typedef struct {
    ls_engine *engine;
    ledger *prompt;
    prompt_images images;
    size_t n_cached; /* SIZE_MAX until the engine has been asked */
    bool has_kept;
} prompt_check;

static void count_cached(scheduler *s, void *context) {
    prompt_check *p = context;
    const ledger_key key = ledger_key_of(p->prompt);
    const size_t n_entries = ledger_count(p->prompt);
    p->n_cached =
        size_max(prefix_tree_match(s->tree, key, n_entries).n_shared,
                 s->tiers != NULL ? tiers_find_parting(s->tiers, key, n_entries).n_shared : 0);
}

static bool is_cached(prompt_check *p, size_t run) {
    if (p->n_cached == SIZE_MAX && !engine_is_empty(p->engine)) {
        engine_run(p->engine, count_cached, p);
    }
    return p->n_cached != SIZE_MAX && ledger_map_of(p->prompt).runs[run].range.end <= p->n_cached;
}

/* An error is not the image's fault. */
static error_code judge(prompt_check *p, size_t run, verdict *v, error_info *err) {
    image_checks *c = engine_parts_of(p->engine)->images.checks;
    const ls_image *image = p->images.sources[run].image;
    *v = (verdict){.name = image_name_of(image, ledger_key_of(p->prompt).scope)};
    if (recall(c, v)) {
        return ERROR_NONE;
    }
    encoder_input *input = NULL;
    if (!is_cached(p, run)) {
        const error_code code =
            c->encoder->verbs->decode(c->encoder, image->file, p->has_kept ? NULL : &input, err);
        if (image_file_status(code, err, NULL) == LS_ERROR_IMAGE) {
            snprintf(v->damage, sizeof v->damage, "%.*s", (int)sizeof v->damage - 1, err->message);
        } else {
            TRY(code);
        }
        p->has_kept = true;
    }
    remember(c, v, input);
    return ERROR_NONE;
}

/* Leaves `*damaged` as it is if all are sound. */
static error_code check_all(prompt_check *p, const ls_request_options *o, size_t *damaged,
                            error_info *err) {
    TRY(ledger_create(o->prompt, o->n_prompt, o->n_prompt, &p->prompt, err));
    ledger_set_scope(p->prompt, o->scope);
    TRY(prompt_images_find(engine_parts_of(p->engine)->images.encoder, p->prompt, o->images,
                           o->n_images, false, &p->images, err));
    for (size_t run = 0; run < p->images.n_runs; run++) {
        verdict v;
        TRY(judge(p, run, &v, err));
        if (v.damage[0] != '\0') {
            for (*damaged = 0; o->images[*damaged] != p->images.sources[run].image;) {
                ++*damaged;
            }
            return error_set(err, ERROR_INPUT, "%s", v.damage);
        }
    }
    return ERROR_NONE;
}

ls_status ls_images_check(ls_engine *engine, const ls_request_options *options, size_t *damaged,
                          ls_error *error) {
    if (options->n_images == 0) {
        return LS_OK;
    }
    prompt_check p = {engine, .n_cached = SIZE_MAX};
    size_t index = SIZE_MAX;
    error_info err;
    const error_code code = check_all(&p, options, &index, &err);
    prompt_images_free(&p.images);
    ledger_destroy(p.prompt);
    if (index == SIZE_MAX) {
        return engine_status(code, &err, error);
    }
    *damaged = index;
    return image_file_status(code, &err, error);
}
