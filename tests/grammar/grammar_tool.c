/* grammar_tool.c: runs grammars on a model for the Python tests.
 *
 *   grammar_tool MODEL JOBS
 *
 * JOBS is a JSON file with a list, and each job prints a line. A job has a `grammar`, or a `schema`
 * with perhaps `loose`, `any_order`, `quote` and `free_lines`, or a list of `tools`.
 * The line has an `error`, or the `grammar`, whether it `accepts` each of the job's `texts`, and
 * `n_replies` from the engine, whose logits get the job's `biases`: [[token, bias], ...]. */
#include <stdio.h>

#include "base/json.h"
#include "engine/introspect.h"
#include "grammar/schema/schema.h"
#include "sample/constraint.h"

enum { MAX_REPLY_TOKENS = 1000 };

typedef struct {
    arena *mem;
    ls_engine *engine;
    token_index *index;
    value job, result;
    strbuf grammar;
} context;

static error_code write_rules(context *c, value schemas, error_info *err) {
    const schema_options options = {.is_loose = value_get(c->job, "loose").boolean,
                                    .any_order = value_get(c->job, "any_order").boolean,
                                    .quote = value_get(c->job, "quote").string,
                                    .free_lines = value_get(c->job, "free_lines").string.ptr,
                                    .text_end = STR("</parameter>")};
    for (size_t i = 0; i < value_count(schemas); i++) {
        const str name = str_from(arena_printf(c->mem, "tool%zu", i));
        TRY(schema_write_rules(&c->grammar, name, value_at(schemas, i), &options, err));
    }
    schema_write_shared(&c->grammar);
    strbuf_add(&c->grammar, STR("root ::= tool0"));
    for (size_t i = 1; i < value_count(schemas); i++) {
        strbuf_printf(&c->grammar, " | \"%zu\" tool%zu", i, i);
    }
    return ERROR_NONE;
}

static error_code write_grammar(context *c, error_info *err) {
    strbuf_truncate(&c->grammar, 0);
    if (value_is_set(value_get(c->job, "tools"))) {
        return write_rules(c, value_get(c->job, "tools"), err);
    }
    if (value_is_set(value_get(c->job, "schema"))) {
        return schema_write_grammar(&c->grammar, value_get(c->job, "schema"), err);
    }
    strbuf_add(&c->grammar, value_get(c->job, "grammar").string);
    return ERROR_NONE;
}

static error_code check_text(context *c, constraint *rules, str text, token_list *tokens,
                             error_info *err) {
    const tokenizer *tok = engine_tokenizer(c->engine);
    const uint32_t end = tokenizer_eos(tok);
    tokens->n_ids = 0;
    TRY(tokenizer_encode(tok, text, &(encode_options){.parse_special = true}, tokens, err));
    TRY(token_list_append(tokens, &end, 1, err));
    const bool is_accepted = constraint_look(rules, tokens->ids, tokens->n_ids) == tokens->n_ids;
    value_push(c->mem, value_get(c->result, "accepts"), value_bool(is_accepted));
    return ERROR_NONE;
}

static error_code check_texts(context *c, const ls_request_options *options, error_info *err) {
    constraint *rules = NULL;
    token_list tokens = {0};
    error_code code = constraint_create(options, c->index, &rules, err);
    const value texts = value_get(c->job, "texts");
    for (size_t i = 0; i < value_count(texts) && code == ERROR_NONE; i++) {
        code = check_text(c, rules, value_at(texts, i).string, &tokens, err);
    }
    token_list_free(&tokens);
    constraint_destroy(rules);
    return code;
}

static void generate(context *c, const ls_request_options *options) {
    ls_request *request = NULL;
    ASSERT(ls_submit(c->engine, options, &request, NULL) == LS_OK);
    const value reply = value_dict_create(c->mem);
    strbuf text = {0};
    for (const ls_event *event = NULL; (event = ls_request_next(request, -1)) != NULL;) {
        strbuf_add(&text, (str){event->text.bytes, event->text.n_bytes});
        value_set(c->mem, reply, "has_ended", value_bool(event->finish == LS_FINISH_EOS));
        if (event->finish == LS_FINISH_ERROR) {
            value_set(c->mem, reply, "error", value_str_copy(c->mem, str_from(event->message)));
        }
    }
    value_set(c->mem, reply, "text", value_str_copy(c->mem, strbuf_str(&text)));
    value_push(c->mem, value_get(c->result, "replies"), reply);
    strbuf_free(&text);
    ls_request_release(request);
}

static error_code run_job(context *c, error_info *err) {
    TRY(write_grammar(c, err));
    value_set(c->mem, c->result, "grammar", value_str(strbuf_str(&c->grammar)));
    value_set(c->mem, c->result, "accepts", value_list_create(c->mem));
    value_set(c->mem, c->result, "replies", value_list_create(c->mem));

    const value pairs = value_get(c->job, "biases");
    ls_logit_bias *biases = arena_alloc(c->mem, value_count(pairs), sizeof *biases);
    for (size_t i = 0; i < value_count(pairs); i++) {
        biases[i] = (ls_logit_bias){(ls_token)value_at(value_at(pairs, i), 0).integer,
                                    (float)value_at(value_at(pairs, i), 1).integer};
    }
    ls_request_options options;
    ls_request_options_init(c->engine, &options);
    options.prompt = (const ls_token[]){100};
    options.n_prompt = 1;
    options.max_tokens = MAX_REPLY_TOKENS;
    options.biases = biases;
    options.n_biases = value_count(pairs);
    options.grammar = (ls_text){c->grammar.ptr, c->grammar.len};
    options.sampling.top_k = 0;
    options.sampling.top_p = 1;
    options.sampling.min_p = 0;
    options.sampling.temperature = 4;
    TRY(check_texts(c, &options, err));
    for (int64_t i = 0; i < value_get(c->job, "n_replies").integer; i++) {
        options.sampling.seed = (uint64_t)i;
        generate(c, &options);
    }
    return ERROR_NONE;
}

int main(int argc, char **argv) {
    ASSERT(argc == 3);
    context c = {.mem = arena_create()};
    error_info err;
    value jobs = {0};
    ls_engine_options options;
    ls_engine_options_init(&options);
    options.model_path = argv[1];
    options.n_threads = 1;
    options.context_tokens = 2048;
    ASSERT(json_parse_file(c.mem, argv[2], &jobs, &err) == ERROR_NONE);
    ASSERT(ls_engine_open(&options, &c.engine, NULL) == LS_OK);
    ASSERT(token_index_create(engine_tokenizer(c.engine), ls_engine_describe(c.engine)->n_vocab,
                              &c.index, &err) == ERROR_NONE);
    for (size_t i = 0; i < value_count(jobs); i++) {
        c.job = value_at(jobs, i);
        c.result = value_dict_create(c.mem);
        if (run_job(&c, &err) != ERROR_NONE) {
            value_set(c.mem, c.result, "error", value_text(err.message));
        }
        strbuf line = {0};
        json_write(&line, c.result);
        puts(line.ptr);
        strbuf_free(&line);
    }
    strbuf_free(&c.grammar);
    token_index_destroy(c.index);
    ls_engine_close(c.engine);
    arena_destroy(c.mem);
    return 0;
}
