/* network.c: recognises a drafter's kind from its file, and joins it to its target. */
#include "model/model_inside.h"
#include "model/network_kinds.h"

bool network_is_built_in(const model *target) {
    (void)target;
    return false;
}

error_code network_open(model *target, const char *path, const char *quant, const network **out,
                        error_info *err) {
    if (path == NULL) {
        return error_set(err, ERROR_INPUT, "the model has no head that drafts");
    }
    network *net = arena_alloc(target->mem, 1, sizeof *net);
    if (net == NULL) {
        return error_memory(err);
    }
    TRY(model_open(path, quant, &target->draft_model, err));
    model *m = target->draft_model;
    const error_code code = network_check_vocabulary(target->file, m->file, err);
    if (code != ERROR_NONE) {
        return error_wrap(err, code, "%s", path);
    }
    m->prog.target = &target->prog;
    *net = (network){NETWORK_MODEL, &m->prog, m->file, .max_tokens = m->facts.max_tokens};
    *out = net;
    return ERROR_NONE;
}
