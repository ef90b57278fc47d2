/* transcript.c: parses a reply in pieces, and joins its events. */
#include "chat/transcript.h"

#include "base/utf8.h"

void transcript_add(transcript *t, chat_events events) {
    for (size_t i = 0; i < events.count; i++, t->n_events++) {
        const chat_event *e = &events.items[i];
        ASSERT(utf8_is_valid(e->text) && (e->text.len == 0) == (e->kind == CHAT_EVENT_CALL_END));
        strbuf_add(&t->calls, e->kind == CHAT_EVENT_CALL_BEGIN ? STR("\1") : STR(""));
        strbuf_add(e->kind == CHAT_EVENT_TEXT        ? &t->text
                   : e->kind == CHAT_EVENT_REASONING ? &t->reasoning
                                                     : &t->calls,
                   e->kind == CHAT_EVENT_CALL_END ? STR("\3") : e->text);
        if (e->kind == CHAT_EVENT_CALL_BEGIN) {
            strbuf_printf(&t->calls, "\2%.*s\2", STR_ARG(e->call_id));
        }
    }
}

void transcript_free(transcript *t) {
    strbuf_free(&t->text);
    strbuf_free(&t->reasoning);
    strbuf_free(&t->calls);
}

bool transcript_agrees(const transcript *t, transcript other) {
    const bool is_same = str_equal(strbuf_str(&t->text), strbuf_str(&other.text)) &&
                         str_equal(strbuf_str(&t->reasoning), strbuf_str(&other.reasoning)) &&
                         str_equal(strbuf_str(&t->calls), strbuf_str(&other.calls)) &&
                         t->outcome.is_cut_off == other.outcome.is_cut_off;
    transcript_free(&other);
    return is_same;
}

static bool is_boundary(str text, size_t offset) {
    return offset == text.len || (text.ptr[offset] & 0xC0) != 0x80;
}

transcript transcript_of_text(const chat_turn *turn, str text, size_t first, size_t stride,
                              bool is_whole) {
    transcript t = {0};
    chat_parser *parser = NULL;
    chat_events events = {0};
    error_info err;
    ASSERT(chat_parser_create(turn, &parser, &err) == ERROR_NONE);
    for (size_t begin = 0, end = first; begin < text.len; begin = end, end += stride) {
        end = size_min(end, text.len);
        while (!is_boundary(text, end)) {
            end++;
        }
        ASSERT(chat_parser_add(parser, str_slice(text, begin, end), &events, &err) == ERROR_NONE);
        transcript_add(&t, events);
    }
    ASSERT(chat_parser_finish(parser, is_whole, &events, &err) == ERROR_NONE);
    transcript_add(&t, events);
    t.outcome = chat_parser_outcome(parser);
    chat_parser_destroy(parser);
    return t;
}
