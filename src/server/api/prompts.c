/* prompts.c: text, token ids and mixtures of both, to prompts. */
#include "server/api/prompts.h"

#include "engine/introspect.h"
#include "jinja/jinja.h"
#include "server/api/media_prompt.h"
#include "server/api/params.h"
#include "server/fields.h"

enum { COUNTED_CONTEXTS = 2, MORE_COUNTED_TOKENS = 1 << 16 };

size_t prompts_enough_tokens(const api_request *req) {
    return COUNTED_CONTEXTS * req->served->defaults.context_tokens + MORE_COUNTED_TOKENS;
}

error_code prompts_check_count(api_request *req, size_t n_tokens, error_info *err) {
    if (n_tokens <= prompts_enough_tokens(req)) {
        return ERROR_NONE;
    }
    error_info plain;
    const error_code code = api_request_refuse_length(req, n_tokens, &plain);
    return error_set(err, code, "%s; it may have many more, since counting stopped there",
                     plain.message);
}

error_code prompts_explain_limit(api_request *req, error_info *err) {
    const str body = req->http->body;
    if (body.len > JINJA_DEFAULT_LIMITS.string_bytes / 2) {
        const encode_options options = {.enough_tokens = prompts_enough_tokens(req)};
        token_list ids = {0};
        const error_code code =
            tokenizer_encode(engine_tokenizer(req->served->engine), body, &options, &ids, err);
        const size_t n_ids = ids.n_ids;
        token_list_free(&ids);
        TRY(code);
        TRY(prompts_check_count(req, n_ids, err));
    }
    return ERROR_LIMIT;
}

error_code prompts_keep(const api_request *req, error_code code, token_list *ids,
                        generation_prompt *out, error_info *err) {
    *out = (generation_prompt){0};
    if (code == ERROR_NONE && ids->n_ids > 0) {
        out->ids = arena_copy(req->mem, ids->ids, ids->n_ids * sizeof *ids->ids);
        out->n_ids = ids->n_ids;
        code = out->ids != NULL ? ERROR_NONE : error_memory(err);
    }
    token_list_free(ids);
    return code;
}

static error_code read_parts(const api_request *req, const char *name, value parts,
                             const encode_options *options, generation_prompt *out,
                             error_info *err) {
    const tokenizer *tok = engine_tokenizer(req->served->engine);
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
    code = prompts_keep(req, code, &ids, out, err);
    return code == ERROR_NONE ? code : error_wrap(err, code, "'%s'", name);
}

error_code prompts_read_tokens(const api_request *req, const char *name,
                               const encode_options *options, generation_prompt *out,
                               error_info *err) {
    const value parts = value_get(req->body, name);
    *out = (generation_prompt){0};
    return value_is_set(parts) ? read_parts(req, name, parts, options, out, err) : ERROR_NONE;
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

/* It may be in llama-server's wrapper, with images. */
static error_code read_prompt(api_request *req, value prompt, generation_prompt *out,
                              error_info *err) {
    value files = {0};
    TRY(field_list(prompt, "multimodal_data", &files, err));
    if (value_count(files) > 0) {
        str text = {0};
        TRY(field_required_text(prompt, "prompt_string", &text, err));
        return media_prompt_read(req, text, files, out, err);
    }
    const value inner = value_get(prompt, "prompt_string");
    const encode_options options = {
        .add_special = true, .parse_special = true, .enough_tokens = prompts_enough_tokens(req)};
    return read_parts(req, "prompt", value_is_set(inner) ? inner : prompt, &options, out, err);
}

error_code prompts_read_raw(api_request *req, generation_spec *spec, error_info *err) {
    const value source = value_get(req->body, "prompt");
    if (!value_is_set(source)) {
        return error_set(err, ERROR_INPUT, "'prompt' is required");
    }
    const bool is_list = is_list_of_prompts(source);
    const size_t n_prompts = is_list ? value_count(source) : 1;
    generation_prompt *prompts = arena_alloc(req->mem, n_prompts, sizeof *prompts);
    if (prompts == NULL) {
        return error_memory(err);
    }
    for (size_t i = 0; i < n_prompts; i++) {
        TRY(read_prompt(req, is_list ? value_at(source, i) : source, &prompts[i], err));
        TRY(prompts_check_count(req, prompts[i].n_ids, err));
        if (prompts[i].n_ids == 0) {
            return error_set(err, ERROR_INPUT, "'prompt' must not be empty");
        }
    }
    spec->prompts = prompts;
    spec->n_prompts = n_prompts;
    return ERROR_NONE;
}
