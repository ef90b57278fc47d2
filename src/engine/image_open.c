/* image_open.c: opens an image without decoding it, and puts it into a prompt. */
#include "base/digest.h"
#include "base/mem.h"
#include "engine/engine.h"
#include "engine/image_file.h"

static ls_text text_of(const char *marker) {
    return (ls_text){marker, strlen(marker)};
}

static void write_runs(ls_image *image, bool has_grid_positions) {
    digest d = digest_start(DIGEST_SHA256);
    uint8_t sum[DIGEST_MAX_BYTES];
    digest_add(&d, (str){(const char *)image->encoder_key, sizeof image->encoder_key});
    digest_add(&d, image->file);
    digest_finish(d, sum);
    memcpy(image->key, sum, sizeof image->key);

    for (size_t i = 0, first = 0; i < image->layout.n_runs; first += image->runs[i++].n_rows) {
        const image_run *run = &image->layout.runs[i];
        const size_t n_rows = run->grid_height * run->grid_width;
        ledger_write_run(image->key, first, n_rows, has_grid_positions ? run->grid_width : 0,
                         image->rows + first);
        image->runs[i] = (ls_image_run){text_of(run->before), image->rows + first, n_rows};
    }
    image->info.runs = image->runs;
    image->info.n_runs = image->layout.n_runs;
    image->info.after = text_of(image->layout.after);
}

/* Text that is waiting for the next rows, or the end. */
typedef struct {
    const tokenizer *tok;
    bool adds_special;
    strbuf text;
    token_list tokens;
} prompt_writer;

static error_code end_stretch(prompt_writer *w, error_info *err) {
    const encode_options options = {.add_special = w->adds_special, .parse_special = true};
    TRY(w->text.failed ? error_memory(err)
                       : tokenizer_encode(w->tok, strbuf_str(&w->text), &options, &w->tokens, err));
    strbuf_truncate(&w->text, 0);
    w->adds_special = false;
    return ERROR_NONE;
}

static void add_text(prompt_writer *w, ls_text text) {
    strbuf_add(&w->text, (str){text.bytes, text.n_bytes});
}

static error_code add_image(prompt_writer *w, const ls_image_info *info, error_info *err) {
    for (const ls_image_run *run = info->runs; run < info->runs + info->n_runs; run++) {
        add_text(w, run->before);
        TRY(end_stretch(w, err));
        TRY(token_list_append(&w->tokens, run->rows, run->n_rows, err));
    }
    add_text(w, info->after);
    return ERROR_NONE;
}

/* After a failure there are no tokens to free. */
static error_code write_parts(prompt_writer *w, const ls_prompt_part *parts, size_t n_parts,
                              error_info *err) {
    error_code code = ERROR_NONE;
    for (size_t i = 0; code == ERROR_NONE && i < n_parts; i++) {
        add_text(w, parts[i].text);
        code = parts[i].image != NULL ? add_image(w, &parts[i].image->info, err) : ERROR_NONE;
    }
    code = code == ERROR_NONE ? end_stretch(w, err) : code;
    strbuf_free(&w->text);
    if (code != ERROR_NONE) {
        token_list_free(&w->tokens);
    }
    return code;
}

ls_status ls_tokenize_parts(const ls_engine *engine, const ls_prompt_part *parts, size_t n_parts,
                            ls_token **tokens, size_t *n_tokens, ls_error *error) {
    prompt_writer w = {engine_parts_of(engine)->tok, .adds_special = true};
    error_info err;
    const error_code code = write_parts(&w, parts, n_parts, &err);
    if (code == ERROR_NONE) {
        *tokens = w.tokens.ids;
        *n_tokens = w.tokens.n_ids;
    }
    return engine_status(code, &err, error);
}

static error_code fill(ls_image *image, const engine_parts *parts, error_info *err) {
    TRY(parts->images.encoder->verbs->key(parts->images.encoder, image->encoder_key, err));
    write_runs(image, parts->images.encoder->has_grid_positions);
    prompt_writer w = {.tok = parts->tok};
    TRY(write_parts(&w, &(ls_prompt_part){.image = image}, 1, err));
    image->info.n_tokens = w.tokens.n_ids;
    token_list_free(&w.tokens);
    return ERROR_NONE;
}

static error_code create(const engine_parts *parts, str file, const ls_image_info *size,
                         const image_layout *layout, ls_image **out, error_info *err) {
    ls_image *image =
        mem_resize(NULL, 1, sizeof *image + layout->n_rows * sizeof *image->rows + file.len);
    if (image == NULL) {
        return error_memory(err);
    }
    atomic_init(&image->n_owners, 1);
    image->info = *size;
    image->layout = *layout;
    image->file = (str){memcpy(image->rows + layout->n_rows, file.ptr, file.len), file.len};
    const error_code code = fill(image, parts, err);
    if (code != ERROR_NONE) {
        mem_free(image);
        return code;
    }
    *out = image;
    return ERROR_NONE;
}

ls_status ls_image_open(const ls_engine *engine, const void *bytes, size_t n_bytes, ls_image **out,
                        ls_error *error) {
    const engine_parts *parts = engine_parts_of(engine);
    const str file = {bytes, n_bytes};
    ls_image_info size;
    image_layout layout;
    error_info err;
    const error_code code =
        parts->images.encoder != NULL
            ? parts->images.encoder->verbs->probe(parts->images.encoder, file, &size, &layout, &err)
            : error_set(&err, ERROR_UNSUPPORTED, "the model has no image encoder");
    return code != ERROR_NONE
               ? image_file_status(code, &err, error)
               : engine_status(create(parts, file, &size, &layout, out, &err), &err, error);
}
