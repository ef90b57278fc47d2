/* atem.c: Muse's reply is a series of messages, each with a header, and <|eom|> between them:
 *
 *   <|start|>assistant to=RECIPIENT<|message|>
 *
 * Reasoning goes to `self`, and an answer to `user`. A message to a tool holds
 * <atem:function_calls><atem:invoke name="NAME"><atem:parameter name="KEY">VALUE and their closing
 * tags. They are no tokens, so in a message to the user they are text. Muse Glimmer's template
 * drops the text before one. */
#include "chat/parse/input.h"
#include "chat/parse/output.h"
#include "chat/parse/prose.h"
#include "chat/parse/tag_call.h"
#include "chat/syntax/tag_grammar.h"

#define START "<|start|>assistant"
#define MESSAGE "<|message|>"
#define END "<|eom|>"
#define OPEN "<atem:function_calls>"
#define CLOSE "</atem:function_calls>"
#define INVOKE "<atem:invoke name="

static const reasoning_syntax REASONING = {
    .open = " to=self" MESSAGE,
    .pad = "",
    .close = END,
    .gap = START,
    .answer = " to=user" MESSAGE,
    .is_message = true,
};

static const tag_syntax TAGS = {
    TAG_SPELLINGS(OPEN, INVOKE, "<atem:parameter name=", "</atem:parameter>", "</atem:invoke>",
                  CLOSE),
    .key_end = ">",
    .message_end = END,
    .has_quotes = true,
    .is_list = true,
};

/* The last recipient counts, since a model may begin its header anew. `rest` is what follows it. */
static str recipient_in(str header, str *rest) {
    const size_t at = str_find_last(header, STR("to="));
    const size_t begin = at != SIZE_MAX ? at + strlen("to=") : header.len;
    size_t end = begin;
    while (end < header.len && header.ptr[end] != ' ' && header.ptr[end] != '\n') {
        end++;
    }
    *rest = str_trim(str_slice(header, end, header.len));
    return str_slice(header, begin, end);
}

static bool in_header(chat_parser *p) {
    enum { AT_MESSAGE, AT_CALL };
    static const char *const markers[] = {MESSAGE, "<atem:", END, "<|start|>", NULL};
    str before = {0}, rest = {0};
    const int found = input_scan(p, markers, &before);
    strbuf_add(&p->header, before);
    if (found == MATCH_WAIT && !(p->is_last && p->is_complete)) {
        return false;
    }
    const str recipient = recipient_in(strbuf_str(&p->header), &rest);
    const bool is_reasoning = str_is(recipient, "self");
    const bool is_tool = value_find_key(p->spec->tools, value_str(recipient)) != SIZE_MAX;
    p->is_to_user = !is_tool && (str_is(recipient, "user") || str_is(recipient, "commentary"));
    input_take(p, found == AT_MESSAGE ? strlen(MESSAGE) : 0);
    p->step = prose_text;
    if (is_reasoning) {
        prose_open_reasoning(p);
    }
    /* Without its marker, the message's text is in the header. */
    (is_reasoning ? output_reasoning : output_text)(p, found == AT_MESSAGE ? STR("") : rest);
    return true;
}

static bool before_header(chat_parser *p) {
    static const char *const starts[] = {"<|start|>", " to=", MESSAGE, NULL};
    const int found = input_peek(p, starts);
    if (found == MATCH_WAIT) {
        return false;
    }
    input_take(p, found == 0 ? strlen(starts[0]) : 0);
    strbuf_truncate(&p->header, 0);
    p->is_to_user = false;
    p->step = found >= 0 ? in_header : prose_text;
    return true;
}

const chat_syntax SYNTAX_ATEM = {
    .name = "atem",
    .signatures = {OPEN "<atem:invokename=\"zq_tool\">"},
    .reasoning = &REASONING,
    .tags = &TAGS,
    .parser = {.openers = {OPEN},
               .bare_openers = {INVOKE},
               .body = tag_call_body,
               .closers = {CLOSE},
               .next_call = INVOKE,
               .header = before_header,
               .header_starts = {"<|start|>"}},
    .grammar =
        {TAG_GRAMMAR, TAG_NAMED,
         .markers = {{"chat-start", "<|start|>"}, {"chat-message", MESSAGE}, {"chat-end", END}},
         .first = "(chat-header chat-recipient | chat-message)? (tag-block chat-space)? chat-tool",
         .more = "(tag-finish chat-space (chat-end? chat-start \"assistant\" "
                 "chat-recipient)? (tag-block chat-space)? | tag-end) chat-tool",
         .answer_header = "chat-header \" to=user\"? chat-message ",
         .rules = "chat-header ::= (chat-start \"assistant\")?\n",
         .call_rules = "chat-recipient ::= \" to=\" chat-tool-name chat-message?\n",
         .triggers = {MESSAGE OPEN "\n", MESSAGE OPEN "<a", MESSAGE INVOKE}, .bars_calls = true},
    .history = {.preamble = {.call = START " to=",
                             .before = START " to=user" MESSAGE,
                             .after = END,
                             .is_before_name = true,
                             .is_fallback = true},
                .needs_result_names = true,
                .has_three_efforts = true},
};
