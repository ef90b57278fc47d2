/* message_parts.c: gathers a parser's events into parts. All strings share one buffer, which moves
 * as it grows, so parts and steps hold offsets into it. */
#include "server/generate/message_parts.h"

#include <inttypes.h>

#include "base/mem.h"
#include "base/os.h"
#include "chat/reply_check.h"
#include "sample/reply_text.h"

enum { PIECE_BYTES = 256 };

typedef struct {
    part_kind kind;
    size_t name_begin, id_begin, text_begin, text_end;
    size_t call_index;
    bool is_cut_off;
} stored_part;

typedef struct {
    step_kind kind;
    size_t part;
    size_t added_begin, added_end;
} stored_step;

struct message_parts {
    const chat_turn *turn;
    chat_parser *parser;
    const char *call_prefix;
    reply_text *stops;
    char *released; /* by `stops` */
    size_t n_calls;
    strbuf text;
    strbuf list;  /* of stored_part */
    strbuf steps; /* of stored_step */
    bool is_open; /* the last part */
};

error_code message_parts_create(const chat_turn *turn, const char *call_prefix,
                                const ls_text *stops, size_t n_stops, message_parts **out,
                                error_info *err) {
    message_parts *parts = mem_alloc(1, sizeof *parts);
    if (parts == NULL) {
        return error_memory(err);
    }
    parts->turn = turn;
    parts->call_prefix = call_prefix;
    error_code code = reply_text_create(stops, n_stops, PIECE_BYTES, &parts->stops, err);
    if (code == ERROR_NONE) {
        parts->released = mem_alloc(reply_text_max_bytes(parts->stops), 1);
        code = parts->released != NULL ? chat_parser_create(turn, &parts->parser, err)
                                       : error_memory(err);
    }
    if (code != ERROR_NONE) {
        message_parts_destroy(parts);
        return code;
    }
    *out = parts;
    return ERROR_NONE;
}

void message_parts_destroy(message_parts *parts) {
    if (parts != NULL) {
        chat_parser_destroy(parts->parser);
        reply_text_destroy(parts->stops);
        mem_free(parts->released);
        strbuf_free(&parts->text);
        strbuf_free(&parts->list);
        strbuf_free(&parts->steps);
        mem_free(parts);
    }
}

size_t message_parts_count(const message_parts *parts) {
    return parts->list.len / sizeof(stored_part);
}

size_t message_parts_step_count(const message_parts *parts) {
    return parts->steps.len / sizeof(stored_step);
}

static stored_part *part_at(const message_parts *parts, size_t index) {
    ASSERT(index < message_parts_count(parts));
    return (stored_part *)parts->list.ptr + index;
}

static stored_part *last_part(const message_parts *parts) {
    return part_at(parts, message_parts_count(parts) - 1);
}

static void add_step(message_parts *parts, step_kind kind, str added) {
    const size_t added_begin = parts->text.len;
    strbuf_add(&parts->text, added);
    last_part(parts)->text_end = parts->text.len;
    const stored_step step = {kind, message_parts_count(parts) - 1, added_begin, parts->text.len};
    strbuf_add(&parts->steps, (str){(const char *)&step, sizeof step});
}

static void close_part(message_parts *parts) {
    if (parts->is_open) {
        add_step(parts, STEP_CLOSE, STR(""));
        parts->is_open = false;
    }
}

static void open_part(message_parts *parts, part_kind kind, const chat_event *event) {
    close_part(parts);
    stored_part part = {
        .kind = kind, .name_begin = parts->text.len, .call_index = event->call_index};
    strbuf_add(&parts->text, kind == PART_CALL ? event->text : STR(""));
    part.id_begin = parts->text.len;
    if (kind == PART_CALL && event->call_id.len > 0) {
        strbuf_add(&parts->text, event->call_id);
    } else if (kind == PART_CALL) {
        strbuf_printf(&parts->text, "%s%016" PRIx64, parts->call_prefix, os_random_seed());
    }
    part.text_begin = parts->text.len;
    strbuf_add(&parts->list, (str){(const char *)&part, sizeof part});
    if (!parts->list.failed) {
        parts->is_open = true;
        add_step(parts, STEP_OPEN, STR(""));
    }
}

static void take(message_parts *parts, const chat_event *event) {
    if (event->kind == CHAT_EVENT_CALL_END) {
        close_part(parts);
        return;
    }
    if (event->kind == CHAT_EVENT_CALL_BEGIN) {
        parts->n_calls++;
        open_part(parts, PART_CALL, event);
        return;
    }
    const part_kind kind = event->kind == CHAT_EVENT_TEXT        ? PART_TEXT
                           : event->kind == CHAT_EVENT_REASONING ? PART_REASONING
                                                                 : PART_CALL;
    if (!parts->is_open || last_part(parts)->kind != kind) {
        open_part(parts, kind, event);
    }
    if (parts->is_open) {
        add_step(parts, STEP_ADD, event->text);
    }
}

static void take_released(message_parts *parts, size_t n_bytes) {
    if (n_bytes > 0) {
        take(parts, &(chat_event){.kind = CHAT_EVENT_TEXT, .text = {parts->released, n_bytes}});
    }
}

bool message_parts_stopped(const message_parts *parts, size_t *stop_index) {
    return reply_text_stopped(parts->stops, stop_index);
}

static void take_until_stop(message_parts *parts, const chat_event *event) {
    if (event->kind == CHAT_EVENT_TEXT) {
        for (size_t begin = 0; begin < event->text.len; begin += PIECE_BYTES) {
            const str piece =
                str_slice(event->text, begin, size_min(event->text.len, begin + PIECE_BYTES));
            take_released(parts, reply_text_add(parts->stops, piece, parts->released));
        }
    } else if (!message_parts_stopped(parts, &(size_t){0})) {
        take_released(parts, reply_text_finish(parts->stops, parts->released));
        take(parts, event);
    }
}

static bool has_failed(const message_parts *parts) {
    return parts->text.failed || parts->list.failed || parts->steps.failed;
}

static error_code check_call(const message_parts *parts, error_info *err) {
    if (has_failed(parts) || message_parts_stopped(parts, &(size_t){0})) {
        return ERROR_NONE;
    }
    const message_part call = message_parts_at(parts, message_parts_count(parts) - 1);
    return reply_check_call(parts->turn, call.name, call.text, err);
}

static error_code check_text(const message_parts *parts, error_info *err) {
    strbuf text = {0};
    for (size_t i = 0; i < message_parts_count(parts); i++) {
        const message_part part = message_parts_at(parts, i);
        strbuf_add(&text, part.kind == PART_TEXT ? part.text : STR(""));
    }
    const error_code code =
        text.failed ? error_memory(err) : reply_check_answer(parts->turn, strbuf_str(&text), err);
    strbuf_free(&text);
    return code;
}

error_code message_parts_read(message_parts *parts, const ls_event *event, error_info *err) {
    strbuf_truncate(&parts->steps, 0);
    chat_events events = {0};
    TRY(chat_parser_read(parts->parser, event, &events, err));
    for (size_t i = 0; i < events.count; i++) {
        /* A call's closing brace comes with its end, so a call that fails is never sent whole. */
        TRY(events.items[i].kind == CHAT_EVENT_CALL_END ? check_call(parts, err) : ERROR_NONE);
        take_until_stop(parts, &events.items[i]);
    }
    const bool is_done = event->kind == LS_EVENT_DONE;
    const bool is_stopped =
        message_parts_stopped(parts, &(size_t){0}) || (is_done && event->finish == LS_FINISH_STOP);
    if (is_done || is_stopped) {
        take_released(parts, reply_text_finish(parts->stops, parts->released));
    }
    if ((is_done || is_stopped) && parts->is_open) {
        last_part(parts)->is_cut_off = last_part(parts)->kind == PART_CALL;
        close_part(parts);
    }
    if (has_failed(parts)) {
        return error_memory(err);
    }
    const bool is_final_text =
        parts->n_calls == 0 && (is_stopped || (is_done && event->finish == LS_FINISH_EOS));
    const error_code code = is_final_text ? check_text(parts, err) : ERROR_NONE;
    return code == ERROR_INTERNAL && is_stopped ? error_wrap(err, code, "at a stop string") : code;
}

message_part message_parts_at(const message_parts *parts, size_t index) {
    const stored_part *part = part_at(parts, index);
    const str text = strbuf_str(&parts->text);
    return (message_part){.kind = part->kind,
                          .index = index,
                          .text = str_slice(text, part->text_begin, part->text_end),
                          .name = str_slice(text, part->name_begin, part->id_begin),
                          .call_id = str_slice(text, part->id_begin, part->text_begin),
                          .call_index = part->call_index,
                          .is_cut_off = part->is_cut_off};
}

part_step message_parts_step_at(const message_parts *parts, size_t index) {
    ASSERT(index < message_parts_step_count(parts));
    const stored_step *stored = (const stored_step *)parts->steps.ptr + index;
    part_step step = {stored->kind, message_parts_at(parts, stored->part),
                      str_slice(strbuf_str(&parts->text), stored->added_begin, stored->added_end)};
    step.part.text.len = stored->added_end - part_at(parts, stored->part)->text_begin;
    return step;
}

chat_outcome message_parts_outcome(const message_parts *parts) {
    chat_outcome outcome = chat_parser_outcome(parts->parser);
    outcome.is_cut_off &= outcome.n_calls == parts->n_calls; /* the parser may be past a stop */
    outcome.n_calls = parts->n_calls;
    return outcome;
}
