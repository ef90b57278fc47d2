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

struct answer {
    const chat_turn *turn;
    chat_parser *parser;
    const char *call_prefix;
    reply_text *stops;
    char *released; /* by `stops` */
    size_t n_calls;
    strbuf text;
    strbuf parts; /* of stored_part */
    strbuf steps; /* of stored_step */
    bool is_open; /* the last part */
};

error_code answer_create(const chat_turn *turn, const char *call_prefix, const ls_text *stops,
                         size_t n_stops, answer **out, error_info *err) {
    answer *a = mem_alloc(1, sizeof *a);
    if (a == NULL) {
        return error_memory(err);
    }
    a->turn = turn;
    a->call_prefix = call_prefix;
    error_code code = reply_text_create(stops, n_stops, PIECE_BYTES, &a->stops, err);
    if (code == ERROR_NONE) {
        a->released = mem_alloc(reply_text_max_bytes(a->stops), 1);
        code = a->released != NULL ? chat_parser_create(turn, &a->parser, err) : error_memory(err);
    }
    if (code != ERROR_NONE) {
        answer_destroy(a);
        return code;
    }
    *out = a;
    return ERROR_NONE;
}

void answer_destroy(answer *a) {
    if (a != NULL) {
        chat_parser_destroy(a->parser);
        reply_text_destroy(a->stops);
        mem_free(a->released);
        strbuf_free(&a->text);
        strbuf_free(&a->parts);
        strbuf_free(&a->steps);
        mem_free(a);
    }
}

size_t answer_part_count(const answer *a) {
    return a->parts.len / sizeof(stored_part);
}

size_t answer_step_count(const answer *a) {
    return a->steps.len / sizeof(stored_step);
}

static stored_part *part_at(const answer *a, size_t index) {
    ASSERT(index < answer_part_count(a));
    return (stored_part *)a->parts.ptr + index;
}

static stored_part *last_part(const answer *a) {
    return part_at(a, answer_part_count(a) - 1);
}

static void add_step(answer *a, step_kind kind, str added) {
    const size_t added_begin = a->text.len;
    strbuf_add(&a->text, added);
    last_part(a)->text_end = a->text.len;
    const stored_step step = {kind, answer_part_count(a) - 1, added_begin, a->text.len};
    strbuf_add(&a->steps, (str){(const char *)&step, sizeof step});
}

static void close_part(answer *a) {
    if (a->is_open) {
        add_step(a, STEP_CLOSE, STR(""));
        a->is_open = false;
    }
}

static void open_part(answer *a, part_kind kind, const chat_event *event) {
    close_part(a);
    stored_part part = {.kind = kind, .name_begin = a->text.len, .call_index = event->call_index};
    strbuf_add(&a->text, kind == PART_CALL ? event->text : STR(""));
    part.id_begin = a->text.len;
    if (kind == PART_CALL && event->call_id.len > 0) {
        strbuf_add(&a->text, event->call_id);
    } else if (kind == PART_CALL) {
        strbuf_printf(&a->text, "%s%016" PRIx64, a->call_prefix, os_random_seed());
    }
    part.text_begin = a->text.len;
    strbuf_add(&a->parts, (str){(const char *)&part, sizeof part});
    if (!a->parts.failed) {
        a->is_open = true;
        add_step(a, STEP_OPEN, STR(""));
    }
}

static void take(answer *a, const chat_event *event) {
    if (event->kind == CHAT_EVENT_CALL_END) {
        close_part(a);
        return;
    }
    if (event->kind == CHAT_EVENT_CALL_BEGIN) {
        a->n_calls++;
        open_part(a, PART_CALL, event);
        return;
    }
    const part_kind kind = event->kind == CHAT_EVENT_TEXT        ? PART_TEXT
                           : event->kind == CHAT_EVENT_REASONING ? PART_REASONING
                                                                 : PART_CALL;
    if (!a->is_open || last_part(a)->kind != kind) {
        open_part(a, kind, event);
    }
    if (a->is_open) {
        add_step(a, STEP_ADD, event->text);
    }
}

static void take_released(answer *a, size_t n_bytes) {
    if (n_bytes > 0) {
        take(a, &(chat_event){.kind = CHAT_EVENT_TEXT, .text = {a->released, n_bytes}});
    }
}

bool answer_stopped(const answer *a, size_t *stop_index) {
    return reply_text_stopped(a->stops, stop_index);
}

static void take_until_stop(answer *a, const chat_event *event) {
    if (event->kind == CHAT_EVENT_TEXT) {
        for (size_t begin = 0; begin < event->text.len; begin += PIECE_BYTES) {
            const str piece =
                str_slice(event->text, begin, size_min(event->text.len, begin + PIECE_BYTES));
            take_released(a, reply_text_add(a->stops, piece, a->released));
        }
    } else if (!answer_stopped(a, &(size_t){0})) {
        take_released(a, reply_text_finish(a->stops, a->released));
        take(a, event);
    }
}

static bool has_failed(const answer *a) {
    return a->text.failed || a->parts.failed || a->steps.failed;
}

static error_code check_call(const answer *a, error_info *err) {
    if (has_failed(a) || answer_stopped(a, &(size_t){0})) {
        return ERROR_NONE;
    }
    const answer_part call = answer_part_at(a, answer_part_count(a) - 1);
    return reply_check_call(a->turn, call.name, call.text, err);
}

static error_code check_text(const answer *a, error_info *err) {
    strbuf text = {0};
    for (size_t i = 0; i < answer_part_count(a); i++) {
        const answer_part part = answer_part_at(a, i);
        strbuf_add(&text, part.kind == PART_TEXT ? part.text : STR(""));
    }
    const error_code code =
        text.failed ? error_memory(err) : reply_check_answer(a->turn, strbuf_str(&text), err);
    strbuf_free(&text);
    return code;
}

error_code answer_read(answer *a, const ls_event *event, error_info *err) {
    strbuf_truncate(&a->steps, 0);
    chat_events events = {0};
    TRY(chat_parser_read(a->parser, event, &events, err));
    for (size_t i = 0; i < events.count; i++) {
        /* A call's closing brace comes with its end, so a call that fails is never sent whole. */
        TRY(events.items[i].kind == CHAT_EVENT_CALL_END ? check_call(a, err) : ERROR_NONE);
        take_until_stop(a, &events.items[i]);
    }
    const bool is_done = event->kind == LS_EVENT_DONE;
    const bool is_stopped =
        answer_stopped(a, &(size_t){0}) || (is_done && event->finish == LS_FINISH_STOP);
    if (is_done || is_stopped) {
        take_released(a, reply_text_finish(a->stops, a->released));
    }
    if ((is_done || is_stopped) && a->is_open) {
        last_part(a)->is_cut_off = last_part(a)->kind == PART_CALL;
        close_part(a);
    }
    if (has_failed(a)) {
        return error_memory(err);
    }
    const bool is_answer =
        a->n_calls == 0 && (is_stopped || (is_done && event->finish == LS_FINISH_EOS));
    const error_code code = is_answer ? check_text(a, err) : ERROR_NONE;
    return code == ERROR_INTERNAL && is_stopped ? error_wrap(err, code, "at a stop string") : code;
}

answer_part answer_part_at(const answer *a, size_t index) {
    const stored_part *part = part_at(a, index);
    const str text = strbuf_str(&a->text);
    return (answer_part){.kind = part->kind,
                         .index = index,
                         .text = str_slice(text, part->text_begin, part->text_end),
                         .name = str_slice(text, part->name_begin, part->id_begin),
                         .call_id = str_slice(text, part->id_begin, part->text_begin),
                         .call_index = part->call_index,
                         .is_cut_off = part->is_cut_off};
}

answer_step answer_step_at(const answer *a, size_t index) {
    ASSERT(index < answer_step_count(a));
    const stored_step *stored = (const stored_step *)a->steps.ptr + index;
    answer_step step = {stored->kind, answer_part_at(a, stored->part),
                        str_slice(strbuf_str(&a->text), stored->added_begin, stored->added_end)};
    step.part.text.len = stored->added_end - part_at(a, stored->part)->text_begin;
    return step;
}

chat_outcome answer_outcome(const answer *a) {
    chat_outcome outcome = chat_parser_outcome(a->parser);
    outcome.is_cut_off &= outcome.n_calls == a->n_calls; /* the parser may be past a stop */
    outcome.n_calls = a->n_calls;
    return outcome;
}
