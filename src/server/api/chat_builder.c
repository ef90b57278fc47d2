/* chat_builder.c: keeps each message as lists of pieces, and joins them once, at the end. */
#include "server/api/chat_builder.h"

#include <stdlib.h>

#include "server/api/chat_settings.h"
#include "server/api/foreign_fields.h"

/* Claude Code puts this line first, and changes it from one request or conversation to the next. */
#define BILLING_LINE "x-anthropic-billing-header:"

enum { CALL_ID, CALL_NAME, CALL_ARGUMENTS, CALL_FIELD_COUNT };

struct dialog_message {
    str role, name, call_id;
    value texts, thoughts;
    value calls; /* [n_calls][CALL_FIELD_COUNT] strings */
    size_t index;
    size_t call_place; /* of a result: where its call is in the dialog's `call_names` */
    dialog_message *next;
};

error_code dialog_init(dialog *d, call *c, error_info *err) {
    *d = (dialog){.c = c,
                  .tools = value_list_create(c->mem),
                  .add_generation_prompt = true,
                  .late_tools = value_dict_create(c->mem),
                  .call_names = value_list_create(c->mem),
                  .call_places = value_dict_create(c->mem)};
    TRY(foreign_fields_check(c, err));
    return chat_settings_read(c, &d->options, &d->variables, err);
}

typedef struct {
    dialog *d;
    field_reader *read;
    void *context;
    size_t n_read, newest;
} message_walk;

static error_code read_next(void *context, value source, error_info *err) {
    message_walk *walk = context;
    walk->d->is_in_newest = walk->n_read++ >= walk->newest;
    return walk->read(walk->context, source, err);
}

error_code dialog_read_each(dialog *d, const char *name, field_reader *read, void *context,
                            error_info *err) {
    message_walk walk = {.d = d, .read = read, .context = context};
    const value messages = value_get(d->c->body, name);
    for (size_t i = 0; i < value_count(messages); i++) {
        const value role = value_get(value_at(messages, i), "role");
        if (!value_is_text(role, "system") && !value_is_text(role, "developer") &&
            !value_is_text(role, "assistant")) {
            walk.newest = i;
        }
    }
    return field_each(d->c->body, name, read_next, &walk, err);
}

void dialog_note_loss(dialog *d, const char *kind, str name) {
    const char *what = arena_printf(d->c->mem, "%s %.*s", kind, DIALOG_NAME_ARG(name));
    call_note_loss(d->c, what != NULL ? what : kind);
}

error_code dialog_begin(dialog *d, str role, str name, str call_id, error_info *err) {
    if (d->n_messages == DIALOG_MAX_MESSAGES) {
        return error_set(err, ERROR_LIMIT, "the conversation exceeds the limit of %d messages",
                         DIALOG_MAX_MESSAGES);
    }
    arena *mem = d->c->mem;
    dialog_message *message = arena_alloc(mem, 1, sizeof *message);
    if (message == NULL) {
        return error_memory(err);
    }
    const value place = value_get_str(d->call_places, call_id.ptr != NULL ? call_id : STR(""));
    const size_t call_place = place.kind == VALUE_INT ? (size_t)place.integer : SIZE_MAX;
    /* Some templates head a result with its tool's name, which most clients leave out. */
    const value called = value_at(d->call_names, call_place);
    const bool borrows_name = name.ptr == NULL && value_is_set(called);
    *message = (dialog_message){.role = role,
                                .name = borrows_name ? called.string : name,
                                .call_id = call_id,
                                .texts = value_list_create(mem),
                                .thoughts = value_list_create(mem),
                                .calls = value_list_create(mem),
                                .index = d->n_messages,
                                .call_place = call_place};
    *(d->last != NULL ? &d->last->next : &d->first) = message;
    d->last = message;
    d->n_messages++;
    return ERROR_NONE;
}

error_code dialog_begin_role(dialog *d, str role, error_info *err) {
    return dialog_begin(d, role, (str){0}, (str){0}, err);
}

error_code dialog_begin_result(dialog *d, str call_id, error_info *err) {
    return dialog_begin(d, STR("tool"), (str){0}, call_id, err);
}

error_code dialog_join_assistant(dialog *d, error_info *err) {
    return dialog_is_in(d, "assistant") ? ERROR_NONE : dialog_begin_role(d, STR("assistant"), err);
}

bool dialog_is_in(const dialog *d, const char *role) {
    return d->last != NULL && str_is(d->last->role, role);
}

bool dialog_can_continue(const dialog *d) {
    return dialog_is_in(d, "assistant") && value_count(d->last->calls) == 0;
}

void dialog_add_text(dialog *d, str text) {
    if (dialog_is_in(d, "system") && str_starts_with(text, STR(BILLING_LINE))) {
        const size_t line_end = str_find(text, STR("\n"), 0);
        if (line_end >= text.len - 1) {
            return;
        }
        text = str_slice(text, line_end + 1, text.len);
    }
    value_push(d->c->mem, d->last->texts, value_str(text));
}

void dialog_add_reasoning(dialog *d, str text) {
    if (text.len > 0) {
        value_push(d->c->mem, d->last->thoughts, value_str(text));
    }
}

void dialog_add_call(dialog *d, str id, str name, value arguments) {
    arena *mem = d->c->mem;
    value_push(mem, d->last->calls, value_str(id));
    value_push(mem, d->last->calls, value_str(name));
    value_push(mem, d->last->calls,
               arguments.kind == VALUE_STRING ? arguments
               : value_is_set(arguments)      ? fields_json(mem, arguments)
                                              : value_text("{}"));
    if (id.len > 0) {
        value_set_str(mem, d->call_places, id, fields_count(value_count(d->call_names)));
        value_push(mem, d->call_names, value_str(name));
    }
}

value dialog_make_tool(arena *mem, str name, value description, value parameters) {
    if (!value_is_set(parameters)) {
        const value none = value_dict_create(mem);
        parameters = OBJECT(mem, {"type", value_text("object")}, {"properties", none});
    }
    const value function =
        OBJECT(mem, {"name", value_str(name)},
               {"description", description.kind == VALUE_STRING ? description : value_text("")},
               {"parameters", parameters});
    return OBJECT(mem, {"type", value_text("function")}, {"function", function});
}

void dialog_add_late_tool(dialog *d, value tool) {
    const value function = value_get(tool, "function");
    const value name = value_get(function, "name");
    if (arena_failed(d->c->mem)) {
        return;
    }
    const value known = value_get_str(d->late_tools, name.string);
    const bool is_described = known.kind == VALUE_DICT && known.dict == tool.dict;
    value_set_str(d->c->mem, d->late_tools, name.string, tool);
    dialog_add_text(d, STR("This tool can be called from now on:"));
    dialog_add_text(d, is_described ? name.string : fields_json(d->c->mem, function).string);
}

/* Absent if there are no pieces. */
static str joined(arena *mem, value pieces) {
    return value_count(pieces) > 0 ? fields_join(mem, pieces, STR("\n")).string : (str){0};
}

static chat_message finish_message(arena *mem, const dialog_message *source) {
    const size_t n_calls = value_count(source->calls) / CALL_FIELD_COUNT;
    chat_tool_call *calls = arena_alloc(mem, n_calls, sizeof *calls);
    for (size_t i = 0; calls != NULL && i < n_calls; i++) {
        const size_t row = i * CALL_FIELD_COUNT;
        calls[i] = (chat_tool_call){value_at(source->calls, row + CALL_ID).string,
                                    value_at(source->calls, row + CALL_NAME).string,
                                    value_at(source->calls, row + CALL_ARGUMENTS).string};
    }
    return (chat_message){.role = source->role,
                          .content = joined(mem, source->texts),
                          .reasoning = joined(mem, source->thoughts),
                          .name = source->name,
                          .tool_call_id = source->call_id,
                          .tool_calls = calls,
                          .n_tool_calls = n_calls};
}

static int compare_results(const void *left, const void *right) {
    const dialog_message *a = left;
    const dialog_message *b = right;
    const bool is_earlier =
        a->call_place != b->call_place ? a->call_place < b->call_place : a->index < b->index;
    return a->index == b->index ? 0 : is_earlier ? -1 : 1;
}

/* Agents send results in the order in which their tools finished. Most templates show no ids, so a
 * model can match results with calls only by their order. */
static void sort_results(dialog_message *messages, size_t n_messages) {
    for (size_t begin = 0, end = 0; begin < n_messages; begin = ++end) {
        while (end < n_messages && str_is(messages[end].role, "tool")) {
            end++;
        }
        qsort(messages + begin, end - begin, sizeof *messages, compare_results);
    }
}

/* NULL if memory runs out. */
static chat_message *finish_messages(const dialog *d, size_t *n_messages) {
    arena *mem = d->c->mem;
    dialog_message *kept = arena_alloc(mem, d->n_messages, sizeof *kept);
    chat_message *messages = arena_alloc(mem, d->n_messages, sizeof *messages);
    if (kept == NULL || messages == NULL) {
        return NULL;
    }
    for (const dialog_message *m = d->first; m != NULL; m = m->next) {
        if (value_count(m->texts) > 0 || !str_is(m->role, "system")) {
            kept[(*n_messages)++] = *m;
        }
    }
    sort_results(kept, *n_messages);
    for (size_t i = 0; i < *n_messages; i++) {
        messages[i] = finish_message(mem, &kept[i]);
    }
    return messages;
}

static value list_late_tools(const dialog *d) {
    const value list = value_list_create(d->c->mem);
    for (size_t i = 0; i < value_count(d->late_tools); i++) {
        value_push(d->c->mem, list, value_at(d->late_tools, i));
    }
    return list;
}

error_code dialog_prepare(dialog *d, ls_request_options *request, chat_turn *out, error_info *err) {
    arena *mem = d->c->mem;
    const size_t n_tools = value_count(d->tools) + value_count(d->late_tools);
    if (n_tools > DIALOG_MAX_TOOLS) {
        return error_set(err, ERROR_LIMIT, "%zu 'tools' exceed the limit of %d tools", n_tools,
                         DIALOG_MAX_TOOLS);
    }
    size_t n_messages = 0;
    const chat_message *messages = finish_messages(d, &n_messages);
    d->options.late_tools = list_late_tools(d);
    if (arena_failed(mem)) {
        return error_memory(err);
    }
    if (n_messages == 0) {
        return error_set(err, ERROR_INPUT, "the conversation has no messages");
    }
    const chat_conversation conversation = {
        .messages = messages,
        .n_messages = n_messages,
        .tools = fields_if(value_count(d->tools) > 0, d->tools),
        .variables = d->variables,
        .add_generation_prompt = d->add_generation_prompt && !d->continue_last,
        .continue_last = d->continue_last,
    };
    return chat_prepare(d->c->served->tmpl, &conversation, &d->options, mem, request, out, err);
}
