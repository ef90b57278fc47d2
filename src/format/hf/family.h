/* family.h: describes a `model_type` of transformers: its settings and tensors in GGUF's terms.
 * The descriptions are in src/model/families. Each list ends with a zeroed row. */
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

/* How a tensor differs from what GGUF holds. The order of the groups matters. */
typedef enum {
    HF_PLAIN,
    HF_IGNORED,
    HF_TOKEN_OFFSETS, /* token ids, each less its own index */
    HF_INTEGERS,
    HF_NORM,    /* may be stored less one */
    HF_ROTATED, /* makes queries or keys, which RoPE rotates */
    HF_TRANSPOSED,
    HF_KERNELS,    /* as plain, but with a third dimension */
    HF_TAPS,       /* a convolution, which in GGUF too has a dimension of 1 between the others */
    HF_LOG_VALUES, /* one row, as the logarithms of the negatives */
    /* Qwen4's: */
    HF_KEY_INTEGERS,   /* no tensor in GGUF: `gguf_name` is a key that lists them */
    HF_INDEX_QK,       /* an indexer's query rows, then its key rows */
    HF_DEPTHWISE,      /* a convolution, with a dimension of 1 between the others */
    HF_TABLE_SHARD,    /* a run of the rows of a table, which belongs to no layer */
    HF_EMBEDDING_HALF, /* the first columns of a matrix */
    HF_HIDDEN_HALF,    /* and the rest */
    /* Mamba-2's vectors: */
    HF_COLUMN,     /* GGUF has a row for each value */
    HF_LOG_COLUMN, /* the same, as the logarithm of the negative */
    HF_GROUP_NORM, /* it has a row for each group */
    /* DeltaNet's, whose value heads GGUF may order otherwise: */
    HF_VALUE_ROWS,    /* the last rows belong to the value heads */
    HF_VALUE_COLUMNS, /* all columns do */
    HF_HEAD_ROWS,     /* a row for each */
    HF_HEAD_VALUES,   /* a value for each */
    HF_LOG_DECAY,     /* the same, as the logarithm of the negative */
    HF_CONVOLUTION,   /* value rows, with a dimension of 1 between the others */
    HF_GROUPED_QKVZ,  /* each key head's rows together */
    /* Experts: */
    HF_ONE_EXPERT,
    HF_EXPERTS,
    HF_LATENT_HEADS, /* each head's key rows, then its value rows; a head counts as an expert */
    HF_GATE_AND_UP,  /* each expert's gate rows, then its up rows */
    /* gpt-oss's. Where `gguf_name` is NULL, the outputs of gate and up alternate. */
    HF_EXPERT_COLUMNS,
    HF_EXPERT_BIASES,
    HF_MXFP4_CODES,
    HF_MXFP4_EXPONENTS,
    /* DeepSeek's FP4, an expert at a time. HF_ONE_EXPERT stands for the first in such a folder. */
    HF_ONE_MXFP4_CODES,
    HF_ONE_MXFP4_EXPONENTS,
} hf_role;

/* Names omit the layer's prefix. A "#" stands for an expert's number. */
typedef struct {
    const char *name;
    const char *gguf_name;
    hf_role role;
} hf_tensor;

/* Either list may be NULL. */
typedef struct hf_names {
    const hf_tensor *modules;             /* both names omit ".weight" or ".bias" */
    const hf_tensor *parameters;          /* both names are whole */
    const struct hf_names *more, *others; /* looked up after these; or NULL */
} hf_names;

typedef struct {
    const hf_setting *settings;
    const hf_constraint *constraints;
    const char *body_prefix;  /* which checkpoints may leave out */
    const char *layer_prefix; /* before the layer's number */
    hf_names tensors, layer_tensors;
    bool has_rope;
} hf_layout;

typedef enum {
    HF_ADJACENT_PAIRS = 1 << 0,    /* GGUF interleaves the halves of each query and key head */
    HF_WINDOW = 1 << 1,            /* unless `sliding_window` is null */
    HF_WINDOW_ON_REQUEST = 1 << 2, /* with `use_sliding_window` */
    HF_LOCAL_ROPE = 1 << 3,        /* windowed layers have their own RoPE */
    HF_WIDE_GLOBAL_HEADS = 1 << 4, /* Gemma 4: the layers of each kind have their own shapes */
    HF_NORMS_LESS_ONE = 1 << 5,
    HF_DELTA_NET = 1 << 6,
    HF_TILED_HEADS = 1 << 7, /* in GGUF, value head j reads key head j % n_key_heads */
    HF_ROPE_SECTIONS = 1 << 8,
    HF_ROUTED = 1 << 9, /* the feed-forward has experts */
    HF_SHARED_EXPERT = 1 << 10,
    HF_GATE_APART = 1 << 11,      /* llama.cpp reads no ffn_gate_up_exps */
    HF_DRAFTER = 1 << 12,         /* it has no tokenizer, and may lack an embedding and a head */
    HF_PARTIAL_ROPE = 1 << 13,    /* RoPE may turn only the first part of a head */
    HF_WINDOW_LIST = 1 << 14,     /* GGUF lists the windowed layers, where others give a period */
    HF_TEMPERATURE = 1 << 15,     /* queries grow with their position */
    HF_ROUTER_SETTINGS = 1 << 16, /* DeepSeek's: the function, groups, scale and dense layers */
    HF_EXPERTS_EITHER_WAY = 1 << 17, /* stacks of experts may be transposed */
    HF_LATENT = 1 << 18,
    HF_MTP_LAYERS = 1 << 19,   /* the layers after the last are its MTP head */
    HF_MAMBA = 1 << 20,        /* each layer is Mamba-2, attention or a feed-forward */
    HF_PLAIN_SCALES = 1 << 27, /* FP8 and FP4 matrices have theirs in "NAME.scale" */
} hf_trait;

typedef struct hf_import hf_import;

struct hf_family {
    const char *model_type;   /* it may also end in "_text" */
    const char *architecture; /* a family's file leaves it out: the table fills it in */
    const hf_layout *layout;
    /* The rest is optional. */
    const hf_constraint *constraints;        /* beside the layout's */
    const hf_names *tensors, *layer_tensors; /* looked up before the layout's */
    unsigned traits;
    const char *defaults; /* transformers' own, as JSON, for settings that a file may omit */
    void (*import)(hf_import *in); /* adds or replaces keys, once the usual ones are there */
};

/* Values of a setting that names the activation. */
#define HF_SILU "|\"silu\"|\"swish\"|"
#define HF_GELU "|\"gelu_new\"|\"gelu_fast\"|\"gelu_pytorch_tanh\"|"

/* Llama's, which most families follow. */
extern const hf_layout HF_USUAL_LAYOUT;
extern const hf_constraint HF_USUAL_CONSTRAINTS[];
/* For a family whose experts are chosen by a sigmoid. */
extern const hf_constraint HF_SIGMOID_CONSTRAINTS[];

static inline bool hf_family_has(const hf_family *family, hf_trait trait) {
    return (family->traits & (unsigned)trait) != 0;
}

MUST_USE error_code hf_family_find(hf_family_table *families, value model_type, hf_family *out,
                                   error_info *err);
