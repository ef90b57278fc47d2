/* generation.c: runs a job's outputs as engine requests, and translates their events. */
#include "server/generate/generation.h"

#include "base/mem.h"
#include "chat/reply_check.h"
#include "engine/introspect.h"

typedef struct {
    ls_request *request;  /* NULL once it has stopped */
    const ls_event *held; /* LS_EVENT_DONE, once its text has been given out */
    answer *answer;       /* in a chat */
    ls_event cut;         /* the LS_EVENT_DONE of an output that the server ended */
    strbuf text;          /* so far, if it has a schema to satisfy */
    ls_token last_token;
    line_state lines;
    ls_usage usage;
    size_t n_chars;
    bool has_begun;
} output;

struct job {
    ls_engine *engine;
    const job_spec *spec;
    size_t n_outputs;
    size_t n_stopped;
    size_t turn; /* polled first, so that no output starves the others */
    job_event event;
    job_token token;
    output outputs[];
};

static error_code submit(job *j, size_t index, error_info *err) {
    const job_prompt *prompt = &j->spec->prompts[index / j->spec->n_choices];
    ls_request_options options = j->spec->options;
    options.prompt = prompt->ids;
    options.n_prompt = prompt->n_ids;
    options.choice = (uint32_t)(index % j->spec->n_choices);
    if (j->spec->turn != NULL) {
        /* The engine cannot tell an answer's text from the reasoning before it. */
        const size_t n_stops = j->spec->turn->has_more_than_text ? options.n_stops : 0;
        options.n_stops -= n_stops;
        TRY(answer_create(j->spec->turn, j->spec->call_prefix, options.stops, n_stops,
                          &j->outputs[index].answer, err));
    }
    ls_error error;
    const ls_status status = ls_submit(j->engine, &options, &j->outputs[index].request, &error);
    if (status == LS_OK) {
        j->outputs[index].usage.n_prompt = prompt->n_ids;
        return ERROR_NONE;
    }
    error_format(err, "%s", error.message);
    return status == LS_ERROR_CONTEXT ? ERROR_LIMIT
           : status == LS_ERROR_INPUT ? ERROR_INPUT
                                      : ERROR_INTERNAL;
}

error_code job_create(ls_engine *engine, const job_spec *spec, job **out, error_info *err) {
    const size_t n_outputs = spec->n_prompts * spec->n_choices;
    job *j = mem_alloc(1, sizeof *j + n_outputs * sizeof j->outputs[0]);
    if (j == NULL) {
        return error_memory(err);
    }
    j->engine = engine;
    j->spec = spec;
    j->n_outputs = n_outputs;
    for (size_t index = 0; index < n_outputs; index++) {
        const error_code code = submit(j, index, err);
        if (code != ERROR_NONE) {
            job_destroy(j);
            return code;
        }
    }
    *out = j;
    return ERROR_NONE;
}

void job_destroy(job *j) {
    if (j != NULL) {
        for (size_t i = 0; i < j->n_outputs; i++) {
            ls_request_release(j->outputs[i].request);
            answer_destroy(j->outputs[i].answer);
            strbuf_free(&j->outputs[i].text);
        }
        mem_free(j);
    }
}

bool job_is_done(const job *j) {
    return j->n_stopped == j->n_outputs;
}

bool job_event_is_complete(const job_event *event) {
    return (event->finish == LS_FINISH_EOS || event->finish == LS_FINISH_STOP) &&
           (event->answer == NULL || !answer_outcome(event->answer).is_cut_off);
}

static void describe_token(job *j, output *o, const ls_event *source) {
    const tokenizer *tok = engine_tokenizer(j->engine);
    const bool shows_control = j->spec->options.show_control && j->spec->turn == NULL;
    const bool is_hidden = !shows_control && tokenizer_is_control(tok, source->token);
    j->token = (job_token){.id = source->token,
                           .piece = is_hidden ? STR("") : tokenizer_piece(tok, source->token),
                           .offset_chars = o->n_chars,
                           .logprob = source->logprob,
                           .top = source->top,
                           .n_top = source->n_top,
                           .drafter = source->drafter};
    for (size_t i = 0; i < j->token.piece.len; i++) {
        o->n_chars += (j->token.piece.ptr[i] & 0xC0) != 0x80;
    }
    j->event.tokens = &j->token;
    j->event.n_tokens = 1;
}

static void describe_stop(job *j, output *o, const ls_event *source) {
    j->event.kind = JOB_STOP;
    j->event.text = STR("");
    j->event.finish = source->finish;
    if (source->finish == LS_FINISH_STOP) {
        const ls_text word = j->spec->options.stops[source->stop_index];
        j->event.stop_word = (str){word.bytes, word.n_bytes};
    }
    ls_request_release(o->request);
    o->request = NULL;
    j->n_stopped++;
}

static bool meet_stop(output *o) {
    size_t index = 0;
    if (answer_stopped(o->answer, &index)) {
        o->cut = (ls_event){.kind = LS_EVENT_DONE,
                            .usage = o->usage,
                            .finish = LS_FINISH_STOP,
                            .stop_index = index};
        o->held = &o->cut;
    }
    return o->held != NULL;
}

/* A lazy grammar holds the text from its first trigger on. */
static error_code check_text(const job *j, output *o, const ls_event *source, error_info *err) {
    const ls_request_options *options = &j->spec->options;
    strbuf_add(&o->text, (str){source->text.bytes, source->text.n_bytes});
    o->last_token = source->kind == LS_EVENT_TOKEN ? source->token : o->last_token;
    if (o->text.failed) {
        return error_memory(err);
    }
    if (source->kind != LS_EVENT_DONE ||
        (source->finish != LS_FINISH_EOS && source->finish != LS_FINISH_STOP)) {
        return ERROR_NONE;
    }
    str text = strbuf_str(&o->text);
    const str end = tokenizer_piece(engine_tokenizer(j->engine), o->last_token);
    text.len -= source->finish == LS_FINISH_EOS && options->show_control && str_ends_with(text, end)
                    ? end.len
                    : 0;
    size_t begin = options->n_grammar_triggers > 0 ? SIZE_MAX : 0;
    for (size_t i = 0; i < options->n_grammar_triggers; i++) {
        const ls_text trigger = options->grammar_triggers[i];
        begin = size_min(begin, str_find(text, (str){trigger.bytes, trigger.n_bytes}, 0));
    }
    const error_code code =
        begin != SIZE_MAX ? reply_check_text(j->spec->schema, str_slice(text, begin, text.len), err)
                          : ERROR_NONE;
    return code == ERROR_INTERNAL && source->finish == LS_FINISH_STOP
               ? error_wrap(err, code, "at a stop string")
               : code;
}

static error_code translate(job *j, size_t index, const ls_event *source, error_info *err) {
    output *o = &j->outputs[index];
    o->usage = source->usage;
    j->event = (job_event){
        .kind = JOB_PROGRESS, .output = index, .answer = o->answer, .usage = source->usage};
    if (source->kind == LS_EVENT_PROGRESS) {
        return ERROR_NONE;
    }
    if (source->kind == LS_EVENT_DONE && source->finish == LS_FINISH_ERROR) {
        return error_set(err, ERROR_INTERNAL, "%s", source->message);
    }
    j->event.kind = JOB_TEXT;
    j->event.text = (str){source->text.bytes, source->text.n_bytes};
    j->event.is_first = !o->has_begun;
    o->has_begun = true;
    if (o->answer != NULL && o->held == NULL) {
        TRY(answer_read(o->answer, source, err));
    }
    if (value_is_set(j->spec->schema) && o->held == NULL) {
        TRY(check_text(j, o, source, err));
    }
    const bool is_stopped = o->answer != NULL && o->held == NULL && meet_stop(o);
    const bool has_news =
        o->answer != NULL ? answer_step_count(o->answer) > 0 : source->text.n_bytes > 0;
    if (source->kind == LS_EVENT_TOKEN) {
        describe_token(j, o, source);
        if (!is_stopped &&
            line_limit_reached(&j->spec->lines, &o->lines, o->usage.generate_ns, &j->event.text)) {
            o->cut =
                (ls_event){.kind = LS_EVENT_DONE, .usage = o->usage, .finish = LS_FINISH_LENGTH};
            o->held = &o->cut;
        }
    } else if (has_news && o->held == NULL) {
        o->held = source;
    } else if (!is_stopped) {
        describe_stop(j, o, source);
    }
    return ERROR_NONE;
}

error_code job_poll(job *j, const job_event **out, error_info *err) {
    *out = NULL;
    for (size_t n_polled = 0; n_polled < j->n_outputs; n_polled++) {
        const size_t index = j->turn;
        j->turn = (j->turn + 1) % j->n_outputs;
        const output *o = &j->outputs[index];
        if (o->request == NULL) {
            continue;
        }
        const ls_event *source = o->held != NULL ? o->held : ls_request_next(o->request, 0);
        if (source != NULL) {
            *out = &j->event;
            return translate(j, index, source, err);
        }
    }
    return ERROR_NONE;
}

ls_usage job_usage(const job *j) {
    ls_usage sum = {0};
    for (size_t i = 0; i < j->n_outputs; i++) {
        const ls_usage *usage = &j->outputs[i].usage;
        if (i % j->spec->n_choices == 0) {
            sum.n_prompt += usage->n_prompt;
            sum.n_reused += usage->n_reused;
            sum.n_computed += usage->n_computed;
            sum.prompt_ns += usage->prompt_ns;
            sum.n_shared += usage->n_shared;
            sum.tier = usage->tier > sum.tier ? usage->tier : sum.tier;
            sum.miss = sum.miss == LS_MISS_NONE ? usage->miss : sum.miss;
        }
        sum.n_shifts += usage->n_shifts;
        sum.n_generated += usage->n_generated;
        sum.n_drafted += usage->n_drafted;
        sum.n_accepted += usage->n_accepted;
        sum.generate_ns += usage->generate_ns;
        if (usage->generate_ns > 0) { /* the mean over time */
            sum.draft_gain += (usage->draft_gain - sum.draft_gain) * (float)usage->generate_ns /
                              (float)sum.generate_ns;
        }
        sum.model_ns += usage->model_ns;
    }
    return sum;
}

size_t job_reasoning_tokens(const job *j) {
    size_t n_tokens = 0;
    for (size_t i = 0; i < j->n_outputs && j->spec->turn != NULL; i++) {
        n_tokens += answer_outcome(j->outputs[i].answer).n_reasoning_tokens;
    }
    return n_tokens;
}
