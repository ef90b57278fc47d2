/* hf_family.h: for each `model_type` of transformers, its settings and tensors in GGUF's terms.
 * Each list ends with a zeroed row. */
#pragma once
#include "base/value.h"
#include "format/model_store.h"

typedef struct {
    const char *setting; /* in config.json */
    const char *key;     /* in GGUF, after "<architecture>." */
    bool is_real;
    double fallback; /* 0 makes it required */
} hf_setting;

/* A setting that changes the arithmetic, and the values that we run, as JSON between bars. */
typedef struct {
    const char *setting;
    const char *accepted;
} hf_constraint;

typedef enum {
    HF_PLAIN,
    HF_ROTATED, /* makes queries or keys, which RoPE turns */
    HF_TRANSPOSED,
    HF_IGNORED,
} hf_role;

/* Names omit the layer's prefix, and ".weight" or ".bias". */
typedef struct {
    const char *name;
    const char *gguf_name;
    hf_role role;
} hf_tensor;

typedef struct {
    const hf_setting *settings;
    const hf_constraint *constraints;
    const char *body_prefix;  /* which checkpoints may leave out */
    const char *layer_prefix; /* before the layer's number */
    const hf_tensor *tensors;
    const hf_tensor *layer_tensors;
    bool has_rope;
    bool tied_by_default;
} hf_layout;

typedef enum {
    HF_WINDOW_NEVER,
    HF_WINDOW_UNLESS_NULL, /* `sliding_window` */
    HF_WINDOW_ON_REQUEST,  /* `use_sliding_window` */
} hf_window_rule;

typedef struct {
    const char *model_type;
    const char *architecture;
    const hf_layout *layout;
    bool adjacent_pairs; /* GGUF interleaves the halves of each query and key head */
    hf_window_rule window;
    size_t default_head_width; /* 0 divides the model's width among the heads */
} hf_family;

MUST_USE error_code hf_family_find(value config, const hf_family **out, error_info *err);
