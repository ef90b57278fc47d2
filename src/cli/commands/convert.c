/* convert.c: `lockstep convert`. */
#include "base/log.h"
#include "base/os.h"
#include "cli/commands/commands.h"
#include "cli/load/load.h"
#include "format/gguf/write.h"
#include "format/projector.h"
#include "model/encoders/encoder.h"

static bool is_interrupted(void) {
    return os_signal_take(false);
}

static error_code write_file(const flags *f, const model_file *file, const char *path,
                             error_info *err) {
    const size_t n_threads = f->n_threads > 0 ? (size_t)f->n_threads : os_usable_cores();
    TRY(gguf_write(file, path, n_threads, is_interrupted, err));
    printf("wrote %s: %zu tensors, %s\n", path, model_file_tensor_count(file),
           model_file_type_name(file));
    return ERROR_NONE;
}

/* As an encoder first, so that nothing is written that would not load. */
static error_code open_projector(const char *folder, model_file **out, error_info *err) {
    encoder *e = NULL;
    TRY(encoder_open(folder, NULL, (encoder_limits){0}, &e, err));
    encoder_close(e);
    return projector_open(folder, PROJECTOR_TO_WRITE, out, err);
}

static error_code write_projector(const flags *f, const char *folder, error_info *err) {
    model_file *file = NULL;
    TRY(open_projector(folder, &file, err));
    const error_code code = write_file(f, file, f->output, err);
    model_file_close(file);
    return code;
}

/* The user has not named this file, so it replaces none. */
static error_code write_projector_beside(arena *mem, const flags *f, const char *folder,
                                         error_info *err) {
    const int n_folder_bytes = (int)(str_find_last(str_from(f->output), STR("/")) + 1);
    const char *path =
        arena_printf(mem, "%.*smmproj-%s", n_folder_bytes, f->output, f->output + n_folder_bytes);
    model_file *file = NULL;
    error_code code = path != NULL ? open_projector(folder, &file, err) : error_memory(err);
    if (code != ERROR_NONE) {
        if (code != ERROR_NOT_FOUND) {
            log_write(LOG_WARNING, "the image encoder is not converted: %s", err->message);
        }
        return ERROR_NONE;
    }
    if (os_path_kind_of(path) == OS_PATH_MISSING) {
        code = write_file(f, file, path, err);
    } else {
        log_write(LOG_WARNING, "%s is left as it is; to replace it, use --mmproj -o %s", path,
                  path);
    }
    model_file_close(file);
    return code;
}

error_code convert_main(arena *mem, const flags *f, error_info *err) {
    if (f->output == NULL) {
        return error_set(err, ERROR_INPUT, "name the file to write, with -o FILE");
    }
    hub_model source;
    model *m = NULL;
    TRY(load_locate(mem, f, &source, err));
    if (f->mmproj_auto) {
        load_processor_settings(mem, f, source.path);
    }
    /* From here on a signal must leave time to remove the unfinished file. */
    TRY(os_signal_set(OS_SIGNAL_INTERRUPT, OS_SIGNAL_RECORD, err));
    TRY(os_signal_set(OS_SIGNAL_TERMINATE, OS_SIGNAL_RECORD, err));
    if (f->only_mmproj) {
        return write_projector(f, source.path, err);
    }
    /* As a model, so that nothing is written that would not load. */
    TRY(model_open(source.path, source.quant, &m, err));
    const error_code code = write_file(f, model_source(m), f->output, err);
    model_close(m);
    TRY(code);
    return f->mmproj_auto && os_path_kind_of(source.path) == OS_PATH_FOLDER
               ? write_projector_beside(mem, f, source.path, err)
               : ERROR_NONE;
}
