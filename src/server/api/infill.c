/* infill.c: lays out a prompt as llama-server does:
 *
 *   [REPO myproject \n]  [FILE name \n text]...  [FILE filename \n]
 *   PREFIX input_prefix prompt  SUFFIX input_suffix  MIDDLE */
#include "server/api/infill.h"

#include "engine/introspect.h"
#include "server/api/info.h"
#include "server/api/prompts.h"
#include "server/fields.h"

typedef enum { FIM_PREFIX, FIM_SUFFIX, FIM_MIDDLE, FIM_REPO, FIM_FILE, FIM_COUNT } fim_role;

enum { FRAME_TOKENS = 4 /* BOS and the first three */, MAX_SPELLINGS = 7 };

static const struct {
    const char *key, *older_key;
    const char *spellings[MAX_SPELLINGS];
} markers[FIM_COUNT] = {
    {"tokenizer.ggml.fim_pre_token_id",
     "tokenizer.ggml.prefix_token_id",
     {"<|fim_prefix|>", "<fim_prefix>", "<fim-prefix>", "<｜fim▁begin｜>", "<PRE>", "▁<PRE>"}},
    {"tokenizer.ggml.fim_suf_token_id",
     "tokenizer.ggml.suffix_token_id",
     {"<|fim_suffix|>", "<fim_suffix>", "<fim-suffix>", "<｜fim▁hole｜>", "<SUF>", "▁<SUF>"}},
    {"tokenizer.ggml.fim_mid_token_id",
     "tokenizer.ggml.middle_token_id",
     {"<|fim_middle|>", "<fim_middle>", "<fim-middle>", "<｜fim▁end｜>", "<MID>", "▁<MID>"}},
    {"tokenizer.ggml.fim_rep_token_id",
     "",
     {"<|repo_name|>", "<|fim_repo|>", "<reponame>", "<fim-repo>", "<REPO>"}},
    {"tokenizer.ggml.fim_sep_token_id", "", {"<|file_sep|>"}},
};

typedef struct {
    const tokenizer *tok;
    arena *mem;
    ls_token markers[FIM_COUNT]; /* or TOKEN_NONE */
    token_list ids;
} layout;

static ls_token find_marker(const ls_engine *engine, fim_role role) {
    const tokenizer *tok = engine_tokenizer(engine);
    const char *keys[] = {markers[role].key, markers[role].older_key};
    for (size_t i = 0; i < COUNT_OF(keys); i++) {
        const value id = value_get(engine_metadata(engine), keys[i]);
        if (id.kind == VALUE_INT && (uint64_t)id.integer < tokenizer_vocab_size(tok)) {
            return (ls_token)id.integer;
        }
    }
    ls_token id = TOKEN_NONE;
    for (const char *const *at = markers[role].spellings; *at != NULL && id == TOKEN_NONE; at++) {
        id = tokenizer_find_special(tok, str_from(*at));
    }
    return id;
}

static error_code add_text(layout *l, str text, error_info *err) {
    return tokenizer_encode(l->tok, text, &(encode_options){0}, &l->ids, err);
}

static error_code add_heading(layout *l, fim_role role, str name, error_info *err) {
    if (l->markers[role] == TOKEN_NONE) {
        return ERROR_NONE;
    }
    const char *line = arena_printf(l->mem, "%.*s\n", STR_ARG(name));
    TRY(token_list_append(&l->ids, &l->markers[role], 1, err));
    return line != NULL ? add_text(l, str_from(line), err) : error_memory(err);
}

static error_code add_file(void *context, value file, error_info *err) {
    layout *l = context;
    str name = STR("tmp");
    str text = {0};
    TRY(field_text(file, "filename", &name, err));
    TRY(field_required_text(file, "text", &text, err));
    TRY(l->markers[FIM_FILE] != TOKEN_NONE ? add_heading(l, FIM_FILE, name, err)
                                           : add_text(l, STR("\n\n--- snippet ---\n\n"), err));
    return add_text(l, text, err);
}

static error_code add_files(layout *l, value body, error_info *err) {
    TRY(add_heading(l, FIM_REPO, STR("myproject"), err));
    TRY(field_each(body, "input_extra", add_file, l, err));
    return add_heading(l, FIM_FILE, STR("filename"), err);
}

static generation_prompt last_of(generation_prompt tokens, size_t n_most) {
    return tokens.n_ids > n_most
               ? (generation_prompt){.ids = tokens.ids + tokens.n_ids - n_most, .n_ids = n_most}
               : tokens;
}

typedef struct {
    generation_prompt files, prefix, typed, suffix;
} pieces;

/* Where they do not all fit, the text before the gap gets three quarters. */
static void fit(pieces *p, size_t room_tokens) {
    room_tokens -= size_min(room_tokens, FRAME_TOKENS + p->typed.n_ids);
    const size_t n_suffix =
        size_max(room_tokens / 4, room_tokens - size_min(room_tokens, p->prefix.n_ids));
    p->suffix.n_ids = size_min(p->suffix.n_ids, n_suffix);
    p->prefix = last_of(p->prefix, room_tokens - p->suffix.n_ids);
    p->files = last_of(p->files, room_tokens - p->suffix.n_ids - p->prefix.n_ids);
}

static bool note_cut(api_request *req, const char *what, generation_prompt given,
                     generation_prompt kept) {
    if (kept.n_ids < given.n_ids) {
        api_request_note_loss(req, what);
    }
    return kept.n_ids < given.n_ids;
}

static error_code join(layout *l, const pieces *p, error_info *err) {
    const ls_token bos = tokenizer_bos(l->tok);
    const generation_prompt order[] = {
        p->files,
        {.ids = &bos, .n_ids = bos != TOKEN_NONE && tokenizer_adds_bos(l->tok)},
        {.ids = &l->markers[FIM_PREFIX], .n_ids = 1},
        p->prefix,
        p->typed,
        {.ids = &l->markers[FIM_SUFFIX], .n_ids = 1},
        p->suffix,
        {.ids = &l->markers[FIM_MIDDLE], .n_ids = 1},
    };
    for (size_t i = 0; i < COUNT_OF(order); i++) {
        if (order[i].n_ids > 0) {
            TRY(token_list_append(&l->ids, order[i].ids, order[i].n_ids, err));
        }
    }
    return ERROR_NONE;
}

error_code infill_read_prompt(api_request *req, size_t max_reply_tokens, generation_prompt *out,
                              bool *is_cut, error_info *err) {
    layout l = {.tok = engine_tokenizer(req->served->engine), .mem = req->mem};
    for (fim_role role = 0; role < FIM_COUNT; role++) {
        l.markers[role] = find_marker(req->served->engine, role);
        if (role <= FIM_MIDDLE && l.markers[role] == TOKEN_NONE) {
            return error_set(err, ERROR_UNSUPPORTED,
                             "infill is not supported by this model: it has no token such as %s",
                             markers[role].spellings[0]);
        }
    }
    pieces p;
    const encode_options plain = {0};
    TRY(field_require(req->body, "input_prefix", err));
    TRY(field_require(req->body, "input_suffix", err));
    TRY(prompts_read_tokens(req, "input_prefix", &plain, &p.prefix, err));
    TRY(prompts_read_tokens(req, "input_suffix", &plain, &p.suffix, err));
    TRY(prompts_read_tokens(req, "prompt", &plain, &p.typed, err));
    TRY(prompts_keep(req, add_files(&l, req->body, err), &l.ids, &p.files, err));

    const size_t context_tokens = info_usable_context(req->served->engine);
    const pieces given = p;
    fit(&p, context_tokens - size_min(max_reply_tokens, context_tokens / 4));
    *is_cut = note_cut(req, "part of input_extra", given.files, p.files);
    *is_cut |= note_cut(req, "part of input_prefix", given.prefix, p.prefix);
    *is_cut |= note_cut(req, "part of input_suffix", given.suffix, p.suffix);
    return prompts_keep(req, join(&l, &p, err), &l.ids, out, err);
}
