/* gemma.c: <|tool_call>call:f{p:<|"|>v<|"|>}<tool_call|>
 *
 * The template moves the text before a call behind the results, where it ends the turn that the
 * model is to go on with. */
#include "chat/parse/call.h"
#include "chat/tools.h"

#define OPEN "<|tool_call>"
#define CLOSE "<tool_call|>"

static const reasoning_syntax REASONING = {
    .open = "<|channel>thought",
    .pad = "\n",
    .close = "<channel|>",
    .gap = "",
    .answer = "",
    .signatures = {"<|channel>"},
    .may_recur = true,
};

static bool in_name(chat_parser *p) {
    const int found = call_read_name(p, (const char *const[]){"{", NULL}, &p->call.name);
    if (found < 0) {
        return found == MATCH_NONE && call_reject(p);
    }
    call_begin_arguments(p, call_after);
    p->call.json.allows_colons = true;
    return true;
}

static bool before_name(chat_parser *p) {
    const int found = input_match(p, (const char *const[]){"call:", NULL});
    if (found < 0) {
        return found == MATCH_NONE && call_reject(p);
    }
    p->step = in_name;
    return true;
}

static error_code write_arguments(const arguments_writer *w, error_info *err) {
    const uint32_t quote = tokenizer_find_special(w->tok, STR(GEMMA_QUOTE));
    const char *literal = arena_printf(w->mem, "<[%u]>", quote);
    if (quote == TOKEN_NONE || literal == NULL) {
        strbuf_printf(w->out, "%.*s ::= \"{\" .* \"}\"\n", STR_ARG(w->rule));
        return ERROR_NONE;
    }
    schema_options options = w->options;
    options.quote = str_from(literal);
    options.text_end = STR(GEMMA_QUOTE);
    const value schema = tools_arguments_schema(w->mem, options.root, !options.is_loose);
    return schema_write_rules(w->out, w->rule, schema, &options, err);
}

const chat_syntax SYNTAX_GEMMA = {
    .name = "gemma",
    .signatures = {OPEN "call:zq_tool{"},
    .reasoning = &REASONING,
    .parser = {.openers = {OPEN}, .body = before_name, .closers = {CLOSE}},
    .grammar = {.markers = {{"chat-open", OPEN},
                            {"chat-close", CLOSE},
                            {"chat-quote", GEMMA_QUOTE}},
                .before = "call:",
                .first = "chat-open chat-tool chat-close",
                .more = "chat-open chat-tool chat-close",
                .triggers = {OPEN "c"},
                .write_arguments = write_arguments,
                .call_token = OPEN},
    .history = {.preamble = {.call = OPEN},
                .needs_result_names = true,
                .needs_joined_replies = true,
                .has_results_in_reply = true},
};
