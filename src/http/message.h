/* message.h: reads one HTTP/1.1 request from bytes that come in any pieces. It knows nothing
 * of sockets, and takes time linear in what it reads. */
#pragma once
#include "base/error.h"
#include "base/str.h"

enum { HTTP_MAX_HEAD_BYTES = 256 << 10, HTTP_MAX_BODY_BYTES = 128 << 20 };
/* Of a body that is made smaller as it comes. */
#define HTTP_MAX_SHRUNK_BYTES ((size_t)2 << 30)

/* Why a request cannot be served. */
typedef struct {
    int status; /* 0 if it can */
    error_info why;
} http_flaw;

#define http_flaw_set(flaw, code, ...)                                                             \
    ((flaw)->status = (code), error_format(&(flaw)->why, __VA_ARGS__))

/* Makes room in a body that has reached HTTP_MAX_BODY_BYTES and goes on. */
typedef void http_body_shrinker(strbuf *body);

typedef struct {
    http_body_shrinker *shrink; /* or NULL */
    size_t n_given_bytes;
} http_body_room;

/* False, adding only a part, if the body is too large. */
bool http_body_add(strbuf *body, str bytes, http_body_room *room);

/* With a flaw, the other fields hold as much as could be read, and are never NULL. */
typedef struct {
    const char *method; /* "GET" */
    const char *path;   /* without the query */
    const char *query;  /* after the question mark, not decoded */
    str headers;        /* their lines */
    str body;
    http_flaw flaw;
} http_request;

/* The first header of this name, which is in lower case. Its `ptr` is NULL if there is none. */
str http_header(const http_request *request, const char *name);
/* Whether two texts are equal but for the case of ASCII letters. */
bool http_same_text(str a, str b);
/* Takes the next item off a list that `separator` divides, without the white space around it.
 * Empty items are skipped. False at the end. */
bool http_next_item(str *list, char separator, str *item);

typedef enum { BODY_SIZE, BODY_EXTENSION, BODY_DATA, BODY_DATA_END, BODY_TRAILER } http_body_part;

/* Starts as {0}. Once it has its head, reading the body changes nothing in `request`. */
typedef struct {
    http_request request;
    bool has_head;
    bool is_old; /* HTTP/1.0, which has no chunks */
    bool keeps_alive;
    bool expects_continue;

    strbuf body;
    http_body_room room;
    bool is_whole;
    http_flaw body_flaw;

    /* The reader's own. */
    strbuf head;
    bool is_chunked;
    http_body_part part;
    size_t n_due_bytes;     /* of the body or the chunk */
    size_t n_line_bytes;    /* of a chunk's size or a trailer's line */
    size_t n_framing_bytes; /* since the last data */
} http_message;

/* Each returns how many of the bytes it took. The first goes on until `has_head`, and the second
 * until `is_whole` or a `body_flaw`. */
size_t http_message_read_head(http_message *m, str bytes);
size_t http_message_read_body(http_message *m, str bytes);
/* Sets `body_flaw` if the length that the head or a chunk has announced is too large. */
void http_message_check_size(http_message *m);
/* Sets `has_head`, with what there is of it so far. The caller sets the flaw first. */
void http_message_end_head(http_message *m);
void http_message_free(http_message *m); /* and leaves it ready for use */
