/* builder.h: what a family uses to turn metadata and tensors into a program.
 *
 * The first failure sticks, and later calls do nothing and return harmless values, so a family
 * reads as a list of steps. A tensor is had only by stating its shape, and one that nothing asked
 * for is an error: a program that is built has the shapes that the file has, and misses nothing.
 * Image, audio and draft tensors are passed over. */
#pragma once
#include "program/program.h"

typedef struct builder builder;

/* For keys and tensors that belong to no layer. */
#define NO_LAYER SIZE_MAX

typedef struct {
    uint64_t n_parameters, n_bytes;
} weight_totals;

/* The builder and its program live in `mem`. NULL without memory. */
builder *builder_create(arena *mem, const model_file *file, const char *architecture,
                        error_info *err);
/* Gives the first failure, if any. */
MUST_USE error_code builder_finish(builder *b, program *out);
/* Of the tensors that the finished program uses. */
weight_totals builder_used_weights(const builder *b);

void builder_fail(builder *b, error_code code, const char *format, ...) PRINTF_LIKE(3);
bool builder_ok(const builder *b);
void *builder_alloc(builder *b, size_t n_items, size_t item_bytes); /* NULL after a failure */

/* Keys omit the "<architecture>." prefix. */

value builder_key(const builder *b, const char *key);
/* A positive integer; `fallback` if it is absent, where 0 makes it required. In a layer, the key
 * may hold an array with an item for each layer. At least 1, even after a failure. */
size_t builder_count(builder *b, const char *key, size_t layer, size_t fallback);
/* A count that may be 0, as it is if absent. */
size_t builder_count_or_zero(builder *b, const char *key, size_t layer);
bool builder_flag(builder *b, const char *key, bool fallback);
/* An item of an array of flags, one for each layer. */
bool builder_layer_flag(builder *b, const char *key, size_t layer);
/* A positive, finite number; `fallback` if it is absent or 0, where 0 makes it required. */
double builder_real(builder *b, const char *key, double fallback);
double builder_real_or_zero(builder *b, const char *key);

/* Tensor names omit "blk.<layer>." and their ".weight" or ".bias". */

/* The weight's shape is not checked: it is for learning a size that no key gives. May be NULL. */
const tensor_info *builder_peek(const builder *b, size_t layer, const char *name);
const tensor_info *builder_weight(builder *b, size_t layer, const char *name, size_t width,
                                  size_t n_rows);
const tensor_info *builder_bias(builder *b, size_t layer, const char *name,
                                size_t width); /* or NULL */
projection builder_projection(builder *b, size_t layer, const char *name, size_t n_inputs,
                              size_t n_outputs);
/* A matrix for each expert. */
projection builder_experts(builder *b, size_t layer, const char *name, size_t n_inputs,
                           size_t n_outputs, size_t n_experts);
/* A tensor of one row, or NULL. Here `name` has its ending, if any: "ffn_gate_inp.scale". */
const tensor_info *builder_optional(builder *b, size_t layer, const char *name, size_t width);
const tensor_info *builder_required(builder *b, size_t layer, const char *name, size_t width);
/* The same values, with a row for each. */
const tensor_info *builder_column(builder *b, size_t layer, const char *name, size_t n_rows);
/* Likewise, a tensor of several matrices. */
const tensor_info *builder_stack(builder *b, size_t layer, const char *name, size_t width,
                                 size_t n_rows, size_t n_matrices);
/* These let the file hold tensors that the program does not use. */
void builder_skip_weight(builder *b, size_t layer, const char *name);
void builder_skip_layers(builder *b, size_t begin, size_t end);
void builder_skip_rest(builder *b);
/* The values of a tensor of one row, named as for builder_optional, or NULL after a failure. */
const float *builder_read_vector(builder *b, size_t layer, const char *name, size_t width);

/* A buffer grows to hold every operand that is taken from it. */
size_t builder_add_buffer(builder *b);
operand builder_operand(builder *b, size_t buffer, size_t offset, size_t width);
/* Every pass meets the same caches in the same order, so only the first adds any. */
size_t builder_add_cache(builder *b, kv_shape shape);
size_t builder_add_state(builder *b, recurrent_shape shape);
size_t builder_add_rope(builder *b, rope_table table);
void builder_emit(builder *b, op o);
size_t builder_op_count(const builder *b);
void builder_set_logits(builder *b, operand logits);
/* Ops belong to PASS_FULL until another pass begins. */
void builder_begin_pass(builder *b, pass_kind kind);
void builder_set_extra(builder *b, operand extra);
