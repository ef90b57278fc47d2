/* completion.c: the adapter for llama-server's own /completion and /infill. */
#include "engine/introspect.h"
#include "server/api/constraint.h"
#include "server/api/foreign_fields.h"
#include "server/api/llama/infill.h"
#include "server/api/logprobs.h"
#include "server/api/params.h"
#include "server/api/prompts.h"
#include "server/api/response_writer.h"
#include "server/fields.h"
#include "server/generate/usage.h"
#include "server/routes.h"

static const char *stop_type(ls_finish finish) {
    return finish == LS_FINISH_EOS ? "eos" : finish == LS_FINISH_STOP ? "word" : "limit";
}

static value prompt_text(const reply *r, size_t output) {
    const job_prompt *prompt = &r->spec.prompts[output / r->spec.n_choices];
    strbuf text = {0};
    error_info err;
    const error_code code = tokenizer_decode(engine_tokenizer(r->c->served->engine), prompt->ids,
                                             prompt->n_ids, true, &text, &err);
    const value copy = fields_if(code == ERROR_NONE, value_str_copy(r->mem, strbuf_str(&text)));
    strbuf_free(&text);
    return copy;
}

static void add_ending(const reply *r, const job_event *event, value result) {
    arena *mem = r->mem;
    const bool *is_prompt_cut = r->adapter; /* NULL but in /infill */
    ls_request_options settings = r->spec.options;
    settings.sampling.seed = event->usage.seed;
    value_set(mem, result, "model", value_text(r->c->served->name));
    value_set(mem, result, "prompt", prompt_text(r, event->output));
    value_set(mem, result, "generation_settings", params_describe(mem, &settings));
    value_set(mem, result, "stop_type", value_text(stop_type(event->finish)));
    value_set(mem, result, "stopping_word", value_str(event->stop_word));
    value_set(mem, result, "truncated",
              value_bool(event->finish == LS_FINISH_CONTEXT || event->usage.n_shifts > 0 ||
                         (is_prompt_cut != NULL && *is_prompt_cut)));
    const size_t n_generated = event->usage.n_generated;
    value_set(mem, result, "tokens_cached",
              fields_count(event->usage.n_prompt + n_generated - (n_generated > 0)));
}

static value result_of(const reply *r, const job_event *event) {
    arena *mem = r->mem;
    const value ids = value_list_create(mem);
    for (size_t i = 0; i < event->n_tokens && (r->stream || r->return_tokens); i++) {
        value_push(mem, ids, value_int(event->tokens[i].id));
    }
    const value result =
        OBJECT(mem, {"index", fields_count(event->output)}, {"content", value_str(event->text)},
               {"tokens", ids}, {"stop", value_bool(event->kind == JOB_STOP)},
               {"id_slot", value_int((int64_t)event->usage.slot)},
               {"tokens_predicted", fields_count(event->usage.n_generated)},
               {"tokens_evaluated", fields_count(event->usage.n_prompt)});
    if (event->kind == JOB_PROGRESS) {
        value_set(mem, result, "prompt_progress", usage_progress(mem, &event->usage));
    }
    if (r->spec.options.logprobs && event->n_tokens > 0) {
        const tokenizer *tok = engine_tokenizer(r->c->served->engine);
        value_set(mem, result, "completion_probabilities", logprobs_content(mem, tok, event));
    }
    if (r->return_drafters) {
        value_set(mem, result, "drafters", usage_drafters(mem, event));
    }
    if (event->kind == JOB_STOP) {
        add_ending(r, event, result);
    }
    if (event->kind == JOB_STOP || r->timings_per_token) {
        value_set(mem, result, "timings", usage_timings(mem, &event->usage));
    }
    return result;
}

static value whole(const reply *r, const job_event *outputs, size_t n_outputs) {
    const value results = value_list_create(r->mem);
    for (size_t i = 0; i < n_outputs; i++) {
        value_push(r->mem, results, result_of(r, &outputs[i]));
    }
    return n_outputs == 1 ? value_at(results, 0) : results;
}

static void on_event(reply *r, const job_event *event) {
    if (event->kind != JOB_PROGRESS || r->return_progress) {
        reply_send(r, result_of(r, event));
    }
}

static error_code begin(reply *r, call *c, error_info *err) {
    static const reply_format format = {.id_prefix = "", .whole = whole, .on_event = on_event};
    TRY(reply_init(r, c, &format, err));
    TRY(foreign_fields_check(c, err));
    int64_t n_indent = 0;
    int64_t max_ms = 0;
    TRY(field_int(c->body, "n_indent", 0, INT32_MAX, &n_indent, err));
    TRY(field_int(c->body, "t_max_predict_ms", -1, INT32_MAX, &max_ms, err));
    r->spec.lines = (line_limit){(size_t)n_indent, max_ms > 0 ? (uint64_t)max_ms * 1000000 : 0};
    return constraint_apply(c, &r->spec, err);
}

error_code native_completion(call *c, error_info *err) {
    reply r;
    TRY(begin(&r, c, err));
    TRY(prompts_read_raw(c, &r.spec, err));
    return reply_run(&r, err);
}

error_code native_infill(call *c, error_info *err) {
    reply r;
    job_prompt prompt;
    bool is_cut = false;
    TRY(begin(&r, c, err));
    TRY(infill_read_prompt(c, r.spec.options.max_tokens, &prompt, &is_cut, err));
    r.adapter = &is_cut;
    r.spec.prompts = &prompt;
    r.spec.n_prompts = 1;
    return reply_run(&r, err);
}
