/* table.h: every flag of every command, and how a flag's text becomes its value. */
#pragma once
#include "cli/flags/flags.h"

typedef enum {
    FLAG_HEADING,     /* not a flag: starts a section of the help */
    FLAG_BOOL,        /* on or off, in any of llama-server's spellings */
    FLAG_ON_OFF_AUTO, /* an integer: 1 for on, 0 for off, or FLAG_AUTO */
    FLAG_TEXT,
    FLAG_JOINED, /* text: repeats are joined with commas */
    FLAG_CHOICE, /* text: one of the words in `argument`, which '|' separates */
    FLAG_INT,
    FLAG_LAYERS,  /* an integer, FLAG_AUTO or FLAG_ALL */
    FLAG_LARGEST, /* an integer: the largest of a comma list */
    FLAG_FLOAT,
    FLAG_JSON,      /* an object */
    FLAG_TEXT_LIST, /* commas and repeats add to a list */
    FLAG_CHOICE_LIST,
    FLAG_INT_LIST,
    FLAG_REQUEST_NUMBER, /* the rest set the request field `field` */
    FLAG_REQUEST_BOOL,
    FLAG_REQUEST_TEXT,
    FLAG_REQUEST_TEXTS, /* repeats add to a list */
    FLAG_REQUEST_NAMES, /* a list, which ';' separates */
    FLAG_REQUEST_BIAS,
} flag_kind;

/* Lists of names are separated by ", ". */
typedef struct {
    const char *names;
    const char *argument; /* NULL for a switch, whose text is "on" */
    unsigned commands;
    flag_kind kind;
    size_t offset;        /* in `flags` */
    const char *fallback; /* parsed as the argument when the flag is absent; or NULL */
    const char *help;
    int64_t min, max;
    const char *field;
    const char *opposites; /* names of a switch whose text is "off" */
    const char *variables; /* as for flag_variable_name; the first that is set counts */
    bool gives_keys;       /* its variable adds to it, and may not be empty */
} flag;

extern const flag flag_table[];
extern const size_t flag_table_count;

MUST_USE error_code flag_apply(arena *mem, const flag *f, const char *text, flags *out,
                               error_info *err);

typedef struct {
    char text[64];
} flag_variable;

/* `name` gets the prefix LLAMA_ARG_ unless it begins with LLAMA_, and with `is_opposite` NO_. */
flag_variable flag_variable_name(str name, bool is_opposite);
