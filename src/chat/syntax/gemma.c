/* gemma.c: <|tool_call>call:f{p:<|"|>v<|"|>}<tool_call|>
 *
 * The template moves the text before a call behind the results, where it ends the turn that the
 * model is to go on with. */
#include "chat/parse/call.h"
#include "chat/tools.h"

#define OPEN GEMMA_OPEN
#define CLOSE GEMMA_CLOSE
#define CALL "chat-open chat-tool"
#define END "(chat-space chat-close)?"

static const reasoning_syntax REASONING = {
    .open = "<|channel>thought",
    .pad = "\n",
    .close = "<channel|>",
    .gap = "",
    .answer = "",
    .signatures = {"<|channel>"},
    .short_open = "<|channel>",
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
    const bool has_more = input_skip(p, " ");
    p->step = has_more ? in_name : before_name;
    return has_more;
}

static bool after_opener(chat_parser *p) {
    static const char *const labels[] = {"call:", NULL};
    const int found = input_skip(p, INPUT_SPACE) ? input_match(p, labels) : MATCH_WAIT;
    if (found < 0) {
        return found == MATCH_NONE && call_reject(p);
    }
    p->step = before_name;
    return true;
}

/* The arguments and the call's closing marker. If that comes, a string may lack its last quote. */
static error_code write_forms(const arguments_writer *w, schema_options options, error_info *err) {
    const value schema = tools_arguments_schema(w->mem, options.root, !options.is_loose);
    const char *whole = arena_printf(w->mem, "%.*sw", STR_ARG(w->rule));
    const char *open = arena_printf(w->mem, "%.*so", STR_ARG(w->rule));
    if (whole == NULL || open == NULL) {
        return error_memory(err);
    }
    strbuf_printf(w->out, "%.*s ::= %s " END, STR_ARG(w->rule), whole);
    strbuf_printf(w->out, options.is_loose ? " | %s chat-close\n" : "%.0s\n", open);
    TRY(schema_write_rules(w->out, str_from(whole), schema, &options, err));
    options.may_lack_quote = true;
    return options.is_loose ? schema_write_rules(w->out, str_from(open), schema, &options, err)
                            : ERROR_NONE;
}

static error_code write_arguments(const arguments_writer *w, error_info *err) {
    const uint32_t quote = tokenizer_find_special(w->tok, STR(GEMMA_QUOTE));
    const char *literal = arena_printf(w->mem, "<[%u]>", quote);
    if (quote == TOKEN_NONE || literal == NULL) {
        strbuf_printf(w->out, "%.*s ::= \"{\" .* \"}\" " END "\n", STR_ARG(w->rule));
        return ERROR_NONE;
    }
    schema_options options = w->options;
    options.quote = str_from(literal);
    const uint32_t open = tokenizer_find_special(w->tok, STR(OPEN));
    const uint32_t close = tokenizer_find_special(w->tok, STR(CLOSE));
    if (open != TOKEN_NONE && close != TOKEN_NONE) { /* a string may hold example calls */
        options.free_quoted =
            arena_printf(w->mem, "(!<[%u]> | <[%u]> (!<[%u]> | <[%u]> !<[%u]>* <[%u]>)* <[%u]>)*",
                         quote, open, quote, quote, quote, quote, close);
    }
    options.text_end = STR(GEMMA_QUOTE);
    return write_forms(w, options, err);
}

const chat_syntax SYNTAX_GEMMA = {
    .name = "gemma",
    .signatures = {OPEN "call:zq_tool{"},
    .reasoning = &REASONING,
    .parser = {.openers = {OPEN}, .body = after_opener, .closers = {CLOSE}},
    .grammar = {.markers = {{"chat-open", OPEN},
                            {"chat-close", CLOSE},
                            {"chat-quote", GEMMA_QUOTE}},
                .head = "chat-space \"call:\" \" \"?",
                .first = CALL,
                .more = "chat-space " CALL,
                .last = "chat-space",
                .triggers = {OPEN "c", OPEN " call:", OPEN "\ncall:"},
                .write_arguments = write_arguments,
                .call_token = OPEN},
    .history = {.preamble = {.call = OPEN},
                .needs_result_names = true,
                .needs_joined_replies = true,
                .has_results_in_reply = true},
};
