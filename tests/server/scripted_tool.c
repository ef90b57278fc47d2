/* scripted_tool.c: the real server, engine, template and tokenizer, with a test in place of the
 * model's arithmetic.
 *
 *   scripted_tool SETTINGS   a JSON object; see tests/support/scripted.py
 *
 * When a prompt has been computed, it prints a line: how many of its tokens came from the cache,
 * and then all of them. It reads a line back: the tokens that the model would like to say. */
#include <stdio.h>
#include <stdlib.h>

#include "base/json.h"
#include "base/log.h"
#include "base/os.h"
#include "engine/engine.h"
#include "format/model_file.h"
#include "server/scripted_encoder.h"
#include "server/server.h"

enum { MAX_ROWS = 2048, MAX_SEQUENCES = 4, CERTAIN_LOGIT = 60, LIKELY_LOGIT = 30 };

#define IMAGE_ROW 0x80000000u

/* The state of a token is the token, and that of an image's row is IMAGE_ROW plus its number. */
struct exec_sequence {
    ledger_entry *entries; /* [context_tokens] */
    ledger_entry *script;  /* [context_tokens] */
    size_t n_entries, n_attached, n_prompt, n_script;
};

struct exec_span {
    ledger_range range;
    ledger_entry entries[];
};

struct exec_checkpoint {
    size_t n_tokens;
};

typedef struct {
    executor base;
    ledger_entry end;
    bool lacks_memory; /* is why a step fails */
    float *logits;     /* [MAX_SEQUENCES][n_vocab] */
} scripted;

static void *allocate(size_t n_bytes) {
    void *bytes = calloc(1, n_bytes);
    ASSERT(bytes != NULL);
    return bytes;
}

static exec_memory memory(const executor *ex) {
    return (exec_memory){.one_checkpoint_bytes = ex->needs_checkpoints};
}

static error_code sequence_create(executor *ex, exec_sequence **out, error_info *err) {
    (void)err;
    *out = allocate(sizeof **out);
    (*out)->entries = allocate(ex->limits.context_tokens * sizeof(ledger_entry));
    (*out)->script = allocate(ex->limits.context_tokens * sizeof(ledger_entry));
    return ERROR_NONE;
}

static void sequence_destroy(executor *ex, exec_sequence *s) {
    (void)ex;
    if (s != NULL) {
        free(s->entries);
        free(s->script);
        free(s);
    }
}

static error_code attach(executor *ex, exec_sequence *s, const exec_span *span, size_t n_tokens,
                         error_info *err) {
    (void)ex, (void)err;
    ASSERT(span->range.begin == s->n_entries && n_tokens <= span->range.end);
    memcpy(s->entries + s->n_entries, span->entries,
           (n_tokens - s->n_entries) * sizeof *s->entries);
    s->n_entries = s->n_attached = n_tokens;
    return ERROR_NONE;
}

static error_code restore(executor *ex, exec_sequence *s, const exec_checkpoint *checkpoint,
                          error_info *err) {
    (void)ex, (void)err;
    ASSERT(checkpoint->n_tokens == s->n_entries);
    return ERROR_NONE;
}

static error_code reserve(executor *ex, exec_sequence *s, size_t n_tokens, error_info *err) {
    (void)s, (void)err;
    ASSERT(n_tokens <= ex->limits.context_tokens);
    return ERROR_NONE;
}

/* False if the test answers with no tokens, which makes the step fail. */
static bool ask(const executor *ex, exec_sequence *s, size_t n_prompt) {
    printf("%zu", s->n_attached);
    for (size_t i = 0; i < n_prompt; i++) {
        printf(" %u", s->entries[i]);
    }
    printf("\n");
    fflush(stdout);
    char *line = NULL;
    size_t capacity_bytes = 0;
    const bool has_line = getline(&line, &capacity_bytes, stdin) > 0;
    for (char *at = line; has_line && *at != '\n' && s->n_script < ex->limits.context_tokens;) {
        s->script[s->n_script++] = (ledger_entry)strtoul(at, &at, 10);
    }
    free(line);
    s->n_prompt = s->n_script > 0 ? n_prompt : 0;
    return s->n_script > 0;
}

/* Once a grammar has pushed it off its script, the model wants only to end. */
static void predict(const scripted *actor, const exec_sequence *s, size_t n_entries,
                    float *logits) {
    const size_t n_said = n_entries - s->n_prompt;
    memset(logits, 0, actor->base.n_vocab * sizeof *logits);
    logits[actor->end] = LIKELY_LOGIT;
    if (n_said < s->n_script &&
        memcmp(s->entries + s->n_prompt, s->script, n_said * sizeof *s->script) == 0) {
        logits[s->script[n_said]] = CERTAIN_LOGIT;
    }
}

static error_code step(executor *ex, const exec_item *items, size_t n_items,
                       bool (*cancelled)(void *context), void *context, error_info *err) {
    (void)cancelled, (void)context;
    const scripted *actor = (scripted *)ex;
    for (size_t i = 0; i < n_items; i++) {
        exec_sequence *s = items[i].sequence;
        const ledger_range rows = items[i].rows;
        ASSERT(rows.begin == s->n_entries && items[i].n_logits <= 1);
        for (size_t k = 0; k < ledger_range_count(rows); k++) {
            const float *row = exec_item_image_row(&items[i], k, 1);
            s->entries[rows.begin + k] =
                row != NULL ? IMAGE_ROW + (uint32_t)*row : items[i].entries[k];
        }
        if (items[i].n_logits == 0) {
            continue;
        }
        if (s->n_prompt == 0 && !ask(ex, s, rows.end)) {
            return error_set(err, actor->lacks_memory ? ERROR_MEMORY : ERROR_INTERNAL,
                             "the script has no reply");
        }
        predict(actor, s, rows.end, actor->logits + i * ex->n_vocab);
    }
    return ERROR_NONE;
}

static const float *logits(executor *ex, size_t item, size_t index) {
    (void)index;
    return ((scripted *)ex)->logits + item * ex->n_vocab;
}

static void commit(executor *ex, exec_sequence *s, size_t n_rows) {
    (void)ex;
    s->n_entries += n_rows;
}

static exec_span *span_of(const ledger_entry *first, ledger_range range) {
    const size_t n_bytes = ledger_range_count(range) * sizeof *first;
    exec_span *span = allocate(sizeof *span + n_bytes);
    span->range = range;
    memcpy(span->entries, first, n_bytes);
    return span;
}

static error_code span_capture(executor *ex, exec_sequence *s, ledger_range range, exec_span **out,
                               error_info *err) {
    (void)ex, (void)err;
    *out = span_of(s->entries + range.begin, range);
    return ERROR_NONE;
}

static error_code span_split(executor *ex, exec_span *span, size_t n_tokens, exec_span **tail,
                             error_info *err) {
    (void)ex, (void)err;
    *tail = span_of(span->entries + n_tokens - span->range.begin,
                    (ledger_range){n_tokens, span->range.end});
    span->range.end = n_tokens;
    return ERROR_NONE;
}

static void span_share(executor *ex, exec_span *span, exec_sequence *s) {
    (void)ex, (void)span, (void)s;
}

static size_t span_bytes(const executor *ex, const exec_span *span) {
    return ledger_range_count(span->range) * ex->entry_bytes;
}

static void span_release(executor *ex, exec_span *span) {
    (void)ex;
    free(span);
}

static error_code snapshot(executor *ex, exec_sequence *s, exec_checkpoint **out, error_info *err) {
    (void)ex, (void)err;
    *out = allocate(sizeof **out);
    (*out)->n_tokens = s->n_entries;
    return ERROR_NONE;
}

static size_t checkpoint_bytes(const executor *ex, const exec_checkpoint *checkpoint) {
    (void)ex, (void)checkpoint;
    return 1;
}

static void checkpoint_release(executor *ex, exec_checkpoint *checkpoint) {
    (void)ex;
    free(checkpoint);
}

static const executor_verbs VERBS = {
    .memory = memory,
    .sequence_create = sequence_create,
    .sequence_destroy = sequence_destroy,
    .attach = attach,
    .restore = restore,
    .reserve = reserve,
    .step = step,
    .logits = logits,
    .commit = commit,
    .span_capture = span_capture,
    .span_split = span_split,
    .span_share = span_share,
    .span_bytes = span_bytes,
    .span_release = span_release,
    .snapshot = snapshot,
    .checkpoint_bytes = checkpoint_bytes,
    .checkpoint_release = checkpoint_release,
};

/* The program */

static error_info failure;

static void must(error_code code) {
    if (code != ERROR_NONE) {
        log_write(LOG_ERROR, "%s", failure.message);
        abort();
    }
}

static value extended(arena *mem, value list, value more) {
    const value all = value_list_create(mem);
    for (size_t i = 0; i < value_count(list) + value_count(more); i++) {
        value_push(mem, all,
                   i < value_count(list) ? value_at(list, i)
                                         : value_at(more, i - value_count(list)));
    }
    return all;
}

/* The vocabulary's metadata. `changes` adds to its lists, and replaces the rest. */
static value changed_metadata(arena *mem, value base, value changes) {
    const value metadata = value_dict_create(mem);
    for (size_t i = 0; i < value_count(base); i++) {
        value_set_key(mem, metadata, value_key_at(base, i), value_at(base, i));
    }
    for (size_t i = 0; i < value_count(changes); i++) {
        const value key = value_key_at(changes, i);
        const value change = value_at(changes, i);
        value_set_key(mem, metadata, key,
                      change.kind == VALUE_LIST
                          ? extended(mem, value_get_str(base, key.string), change)
                          : change);
    }
    return metadata;
}

static uint64_t now_ns(void *context) {
    (void)context;
    return os_now_ns();
}

/* The weights count as changed once the file that the settings name as "change_mark" exists. */
static error_code check_weights(void *context, size_t *n_doubts, error_info *err) {
    *n_doubts = 0;
    const value mark = value_get(*(const value *)context, "change_mark");
    return value_is_set(mark) && os_path_kind_of(mark.string.ptr) != OS_PATH_MISSING
               ? error_set(err, ERROR_IO, "the model's file has changed")
               : ERROR_NONE;
}

static void serve(ls_engine *engine, const chat_template *tmpl, value settings) {
    served_model served = {.engine = engine,
                           .tmpl = tmpl,
                           .name = "scripted",
                           .precomputes = value_is_set(value_get(settings, "precomputes")),
                           .heartbeat_ns = (uint64_t)value_get(settings, "heartbeat_ns").integer};
    ls_request_options_init(engine, &served.defaults);
    server_options options;
    server_options_init(&options);
    options.port = (uint16_t)value_get(settings, "port").integer;
    server *srv = NULL;
    must(os_signal_set(OS_SIGNAL_TERMINATE, OS_SIGNAL_RECORD, &failure));
    must(server_create(&options, &srv, &failure));
    server_set_model(srv, &served);
    log_write(LOG_INFO, "listening on http://127.0.0.1:%u; Ready at once", server_port(srv));
    os_signal_take(true);
    server_destroy(srv);
}

static void run(value settings, value metadata, const tokenizer *tok) {
    const size_t n_vocab = tokenizer_vocab_size(tok);
    const bool sees = value_get(settings, "sees").boolean;
    scripted_encoder encoding_actor = scripted_encoder_make();
    const exec_limits limits = {.max_sequences = MAX_SEQUENCES,
                                .max_step_rows = MAX_ROWS,
                                .max_step_logits = MAX_SEQUENCES,
                                .context_tokens = (size_t)value_get(settings, "context").integer,
                                .checkpoint_bytes = SIZE_MAX,
                                .image_width = sees};
    scripted actor = {.base = {.verbs = &VERBS,
                               .name = "script",
                               .limits = limits,
                               .n_vocab = n_vocab,
                               .needs_checkpoints = value_get(settings, "is_recurrent").boolean,
                               .entry_bytes = sizeof(ledger_entry),
                               .state_format = "tokens"},
                      .end = tokenizer_eos(tok),
                      .lacks_memory = value_get(settings, "lacks_memory").boolean,
                      .logits = allocate(MAX_SEQUENCES * n_vocab * sizeof(float))};
    const engine_parts parts = {.ex = &actor.base,
                                .tok = tok,
                                .metadata = metadata,
                                .info = {.model_path = "script",
                                         .architecture = "script",
                                         .weight_type = "none",
                                         .executor = "script",
                                         .drafter = "none",
                                         .n_vocab = n_vocab,
                                         .context_tokens = limits.context_tokens,
                                         .batch_tokens = MAX_ROWS,
                                         .max_parallel = MAX_SEQUENCES,
                                         .sees_images = sees},
                                .images.encoder = sees ? &encoding_actor.base : NULL,
                                .now_ns = now_ns,
                                .context = &settings,
                                .check_weights = check_weights,
                                .max_checkpoints = (size_t)32 * MAX_SEQUENCES};
    ls_engine *engine = NULL;
    chat_template *tmpl = NULL;
    must(engine_create(&parts, &engine, &failure));
    must(engine_start_thread(engine, &failure));
    must(chat_template_create((str){0}, metadata, tok, &tmpl, &failure));
    serve(engine, tmpl, settings);
    chat_template_destroy(tmpl);
    ls_engine_close(engine);
    free(actor.logits);
}

int main(int argc, char **argv) {
    ASSERT(argc == 2);
    log_set_level(LOG_INFO);
    arena *mem = arena_create();
    value settings = {0};
    model_file *file = NULL;
    tokenizer *tok = NULL;
    must(json_parse(mem, str_from(argv[1]), &settings, &failure));
    must(model_open_file(value_get(settings, "vocabulary").string.ptr, NULL, &file, &failure));
    const value metadata =
        changed_metadata(mem, model_file_metadata(file), value_get(settings, "metadata"));
    must(tokenizer_create(metadata, &tok, &failure));
    run(settings, metadata, tok);
    tokenizer_destroy(tok);
    model_file_close(file);
    arena_destroy(mem);
    return 0;
}
