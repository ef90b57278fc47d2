/* prompt_images.c: matches a prompt's runs with the images that came with it. */
#include "engine/prompt_images.h"

#include <inttypes.h>

#include "base/mem.h"

static run_source find_source(const ledger_entry *rows, size_t n_rows, ls_image *const *images,
                              size_t n_images) {
    for (size_t i = 0; i < n_images; i++) {
        const ls_image_info *info = &images[i]->info;
        for (const ls_image_run *run = info->runs; run < info->runs + info->n_runs; run++) {
            if (run->n_rows == n_rows && memcmp(run->rows, rows, n_rows * sizeof *rows) == 0) {
                return (run_source){image_file_share(images[i]),
                                    (size_t)(run->rows - images[i]->rows)};
            }
        }
    }
    return (run_source){0};
}

static error_code check_encoder(const image_encoder *e, const ls_image *image, error_info *err) {
    uint8_t key[ENCODER_KEY_BYTES] = {0};
    TRY(e != NULL ? e->verbs->key(e, key, err) : ERROR_NONE);
    return e != NULL && memcmp(key, image->encoder_key, sizeof key) == 0
               ? ERROR_NONE
               : error_set(err, ERROR_INPUT, "an image was opened with another encoder");
}

error_code prompt_images_find(const image_encoder *e, const ledger *l, ls_image *const *images,
                              size_t n_images, bool may_lack, prompt_images *out, error_info *err) {
    const ledger_map map = ledger_map_of(l);
    if (map.n_runs == 0) {
        return ERROR_NONE;
    }
    out->sources = mem_alloc(map.n_runs, sizeof *out->sources);
    out->rows = mem_alloc(map.n_runs, sizeof *out->rows);
    TRY(out->sources != NULL && out->rows != NULL ? ERROR_NONE : error_memory(err));
    for (const ledger_run *run = map.runs; run < map.runs + map.n_runs; run++) {
        const ledger_entry *rows = ledger_entries(l) + run->range.begin;
        const run_source source =
            find_source(rows, ledger_range_count(run->range), images, n_images);
        out->sources[out->n_runs++] = source;
        if (source.image != NULL) {
            TRY(check_encoder(e, source.image, err));
        } else if (!may_lack) {
            return error_set(err, ERROR_INPUT,
                             "the prompt has token %" PRIu32 " at index %zu, which is not in the "
                             "vocabulary, and begins no whole run of the request's images",
                             rows[0], run->range.begin);
        }
    }
    return ERROR_NONE;
}

void prompt_images_drop(prompt_images *p, ledger_range runs) {
    for (size_t i = runs.begin; i < runs.end; i++) {
        ls_image_release(p->sources[i].image);
    }
    for (size_t i = runs.end; i < p->n_runs; i++) {
        p->sources[i - ledger_range_count(runs)] = p->sources[i];
    }
    p->n_runs -= ledger_range_count(runs);
}

void prompt_images_free(prompt_images *p) {
    prompt_images_drop(p, (ledger_range){0, p->n_runs});
    mem_free(p->sources);
    mem_free(p->rows);
    *p = (prompt_images){0};
}

size_t prompt_images_count(const prompt_images *p, const ledger *l, size_t n_entries) {
    const ledger_map map = ledger_map_of(l);
    size_t n_images = 0;
    for (size_t i = ledger_runs_before(map, n_entries); i-- > 0;) {
        const run_source source = p->sources[i];
        n_images +=
            source.image != NULL &&
            source.first_row + ledger_range_count(map.runs[i].range) == source.image->layout.n_rows;
    }
    return n_images;
}
