/* parser.c: feeds the steps, and collects their events. */
#include "chat/parser.h"

#include "chat/parse/call.h"
#include "chat/parse/output.h"
#include "chat/parse/prose.h"

static void run(chat_parser *p, str text) {
    strbuf_add(&p->pending, text);
    p->input = strbuf_str(&p->pending);
    while (p->step(p)) {
    }
    const size_t n_left = p->input.len;
    if (n_left > 0) {
        memmove(p->pending.ptr, p->input.ptr, n_left);
    }
    strbuf_truncate(&p->pending, n_left);
}

static void finish(chat_parser *p, bool is_complete) {
    p->is_last = true;
    p->is_complete = is_complete;
    /* What is held back in a call that was cut off is the start of a marker or an escape. */
    if (is_complete || !p->call.is_open) {
        run(p, STR(""));
    }
    call_finish(p);
    output_finish(p);
}

enum { N_BUFFERS = 17 };

static void list_buffers(chat_parser *p, strbuf *out[N_BUFFERS]) {
    call_state *c = &p->call;
    strbuf *const all[N_BUFFERS] = {
        &p->pending, &p->tail,   &p->text.held, &p->reasoning.held, &p->header, &p->reasoned_call,
        &p->out,     &p->events, &p->scratch,   &c->json.held,      &c->raw,    &c->name,
        &c->id,      &c->key,    &c->member,    &c->arguments,      &c->ending,
    };
    memcpy(out, all, sizeof all);
}

static void clear_events(chat_parser *p) {
    strbuf_truncate(&p->out, 0);
    strbuf_truncate(&p->events, 0);
}

static error_code deliver(chat_parser *p, chat_events *out, error_info *err) {
    strbuf *buffers[N_BUFFERS];
    list_buffers(p, buffers);
    bool failed = arena_failed(p->mem);
    for (size_t i = 0; i < N_BUFFERS; i++) {
        failed |= buffers[i]->failed;
    }
    if (failed) {
        return error_memory(err);
    }
    chat_event *events = output_events(p, &out->count);
    const char *next = strbuf_str(&p->out).ptr;
    for (size_t i = 0; i < out->count; i++) {
        events[i].text.ptr = next;
        events[i].call_id.ptr = next + events[i].text.len;
        next += events[i].text.len + events[i].call_id.len;
    }
    out->items = events;
    return ERROR_NONE;
}

error_code chat_parser_create(const chat_turn *turn, chat_parser **out, error_info *err) {
    arena *mem = arena_create();
    chat_parser *p = mem != NULL ? arena_alloc(mem, 1, sizeof *p) : NULL;
    if (p == NULL) {
        arena_destroy(mem);
        return error_memory(err);
    }
    *p = (chat_parser){.spec = turn->spec,
                       .syntax = turn->spec->traits->syntax,
                       .text_step = prose_text,
                       .mem = mem,
                       .end_token = TOKEN_NONE};
    p->step = prose_first_step(p);
    *out = p;
    return ERROR_NONE;
}

void chat_parser_destroy(chat_parser *parser) {
    if (parser == NULL) {
        return;
    }
    strbuf *buffers[N_BUFFERS];
    list_buffers(parser, buffers);
    for (size_t i = 0; i < N_BUFFERS; i++) {
        strbuf_free(buffers[i]);
    }
    arena_destroy(parser->mem);
}

error_code chat_parser_add(chat_parser *parser, str text, chat_events *out, error_info *err) {
    clear_events(parser);
    run(parser, text);
    return deliver(parser, out, err);
}

error_code chat_parser_finish(chat_parser *parser, bool is_complete, chat_events *out,
                              error_info *err) {
    clear_events(parser);
    finish(parser, is_complete);
    return deliver(parser, out, err);
}

error_code chat_parser_read(chat_parser *parser, const ls_event *event, chat_events *out,
                            error_info *err) {
    const tokenizer *tok = parser->spec->tok;
    const str text = {event->text.bytes, event->text.n_bytes};
    clear_events(parser);
    if (event->kind == LS_EVENT_TOKEN && !tokenizer_is_end(tok, event->token)) {
        const bool was_reasoning = parser->is_reasoning;
        run(parser, text);
        parser->outcome.n_reasoning_tokens += was_reasoning || parser->is_reasoning;
    } else if (event->kind == LS_EVENT_TOKEN) {
        /* With `show_control` its spelling is in the text, and a stop string may delay that. */
        parser->end_token = event->token;
        strbuf_add(&parser->tail, text);
    } else if (event->kind == LS_EVENT_DONE) {
        strbuf_add(&parser->tail, text);
        str tail = strbuf_str(&parser->tail);
        const str spelling = tokenizer_piece(tok, parser->end_token);
        tail.len -= str_ends_with(tail, spelling) ? spelling.len : 0;
        run(parser, tail);
        finish(parser, parser->end_token != TOKEN_NONE);
    }
    return deliver(parser, out, err);
}

chat_outcome chat_parser_outcome(const chat_parser *parser) {
    return parser->outcome;
}
