/* functionary.c: <function=NAME>{}</function> in version 3.1.
 *
 * From 3.2 on a reply is a series of parts, each ">>>", a recipient and a newline. Text goes to
 * `all`, and a tool gets its arguments. The prompt ends with the first ">>>". Python's prompt looks
 * the same, so only a known name with its arguments makes a call. */
#include "chat/parse/call.h"

#define OPEN "<function="
#define CLOSE "</function>"
#define TAGGED_CALL "\"" OPEN "\" chat-tool (chat-space \"" CLOSE "\")?"

static bool in_tag(chat_parser *p) {
    const int found = call_read_name(p, (const char *const[]){">", NULL}, &p->call.name);
    if (found < 0) {
        return found == MATCH_NONE && call_reject(p);
    }
    input_take(p, 1);
    p->step = call_before_arguments;
    return true;
}

const chat_syntax SYNTAX_FUNCTIONARY_TAGS = {
    .name = "functionary_tags",
    .signatures = {OPEN "zq_tool>{"},
    .parser = {.openers = {OPEN}, .body = in_tag, .closers = {CLOSE}},
    .grammar = {.middle = "\">\" chat-space",
                .first = TAGGED_CALL,
                .more = "chat-space " TAGGED_CALL,
                .last = "chat-space",
                .names_trigger = true,
                .before = OPEN,
                .after = ">{"},
};

#define PART ">>>"
#define TO_ALL "all\n"

static bool in_recipient(chat_parser *p) {
    const int found = call_read_line_name(p, (const char *const[]){NULL}, &p->call.name);
    if (found == MATCH_WAIT) {
        return false;
    }
    if (found == MATCH_NONE || !call_is_known(p)) {
        return call_reject(p);
    }
    p->step = call_before_arguments;
    return true;
}

/* The model may write the prompt's last marker again. */
static bool before_part(chat_parser *p) {
    const bool is_first = p->outcome.n_calls == 0;
    const char *const texts[] = {is_first ? TO_ALL : PART TO_ALL, is_first ? PART TO_ALL : NULL,
                                 NULL};
    const int found = input_match(p, texts);
    if (found == MATCH_WAIT) {
        return false;
    }
    p->step = p->text_step;
    if (found == MATCH_NONE && is_first && value_count(p->spec->tools) > 0 &&
        !str_starts_with(p->input, STR(PART))) {
        call_start(p);
        p->step = in_recipient;
    }
    return true;
}

const chat_syntax SYNTAX_FUNCTIONARY = {
    .name = "functionary",
    .signatures = {PART "zq_tool{"},
    .parser = {.openers = {PART}, .body = in_recipient, .header = before_part},
    .grammar = {.middle = "\"\\n\"",
                .first = "\"" PART "\"? chat-tool",
                .more = "chat-space \"" PART "\" chat-tool",
                .last = "chat-space",
                .answer_header = "\"all\\n\" ",
                .names_trigger = true,
                .before = PART,
                .after = "\n{",
                .trigger_prefix = PART,
                .bars_calls = true},
    .history = {.answer_header = TO_ALL},
};
