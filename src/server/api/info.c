/* info.c: the routes that describe the server and its model. */
#include "server/api/info.h"

#include <math.h>
#include <stdio.h>

#include "base/os.h"
#include "engine/introspect.h"
#include "http/encoding.h"
#include "server/api/params.h"
#include "server/fields.h"
#include "server/routes.h"

static value rope_scaling(const ls_engine *engine, const char *name) {
    char key[128];
    snprintf(key, sizeof key, "%s.rope.scaling.%s", ls_engine_describe(engine)->architecture, name);
    return value_get(engine_metadata(engine), key);
}

size_t info_usable_context(const ls_engine *engine) {
    const ls_engine_info *info = ls_engine_describe(engine);
    const value type = rope_scaling(engine, "type");
    /* A file's linear factor alone is part of the trained length, as in Gemma 3. */
    const bool extends =
        value_is_text(type, "yarn") || value_is_set(rope_scaling(engine, "extends_context"));
    double original_tokens = extends ? (double)info->trained_tokens : 0;
    double factor = 1;
    value_to_double(rope_scaling(engine, "original_context_length"), &original_tokens);
    value_to_double(rope_scaling(engine, "factor"), &factor);
    const double n_stretched = value_is_text(type, "none") ? 0 : original_tokens * factor + 0.5;
    const double n_known = fmax(n_stretched, (double)info->trained_tokens);
    return n_known >= 1 && n_known < (double)info->context_tokens ? (size_t)n_known
                                                                  : info->context_tokens;
}

static value aliases_of(const api_request *req) {
    const value names = value_list_create(req->mem);
    str rest = str_from(req->served->aliases != NULL ? req->served->aliases : "");
    for (str name; http_next_item(&rest, ',', &name);) {
        value_push(req->mem, names, value_str(name));
    }
    return names;
}

static value model_entry(const api_request *req) {
    arena *mem = req->mem;
    const ls_engine_info *info = ls_engine_describe(req->served->engine);
    const value n_usable = fields_count(info_usable_context(req->served->engine));
    const value name = value_text(req->served->name);
    const value meta = OBJECT(mem, {"n_vocab", fields_count(info->n_vocab)}, {"n_ctx", n_usable},
                              {"n_ctx_train", fields_count(info->trained_tokens)},
                              {"n_embd", fields_count(info->n_embd)},
                              {"n_params", fields_count(info->n_parameters)},
                              {"size", fields_count(info->weights_bytes)});
    const value inputs = fields_list_of(mem, value_text("text"));
    if (info->sees_images) {
        value_push(mem, inputs, value_text("image"));
    }
    const value architecture =
        OBJECT(mem, {"input_modalities", inputs},
               {"output_modalities", fields_list_of(mem, value_text("text"))});
    return OBJECT(mem, {"id", name}, {"aliases", aliases_of(req)}, {"object", value_text("model")},
                  {"created", value_int(os_unix_seconds())}, {"owned_by", value_text("lockstep")},
                  {"meta", meta}, {"architecture", architecture},
                  /* For Anthropic's clients. */
                  {"type", value_text("model")}, {"display_name", name},
                  {"max_input_tokens", n_usable});
}

error_code info_model(api_request *req, error_info *err) {
    const char *after_route = strstr(req->http->path, "/models/") + strlen("/models/");
    const char *id = http_unescape(req->mem, after_route);
    if (id == NULL) {
        return error_memory(err);
    }
    const value entry = model_entry(req);
    const value aliases = value_get(entry, "aliases");
    bool is_ours = strcmp(id, req->served->name) == 0;
    for (size_t i = 0; i < value_count(aliases); i++) {
        is_ours |= value_is_text(value_at(aliases, i), id);
    }
    return is_ours ? api_request_send_json(req, entry, err)
                   : error_set(err, ERROR_NOT_FOUND,
                               "there is no model '%.100s'; this server has '%s', and --alias "
                               "gives it other names",
                               after_route, req->served->name);
}

error_code info_models(api_request *req, error_info *err) {
    arena *mem = req->mem;
    const ls_engine_info *info = ls_engine_describe(req->served->engine);
    const value name = value_text(req->served->name);
    const value entry = model_entry(req);
    /* Clients that were written for Ollama read "models". */
    const value details =
        OBJECT(mem, {"format", value_text("gguf")}, {"family", value_text(info->architecture)},
               {"quantization_level", value_text(info->weight_type)});
    const value capabilities = fields_list_of(mem, value_text("completion"));
    if (info->sees_images) { /* in llama-server's word, and in Ollama's */
        value_push(mem, capabilities, value_text("multimodal"));
        value_push(mem, capabilities, value_text("vision"));
    }
    const value ollama_entry =
        OBJECT(mem, {"name", name}, {"model", name}, {"type", value_text("model")},
               {"capabilities", capabilities}, {"details", details});
    const value body =
        OBJECT(mem, {"object", value_text("list")}, {"data", fields_list_of(mem, entry)},
               {"has_more", value_bool(false)}, {"models", fields_list_of(mem, ollama_entry)});
    return api_request_send_json(req, body, err);
}

error_code info_props(api_request *req, error_info *err) {
    arena *mem = req->mem;
    const ls_engine_info *info = ls_engine_describe(req->served->engine);
    const tokenizer *tok = engine_tokenizer(req->served->engine);
    const value settings =
        OBJECT(mem, {"n_ctx", fields_count(info_usable_context(req->served->engine))},
               {"params", params_describe(mem, &req->served->defaults)});
    const value modalities =
        OBJECT(mem, {"vision", value_bool(info->sees_images)}, {"audio", value_bool(false)});
    const value body =
        OBJECT(mem, {"default_generation_settings", settings},
               {"total_slots", fields_count(info->max_parallel)},
               {"model_alias", value_text(req->served->name)},
               {"model_path", value_text(info->model_path)}, {"modalities", modalities},
               {"media_marker", value_text(req->media_marker)},
               {"chat_template", value_str(chat_template_source(req->served->tmpl))},
               {"chat_template_caps", chat_template_caps(req->served->tmpl, mem)},
               {"bos_token", value_str(tokenizer_piece(tok, tokenizer_bos(tok)))},
               {"eos_token", value_str(tokenizer_piece(tok, tokenizer_eos(tok)))},
               {"is_sleeping", value_bool(engine_is_empty(req->served->engine))},
               {"build_info", value_text("lockstep-" LOCKSTEP_VERSION)});
    return api_request_send_json(req, body, err);
}
