/* projector_tensors.c: an image encoder's tensors in a folder, under GGUF's names and in its order.
 * No two families use one name for different things, so one table serves them all. */
#include <math.h>
#include <stdlib.h>

#include "format/hf/projector_folder.h"
#include "format/hf/safetensors.h"

typedef enum {
    AS_STORED,
    LESS_ONE,
    PLANAR_PIXELS,    /* a convolution, by channel, row and column */
    TWO_FRAMES,       /* the same, with two frames inside each channel */
    PIXEL_BY_PIXEL,   /* the columns are by row, column and channel */
    AXES_INTERLEAVED, /* a table of positions, where GGUF has all of x and then all of y */
} stored_order;

typedef struct {
    const char *name, *gguf_name; /* without ".weight" and its kin, if the stored name has one */
    stored_order order;
} name_row;

static const char *const ROOTS[] = {"visual.",          "vision_tower.",          "vision_model.",
                                    "connector.",       "multi_modal_projector.", "embed_vision.",
                                    "vision_embedder.", "multimodal_embedder."};

static const name_row OUTER_NAMES[] = {
    {"patch_embed.proj", "v.patch_embd", TWO_FRAMES},
    {"pos_embed", "v.position_embd", AS_STORED},
    {"merger.norm", "v.post_ln", AS_STORED},
    {"merger.linear_fc1", "mm.0", AS_STORED},
    {"merger.linear_fc2", "mm.2", AS_STORED},
    {"embeddings.patch_embedding", "v.patch_embd", PLANAR_PIXELS},
    {"embeddings.position_embedding", "v.position_embd", AS_STORED},
    {"post_layernorm", "v.post_ln", AS_STORED},
    {"modality_projection.proj", "mm.model.fc", AS_STORED},
    {"mm_soft_emb_norm", "mm.soft_emb_norm", LESS_ONE},
    {"mm_input_projection_weight", "mm.input_projection.weight", AS_STORED},
    {"patch_embedder.input_proj", "v.patch_embd", PIXEL_BY_PIXEL},
    {"patch_embedder.position_embedding_table", "v.position_embd.weight", AS_STORED},
    {"std_bias", "v.std_bias", AS_STORED},
    {"std_scale", "v.std_scale", AS_STORED},
    {"embedding_projection", "mm.input_projection", AS_STORED},
    {"patch_ln1", "v.patch_norm.1", PIXEL_BY_PIXEL},
    {"patch_dense", "v.patch_embd", PIXEL_BY_PIXEL},
    {"patch_ln2", "v.patch_norm.2", AS_STORED},
    {"pos_embedding", "v.position_embd.weight", AXES_INTERLEAVED},
    {"pos_norm", "v.patch_norm.3", AS_STORED},
    {0},
};

static const name_row BLOCK_NAMES[] = {
    {"norm1", "ln1", AS_STORED},
    {"layer_norm1", "ln1", AS_STORED},
    {"input_layernorm", "ln1", AS_STORED},
    {"attn.qkv", "attn_qkv", AS_STORED},
    {"self_attn.q_proj", "attn_q", AS_STORED},
    {"self_attn.k_proj", "attn_k", AS_STORED},
    {"self_attn.v_proj", "attn_v", AS_STORED},
    {"self_attn.q_norm", "attn_q_norm", AS_STORED},
    {"self_attn.k_norm", "attn_k_norm", AS_STORED},
    {"attn.proj", "attn_out", AS_STORED},
    {"self_attn.out_proj", "attn_out", AS_STORED},
    {"self_attn.o_proj", "attn_out", AS_STORED},
    {"post_attention_layernorm", "attn_post_norm", AS_STORED},
    {"norm2", "ln2", AS_STORED},
    {"layer_norm2", "ln2", AS_STORED},
    {"pre_feedforward_layernorm", "ln2", AS_STORED},
    {"mlp.linear_fc1", "ffn_up", AS_STORED},
    {"mlp.fc1", "ffn_up", AS_STORED},
    {"mlp.up_proj", "ffn_up", AS_STORED},
    {"mlp.gate_proj", "ffn_gate", AS_STORED},
    {"mlp.linear_fc2", "ffn_down", AS_STORED},
    {"mlp.fc2", "ffn_down", AS_STORED},
    {"mlp.down_proj", "ffn_down", AS_STORED},
    {"post_feedforward_layernorm", "ffn_post_norm", AS_STORED},
    {0},
};

static const name_row DEEPSTACK_NAMES[] = {
    {"norm", "norm", AS_STORED},
    {"linear_fc1", "fc1", AS_STORED},
    {"linear_fc2", "fc2", AS_STORED},
    {0},
};

typedef struct {
    model_file *file;
    value deepstack;
} reader;

/* False for a tensor that is not the encoder's. */
static bool strip_roots(str *name) {
    bool is_ours = false;
    str_strip_prefix(name, "model.");
    for (size_t i = 0; i < COUNT_OF(ROOTS); i++) {
        is_ours |= str_strip_prefix(name, ROOTS[i]);
    }
    return is_ours && !str_starts_with(*name, STR("head.")) &&
           !str_ends_with(*name, STR("inv_freq")) && !str_ends_with(*name, STR("position_ids"));
}

static const char *strip_ending(str *name) {
    static const char *const endings[] = {".weight",    ".bias",       ".input_min",
                                          ".input_max", ".output_min", ".output_max"};
    for (size_t i = 0; i < COUNT_OF(endings); i++) {
        if (str_strip_suffix(name, endings[i])) {
            str_strip_suffix(name, ".linear");
            return endings[i];
        }
    }
    return "";
}

static size_t strip_number(str *name) {
    char *end = NULL;
    const size_t number = strtoul(name->ptr, &end, 10);
    *name = str_slice(*name, size_min((size_t)(end - name->ptr) + 1, name->len), name->len);
    return number;
}

/* NULL for a name that no table has. */
static const name_row *translate(const reader *r, str name, const char **gguf_name) {
    arena *mem = r->file->mem;
    const char *ending = strip_ending(&name);
    const name_row *row = OUTER_NAMES;
    const char *prefix = "";
    if (str_strip_prefix(&name, "blocks.") || str_strip_prefix(&name, "encoder.layers.")) {
        row = BLOCK_NAMES;
        prefix = arena_printf(mem, "v.blk.%zu.", strip_number(&name));
    } else if (str_strip_prefix(&name, "deepstack_merger_list.")) {
        row = DEEPSTACK_NAMES;
        const value block = value_at(r->deepstack, strip_number(&name));
        prefix = arena_printf(mem, "v.deepstack.%lld.",
                              block.kind == VALUE_INT ? (long long)block.integer : -1);
    }
    while (row->name != NULL && !str_is(name, row->name)) {
        row++;
    }
    *gguf_name = prefix != NULL && row->name != NULL
                     ? arena_printf(mem, "%s%s%s", prefix, row->gguf_name, ending)
                     : NULL;
    return *gguf_name != NULL ? row : NULL;
}

/* A convolution's dimensions after the first become one. */
static value flattened(arena *mem, value description) {
    const value shape = value_get(description, "shape");
    double n_inputs = 1;
    for (size_t i = 1; i < value_count(shape); i++) {
        double size = 0;
        (void)value_to_double(value_at(shape, i), &size);
        n_inputs *= size;
    }
    const value flat = value_list_create(mem);
    value_push(mem, flat, value_at(shape, 0));
    value_push(mem, flat, value_int(fabs(n_inputs) < INT32_MAX ? (int64_t)n_inputs : 0));
    const value copy = value_dict_create(mem);
    value_set(mem, copy, "dtype", value_get(description, "dtype"));
    value_set(mem, copy, "data_offsets", value_get(description, "data_offsets"));
    value_set(mem, copy, "shape", flat);
    return copy;
}

static size_t stored_index(stored_order order, size_t index, size_t n_shown, size_t frame) {
    const size_t n_pixels = n_shown / 3;
    if (order == AXES_INTERLEAVED) {
        return index % (n_shown / 2) * 2 + index / (n_shown / 2);
    }
    return order == TWO_FRAMES ? (index / n_pixels * 2 + frame) * n_pixels + index % n_pixels
                               : index % n_pixels * 3 + index / n_pixels;
}

static error_code reorder(const reader *r, stored_tensor *t, stored_order order, size_t frame,
                          error_info *err) {
    size_t *dims = t->info.dims;
    const size_t n_stored = order == AXES_INTERLEAVED ? dims[1] * dims[2] : dims[0];
    const size_t n_shown = order == TWO_FRAMES ? n_stored / 2 : n_stored;
    if (order == AXES_INTERLEAVED ? dims[1] != 2 || dims[3] != 1
                                  : n_stored % (order == TWO_FRAMES ? 6 : 3) != 0) {
        return error_set(err, ERROR_INPUT, "the shape of %s does not fit it", t->info.name);
    }
    uint32_t *sources = arena_alloc(r->file->mem, n_shown, sizeof *sources);
    if (sources == NULL) {
        return error_memory(err);
    }
    for (size_t i = 0; i < n_shown; i++) {
        sources[i] = (uint32_t)stored_index(order, i, n_shown, frame);
    }
    if (order == AXES_INTERLEAVED) {
        t->row_order = (reordering){sources, n_stored};
        dims[1] = dims[2];
        dims[2] = 2;
    } else {
        t->column_order = (reordering){sources, n_stored};
        dims[0] = n_shown;
    }
    return ERROR_NONE;
}

static error_code add(const reader *r, stored_tensor t, stored_order order, size_t frame,
                      error_info *err) {
    t.info.n_dims = size_max(t.info.n_dims, 1);
    t.change = order == LESS_ONE ? CHANGE_ADD_ONE : CHANGE_NONE;
    const bool is_patches = str_starts_with(str_from(t.info.name), STR("v.patch_embd."));
    t.info.type = model_store_is_matrix(&t.info) && !is_patches ? t.stored_type : WEIGHT_F32;
    if (order >= TWO_FRAMES) {
        TRY(reorder(r, &t, order, frame, err));
    }
    return model_store_add(r->file, &t, err);
}

static error_code visit(void *context, const safetensors_entry *entry, error_info *err) {
    const reader *r = context;
    str rest = str_from(entry->name);
    if (!strip_roots(&rest)) {
        return ERROR_NONE;
    }
    const char *name = NULL;
    const name_row *row = translate(r, rest, &name);
    if (row == NULL) {
        return error_set(err, ERROR_UNSUPPORTED, "tensor %.100s has no place in the image encoder",
                         entry->name);
    }
    const stored_order order = strcmp(name, "v.patch_embd.bias") == 0 ? AS_STORED : row->order;
    safetensors_entry flat = *entry;
    if (order == PLANAR_PIXELS || order == TWO_FRAMES) {
        flat.description = flattened(r->file->mem, entry->description);
    }
    stored_tensor t;
    TRY(safetensors_describe_scales(&flat, &t, err));
    t.info.name = name;
    TRY(add(r, t, order, 0, err));
    t.info.name = "v.patch_embd.weight.1";
    return order == TWO_FRAMES ? add(r, t, order, 1, err) : ERROR_NONE;
}

error_code hf_projector_read_tensors(model_file *file, value deepstack, error_info *err) {
    arena *scratch = arena_create();
    if (scratch == NULL) {
        return error_memory(err);
    }
    arena_set_limit(scratch, (size_t)1 << 30);
    const error_code code = safetensors_scan(file, scratch, visit, &(reader){file, deepstack}, err);
    arena_destroy(scratch);
    return code;
}
