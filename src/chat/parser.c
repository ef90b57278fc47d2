/* parser.c: feeds the steps, and collects their events. */
#include "chat/parser.h"

#include "chat/parser_state.h"

str input_take(chat_parser *p, size_t n_bytes) {
    const str taken = str_slice(p->input, 0, n_bytes);
    p->input = str_slice(p->input, n_bytes, p->input.len);
    if (p->call.is_tentative) {
        strbuf_add(&p->call.raw, taken);
    }
    return taken;
}

static int marker_at(const chat_parser *p, const char *const *markers, size_t offset) {
    const str rest = str_slice(p->input, offset, p->input.len);
    int found = MATCH_NONE;
    for (int i = 0; markers[i] != NULL; i++) {
        if (rest.len > 0 && rest.ptr[0] != markers[i][0]) {
            continue;
        }
        if (str_starts_with(rest, str_from(markers[i]))) {
            return i;
        }
        found = !p->is_last && str_starts_with(str_from(markers[i]), rest) ? MATCH_WAIT : found;
    }
    return found;
}

int input_match(chat_parser *p, const char *const *markers) {
    const int found = marker_at(p, markers, 0);
    input_take(p, found >= 0 ? strlen(markers[found]) : 0);
    return found;
}

int input_scan(chat_parser *p, const char *const *markers, str *before) {
    size_t offset = 0;
    int found = MATCH_NONE;
    while (offset < p->input.len && (found = marker_at(p, markers, offset)) == MATCH_NONE) {
        offset++;
    }
    *before = input_take(p, offset);
    return found >= 0 ? found : MATCH_WAIT;
}

bool input_skip(chat_parser *p, const char *characters) {
    size_t len = 0;
    while (len < p->input.len && p->input.ptr[len] != '\0' &&
           strchr(characters, p->input.ptr[len]) != NULL) {
        len++;
    }
    input_take(p, len);
    return p->input.len > 0;
}

static chat_event *events_of(const chat_parser *p, size_t *n_events) {
    *n_events = p->events.len / sizeof(chat_event);
    return (chat_event *)(void *)p->events.ptr;
}

/* Events hold lengths only, until `out` has stopped moving. */
void output_emit(chat_parser *p, chat_event_kind kind, str text) {
    const bool joins = kind != CHAT_EVENT_CALL_BEGIN && kind != CHAT_EVENT_CALL_END;
    if (joins && text.len == 0) {
        return;
    }
    strbuf_add(&p->out, text);
    size_t n_events = 0;
    chat_event *events = events_of(p, &n_events);
    if (joins && n_events > 0 && events[n_events - 1].kind == kind) {
        events[n_events - 1].text.len += text.len;
        return;
    }
    chat_event event = {.kind = kind, .text.len = text.len};
    event.call_index = kind >= CHAT_EVENT_CALL_BEGIN ? p->outcome.n_calls - 1 : 0;
    if (kind == CHAT_EVENT_CALL_BEGIN) {
        strbuf_add(&p->out, strbuf_str(&p->call.id));
        event.call_id.len = p->call.id.len;
    }
    strbuf_add(&p->events, (str){(const char *)&event, sizeof event});
}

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
    calls_finish(p);
    prose_finish(p);
}

enum { N_BUFFERS = 17 };

static void list_buffers(chat_parser *p, strbuf *out[N_BUFFERS]) {
    call_state *c = &p->call;
    strbuf *const all[N_BUFFERS] = {
        &p->pending, &p->tail,   &p->text.held, &p->reasoning.held, &p->header, &p->drafted,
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
    chat_event *events = events_of(p, &out->count);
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
    *p = (chat_parser){.plan = turn->plan, .mem = mem, .end_token = TOKEN_NONE};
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
    const tokenizer *tok = parser->plan->tok;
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
