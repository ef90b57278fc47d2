/* turn.c: settles thinking and tools, builds the prompt, and fills in the request. */
#include "chat/turn.h"

#include <math.h>

#include "chat/prompt.h"
#include "chat/reply_grammar.h"
#include "chat/reply_spec.h"
#include "chat/template.h"
#include "chat/tools.h"

typedef struct {
    const chat_template *tmpl;
    const chat_variant *variant;
    const chat_options *options;
    arena *mem;
    chat_conversation conversation;
    chat_message continued; /* the start of the reply, if `spec->is_continued` */
    bool is_thinking_off;
    reply_spec *spec;
    prompt_buffer prompt;
} preparation;

static const chat_syntax *syntax_of(const preparation *p) {
    return p->variant->traits.syntax;
}

/* Thinking */

static bool is_thinking_off(const chat_options *options, value variables) {
    if (options->has_reasoning_budget && options->reasoning_budget_tokens == 0) {
        return true;
    }
    if (options->thinking != CHAT_THINKING_DEFAULT || options->effort.ptr != NULL) {
        return options->thinking == CHAT_THINKING_OFF || str_is(options->effort, "none");
    }
    const value given = value_get(variables, "enable_thinking");
    return given.kind == VALUE_BOOL && !given.boolean;
}

static error_code settle_thinking(preparation *p, error_info *err) {
    const value given = p->conversation.variables;
    const value variables = value_dict_create(p->mem);
    for (size_t i = 0; given.kind == VALUE_DICT && i < value_count(given); i++) {
        value_set_key(p->mem, variables, value_key_at(given, i), value_at(given, i));
    }
    p->is_thinking_off = is_thinking_off(p->options, given);
    value_set(p->mem, variables, "enable_thinking", value_bool(!p->is_thinking_off));
    p->conversation.variables = variables;

    const str effort = p->options->effort;
    if (effort.ptr != NULL && effort_find(effort) == N_EFFORTS) {
        return error_set(err, ERROR_INPUT,
                         "unknown reasoning effort '%.*s': use none, minimal, low, medium, high, "
                         "xhigh or max",
                         STR_ARG(effort));
    }
    if (effort.ptr != NULL) {
        value_set(p->mem, variables, "reasoning_effort", value_str(effort));
    }
    return ERROR_NONE;
}

/* Tools */

/* The token without which no call can be made, or TOKEN_NONE. */
static uint32_t call_token(const preparation *p) {
    const char *spelling = syntax_of(p)->grammar.call_token;
    return spelling != NULL ? tokenizer_find_special(p->tmpl->tok, str_from(spelling)) : TOKEN_NONE;
}

static error_code settle_tools(preparation *p, error_info *err) {
    const chat_options *options = p->options;
    if (options->tool_choice == CHAT_TOOLS_NONE) {
        p->spec->bars_calls =
            value_count(p->conversation.tools) > 0 && syntax_of(p)->grammar.bars_calls;
        if (call_token(p) == TOKEN_NONE && !p->spec->bars_calls) {
            p->conversation.tools = (value){0};
            p->variant = &p->tmpl->plain;
            p->spec->traits = &p->variant->traits;
        }
        return ERROR_NONE;
    }
    const value tools = p->spec->tools = value_dict_create(p->mem);
    const value strict = p->spec->strict_tools = value_dict_create(p->mem);
    TRY(tools_index(p->mem, tools, strict, p->conversation.tools, err));
    TRY(tools_index(p->mem, tools, strict, options->late_tools, err));
    if (arena_failed(p->mem)) {
        return error_memory(err);
    }
    if (options->tool_choice == CHAT_TOOLS_NAMED &&
        value_find_key(tools, value_str(options->tool_name)) == SIZE_MAX) {
        return error_set(err, ERROR_INPUT, "'tool_choice' names '%.*s', which is not in 'tools'",
                         STR_ARG(options->tool_name));
    }
    if (options->tool_choice == CHAT_TOOLS_REQUIRED && value_count(tools) == 0) {
        return error_set(err, ERROR_INPUT, "'tool_choice' requires a call, but there are no tools");
    }
    return ERROR_NONE;
}

static void ban_calls(const preparation *p, ls_request_options *request) {
    const uint32_t token = call_token(p);
    ls_logit_bias *biases = arena_alloc(p->mem, request->n_biases + 1, sizeof *biases);
    if (token == TOKEN_NONE || biases == NULL) {
        return;
    }
    for (size_t i = 0; i < request->n_biases; i++) {
        biases[i] = request->biases[i];
    }
    biases[request->n_biases++] = (ls_logit_bias){token, -INFINITY};
    request->biases = biases;
}

/* The end of the prompt */

static void add_markup(preparation *p, const char *text) {
    prompt_add(&p->prompt, str_from(text), ORIGIN_TEMPLATE);
}

static void open_reasoning(preparation *p) {
    const chat_traits *traits = &p->variant->traits;
    if (p->spec->place == REPLY_AT_START) {
        add_markup(p, traits->has_newline_before_reasoning ? "\n" : "");
        add_markup(p, traits->reasoning->open);
        add_markup(p, traits->reasoning->pad);
        p->spec->place = REPLY_IN_REASONING;
    } else if (p->spec->place == REPLY_IN_REASONING && p->spec->lacks_padding) {
        add_markup(p, traits->reasoning->pad);
        p->spec->lacks_padding = false;
    }
}

static void close_reasoning(preparation *p) {
    const reasoning_syntax *reasoning = p->variant->traits.reasoning;
    if (reasoning != NULL && p->spec->place == REPLY_IN_REASONING) {
        add_markup(p, reasoning->pad);
        add_markup(p, reasoning->close);
        add_markup(p, reasoning->gap);
        p->spec->place = REPLY_AFTER_REASONING;
        p->spec->lacks_padding = false;
    }
}

/* As in llama-server, a final assistant message follows the header of a reply. */
static error_code take_continued(preparation *p, error_info *err) {
    chat_conversation *c = &p->conversation;
    const chat_message *last = c->n_messages > 1 ? &c->messages[c->n_messages - 1] : NULL;
    if (!c->continue_last || last == NULL || !str_is(last->role, "assistant")) {
        return ERROR_NONE;
    }
    if (last->n_tool_calls > 0) {
        return error_set(err, ERROR_INPUT, "cannot continue a message that has tool calls");
    }
    p->continued = *last;
    p->spec->is_continued = last->content.len + last->reasoning.len > 0;
    c->n_messages--;
    c->continue_last = false;
    c->add_generation_prompt = true;
    return ERROR_NONE;
}

static void add_continued(preparation *p) {
    const chat_traits *traits = &p->variant->traits;
    chat_message *m = &p->continued;
    const bool is_closed = history_split_reasoning(traits->reasoning, m) || m->content.len > 0;
    const bool always_opens =
        traits->reasoning != NULL && traits->reasoning->always_opens && traits->has_thinking_switch;
    if (traits->reasoning != NULL && (m->reasoning.len > 0 || always_opens || !is_closed)) {
        open_reasoning(p);
    }
    if (p->spec->place == REPLY_IN_REASONING) {
        prompt_add(&p->prompt, m->reasoning, ORIGIN_ASSISTANT);
    }
    if (is_closed) {
        close_reasoning(p);
        const char *header = traits->reasoning != NULL ? traits->reasoning->answer
                                                       : traits->syntax->history.answer_header;
        add_markup(p, header != NULL ? header : "");
        prompt_add(&p->prompt, m->content, ORIGIN_ASSISTANT);
        p->spec->place = REPLY_IN_TEXT;
        p->spec->lacks_padding = false;
        p->spec->answer_start = value_str_copy(p->mem, m->content).string;
    }
}

/* Solar's template skips reasoning at a low effort. */
static bool has_empty_message(const preparation *p, const reasoning_syntax *reasoning) {
    const char *empty =
        arena_printf(p->mem, "%s%s%s", reasoning->open, reasoning->close, reasoning->gap);
    return empty != NULL && prompt_ends_with(&p->prompt, empty);
}

static void end_prompt(preparation *p) {
    const reasoning_syntax *reasoning = p->variant->traits.reasoning;
    reply_spec *spec = p->spec;
    const bool has_header = p->conversation.add_generation_prompt && !p->conversation.continue_last;
    if (p->conversation.continue_last) {
        spec->place = REPLY_IN_TEXT;
    } else if (has_header && reasoning != NULL && !reasoning->is_message) {
        spec->place = prompt_ends_with(&p->prompt, reasoning->open)    ? REPLY_IN_REASONING
                      : prompt_ends_with(&p->prompt, reasoning->close) ? REPLY_AFTER_REASONING
                                                                       : REPLY_AT_START;
        spec->lacks_padding =
            spec->place != REPLY_AT_START && !str_ends_with(strbuf_str(&p->prompt.text), STR("\n"));
    } else if (has_header && reasoning != NULL && has_empty_message(p, reasoning)) {
        spec->place = REPLY_AFTER_REASONING;
    }
    if (spec->is_continued) {
        add_continued(p);
    }
    /* For the templates that have no switch. */
    if (p->is_thinking_off && has_header) {
        if (reasoning != NULL && reasoning->is_message) {
            open_reasoning(p);
        }
        close_reasoning(p);
    }
    spec->thinks = reasoning != NULL && !p->is_thinking_off && spec->place <= REPLY_IN_REASONING;
}

static error_code build_prompt(preparation *p, chat_turn *out, error_info *err) {
    const history_options options = {&p->variant->traits, p->conversation.tools,
                                     p->is_thinking_off};
    arena *scratch = arena_create();
    message_list messages = {0};
    error_code code = scratch == NULL
                          ? error_memory(err)
                          : history_adapt(p->conversation.messages, p->conversation.n_messages,
                                          &options, scratch, &messages, err);
    if (code == ERROR_NONE) {
        code = prompt_render(p->variant, p->conversation, messages, scratch, &p->prompt, err);
        code = arena_failed(scratch) ? error_memory(err) : code;
    }
    arena_destroy(scratch);
    TRY(code);
    end_prompt(p);
    return prompt_keep(&p->prompt, p->mem, &out->prompt, err);
}

static error_code tokenize(const preparation *p, chat_turn *out, error_info *err) {
    token_list tokens = {0};
    const error_code code =
        chat_tokenize_enough(p->tmpl, &out->prompt, p->options->enough_tokens, &tokens, err);
    out->tokens = arena_copy(p->mem, tokens.ids, tokens.n_ids * sizeof *tokens.ids);
    out->n_tokens = tokens.n_ids;
    token_list_free(&tokens);
    return code;
}

/* The request */

static ls_text text_of(const char *text) {
    return (ls_text){text, text != NULL ? strlen(text) : 0};
}

static void set_reasoning(const preparation *p, ls_request_options *request) {
    const reasoning_syntax *reasoning = p->variant->traits.reasoning;
    const reply_spec *spec = p->spec;
    const bool is_constrained = request->grammar.n_bytes > 0 && request->n_grammar_triggers == 0;
    if (reasoning == NULL || spec->place > REPLY_IN_REASONING ||
        (is_constrained && !spec->thinks)) {
        return;
    }
    request->starts_in_reasoning = spec->place == REPLY_IN_REASONING;
    /* Under a grammar, reasoning can open only with the reply's first tokens. */
    const bool has_newline = is_constrained && p->variant->traits.has_newline_before_reasoning;
    const char *start =
        has_newline ? arena_printf(p->mem, "\n%s", reasoning->open) : reasoning->open;
    request->reasoning_start = text_of(request->starts_in_reasoning ? NULL : start);
    request->reasoning_end = text_of(reasoning->close);
    /* A model that opens its reasoning though thinking is off has it closed at once. */
    const str message = spec->thinks ? p->options->reasoning_budget_message : STR("");
    request->has_reasoning_budget = !spec->thinks || p->options->has_reasoning_budget;
    request->reasoning_budget_tokens = spec->thinks ? p->options->reasoning_budget_tokens : 0;
    p->spec->has_budget = request->has_reasoning_budget;
    p->spec->budget_tokens = request->reasoning_budget_tokens;
    request->reasoning_budget_message = text_of(arena_printf(
        p->mem, "%.*s%s", (int)message.len, message.len > 0 ? message.ptr : "", reasoning->pad));
}

/* A continued message is the start of what a schema or the client's grammar holds. A trigger may
 * begin in the reply's header. */
static ls_text grammar_prefix(const preparation *p, const ls_request_options *request) {
    const reply_place place = p->spec->place;
    if (request->n_grammar_triggers == 0) {
        const bool has_answer =
            value_is_set(p->options->response_schema) || p->options->grammar.len > 0;
        const str given = has_answer && place == REPLY_IN_TEXT ? p->continued.content : (str){0};
        return (ls_text){given.ptr, given.len};
    }
    const bool is_in_header = place == REPLY_AT_START || place == REPLY_AFTER_REASONING;
    return text_of(is_in_header ? syntax_of(p)->grammar.trigger_prefix : NULL);
}

static error_code fill_request(const preparation *p, const chat_turn *turn,
                               ls_request_options *request, error_info *err) {
    request->prompt = turn->tokens;
    request->n_prompt = turn->n_tokens;
    request->show_control |= reply_has_control_markers(p->spec);
    p->spec->shows_control = request->show_control;
    request->skips_quoted_markers = true;
    request->markdown_prefix = (ls_text){p->spec->answer_start.ptr, p->spec->answer_start.len};
    TRY(reply_grammar_set(p->spec, p->options, p->mem, request, err));
    for (size_t i = 0; turn->has_more_than_text && i < request->n_stops; i++) {
        const str stop = {request->stops[i].bytes, request->stops[i].n_bytes};
        p->spec->has_stop_in_space |=
            stop.len > 0 && str_trim(str_slice(stop, stop.len - 1, stop.len)).len == 0;
    }
    request->grammar_prefix = grammar_prefix(p, request);
    set_reasoning(p, request);
    if (p->options->tool_choice == CHAT_TOOLS_NONE && value_count(p->conversation.tools) > 0) {
        ban_calls(p, request);
    }
    return ERROR_NONE;
}

static error_code prepare(preparation *p, ls_request_options *request, chat_turn *turn,
                          error_info *err) {
    TRY(settle_thinking(p, err));
    TRY(settle_tools(p, err));
    TRY(take_continued(p, err));
    TRY(build_prompt(p, turn, err));
    TRY(tokenize(p, turn, err));
    turn->has_more_than_text = p->spec->thinks || syntax_has_headers(syntax_of(p));
    TRY(request != NULL ? fill_request(p, turn, request, err) : ERROR_NONE);
    return arena_failed(p->mem) ? error_memory(err) : ERROR_NONE;
}

error_code chat_prepare(const chat_template *tmpl, const chat_conversation *conversation,
                        const chat_options *options, arena *mem, ls_request_options *request,
                        chat_turn *out, error_info *err) {
    /* A template for tools is of no use if it is not going to get them. */
    const bool has_tool_syntax = tmpl->with_tools.traits.syntax != &SYNTAX_GENERIC;
    preparation p = {.tmpl = tmpl,
                     .variant = has_tool_syntax ? template_variant(tmpl, conversation->tools)
                                                : &tmpl->plain,
                     .options = options,
                     .mem = mem,
                     .conversation = *conversation,
                     .spec = arena_alloc(mem, 1, sizeof *p.spec)};
    if (p.spec == NULL) {
        return error_memory(err);
    }
    *p.spec = (reply_spec){.tok = tmpl->tok,
                           .traits = &p.variant->traits,
                           .response_schema = options->response_schema,
                           .single_call = options->single_call,
                           .reasoning_format = options->reasoning_format};
    chat_turn turn = {.spec = p.spec};
    ls_request_options filled = request != NULL ? *request : (ls_request_options){0};
    const error_code code = prepare(&p, request != NULL ? &filled : NULL, &turn, err);
    prompt_free(&p.prompt);
    TRY(code);
    if (request != NULL) {
        *request = filled;
    }
    *out = turn;
    return ERROR_NONE;
}
