/* state.h: the parser's inside. It is a state machine: `step` takes from the front of
 * `input`, and returns false when it cannot go on without more. A step never decides on the
 * strength of where the input happens to end, so the cuts between pieces do not matter.
 *
 * Each file uses only those before it: spelling and tag_example; input and output; call; json_call,
 * raw_value and prose; tag_call; the syntaxes; parser.c. The way back is through the descriptor's
 * steps and `text_step`. */
#pragma once
#include "chat/json_stream.h"
#include "chat/parse/spelling.h"
#include "chat/parse/tag_example.h"
#include "chat/parser.h"
#include "chat/reply_spec.h"
#include "sample/markdown_code.h"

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
    bool is_wrapped; /* after a marker */
    strbuf raw;
    strbuf name;
    strbuf id;
    strbuf key;
    strbuf member;    /* the value that belongs to `key` */
    strbuf arguments; /* that came before the name */
    strbuf ending;    /* of a raw value, if a tag confirms it */
    json_stream json;
    parser_step *in_name;
    parser_step *after_arguments;
    size_t n_parameters;
    value given;      /* a dict of their keys */
    unsigned types;   /* of the raw value */
    bool has_choices; /* its schema lists them */
    bool is_string_open;
    markdown_code code; /* of the raw value */
    size_t n_open_tags; /* in it */
    tag_example example;
} call_state;

struct chat_parser {
    const reply_spec *spec;
    const chat_syntax *syntax;
    parser_step *step;
    parser_step *text_step; /* where text goes on after a call */
    str input;
    bool is_last;     /* no more input will come */
    bool is_complete; /* and the model ended the reply itself */
    strbuf pending;   /* input that no step could take yet */
    strbuf tail;      /* the text from the end token on */
    uint32_t end_token;
    spelling_filter spelling;
    const char *imitated_opener; /* as `spelling` leaves it, or NULL */

    prose text;
    prose reasoning;
    bool is_reasoning;
    bool has_reasoned;
    bool is_after_call;
    strbuf header;   /* of a message */
    bool is_to_user; /* it says so, and so the message holds no call */
    bool has_header_brace;
    markdown_code code;
    bool has_fenced_text; /* the open fence has more than its first line */
    bool is_in_doubt;     /* see prose.c */
    bool is_shown;        /* what is in doubt is the first thing in its fence */
    strbuf doubted;
    size_t n_searched_bytes; /* of input, for a second end of the reasoning */
    bool is_settled;       /* the rest of the reply is in the input, and nothing in it is quoted */
    size_t max_call_bytes; /* then a call can open only so near the end */
    size_t n_final_bytes;  /* of input, from where the last series of calls opened */
    call_state call;
    arena *mem;

    strbuf out;    /* the texts of `events`, in order */
    strbuf events; /* [chat_event] */
    strbuf scratch;
    chat_outcome outcome;
};

/* The step at the start of a reply, and after its reasoning or a call. */
static inline parser_step *parser_next_message(const chat_parser *p) {
    return syntax_has_headers(p->syntax) ? p->syntax->parser.header : p->text_step;
}
