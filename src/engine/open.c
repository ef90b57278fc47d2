/* open.c: ls_engine_open: checks the options, plans memory, and loads a model's parts. */
#include <stdio.h>

#include "base/log.h"
#include "base/mem.h"
#include "base/os.h"
#include "cache/tiers/folder.h"
#include "cache/tiers/key.h"
#include "engine/engine.h"
#include "engine/learned.h"
#include "engine/memory_plan.h"
#include "engine/warm_up.h"
#include "engine/weight_watch.h"
#include "model/model.h"

enum {
    MAX_THREADS = 1024,
    MAX_PARALLEL = 256,
    MAX_CONTEXT_TOKENS = 1 << 30,
    MAX_CHECKPOINTS = 1 << 16,
    /* Rows of logits in one step: enough to score a prompt at speed, and few enough to be small. */
    MIN_STEP_LOGITS = 64,
    MAX_STEP_LOGITS = 1 + DRAFT_MAX_TOKENS,
    /* State that waits for the disk takes at most the first, and this part of free memory. */
    MAX_BUFFER_BYTES = 256 * MIB,
    BUFFER_SHARE = 16,
};

/* What the engine borrows. */
typedef struct {
    model *model;
    tokenizer *tok;
    learned_drafter learned;
    image_encoder *encoder; /* or NULL */
    drafter_list drafters;
    char drafter_names[64];
    char executor_name[256]; /* a copy, for the time that the engine sleeps */
    exec_select *where;
    executor *ex;
    tiers *tiers;
    weight_watch *watch;
    bool tiers_lack_key;
} loaded_parts;

void ls_engine_options_init(ls_engine_options *options) {
    *options = (ls_engine_options){
        .batch_tokens = 512,
        .max_parallel = 4,
        .drafter = "auto",
        .max_draft_tokens = 64,
        .max_checkpoints = 32,
        .cache_ram_bytes = (size_t)8192 * MIB,
        .cache_dir_bytes = (size_t)32768 * MIB,
        .fit = true,
        .fit_margin_bytes = MEMORY_MARGIN_AUTOMATIC,
        .gpu_layers = LS_LAYERS_AUTO,
        .draft_gpu_layers = LS_LAYERS_AUTO,
    };
}

static error_code check_options(const ls_engine_options *options, error_info *err) {
    const struct {
        const char *what;
        size_t given, lowest, highest;
    } ranges[] = {
        {"the number of threads", options->n_threads, 0, MAX_THREADS},
        {"the context size", options->context_tokens, 0, MAX_CONTEXT_TOKENS},
        {"the batch size", options->batch_tokens, 1, MAX_CONTEXT_TOKENS},
        {"the number of parallel requests", options->max_parallel, 1, MAX_PARALLEL},
        {"the longest draft", options->max_draft_tokens, 0, DRAFT_MAX_TOKENS},
        {"the number of checkpoints", options->max_checkpoints, 0, MAX_CHECKPOINTS},
    };
    for (size_t i = 0; i < COUNT_OF(ranges); i++) {
        if (ranges[i].given < ranges[i].lowest || ranges[i].given > ranges[i].highest) {
            return error_set(err, ERROR_INPUT, "%s is %zu, but must be from %zu to %zu",
                             ranges[i].what, ranges[i].given, ranges[i].lowest, ranges[i].highest);
        }
    }
    return options->model_path != NULL ? ERROR_NONE
                                       : error_set(err, ERROR_INPUT, "no model path was given");
}

static size_t thread_count(const ls_engine_options *options) {
    return options->n_threads > 0 ? options->n_threads : os_usable_cores();
}

static exec_limits limits_for(const ls_engine_options *options, size_t context_tokens) {
    const size_t n_parallel = options->max_parallel;
    const size_t n_rows = size_max(size_min(options->batch_tokens, context_tokens), n_parallel);
    const size_t n_logits = size_min(
        size_max(n_parallel * (1 + options->max_draft_tokens), MIN_STEP_LOGITS), MAX_STEP_LOGITS);
    return (exec_limits){
        .n_threads = thread_count(options),
        .max_sequences = n_parallel,
        .max_step_rows = n_rows,
        .max_step_logits = size_min(size_max(n_logits, n_parallel), n_rows),
        .context_tokens = context_tokens,
        .no_mapping = options->no_mmap,
        .lock_weights = options->mlock,
    };
}

static error_code read_cache_type(const char *name, cache_type *out, error_info *err) {
    *out = name != NULL ? cache_type_named(name) : CACHE_F16;
    if (*out < CACHE_TYPE_COUNT) {
        return ERROR_NONE;
    }
    return error_set(err, ERROR_INPUT, "unknown cache type '%s'", name);
}

static size_t wanted_context(const model_facts *facts, const ls_engine_options *options) {
    const size_t n_wanted =
        options->context_tokens > 0 ? options->context_tokens : facts->trained_tokens;
    const size_t n_tokens = size_min(size_min(n_wanted, facts->max_tokens), MAX_CONTEXT_TOKENS);
    if (n_tokens < options->context_tokens) {
        log_write(LOG_WARNING,
                  "the context is %zu tokens, not %zu: the model has no more positions", n_tokens,
                  n_wanted);
    } else if (n_tokens > facts->trained_tokens) {
        log_write(LOG_WARNING, "the context is %zu tokens, but the model was trained for %zu",
                  n_tokens, facts->trained_tokens);
    }
    return n_tokens;
}

static error_code measure(const void *loaded, const exec_limits *limits, exec_memory *out,
                          error_info *err) {
    const loaded_parts *parts = loaded;
    TRY(exec_select_plan(parts->where, model_program(parts->model), limits, out, err));
    return learned_measure(&parts->learned, parts->where, limits, out, err);
}

/* A mapped file in memory can be edited with no new stamp, so it is read in if there is room. */
static bool needs_copy(const model_file *file) {
    bool is_in_memory = false;
    uint64_t n_bytes = 0;
    for (const model_source_file *s = model_file_sources(file); s != NULL; s = s->next) {
        is_in_memory |= os_file_is_in_memory(s->file);
        n_bytes += s->stamp.size_bytes;
    }
    return is_in_memory && n_bytes <= os_available_memory_bytes() / 2;
}

/* Gives the limits that fit the devices, if there are any. */
static error_code choose_site(const ls_engine_options *options, loaded_parts *parts,
                              exec_limits *out, error_info *err) {
    placement_request request = {
        .prog = model_program(parts->model),
        .limits = limits_for(options, wanted_context(model_facts_of(parts->model), options)),
        .may_shorten = options->context_tokens == 0,
    };
    TRY(read_cache_type(options->cache_type_k, &request.limits.key_type, err));
    TRY(read_cache_type(options->cache_type_v, &request.limits.value_type, err));
    const model_file *drafter_file = learned_own_file(&parts->learned, parts->model);
    request.limits.no_mapping |= needs_copy(model_source(parts->model)) ||
                                 (drafter_file != NULL && needs_copy(drafter_file));
    image_encoder_widen(parts->encoder, &request.limits);
    request.encoder = image_encoder_for_devices(parts->encoder);
    learned_place(&parts->learned, &request);
    TRY(exec_select_open(options, &request, &parts->where, err));
    *out = request.limits;
    return ERROR_NONE;
}

static error_code plan_memory(const loaded_parts *parts, const ls_engine_options *options,
                              const exec_limits *wanted, memory_plan *out, error_info *err) {
    const size_t free_bytes = os_available_memory_bytes();
    const size_t buffer_bytes = size_min(free_bytes / BUFFER_SHARE + 1, MAX_BUFFER_BYTES);
    const memory_request request = {
        .measure = measure,
        .model = parts,
        .limits = *wanted,
        .may_shorten = options->context_tokens == 0,
        .n_checkpoints = options->max_checkpoints * options->max_parallel,
        .checkpoint_bytes =
            options->checkpoint_bytes > 0 ? options->checkpoint_bytes : MEMORY_UNLIMITED,
        .ram_tier_bytes = options->cache_ram_bytes,
        .buffer_bytes = options->cache_dir != NULL ? buffer_bytes : 0,
        .encoder_bytes =
            image_encoder_plan_bytes(parts->encoder, exec_select_has_encoder(parts->where)),
        .fit = options->fit,
        .free_bytes = free_bytes,
        .margin_bytes = options->fit_margin_bytes,
    };
    TRY(memory_plan_make(&request, out, err));
    memory_plan_log(&request, out);
    return ERROR_NONE;
}

static error_code load_drafters(const drafter_choice *choice, loaded_parts *parts,
                                error_info *err) {
    drafter *learned = NULL;
    TRY(learned_load(&parts->learned, parts->where, parts->ex, &learned, err));
    TRY(drafter_list_create(choice, learned, &parts->drafters, err));
    for (size_t i = 0; i < parts->drafters.count; i++) {
        const size_t n_used = strlen(parts->drafter_names);
        snprintf(parts->drafter_names + n_used, sizeof parts->drafter_names - n_used, "%s%s",
                 i > 0 ? "," : "", parts->drafters.items[i]->name);
    }
    return ERROR_NONE;
}

/* NULL where there is none. */
static const char *digest_folder(const ls_engine_options *options, char *path, size_t n_bytes) {
    const struct {
        const char *parent, *name;
    } places[] = {{options->cache_dir, "digests"},
                  {os_env("XDG_CACHE_HOME"), "lockstep/digests"},
                  {os_env("HOME"), ".cache/lockstep/digests"}};
    for (size_t i = 0; i < COUNT_OF(places); i++) {
        if (places[i].parent != NULL) {
            const int length = snprintf(path, n_bytes, "%s/%s", places[i].parent, places[i].name);
            return (size_t)length < n_bytes ? path : NULL;
        }
    }
    return NULL;
}

static error_code watch_weights(const ls_engine_options *options, loaded_parts *parts,
                                error_info *err) {
    char folder[FILENAME_MAX];
    const weight_watch_options watching = {
        .n_threads = parts->ex->limits.n_threads,
        .digest_folder = digest_folder(options, folder, sizeof folder),
        .rereads = options->rpc_servers != NULL,
        /* To compute a saved conversation again would take longer than to wait for its key. */
        .may_defer = options->cache_dir == NULL || !tier_folder_holds_state(options->cache_dir),
    };
    TRY(weight_watch_start(parts->watch, &watching, err));
    return learned_name_features(&parts->learned, weight_watch_drafter(parts->watch), parts->ex,
                                 err);
}

static error_code check_weights(void *context, size_t *n_doubts, error_info *err) {
    const loaded_parts *parts = context;
    return parts->watch != NULL ? weight_watch_check(parts->watch, n_doubts, err) : ERROR_NONE;
}

static error_code model_key(void *context, tier_key *out, error_info *err) {
    const loaded_parts *parts = context;
    const model_digest *digest = NULL;
    TRY(weight_watch_target(parts->watch, &digest, err));
    return tier_key_of_model(digest, out, err);
}

static bool prepare_disk(void *context, bool waits) {
    loaded_parts *parts = context;
    tier_key key;
    error_info ignored;
    if (parts->tiers_lack_key && (waits || !weight_watch_is_hashing(parts->watch)) &&
        model_key(parts, &key, &ignored) == ERROR_NONE) {
        tiers_set_model(parts->tiers, key);
        parts->tiers_lack_key = false;
    }
    return !parts->tiers_lack_key;
}

static error_code open_tiers(const ls_engine_options *options, const memory_plan *plan,
                             loaded_parts *parts, error_info *err) {
    tiers_options wanted = {.ram_bytes = plan->ram_tier_bytes,
                            .folder = options->cache_dir,
                            .disk_bytes = options->cache_dir_bytes,
                            .buffer_bytes = plan->unwritten_bytes,
                            .lacks_model = weight_watch_is_hashing(parts->watch)};
    if (!wanted.lacks_model) {
        TRY(model_key(parts, &wanted.model, err));
    }
    parts->tiers_lack_key = wanted.lacks_model && options->cache_dir != NULL;
    return tiers_create(parts->ex, &wanted, &parts->tiers, err);
}

static error_code load(const ls_engine_options *options, loaded_parts *parts, error_info *err) {
    drafter_choice choice;
    TRY(drafter_choice_read(options->drafter, &choice, err));
    if (options->cache_dir != NULL) {
        /* Before the weights, which can take minutes to load. */
        TRY(os_make_private_folder(options->cache_dir, err));
    }
    TRY(model_open_overridden(options->model_path, options->quant, options->overrides,
                              &parts->model, err));
    const model_file *file = model_source(parts->model);
    const error_code code = tokenizer_create(model_file_metadata(file), &parts->tok, err);
    if (code != ERROR_NONE) {
        return error_wrap(err, code, "%s", model_file_path(file));
    }
    TRY(learned_open(options, &choice, parts->model, &parts->learned, err));
    TRY(image_encoder_open(options, parts->model, parts->tok, thread_count(options),
                           &parts->encoder, err));
    TRY(weight_watch_create(file, learned_own_file(&parts->learned, parts->model), &parts->watch,
                            err));
    exec_limits limits;
    memory_plan plan;
    TRY(choose_site(options, parts, &limits, err));
    TRY(plan_memory(parts, options, &limits, &plan, err));
    TRY(exec_select_create(parts->where, &plan.limits, &parts->ex, err));
    snprintf(parts->executor_name, sizeof parts->executor_name, "%s", parts->ex->name);
    TRY(load_drafters(&choice, parts, err));
    TRY(image_encoder_attach(parts->encoder, parts->ex, err));
    TRY(warm_up(parts->ex, &parts->drafters, options->max_draft_tokens, err));
    TRY(watch_weights(options, parts, err));
    return open_tiers(options, &plan, parts, err);
}

/* All that is large. */
static void unload_weights(void *context) {
    loaded_parts *parts = context;
    tiers_destroy(parts->tiers);
    drafter_list_destroy(&parts->drafters);
    image_encoder_detach(parts->encoder);
    learned_unload(&parts->learned);
    if (parts->ex != NULL) {
        parts->ex->verbs->destroy(parts->ex);
    }
    exec_select_close(parts->where);
    weight_watch_destroy(parts->watch);
    parts->watch = NULL;
    parts->where = NULL;
    parts->tiers = NULL;
    parts->drafters.count = 0;
    memset(&parts->learned, 0, sizeof parts->learned);
    parts->ex = NULL;
}

static void unload(void *context) {
    loaded_parts *parts = context;
    unload_weights(parts);
    image_encoder_close(parts->encoder);
    tokenizer_destroy(parts->tok);
    model_close(parts->model);
    mem_free(parts);
}

static ls_engine_info describe(const ls_engine_options *options, const loaded_parts *parts) {
    const model_facts *facts = model_facts_of(parts->model);
    const exec_limits *limits = &parts->ex->limits;
    return (ls_engine_info){
        .model_path = model_file_path(model_source(parts->model)),
        .architecture = facts->architecture,
        .weight_type = model_file_type_name(model_source(parts->model)),
        .executor = parts->executor_name,
        .drafter = parts->drafters.count > 0 ? parts->drafter_names : "none",
        .n_parameters = facts->n_parameters,
        .weights_bytes = facts->weights_bytes,
        .n_vocab = facts->n_vocab,
        .n_embd = facts->n_embd,
        .trained_tokens = facts->trained_tokens,
        .context_tokens = limits->context_tokens,
        .batch_tokens = size_min(options->batch_tokens, limits->max_step_rows),
        .max_parallel = limits->max_sequences,
        .n_threads = limits->n_threads,
        .sees_images = parts->encoder != NULL,
    };
}

static uint64_t system_clock(void *context) {
    (void)context;
    return os_now_ns();
}

/* Takes over `loaded`, whatever comes of it. */
static error_code assemble(const ls_engine_options *options, loaded_parts *loaded, ls_engine **out,
                           error_info *err) {
    const engine_parts parts = {
        .ex = loaded->ex,
        .where = loaded->where,
        .tok = loaded->tok,
        .drafters = loaded->drafters,
        .metadata = model_file_metadata(model_source(loaded->model)),
        .info = describe(options, loaded),
        .max_draft_tokens = options->max_draft_tokens,
        .fixed_draft_depth = options->fixed_draft_depth,
        .now_ns = system_clock,
        .on_emptied = unload_weights,
        .on_closed = unload,
        .context = loaded,
        .max_checkpoints = options->max_checkpoints * options->max_parallel,
        .tiers = loaded->tiers,
        .check_weights = check_weights,
        .model_key = model_key,
        .prepare_disk = prepare_disk,
        .images = {.encoder = loaded->encoder},
    };
    ls_engine *engine = NULL;
    error_code code = engine_create(&parts, &engine, err);
    if (code != ERROR_NONE) {
        unload(loaded);
        return code;
    }
    code = engine_start_thread(engine, err);
    if (code != ERROR_NONE) {
        ls_engine_close(engine);
        return code;
    }
    *out = engine;
    return ERROR_NONE;
}

static const model_source_file *changed_source(const loaded_parts *parts) {
    if (parts->model == NULL) {
        return NULL;
    }
    const model_source_file *source = model_file_changed_source(model_source(parts->model));
    const model_file *own = learned_own_file(&parts->learned, parts->model);
    return source == NULL && own != NULL ? model_file_changed_source(own) : source;
}

/* A file that changes meanwhile may give parts of two models, or an error that misleads. */
static error_code load_unchanged(const ls_engine_options *options, loaded_parts **out,
                                 bool *has_changed, error_info *err) {
    loaded_parts *loaded = mem_alloc(1, sizeof *loaded);
    if (loaded == NULL) {
        return error_memory(err);
    }
    error_code code = load(options, loaded, err);
    const model_source_file *changed = changed_source(loaded);
    *has_changed = changed != NULL;
    if (changed != NULL) {
        code = error_set(err, ERROR_IO, "%s changed while it was being loaded", changed->path);
    }
    if (code != ERROR_NONE) {
        unload(loaded);
        return code;
    }
    *out = loaded;
    return ERROR_NONE;
}

static error_code open_engine(const ls_engine_options *options, ls_engine **out, error_info *err) {
    TRY(check_options(options, err));
    loaded_parts *loaded = NULL;
    bool has_changed = false;
    error_code code = load_unchanged(options, &loaded, &has_changed, err);
    if (has_changed) {
        log_write(LOG_WARNING, "%s; loading it again", err->message);
        code = load_unchanged(options, &loaded, &has_changed, err);
    }
    return code == ERROR_NONE ? assemble(options, loaded, out, err) : code;
}

ls_status ls_engine_open(const ls_engine_options *options, ls_engine **out, ls_error *error) {
    error_info err;
    return engine_status(open_engine(options, out, &err), &err, error);
}
