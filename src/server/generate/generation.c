/* generation.c: runs a generation's outputs as engine requests, and translates their events. */
#include "server/generate/generation.h"

#include <math.h>

#include "base/mem.h"
#include "chat/reply_check.h"
#include "engine/introspect.h"
#include "engine/status.h"

typedef struct {
    ls_request *request;  /* NULL once it has stopped */
    const ls_event *held; /* LS_EVENT_DONE, once its text has been given out */
    message_parts *parts; /* in a chat */
    ls_event cut;         /* the LS_EVENT_DONE of an output that the server ended */
    strbuf text;          /* so far, if it has a schema to satisfy */
    ls_token last_token;
    line_state lines;
    ls_usage usage;
    size_t n_chars;
    bool has_begun, has_new_line;
} output;

struct generation {
    ls_engine *engine;
    const generation_spec *spec;
    size_t n_outputs;
    size_t n_stopped;
    size_t turn; /* polled first, so that no output starves the others */
    generation_event event;
    generation_token token;
    bool has_failed_check;
    output outputs[];
};

static error_code submit(generation *gen, size_t index, error_info *err) {
    const generation_prompt *prompt = &gen->spec->prompts[index / gen->spec->n_choices];
    ls_request_options options = gen->spec->options;
    options.prompt = prompt->ids;
    options.n_prompt = prompt->n_ids;
    options.images = prompt->images;
    options.n_images = prompt->n_images;
    options.choice = (uint32_t)(index % gen->spec->n_choices);
    options.group = (uintptr_t)gen;
    if (gen->spec->turn != NULL) {
        /* The engine cannot tell a message's text from the reasoning before it. */
        const size_t n_stops = gen->spec->turn->has_more_than_text ? options.n_stops : 0;
        options.n_stops -= n_stops;
        TRY(message_parts_create(gen->spec->turn, gen->spec->call_prefix, options.stops, n_stops,
                                 &gen->outputs[index].parts, err));
    }
    ls_error error;
    const ls_status status = ls_submit(gen->engine, &options, &gen->outputs[index].request, &error);
    if (status == LS_OK) {
        gen->outputs[index].usage.n_prompt = prompt->n_ids;
        return ERROR_NONE;
    }
    error_format(err, "%s", error.message);
    return status == LS_ERROR_CONTEXT                             ? ERROR_LIMIT
           : status == LS_ERROR_INPUT || status == LS_ERROR_IMAGE ? ERROR_INPUT
                                                                  : engine_failure_code(status);
}

error_code generation_create(ls_engine *engine, const generation_spec *spec, generation **out,
                             error_info *err) {
    const size_t n_outputs = spec->n_prompts * spec->n_choices;
    generation *gen = mem_alloc(1, sizeof *gen + n_outputs * sizeof gen->outputs[0]);
    if (gen == NULL) {
        return error_memory(err);
    }
    gen->engine = engine;
    gen->spec = spec;
    gen->n_outputs = n_outputs;
    for (size_t index = 0; index < n_outputs; index++) {
        const error_code code = submit(gen, index, err);
        if (code != ERROR_NONE) {
            generation_destroy(gen);
            return code;
        }
    }
    *out = gen;
    return ERROR_NONE;
}

void generation_destroy(generation *gen) {
    if (gen != NULL) {
        for (size_t i = 0; i < gen->n_outputs; i++) {
            ls_request_release(gen->outputs[i].request);
            message_parts_destroy(gen->outputs[i].parts);
            strbuf_free(&gen->outputs[i].text);
        }
        mem_free(gen);
    }
}

bool generation_is_done(const generation *gen) {
    return gen->n_stopped == gen->n_outputs;
}

bool generation_event_is_complete(const generation_event *event) {
    return (event->finish == LS_FINISH_EOS || event->finish == LS_FINISH_STOP) &&
           (event->parts == NULL || !message_parts_outcome(event->parts).is_cut_off);
}

static void describe_token(generation *gen, output *o, const ls_event *source) {
    const tokenizer *tok = engine_tokenizer(gen->engine);
    const bool shows_control = gen->spec->options.show_control && gen->spec->turn == NULL;
    const bool is_hidden = !shows_control && tokenizer_is_control(tok, source->token);
    gen->token =
        (generation_token){.id = source->token,
                           .piece = is_hidden ? STR("") : tokenizer_piece(tok, source->token),
                           .offset_chars = o->n_chars,
                           .logprob = source->logprob,
                           .top = source->top,
                           .n_top = source->n_top,
                           .is_after_sampler = gen->spec->options.logprobs_after_sampler,
                           .drafter = source->drafter};
    for (size_t i = 0; i < gen->token.piece.len; i++) {
        o->n_chars += (gen->token.piece.ptr[i] & 0xC0) != 0x80;
    }
    gen->event.tokens = &gen->token;
    gen->event.n_tokens = 1;
}

static void describe_stop(generation *gen, output *o, const ls_event *source) {
    gen->event.kind = GENERATION_STOP;
    gen->event.text = STR("");
    gen->event.finish = source->finish;
    gen->event.has_new_line = o->has_new_line;
    if (source->finish == LS_FINISH_STOP) {
        const ls_text word = gen->spec->options.stops[source->stop_index];
        gen->event.stop_word = (str){word.bytes, word.n_bytes};
    }
    ls_request_release(o->request);
    o->request = NULL;
    gen->n_stopped++;
}

static bool meet_stop(output *o) {
    size_t index = 0;
    if (message_parts_stopped(o->parts, &index)) {
        o->cut = (ls_event){.kind = LS_EVENT_DONE,
                            .usage = o->usage,
                            .finish = LS_FINISH_STOP,
                            .stop_index = index};
        o->held = &o->cut;
    }
    return o->held != NULL;
}

/* A lazy grammar holds the text from its first trigger on. */
static error_code check_text(const generation *gen, output *o, const ls_event *source,
                             error_info *err) {
    const ls_request_options *options = &gen->spec->options;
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
    const str end = tokenizer_piece(engine_tokenizer(gen->engine), o->last_token);
    text.len -= source->finish == LS_FINISH_EOS && options->show_control && str_ends_with(text, end)
                    ? end.len
                    : 0;
    size_t begin = options->n_grammar_triggers > 0 ? SIZE_MAX : 0;
    for (size_t i = 0; i < options->n_grammar_triggers; i++) {
        const ls_text trigger = options->grammar_triggers[i];
        begin = size_min(begin, str_find(text, (str){trigger.bytes, trigger.n_bytes}, 0));
    }
    const error_code code =
        begin != SIZE_MAX
            ? reply_check_text(gen->spec->schema, str_slice(text, begin, text.len), err)
            : ERROR_NONE;
    return code == ERROR_INTERNAL && source->finish == LS_FINISH_STOP
               ? error_wrap(err, code, "at a stop string")
               : code;
}

static error_code read_text(const generation *gen, output *o, const ls_event *source,
                            error_info *err) {
    if (o->parts != NULL) {
        TRY(message_parts_read(o->parts, source, err));
    }
    return value_is_set(gen->spec->schema) ? check_text(gen, o, source, err) : ERROR_NONE;
}

static error_code translate(generation *gen, size_t index, const ls_event *source,
                            error_info *err) {
    output *o = &gen->outputs[index];
    o->usage = source->usage;
    gen->event = (generation_event){
        .kind = GENERATION_PROGRESS, .output = index, .parts = o->parts, .usage = source->usage};
    if (source->kind == LS_EVENT_PROGRESS) {
        return ERROR_NONE;
    }
    if (source->kind == LS_EVENT_DONE && source->finish == LS_FINISH_ERROR) {
        return error_set(err, engine_failure_code(source->status), "%s", source->message);
    }
    gen->event.kind = GENERATION_TEXT;
    gen->event.text = (str){source->text.bytes, source->text.n_bytes};
    gen->event.is_first = !o->has_begun;
    o->has_begun = true;
    o->has_new_line |= str_find(gen->event.text, STR("\n"), 0) != SIZE_MAX;
    if (o->held == NULL) {
        const error_code code = read_text(gen, o, source, err);
        gen->has_failed_check = code != ERROR_NONE && code != ERROR_MEMORY;
        TRY(code);
    }
    const bool is_stopped = o->parts != NULL && o->held == NULL && meet_stop(o);
    const bool has_news =
        o->parts != NULL ? message_parts_step_count(o->parts) > 0 : source->text.n_bytes > 0;
    if (source->kind == LS_EVENT_TOKEN) {
        describe_token(gen, o, source);
        if (!is_stopped && line_limit_reached(&gen->spec->lines, &o->lines, o->usage.generate_ns,
                                              &gen->event.text)) {
            o->cut =
                (ls_event){.kind = LS_EVENT_DONE, .usage = o->usage, .finish = LS_FINISH_LENGTH};
            o->held = &o->cut;
        }
    } else if (has_news && o->held == NULL) {
        o->held = source;
    } else if (!is_stopped) {
        describe_stop(gen, o, source);
    }
    return ERROR_NONE;
}

error_code generation_poll(generation *gen, const generation_event **out, error_info *err) {
    *out = NULL;
    for (size_t n_polled = 0; n_polled < gen->n_outputs; n_polled++) {
        const size_t index = gen->turn;
        gen->turn = (gen->turn + 1) % gen->n_outputs;
        const output *o = &gen->outputs[index];
        if (o->request == NULL) {
            continue;
        }
        const ls_event *source = o->held != NULL ? o->held : ls_request_next(o->request, 0);
        if (source != NULL) {
            *out = &gen->event;
            return translate(gen, index, source, err);
        }
    }
    return ERROR_NONE;
}

bool generation_has_failed_check(const generation *gen) {
    return gen->has_failed_check;
}

ls_usage generation_usage(const generation *gen) {
    ls_usage sum = {0};
    size_t n_images_done = 0;
    for (size_t i = 0; i < gen->n_outputs; i++) {
        const ls_usage *usage = &gen->outputs[i].usage;
        if (i % gen->spec->n_choices == 0) {
            sum.n_prompt += usage->n_prompt;
            sum.n_reused += usage->n_reused;
            sum.n_computed += usage->n_computed;
            sum.prompt_ns += usage->prompt_ns;
            sum.n_images += usage->n_images;
            sum.n_shared += usage->n_shared;
            sum.tier = usage->tier > sum.tier ? usage->tier : sum.tier;
            sum.miss = sum.miss == LS_MISS_NONE ? usage->miss : sum.miss;
        }
        sum.n_images_encoded += usage->n_images_encoded;
        n_images_done +=
            i % gen->spec->n_choices == 0 ? usage->n_images_encoded + usage->n_images_reused : 0;
        sum.image_progress = fmaxf(sum.image_progress, usage->image_progress);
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
    sum.n_images_reused = n_images_done - size_min(sum.n_images_encoded, n_images_done);
    return sum;
}

size_t generation_reasoning_tokens(const generation *gen) {
    size_t n_tokens = 0;
    for (size_t i = 0; i < gen->n_outputs && gen->spec->turn != NULL; i++) {
        n_tokens += message_parts_outcome(gen->outputs[i].parts).n_reasoning_tokens;
    }
    return n_tokens;
}

const message_parts *generation_parts(const generation *gen, size_t index) {
    return gen->outputs[index].parts;
}
