/* submit.c: ls_submit, and its check of images. Only a decoded image gets rows, so a cached one is
 * sound. */
#include <stdio.h>

#include "engine/engine.h"
#include "engine/image_verdicts.h"
#include "engine/introspect.h"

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
static error_code judge(prompt_check *p, size_t run, image_verdict *v, error_info *err) {
    image_verdicts *c = engine_parts_of(p->engine)->images.verdicts;
    const image_encoder *e = engine_parts_of(p->engine)->images.encoder;
    const ls_image *image = p->images.sources[run].image;
    *v = (image_verdict){.name = image_name_of(image, ledger_key_of(p->prompt).scope)};
    if (image_verdicts_recall(c, v)) {
        return ERROR_NONE;
    }
    encoder_input *input = NULL;
    if (!is_cached(p, run)) {
        const error_code code = e->verbs->decode(e, image->file, p->has_kept ? NULL : &input, err);
        if (image_file_status(code, err, NULL) == LS_ERROR_IMAGE) {
            snprintf(v->damage, sizeof v->damage, "%.*s", (int)sizeof v->damage - 1, err->message);
        } else {
            TRY(code);
        }
        p->has_kept = true;
    }
    image_verdicts_add(c, v, input);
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
        image_verdict v;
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

ls_status ls_submit(ls_engine *engine, const ls_request_options *options, ls_request **out,
                    ls_error *error) {
    const ls_status status = ls_images_check(engine, options, &(size_t){0}, error);
    return status == LS_OK ? engine_submit(engine, options, false, out, error) : status;
}
