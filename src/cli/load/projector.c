/* projector.c: finds the image encoder that the flags name, or that lies beside a model of -hf. */
#include "hub/projector.h"

#include "base/log.h"
#include "base/os.h"
#include "cli/load/load.h"
#include "cli/load/progress.h"
#include "hub/url.h"
#include "model/encoders/encoder.h"

static hub_options hub_options_of(const flags *f, progress *bar) {
    return (hub_options){.offline = f->offline,
                         .update = f->hf_update,
                         .on_progress = progress_report,
                         .context = bar,
                         .token = f->hf_token};
}

static error_code fetch_named(arena *mem, const flags *f, const char *url, const char **out,
                              error_info *err) {
    const char *spec = NULL;
    TRY(hub_spec_from_url(mem, url, &spec, err));
    if (!str_ends_with(str_from(spec), STR(".gguf"))) {
        return error_set(err, ERROR_INPUT, "%.200s: give the address of the projector's file", url);
    }
    progress bar = {0};
    const hub_options options = hub_options_of(f, &bar);
    hub_model found = {0};
    const error_code code = hub_fetch(mem, spec, &options, &found, err);
    progress_end(&bar);
    *out = found.path;
    return code;
}

static error_code download(arena *mem, const flags *f, const char *model_path, error_info *err) {
    progress bar = {0};
    const hub_options options = hub_options_of(f, &bar);
    const error_code code = hub_projector_download(mem, f->hf_repo, model_path, &options, err);
    progress_end(&bar);
    return code;
}

void load_processor_settings(arena *mem, const flags *f, const char *folder) {
    hub_projector found = {0};
    error_info err;
    if (f->hf_repo != NULL && os_path_kind_of(folder) == OS_PATH_FOLDER &&
        hub_projector_find(mem, f->hf_repo, folder, &found, &err) == ERROR_NONE &&
        !found.is_cached && download(mem, f, folder, &err) != ERROR_NONE) {
        log_write(LOG_WARNING,
                  "images get the usual preprocessing, for want of the model's own: %s",
                  err.message);
    }
}

/* Nothing is downloaded for a model whose projectors do not run. */
static error_code obtain_for(arena *mem, const flags *f, const model *text, hub_projector found,
                             error_info *err) {
    TRY(encoder_check_architecture(model_facts_of(text)->architecture, err));
    if (!found.is_cached) {
        const error_code code = download(mem, f, model_file_path(model_source(text)), err);
        if (code != ERROR_NONE) {
            return error_wrap(err, code, "%s", strrchr(found.path, '/') + 1);
        }
    }
    encoder *e = NULL;
    TRY(encoder_open(found.path, text, (encoder_limits){0}, &e, err));
    encoder_close(e);
    return ERROR_NONE;
}

/* Nobody asked for this one, so the model starts without it if need be. */
static void find_beside(arena *mem, const flags *f, ls_engine_options *options) {
    hub_projector found = {0};
    model *text = NULL;
    error_info err;
    if (hub_projector_find(mem, f->hf_repo, options->model_path, &found, &err) != ERROR_NONE ||
        found.path == NULL ||
        model_open_overridden(options->model_path, options->quant, options->overrides, &text,
                              &err) != ERROR_NONE) {
        return;
    }
    if (obtain_for(mem, f, text, found, &err) == ERROR_NONE) {
        options->encoder_path = found.path;
    } else {
        log_write(LOG_WARNING, "the model will not see images (--no-mmproj stops trying): %s",
                  err.message);
    }
    model_close(text);
}

static error_code set_limits(const flags *f, ls_engine_options *options, error_info *err) {
    options->image_min_tokens = f->image_min_tokens > 0 ? (size_t)f->image_min_tokens : 0;
    options->image_max_tokens = f->image_max_tokens > 0 ? (size_t)f->image_max_tokens : 0;
    return encoder_check_limits(
        (encoder_limits){options->image_min_tokens, options->image_max_tokens}, err);
}

error_code load_projector(arena *mem, const flags *f, ls_engine_options *options, error_info *err) {
    const bool names_no_device = f->mmproj_device != NULL && strcmp(f->mmproj_device, "none") == 0;
    options->no_encoder = !f->mmproj_auto;
    options->encoder_on_cpu = !f->mmproj_offload || names_no_device;
    if (options->no_encoder) {
        return ERROR_NONE;
    }
    TRY(set_limits(f, options, err));
    if (f->mmproj_device != NULL && !names_no_device) {
        log_write(LOG_WARNING, "-mmdev %s is ignored: the encoder runs on the model's first device",
                  f->mmproj_device);
    }
    /* With both, llama-server's --mmproj only says where to keep the download. */
    const bool is_there = f->mmproj != NULL && os_path_kind_of(f->mmproj) != OS_PATH_MISSING;
    const char *url = f->mmproj != NULL && hub_is_url(f->mmproj) ? f->mmproj : f->mmproj_url;
    if (url != NULL && !is_there) {
        return fetch_named(mem, f, url, &options->encoder_path, err);
    }
    options->encoder_path = f->mmproj;
    if (f->mmproj == NULL && os_path_kind_of(options->model_path) == OS_PATH_FOLDER) {
        load_processor_settings(mem, f, options->model_path);
    } else if (f->mmproj == NULL && f->hf_repo != NULL) {
        find_beside(mem, f, options);
    }
    return ERROR_NONE;
}
