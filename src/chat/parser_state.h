/* parser_state.h: the parser's inside. It is a state machine: `step` takes from the front of
 * `input`, and returns false when it cannot go on without more. A step never decides on the
 * strength of where the input happens to end, so the cuts between pieces do not matter. */
#pragma once
#include "chat/json_stream.h"
#include "chat/parser.h"
#include "chat/plan.h"

typedef bool parser_step(chat_parser *p);

/* Text or reasoning, whose white space waits until it is known to be more than layout. */
typedef struct {
    strbuf held;
    bool has_begun;
} prose;

/* The call that is being read. */
typedef struct {
    bool is_tentative; /* not begun: if it proves not to be a call, `raw` is text */
    bool is_open;      /* begun and not ended */
    bool is_in_list;
    bool is_wrapped; /* in <tool_call> */
    strbuf raw;
    strbuf name;
    strbuf id;
    strbuf key;
    strbuf member;    /* the value that belongs to `key` */
    strbuf arguments; /* that came before the name */
    strbuf ending;    /* of an XML value, if a tag confirms it */
    json_stream json;
    parser_step *after_arguments;
    size_t n_parameters;
    unsigned types; /* of the XML value */
    bool is_string_open;
} call_state;

struct chat_parser {
    const reply_plan *plan;
    parser_step *step;
    str input;
    bool is_last;     /* no more input will come */
    bool is_complete; /* and the model ended the reply itself */
    strbuf pending;   /* input that no step could take yet */
    strbuf tail;      /* the text from the end token on */
    uint32_t end_token;

    prose text;
    prose reasoning;
    bool is_reasoning;
    bool has_reasoned;
    bool is_after_call;
    strbuf header;  /* of a harmony message */
    strbuf drafted; /* reasoning from a call's opening tag on */
    call_state call;
    arena *mem;

    strbuf out;    /* the texts of `events`, in order */
    strbuf events; /* [chat_event] */
    strbuf scratch;
    chat_outcome outcome;
};

enum { MATCH_NONE = -1, MATCH_WAIT = -2, MAX_NAME_BYTES = 512 };

/* Input (parser.c). `markers` ends with NULL, and none of them begins another. */

str input_take(chat_parser *p, size_t n_bytes);
/* Takes the marker at the front of the input, and returns its index. */
int input_match(chat_parser *p, const char *const *markers);
/* Takes what comes before the first marker. Returns that one's index, or MATCH_WAIT. */
int input_scan(chat_parser *p, const char *const *markers, str *before);
/* False if nothing follows yet. */
bool input_skip(chat_parser *p, const char *characters);

/* Output (parser.c) */

void output_emit(chat_parser *p, chat_event_kind kind, str text);

/* Text and reasoning (parse_prose.c) */

parser_step *prose_first_step(chat_parser *p);
bool prose_text(chat_parser *p);
bool prose_header(chat_parser *p);
void prose_add_text(chat_parser *p, str text);
void prose_end_before_call(chat_parser *p);
void prose_finish(chat_parser *p);

/* Calls (parse_calls.c, parse_xml.c) */

/* The markers that open a call in text. */
const char *const *calls_openers(const reply_plan *plan);
/* The input is at one of them. */
void calls_open(chat_parser *p);
/* The input is at a call's arguments. */
void calls_open_named(chat_parser *p, str name);
void calls_finish(chat_parser *p);

void call_begin(chat_parser *p);
void call_end(chat_parser *p);
/* These set the next step, and return true. */
bool call_reject(chat_parser *p);  /* it is no call: what was read is text */
bool call_abandon(chat_parser *p); /* its arguments make no sense: the reply ends here */
bool call_after(chat_parser *p);
/* Adds to `name` up to a marker. MATCH_NONE if what comes cannot be a name. */
int call_read_name(chat_parser *p, const char *const *markers, strbuf *name);
bool call_is_known(const chat_parser *p);

bool xml_function(chat_parser *p);
