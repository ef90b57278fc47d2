/* json_stream.h: one value, as a model writes it, to valid JSON, piece by piece.
 *
 * Valid JSON passes through byte for byte. It also takes Python's literals and quotes, bare keys,
 * trailing commas, raw control characters and unknown escapes in strings, and Gemma's raw strings.
 * The output does not depend on how the input is cut. */
#pragma once
#include "base/json.h"

#define GEMMA_OPEN "<|tool_call>"
#define GEMMA_CLOSE "<tool_call|>"
#define GEMMA_QUOTE "<|\"|>"

typedef enum {
    JSON_AT_VALUE,
    JSON_AT_KEY,
    JSON_AT_COLON,
    JSON_AT_COMMA,
    JSON_IN_STRING,
    JSON_IN_WORD,
    JSON_DONE,
    JSON_BROKEN, /* the next byte cannot follow; `before_break` says where */
} json_stream_state;

/* The example calls that are open in one of Gemma's strings. */
typedef struct {
    size_t n_calls;
    size_t n_strings; /* of theirs */
    bool is_in_name;
    char last; /* byte but for white space */
} gemma_examples;

/* Starts as {0}. */
typedef struct {
    json_stream_state state;
    json_stream_state before_break;
    bool allows_colons; /* in bare keys, as Gemma writes them */
    bool is_key;
    bool has_colon; /* the bare key has met one, which may be its own or its end */
    char quote;     /* '"', '\'', or '<' for GEMMA_QUOTE */
    gemma_examples examples;
    bool is_after_comma, has_member; /* on this line of a raw string */
    size_t depth;
    char closers[JSON_MAX_DEPTH];
    strbuf held; /* an unquoted word, or the white space and comma before the next token */
} json_stream;

void json_stream_reset(json_stream *stream);
void json_stream_free(json_stream *stream);

/* Takes from the front of `input`, until the value is done or broken. It may leave the start of an
 * escape or a quote, unless `is_last`. */
void json_stream_add(json_stream *stream, str *input, bool is_last, strbuf *out);
/* Whether closing brackets are all that is missing. */
bool json_stream_is_whole(const json_stream *stream);
/* Completes the output, wherever the input stopped. */
void json_stream_close(json_stream *stream, strbuf *out);

/* Appends `text` as the inside of a JSON string. */
void json_stream_escape(strbuf *out, str text);
