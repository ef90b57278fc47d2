/* chat_builder.c: keeps each message as lists of pieces, and joins them once, at the end. */
#include "server/api/chat_builder.h"

#include <stdlib.h>

#include "server/api/chat_settings.h"
#include "server/api/foreign_fields.h"

/* Claude Code puts this line first, and changes it from one request or conversation to the next. */
#define BILLING_LINE "x-anthropic-billing-header:"

enum { CALL_ID, CALL_NAME, CALL_ARGUMENTS, CALL_FIELD_COUNT };

struct builder_message {
    str role, name, call_id;
    value texts; /* strings, and indices of images */
    value thoughts;
    value calls; /* [n_calls][CALL_FIELD_COUNT] strings */
    size_t index;
    size_t call_place; /* of a result: where its call is in the builder's `call_names` */
    builder_message *next;
};

error_code chat_builder_init(chat_builder *builder, api_request *req, error_info *err) {
    *builder = (chat_builder){.req = req,
                              .images.req = req,
                              .tools = value_list_create(req->mem),
                              .add_generation_prompt = true,
                              .late_tools = value_dict_create(req->mem),
                              .call_names = value_list_create(req->mem),
                              .call_places = value_dict_create(req->mem)};
    TRY(foreign_fields_check(req, err));
    return chat_settings_read(req, &builder->options, &builder->variables, err);
}

typedef struct {
    chat_builder *builder;
    field_reader *read;
    void *context;
    size_t n_read, newest;
} message_walk;

static error_code read_next(void *context, value source, error_info *err) {
    message_walk *walk = context;
    walk->builder->is_in_newest = walk->n_read++ >= walk->newest;
    return walk->read(walk->context, source, err);
}

error_code chat_builder_read_each(chat_builder *builder, value owner, const char *name,
                                  field_reader *read, void *context, error_info *err) {
    message_walk walk = {.builder = builder, .read = read, .context = context};
    const value messages = value_get(owner, name);
    for (size_t i = 0; i < value_count(messages); i++) {
        const value role = value_get(value_at(messages, i), "role");
        if (!value_is_text(role, "system") && !value_is_text(role, "developer") &&
            !value_is_text(role, "assistant")) {
            walk.newest = i;
        }
    }
    return field_each(owner, name, read_next, &walk, err);
}

void chat_builder_note_loss(chat_builder *builder, const char *kind, str name) {
    const char *what =
        arena_printf(builder->req->mem, "%s %.*s", kind, CHAT_BUILDER_NAME_ARG(name));
    api_request_note_loss(builder->req, what != NULL ? what : kind);
}

error_code chat_builder_begin(chat_builder *builder, str role, str name, str call_id,
                              error_info *err) {
    if (builder->n_messages == CHAT_BUILDER_MAX_MESSAGES) {
        return error_set(err, ERROR_LIMIT, "the conversation exceeds the limit of %d messages",
                         CHAT_BUILDER_MAX_MESSAGES);
    }
    arena *mem = builder->req->mem;
    builder_message *message = arena_alloc(mem, 1, sizeof *message);
    if (message == NULL) {
        return error_memory(err);
    }
    const value place =
        value_get_str(builder->call_places, call_id.ptr != NULL ? call_id : STR(""));
    const size_t call_place = place.kind == VALUE_INT ? (size_t)place.integer : SIZE_MAX;
    /* Some templates head a result with its tool's name, which most clients leave out. */
    const value called = value_at(builder->call_names, call_place);
    const bool borrows_name = name.ptr == NULL && value_is_set(called);
    *message = (builder_message){.role = role,
                                 .name = borrows_name ? called.string : name,
                                 .call_id = call_id,
                                 .texts = value_list_create(mem),
                                 .thoughts = value_list_create(mem),
                                 .calls = value_list_create(mem),
                                 .index = builder->n_messages,
                                 .call_place = call_place};
    *(builder->last != NULL ? &builder->last->next : &builder->first) = message;
    builder->last = message;
    builder->n_messages++;
    return ERROR_NONE;
}

error_code chat_builder_begin_role(chat_builder *builder, str role, error_info *err) {
    return chat_builder_begin(builder, role, (str){0}, (str){0}, err);
}

error_code chat_builder_begin_result(chat_builder *builder, str call_id, error_info *err) {
    return chat_builder_begin(builder, STR("tool"), (str){0}, call_id, err);
}

error_code chat_builder_join_assistant(chat_builder *builder, error_info *err) {
    return chat_builder_is_in(builder, "assistant")
               ? ERROR_NONE
               : chat_builder_begin_role(builder, STR("assistant"), err);
}

bool chat_builder_is_in(const chat_builder *builder, const char *role) {
    return builder->last != NULL && str_is(builder->last->role, role);
}

bool chat_builder_can_continue(const chat_builder *builder) {
    return chat_builder_is_in(builder, "assistant") && value_count(builder->last->calls) == 0;
}

void chat_builder_add_text(chat_builder *builder, str text) {
    if (chat_builder_is_in(builder, "system") && str_starts_with(text, STR(BILLING_LINE))) {
        const size_t line_end = str_find(text, STR("\n"), 0);
        if (line_end >= text.len - 1) {
            return;
        }
        text = str_slice(text, line_end + 1, text.len);
    }
    value_push(builder->req->mem, builder->last->texts, value_str(text));
}

error_code chat_builder_add_image(chat_builder *builder, str type, const attachment *file,
                                  error_info *err) {
    str note = {0};
    const value index = fields_count(builder->images.n_images);
    TRY(images_add(&builder->images, type, file, &note, err));
    value_push(builder->req->mem, builder->last->texts, note.ptr != NULL ? value_str(note) : index);
    return ERROR_NONE;
}

void chat_builder_add_reasoning(chat_builder *builder, str text) {
    if (text.len > 0) {
        value_push(builder->req->mem, builder->last->thoughts, value_str(text));
    }
}

void chat_builder_add_call(chat_builder *builder, str id, str name, value arguments) {
    arena *mem = builder->req->mem;
    value_push(mem, builder->last->calls, value_str(id));
    value_push(mem, builder->last->calls, value_str(name));
    value_push(mem, builder->last->calls,
               arguments.kind == VALUE_STRING ? arguments
               : value_is_set(arguments)      ? fields_json(mem, arguments)
                                              : value_text("{}"));
    if (id.len > 0) {
        value_set_str(mem, builder->call_places, id,
                      fields_count(value_count(builder->call_names)));
        value_push(mem, builder->call_names, value_str(name));
    }
}

value chat_builder_make_tool(arena *mem, str name, value description, value parameters) {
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

void chat_builder_add_late_tool(chat_builder *builder, value tool) {
    const value function = value_get(tool, "function");
    const value name = value_get(function, "name");
    if (arena_failed(builder->req->mem)) {
        return;
    }
    const value known = value_get_str(builder->late_tools, name.string);
    const bool is_described = known.kind == VALUE_DICT && known.dict == tool.dict;
    value_set_str(builder->req->mem, builder->late_tools, name.string, tool);
    chat_builder_add_text(builder, STR("This tool can be called from now on:"));
    chat_builder_add_text(builder, is_described ? name.string
                                                : fields_json(builder->req->mem, function).string);
}

/* Absent if there are no pieces. */
static str joined(arena *mem, value pieces) {
    return value_count(pieces) > 0 ? fields_join(mem, pieces, STR("\n")).string : (str){0};
}

static str joined_content(const chat_builder *builder, value pieces) {
    arena *mem = builder->req->mem;
    const image_list *images = &builder->images;
    if (images->n_images == 0 || value_count(pieces) == 0) {
        return joined(mem, pieces);
    }
    strbuf content = {0};
    bool follows_text = false;
    for (size_t i = 0; i < value_count(pieces); i++) {
        const value piece = value_at(pieces, i);
        const bool is_text =
            piece.kind == VALUE_STRING || !images_is_shown(images, (size_t)piece.integer);
        strbuf_add(&content, is_text && follows_text ? STR("\n") : STR(""));
        strbuf_add(&content, piece.kind == VALUE_STRING ? piece.string
                             : !is_text && builder->writes_media_markers
                                 ? str_from(builder->req->media_marker)
                                 : images_text(images, (size_t)piece.integer));
        follows_text = is_text;
    }
    return fields_keep(mem, &content).string;
}

static chat_message finish_message(const chat_builder *builder, const builder_message *source) {
    arena *mem = builder->req->mem;
    const size_t n_calls = value_count(source->calls) / CALL_FIELD_COUNT;
    chat_tool_call *calls = arena_alloc(mem, n_calls, sizeof *calls);
    for (size_t i = 0; calls != NULL && i < n_calls; i++) {
        const size_t row = i * CALL_FIELD_COUNT;
        calls[i] = (chat_tool_call){value_at(source->calls, row + CALL_ID).string,
                                    value_at(source->calls, row + CALL_NAME).string,
                                    value_at(source->calls, row + CALL_ARGUMENTS).string};
    }
    return (chat_message){.role = source->role,
                          .content = joined_content(builder, source->texts),
                          .reasoning = joined(mem, source->thoughts),
                          .name = source->name,
                          .tool_call_id = source->call_id,
                          .tool_calls = calls,
                          .n_tool_calls = n_calls};
}

static int compare_results(const void *left, const void *right) {
    const builder_message *a = left;
    const builder_message *b = right;
    const bool is_earlier =
        a->call_place != b->call_place ? a->call_place < b->call_place : a->index < b->index;
    return a->index == b->index ? 0 : is_earlier ? -1 : 1;
}

/* Agents send results in the order in which their tools finished. Most templates show no ids, so a
 * model can match results with calls only by their order. */
static void sort_results(builder_message *messages, size_t n_messages) {
    for (size_t begin = 0, end = 0; begin < n_messages; begin = ++end) {
        while (end < n_messages && str_is(messages[end].role, "tool")) {
            end++;
        }
        qsort(messages + begin, end - begin, sizeof *messages, compare_results);
    }
}

/* NULL if memory runs out. */
static chat_message *finish_messages(const chat_builder *builder, size_t *n_messages) {
    arena *mem = builder->req->mem;
    builder_message *kept = arena_alloc(mem, builder->n_messages, sizeof *kept);
    chat_message *messages = arena_alloc(mem, builder->n_messages, sizeof *messages);
    if (kept == NULL || messages == NULL) {
        return NULL;
    }
    for (const builder_message *m = builder->first; m != NULL; m = m->next) {
        if (value_count(m->texts) > 0 || !str_is(m->role, "system")) {
            kept[(*n_messages)++] = *m;
        }
    }
    sort_results(kept, *n_messages);
    for (size_t i = 0; i < *n_messages; i++) {
        messages[i] = finish_message(builder, &kept[i]);
    }
    return messages;
}

static value list_late_tools(const chat_builder *builder) {
    const value list = value_list_create(builder->req->mem);
    for (size_t i = 0; i < value_count(builder->late_tools); i++) {
        value_push(builder->req->mem, list, value_at(builder->late_tools, i));
    }
    return list;
}

static error_code prepare_turn(chat_builder *builder, ls_request_options *request, chat_turn *out,
                               error_info *err) {
    arena *mem = builder->req->mem;
    size_t n_messages = 0;
    const chat_message *messages = finish_messages(builder, &n_messages);
    builder->options.late_tools = list_late_tools(builder);
    if (arena_failed(mem)) {
        return error_memory(err);
    }
    if (n_messages == 0) {
        return error_set(err, ERROR_INPUT, "the conversation has no messages");
    }
    builder->conversation = (chat_conversation){
        .messages = messages,
        .n_messages = n_messages,
        .tools = fields_if(value_count(builder->tools) > 0, builder->tools),
        .variables = builder->variables,
        .images = builder->images.marks,
        .add_generation_prompt = builder->add_generation_prompt && !builder->continue_last,
        .continue_last = builder->continue_last,
    };
    return chat_prepare(builder->req->served->tmpl, &builder->conversation, &builder->options, mem,
                        request, out, err);
}

error_code chat_builder_prepare(chat_builder *builder, ls_request_options *request, chat_turn *out,
                                error_info *err) {
    const size_t n_tools = value_count(builder->tools) + value_count(builder->late_tools);
    if (n_tools > CHAT_BUILDER_MAX_TOOLS) {
        return error_set(err, ERROR_LIMIT, "%zu 'tools' exceed the limit of %d tools", n_tools,
                         CHAT_BUILDER_MAX_TOOLS);
    }
    TRY(images_open(&builder->images, err));
    const ls_request_options given = request != NULL ? *request : (ls_request_options){0};
    for (bool has_lost = true; has_lost;) {
        if (request != NULL) {
            *request = given;
        }
        TRY(prepare_turn(builder, request, out, err));
        const size_t n_enough = builder->options.enough_tokens;
        if (builder->writes_media_markers || (n_enough > 0 && out->n_tokens > n_enough)) {
            break; /* the tokens lack some images */
        }
        TRY(images_check(&builder->images, out, &has_lost, err));
    }
    return ERROR_NONE;
}
