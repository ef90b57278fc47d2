/* turn.h: from a conversation to a request for the model's next turn, in its family's syntax.
 *
 *   chat_prepare         the prompt, and the request's grammar and markers
 *   chat_parser_create   (parser.h) one for each reply, which turns its text into neutral events
 *
 * Callers know no family. Any thread; a prepared turn is immutable. */
#pragma once
#include "chat/chat.h"
#include "lockstep.h"

typedef enum {
    CHAT_TOOLS_AUTO,
    CHAT_TOOLS_NONE, /* still pass the tools: they stay in the prompt if calls can be prevented */
    CHAT_TOOLS_REQUIRED,
    CHAT_TOOLS_NAMED,
} chat_tool_choice;

/* On and off override the conversation's variable `enable_thinking`. */
typedef enum { CHAT_THINKING_DEFAULT, CHAT_THINKING_ON, CHAT_THINKING_OFF } chat_thinking;

/* Where a reply's reasoning goes, with its name in `--reasoning-format`. */
typedef enum {
    CHAT_REASONING_SEPARATE, /* deepseek, auto: in events of its own */
    CHAT_REASONING_INLINE,   /* none: in the text, with its markers */
    CHAT_REASONING_BOTH,     /* deepseek-legacy: in its own events, and in the text in <think> */
} chat_reasoning_format;

/* {0} is the default of each. A string whose `ptr` is NULL is absent. */
typedef struct {
    chat_tool_choice tool_choice;
    str tool_name;    /* CHAT_TOOLS_NAMED */
    bool single_call; /* no parallel tool calls */
    /* At most one of these two. It constrains the text after any reasoning; with a schema, the
     * model may call a tool instead. */
    value response_schema; /* a JSON Schema: {"type": "object"} for any object */
    str grammar;           /* GBNF */
    chat_thinking thinking;
    /* "none" turns thinking off. "minimal", "low", "medium", "high", "xhigh" and "max" turn it on,
     * unless `thinking` says otherwise, and override the variable `reasoning_effort`. */
    str effort;
    bool has_reasoning_budget;
    size_t reasoning_budget_tokens; /* 0 turns thinking off */
    str reasoning_budget_message;   /* ends reasoning that has used up its budget */
    chat_reasoning_format reasoning_format;
    /* Callable like the conversation's tools, but not given to the template: a message describes
     * them, so that the prompt's start stays as it was. */
    value late_tools;
    size_t enough_tokens; /* as in encode_options */
} chat_options;

typedef struct reply_spec reply_spec;

typedef struct {
    chat_prompt prompt;
    const ls_token *tokens;
    size_t n_tokens;
    const reply_spec *spec;  /* for the parser */
    bool has_more_than_text; /* reasoning or a header may come before the reply's text */
} chat_turn;

/* Adapts the conversation to what the template accepts, renders it and tokenizes it. Give the
 * messages as the client sent them, late system and developer messages included.
 *
 * `request` is NULL where only the prompt is wanted. Otherwise it holds the client's settings, and
 * gets the prompt, grammar, triggers, reasoning markers, budget and `show_control`; its biases are
 * added to.
 *
 * The results live in `mem`, and borrow `tmpl` and the conversation's tools and the schema. */
MUST_USE error_code chat_prepare(const chat_template *tmpl, const chat_conversation *conversation,
                                 const chat_options *options, arena *mem,
                                 ls_request_options *request, chat_turn *out, error_info *err);
