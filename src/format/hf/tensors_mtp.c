/* tensors_mtp.c: a head for multi-token prediction, which GGUF holds as one more block. */
#include <stdlib.h>

#include "base/log.h"
#include "format/hf/import.h"
#include "format/hf/tensors.h"

const hf_names HF_MTP_NAMES = {
    .modules =
        (const hf_tensor[]){
            {"fc", "nextn.eh_proj", HF_PLAIN},
            {"pre_fc_norm_embedding", "nextn.enorm", HF_NORM},
            {"pre_fc_norm_hidden", "nextn.hnorm", HF_NORM},
            {"norm", "nextn.shared_head_norm", HF_NORM},
            {"fc_embedding", "nextn.eh_proj", HF_EMBEDDING_HALF},
            {"fc_hidden", "nextn.eh_proj", HF_HIDDEN_HALF},
            {"hyper_connection_mixer.hc_norm", "nextn.hc_head_norm", HF_NORM},
            {"hyper_connection_mixer.input_mix_weight_down", "nextn.hc_head_down", HF_PLAIN},
            {"hyper_connection_mixer.input_mix_weight_up", "nextn.hc_head_up", HF_PLAIN},
            {0},
        },
};

/* The embedding and the head are copies of the model's. */
const hf_names HF_MTP_LAYER_NAMES = {
    .modules =
        (const hf_tensor[]){
            {"eh_proj", "nextn.eh_proj", HF_PLAIN},
            {"enorm", "nextn.enorm", HF_NORM},
            {"hnorm", "nextn.hnorm", HF_NORM},
            {"shared_head.norm", "nextn.shared_head_norm", HF_NORM},
            {"shared_head.head", NULL, HF_IGNORED},
            {"embed_tokens", NULL, HF_IGNORED},
            {0},
        },
};

static size_t count_layers(const hf_tensors *all) {
    return (size_t)value_get(all->model.config, "num_hidden_layers").integer;
}

str hf_mtp_block(hf_tensors *all, size_t index) {
    all->n_mtp_blocks = size_max(all->n_mtp_blocks, index + 1);
    const char *number = arena_printf(all->file->mem, "%zu", count_layers(all) + index);
    return str_from(number != NULL ? number : "");
}

static const char *unless_of_head(void *context, const char *name) {
    const hf_tensors *all = context;
    str rest = str_from(name);
    const size_t block = str_strip_prefix(&rest, "blk.") ? strtoul(rest.ptr, NULL, 10) : 0;
    return block >= count_layers(all) && block - count_layers(all) < all->n_mtp_blocks ? NULL
                                                                                       : name;
}

error_code hf_mtp_finish(hf_tensors *all, error_info *err) {
    model_file *file = all->file;
    if (all->n_mtp_blocks > 0 && !all->mtp_is_broken) {
        all->mtp_is_broken = hf_experts_check(file, &all->mtp_fault) != ERROR_NONE;
    }
    if (all->mtp_is_broken) {
        TRY(model_store_rename(file, unless_of_head, all, err));
        TRY(hf_experts_check(file, err)); /* then the fault was not the head's */
        log_write(LOG_WARNING, "the model's MTP head is not used: %s", all->mtp_fault.message);
    } else if (all->n_mtp_blocks > 0) {
        const hf_import in = {file, all->model.family, .err = err};
        hf_put_count(&in, "block_count", count_layers(all) + all->n_mtp_blocks);
        hf_put_count(&in, "nextn_predict_layers", all->n_mtp_blocks);
        const char *key =
            arena_printf(file->mem, "%s.attention.recurrent_layers", in.family->architecture);
        for (size_t i = 0; key != NULL && i < all->n_mtp_blocks; i++) {
            value_push(file->mem, value_get(file->metadata, key), value_bool(false));
        }
    }
    return arena_failed(file->mem) ? error_memory(err) : ERROR_NONE;
}
