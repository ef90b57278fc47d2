/* reply_spec.h: what a prepared turn expects of its reply. The grammar and the parser both follow
 * it. */
#pragma once
#include "chat/traits.h"
#include "chat/turn.h"

/* Where the prompt leaves the reply. */
typedef enum {
    REPLY_AT_START,
    REPLY_IN_REASONING,
    REPLY_AFTER_REASONING,
    REPLY_IN_TEXT, /* of a message that is continued */
} reply_place;

struct reply_spec {
    const tokenizer *tok;
    const chat_traits *traits;
    value tools; /* from tools_index; empty if the reply cannot call any */
    value strict_tools;
    value response_schema; /* or undefined */
    str answer_start;      /* the text of a message that is continued */
    bool bars_calls;       /* by the grammar, as they have no token of their own to ban */
    bool single_call;
    bool has_stop_in_space; /* a stop string ends in white space, so text holds none back */
    bool shows_control;     /* the events' text has the spellings of control tokens */
    reply_place place;
    bool lacks_padding; /* the prompt ends at a marker of reasoning, without the space after it */
    bool is_continued;
    bool thinks;     /* the reply may open reasoning, or is inside it */
    bool has_budget; /* for reasoning */
    size_t budget_tokens;
    chat_reasoning_format reasoning_format;
};
