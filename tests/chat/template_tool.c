/* template_tool.c: renders the jobs in a JSON file, and prints a line of JSON for each.
 *
 * A job with "messages" goes through chat.h, with the tokenizer in its "metadata". Any other gives
 * its "variables" to the engine, as a user's text. The answer has "text", "origins" (a digit a
 * byte) and "tokens", or "error" and "code". */
#include "base/os.h"
#include "chat/jobs.h"
#include "jinja/jinja.h"

static size_t limit_of(value job, const char *key, size_t fallback) {
    const value v = value_get(job, key);
    return v.kind == VALUE_INT ? (size_t)v.integer : fallback;
}

static value as_user_text(arena *mem, value v) {
    value out = v.kind == VALUE_LIST   ? value_list_create(mem)
                : v.kind == VALUE_DICT ? value_dict_create(mem)
                                       : v;
    for (size_t i = 0; i < value_count(v); i++) {
        const value item = as_user_text(mem, value_at(v, i));
        value_push(mem, out, item);
        value_set_key(mem, out, as_user_text(mem, value_key_at(v, i)), item);
    }
    out.origin = ORIGIN_USER;
    return out;
}

static error_code run_engine(arena *mem, value job, value answer, error_info *err) {
    jinja_limits limits = JINJA_DEFAULT_LIMITS;
    limits.n_steps = limit_of(job, "n_steps", limits.n_steps);
    limits.memory_bytes = limit_of(job, "memory_bytes", limits.memory_bytes);
    limits.string_bytes = limit_of(job, "string_bytes", limits.string_bytes);
    const jinja_program *program = NULL;
    value out = {0};
    TRY(jinja_compile(mem, text_of(job, "template"), &program, err));
    const value variables = as_user_text(mem, value_get(job, "variables"));
    TRY(jinja_render(program, variables, limits, os_unix_seconds(), mem, &out, err));
    report_text(mem, answer, out.string, out.origins);
    return ERROR_NONE;
}

static error_code converse(arena *mem, const chat_template *tmpl, value job, value answer,
                           error_info *err) {
    const chat_conversation conversation = conversation_of(mem, job);
    chat_prompt prompt = {0};
    TRY(chat_render(tmpl, &conversation, mem, &prompt, err));
    report_text(mem, answer, prompt.text, prompt.origins);

    token_list tokens = {0};
    const error_code code =
        flag_of(job, "tokenize") ? chat_tokenize(tmpl, &prompt, &tokens, err) : ERROR_NONE;
    report_tokens(mem, answer, tokens.ids, tokens.n_ids);
    token_list_free(&tokens);
    return code;
}

static error_code run_job(arena *mem, value job, value answer, error_info *err) {
    const bool is_chat = value_is_set(value_get(job, "messages"));
    return is_chat ? run_with_template(converse, mem, job, answer, err)
                   : run_engine(mem, job, answer, err);
}

int main(int argc, char **argv) {
    return jobs_main(argc, argv, run_job);
}
