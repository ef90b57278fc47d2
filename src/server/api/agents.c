/* agents.c: each agent's settings, and GET /agents. They override the user's own for one run, so
 * that no prompt goes to a cloud service and none of its keys comes here. */
#include "server/api/agents.h"

#include <ctype.h>
#include <event2/http.h>
#include <stdlib.h>

#include "base/os.h"
#include "server/api/info.h"
#include "server/fields.h"
#include "server/routes.h"

/* A slow machine may compute a first prompt for long. */
enum { TIMEOUT_SECONDS = 3600, MAX_OUTPUT_TOKENS = 8192 };

typedef struct {
    arena *mem;
    const char *url, *model;
    size_t context_tokens, output_tokens;
    bool sees_images;
    agent_settings *out;
} builder;

static value text_or_empty(const char *text) {
    return value_text(text != NULL ? text : "");
}

#define TEXT(b, ...) text_or_empty(arena_printf((b)->mem, __VA_ARGS__))

static void set(const builder *b, const char *name, value text) {
    value_set(b->mem, b->out->variables, name, text);
}

static void pass(const builder *b, const char *flag, value text) {
    value_push(b->mem, b->out->words, value_text(flag));
    value_push(b->mem, b->out->words, text);
}

static void set_up_claude(const builder *b) {
    static const char *const CLOUD[] = {"ANTHROPIC_API_KEY",
                                        "ANTHROPIC_CUSTOM_HEADERS",
                                        "ANTHROPIC_UNIX_SOCKET",
                                        "CLAUDE_CODE_OAUTH_TOKEN",
                                        "CLAUDE_CODE_USE_BEDROCK",
                                        "CLAUDE_CODE_USE_VERTEX",
                                        "CLAUDE_CODE_USE_FOUNDRY",
                                        "CLAUDE_CODE_USE_MANTLE",
                                        "CLAUDE_CODE_USE_GATEWAY",
                                        "CLAUDE_CODE_USE_ANTHROPIC_AWS",
                                        "CLAUDE_CODE_USE_ANTHROPIC_GOOGLE_CLOUD"};
    static const char *const MODELS[] = {
        "ANTHROPIC_MODEL", "ANTHROPIC_DEFAULT_OPUS_MODEL", "ANTHROPIC_DEFAULT_SONNET_MODEL",
        "ANTHROPIC_DEFAULT_HAIKU_MODEL", "CLAUDE_CODE_SUBAGENT_MODEL"};
    for (size_t i = 0; i < COUNT_OF(CLOUD); i++) {
        set(b, CLOUD[i], value_null());
    }
    b->out->key_variable = "ANTHROPIC_AUTH_TOKEN";
    set(b, "ANTHROPIC_BASE_URL", value_text(b->url));
    /* Otherwise the address and keys in settings.json win over these. */
    set(b, "CLAUDE_CODE_PROVIDER_MANAGED_BY_HOST", value_text("1"));
    for (size_t i = 0; i < COUNT_OF(MODELS); i++) {
        set(b, MODELS[i], value_text(b->model));
    }
    set(b, "CLAUDE_CODE_MAX_CONTEXT_TOKENS", TEXT(b, "%zu", b->context_tokens));
    set(b, "CLAUDE_CODE_MAX_OUTPUT_TOKENS", TEXT(b, "%zu", b->output_tokens));
    set(b, "API_TIMEOUT_MS", TEXT(b, "%d", TIMEOUT_SECONDS * 1000));
    set(b, "CLAUDE_STREAM_IDLE_TIMEOUT_MS", TEXT(b, "%d", TIMEOUT_SECONDS * 1000));
    set(b, "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC", value_text("1"));
}

static void set_up_codex(const builder *b) {
    b->out->key_variable = AGENT_KEY_VARIABLE;
    pass(b, "-c", TEXT(b, "model=\"%s\"", b->model));
    pass(b, "-c", value_text("model_provider=\"lockstep\""));
    pass(b, "-c", TEXT(b, "model_context_window=%zu", b->context_tokens));
    pass(b, "-c", value_text("web_search=\"disabled\""));
    if (!b->sees_images) {
        pass(b, "-c", value_text("features.view_image=false"));
    }
    pass(b, "-c", value_text("show_raw_agent_reasoning=true"));
    pass(b, "-c",
         TEXT(b,
              "model_providers.lockstep={name=\"lockstep\", base_url=\"%s/v1\", "
              "wire_api=\"responses\", env_key=\"%s\", stream_idle_timeout_ms=%d}",
              b->url, AGENT_KEY_VARIABLE, TIMEOUT_SECONDS * 1000));
}

static void set_up_opencode(const builder *b) {
    arena *mem = b->mem;
    const value limit = OBJECT(mem, {"context", fields_count(b->context_tokens)},
                               {"output", fields_count(b->output_tokens)});
    const value options = OBJECT(mem, {"baseURL", TEXT(b, "%s/v1", b->url)},
                                 {"apiKey", value_text("{env:" AGENT_KEY_VARIABLE "}")},
                                 {"timeout", value_int((int64_t)TIMEOUT_SECONDS * 1000)});
    const value inputs = fields_list_of(mem, value_text("text"));
    if (b->sees_images) {
        value_push(mem, inputs, value_text("image"));
    }
    const value modalities =
        OBJECT(mem, {"input", inputs}, {"output", fields_list_of(mem, value_text("text"))});
    const value facts = OBJECT(mem, {"limit", limit}, {"attachment", value_bool(b->sees_images)},
                               {"modalities", modalities});
    const value provider = OBJECT(mem, {"npm", value_text("@ai-sdk/openai-compatible")},
                                  {"options", options}, {"models", OBJECT(mem, {b->model, facts})});
    const value model = TEXT(b, "lockstep/%s", b->model);
    b->out->key_variable = AGENT_KEY_VARIABLE;
    b->out->json_variable = "OPENCODE_CONFIG_CONTENT";
    set(b, b->out->json_variable,
        fields_json(mem, OBJECT(mem, {"model", model}, {"small_model", model},
                                {"provider", OBJECT(mem, {"lockstep", provider})})));
}

/* Under "openai/", a key in the user's .env or .aider.conf.yml would replace ours. "lm_studio/" is
 * the same protocol, with variables of its own. */
static void set_up_aider(const builder *b) {
    const value model = TEXT(b, "lm_studio/%s", b->model);
    b->out->key_variable = "LM_STUDIO_API_KEY";
    pass(b, "--model", model);
    pass(b, "--weak-model", model);
    pass(b, "--editor-model", model);
    pass(b, "--set-env", TEXT(b, "LM_STUDIO_API_BASE=%s/v1", b->url));
    pass(b, "--timeout", TEXT(b, "%d", TIMEOUT_SECONDS));
    const value facts =
        OBJECT(b->mem, {"max_input_tokens", fields_count(b->context_tokens)},
               {"max_output_tokens", fields_count(b->output_tokens)},
               {"supports_vision", value_bool(b->sees_images)},
               {"litellm_provider", value_text("lm_studio")}, {"mode", value_text("chat")});
    b->out->file_flag = "--model-metadata-file";
    b->out->file_text = fields_json(b->mem, OBJECT(b->mem, {model.string.ptr, facts})).string.ptr;
}

static const struct {
    const char *name, *title;
    void (*set_up)(const builder *b);
} AGENTS[] = {{"claude", "Claude Code", set_up_claude},
              {"codex", "Codex", set_up_codex},
              {"opencode", "OpenCode", set_up_opencode},
              {"aider", "aider", set_up_aider}};

static bool is_plain(char letter, const char *marks) {
    return letter > 0 && (isalnum(letter) || strchr(marks, letter) != NULL);
}

/* The server takes any name, while agents read flags, TOML and "{env:...}" in one. */
static const char *plain_name(arena *mem, const char *name) {
    char *plain = arena_printf(mem, "%s", name[0] != '\0' ? name : "local");
    for (size_t i = 0; plain != NULL && plain[i] != '\0'; i++) {
        if (!is_plain(plain[i], i > 0 ? "-.:/" : "")) {
            plain[i] = '_';
        }
    }
    return plain;
}

error_code agent_settings_for(arena *mem, const char *name, const agent_server *target,
                              agent_settings *out, error_info *err) {
    for (const char *at = target->url; *at != '\0'; at++) {
        if (!is_plain(*at, "-._~:/[]%@+,=")) {
            return error_set(err, ERROR_INPUT, "an agent cannot be given the address %s",
                             target->url);
        }
    }
    *out = (agent_settings){.variables = value_dict_create(mem),
                            .words = fields_list_of(mem, value_text(name))};
    const builder b = {mem,
                       target->url,
                       plain_name(mem, target->model),
                       target->context_tokens,
                       size_min(MAX_OUTPUT_TOKENS, target->context_tokens / 4),
                       target->sees_images,
                       out};
    for (size_t i = 0; i < COUNT_OF(AGENTS) && b.model != NULL; i++) {
        if (strcmp(AGENTS[i].name, name) == 0) {
            AGENTS[i].set_up(&b);
        }
    }
    return arena_failed(mem) ? error_memory(err) : ERROR_NONE;
}

static void add_quoted(strbuf *out, str word) {
    size_t n_plain = 0;
    while (n_plain < word.len && is_plain(word.ptr[n_plain], "-_.:/")) {
        n_plain++;
    }
    const str quote = word.len > 0 && n_plain == word.len ? STR("") : STR("'");
    strbuf_add(out, quote);
    for (size_t i = 0; i < word.len; i++) {
        strbuf_add(out, word.ptr[i] == '\'' ? STR("'\\''") : str_slice(word, i, i + 1));
    }
    strbuf_add(out, quote);
}

#define NEXT_LINE " \\\n  "

/* Each flag begins a line. */
static void add_words(strbuf *out, value words) {
    for (size_t i = 0; i < value_count(words); i++) {
        const str word = value_at(words, i).string;
        strbuf_add(out, str_starts_with(word, STR("-")) ? STR(NEXT_LINE) : STR(" "));
        add_quoted(out, word);
    }
}

value agent_command(arena *mem, const agent_settings *settings, value arguments) {
    strbuf out = {0};
    strbuf_add(&out, STR("env"));
    for (size_t i = 0; i < value_count(settings->variables); i++) {
        const str name = value_key_at(settings->variables, i).string;
        const value text = value_at(settings->variables, i);
        if (value_is_set(text)) {
            strbuf_printf(&out, NEXT_LINE "%.*s=", STR_ARG(name));
            add_quoted(&out, text.string);
        } else { /* these come first, as env requires */
            strbuf_printf(&out, "%s-u %.*s", i % 2 == 0 ? NEXT_LINE : " ", STR_ARG(name));
        }
    }
    strbuf_printf(&out, NEXT_LINE "%s=\"${" AGENT_KEY_VARIABLE ":-" AGENT_NO_KEY "}\" \\\n ",
                  settings->key_variable);
    add_words(&out, settings->words);
    if (settings->file_flag != NULL) {
        strbuf_printf(&out, NEXT_LINE "%s \"$(f=$(mktemp) && printf %%s ", settings->file_flag);
        add_quoted(&out, str_from(settings->file_text));
        strbuf_add(&out, STR(" >>\"$f\" && echo \"$f\")\""));
    }
    add_words(&out, arguments);
    return fields_keep(mem, &out);
}

/* Only the client knows the address under which it reaches the server. */
static error_code list_commands(api_request *req, agent_server *target, value commands,
                                error_info *err) {
    arena *mem = req->mem;
    char *decoded = evhttp_uridecode(req->http->query + strlen("url="), false, NULL);
    target->url = decoded != NULL ? arena_printf(mem, "%s", decoded) : NULL;
    free(decoded);
    if (target->url == NULL) {
        return error_memory(err);
    }
    for (size_t i = 0; i < COUNT_OF(AGENTS); i++) {
        agent_settings settings;
        TRY(agent_settings_for(mem, AGENTS[i].name, target, &settings, err));
        value_push(mem, commands,
                   OBJECT(mem, {"name", value_text(AGENTS[i].name)},
                          {"title", value_text(AGENTS[i].title)},
                          {"command", agent_command(mem, &settings, value_null())}));
    }
    return ERROR_NONE;
}

error_code agents_describe(api_request *req, error_info *err) {
    const ls_engine_info *info = ls_engine_describe(req->served->engine);
    agent_server target = {.model = req->served->name,
                           .context_tokens = info_usable_context(req->served->engine),
                           .sees_images = info->sees_images};
    const value commands = value_list_create(req->mem);
    if (str_starts_with(str_from(req->http->query), STR("url="))) {
        TRY(list_commands(req, &target, commands, err));
    }
    /* A relative path would mean another file to `launch`. */
    const char *path = "";
    if (os_real_path(req->mem, info->model_path, &path, err) != ERROR_NONE) {
        path = "";
    }
    const value body =
        OBJECT(req->mem, {"server", value_text("lockstep")}, {"model", value_text(target.model)},
               {"model_path", value_text(path)}, {"weight_type", text_or_empty(info->weight_type)},
               {"context_tokens", fields_count(target.context_tokens)},
               {"sees_images", value_bool(target.sees_images)}, {"agents", commands});
    return api_request_send_json(req, body, err);
}
