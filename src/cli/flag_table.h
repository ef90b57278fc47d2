/* flag_table.h: every flag of every command. */
#pragma once
#include "cli/flags.h"

typedef enum {
    FLAG_HEADING, /* not a flag: starts a section of the help */
    FLAG_SWITCH,
    FLAG_SWITCH_OFF, /* undoes a switch */
    FLAG_BOOL,       /* on or off, in any of llama-server's spellings */
    FLAG_TEXT,
    FLAG_CHOICE, /* text: one of the words in `argument`, which '|' separates */
    FLAG_INT,
    FLAG_FLOAT,
    FLAG_JSON,      /* an object */
    FLAG_TEXT_LIST, /* commas and repeats add to a list */
    FLAG_CHOICE_LIST,
    FLAG_INT_LIST,
    FLAG_REQUEST_NUMBER, /* these three set the request field `field` */
    FLAG_REQUEST_SWITCH,
    FLAG_REQUEST_BIAS,
} flag_kind;

typedef struct {
    const char *names; /* separated by ", " */
    const char *argument;
    unsigned commands;
    flag_kind kind;
    size_t offset;        /* in `flags` */
    const char *fallback; /* parsed as the argument when the flag is absent; or NULL */
    const char *help;
    int64_t min, max;
    const char *field;
} flag;

extern const flag flag_table[];
extern const size_t flag_table_count;
