/* completion.c: the adapter for llama-server's own /completion and /infill. */
#include "engine/introspect.h"
#include "server/api/constraint.h"
#include "server/api/foreign_fields.h"
#include "server/api/infill.h"
#include "server/api/llama/response_fields.h"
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

/* An image leaves only its markers. */
static value prompt_text(const response_writer *writer, size_t output) {
    const generation_prompt *prompt = &writer->spec.prompts[output / writer->spec.n_choices];
    const tokenizer *tok = engine_tokenizer(writer->req->served->engine);
    strbuf text = {0};
    error_info err;
    error_code code = ERROR_NONE;
    for (size_t begin = 0, end = 0; begin < prompt->n_ids && code == ERROR_NONE; begin = ++end) {
        while (end < prompt->n_ids && prompt->ids[end] < tokenizer_vocab_size(tok)) {
            end++;
        }
        code = tokenizer_decode(tok, prompt->ids + begin, end - begin, true, &text, &err);
    }
    const value copy =
        fields_if(code == ERROR_NONE, value_str_copy(writer->mem, strbuf_str(&text)));
    strbuf_free(&text);
    return copy;
}

static void add_ending(const response_writer *writer, const generation_event *event, value result) {
    arena *mem = writer->mem;
    const bool *is_prompt_cut = writer->adapter; /* NULL but in /infill */
    ls_request_options settings = writer->spec.options;
    settings.sampling.seed = event->usage.seed;
    value_set(mem, result, "model", value_text(writer->req->served->name));
    value_set(mem, result, "prompt", prompt_text(writer, event->output));
    value_set(mem, result, "generation_settings", params_describe(mem, &settings));
    value_set(mem, result, "stop_type", value_text(stop_type(event->finish)));
    value_set(mem, result, "stopping_word", value_str(event->stop_word));
    value_set(mem, result, "has_new_line", value_bool(event->has_new_line));
    value_set(mem, result, "truncated",
              value_bool(event->finish == LS_FINISH_CONTEXT || event->usage.n_shifts > 0 ||
                         (is_prompt_cut != NULL && *is_prompt_cut)));
    const size_t n_generated = event->usage.n_generated;
    value_set(mem, result, "tokens_cached",
              fields_count(event->usage.n_prompt + n_generated - (n_generated > 0)));
}

static value result_of(const response_writer *writer, const generation_event *event) {
    arena *mem = writer->mem;
    const value ids = value_list_create(mem);
    for (size_t i = 0; i < event->n_tokens && (writer->stream || writer->return_tokens); i++) {
        value_push(mem, ids, value_int(event->tokens[i].id));
    }
    const value result =
        OBJECT(mem, {"index", fields_count(event->output)}, {"content", value_str(event->text)},
               {"tokens", ids}, {"stop", value_bool(event->kind == GENERATION_STOP)},
               {"id_slot", value_int((int64_t)event->usage.slot)},
               {"tokens_predicted", fields_count(event->usage.n_generated)},
               {"tokens_evaluated", fields_count(event->usage.n_prompt)});
    if (event->kind == GENERATION_PROGRESS) {
        value_set(mem, result, "prompt_progress", usage_progress(mem, &event->usage));
    }
    if (writer->spec.options.logprobs && event->n_tokens > 0) {
        const tokenizer *tok = engine_tokenizer(writer->req->served->engine);
        value_set(mem, result, "completion_probabilities", logprobs_content(mem, tok, event));
    }
    if (writer->return_drafters) {
        value_set(mem, result, "drafters", usage_drafters(mem, event));
    }
    if (event->kind == GENERATION_STOP) {
        add_ending(writer, event, result);
    }
    if (event->kind == GENERATION_STOP || writer->timings_per_token) {
        value_set(mem, result, "timings", usage_timings(mem, &event->usage));
    }
    return event->kind == GENERATION_STOP ? response_fields_pick(mem, writer->req->body, result)
                                          : result;
}

static value whole(const response_writer *writer, const generation_event *outputs,
                   size_t n_outputs) {
    const value results = value_list_create(writer->mem);
    for (size_t i = 0; i < n_outputs; i++) {
        value_push(writer->mem, results, result_of(writer, &outputs[i]));
    }
    return n_outputs == 1 ? value_at(results, 0) : results;
}

static void on_event(response_writer *writer, const generation_event *event) {
    if (event->kind != GENERATION_PROGRESS || writer->return_progress) {
        response_writer_send(writer, result_of(writer, event));
    }
}

static error_code begin(response_writer *writer, api_request *req, error_info *err) {
    static const response_hooks hooks = {.id_prefix = "", .whole = whole, .on_event = on_event};
    TRY(response_writer_init(writer, req, &hooks, err));
    TRY(foreign_fields_check(req, err));
    TRY(response_fields_check(req->body, err));
    int64_t n_indent = 0;
    int64_t max_ms = 0;
    TRY(field_int(req->body, "n_indent", 0, INT32_MAX, &n_indent, err));
    TRY(field_int(req->body, "t_max_predict_ms", -1, INT32_MAX, &max_ms, err));
    writer->spec.lines =
        (line_limit){(size_t)n_indent, max_ms > 0 ? (uint64_t)max_ms * 1000000 : 0};
    return constraint_apply(req, &writer->spec, err);
}

error_code llama_completion(api_request *req, error_info *err) {
    response_writer writer;
    TRY(begin(&writer, req, err));
    TRY(prompts_read_raw(req, &writer.spec, err));
    return response_writer_run(&writer, err);
}

error_code llama_infill(api_request *req, error_info *err) {
    response_writer writer;
    generation_prompt prompt;
    bool is_cut = false;
    TRY(begin(&writer, req, err));
    TRY(infill_read_prompt(req, writer.spec.options.max_tokens, &prompt, &is_cut, err));
    writer.adapter = &is_cut;
    writer.spec.prompts = &prompt;
    writer.spec.n_prompts = 1;
    return response_writer_run(&writer, err);
}
