/* traits.h: what a template accepts, and the syntax in which it writes reasoning and tool calls.
 * Found once, by rendering small conversations, so that edited templates are recognised too. */
#pragma once
#include "chat/chat.h"

typedef enum {
    CALLS_GENERIC,      /* none that we know: we describe the tools, and ask for CALLS_HERMES */
    CALLS_HERMES,       /* <tool_call>{"name": "f", "arguments": {}}</tool_call> */
    CALLS_XML,          /* <tool_call><function=f><parameter=p>v</parameter></function>... */
    CALLS_GEMMA,        /* <|tool_call>call:f{p:<|"|>v<|"|>}<tool_call|> */
    CALLS_HARMONY,      /*  to=functions.f<|channel|>commentary json<|message|>{} */
    CALLS_LLAMA,        /* {"name": "f", "parameters": {}} */
    CALLS_MISTRAL_LIST, /* [TOOL_CALLS][{"name": "f", "arguments": {}, "id": "..."}] */
    CALLS_MISTRAL,      /* [TOOL_CALLS]f[ARGS]{}, perhaps with [CALL_ID]... before [ARGS] */
} call_syntax;

/* A reply with reasoning is: open pad REASONING pad close gap answer TEXT. */
typedef struct {
    const char *open;
    const char *pad;
    const char *close;
    const char *gap;
    const char *answer;
} reasoning_syntax;

extern const reasoning_syntax reasoning_tags, reasoning_gemma, reasoning_harmony, reasoning_mistral;

typedef struct {
    str source;
    call_syntax calls;
    str call_gap;                      /* between a message's text and its first call */
    const reasoning_syntax *reasoning; /* or NULL */
    bool has_thinking_switch;          /* reads `enable_thinking` */
    bool reads_reasoning;              /* from a field of the message */
    /* A call made with thinking off is rendered as it was generated only if it has reasoning. */
    bool needs_blank_reasoning;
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

typedef struct chat_variant chat_variant;

/* Fills the variant's traits, whose strings live in `mem`. Fails only when memory runs out. */
MUST_USE error_code traits_probe(chat_variant *variant, arena *mem, error_info *err);
