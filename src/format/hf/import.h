/* import.h: what the translators of config.json share. The first failure sticks, and reads
 * after it give 1. Keys omit the "<architecture>." prefix. */
#pragma once
#include "format/hf/config.h"

struct hf_import {
    model_file *file;
    const hf_family *family;
    value config;
    error_code code;
    error_info *err;
};

/* The message reads "<setting> is <found>, which is <verdict>". */
void hf_refuse(hf_import *in, error_code code, const char *setting, value found,
               const char *verdict);
void hf_check_constraints(hf_import *in, value dict);

/* Both are positive. A fallback of 0 makes a setting required. */
size_t hf_get_count(hf_import *in, value dict, const char *setting, size_t fallback);
double hf_get_real(hf_import *in, value dict, const char *setting, double fallback);
/* 0 if it is absent. */
double hf_get_real_or_zero(hf_import *in, value dict, const char *setting);
/* As in Python, 0 and 1 are flags too. A string is refused: "false" would count as true there. */
bool hf_get_flag(hf_import *in, value dict, const char *setting, bool fallback);
/* A nested object, which may be absent. */
value hf_get_dict(hf_import *in, value dict, const char *setting);

void hf_copy_settings(arena *mem, value from, value to);

void hf_put(const hf_import *in, const char *key, value v);
void hf_put_count(const hf_import *in, const char *key, size_t count);
void hf_put_real(const hf_import *in, const char *key, double real);

/* Adds a tensor of one row, which reads `values`. Both must live as long as the file. */
void hf_put_vector(hf_import *in, const char *name, const float *values, size_t width);
/* A setting with a number for each layer, if it is there: as counts, or as flags for not 0. */
void hf_put_layer_numbers(hf_import *in, const char *key, const char *setting, bool are_flags);

/* For the families with RoPE. */
void hf_import_layers(hf_import *in, hf_model *model);
void hf_import_rope(hf_import *in, size_t head_width);
void hf_import_experts(hf_import *in, hf_model *model);
void hf_import_compressed(hf_import *in); /* DeepSeek V4's own settings */
/* For HF_MAMBA, where the architecture depends on the layers. */
const char *hf_mamba_architecture(const hf_import *in);
void hf_import_mamba(hf_import *in, hf_model *model);
/* Qwen4's own settings. */
void hf_import_streams(hf_import *in);
void hf_import_indexer(hf_import *in);
void hf_import_index_pools(hf_import *in);
void hf_import_kda(hf_import *in);
/* Marks the layers of linear attention as those without KV heads. The others have one. */
void hf_import_linear_layers(hf_import *in);
size_t hf_layer_count(hf_import *in);
void hf_import_hyper_connections(hf_import *in);
void hf_import_swiglu_limit(hf_import *in);
extern const hf_names HF_HYPER_CONNECTION_NAMES; /* of a layer */
