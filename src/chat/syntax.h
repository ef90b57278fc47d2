/* syntax.h: how a kind of model writes tool calls and reasoning.
 *
 * Each C file in syntax/ describes one syntax, and syntax/list.h names them. The rest of the
 * program knows a syntax only by its descriptor. In a descriptor, NULL and false mean the usual
 * thing, and an array ends at its first NULL. */
#pragma once
#include "chat/chat.h"
#include "chat/tags.h"
#include "grammar/schema/schema.h"
#include "tokenizer/tokenizer.h"

enum { SYNTAX_MAX_SPELLINGS = 4, SYNTAX_MAX_MARKERS = 8 };

typedef struct chat_syntax chat_syntax;
typedef struct chat_parser chat_parser;
typedef bool parser_step(chat_parser *p); /* see parse/state.h */

/* A reply with reasoning is: open pad REASONING pad close gap answer TEXT. None of them is NULL. */
typedef struct {
    const char *open;
    const char *pad;
    const char *close;
    const char *gap;
    const char *answer;
    /* A template whose source holds one of these uses it, whatever its calls. Without any, it goes
     * with the syntax that names it. */
    const char *signatures[SYNTAX_MAX_SPELLINGS];
    const char *short_open; /* the start of `open`, if that alone opens it too */
    bool is_message;        /* `open` is a message's header, and `close` ends any message */
    bool may_recur;         /* anywhere in a reply; otherwise `open` is text, except at the start */
    bool always_opens;  /* if the template can turn thinking off, which leaves the block empty */
    bool is_in_content; /* a template that reads no field for it expects it in the message's text */
} reasoning_syntax;

typedef struct {
    const char *openers[SYNTAX_MAX_SPELLINGS];      /* in text, the markers before a call */
    const char *bare_openers[SYNTAX_MAX_SPELLINGS]; /* the starts of a call that has no marker */
    parser_step *body;                              /* after a marker, or at a bare opener */
    const char *closers[SYNTAX_MAX_SPELLINGS];      /* one is dropped after a call */
    /* Where one opener has a block of calls: what is dropped after each of them, and how the next
     * begins, which `body` then reads. */
    const char *call_ends[SYNTAX_MAX_SPELLINGS];
    const char *next_call;
    const char *separators; /* characters between calls, beside space */
    parser_step *header;    /* at the start of each message, if a reply is a series of them */
    const char *header_starts[SYNTAX_MAX_SPELLINGS]; /* they end a message that was not closed */
    /* Text that the model may write last, and that is none of its answer. Nor is what follows. */
    const char *reply_ends[SYNTAX_MAX_SPELLINGS];
    /* Only a known name and arguments tell a call from other JSON (parse/json_call.h). */
    bool is_plain_json;
} syntax_parser;

/* What a tool's arguments are written from. */
typedef struct {
    const chat_syntax *syntax;
    strbuf *out;
    str rule;               /* to define; further rules begin with this name and a letter */
    schema_options options; /* the tool's parameters are its `root` */
    size_t max_effort;      /* once `options.effort` is past it, the rules may be incomplete */
    const tokenizer *tok;
    arena *mem;
} arguments_writer;

/* The rule `chat-tool` is `head`, any tool's name, `middle` and its arguments. The rules
 * `chat-space` (some white space or none) and `chat-id` (nine letters or digits) are also given. */
typedef struct {
    /* Each becomes a rule, since the vocabulary decides whether it is a token or text. */
    struct {
        const char *rule;
        const char *spelling;
    } markers[SYNTAX_MAX_MARKERS];

    /* In place of that, `chat-tool` is a JSON object with the name and the arguments, up to its
     * closing brace. This is the template's key for the arguments. */
    const char *json_key;

    /* GBNF */
    const char *head;
    const char *middle;
    const char *first; /* call */
    const char *more;  /* each further one; NULL if a reply has one at most */
    const char *last;  /* after them all: a newline must not commit the model to another call */
    /* A call in another spelling than the template's, around `chat-json`: a JSON call of any tool
     * with any arguments. It is allowed where the model is free to choose and no tool is strict. */
    const char *json_call;
    /* A trigger that prose only mentions, and the rest of that reply. */
    const char *mention;
    const char *answer_header; /* before an answer; it also tells that from a call */
    const char *rules;         /* whole rules, for the above to use */
    const char *call_rules;    /* more of them, for calls alone; they may use `chat-tool-name` */

    /* A marker alone is no trigger, since prose may mention it, unless any name may follow it. */
    const char *triggers[SYNTAX_MAX_SPELLINGS];
    /* Each tool's name is one too: between these two, or at the start of its JSON object. */
    bool names_trigger;
    const char *before;
    const char *after;
    const char *trigger_prefix; /* the part of a trigger that the prompt ends with */

    /* Unless arguments are a JSON object. A loose schema fails only when memory runs out. */
    error_code (*write_arguments)(const arguments_writer *w, error_info *err);
    /* What those rules share, once in each grammar. */
    void (*write_shared)(const chat_syntax *syntax, strbuf *out);

    /* How `tool_choice: none` is kept while the tools stay in the prompt. With neither, they go. */
    const char *call_token; /* it is banned, if the vocabulary has it */
    bool bars_calls;        /* the grammar allows only an answer */
} syntax_grammar;

/* A model writes its text before its calls. If the template moves, drops or refuses that text, it
 * is kept from the template and put in afterwards. */
typedef struct {
    const char *call;   /* how a rendered call begins */
    const char *before; /* the text */
    const char *after;
    bool is_one_list;    /* a message's calls begin so only once */
    bool is_before_name; /* other messages begin so too, but the template writes what follows */
    bool is_fallback;    /* some of the templates show the text well, and so keep it */
} preamble_syntax;

/* What the syntax's templates need, and probe.c cannot find by asking them. */
typedef struct {
    preamble_syntax preamble;
    const char *refused_marker; /* in a reply, so it is hidden from them; it begins with '<' */
    /* A call, with which generic_tools.h describes the tools if the template does not show them. */
    const char *example;
    /* For templates that cannot render calls: adds a message's to its text, which is in `out`. */
    void (*write_calls)(strbuf *out, const chat_message *message);
    bool needs_results_in_text; /* generic_tools.h writes them into user messages */
    const char *answer_header;  /* before a reply's text, in a syntax without reasoning */
    const char *id_prefix;      /* a call's id is this, its name, a colon and its number */
    bool needs_result_names;
    bool needs_joined_replies; /* never two assistant messages in a row */
    bool needs_user_for_tools; /* the tools go into the first user message */
    bool has_results_in_reply; /* the model's turn is still open after them */
    bool has_three_efforts;    /* low, medium and high */
} syntax_history;

struct chat_syntax {
    const char *name; /* by which the tests know it */
    /* One of these is in the template's rendering of a call, once spaces and newlines are removed.
     * The call is to `zq_tool`, with the arguments {"zq_key": "zq_first"}. */
    const char *signatures[SYNTAX_MAX_SPELLINGS];
    const char *source_signature;      /* in the source of a template that cannot render calls */
    const reasoning_syntax *reasoning; /* if it brings one of its own */
    const tag_syntax *tags;            /* if its arguments are raw values between tags */
    syntax_parser parser;
    syntax_grammar grammar;
    syntax_history history;
};

#define SYNTAX(name) extern const chat_syntax name;
#include "chat/syntax/list.h"
#undef SYNTAX

/* <think>, which models of any syntax use. */
extern const reasoning_syntax REASONING_THINK;

/* `call` is a rendering as for `signatures`. SYNTAX_GENERIC if no other matches. */
const chat_syntax *syntax_find(str call);
/* How many times `calls` holds one of the signatures. */
size_t syntax_count_calls(const chat_syntax *syntax, str calls);
/* The same as syntax_find, for a template that cannot render calls. */
const chat_syntax *syntax_find_by_source(str source);
/* NULL if the template has no reasoning. */
const reasoning_syntax *syntax_find_reasoning(const chat_syntax *syntax, str source);

static inline bool syntax_has_headers(const chat_syntax *syntax) {
    return syntax->parser.header != NULL;
}
