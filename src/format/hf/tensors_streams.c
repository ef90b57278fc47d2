/* tensors_streams.c: those of Qwen4's tensors that GGUF splits, joins or keeps as keys. */
#include "format/hf/import.h"
#include "format/hf/tensors.h"

enum { MAX_KEY_INTEGERS = 1 << 10, MAX_SHARDS = 1 << 14 };

static const char TABLE[] = "per_layer_token_embd.weight";

error_code hf_streams_add_key(const hf_source *s, const safetensors_entry *entry, error_info *err) {
    model_file *file = s->all->file;
    hf_source stored = *s;
    TRY(safetensors_describe_ids(entry, &stored.tensor, err));
    const stored_tensor *t = &stored.tensor;
    if (t->info.n_dims != 1 || t->info.dims[0] > MAX_KEY_INTEGERS) {
        return hf_source_misshapen(&stored, err);
    }
    const value list = value_list_create(file->mem);
    for (size_t i = 0; i < t->info.dims[0]; i++) {
        int64_t integer = 0;
        TRY(os_file_read(t->source, t->offset_bytes + i * t->integer_bytes, &integer,
                         t->integer_bytes, err));
        value_push(file->mem, list, value_int(integer));
    }
    hf_put(&(hf_import){file, .family = s->all->model.family}, s->gguf_name, list);
    return arena_failed(file->mem) ? error_memory(err) : ERROR_NONE;
}

static error_code add_queries_and_key(const hf_source *s, error_info *err) {
    const size_t key_rows = (size_t)value_get(s->all->model.config, "indexer_head_dim").integer;
    stored_tensor queries = s->tensor;
    stored_tensor key = s->tensor;
    if (queries.info.dims[1] <= key_rows) {
        return hf_source_misshapen(s, err);
    }
    queries.info.dims[1] -= key_rows;
    key.info.dims[1] = key_rows;
    key.offset_bytes += queries.info.dims[1] * weight_row_bytes(key.stored_type, key.info.dims[0]);
    TRY(hf_source_add(s, "indexer.q_proj.weight", queries, err));
    return hf_source_add(s, "indexer.k_proj.weight", key, err);
}

/* Keeps the tensor as part `index` of `n_parts`, which must all agree in dimension `same_dim`. */
static error_code keep_part(const hf_source *s, hf_parts *parts, size_t index, size_t n_parts,
                            size_t same_dim, error_info *err) {
    if (parts->items == NULL) {
        parts->items = arena_alloc(s->all->file->mem, n_parts, sizeof *parts->items);
        parts->first = s->tensor;
    }
    if (parts->items == NULL) {
        return error_memory(err);
    }
    if (index >= n_parts || parts->items[index].source != NULL) {
        return error_set(err, ERROR_INPUT,
                         "tensor %.100s appears twice, or is not one of %zu parts",
                         s->tensor.info.name, n_parts);
    }
    if (s->tensor.stored_type != parts->first.stored_type ||
        s->tensor.info.dims[same_dim] != parts->first.info.dims[same_dim]) {
        return error_set(err, ERROR_INPUT, "tensor %.100s differs in shape or type from %.100s",
                         s->tensor.info.name, parts->first.info.name);
    }
    parts->items[index] = s->tensor;
    parts->count++;
    return ERROR_NONE;
}

static stored_tensor joined(const hf_parts *parts, tensor_layout layout) {
    const size_t dim = layout == LAYOUT_SHARDS;
    stored_tensor whole = {parts->first.info, parts->first.stored_type, layout,
                           .shards = parts->items, .n_shards = parts->count};
    whole.info.dims[dim] = 0;
    for (stored_tensor *part = parts->items; part < parts->items + parts->count; part++) {
        part->first_row = layout == LAYOUT_SHARDS ? whole.info.dims[dim] : 0;
        whole.info.dims[dim] += part->info.dims[dim];
    }
    return whole;
}

static error_code add_shard(const hf_source *s, error_info *err) {
    hf_import in = {s->all->file, s->all->model.family, .err = err};
    const size_t n_parts = hf_get_count(&in, s->all->model.config, "split_ngram_parts", 0);
    TRY(in.code);
    return keep_part(s, &s->all->table_shards, s->expert, size_min(n_parts, MAX_SHARDS), 0, err);
}

static error_code add_half(const hf_source *s, error_info *err) {
    hf_parts *halves = &s->all->mtp_halves;
    TRY(keep_part(s, halves, s->role == HF_HIDDEN_HALF, 2, 1, err));
    return halves->count == 2 ? hf_source_add(s, s->gguf_name, joined(halves, LAYOUT_BESIDE), err)
                              : ERROR_NONE;
}

error_code hf_streams_add(const hf_source *s, error_info *err) {
    stored_tensor t = s->tensor;
    if (s->role == HF_DEPTHWISE && t.info.n_dims == 3 && t.info.dims[1] == 1) {
        t.info = (tensor_info){t.info.name, t.info.type, 2, {t.info.dims[0], t.info.dims[2], 1, 1}};
    }
    if (t.info.n_dims != 2) {
        return hf_source_misshapen(s, err);
    }
    if (s->role == HF_DEPTHWISE) {
        return hf_source_add(s, s->gguf_name, t, err);
    }
    return s->role == HF_INDEX_QK      ? add_queries_and_key(s, err)
           : s->role == HF_TABLE_SHARD ? add_shard(s, err)
                                       : add_half(s, err);
}

error_code hf_streams_finish(hf_tensors *all, error_info *err) {
    const hf_parts *shards = &all->table_shards;
    if (all->mtp_halves.count == 1 && !all->mtp_is_broken) {
        all->mtp_is_broken = true;
        error_format(&all->mtp_fault, "it has only one of fc_embedding and fc_hidden");
    }
    for (size_t i = 0; i < shards->count; i++) {
        if (shards->items[i].source == NULL) {
            return error_set(err, ERROR_INPUT, "%s: shard %zu of the n-gram table is missing",
                             all->file->path, i);
        }
    }
    return shards->count > 0
               ? hf_source_add(&(hf_source){.all = all}, TABLE, joined(shards, LAYOUT_SHARDS), err)
               : ERROR_NONE;
}
