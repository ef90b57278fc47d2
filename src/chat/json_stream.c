/* json_stream.c: a push-down automaton. Each step takes some input, or says that it needs more. */
#include "chat/json_stream.h"

enum { MAX_SPACE_BYTES = 16 };

static bool is_one_of(char c, const char *set) {
    return c != '\0' && strchr(set, c) != NULL;
}

static size_t span_of(str s, size_t from, const char *set) {
    while (from < s.len && is_one_of(s.ptr[from], set)) {
        from++;
    }
    return from;
}

static str take(str *input, size_t n_bytes) {
    const str taken = str_slice(*input, 0, n_bytes);
    *input = str_slice(*input, n_bytes, input->len);
    return taken;
}

void json_stream_reset(json_stream *stream) {
    strbuf_truncate(&stream->held, 0);
    *stream = (json_stream){.held = stream->held};
}

void json_stream_free(json_stream *stream) {
    strbuf_free(&stream->held);
}

void json_stream_escape(strbuf *out, str text) {
    size_t n_written = 0;
    for (size_t i = 0; i < text.len; i++) {
        char escape[JSON_ESCAPE_BYTES];
        const size_t n_bytes = json_escape((uint8_t)text.ptr[i], false, escape);
        if (n_bytes > 0) {
            strbuf_add(out, str_slice(text, n_written, i));
            strbuf_add(out, (str){escape, n_bytes});
            n_written = i + 1;
        }
    }
    strbuf_add(out, str_slice(text, n_written, text.len));
}

static void release_held(json_stream *s, strbuf *out) {
    strbuf_add(out, strbuf_str(&s->held));
    out->failed |= s->held.failed;
    strbuf_truncate(&s->held, 0);
}

static void end_token(json_stream *s) {
    s->state = s->is_key ? JSON_AT_COLON : s->depth > 0 ? JSON_AT_COMMA : JSON_DONE;
    s->is_key = false;
}

static bool is_number(str word) {
    static const char digits[] = "0123456789";
    str_strip_prefix(&word, "-");
    size_t end = span_of(word, 0, digits);
    bool is_valid = end == 1 || (end > 1 && word.ptr[0] != '0');
    if (end < word.len && word.ptr[end] == '.') {
        const size_t begin = end + 1;
        end = span_of(word, begin, digits);
        is_valid &= end > begin;
    }
    if (end < word.len && is_one_of(word.ptr[end], "eE")) {
        const size_t begin = end + 1 + (end + 1 < word.len && is_one_of(word.ptr[end + 1], "+-"));
        end = span_of(word, begin, digits);
        is_valid &= end > begin;
    }
    return is_valid && end == word.len;
}

/* Absent unless the word is a number or a literal. */
static str scalar_of(str word) {
    static const char *const literals[][2] = {
        {"true", "True"}, {"false", "False"}, {"null", "None"}};
    for (size_t i = 0; i < COUNT_OF(literals); i++) {
        if (str_is(word, literals[i][0]) || str_is(word, literals[i][1])) {
            return str_from(literals[i][0]);
        }
    }
    return is_number(word) ? word : (str){0};
}

static void write_string(strbuf *out, str text) {
    strbuf_add_char(out, '"');
    json_stream_escape(out, text);
    strbuf_add_char(out, '"');
}

static void end_word(json_stream *s, strbuf *out) {
    const str all = strbuf_str(&s->held);
    const str word = str_trim(all);
    const str json = scalar_of(word);
    if (json.ptr != NULL && !s->is_key) {
        strbuf_add(out, json);
        strbuf_add(out, str_slice(all, word.len, span_of(all, word.len, " \t\r")));
    } else {
        write_string(out, word);
    }
    strbuf_truncate(&s->held, 0);
    end_token(s);
}

/* Gemma's keys are bare, and may hold colons, as in `test:unit:1`. The last colon ends the key,
 * unless a bare string follows it. What is left of the word begins the value. */
static void split_key(json_stream *s, strbuf *out) {
    const str all = strbuf_str(&s->held);
    size_t end = all.len;
    while (end > 0 && all.ptr[end - 1] != ':') {
        end--;
    }
    const str last = str_trim(str_slice(all, end, all.len));
    if (last.len > 0 && scalar_of(last).ptr == NULL) {
        end = str_find(all, STR(":"), 0) + 1;
    }
    s->is_key = s->has_colon = false;
    s->state = JSON_AT_VALUE;
    if (s->held.failed) {
        out->failed = true;
        return;
    }
    const size_t value_begin = span_of(all, end, " \t\r");
    write_string(out, str_trim(str_slice(all, 0, end - 1)));
    strbuf_add(out, str_slice(all, end - 1, value_begin));
    memmove(s->held.ptr, all.ptr + value_begin, all.len - value_begin);
    strbuf_truncate(&s->held, all.len - value_begin);
    s->state = s->held.len > 0 ? JSON_IN_WORD : JSON_AT_VALUE;
}

static bool step_word(json_stream *s, str *input, strbuf *out) {
    const char *ends = s->has_colon ? ",[]{}\"'<\n" : s->is_key ? ":{}\"<\n" : ",]}\"<\n";
    size_t len = 0;
    while (len < input->len && !is_one_of(input->ptr[len], ends)) {
        len++;
    }
    strbuf_add(&s->held, take(input, len));
    if (input->len > 0 && s->has_colon) {
        split_key(s, out);
    } else if (input->len > 0 && input->ptr[0] == ':' && s->allows_colons) {
        s->has_colon = true;
    } else if (input->len > 0) {
        end_word(s, out);
    }
    return true;
}

static bool step_escape(str *input, bool is_last, strbuf *out) {
    const bool is_unicode = input->len > 1 && input->ptr[1] == 'u';
    const size_t hex_end = is_unicode ? span_of(str_slice(*input, 0, size_min(input->len, 6)), 2,
                                                "0123456789abcdefABCDEF")
                                      : 0;
    if (input->len == 1 || (hex_end == input->len && hex_end < 6)) {
        take(input, is_last ? input->len : 0);
        return false;
    }
    if (hex_end == 6 || is_one_of(input->ptr[1], "\"\\/bfnrt")) {
        strbuf_add(out, take(input, is_unicode ? 6 : 2));
    } else if (input->ptr[1] == '\'') {
        strbuf_add(out, str_slice(take(input, 2), 1, 2));
    } else {
        json_stream_escape(out, take(input, 1));
    }
    return true;
}

/* The length of the quote at the front of `input`; 0 if none, SIZE_MAX if it is too soon to say. */
static size_t quote_length(str input, bool is_last) {
    if (input.ptr[0] != '<') {
        return is_one_of(input.ptr[0], "\"'");
    }
    if (str_starts_with(input, STR(GEMMA_QUOTE))) {
        return strlen(GEMMA_QUOTE);
    }
    return !is_last && str_starts_with(STR(GEMMA_QUOTE), input) ? SIZE_MAX : 0;
}

/* Follows the next text of a raw string, at which `input` begins. False if it is too soon. */
static bool follow_examples(gemma_examples *e, str input, size_t len, bool is_last) {
    if (!is_last && input.len < strlen(GEMMA_OPEN) &&
        (str_starts_with(STR(GEMMA_OPEN), input) || str_starts_with(STR(GEMMA_CLOSE), input))) {
        return false;
    }
    e->n_calls -= str_starts_with(input, STR(GEMMA_CLOSE)) && e->n_calls > e->n_strings;
    for (size_t i = 0; i < len; i++) {
        const char c = input.ptr[i];
        e->n_calls += e->is_in_name && c == '{' && e->n_calls == e->n_strings;
        e->is_in_name &= !is_one_of(c, "{<\n");
        if (!is_one_of(c, " \t\r\n")) {
            e->last = c;
        }
    }
    e->is_in_name |= str_starts_with(input, STR(GEMMA_OPEN));
    return true;
}

/* Whether Gemma's quote opens or closes a string of an example. */
static bool pass_example_quote(gemma_examples *e) {
    const bool opens = e->n_calls > e->n_strings;
    if (opens ? !is_one_of(e->last, ":[,") : e->n_strings == 0) {
        *e = (gemma_examples){0};
        return false;
    }
    e->n_strings = opens ? e->n_strings + 1 : e->n_strings - 1;
    e->last = '>';
    return true;
}

/* Whether the string's text so far may hold a further member, and so have ended before it. */
static void follow_members(json_stream *s, str text) {
    for (size_t i = 0; i < text.len; i++) {
        const char c = text.ptr[i];
        s->has_member = c != '\n' && (s->has_member || (c == ':' && s->is_after_comma));
        s->is_after_comma = c == ',' || (s->is_after_comma && c != '\n');
    }
}

/* Gemma's string lacks its closing quote if all that closes the call comes next, and then the end
 * of the reply or another call. 1 if so, 0 if not, and SIZE_MAX if it is too soon to say. */
static size_t lacks_quote(const json_stream *s, str input, bool is_last) {
    size_t at = 0;
    for (; at < s->depth && at < input.len; at++) {
        if (input.ptr[at] != s->closers[s->depth - 1 - at]) {
            return 0;
        }
    }
    str rest = str_slice(input, at, input.len);
    if (!str_strip_prefix(&rest, GEMMA_CLOSE)) {
        return !is_last && str_starts_with(STR(GEMMA_CLOSE), rest) ? SIZE_MAX : 0;
    }
    rest = str_slice(rest, size_min(span_of(rest, 0, " \t\r\n"), MAX_SPACE_BYTES), rest.len);
    if (str_starts_with(rest, STR(GEMMA_OPEN)) || (is_last && rest.len == 0)) {
        return 1;
    }
    return !is_last && str_starts_with(STR(GEMMA_OPEN), rest) ? SIZE_MAX : 0;
}

static bool step_string(json_stream *s, str *input, bool is_last, strbuf *out) {
    const bool has_escapes = s->quote != '<';
    const char *stops = has_escapes ? "\\" : "]}";
    size_t len = 0;
    while (len < input->len && input->ptr[len] != s->quote && !is_one_of(input->ptr[len], stops)) {
        len++;
    }
    if (len == 0 && input->ptr[0] == '\\') {
        return step_escape(input, is_last, out);
    }
    const bool may_lack_quote = len == 0 && !has_escapes && s->allows_colons &&
                                s->examples.n_calls == 0 && !s->has_member && !s->is_key;
    const size_t lacks = may_lack_quote ? lacks_quote(s, *input, is_last) : 0;
    if (lacks == 1) {
        strbuf_add_char(out, '"');
        end_token(s);
    }
    if (lacks != 0) {
        return lacks == 1;
    }
    const size_t n_quote = len == 0 ? quote_length(*input, is_last) : 0;
    if (n_quote == 0) {
        if (!has_escapes && !follow_examples(&s->examples, *input, size_max(len, 1), is_last)) {
            return false;
        }
        const str text = take(input, size_max(len, 1));
        follow_members(s, has_escapes ? STR("") : text);
        json_stream_escape(out, text);
    } else if (n_quote != SIZE_MAX && !has_escapes && pass_example_quote(&s->examples)) {
        json_stream_escape(out, take(input, n_quote));
    } else if (n_quote != SIZE_MAX) {
        take(input, n_quote);
        strbuf_add_char(out, '"');
        end_token(s);
    }
    return n_quote != SIZE_MAX;
}

static void close_container(json_stream *s, strbuf *out) {
    if (str_trim(strbuf_str(&s->held)).len > 0) {
        strbuf_truncate(&s->held, 0); /* a trailing comma */
    }
    release_held(s, out);
    strbuf_add_char(out, s->closers[--s->depth]);
    end_token(s);
}

static void set_broken(json_stream *s) {
    s->before_break = s->state;
    s->state = JSON_BROKEN;
}

static bool begin_token(json_stream *s, str *input, bool is_last, strbuf *out) {
    const char c = input->ptr[0];
    const size_t n_quote = quote_length(*input, is_last);
    if (n_quote == SIZE_MAX) {
        return false;
    }
    const bool opens = is_one_of(c, "[{") && s->state == JSON_AT_VALUE && s->depth < JSON_MAX_DEPTH;
    if (n_quote == 0 && !opens && (is_one_of(c, "[]{},:<") || (uint8_t)c < ' ')) {
        set_broken(s);
        return true;
    }
    release_held(s, out);
    s->is_key = s->state == JSON_AT_KEY;
    if (opens) {
        strbuf_add(out, take(input, 1));
        s->closers[s->depth++] = c == '[' ? ']' : '}';
        s->state = c == '[' ? JSON_AT_VALUE : JSON_AT_KEY;
    } else if (n_quote > 0) {
        take(input, n_quote);
        strbuf_add_char(out, '"');
        s->quote = c;
        s->is_after_comma = s->has_member = false;
        s->state = JSON_IN_STRING;
    } else {
        s->state = JSON_IN_WORD;
    }
    return true;
}

static char closer_of(const json_stream *s) {
    return s->depth > 0 ? s->closers[s->depth - 1] : '\0';
}

static bool may_close(const json_stream *s, json_stream_state state) {
    return state == JSON_AT_COMMA || state == JSON_AT_KEY ||
           (state == JSON_AT_VALUE && closer_of(s) == ']');
}

static bool step_between(json_stream *s, str *input, bool is_last, strbuf *out) {
    const char c = input->ptr[0];
    if (is_one_of(c, " \t\r\n")) {
        const str space = take(input, 1);
        strbuf_add(&s->held, s->depth > 0 ? space : STR(""));
    } else if (c == closer_of(s) && may_close(s, s->state)) {
        take(input, 1);
        close_container(s, out);
    } else if (s->state == JSON_AT_COMMA && c == ',') {
        strbuf_add(&s->held, take(input, 1));
        s->state = closer_of(s) == ']' ? JSON_AT_VALUE : JSON_AT_KEY;
    } else if (s->state == JSON_AT_COLON && c == ':') {
        release_held(s, out);
        strbuf_add(out, take(input, 1));
        s->state = JSON_AT_VALUE;
    } else if (s->state == JSON_AT_VALUE || s->state == JSON_AT_KEY) {
        return begin_token(s, input, is_last, out);
    } else {
        set_broken(s);
    }
    return true;
}

void json_stream_add(json_stream *stream, str *input, bool is_last, strbuf *out) {
    for (bool goes_on = true; goes_on && input->len > 0 && stream->state < JSON_DONE;) {
        goes_on = stream->state == JSON_IN_STRING ? step_string(stream, input, is_last, out)
                  : stream->state == JSON_IN_WORD ? step_word(stream, input, out)
                                                  : step_between(stream, input, is_last, out);
    }
    if (is_last && stream->has_colon) {
        split_key(stream, out);
    }
}

static json_stream_state place_of(const json_stream *s) {
    return s->state == JSON_BROKEN ? s->before_break : s->state;
}

bool json_stream_is_whole(const json_stream *stream) {
    const json_stream_state place = place_of(stream);
    return place == JSON_DONE || place == JSON_AT_COMMA ||
           (place == JSON_IN_WORD && !stream->is_key);
}

void json_stream_close(json_stream *stream, strbuf *out) {
    stream->state = place_of(stream);
    while (stream->state != JSON_DONE) {
        if (stream->has_colon) {
            split_key(stream, out);
        } else if (stream->state == JSON_IN_WORD) {
            end_word(stream, out);
        } else if (stream->state == JSON_IN_STRING) {
            strbuf_add_char(out, '"');
            end_token(stream);
        } else if (may_close(stream, stream->state)) {
            close_container(stream, out);
        } else {
            strbuf_truncate(&stream->held, 0);
            strbuf_add(out, stream->state == JSON_AT_COLON ? STR(":null") : STR("null"));
            end_token(stream);
        }
    }
}
