/* projector_folder.c: the settings of a folder's image encoder and image processor, as GGUF keys.
 * A setting that a file omits has transformers' default. */
#include "format/hf/projector_folder.h"

#include <math.h>

#include "base/json.h"
#include "format/hf/import.h"

typedef struct {
    hf_import in; /* its `config` is the encoder's */
    value outer, processor;
} projector_import;

typedef struct {
    const char *model_types; /* between bars */
    const char *type;
    const char *defaults;
    void (*import)(projector_import *p);
} projector_kind;

static size_t count_of(projector_import *p, const char *setting) {
    return hf_get_count(&p->in, p->in.config, setting, 0);
}

static void put_tower(projector_import *p, const char *blocks, const char *heads,
                      const char *activation) {
    hf_import *in = &p->in;
    hf_put_count(in, "vision.embedding_length", count_of(p, "hidden_size"));
    hf_put_count(in, "vision.feed_forward_length", count_of(p, "intermediate_size"));
    hf_put_count(in, "vision.block_count", count_of(p, blocks));
    hf_put_count(in, "vision.attention.head_count", count_of(p, heads));
    const value name = value_get(in->config, activation);
    if (value_is_set(name) && !value_is_text(name, "gelu_pytorch_tanh") &&
        !value_is_text(name, "gelu_new")) {
        hf_refuse(in, ERROR_UNSUPPORTED, activation, name, "not supported");
    }
}

static void put_epsilon(projector_import *p, const char *setting) {
    hf_put_real(&p->in, "vision.attention.layer_norm_epsilon",
                hf_get_real(&p->in, p->in.config, setting, 1e-6));
}

static void import_qwen(projector_import *p) {
    hf_import *in = &p->in;
    put_tower(p, "depth", "num_heads", "hidden_act");
    put_epsilon(p, "layer_norm_eps");
    const size_t table_side = (size_t)sqrt((double)count_of(p, "num_position_embeddings"));
    hf_put_count(in, "vision.image_size", table_side * count_of(p, "patch_size"));
    hf_put_count(in, "vision.spatial_merge_size", count_of(p, "spatial_merge_size"));
    const value size = hf_get_dict(in, p->processor, "size");
    const size_t least = hf_get_count(in, size, "shortest_edge", 1 << 16);
    const size_t most = hf_get_count(in, size, "longest_edge", 1 << 24);
    hf_put_count(in, "vision.image_min_pixels",
                 hf_get_count(in, p->processor, "min_pixels", least));
    hf_put_count(in, "vision.image_max_pixels", hf_get_count(in, p->processor, "max_pixels", most));

    const value blocks = value_get(in->config, "deepstack_visual_indexes");
    const value flags = value_list_create(in->file->mem);
    for (size_t block = 0; block < size_min(count_of(p, "depth"), 1024); block++) {
        bool is_listed = false;
        for (size_t i = 0; i < value_count(blocks); i++) {
            const value item = value_at(blocks, i);
            is_listed |= item.kind == VALUE_INT && item.integer == (int64_t)block;
        }
        value_push(in->file->mem, flags, value_bool(is_listed));
    }
    hf_put(in, "vision.is_deepstack_layers", flags);
}

static void put_siglip(projector_import *p) {
    put_tower(p, "num_hidden_layers", "num_attention_heads", "hidden_act");
    put_epsilon(p, "layer_norm_eps");
    hf_put_count(&p->in, "vision.image_size", count_of(p, "image_size"));
}

static void import_smolvlm(projector_import *p) {
    hf_import *in = &p->in;
    put_siglip(p);
    hf_put_count(in, "vision.projector.scale_factor",
                 hf_get_count(in, p->outer, "scale_factor", 2));
    const size_t tile = count_of(p, "image_size");
    const size_t longest =
        hf_get_count(in, hf_get_dict(in, p->processor, "size"), "longest_edge", 4 * tile);
    hf_put_count(in, "vision.preproc_image_size",
                 hf_get_flag(in, p->processor, "do_image_splitting", true) ? longest : tile);
}

static void import_gemma3(projector_import *p) {
    put_siglip(p);
    const size_t side =
        (size_t)sqrt((double)hf_get_count(&p->in, p->outer, "mm_tokens_per_image", 256));
    hf_put_count(&p->in, "vision.projector.scale_factor",
                 count_of(p, "image_size") / count_of(p, "patch_size") / side);
}

static void put_gemma4(projector_import *p) {
    put_epsilon(p, "rms_norm_eps");
    hf_put_count(&p->in, "vision.image_size", 224); /* llama.cpp wants one, and uses none */
    hf_put_count(&p->in, "vision.projector.scale_factor", count_of(p, "pooling_kernel_size"));
}

static void import_gemma4(projector_import *p) {
    put_tower(p, "num_hidden_layers", "num_attention_heads", "hidden_activation");
    put_gemma4(p);
}

static void import_gemma4_unified(projector_import *p) {
    hf_put_count(&p->in, "vision.embedding_length", count_of(p, "mm_embed_dim"));
    hf_put_count(&p->in, "vision.feed_forward_length", 0);
    hf_put_count(&p->in, "vision.block_count", 0);
    hf_put_count(&p->in, "vision.attention.head_count", 0);
    put_gemma4(p);
}

static const projector_kind KINDS[] = {
    {"|qwen3_vl|qwen3_vl_moe|qwen3_5|qwen3_5_moe|qwen4|qwen4_moe|qwen4_exp|", "qwen3vl_merger",
     "{\"depth\": 27, \"hidden_size\": 1152, \"intermediate_size\": 4304, \"num_heads\": 16, "
     "\"patch_size\": 16, \"spatial_merge_size\": 2, \"num_position_embeddings\": 2304}",
     import_qwen},
    {"|idefics3|smolvlm|", "idefics3",
     "{\"num_hidden_layers\": 12, \"hidden_size\": 1152, \"intermediate_size\": 3072, "
     "\"num_attention_heads\": 16, \"patch_size\": 32, \"image_size\": 224}",
     import_smolvlm},
    {"|gemma3|", "gemma3",
     "{\"num_hidden_layers\": 12, \"hidden_size\": 768, \"intermediate_size\": 3072, "
     "\"num_attention_heads\": 12, \"patch_size\": 16, \"image_size\": 224}",
     import_gemma3},
    {"|gemma4|", "gemma4v",
     "{\"num_hidden_layers\": 16, \"hidden_size\": 768, \"intermediate_size\": 3072, "
     "\"num_attention_heads\": 12, \"patch_size\": 16, \"pooling_kernel_size\": 3}",
     import_gemma4},
    {"|gemma4_unified|", "gemma4uv",
     "{\"mm_embed_dim\": 3840, \"patch_size\": 16, \"pooling_kernel_size\": 3}",
     import_gemma4_unified},
};

static const projector_kind *kind_of(arena *mem, value config) {
    const value type = value_get(config, "model_type");
    const char *barred =
        type.kind == VALUE_STRING ? arena_printf(mem, "|%.*s|", STR_ARG(type.string)) : NULL;
    for (size_t i = 0; barred != NULL && i < COUNT_OF(KINDS); i++) {
        if (strstr(KINDS[i].model_types, barred) != NULL) {
            return &KINDS[i];
        }
    }
    return NULL;
}

/* Leaves `out` alone if the folder lacks the file. */
static error_code read_settings(const model_file *file, const char *name, value *out,
                                error_info *err) {
    const char *path = arena_printf(file->mem, "%s/%s", file->path, name);
    if (path == NULL) {
        return error_memory(err);
    }
    return os_path_kind_of(path) != OS_PATH_MISSING
               ? model_store_read_json(file->mem, path, out, err)
               : ERROR_NONE;
}

static void put_channels(projector_import *p, const char *setting, const char *key, double unused,
                         bool is_usually_used) {
    const bool is_used = hf_get_flag(&p->in, p->processor, "do_normalize", is_usually_used);
    const value given = value_get(p->processor, setting);
    const value channels = value_list_create(p->in.file->mem);
    for (size_t i = 0; i < 3; i++) {
        double real = is_used && is_usually_used ? 0.5 : unused;
        if (is_used && value_is_set(given) &&
            !value_to_double(given.kind == VALUE_LIST ? value_at(given, i) : given, &real)) {
            hf_refuse(&p->in, ERROR_INPUT, setting, given, "not a number for each colour");
        }
        value_push(p->in.file->mem, channels, value_float((float)real));
    }
    hf_put(&p->in, key, channels);
}

static void put_keys(projector_import *p, const projector_kind *kind) {
    hf_import *in = &p->in;
    value_set(in->file->mem, in->file->metadata, "general.architecture", value_text("clip"));
    value_set(in->file->mem, in->file->metadata, "general.type", value_text("mmproj"));
    hf_put(in, "has_vision_encoder", value_bool(true));
    hf_put(in, "projector_type", value_text(kind->type));
    hf_put(in, "use_gelu", value_bool(true));
    hf_put_count(in, "vision.patch_size", count_of(p, "patch_size"));
    const bool normalises = !str_starts_with(str_from(kind->type), STR("gemma4"));
    put_channels(p, "image_mean", "vision.image_mean", 0, normalises);
    put_channels(p, "image_std", "vision.image_std", 1, normalises);
    kind->import(p);
}

/* The text model's settings may leave its width to a default, so the last matrix tells it. */
static bool put_row_width(projector_import *p, const projector_kind *kind) {
    static const char *const names[] = {"mm.2.weight", "mm.model.fc.weight",
                                        "mm.input_projection.weight"};
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        const tensor_info *last = model_file_find(p->in.file, names[i]);
        if (last != NULL) {
            hf_put_count(&p->in, "vision.projection_dim",
                         last->dims[kind->import != import_gemma3]);
        }
    }
    return p->in.file->n_tensors > 0;
}

static error_code read_processor(const model_file *file, value *out, error_info *err) {
    value whole = {0};
    TRY(read_settings(file, "preprocessor_config.json", out, err));
    TRY(read_settings(file, "processor_config.json", &whole, err));
    *out = value_is_set(value_get(whole, "image_processor")) ? value_get(whole, "image_processor")
                                                             : *out;
    return ERROR_NONE;
}

error_code hf_projector_read(model_file *file, error_info *err) {
    static const hf_family clip = {.architecture = "clip"};
    projector_import p = {.in = {.file = file, .family = &clip, .err = err}};
    TRY(read_settings(file, "config.json", &p.outer, err));
    const projector_kind *kind = kind_of(file->mem, p.outer);
    const value given = value_get(p.outer, "vision_config");
    if (kind != NULL && given.kind == VALUE_DICT) {
        TRY(read_processor(file, &p.processor, err));
        TRY(json_parse(file->mem, str_from(kind->defaults), &p.in.config, err));
        hf_copy_settings(file->mem, given, p.in.config);
        put_keys(&p, kind);
        if (p.in.code != ERROR_NONE) {
            return error_wrap(err, p.in.code, "%s: the image encoder's settings", file->path);
        }
        TRY(hf_projector_read_tensors(file, value_get(given, "deepstack_visual_indexes"), err));
        if (put_row_width(&p, kind)) {
            return ERROR_NONE;
        }
    }
    return error_set(err, ERROR_NOT_FOUND, "%s: the folder has no image encoder of a known kind",
                     file->path);
}
