/* ollama_projector.c: Ollama keeps an image encoder inside its model's file. This shows only that,
 * under a projector's keys and names. */
#include "format/gguf/gguf.h"

typedef struct {
    const char *architecture, *type;
    double mean, deviation;
} encoder_kind;

static const encoder_kind KINDS[] = {
    {"gemma3", "gemma3", 0.5, 0.5},
    {"gemma4", "gemma4v", 0, 1},
    {"qwen35", "qwen3vl_merger", 0.5, 0.5},
    {"qwen35moe", "qwen3vl_merger", 0.5, 0.5},
};

/* Parts of names, of which a name has at most one. */
static const char *const RENAMINGS[][2] = {
    {".patch_embedding.", ".patch_embd."},
    {".patch_embed.", ".patch_embd."},
    {".position_embedding.", ".position_embd."},
    {".pos_embed.", ".position_embd."},
    {".post_layernorm.", ".post_ln."},
    {".merger.norm.", ".post_ln."},
    {"v.merger.linear_fc1.", "mm.0."},
    {"v.merger.linear_fc2.", "mm.2."},
    {".layer_norm1.", ".ln1."},
    {".norm1.", ".ln1."},
    {".layer_norm2.", ".ln2."},
    {".norm2.", ".ln2."},
    {".attn_output.", ".attn_out."},
    {".mlp.fc1.", ".ffn_up."},
    {".mlp.linear_fc1.", ".ffn_up."},
    {".mlp.fc2.", ".ffn_down."},
    {".mlp.linear_fc2.", ".ffn_down."},
    {"mm.mm_", "mm."},
};

static const char *translate_tensor(void *mem, const char *name) {
    if (strncmp(name, "v.", 2) != 0 && strncmp(name, "mm.", 3) != 0) {
        return NULL;
    }
    for (size_t i = 0; i < COUNT_OF(RENAMINGS); i++) {
        const char *at = strstr(name, RENAMINGS[i][0]);
        if (at != NULL) {
            return arena_printf(mem, "%.*s%s%s", (int)(at - name), name, RENAMINGS[i][1],
                                at + strlen(RENAMINGS[i][0]));
        }
    }
    return name;
}

static value three_of(arena *mem, double real) {
    const value list = value_list_create(mem);
    for (size_t i = 0; i < 3; i++) {
        value_push(mem, list, value_float(real));
    }
    return list;
}

static value translate_keys(arena *mem, value theirs, const encoder_kind *kind) {
    const value ours = value_dict_create(mem);
    value_set(mem, ours, "general.architecture", value_text("clip"));
    value_set(mem, ours, "clip.projector_type", value_text(kind->type));
    value_set(mem, ours, "clip.has_vision_encoder", value_bool(true));
    for (size_t i = 0; i < value_count(theirs); i++) {
        str key = value_key_at(theirs, i).string;
        const char *name = NULL;
        if (str_strip_prefix(&key, kind->architecture)) {
            name = str_is(key, ".embedding_length") ? "clip.vision.projection_dim"
                   : str_starts_with(key, STR(".vision."))
                       ? arena_printf(mem, "clip%.*s", STR_ARG(key))
                       : NULL;
        }
        if (name != NULL) {
            value_set(mem, ours, name, value_at(theirs, i));
        }
    }
    value_set(mem, ours, "clip.vision.image_mean", three_of(mem, kind->mean));
    value_set(mem, ours, "clip.vision.image_std", three_of(mem, kind->deviation));
    return ours;
}

/* Qwen's convolution is {columns, rows, 2 frames, 3 channels of each output}. */
static error_code split_frames(model_file *file, error_info *err) {
    stored_tensor *first = (stored_tensor *)model_file_find(file, "v.patch_embd.weight");
    if (first == NULL || first->info.dims[2] != 2 || first->info.dims[3] % 3 != 0) {
        return ERROR_NONE;
    }
    const size_t n_pixels = first->info.dims[0] * first->info.dims[1];
    uint32_t *sources = arena_alloc(file->mem, 6 * n_pixels, sizeof *sources);
    if (sources == NULL) {
        return error_memory(err);
    }
    for (size_t i = 0; i < 6 * n_pixels; i++) {
        const size_t plane = i / n_pixels;
        sources[i] = (uint32_t)((plane % 3 * 2 + plane / 3) * n_pixels + i % n_pixels);
    }
    first->info = (tensor_info){
        first->info.name, WEIGHT_F32, 2, {3 * n_pixels, first->info.dims[3] / 3, 1, 1}};
    first->column_order = (reordering){sources, 6 * n_pixels};
    stored_tensor second = *first;
    second.info.name = "v.patch_embd.weight.1";
    second.column_order.sources += 3 * n_pixels;
    return model_store_add(file, &second, err);
}

error_code gguf_ollama_show_projector(model_file *file, error_info *err) {
    const value architecture = value_get(file->metadata, "general.architecture");
    for (const encoder_kind *kind = KINDS; kind < KINDS + COUNT_OF(KINDS); kind++) {
        if (value_is_text(architecture, kind->architecture)) {
            file->metadata = translate_keys(file->mem, file->metadata, kind);
            TRY(model_store_rename(file, translate_tensor, file->mem, err));
            return split_frames(file, err);
        }
    }
    return error_set(err, ERROR_UNSUPPORTED,
                     "%s: the image encoder inside this file is not read; give a projector with "
                     "--mmproj",
                     file->path);
}
