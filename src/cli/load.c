/* load.c: opens what the flags name. */
#include "cli/load.h"

#include "base/os.h"
#include "cli/progress.h"
#include "engine/introspect.h"
#include "server/params.h"

error_code load_locate(arena *mem, const flags *f, hub_model *out, error_info *err) {
    if ((f->model == NULL) == (f->hf_repo == NULL)) {
        return error_set(err, ERROR_INPUT, "name one model, with -m PATH or -hf OWNER/REPO");
    }
    *out = (hub_model){.path = f->model};
    if (f->hf_repo != NULL) {
        progress bar = {0};
        const hub_options options = {f->offline, f->hf_update, progress_report, &bar};
        const error_code code = hub_fetch(mem, f->hf_repo, &options, out, err);
        progress_end(&bar);
        TRY(code);
    }
    out->quant = f->quant != NULL ? f->quant : out->quant;
    return ERROR_NONE;
}

/* -1 is SIZE_MAX. */
static size_t bytes_of_mib(int64_t n_mib) {
    return n_mib < 0 ? SIZE_MAX : (size_t)n_mib << 20;
}

static void set_memory_options(const flags *f, ls_engine_options *options) {
    options->cache_type_k = f->cache_type_k;
    options->cache_type_v = f->cache_type_v;
    options->max_checkpoints = (size_t)f->max_checkpoints;
    options->cache_ram_bytes = bytes_of_mib(f->cache_ram_mib);
    options->cache_dir = f->cache_dir;
    options->cache_dir_bytes = bytes_of_mib(f->cache_dir_mib);
    options->no_mmap = f->no_mmap;
    options->mlock = f->mlock;
    options->fit = f->fit;
    options->fit_margin_bytes = bytes_of_mib(f->fit_margin_mib);
}

error_code load_engine(arena *mem, const flags *f, ls_engine **out, error_info *err) {
    if (f->max_parallel == 0) {
        return error_set(err, ERROR_INPUT, "-np: expected -1 or a number of requests, not 0");
    }
    hub_model source;
    TRY(load_locate(mem, f, &source, err));
    ls_engine_options options;
    ls_engine_options_init(&options);
    options.model_path = source.path;
    options.quant = source.quant;
    options.n_threads = f->n_threads > 0 ? (size_t)f->n_threads : 0;
    options.context_tokens = (size_t)f->context_tokens;
    options.batch_tokens = size_min((size_t)f->batch_tokens, (size_t)f->ubatch_tokens);
    options.max_parallel = f->max_parallel > 0 ? (size_t)f->max_parallel : options.max_parallel;
    options.drafter = f->drafter != NULL && f->max_draft_tokens > 0 ? f->drafter : "none";
    options.max_draft_tokens = (size_t)f->max_draft_tokens;
    options.fixed_draft_depth = f->fixed_draft_depth;
    set_memory_options(f, &options);
    ls_error error;
    if (ls_engine_open(&options, out, &error) != LS_OK) {
        return error_set(err, ERROR_INPUT, "%s", error.message);
    }
    return ERROR_NONE;
}

error_code load_template(arena *mem, const flags *f, const ls_engine *engine, chat_template **out,
                         error_info *err) {
    str source = {0};
    if (f->template_file != NULL) {
        TRY(os_read_whole(mem, f->template_file, &source, err));
    }
    const error_code code =
        chat_template_create(source, engine_metadata(engine), engine_tokenizer(engine), out, err);
    const char *path =
        f->template_file != NULL ? f->template_file : ls_engine_describe(engine)->model_path;
    return code == ERROR_NONE ? code : error_wrap(err, code, "%s", path);
}

error_code load_defaults(arena *mem, const flags *f, const ls_engine *engine,
                         ls_request_options *out, error_info *err) {
    ls_request_options_init(engine, out);
    out->context_shift = f->context_shift;
    return params_read(f->request, engine_tokenizer(engine), mem, out, err);
}
