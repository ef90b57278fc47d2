/* convert.c: `lockstep convert`. */
#include "base/os.h"
#include "cli/commands/commands.h"
#include "cli/load/load.h"
#include "format/gguf/write.h"
#include "model/model.h"

static bool is_interrupted(void) {
    return os_signal_take(false);
}

error_code convert_main(arena *mem, const flags *f, error_info *err) {
    if (f->output == NULL) {
        return error_set(err, ERROR_INPUT, "name the file to write, with -o FILE");
    }
    hub_model source;
    model *m = NULL;
    TRY(load_locate(mem, f, &source, err));
    /* From here on a signal must leave time to remove the unfinished file. */
    TRY(os_signal_set(OS_SIGNAL_INTERRUPT, OS_SIGNAL_RECORD, err));
    TRY(os_signal_set(OS_SIGNAL_TERMINATE, OS_SIGNAL_RECORD, err));
    /* As a model, so that nothing is written that would not load. */
    TRY(model_open(source.path, source.quant, &m, err));
    const model_file *file = model_source(m);
    const size_t n_threads = f->n_threads > 0 ? (size_t)f->n_threads : os_usable_cores();
    const error_code code = gguf_write(file, f->output, n_threads, is_interrupted, err);
    if (code == ERROR_NONE) {
        printf("wrote %s: %zu tensors, %s\n", f->output, model_file_tensor_count(file),
               model_file_type_name(file));
    }
    model_close(m);
    return code;
}
