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

static void finish(chat_parser *p) {
    call_finish(p);
    output_finish(p);
}

enum { N_BUFFERS = 17 };

static void list_buffers(chat_parser *p, strbuf *out[N_BUFFERS]) {
    call_state *c = &p->call;
    strbuf *const all[N_BUFFERS] = {
        &p->pending, &p->tail,   &p->text.held, &p->reasoning.held, &p->header, &p->doubted,
        &p->out,     &p->events, &p->scratch,   &c->json.held,      &c->raw,    &c->name,
        &c->id,      &c->key,    &c->member,    &c->arguments,      &c->ending,
    };
    memcpy(out, all, sizeof all);
}

static void clear_events(chat_parser *p) {
    strbuf_truncate(&p->out, 0);
    strbuf_truncate(&p->events, 0);
}

static bool has_failed(chat_parser *p) {
    strbuf *buffers[N_BUFFERS];
    list_buffers(p, buffers);
    bool failed = arena_failed(p->mem);
    for (size_t i = 0; i < N_BUFFERS; i++) {
        failed |= buffers[i]->failed;
    }
    return failed;
}

static error_code deliver(chat_parser *p, chat_events *out, error_info *err) {
    if (has_failed(p)) {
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

static error_code create(const reply_spec *spec, chat_parser **out, error_info *err) {
    arena *mem = arena_create();
    chat_parser *p = mem != NULL ? arena_alloc(mem, 1, sizeof *p) : NULL;
    if (p == NULL) {
        arena_destroy(mem);
        return error_memory(err);
    }
    *p = (chat_parser){.spec = spec,
                       .syntax = spec->traits->syntax,
                       .text_step = prose_text,
                       .mem = mem,
                       .end_token = TOKEN_NONE};
    p->step = prose_first_step(p);
    *out = p;
    return ERROR_NONE;
}

error_code chat_parser_create(const chat_turn *turn, chat_parser **out, error_info *err) {
    chat_parser *p = NULL;
    TRY(create(turn->spec, &p, err));
    const error_code code = spelling_init(&p->spelling, p->spec, p->mem, err);
    if (code != ERROR_NONE) {
        chat_parser_destroy(p);
        return code;
    }
    p->is_to_user = p->spec->place == REPLY_IN_TEXT && syntax_has_headers(p->syntax);
    const char *opener = p->syntax->parser.openers[0];
    if (opener != NULL) {
        p->imitated_opener = arena_printf(p->mem, "%c" SPELLING_BREAK "%s", opener[0], opener + 1);
    }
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
    spelling_free(&parser->spelling);
    arena_destroy(parser->mem);
}

/* How much of the end of what is in doubt is whole calls. A second parser finds out. */
static error_code measure_final_calls(const chat_parser *p, size_t *n_bytes, error_info *err) {
    reply_spec spec = *p->spec;
    spec.place = REPLY_IN_TEXT;
    spec.single_call = false;
    chat_parser *trial = NULL;
    TRY(create(&spec, &trial, err));
    trial->imitated_opener = p->imitated_opener;
    trial->is_last = trial->is_complete = trial->is_settled = true;
    trial->max_call_bytes = SIZE_MAX;
    run(trial, strbuf_str(&p->doubted));
    finish(trial);
    *n_bytes = trial->is_after_call && !trial->outcome.is_cut_off ? trial->n_final_bytes : 0;
    const bool failed = has_failed(trial);
    chat_parser_destroy(trial);
    return failed ? error_memory(err) : ERROR_NONE;
}

/* A model that ends its reply with a call waits for the result, whatever it has left open. */
static error_code end_reply(chat_parser *p, bool is_complete, error_info *err) {
    p->is_last = true;
    p->is_complete = is_complete;
    /* What is held back in a call that was cut off is the start of a marker or an escape. */
    if (is_complete || !p->call.is_open) {
        run(p, STR(""));
    }
    if (p->is_in_doubt) {
        size_t n_call_bytes = 0;
        TRY(is_complete ? measure_final_calls(p, &n_call_bytes, err) : ERROR_NONE);
        prose_settle(p, n_call_bytes);
        run(p, STR(""));
    }
    finish(p);
    return ERROR_NONE;
}

error_code chat_parser_add(chat_parser *parser, str text, chat_events *out, error_info *err) {
    clear_events(parser);
    run(parser, text);
    return deliver(parser, out, err);
}

error_code chat_parser_finish(chat_parser *parser, bool is_complete, chat_events *out,
                              error_info *err) {
    clear_events(parser);
    TRY(end_reply(parser, is_complete, err));
    return deliver(parser, out, err);
}

error_code chat_parser_read(chat_parser *parser, const ls_event *event, chat_events *out,
                            error_info *err) {
    const tokenizer *tok = parser->spec->tok;
    const str text = {event->text.bytes, event->text.n_bytes};
    clear_events(parser);
    if (event->kind == LS_EVENT_TOKEN && !tokenizer_is_end(tok, event->token)) {
        const bool was_reasoning = parser->is_reasoning;
        spelling_add_token(&parser->spelling, event->token);
        spelling_add_text(&parser->spelling, text, false, &parser->pending);
        run(parser, STR(""));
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
        spelling_add_text(&parser->spelling, tail, true, &parser->pending);
        run(parser, STR(""));
        TRY(end_reply(parser, parser->end_token != TOKEN_NONE, err));
    }
    return deliver(parser, out, err);
}

chat_outcome chat_parser_outcome(const chat_parser *parser) {
    return parser->outcome;
}
