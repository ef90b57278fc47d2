/* message.c: the syntax of a request. Where a proxy could see the end of a body in another
 * place than we do, the request is refused. */
#include "http/message.h"

static int lower(char letter) {
    return letter >= 'A' && letter <= 'Z' ? letter - 'A' + 'a' : letter;
}

bool http_same_text(str a, str b) {
    for (size_t i = 0; a.len == b.len && i < a.len; i++) {
        if (lower(a.ptr[i]) != lower(b.ptr[i])) {
            return false;
        }
    }
    return a.len == b.len;
}

/* Takes what comes before the separator off `rest`, and the separator too. */
static str cut(str *rest, char separator) {
    const size_t end = size_min(str_find(*rest, (str){&separator, 1}, 0), rest->len);
    const str first = str_slice(*rest, 0, end);
    *rest = str_slice(*rest, size_min(end + 1, rest->len), rest->len);
    return first;
}

bool http_next_item(str *list, char separator, str *item) {
    do {
        *item = str_trim(cut(list, separator));
    } while (item->len == 0 && list->len > 0);
    return item->len > 0;
}

str http_header(const http_request *request, const char *name) {
    for (str lines = request->headers; lines.len > 0;) {
        str line = cut(&lines, '\n');
        if (http_same_text(cut(&line, ':'), str_from(name))) {
            const str text = str_trim(line);
            return text.len > 0 ? text : STR("");
        }
    }
    return (str){0};
}

static bool has_item(str list, const char *wanted) {
    for (str item; http_next_item(&list, ',', &item);) {
        if (http_same_text(item, str_from(wanted))) {
            return true;
        }
    }
    return false;
}

static bool is_word(str text) {
    for (size_t i = 0; i < text.len; i++) {
        if ((uint8_t)text.ptr[i] <= ' ' || text.ptr[i] == 0x7F) {
            return false;
        }
    }
    return text.len > 0;
}

static str next_line(str *lines) {
    str line = cut(lines, '\n');
    str_strip_suffix(&line, "\r");
    return line;
}

/* `part` is in the head, where what follows it is no longer needed. */
static const char *terminate(http_message *m, str part) {
    if (part.len == 0) {
        return "";
    }
    m->head.ptr[part.ptr - m->head.ptr + part.len] = '\0';
    return part.ptr;
}

static bool read_first_line(http_message *m, str line) {
    const str method = cut(&line, ' ');
    str target = cut(&line, ' ');
    const bool is_sound = is_word(method) && is_word(target) &&
                          (str_is(line, "HTTP/1.1") || str_is(line, "HTTP/1.0"));
    m->is_old = str_is(line, "HTTP/1.0");
    if (str_strip_prefix(&target, "http://") || str_strip_prefix(&target, "https://")) {
        target = str_slice(target, size_min(str_find(target, STR("/"), 0), target.len), target.len);
    }
    const str path = cut(&target, '?');
    m->request.method = terminate(m, method);
    m->request.path = terminate(m, path);
    m->request.query = terminate(m, target);
    return is_sound;
}

static void refuse_size(http_flaw *flaw) {
    http_flaw_set(flaw, 413, "the request's body exceeds the limit of %d MiB",
                  HTTP_MAX_BODY_BYTES >> 20);
}

/* A size past the limit stays just past it. */
static size_t with_digit(size_t size, size_t base, size_t digit) {
    return size_min(size * base + digit, HTTP_MAX_SHRUNK_BYTES + 1);
}

static bool read_length(http_message *m, str text) {
    for (size_t i = 0; i < text.len; i++) {
        if (text.ptr[i] < '0' || text.ptr[i] > '9') {
            return false;
        }
        m->n_due_bytes = with_digit(m->n_due_bytes, 10, (size_t)(text.ptr[i] - '0'));
    }
    return text.len > 0;
}

/* Returns what is wrong with them, or NULL. */
static const char *read_headers(http_message *m) {
    size_t n_framings = 0;
    str lines = m->request.headers;
    for (str line = next_line(&lines); line.len > 0; line = next_line(&lines)) {
        if (memchr(line.ptr, ':', line.len) == NULL || memchr(line.ptr, '\r', line.len) != NULL ||
            memchr(line.ptr, '\0', line.len) != NULL) {
            return "a header is malformed";
        }
        const str name = cut(&line, ':');
        if (!is_word(name)) {
            return "a header's name is malformed";
        }
        if (http_same_text(name, STR("content-length"))) {
            n_framings++;
            if (!read_length(m, str_trim(line))) {
                return "Content-Length is not a number";
            }
        } else if (http_same_text(name, STR("transfer-encoding"))) {
            n_framings++;
            m->is_chunked = true;
            if (!http_same_text(str_trim(line), STR("chunked"))) {
                return "the only Transfer-Encoding that is supported is chunked";
            }
        }
    }
    return n_framings > 1 ? "there is more than one Content-Length or Transfer-Encoding" : NULL;
}

void http_message_end_head(http_message *m) {
    http_request *request = &m->request;
    m->has_head = true;
    request->headers = strbuf_str(&m->head);
    const bool is_sound = read_first_line(m, next_line(&request->headers));
    if (request->flaw.status != 0) {
        return;
    }
    const char *fault = is_sound ? read_headers(m) : "this is not an HTTP/1.1 request";
    if (fault != NULL) {
        http_flaw_set(&request->flaw, 400, "%s", fault);
        return;
    }
    if (m->n_due_bytes > HTTP_MAX_SHRUNK_BYTES) {
        refuse_size(&request->flaw);
        return;
    }
    const str connection = http_header(request, "connection");
    m->keeps_alive =
        m->is_old ? has_item(connection, "keep-alive") : !has_item(connection, "close");
    m->expects_continue = !m->is_old && has_item(http_header(request, "expect"), "100-continue");
    m->part = m->is_chunked ? BODY_SIZE : BODY_DATA;
    m->is_whole = !m->is_chunked && m->n_due_bytes == 0;
}

size_t http_message_read_head(http_message *m, str bytes) {
    if (m->head.len == 0 &&
        (str_starts_with(bytes, STR("\r")) || str_starts_with(bytes, STR("\n")))) {
        return 1;
    }
    str rest = bytes;
    cut(&rest, '\n');
    const size_t n_taken = size_min(bytes.len - rest.len, HTTP_MAX_HEAD_BYTES + 1 - m->head.len);
    strbuf_add(&m->head, str_slice(bytes, 0, n_taken));
    const str head = strbuf_str(&m->head);
    http_flaw *flaw = &m->request.flaw;
    if (m->head.failed) {
        http_flaw_set(flaw, 503, "out of memory");
    } else if (head.len > HTTP_MAX_HEAD_BYTES) {
        http_flaw_set(flaw, 431, "the request's headers exceed the limit of %d KiB",
                      HTTP_MAX_HEAD_BYTES >> 10);
    } else if (head.len > 0 && (head.ptr[0] < 'A' || head.ptr[0] > 'Z')) {
        /* A TLS handshake has no blank line to wait for. */
        http_flaw_set(flaw, 400, "this is not an HTTP/1.1 request; HTTPS needs a reverse proxy");
    }
    if (flaw->status != 0 || str_ends_with(head, STR("\n\r\n")) ||
        str_ends_with(head, STR("\n\n"))) {
        http_message_end_head(m);
    }
    return n_taken;
}

static size_t count_allowed(const http_body_room *room) {
    const size_t max_bytes = room->shrink != NULL ? HTTP_MAX_SHRUNK_BYTES : HTTP_MAX_BODY_BYTES;
    return max_bytes - room->n_given_bytes;
}

void http_message_check_size(http_message *m) {
    if (m->n_due_bytes > count_allowed(&m->room)) {
        refuse_size(&m->body_flaw);
    }
}

/* It shrinks when it is exactly full, so the result does not depend on the pieces. It must shrink
 * by a good part, or the time would not be linear. */
bool http_body_add(strbuf *body, str bytes, http_body_room *room) {
    if (bytes.len > count_allowed(room)) {
        return false;
    }
    room->n_given_bytes += bytes.len;
    while (!body->failed && bytes.len > HTTP_MAX_BODY_BYTES - body->len) {
        const size_t n_fitting = HTTP_MAX_BODY_BYTES - body->len;
        strbuf_add(body, str_slice(bytes, 0, n_fitting));
        bytes = str_slice(bytes, n_fitting, bytes.len);
        room->shrink(body);
        if (body->len > HTTP_MAX_BODY_BYTES / 4 * 3) {
            return false;
        }
    }
    strbuf_add(body, bytes);
    return true;
}

static void end_size(http_message *m) {
    m->n_line_bytes = 0;
    m->part = m->n_due_bytes > 0 ? BODY_DATA : BODY_TRAILER;
    http_message_check_size(m);
}

/* One byte of what lies between the data of chunks. False if it cannot be there. */
static bool read_framing(http_message *m, char byte) {
    static const char DIGITS[16] = {'0', '1', '2', '3', '4', '5', '6', '7',
                                    '8', '9', 'a', 'b', 'c', 'd', 'e', 'f'};
    const char *digit = memchr(DIGITS, lower(byte), sizeof DIGITS);
    if (m->part == BODY_SIZE && digit != NULL) {
        m->n_due_bytes = with_digit(m->n_due_bytes, 16, (size_t)(digit - DIGITS));
        m->n_line_bytes++;
        return true;
    }
    if (m->part == BODY_SIZE) {
        if (m->n_line_bytes == 0 || byte == '\0' || strchr("; \t\r\n", byte) == NULL) {
            return false;
        }
        m->part = BODY_EXTENSION;
    }
    if (byte != '\n') {
        m->n_line_bytes += m->part == BODY_TRAILER && byte != '\r';
        return m->part != BODY_DATA_END || byte == '\r';
    }
    if (m->part == BODY_EXTENSION) {
        end_size(m);
    } else if (m->part == BODY_DATA_END) {
        m->part = BODY_SIZE;
    } else {
        m->is_whole = m->n_line_bytes == 0;
        m->n_line_bytes = 0;
    }
    return true;
}

size_t http_message_read_body(http_message *m, str bytes) {
    size_t n_taken = 0;
    while (n_taken < bytes.len && !m->is_whole && m->body_flaw.status == 0) {
        if (m->part != BODY_DATA) {
            if (!read_framing(m, bytes.ptr[n_taken++]) ||
                ++m->n_framing_bytes > HTTP_MAX_HEAD_BYTES) {
                http_flaw_set(&m->body_flaw, 400, "a chunk of the body is malformed");
            }
            continue;
        }
        const size_t n_bytes = size_min(m->n_due_bytes, bytes.len - n_taken);
        const bool fits =
            http_body_add(&m->body, str_slice(bytes, n_taken, n_taken + n_bytes), &m->room);
        n_taken += n_bytes;
        m->n_due_bytes -= n_bytes;
        m->n_framing_bytes = 0;
        if (m->body.failed) {
            http_flaw_set(&m->body_flaw, 503, "out of memory");
        } else if (!fits) {
            refuse_size(&m->body_flaw);
        } else if (m->n_due_bytes == 0) {
            m->part = BODY_DATA_END;
            m->is_whole = !m->is_chunked;
        }
    }
    return n_taken;
}

void http_message_free(http_message *m) {
    strbuf_free(&m->head);
    strbuf_free(&m->body);
    *m = (http_message){0};
}
