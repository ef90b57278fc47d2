/* load.c: finds the files that the flags name, and opens an engine on them. */
#include "cli/load/load.h"

#include <inttypes.h>

#include "base/log.h"
#include "base/os.h"
#include "cli/flags/words.h"
#include "cli/load/progress.h"
#include "draft/control/choice.h"
#include "model/families/family.h"

enum { FIXED_DRAFT_TOKENS = 16 };

static error_code fetch(arena *mem, const flags *f, const char *spec, hub_query query,
                        hub_model *out, error_info *err) {
    progress bar = {0};
    const bool is_renamed =
        f->overrides != NULL && strstr(f->overrides, "general.architecture=") != NULL;
    const hub_options options = {.offline = f->offline,
                                 .update = f->hf_update,
                                 .on_progress = progress_report,
                                 .context = &bar,
                                 .token = f->hf_token,
                                 .query = query,
                                 .check_architecture = is_renamed ? NULL : model_check_architecture,
                                 .families = family_hf_type_at};
    const error_code code =
        spec != NULL ? hub_fetch(mem, spec, &options, out, err) : error_memory(err);
    progress_end(&bar);
    return code;
}

/* A path that does not exist may be a repository's name. */
static error_code suggest_hub(const char *path, const char *hub_flag, error_info *err) {
    const bool is_file_name =
        str_ends_with(str_from(path), STR(".gguf")) && strchr(path, ':') == NULL;
    if (is_file_name || !hub_is_spec(path) || os_path_kind_of(path) != OS_PATH_MISSING) {
        return ERROR_NONE;
    }
    return error_set(
        err, ERROR_NOT_FOUND,
        "%s: there is no such file or folder; to download it from the Hugging Face hub, use %s %s",
        path, hub_flag, path);
}

error_code load_locate(arena *mem, const flags *f, hub_model *out, error_info *err) {
    const hub_query query = {.role = HUB_MODEL};
    *out = (hub_model){.path = f->model};
    if (f->hf_repo != NULL && f->hf_file != NULL) {
        /* With both of those, llama-server's -m only says where to keep the download. */
        const int n_repo_bytes = (int)strcspn(f->hf_repo, ":");
        TRY(fetch(mem, f, arena_printf(mem, "%.*s:%s", n_repo_bytes, f->hf_repo, f->hf_file), query,
                  out, err));
    } else if ((f->model == NULL) == (f->hf_repo == NULL)) {
        return error_set(err, ERROR_INPUT,
                         "name one model: a file, a folder, an address on the Hugging Face hub, or "
                         "-hf OWNER/REPO");
    } else if (f->hf_repo != NULL) {
        TRY(fetch(mem, f, f->hf_repo, query, out, err));
    } else {
        TRY(suggest_hub(f->model, "-hf", err));
    }
    out->quant = f->quant != NULL ? f->quant : out->quant;
    return ERROR_NONE;
}

/* As a repository's files spell it; NULL for a whole model. */
static const char *kind_in_file_names(draft_model_kind kind) {
    switch (kind) {
    case DRAFT_MODEL_MTP:
        return "mtp";
    case DRAFT_MODEL_EAGLE3:
        return "eagle3";
    case DRAFT_MODEL_DFLASH:
        return "dflash";
    case DRAFT_MODEL_DSPARK:
        return "dspark";
    default:
        return NULL;
    }
}

static error_code find_own_head(const char *model_path, bool *out, error_info *err) {
    model_file *file = NULL;
    TRY(model_open_file(model_path, NULL, &file, err));
    *out = draft_model_has_mtp_head(file);
    model_file_close(file);
    return ERROR_NONE;
}

/* The drafter of -hfd, or else the one beside the model of -hf, if --spec-type names a kind that
 * the model's file lacks. Otherwise `out` is left alone. */
static error_code fetch_drafter(arena *mem, const flags *f, const char *model_path, hub_model *out,
                                error_info *err) {
    drafter_choice choice;
    TRY(drafter_choice_read(f->drafter, &choice, err));
    const bool is_named = choice.learned_name != NULL;
    const char *kind = is_named ? kind_in_file_names(choice.kind) : NULL;
    if (f->draft_hf_repo != NULL) {
        const hub_query query = {is_named && kind == NULL ? HUB_DRAFT_MODEL : HUB_DRAFTER, kind};
        return fetch(mem, f, f->draft_hf_repo, query, out, err);
    }
    if (f->hf_repo == NULL || kind == NULL) {
        return ERROR_NONE;
    }
    bool is_inside = false;
    if (choice.kind == DRAFT_MODEL_MTP) {
        TRY(find_own_head(model_path, &is_inside, err));
    }
    const error_code code =
        is_inside ? ERROR_NONE
                  : fetch(mem, f, f->hf_repo, (hub_query){HUB_COMPANION, kind}, out, err);
    return code == ERROR_NONE ? code
                              : error_wrap(err, code, "%s needs a drafter's file (-md or -hfd)",
                                           choice.learned_name);
}

/* -1 is SIZE_MAX. */
static size_t bytes_of_mib(int64_t n_mib) {
    return n_mib < 0 ? SIZE_MAX : (size_t)n_mib << 20;
}

static bool is_one_of(const char *text, const char *words) {
    return text != NULL && words_include(words, "|", str_from(text));
}

static void set_memory_options(const flags *f, ls_engine_options *options) {
    options->cache_type_k = f->cache_type_k;
    options->cache_type_v = f->cache_type_v;
    options->max_checkpoints = (size_t)f->max_checkpoints;
    options->cache_ram_bytes = bytes_of_mib(f->cache_ram_mib);
    options->cache_dir = f->cache_dir;
    options->cache_dir_bytes = bytes_of_mib(f->cache_dir_mib);
    options->no_mmap = !f->mmap || is_one_of(f->load_mode, "none|mlock|dio");
    options->mlock = f->mlock || is_one_of(f->load_mode, "mlock|mmap+mlock");
    options->fit = f->fit;
    options->fit_margin_bytes = bytes_of_mib(f->fit_margin_mib);
}

/* Threads that have no core of their own would only make the others wait. */
static size_t thread_count(const flags *f) {
    const size_t n_wanted = f->n_threads > 0 ? (size_t)f->n_threads : 0;
    const size_t n_cores = os_usable_cores();
    const bool is_bench = value_is_set(f->sweep.n_threads);
    if (n_wanted <= n_cores || f->exact_threads || is_bench) {
        return n_wanted;
    }
    log_write(LOG_INFO, "using %zu of the %zu threads, one for each physical core", n_cores,
              n_wanted);
    return n_cores;
}

static error_code set_draft_options(arena *mem, const flags *f, ls_engine_options *options,
                                    error_info *err) {
    if (f->draft_model != NULL && f->draft_hf_repo != NULL) {
        return error_set(err, ERROR_INPUT, "name one drafter, with -md PATH or -hfd OWNER/REPO");
    }
    /* Only a command that has no flags for drafting has no controller. */
    options->fixed_draft_depth = f->depth_controller != NULL &&
                                 (!f->adaptive_depth || is_one_of(f->depth_controller, "off"));
    if (f->max_draft_tokens >= 0) {
        options->max_draft_tokens = size_min((size_t)f->max_draft_tokens, DRAFT_MAX_TOKENS);
    } else if (options->fixed_draft_depth) {
        options->max_draft_tokens = FIXED_DRAFT_TOKENS;
    }
    /* BeeLlama's -cd is the room for a DFlash block, and not what the drafter sees. */
    options->draft_context_tokens =
        (size_t)(f->cross_context_tokens > 0 ? f->cross_context_tokens : f->draft_context_tokens);
    options->drafter = f->drafter != NULL && options->max_draft_tokens > 0 ? f->drafter : "none";
    if (strcmp(options->drafter, "none") == 0) {
        return ERROR_NONE;
    }
    hub_model source = {.path = f->draft_model};
    if (f->draft_model == NULL) {
        TRY(fetch_drafter(mem, f, options->model_path, &source, err));
    } else {
        TRY(suggest_hub(f->draft_model, "-hfd", err));
    }
    options->draft_path = source.path;
    return ERROR_NONE;
}

static size_t layer_count(int64_t n_layers) {
    return n_layers == FLAG_AUTO  ? LS_LAYERS_AUTO
           : n_layers == FLAG_ALL ? LS_LAYERS_ALL
                                  : (size_t)n_layers;
}

static void set_placement_options(arena *mem, const flags *f, ls_engine_options *options) {
    options->devices = f->devices;
    options->tensor_split = f->tensor_split;
    options->tensor_overrides = f->tensor_overrides;
    options->rpc_servers = f->rpc_servers;
    options->ggml_folder = f->ggml_folder;
    options->gpu_layers = layer_count(f->gpu_layers);
    options->draft_gpu_layers = layer_count(f->draft_gpu_layers);
    options->cpu_expert_layers =
        f->cpu_expert_layers == FLAG_AUTO ? 0 : layer_count(f->cpu_expert_layers);
    options->expert_cache_bytes = (size_t)f->expert_cache_mib * MIB;
    if (is_one_of(f->split_mode, "none")) {
        options->tensor_split = "1";
        for (int64_t i = 0; i < f->main_gpu && options->tensor_split != NULL; i++) {
            options->tensor_split = arena_printf(mem, "0,%s", options->tensor_split);
        }
    } else if (is_one_of(f->split_mode, "row|tensor")) {
        log_write(LOG_WARNING, "-sm %s is ignored: devices take whole layers", f->split_mode);
    }
}

static void override_if(bool is_given, const char *key, double number, strbuf *list) {
    if (is_given) {
        strbuf_printf(list, ".rope.%s=float:%.9g,", key, number);
    }
}

/* The RoPE flags are metadata, so that saved state is keyed by them. */
static error_code set_overrides(arena *mem, const flags *f, ls_engine_options *options,
                                error_info *err) {
    strbuf list = {0};
    const double factor =
        f->rope.frequency_scale > 0 ? 1 / f->rope.frequency_scale : f->rope.factor;
    const bool has_rope_flags = !value_is_set(f->sweep.n_threads);
    if (f->rope.scaling != NULL) {
        strbuf_printf(&list, ".rope.scaling.type=str:%s,", f->rope.scaling);
    }
    override_if(factor > 0, "scaling.factor", factor, &list);
    if (factor > 1) { /* a file's own linear factor is part of its trained length */
        strbuf_add(&list, STR(".rope.scaling.extends_context=bool:true,"));
    }
    override_if(f->rope.base > 0, "freq_base", f->rope.base, &list);
    override_if(has_rope_flags && f->rope.extrapolation >= 0, "scaling.yarn_ext_factor",
                f->rope.extrapolation, &list);
    override_if(f->rope.attention > 0, "scaling.yarn_attn_factor", f->rope.attention, &list);
    override_if(f->rope.beta_fast > 0, "scaling.yarn_beta_fast", f->rope.beta_fast, &list);
    override_if(f->rope.beta_slow > 0, "scaling.yarn_beta_slow", f->rope.beta_slow, &list);
    if (f->rope.original_tokens > 0) {
        strbuf_printf(&list, ".rope.scaling.original_context_length=int:%" PRId64 ",",
                      f->rope.original_tokens);
    }
    if (f->rope.original_tokens > 0 && factor > 1 && is_one_of(f->rope.scaling, "yarn")) {
        const size_t n_tokens = (size_t)((double)f->rope.original_tokens * factor + 0.5);
        strbuf_printf(&list, ".context_length=int:%zu,", size_min(n_tokens, 1 << 30));
    }
    strbuf_add(&list, str_from(f->overrides != NULL ? f->overrides : ""));
    options->overrides = list.len > 0 ? arena_copy(mem, list.ptr, list.len) : NULL;
    const bool has_failed = list.failed;
    strbuf_free(&list);
    return has_failed || arena_failed(mem) ? error_memory(err) : ERROR_NONE;
}

error_code load_options(arena *mem, const flags *f, ls_engine_options *out, error_info *err) {
    if (f->max_parallel == 0) {
        return error_set(err, ERROR_INPUT, "-np: expected -1 or a number of requests, not 0");
    }
    hub_model source;
    TRY(load_locate(mem, f, &source, err));
    ls_engine_options_init(out);
    out->model_path = source.path;
    out->quant = source.quant;
    out->n_threads = thread_count(f);
    out->context_tokens = (size_t)f->context_tokens;
    out->batch_tokens = size_min((size_t)f->batch_tokens, (size_t)f->ubatch_tokens);
    out->max_parallel = f->max_parallel > 0 ? (size_t)f->max_parallel : out->max_parallel;
    out->fit_parallel = f->max_parallel < 0;
    TRY(set_draft_options(mem, f, out, err));
    set_memory_options(f, out);
    set_placement_options(mem, f, out);
    TRY(f->rpc_servers != NULL ? load_rpc_key(mem, f, &out->rpc_key, err) : ERROR_NONE);
    TRY(set_overrides(mem, f, out, err));
    return load_projector(mem, f, out, err);
}

error_code load_open(const ls_engine_options *options, ls_engine **out, error_info *err) {
    ls_error error;
    return ls_engine_open(options, out, &error) == LS_OK
               ? ERROR_NONE
               : error_set(err, ERROR_INPUT, "%s", error.message);
}

error_code load_engine(arena *mem, const flags *f, ls_engine **out, error_info *err) {
    ls_engine_options options;
    TRY(load_options(mem, f, &options, err));
    return load_open(&options, out, err);
}
