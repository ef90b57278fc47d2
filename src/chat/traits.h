/* traits.h: what a template accepts, and the syntax in which it writes reasoning and tool calls.
 * probe.h finds them. */
#pragma once
#include "chat/effort.h"
#include "chat/reshape.h"
#include "chat/syntax.h"

typedef struct {
    str source;
    const chat_syntax *syntax;
    str call_gap;     /* between a message's text and its first call */
    size_t call_lead; /* newlines before the first call of a message without text */
    const reasoning_syntax *reasoning; /* or NULL; with the white space that the template has */
    bool has_newline_before_reasoning; /* which the model writes */
    bool has_thinking_switch;          /* reads `enable_thinking` */
    bool reads_reasoning;              /* from a field of the message */
    bool can_keep_reasoning;           /* of earlier turns, at least if a variable asks for it */
    bool reads_effort;
    bool takes_effort[N_EFFORTS];
    /* A call made with thinking off is rendered as it was generated only if it has reasoning. */
    bool needs_blank_reasoning;
    bool needs_reasoning_field; /* in each reply, even if it is empty */
    /* Tags in a reply's text that it would drop, or take for reasoning. Unused ones are empty. */
    str lost_markers[4];
    bool needs_parts;     /* shows a message's content only if that is a list of them */
    bool needs_tool_list; /* even an empty one */
    schema_support schemas;
    bool shows_tools;
    bool inserts_preamble;        /* see preamble_syntax */
    bool drops_text_before_calls; /* or the calls after text */
    bool numbers_calls_anew;      /* in each message */
    bool shows_system_name;
    bool shows_user_name;
    bool shows_assistant_name;
    bool knows_developer;
    bool knows_late_developer;
    bool loses_unknown_role; /* leaves such a message out, and says nothing */
    bool takes_system;
    bool takes_late_system;
    bool keeps_system_in_tool_loop;
    bool needs_user;        /* refuses a conversation without one */
    bool needs_alternation; /* of user and assistant messages, not counting calls and results */
    bool needs_short_ids;   /* nine letters or digits */
    bool takes_parallel_calls;
    bool takes_orphan_result; /* that follows no call */
} chat_traits;
