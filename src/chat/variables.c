/* variables.c: builds what transformers would pass to a template. */
#include "chat/variables.h"

#include "base/json.h"
#include "base/os.h"
#include "chat/tools.h"

static value text_from(str text, text_origin origin) {
    return (value){.kind = VALUE_STRING, .origin = (uint8_t)origin, .string = text};
}

/* A deep copy, as the original may be shared between threads. Depth is bounded by JSON's. */
static value marked(arena *mem, value v, text_origin origin) {
    value copy = v.kind == VALUE_LIST     ? value_list_create(mem)
                 : v.kind == VALUE_DICT   ? value_dict_create(mem)
                 : v.kind == VALUE_STRING ? value_str(v.string)
                                          : v;
    for (size_t i = 0; i < value_count(v); i++) {
        const value item = marked(mem, value_at(v, i), origin);
        if (v.kind == VALUE_LIST) {
            value_push(mem, copy, item);
        } else if (item.kind != VALUE_UNDEFINED) {
            value_set_key(mem, copy, marked(mem, value_key_at(v, i), origin), item);
        }
    }
    copy.origin = (uint8_t)origin;
    return copy;
}

static void set_if_present(arena *mem, value dict, const char *key, str text, text_origin origin) {
    if (text.ptr != NULL) {
        value_set(mem, dict, key, text_from(text, origin));
    }
}

static str or_empty(str text) {
    return text.ptr != NULL ? text : STR("");
}

/* A standard role counts as the template's own text, because some templates spell a control token
 * with it: '<|' + role + '|>'. */
static value role_value(str role, bool knows_developer) {
    static const char *const standard[] = {"system", "developer", "user", "assistant", "tool"};
    role = str_is(role, "developer") && !knows_developer ? STR("system") : role;
    for (size_t i = 0; i < COUNT_OF(standard); i++) {
        if (str_is(role, standard[i])) {
            return text_from(role, ORIGIN_TEMPLATE);
        }
    }
    return text_from(or_empty(role), ORIGIN_USER);
}

typedef struct {
    arena *mem;
    chat_arguments_form form;
    const chat_traits *traits;
    bool out_of_memory;
} builder;

static value arguments_value(builder *b, str text) {
    /* Clients send an empty string for a call without arguments. */
    text = str_trim(text).len > 0 ? text : STR("{}");
    value arguments = value_str(text);
    if (b->form == CHAT_ARGUMENTS_PARSED) {
        error_info ignored;
        b->out_of_memory |= json_parse(b->mem, text, &arguments, &ignored) == ERROR_MEMORY;
    }
    return arguments;
}

static value tool_calls_value(builder *b, const chat_message *message, text_origin origin) {
    const value calls = value_list_create(b->mem);
    for (size_t i = 0; i < message->n_tool_calls; i++) {
        const chat_tool_call *source = &message->tool_calls[i];
        const value function = value_dict_create(b->mem);
        value_set(b->mem, function, "name", text_from(or_empty(source->name), origin));
        value_set(b->mem, function, "arguments",
                  marked(b->mem, arguments_value(b, source->arguments), origin));
        const value call = value_dict_create(b->mem);
        set_if_present(b->mem, call, "id", source->id, origin);
        value_set(b->mem, call, "type", value_text("function"));
        value_set(b->mem, call, "function", function);
        value_push(b->mem, calls, call);
    }
    return calls;
}

static str with_continue_mark(arena *mem, str content) {
    const str mark = STR(CHAT_CONTINUE_MARK);
    char *text = arena_alloc(mem, content.len + mark.len, 1);
    if (text == NULL) {
        return content;
    }
    memcpy(text, content.ptr, content.len);
    memcpy(text + content.len, mark.ptr, mark.len);
    return (str){text, content.len + mark.len};
}

static value as_parts(arena *mem, value text) {
    const value part = value_dict_create(mem);
    value_set(mem, part, "type", value_text("text"));
    value_set(mem, part, "text", text);
    const value parts = value_list_create(mem);
    value_push(mem, parts, part);
    return parts;
}

static value message_value(builder *b, const chat_message *message, bool is_continued) {
    const text_origin origin = str_is(message->role, "assistant") ? ORIGIN_ASSISTANT : ORIGIN_USER;
    const str content = or_empty(message->content);
    const value out = value_dict_create(b->mem);
    set_if_present(b->mem, out, "thinking", message->reasoning, origin);
    set_if_present(b->mem, out, "reasoning", message->reasoning, origin);
    value_set(b->mem, out, "role", role_value(message->role, b->traits->knows_developer));
    const value text =
        text_from(is_continued ? with_continue_mark(b->mem, content) : content, origin);
    value_set(b->mem, out, "content", b->traits->needs_parts ? as_parts(b->mem, text) : text);
    const bool needs_reasoning = b->traits->needs_reasoning_field && origin == ORIGIN_ASSISTANT;
    set_if_present(b->mem, out, "reasoning_content",
                   needs_reasoning ? or_empty(message->reasoning) : message->reasoning, origin);
    set_if_present(b->mem, out, "name", message->name, ORIGIN_USER);
    set_if_present(b->mem, out, "tool_call_id", message->tool_call_id, ORIGIN_USER);
    if (message->n_tool_calls > 0) {
        value_set(b->mem, out, "tool_calls", tool_calls_value(b, message, origin));
    }
    return out;
}

static void set_all(arena *mem, value variables, value source) {
    for (size_t i = 0; source.kind == VALUE_DICT && i < value_count(source); i++) {
        value_set_key(mem, variables, value_key_at(source, i), value_at(source, i));
    }
}

static value functions_text(builder *b, value tools) {
    const value functions = value_list_create(b->mem);
    for (size_t i = 0; i < value_count(tools); i++) {
        value_push(b->mem, functions, tools_function(value_at(tools, i)));
    }
    strbuf json = {0};
    json_write(&json, functions);
    const value text = value_str_copy(b->mem, strbuf_str(&json));
    b->out_of_memory |= json.failed;
    strbuf_free(&json);
    return marked(b->mem, text, ORIGIN_USER);
}

/* Without `date_string`, Llama 3.1 and 3.3 say that it is July 2024. */
static void set_defaults(builder *b, value variables, value tools, int64_t unix_seconds) {
    char text[32];
    const size_t len = os_format_local_time(unix_seconds, "%d %b %Y", text, sizeof text);
    const value date = value_str_copy(b->mem, (str){text, len});
    value_set(b->mem, variables, "date_string", date);
    value_set(b->mem, variables, "documents", value_null());
    if (b->traits->needs_tool_list) { /* FireFunction's names for the two */
        value_set(b->mem, variables, "functions", functions_text(b, tools));
        value_set(b->mem, variables, "datetime", date);
    }
}

error_code chat_variables(const chat_conversation *conversation, const chat_variant *variant,
                          chat_arguments_form form, arena *mem, value *out, error_info *err) {
    builder b = {.mem = mem, .form = form, .traits = &variant->traits};
    const value messages = value_list_create(mem);
    for (size_t i = 0; i < conversation->n_messages; i++) {
        const bool is_continued = conversation->continue_last && i + 1 == conversation->n_messages;
        value_push(mem, messages, message_value(&b, &conversation->messages[i], is_continued));
    }
    const value variables = value_dict_create(mem);
    set_defaults(&b, variables, conversation->tools,
                 os_unix_seconds() + conversation->later_seconds);
    set_all(mem, variables, variant->special_tokens);
    const value given = marked(mem, conversation->variables, ORIGIN_USER);
    const value effort = value_get(given, "reasoning_effort");
    if (value_is_set(effort)) {
        value_set(mem, variables, "reasoning_strength", effort); /* Muse Glimmer's name for it */
    }
    set_all(mem, variables, given);
    value_set(mem, variables, "messages", messages);
    /* Some templates announce tools whenever the list is not none, even if it is empty. */
    const bool has_tools = value_count(conversation->tools) > 0;
    const value none = variant->traits.needs_tool_list ? value_list_create(mem) : value_null();
    value_set(mem, variables, "tools",
              has_tools ? marked(mem, conversation->tools, ORIGIN_USER) : none);
    value_set(mem, variables, "add_generation_prompt",
              value_bool(conversation->add_generation_prompt && !conversation->continue_last));
    if (b.out_of_memory || arena_failed(mem)) {
        return error_memory(err);
    }
    *out = variables;
    return ERROR_NONE;
}
