/* prompts.c: text, token ids and mixtures of both, to prompts. */
#include "server/api/prompts.h"

#include "engine/introspect.h"
#include "jinja/jinja.h"
#include "server/api/params.h"

enum { COUNTED_CONTEXTS = 2, MORE_COUNTED_TOKENS = 1 << 16 };

size_t prompts_enough_tokens(const call *c) {
    return COUNTED_CONTEXTS * ls_engine_describe(c->served->engine)->context_tokens +
           MORE_COUNTED_TOKENS;
}

error_code prompts_check_count(call *c, size_t n_tokens, error_info *err) {
    if (n_tokens <= prompts_enough_tokens(c)) {
        return ERROR_NONE;
    }
    error_info plain;
    const error_code code = call_refuse_length(c, n_tokens, &plain);
    return error_set(err, code, "%s; it may have many more, since counting stopped there",
                     plain.message);
}

error_code prompts_explain_limit(call *c, error_info *err) {
    const str body = c->request->body;
    if (body.len > JINJA_DEFAULT_LIMITS.string_bytes / 2) {
        const encode_options options = {.enough_tokens = prompts_enough_tokens(c)};
        token_list ids = {0};
        const error_code code =
            tokenizer_encode(engine_tokenizer(c->served->engine), body, &options, &ids, err);
        const size_t n_ids = ids.n_ids;
        token_list_free(&ids);
        TRY(code);
        TRY(prompts_check_count(c, n_ids, err));
    }
    return ERROR_LIMIT;
}

error_code prompts_keep(const call *c, error_code code, token_list *ids, job_prompt *out,
                        error_info *err) {
    *out = (job_prompt){0};
    if (code == ERROR_NONE && ids->n_ids > 0) {
        out->ids = arena_copy(c->mem, ids->ids, ids->n_ids * sizeof *ids->ids);
        out->n_ids = ids->n_ids;
        code = out->ids != NULL ? ERROR_NONE : error_memory(err);
    }
    token_list_free(ids);
    return code;
}

static error_code read_parts(const call *c, const char *name, value parts,
                             const encode_options *options, job_prompt *out, error_info *err) {
    const tokenizer *tok = engine_tokenizer(c->served->engine);
    const bool is_list = parts.kind == VALUE_LIST;
    encode_options part_options = options != NULL ? *options : (encode_options){0};
    token_list ids = {0};
    error_code code = ERROR_NONE;
    if (!is_list && parts.kind != VALUE_STRING) {
        code = error_set(err, ERROR_INPUT, "expected a string or an array, not %s",
                         value_kind_name(parts));
    }
    for (size_t i = 0; i < (is_list ? value_count(parts) : 1) && code == ERROR_NONE; i++) {
        code = params_append_tokens(tok, is_list ? value_at(parts, i) : parts,
                                    options != NULL ? &part_options : NULL, &ids, err);
        part_options.add_special = false;
    }
    code = prompts_keep(c, code, &ids, out, err);
    return code == ERROR_NONE ? code : error_wrap(err, code, "'%s'", name);
}

error_code prompts_read_tokens(const call *c, const char *name, const encode_options *options,
                               job_prompt *out, error_info *err) {
    const value parts = value_get(c->body, name);
    *out = (job_prompt){0};
    return value_is_set(parts) ? read_parts(c, name, parts, options, out, err) : ERROR_NONE;
}

/* An array with a token id in it is one prompt. Any other is a list of prompts. */
static bool is_list_of_prompts(value prompt) {
    if (prompt.kind != VALUE_LIST) {
        return false;
    }
    for (size_t i = 0; i < value_count(prompt); i++) {
        if (value_at(prompt, i).kind == VALUE_INT) {
            return false;
        }
    }
    return value_count(prompt) > 0;
}

error_code prompts_read_raw(call *c, job_spec *spec, error_info *err) {
    const value source = value_get(c->body, "prompt");
    if (!value_is_set(source)) {
        return error_set(err, ERROR_INPUT, "'prompt' is required");
    }
    const bool is_list = is_list_of_prompts(source);
    const size_t n_prompts = is_list ? value_count(source) : 1;
    job_prompt *prompts = arena_alloc(c->mem, n_prompts, sizeof *prompts);
    if (prompts == NULL) {
        return error_memory(err);
    }
    const encode_options options = {
        .add_special = true, .parse_special = true, .enough_tokens = prompts_enough_tokens(c)};
    for (size_t i = 0; i < n_prompts; i++) {
        const value parts = is_list ? value_at(source, i) : source;
        TRY(read_parts(c, "prompt", parts, &options, &prompts[i], err));
        TRY(prompts_check_count(c, prompts[i].n_ids, err));
        if (prompts[i].n_ids == 0) {
            return error_set(err, ERROR_INPUT, "'prompt' must not be empty");
        }
    }
    spec->prompts = prompts;
    spec->n_prompts = n_prompts;
    return ERROR_NONE;
}
