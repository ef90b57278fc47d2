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

/* Nemotron's head is two layers, of attention and of experts, which GGUF holds as one block. */
const hf_names HF_MTP_PART_NAMES = {
    .modules =
        (const hf_tensor[]){
            {"layers.0.eh_proj", "nextn.eh_proj", HF_PLAIN},
            {"layers.0.enorm", "nextn.enorm", HF_NORM},
            {"layers.0.hnorm", "nextn.hnorm", HF_NORM},
            {"layers.1.norm", "post_attention_norm", HF_NORM},
            {"layers.1.final_layernorm", "nextn.shared_head_norm", HF_NORM},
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

/* If the key is a list with an item for each layer, the head's blocks get this one. */
static void extend_list(const hf_tensors *all, const char *key, value item) {
    arena *mem = all->file->mem;
    const char *name = arena_printf(mem, "%s.%s", all->model.family->architecture, key);
    for (size_t i = 0; name != NULL && i < all->n_mtp_blocks; i++) {
        value_push(mem, value_get(all->file->metadata, name), item);
    }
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
        extend_list(all, "attention.recurrent_layers", value_bool(false));
        if (hf_family_has(in.family, HF_MAMBA)) {
            const value config = all->model.config;
            extend_list(all, "attention.head_count_kv", value_get(config, "num_key_value_heads"));
            extend_list(all, "feed_forward_length", value_get(config, "moe_intermediate_size"));
        } else if (hf_family_has(in.family, HF_LATENT)) {
            extend_list(all, "attention.head_count_kv", value_int(1));
        }
    }
    return arena_failed(file->mem) ? error_memory(err) : ERROR_NONE;
}
