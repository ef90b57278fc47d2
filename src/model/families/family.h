/* family.h: a model family: how its GGUF becomes a program, and how its Hugging Face folders become
 * that GGUF. A file of this folder defines it, and list.h names it. */
#pragma once
#include "format/hf/import.h"
#include "model/layers/decoder.h"

typedef struct {
    const char *architecture; /* the value of general.architecture */
    /* Writes the ops, and the facts from `n_vocab` to `max_tokens`. */
    void (*build)(builder *b, model_facts *facts);
    const hf_family *hf_types; /* a row for each `model_type`, then a zeroed one */
} family;

#define FAMILY(name) extern const family name;
#include "model/families/list.h"
#undef FAMILY

extern const hf_names HF_LATENT_NAMES; /* of a layer with latent attention */

/* The family that a GGUF's metadata names. The error lists those that there are. */
MUST_USE error_code family_find(value metadata, const family **out, error_info *err);
/* The `hf_types` of all families. */
hf_family_table family_hf_type_at;
