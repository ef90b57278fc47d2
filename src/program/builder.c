/* builder.c: checked access to a file's keys and tensors, and the growing parts of a program. */
#include "program/builder.h"

#include <float.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

/* Counts stay below this, so that sums of their products cannot overflow. */
static const int64_t MAX_COUNT = (int64_t)1 << 30;

/* Tensors of image and audio encoders, and of a draft head. */
static const char *const FOREIGN_PREFIXES[] = {"v.", "mm.", "a.", "mtp."};

typedef struct {
    char text[128];
} full_name;

typedef struct {
    void *items;
    size_t n_items;
    size_t capacity_items;
} growing;

struct builder {
    arena *mem;
    const model_file *file;
    const char *architecture;
    value used; /* by name: true for a tensor that was asked for, false for a skipped one */
    size_t skipped_begin, skipped_end; /* layers */
    bool skips_rest;
    growing ops, buffer_widths, caches, states, ropes;
    size_t n_caches_met; /* in this pass */
    pass passes[PASS_COUNT];
    pass_kind current;
    operand logits;
    weight_totals totals;
    error_code code;
    error_info *err;
};

bool builder_ok(const builder *b) {
    return b->code == ERROR_NONE;
}

void builder_fail(builder *b, error_code code, const char *format, ...) {
    if (builder_ok(b)) {
        va_list args;
        va_start(args, format);
        vsnprintf(b->err->message, sizeof b->err->message, format, args);
        va_end(args);
        b->code = code;
    }
}

void *builder_alloc(builder *b, size_t n_items, size_t item_bytes) {
    void *items = builder_ok(b) ? arena_alloc(b->mem, n_items, item_bytes) : NULL;
    if (items == NULL) {
        builder_fail(b, ERROR_MEMORY, "out of memory");
    }
    return items;
}

value builder_key(const builder *b, const char *key) {
    full_name name;
    snprintf(name.text, sizeof name.text, "%s.%s", b->architecture, key);
    return value_get(model_file_metadata(b->file), name.text);
}

static void fail_key(builder *b, const char *key, value found, const char *wanted) {
    double number = 0;
    if (!value_is_set(found)) {
        builder_fail(b, ERROR_INPUT, "%s.%s is missing", b->architecture, key);
    } else if (value_to_double(found, &number)) {
        builder_fail(b, ERROR_INPUT, "%s.%s is %g, not %s", b->architecture, key, number, wanted);
    } else {
        builder_fail(b, ERROR_INPUT, "%s.%s is %s, not %s", b->architecture, key,
                     value_kind_name(found), wanted);
    }
}

static value layer_key(const builder *b, const char *key, size_t layer) {
    const value v = builder_key(b, key);
    return v.kind == VALUE_LIST && layer < value_count(v) ? value_at(v, layer) : v;
}

size_t builder_count(builder *b, const char *key, size_t layer, size_t fallback) {
    const value v = layer_key(b, key, layer);
    if (!value_is_set(v) && fallback > 0) {
        return fallback;
    }
    if (v.kind != VALUE_INT || v.integer < 1 || v.integer > MAX_COUNT) {
        fail_key(b, key, v, "a count from 1 to 2^30");
        return 1;
    }
    return (size_t)v.integer;
}

size_t builder_count_or_zero(builder *b, const char *key, size_t layer) {
    const value v = layer_key(b, key, layer);
    const bool is_zero = !value_is_set(v) || (v.kind == VALUE_INT && v.integer == 0);
    return is_zero ? 0 : builder_count(b, key, layer, 0);
}

bool builder_flag(builder *b, const char *key, bool fallback) {
    return value_is_set(builder_key(b, key)) ? builder_layer_flag(b, key, NO_LAYER) : fallback;
}

bool builder_layer_flag(builder *b, const char *key, size_t layer) {
    const value v = layer_key(b, key, layer);
    if (v.kind != VALUE_BOOL && v.kind != VALUE_INT) {
        fail_key(b, key, v, layer == NO_LAYER ? "a flag" : "a flag for each layer");
        return false;
    }
    return v.kind == VALUE_BOOL ? v.boolean : v.integer != 0;
}

double builder_real(builder *b, const char *key, double fallback) {
    const value v = builder_key(b, key);
    double real = 0;
    const bool is_number = value_to_double(v, &real);
    if (fallback > 0 && (!value_is_set(v) || (is_number && real == 0))) {
        return fallback;
    }
    if (!(real >= FLT_MIN && real <= FLT_MAX)) {
        fail_key(b, key, v, "a positive number");
        return 1;
    }
    return real;
}

double builder_real_or_zero(builder *b, const char *key) {
    double real = 0;
    return value_to_double(builder_key(b, key), &real) && real != 0 ? builder_real(b, key, 0) : 0;
}

static full_name tensor_name(size_t layer, const char *name, const char *ending) {
    full_name full;
    if (layer == NO_LAYER) {
        snprintf(full.text, sizeof full.text, "%s%s", name, ending);
    } else {
        snprintf(full.text, sizeof full.text, "blk.%zu.%s%s", layer, name, ending);
    }
    return full;
}

const tensor_info *builder_peek(const builder *b, size_t layer, const char *name) {
    return model_file_find(b->file, tensor_name(layer, name, ".weight").text);
}

static full_name shape_text(const size_t dims[TENSOR_MAX_DIMS]) {
    full_name shape;
    if (dims[2] > 1 || dims[3] > 1) {
        snprintf(shape.text, sizeof shape.text, "[%zu, %zu, %zu%s]", dims[0], dims[1], dims[2],
                 dims[3] > 1 ? ", ..." : "");
    } else {
        snprintf(shape.text, sizeof shape.text, "[%zu, %zu]", dims[0], dims[1]);
    }
    return shape;
}

/* NULL if the file lacks it. */
static const tensor_info *take(builder *b, full_name name, size_t width, size_t n_rows,
                               size_t n_experts) {
    const tensor_info *tensor = model_file_find(b->file, name.text);
    const size_t dims[TENSOR_MAX_DIMS] = {width, n_rows, n_experts, 1};
    if (tensor == NULL) {
        return NULL;
    }
    if (memcmp(tensor->dims, dims, sizeof dims) != 0) {
        builder_fail(b, ERROR_INPUT, "tensor %s has shape %s, but the metadata calls for %s",
                     tensor->name, shape_text(tensor->dims).text, shape_text(dims).text);
    }
    value_set(b->mem, b->used, tensor->name, value_bool(true));
    return tensor;
}

static const tensor_info *demand(builder *b, full_name name, size_t width, size_t n_rows,
                                 size_t n_experts) {
    const tensor_info *tensor = take(b, name, width, n_rows, n_experts);
    if (tensor == NULL) {
        builder_fail(b, ERROR_INPUT, "tensor %s is missing", name.text);
    }
    return tensor;
}

const tensor_info *builder_weight(builder *b, size_t layer, const char *name, size_t width,
                                  size_t n_rows) {
    return demand(b, tensor_name(layer, name, ".weight"), width, n_rows, 1);
}

const tensor_info *builder_bias(builder *b, size_t layer, const char *name, size_t width) {
    return take(b, tensor_name(layer, name, ".bias"), width, 1, 1);
}

projection builder_projection(builder *b, size_t layer, const char *name, size_t n_inputs,
                              size_t n_outputs) {
    return builder_experts(b, layer, name, n_inputs, n_outputs, 1);
}

static void skip(builder *b, full_name name) {
    const tensor_info *tensor = model_file_find(b->file, name.text);
    if (tensor != NULL) {
        value_set(b->mem, b->used, tensor->name, value_bool(false));
    }
}

/* These serve to round inputs and caches to 4- or 8-bit floats, which we never do. */
static void skip_activation_scales(builder *b, size_t layer, const char *name) {
    static const char *const endings[] = {".input_scale", ".k_scale", ".v_scale"};
    for (size_t i = 0; i < COUNT_OF(endings); i++) {
        skip(b, tensor_name(layer, name, endings[i]));
    }
}

/* A tensor of this name but another shape is the family's to take, or else is refused. So is one
 * for a tied head, whose embedding would go without it. */
static const tensor_info *take_scale(builder *b, size_t layer, const char *name, size_t n_experts) {
    const full_name full = tensor_name(layer, name, ".scale");
    const tensor_info *scale = model_file_find(b->file, full.text);
    const bool fits =
        scale != NULL && scale->dims[0] == n_experts && strcmp(name, "token_embd") != 0;
    return fits ? take(b, full, n_experts, 1, 1) : NULL;
}

projection builder_experts(builder *b, size_t layer, const char *name, size_t n_inputs,
                           size_t n_outputs, size_t n_experts) {
    const tensor_info *weight =
        demand(b, tensor_name(layer, name, ".weight"), n_inputs, n_outputs, n_experts);
    skip_activation_scales(b, layer, name);
    return (projection){weight, take(b, tensor_name(layer, name, ".bias"), n_outputs, n_experts, 1),
                        take_scale(b, layer, name, n_experts)};
}

const tensor_info *builder_optional(builder *b, size_t layer, const char *name, size_t width) {
    return take(b, tensor_name(layer, name, ""), width, 1, 1);
}

const tensor_info *builder_required(builder *b, size_t layer, const char *name, size_t width) {
    return demand(b, tensor_name(layer, name, ""), width, 1, 1);
}

const tensor_info *builder_column(builder *b, size_t layer, const char *name, size_t n_rows) {
    return demand(b, tensor_name(layer, name, ""), 1, n_rows, 1);
}

const tensor_info *builder_stack(builder *b, size_t layer, const char *name, size_t width,
                                 size_t n_rows, size_t n_matrices) {
    return demand(b, tensor_name(layer, name, ""), width, n_rows, n_matrices);
}

void builder_skip_weight(builder *b, size_t layer, const char *name) {
    skip(b, tensor_name(layer, name, ".weight"));
    skip(b, tensor_name(layer, name, ".scale"));
    skip_activation_scales(b, layer, name);
}

void builder_skip_layers(builder *b, size_t begin, size_t end) {
    b->skipped_begin = begin;
    b->skipped_end = end;
}

void builder_skip_rest(builder *b) {
    b->skips_rest = true;
}

const float *builder_read_vector(builder *b, size_t layer, const char *name, size_t width) {
    const tensor_info *tensor = builder_required(b, layer, name, width);
    float *values = builder_alloc(b, width, sizeof *values);
    void *row = builder_alloc(b, width, sizeof *values);
    if (row == NULL) {
        return NULL;
    }
    b->code = model_file_read_rows(tensor, 0, 1, row, b->err);
    weight_format_of(tensor->type)->decode(row, values, width);
    return builder_ok(b) ? values : NULL;
}

/* Returns the item's index. */
static size_t append(builder *b, growing *list, const void *item, size_t item_bytes) {
    if (list->n_items == list->capacity_items) {
        const size_t capacity = size_max(2 * list->capacity_items, 8);
        void *grown = builder_alloc(b, capacity, item_bytes);
        if (grown == NULL) {
            return 0;
        }
        if (list->n_items > 0) {
            memcpy(grown, list->items, list->n_items * item_bytes);
        }
        *list = (growing){grown, list->n_items, capacity};
    }
    memcpy((char *)list->items + list->n_items * item_bytes, item, item_bytes);
    return list->n_items++;
}

size_t builder_add_buffer(builder *b) {
    const size_t width = 0;
    return append(b, &b->buffer_widths, &width, sizeof width);
}

operand builder_operand(builder *b, size_t buffer, size_t offset, size_t width) {
    if (builder_ok(b)) {
        ASSERT(buffer < b->buffer_widths.n_items);
        size_t *widths = b->buffer_widths.items;
        widths[buffer] = size_max(widths[buffer], offset + width);
    }
    return (operand){buffer, offset, width};
}

size_t builder_add_cache(builder *b, kv_shape shape) {
    const size_t index = b->n_caches_met++;
    return index < b->caches.n_items ? index : append(b, &b->caches, &shape, sizeof shape);
}

size_t builder_add_state(builder *b, recurrent_shape shape) {
    return append(b, &b->states, &shape, sizeof shape);
}

size_t builder_add_rope(builder *b, rope_table table) {
    return append(b, &b->ropes, &table, sizeof table);
}

void builder_emit(builder *b, op o) {
    append(b, &b->ops, &o, sizeof o);
    b->passes[b->current].op_end = b->ops.n_items;
}

size_t builder_op_count(const builder *b) {
    return b->ops.n_items;
}

void builder_begin_pass(builder *b, pass_kind kind) {
    b->current = kind;
    b->passes[kind] = (pass){.op_begin = b->ops.n_items, .op_end = b->ops.n_items};
    b->n_caches_met = 0;
}

void builder_set_extra(builder *b, operand extra) {
    b->passes[b->current].extra = extra;
}

void builder_set_logits(builder *b, operand logits) {
    b->logits = logits;
}

static bool is_foreign(const builder *b, const char *name) {
    for (size_t i = 0; i < COUNT_OF(FOREIGN_PREFIXES); i++) {
        if (str_starts_with(str_from(name), str_from(FOREIGN_PREFIXES[i]))) {
            return true;
        }
    }
    const str prefix = STR("blk.");
    const size_t layer =
        str_starts_with(str_from(name), prefix) ? strtoul(name + prefix.len, NULL, 10) : NO_LAYER;
    return layer >= b->skipped_begin && layer < b->skipped_end;
}

static bool scales_used_weight(const builder *b, const char *name) {
    str stem = str_from(name);
    if (!str_strip_suffix(&stem, ".scale")) {
        return false;
    }
    full_name weight;
    snprintf(weight.text, sizeof weight.text, "%.*s.weight", STR_ARG(stem));
    const value used = value_get(b->used, weight.text);
    return value_is_set(used) && used.boolean;
}

static void account_for_tensors(builder *b) {
    if (arena_failed(b->mem)) {
        builder_fail(b, ERROR_MEMORY, "out of memory");
    }
    for (size_t i = 0; i < model_file_tensor_count(b->file); i++) {
        const tensor_info *tensor = model_file_tensor_at(b->file, i);
        const value used = value_get(b->used, tensor->name);
        if (value_is_set(used) && used.boolean) {
            const size_t n_values = tensor->dims[0] * tensor_row_count(tensor);
            b->totals.n_parameters += n_values;
            b->totals.n_bytes += weight_row_bytes(tensor->type, n_values);
        } else if (!value_is_set(used) && (scales_used_weight(b, tensor->name) ||
                                           (!b->skips_rest && !is_foreign(b, tensor->name)))) {
            builder_fail(b, ERROR_UNSUPPORTED,
                         "tensor %.100s has no place in the %s model that the metadata describes",
                         tensor->name, b->architecture);
        }
    }
}

builder *builder_create(arena *mem, const model_file *file, const char *architecture,
                        error_info *err) {
    builder *b = arena_alloc(mem, 1, sizeof *b);
    if (b != NULL) {
        *b = (builder){mem, file, architecture, value_dict_create(mem), .err = err};
    }
    return b;
}

error_code builder_finish(builder *b, program *out) {
    account_for_tensors(b);
    TRY(b->code);
    *out = (program){
        .ops = b->ops.items,
        .n_ops = b->ops.n_items,
        .buffer_widths = b->buffer_widths.items,
        .n_buffers = b->buffer_widths.n_items,
        .caches = b->caches.items,
        .n_caches = b->caches.n_items,
        .states = b->states.items,
        .n_states = b->states.n_items,
        .ropes = b->ropes.items,
        .n_ropes = b->ropes.n_items,
        .logits = b->logits,
    };
    memcpy(out->passes, b->passes, sizeof out->passes);
    return ERROR_NONE;
}

weight_totals builder_used_weights(const builder *b) {
    return b->totals;
}
