/* chat.c: chooses and compiles a model's template, and turns conversations into prompts. */
#include "chat/chat.h"

#include "base/embedded.h"
#include "base/utf8.h"
#include "chat/probe.h"
#include "chat/prompt.h"
#include "chat/template.h"
#include "tokenizer/markers.h"

const char chat_chatml_source[] =
    "{% for message in messages %}"
    "{{ '<|im_start|>' + message.role + '\\n' + message.content + '<|im_end|>\\n' }}"
    "{% endfor %}"
    "{% if add_generation_prompt %}{{ '<|im_start|>assistant\\n' }}{% endif %}";

static void set_token(chat_template *tmpl, const char *variable, int64_t id) {
    if (id >= 0 && (uint64_t)id < tokenizer_vocab_size(tmpl->tok)) {
        const str spelling = tokenizer_piece(tmpl->tok, (uint32_t)id);
        value_set(tmpl->mem, tmpl->plain.special_tokens, variable, value_str(spelling));
    }
}

static void collect_special_tokens(chat_template *tmpl, value metadata) {
    static const char *const keys[][2] = {
        {"unk_token", "tokenizer.ggml.unknown_token_id"},
        {"sep_token", "tokenizer.ggml.seperator_token_id"}, /* as GGUF spells it */
        {"pad_token", "tokenizer.ggml.padding_token_id"},
        {"mask_token", "tokenizer.ggml.mask_token_id"},
    };
    tmpl->plain.special_tokens = value_dict_create(tmpl->mem);
    set_token(tmpl, "bos_token", tokenizer_bos(tmpl->tok));
    set_token(tmpl, "eos_token", tokenizer_eos(tmpl->tok));
    for (size_t i = 0; i < COUNT_OF(keys); i++) {
        const value id = value_get(metadata, keys[i][1]);
        set_token(tmpl, keys[i][0], id.kind == VALUE_INT ? id.integer : -1);
    }
}

static str without_byte_order_mark(str source) {
    return str_slice(source, str_starts_with(source, STR("\xEF\xBB\xBF")) ? 3 : 0, source.len);
}

static error_code check_encoding(str source, error_info *err) {
    size_t line = 1;
    for (size_t offset = 0, n_bytes = 0; offset < source.len; offset += n_bytes) {
        uint32_t code_point = 0;
        n_bytes = utf8_decode(source, offset, &code_point);
        if (code_point == 0 || !utf8_is_valid(str_slice(source, offset, offset + n_bytes))) {
            return error_set(err, ERROR_INPUT,
                             "line %zu: byte 0x%02x is not UTF-8 text; save the template as UTF-8",
                             line, (uint8_t)source.ptr[offset]);
        }
        line += code_point == '\n';
    }
    return ERROR_NONE;
}

static error_code compile(arena *mem, str source, chat_variant *out, error_info *err) {
    if (str_trim(source).len == 0) {
        return error_set(err, ERROR_INPUT, "it is empty");
    }
    TRY(check_encoding(source, err));
    out->source = value_str_copy(mem, source).string;
    TRY(arena_failed(mem) ? error_memory(err) : jinja_compile(mem, source, &out->program, err));
    return probe_traits(out, mem, err);
}

static str metadata_template(value metadata, const char *key) {
    const value source = value_get(metadata, key);
    const bool exists = source.kind == VALUE_STRING && str_trim(source.string).len > 0;
    return exists ? source.string : (str){0};
}

extern const embedded_file chat_templates[];

/* Ollama keeps the formats of these families in its own code, and not in its files. So does
 * DeepSeek, whose end marker does not tell a chat model from a base model. */
static str builtin_template(chat_template *tmpl, value metadata) {
    const value architecture = value_get(metadata, "general.architecture");
    const char *name = architecture.kind == VALUE_STRING
                           ? arena_printf(tmpl->mem, "%.*s.jinja", STR_ARG(architecture.string))
                           : NULL;
    const embedded_file *file = name != NULL ? embedded_find(chat_templates, name) : NULL;
    if (file == NULL ||
        !(marker_shows_chat_model(metadata) || str_is(architecture.string, "deepseek4"))) {
        return (str){0};
    }
    const value width = value_get(metadata, "gemma4.embedding_length_per_layer_input");
    value_set(tmpl->mem, tmpl->plain.special_tokens, "has_layer_inputs",
              value_bool(width.kind == VALUE_INT && width.integer > 0));
    return (str){(const char *)file->bytes, file->n_bytes};
}

static error_code load(chat_template *tmpl, str source, value metadata, error_info *err) {
    str tool_source = {0};
    if (source.ptr == NULL) {
        source = metadata_template(metadata, "tokenizer.chat_template");
        tool_source = metadata_template(metadata, "tokenizer.chat_template.tool_use");
    }
    collect_special_tokens(tmpl, metadata);
    source = source.ptr != NULL ? source : builtin_template(tmpl, metadata);
    tmpl->plain.source = STR("");
    tmpl->plain.traits.syntax = &SYNTAX_GENERIC;
    if (source.ptr != NULL) {
        TRY(compile(tmpl->mem, without_byte_order_mark(source), &tmpl->plain, err));
    }
    tmpl->with_tools = tmpl->plain;
    return tool_source.ptr != NULL ? compile(tmpl->mem, tool_source, &tmpl->with_tools, err)
                                   : ERROR_NONE;
}

error_code chat_template_create(str source, value metadata, const tokenizer *tok,
                                chat_template **out, error_info *err) {
    arena *mem = arena_create();
    chat_template *tmpl = mem != NULL ? arena_alloc(mem, 1, sizeof *tmpl) : NULL;
    if (tmpl == NULL) {
        arena_destroy(mem);
        return error_memory(err);
    }
    *tmpl = (chat_template){.mem = mem, .tok = tok};
    const error_code code = load(tmpl, source, metadata, err);
    if (code != ERROR_NONE) {
        arena_destroy(mem);
        return error_wrap(err, code, "chat template");
    }
    *out = tmpl;
    return ERROR_NONE;
}

void chat_template_destroy(chat_template *tmpl) {
    if (tmpl != NULL) {
        arena_destroy(tmpl->mem);
    }
}

str chat_template_source(const chat_template *tmpl) {
    return tmpl->plain.source;
}

value chat_template_caps(const chat_template *tmpl, arena *mem) {
    const bool exists = tmpl->plain.program != NULL;
    const chat_traits *plain = &tmpl->plain.traits;
    const bool has_parallel_calls = tmpl->with_tools.traits.syntax->grammar.more != NULL;
    const struct {
        const char *name;
        bool is_supported;
    } rows[] = {
        {"supports_object_arguments", true},
        {"supports_parallel_tool_calls", has_parallel_calls},
        {"supports_preserve_reasoning", plain->can_keep_reasoning},
        {"supports_reasoning_effort", plain->reads_effort},
        {"supports_string_content", true},
        {"supports_system_role", true},
        {"supports_tool_calls", true},
        {"supports_tools", true},
        {"supports_typed_content", true},
    };
    const value caps = value_dict_create(mem);
    for (size_t i = 0; i < COUNT_OF(rows); i++) {
        value_set(mem, caps, rows[i].name, value_bool(exists && rows[i].is_supported));
    }
    return caps;
}

error_code chat_render(const chat_template *tmpl, const chat_conversation *conversation, arena *mem,
                       chat_prompt *out, error_info *err) {
    return template_render(template_variant(tmpl, conversation->tools), conversation,
                           JINJA_DEFAULT_LIMITS, mem, out, err);
}

error_code chat_render_adapted(const chat_template *tmpl, const chat_conversation *conversation,
                               arena *mem, chat_prompt *out, error_info *err) {
    const chat_variant *variant = template_variant(tmpl, conversation->tools);
    const history_options options = {.traits = &variant->traits, .tools = conversation->tools};
    message_list messages;
    TRY(history_adapt(conversation->messages, conversation->n_messages, &options, mem, &messages,
                      err));
    prompt_buffer prompt = {0};
    error_code code = prompt_render(variant, *conversation, messages, mem, &prompt, err);
    code = code == ERROR_NONE ? prompt_keep(&prompt, mem, out, err) : code;
    prompt_free(&prompt);
    return code;
}

error_code chat_tokenize(const chat_template *tmpl, const chat_prompt *prompt, token_list *out,
                         error_info *err) {
    return chat_tokenize_enough(tmpl, prompt, 0, out, err);
}

/* Each stretch of text between images' rows is tokenized on its own. */
static error_code encode(const tokenizer *tok, const chat_prompt *prompt, size_t enough_tokens,
                         token_list *out, error_info *err) {
    for (size_t i = 0, begin = 0;; i++) {
        const bool has_run = i < prompt->n_runs && prompt->runs[i].offset <= prompt->text.len;
        const size_t end = has_run ? prompt->runs[i].offset : prompt->text.len;
        /* Not `add_special`, which may also end the prompt with EOS. */
        const encode_options options = {.parse_special = true,
                                        .origins = prompt->origins != NULL ? prompt->origins + begin
                                                                           : NULL,
                                        .enough_tokens = enough_tokens};
        TRY(tokenizer_encode(tok, str_slice(prompt->text, begin, end), &options, out, err));
        if (!has_run || (enough_tokens > 0 && out->n_ids > enough_tokens)) {
            return ERROR_NONE;
        }
        TRY(token_list_append(out, prompt->runs[i].rows, prompt->runs[i].n_rows, err));
        begin = end;
    }
}

error_code chat_tokenize_enough(const chat_template *tmpl, const chat_prompt *prompt,
                                size_t enough_tokens, token_list *out, error_info *err) {
    const uint32_t bos = tokenizer_bos(tmpl->tok);
    const size_t begin = out->n_ids;
    if (bos != TOKEN_NONE && tokenizer_adds_bos(tmpl->tok)) {
        TRY(token_list_append(out, &bos, 1, err));
    }
    const size_t text_begin = out->n_ids;
    const error_code code = encode(tmpl->tok, prompt, enough_tokens, out, err);
    if (code != ERROR_NONE) {
        out->n_ids = begin;
    } else if (text_begin > begin && out->n_ids > text_begin && out->ids[text_begin] == bos) {
        memmove(out->ids + begin, out->ids + text_begin, (out->n_ids - text_begin) * sizeof bos);
        out->n_ids--;
    }
    return code;
}
