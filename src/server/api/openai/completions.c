/* completions.c: the adapters for OpenAI's chat and text completions. */
#include "engine/introspect.h"
#include "server/api/constraint.h"
#include "server/api/foreign_fields.h"
#include "server/api/infill.h"
#include "server/api/logprobs.h"
#include "server/api/openai/input.h"
#include "server/api/prompts.h"
#include "server/api/raw_input.h"
#include "server/api/response_writer.h"
#include "server/fields.h"
#include "server/generate/usage.h"
#include "server/routes.h"

enum { MAX_GAPS = 128 };

static const response_hooks chat_hooks;

static bool is_chat(const response_writer *writer) {
    return writer->hooks == &chat_hooks;
}

static value envelope(const response_writer *writer, value choices) {
    const char *object = !is_chat(writer) ? "text_completion"
                         : writer->stream ? "chat.completion.chunk"
                                          : "chat.completion";
    return OBJECT(writer->mem, {"id", value_text(writer->id)}, {"object", value_text(object)},
                  {"created", value_int(writer->created_seconds)},
                  {"model", value_text(writer->req->served->name)},
                  {"system_fingerprint", value_text("lockstep-" LOCKSTEP_VERSION)},
                  {"choices", choices});
}

static value with_usage(const response_writer *writer, value body) {
    arena *mem = writer->mem;
    const value details = OBJECT(mem, {"cached_tokens", fields_count(writer->usage.n_reused)});
    const value reply_details =
        OBJECT(mem, {"reasoning_tokens", fields_count(writer->n_reasoning_tokens)});
    value_set(
        mem, body, "usage",
        OBJECT(mem, {"prompt_tokens", fields_count(writer->usage.n_prompt)},
               {"completion_tokens", fields_count(writer->usage.n_generated)},
               {"total_tokens", fields_count(writer->usage.n_prompt + writer->usage.n_generated)},
               {"prompt_tokens_details", details},
               {"completion_tokens_details", fields_if(is_chat(writer), reply_details)}));
    value_set(mem, body, "timings", usage_timings(mem, &writer->usage));
    return body;
}

static value finish_reason(const generation_event *event) {
    if (event->kind != GENERATION_STOP) {
        return value_null();
    }
    if (!generation_event_is_complete(event)) {
        return value_text("length");
    }
    const bool has_calls = event->parts != NULL && message_parts_outcome(event->parts).n_calls > 0;
    return value_text(has_calls ? "tool_calls" : "stop");
}

static value logprobs_of(const response_writer *writer, const generation_event *event) {
    const bool is_delta = event->kind == GENERATION_TEXT; /* clients read its list unchecked */
    if (!writer->spec.options.logprobs || (event->n_tokens == 0 && !is_delta)) {
        return value_null();
    }
    const tokenizer *tok = engine_tokenizer(writer->req->served->engine);
    if (!is_chat(writer)) {
        return logprobs_columns(writer->mem, tok, event);
    }
    const value content = logprobs_content(writer->mem, tok, event);
    return OBJECT(writer->mem, {"content", content});
}

static value choice_of(const response_writer *writer, const generation_event *event,
                       value content) {
    const char *key = !is_chat(writer) ? "text" : writer->stream ? "delta" : "message";
    return OBJECT(writer->mem, {"index", fields_count(event->output)}, {key, content},
                  {"logprobs", logprobs_of(writer, event)},
                  {"finish_reason", finish_reason(event)});
}

static value tool_call_of(const response_writer *writer, const message_part *part) {
    arena *mem = writer->mem;
    const bool is_custom = openai_input_is_custom(writer->req, part->name);
    const char *type = is_custom ? "custom" : "function";
    const value text =
        is_custom ? raw_input_read(&(raw_input){0}, mem, part->text) : value_str(part->text);
    const value call =
        OBJECT(mem, {"name", value_str(part->name)}, {is_custom ? "input" : "arguments", text});
    return OBJECT(mem, {"index", fields_if(writer->stream, fields_count(part->call_index))},
                  {"id", value_str(part->call_id)}, {"type", value_text(type)}, {type, call});
}

static value message_of(const response_writer *writer, const message_parts *parts) {
    arena *mem = writer->mem;
    const value lists[] = {[PART_TEXT] = value_list_create(mem),
                           [PART_REASONING] = value_list_create(mem),
                           [PART_CALL] = value_list_create(mem)};
    for (size_t i = 0; i < message_parts_count(parts); i++) {
        const message_part part = message_parts_at(parts, i);
        value_push(mem, lists[part.kind],
                   part.kind == PART_CALL ? tool_call_of(writer, &part) : value_str(part.text));
    }
    const bool has_calls = value_count(lists[PART_CALL]) > 0;
    const bool has_text = value_count(lists[PART_TEXT]) > 0 || !has_calls;
    const value text = fields_join(mem, lists[PART_TEXT], STR(""));
    const value reasoning = fields_join(mem, lists[PART_REASONING], STR(""));
    return OBJECT(
        mem, {"role", value_text("assistant")}, {"content", has_text ? text : value_null()},
        {"reasoning_content", fields_if(value_count(lists[PART_REASONING]) > 0, reasoning)},
        {"tool_calls", fields_if(has_calls, lists[PART_CALL])});
}

static value whole(const response_writer *writer, const generation_event *outputs,
                   size_t n_outputs) {
    const value choices = value_list_create(writer->mem);
    for (size_t i = 0; i < n_outputs; i++) {
        const value content =
            is_chat(writer) ? message_of(writer, outputs[i].parts) : value_str(outputs[i].text);
        value_push(writer->mem, choices, choice_of(writer, &outputs[i], content));
    }
    return with_usage(writer, envelope(writer, choices));
}

static value chunk_of(const response_writer *writer, const generation_event *event, value content) {
    return envelope(writer, fields_list_of(writer->mem, choice_of(writer, event, content)));
}

/* The chunk that has the event's own data, of those that it becomes. */
static void send_last_chunk(response_writer *writer, const generation_event *event, value content) {
    const value chunk = chunk_of(writer, event, content);
    if (event->kind == GENERATION_PROGRESS) {
        value_set(writer->mem, chunk, "prompt_progress",
                  usage_progress(writer->mem, &event->usage));
    }
    if (event->kind == GENERATION_STOP || writer->timings_per_token) {
        value_set(writer->mem, chunk, "timings", usage_timings(writer->mem, &event->usage));
    }
    if (writer->return_drafters) {
        value_set(writer->mem, chunk, "drafters", usage_drafters(writer->mem, event));
    }
    response_writer_send(writer, chunk);
}

/* Whether the event needs a chunk even if it adds no text. */
static bool is_wanted(const response_writer *writer, const generation_event *event) {
    return event->kind == GENERATION_PROGRESS
               ? writer->return_progress
               : event->kind == GENERATION_STOP || writer->spec.options.logprobs ||
                     writer->return_drafters;
}

static void on_text_event(response_writer *writer, const generation_event *event) {
    if (event->text.len > 0 || is_wanted(writer, event)) {
        send_last_chunk(writer, event, value_str(event->text));
    }
}

/* Undefined if the step adds nothing that the client sees. */
static value call_piece_of(const response_writer *writer, const part_step *step, size_t output) {
    arena *mem = writer->mem;
    raw_input *input = (raw_input *)writer->adapter + output;
    if (step->kind == STEP_OPEN) {
        *input = (raw_input){0};
        return tool_call_of(writer, &step->part);
    }
    const bool is_custom = openai_input_is_custom(writer->req, step->part.name);
    const value added =
        is_custom ? raw_input_read(input, mem, step->part.text) : value_str(step->added);
    const value call = OBJECT(mem, {is_custom ? "input" : "arguments", added});
    return fields_if(step->kind == STEP_ADD && added.string.len > 0,
                     OBJECT(mem, {"index", fields_count(step->part.call_index)},
                            {is_custom ? "custom" : "function", call}));
}

/* Undefined for a step that this protocol does not show. */
static value delta_of(const response_writer *writer, const part_step *step, size_t output) {
    arena *mem = writer->mem;
    if (step->part.kind != PART_CALL) {
        const char *key = step->part.kind == PART_TEXT ? "content" : "reasoning_content";
        return fields_if(step->kind == STEP_ADD, OBJECT(mem, {key, value_str(step->added)}));
    }
    const value piece = call_piece_of(writer, step, output);
    return fields_if(value_is_set(piece), OBJECT(mem, {"tool_calls", fields_list_of(mem, piece)}));
}

static void on_chat_event(response_writer *writer, const generation_event *event) {
    const generation_event bare = {.kind = GENERATION_TEXT, .output = event->output};
    /* The role comes in a chunk of its own, as OpenAI sends it: the SDK's accumulator would count
     * a first chunk's log-probabilities twice. */
    if (event->is_first) {
        const value opening =
            OBJECT(writer->mem, {"role", value_text("assistant")}, {"content", value_null()});
        response_writer_send(writer, chunk_of(writer, &bare, opening));
    }
    value held = {0};
    for (size_t i = 0; event->kind == GENERATION_TEXT && i < message_parts_step_count(event->parts);
         i++) {
        const part_step step = message_parts_step_at(event->parts, i);
        const value delta = delta_of(writer, &step, event->output);
        if (value_is_set(delta) && value_is_set(held)) {
            response_writer_send(writer, chunk_of(writer, &bare, held));
        }
        held = value_is_set(delta) ? delta : held;
    }
    if (value_is_set(held) || is_wanted(writer, event)) {
        send_last_chunk(writer, event, value_is_set(held) ? held : value_dict_create(writer->mem));
    }
}

static void on_end(response_writer *writer) {
    if (writer->include_usage) {
        response_writer_send(writer,
                             with_usage(writer, envelope(writer, value_list_create(writer->mem))));
    }
}

static const response_hooks chat_hooks = {.id_prefix = "chatcmpl-",

                                          .whole = whole,
                                          .on_event = on_chat_event,
                                          .on_end = on_end};
static const response_hooks text_hooks = {
    .id_prefix = "cmpl-", .whole = whole, .on_event = on_text_event, .on_end = on_end};

/* A field that holds how many alternatives to list; to give it turns log-probabilities on. */
static error_code read_top_count(response_writer *writer, const char *name, error_info *err) {
    int64_t n_top = -1;
    TRY(field_int(writer->req->body, name, 0, INT32_MAX, &n_top, err));
    if (n_top >= 0) {
        writer->spec.options.logprobs = true;
        writer->spec.options.n_top_logprobs = (size_t)n_top;
    }
    return ERROR_NONE;
}

error_code openai_chat(api_request *req, error_info *err) {
    response_writer writer;
    TRY(response_writer_init(&writer, req, &chat_hooks, err));
    TRY(read_top_count(&writer, "top_logprobs", err));
    writer.spec.options.logprobs = writer.spec.options.n_top_logprobs > 0;
    TRY(field_bool(req->body, "logprobs", &writer.spec.options.logprobs, err));

    /* For each choice, how far its open call of a custom tool has been sent. */
    writer.adapter = arena_alloc(req->mem, writer.spec.n_choices, sizeof(raw_input));
    TRY(writer.adapter != NULL ? ERROR_NONE : error_memory(err));

    chat_builder builder;
    TRY(openai_input_read(req, &builder, err));
    TRY(response_writer_set_chat(&writer, &builder, err));
    return response_writer_run(&writer, err);
}

static error_code refuse_legacy_modes(const response_writer *writer, error_info *err) {
    bool echo = false;
    int64_t best_of = 1;
    TRY(field_bool(writer->req->body, "echo", &echo, err));
    TRY(field_int(writer->req->body, "best_of", 1, INT32_MAX, &best_of, err));
    const char *name = echo ? "echo" : (size_t)best_of > writer->spec.n_choices ? "best_of" : NULL;
    return name == NULL ? ERROR_NONE
                        : error_set(err, ERROR_UNSUPPORTED, "'%s' is not supported", name);
}

/* With a suffix, the model fills the gap between it and each prompt, as in /infill. */
static error_code read_gaps(api_request *req, str suffix, generation_spec *spec, error_info *err) {
    const value body = req->body;
    const value given = value_get(body, "prompt");
    TRY(field_require(body, "prompt", err));
    const bool is_list =
        given.kind == VALUE_LIST && value_count(given) > 0 && value_at(given, 0).kind != VALUE_INT;
    const size_t n_prompts = is_list ? value_count(given) : 1;
    if (n_prompts > MAX_GAPS) {
        return error_set(err, ERROR_LIMIT, "'suffix' takes at most %d prompts", MAX_GAPS);
    }
    generation_prompt *prompts = arena_alloc(req->mem, n_prompts, sizeof *prompts);
    error_code code = prompts != NULL ? ERROR_NONE : error_memory(err);
    for (size_t i = 0; i < n_prompts && code == ERROR_NONE; i++) {
        req->body = OBJECT(req->mem, {"input_prefix", is_list ? value_at(given, i) : given},
                           {"input_suffix", value_str(suffix)});
        code = infill_read_prompt(req, spec->options.max_tokens, &prompts[i], &(bool){false}, err);
    }
    req->body = body;
    spec->prompts = prompts;
    spec->n_prompts = n_prompts;
    return code == ERROR_NONE ? code : error_wrap(err, code, "'prompt' with 'suffix'");
}

error_code openai_completion(api_request *req, error_info *err) {
    response_writer writer;
    TRY(response_writer_init(&writer, req, &text_hooks, err));
    TRY(refuse_legacy_modes(&writer, err));
    TRY(foreign_fields_check(req, err));
    TRY(read_top_count(&writer, "logprobs", err));
    TRY(constraint_apply(req, &writer.spec, err));
    str suffix = {0};
    TRY(field_text(req->body, "suffix", &suffix, err));
    TRY(suffix.len > 0 ? read_gaps(req, suffix, &writer.spec, err)
                       : prompts_read_raw(req, &writer.spec, err));
    return response_writer_run(&writer, err);
}
