/* perplexity.c: `lockstep perplexity`, by llama-perplexity's method, so that the figures compare.
 *
 * The text is tokenized once and cut into chunks of n tokens, each computed from nothing. Where the
 * model wants BOS, it replaces a chunk's first token. Tokens (n / 2, n) of each chunk are scored.
 */
#include <math.h>

#include "base/os.h"
#include "cli/commands/commands.h"
#include "cli/commands/request.h"
#include "cli/load/load.h"
#include "engine/introspect.h"

typedef struct {
    size_t n_tokens;
    double loss;
    double squared_loss;
} tally;

static bool count_score(void *context, const ls_event *event) {
    tally *t = context;
    if (event != NULL && event->kind == LS_EVENT_SCORE) {
        t->n_tokens++;
        t->loss -= event->logprob;
        t->squared_loss += (double)event->logprob * event->logprob;
    }
    return true;
}

static error_code score(ls_engine *engine, const flags *f, token_list *text, error_info *err) {
    const size_t chunk_tokens = (size_t)f->context_tokens;
    if (text->n_ids < chunk_tokens) {
        return error_set(err, ERROR_INPUT, "%s has %zu tokens, and a chunk takes %zu",
                         f->prompt_file, text->n_ids, chunk_tokens);
    }
    const size_t n_chunks = size_min(text->n_ids / chunk_tokens, (size_t)f->n_chunks);
    const tokenizer *tok = engine_tokenizer(engine);
    ls_request_options options;
    ls_request_options_init(engine, &options);
    options.n_prompt = chunk_tokens;
    options.n_scored = chunk_tokens - 1 - chunk_tokens / 2;
    options.max_tokens = 0;
    options.reuse_cache = false;

    tally t = {0};
    for (size_t chunk = 0; chunk < n_chunks; chunk++) {
        ls_token *ids = text->ids + chunk * chunk_tokens;
        ids[0] = tokenizer_adds_bos(tok) ? tokenizer_bos(tok) : ids[0];
        options.prompt = ids;
        ls_usage usage;
        TRY(request_run(engine, &options, count_score, &t, &usage, err));
        printf("[%zu]%.4f,", chunk + 1, exp(t.loss / (double)t.n_tokens));
        fflush(stdout);
    }
    const double n = (double)t.n_tokens;
    const double mean = t.loss / n;
    const double variance = fmax(t.squared_loss / n - mean * mean, 0);
    printf("\nFinal estimate: PPL = %.4f +/- %.5f\n", exp(mean),
           exp(mean) * sqrt(variance / fmax(n - 1, 1)));
    return ERROR_NONE;
}

error_code perplexity_main(arena *mem, const flags *f, error_info *err) {
    if (f->prompt_file == NULL) {
        return error_set(err, ERROR_INPUT, "name the text to score, with -f FILE");
    }
    if (f->n_chunks == 0) {
        return error_set(err, ERROR_INPUT, "--chunks: expected -1 or a number of chunks, not 0");
    }
    str text;
    TRY(os_read_whole(mem, f->prompt_file, &text, err));
    text.len -= str_ends_with(text, STR("\n"));

    flags engine_flags = *f;
    engine_flags.max_parallel = 1;
    ls_engine *engine = NULL;
    TRY(load_engine(mem, &engine_flags, &engine, err));
    token_list ids = {0};
    const encode_options options = {.add_special = true};
    error_code code = tokenizer_encode(engine_tokenizer(engine), text, &options, &ids, err);
    if (code == ERROR_NONE) {
        code = score(engine, f, &ids, err);
    }
    token_list_free(&ids);
    ls_engine_close(engine);
    return code;
}
