/* parser.h: a reply, as it is generated, to text, reasoning and tool calls.
 *
 * Joined by kind, the events do not depend on how the reply is cut into pieces. Time is linear in
 * the reply. One thread at a time. */
#pragma once
#include "chat/turn.h"

typedef struct chat_parser chat_parser;

/* A call is BEGIN, one or more ARGUMENTS and END, with nothing between them. Only a call that is
 * cut off lacks its END, and perhaps its ARGUMENTS; it is the last thing in the reply. Text and
 * reasoning may come before, between and after calls. */
typedef enum {
    CHAT_EVENT_TEXT,
    CHAT_EVENT_REASONING,
    CHAT_EVENT_CALL_BEGIN,     /* `text` is the tool's name */
    CHAT_EVENT_CALL_ARGUMENTS, /* `text` is the next piece of a JSON object */
    CHAT_EVENT_CALL_END,
} chat_event_kind;

typedef struct {
    chat_event_kind kind;
    str text;          /* whole characters; empty only for CALL_END */
    size_t call_index; /* counts the reply's calls from 0 */
    /* CALL_BEGIN: the id that the model wrote, or empty. Give it to the client as it is, so that
     * the history renders as it was generated. */
    str call_id;
} chat_event;

/* Good until the next call on the parser. */
typedef struct {
    const chat_event *items;
    size_t count;
} chat_events;

typedef struct {
    size_t n_calls;  /* begun */
    bool is_cut_off; /* the reply ended inside the last call, whose arguments are not whole */
    size_t n_reasoning_tokens; /* of those given to chat_parser_read */
} chat_outcome;

/* The memory of `turn` must outlive the parser. */
MUST_USE error_code chat_parser_create(const chat_turn *turn, chat_parser **out, error_info *err);
void chat_parser_destroy(chat_parser *parser);

/* Takes each of the request's events in turn. LS_EVENT_DONE brings out all that was held back.
 * These three fail only when memory runs out. */
MUST_USE error_code chat_parser_read(chat_parser *parser, const ls_event *event, chat_events *out,
                                     error_info *err);
/* The same for bare text, in whole characters and without the token that ends the reply. Here
 * a marker's spelling counts as its token. `is_complete` says that the model ended the reply
 * itself. */
MUST_USE error_code chat_parser_add(chat_parser *parser, str text, chat_events *out,
                                    error_info *err);
MUST_USE error_code chat_parser_finish(chat_parser *parser, bool is_complete, chat_events *out,
                                       error_info *err);

chat_outcome chat_parser_outcome(const chat_parser *parser);
