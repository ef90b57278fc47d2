/* foreign_fields.c: the table. docs/reference/server.md lists it. */
#include "server/api/foreign_fields.h"

#include "server/fields.h"
#include "server/routes.h"

static const char NO_SAMPLER[] = "there is no such sampler";
static const char OWN_CONSTRAINTS[] = "use 'grammar' or 'response_format'";

static const struct {
    const char *name;
    const char *refusal;     /* or NULL */
    double off_min, off_max; /* the numbers that turn it off */
} foreign[] = {
    {"adaptive_target", NO_SAMPLER, -1e9, 0},
    {"tfs_z", NO_SAMPLER, 1, 1e9},
    {"guided_json", OWN_CONSTRAINTS, 0, 0},
    {"guided_regex", OWN_CONSTRAINTS, 0, 0},
    {"guided_choice", OWN_CONSTRAINTS, 0, 0},
    {"guided_grammar", OWN_CONSTRAINTS, 0, 0},
    {"structured_outputs", OWN_CONSTRAINTS, 0, 0},
    {"repetition_penalty", NULL, 1, 1},
    {"min_tokens", NULL, 0, 0},
    {"stop_token_ids", NULL, 0, 0},
    {"bad_words", NULL, 0, 0},
    {"system_prompt", NULL, 0, 0},
    {"documents", NULL, 0, 0},
    {"image_data", NULL, 0, 0},
    {"multimodal_data", "put it in 'prompt', beside 'prompt_string'", 0, 0},
    {"audio", NULL, 0, 0},
    {"web_search_options", NULL, 0, 0},
    {"mcp_servers", NULL, 0, 0},
    {"container", NULL, 0, 0},
    {"response_fields", NULL, 0, 0},
};

static bool is_in_use(value given, double off_min, double off_max) {
    double number = 0;
    if (value_to_double(given, &number)) {
        return number < off_min || number > off_max;
    }
    return given.kind == VALUE_LIST ? value_count(given) > 0
                                    : value_is_set(given) && !value_is_text(given, "");
}

/* A scale of 0 asks for the model as it is. */
static error_code refuse_adapter(void *context, value adapter, error_info *err) {
    (void)context;
    double scale = 1;
    TRY(field_float(adapter, "scale", -1e9, 1e9, &scale, err));
    return scale == 0
               ? ERROR_NONE
               : error_set(err, ERROR_INPUT, "no adapter is loaded; merge it into the model");
}

error_code foreign_fields_check(api_request *req, error_info *err) {
    TRY(field_each(req->body, "lora", refuse_adapter, NULL, err));
    for (size_t i = 0; i < COUNT_OF(foreign); i++) {
        const char *name = foreign[i].name;
        const bool is_read =
            req->protocol == &llama_protocol && strcmp(name, "response_fields") == 0;
        if (is_read ||
            !is_in_use(value_get(req->body, name), foreign[i].off_min, foreign[i].off_max)) {
            continue;
        }
        if (foreign[i].refusal != NULL) {
            return error_set(err, ERROR_UNSUPPORTED, "'%s' is not supported: %s", name,
                             foreign[i].refusal);
        }
        const char *what = arena_printf(req->mem, "field %s", name);
        api_request_note_loss(req, what != NULL ? what : name);
    }
    return ERROR_NONE;
}
