/* json_call.c: the members may come in any order. Arguments stream if the name comes first. */
#include "chat/parse/json_call.h"

#include "chat/parse/call.h"
#include "chat/parse/output.h"

static bool before_member(chat_parser *p);

static value parsed(chat_parser *p, strbuf *json) {
    spelling_restore(json, 0);
    value v = {0};
    error_info ignored;
    const error_code code = json_parse(p->mem, strbuf_str(json), &v, &ignored);
    p->scratch.failed |= code == ERROR_MEMORY;
    return v;
}

static bool is_arguments_key(const chat_parser *p) {
    const str key = strbuf_str(&p->call.key);
    return str_is(key, "\"arguments\"") || str_is(key, "\"parameters\"");
}

static bool may_begin(const chat_parser *p) {
    return p->call.is_tentative && p->call.name.len > 0 &&
           (!p->syntax->parser.is_plain_json || call_is_known(p));
}

static void keep_member(chat_parser *p) {
    call_state *c = &p->call;
    const value member = parsed(p, &c->member);
    const str key = strbuf_str(&c->key);
    strbuf *place = is_arguments_key(p)       ? &c->arguments
                    : str_is(key, "\"name\"") ? &c->name
                    : str_is(key, "\"id\"")   ? &c->id
                                              : NULL;
    if (place != NULL && (member.kind == VALUE_STRING || place == &c->arguments)) {
        strbuf_truncate(place, 0);
        strbuf_add(place, member.kind == VALUE_STRING ? member.string : strbuf_str(&c->member));
    }
}

static bool in_member(chat_parser *p) {
    if (!call_read_json(p, &p->call.member)) {
        return false;
    }
    if (p->call.json.state == JSON_BROKEN) {
        return call_reject(p);
    }
    keep_member(p);
    p->step = before_member;
    return true;
}

static bool after_key(chat_parser *p) {
    if (!input_skip(p, ":" INPUT_SPACE)) {
        return false;
    }
    if (is_arguments_key(p) && p->input.ptr[0] == '{' && may_begin(p)) {
        return call_begin_arguments(p, before_member);
    }
    if (p->syntax->parser.is_plain_json && p->call.name.len > 0 && !call_is_known(p)) {
        return call_reject(p);
    }
    json_stream_reset(&p->call.json);
    strbuf_truncate(&p->call.member, 0);
    p->step = in_member;
    return true;
}

static bool in_key(chat_parser *p) {
    if (!call_read_json(p, &p->call.key)) {
        return false;
    }
    p->step = after_key;
    return true;
}

/* The arguments came first, came as a string, or never came. */
static bool end_object(chat_parser *p) {
    call_state *c = &p->call;
    if (c->is_tentative) {
        if (c->arguments.len == 0 && !p->syntax->parser.is_plain_json) {
            strbuf_add(&c->arguments, STR("{}"));
        }
        if (!may_begin(p) || parsed(p, &c->arguments).kind != VALUE_DICT) {
            return call_reject(p);
        }
        call_begin(p);
        output_emit(p, CHAT_EVENT_CALL_ARGUMENTS, strbuf_str(&c->arguments));
        call_end(p);
    }
    p->step = call_after;
    return true;
}

static bool before_member(chat_parser *p) {
    const bool has_more = input_skip(p, "," INPUT_SPACE);
    const bool lacks_brace =
        has_more ? p->input.ptr[0] == '<' || p->input.ptr[0] == ';' : p->is_complete;
    if (lacks_brace && p->call.arguments.len > 0) {
        return end_object(p);
    }
    if (!has_more) {
        return false;
    }
    if (p->input.ptr[0] == '}') {
        input_take(p, 1);
        return end_object(p);
    }
    if (p->input.ptr[0] != '"' && p->input.ptr[0] != '\'') {
        p->step = call_after;
        return !p->call.is_tentative || call_reject(p);
    }
    json_stream_reset(&p->call.json);
    strbuf_truncate(&p->call.key, 0);
    p->step = in_key;
    return true;
}

bool json_call_body(chat_parser *p) {
    const char *const starts[] = {"{", p->call.is_in_list ? NULL : "[", NULL};
    const int found = input_skip(p, INPUT_SPACE) ? input_match(p, starts) : MATCH_WAIT;
    if (found < 0) {
        return found == MATCH_NONE && call_reject(p);
    }
    p->call.is_in_list |= found == 1;
    p->step = found == 0 ? before_member : p->syntax->parser.body;
    return true;
}
