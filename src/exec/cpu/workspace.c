/* workspace.c: sizes a workspace from a program, and lays it out. */
#include "exec/cpu/workspace.h"

#include "exec/cpu/choose.h"
#include "exec/cpu/chosen_attention.h"

#include "exec/cpu/route.h"

/* Steps of up to this many rows in all can have their attention split at the full context. */
enum { SPLIT_ROWS = 16 };

/* The largest of each kind, over all ops. Sizes in bytes are for one row of a step. */
typedef struct {
    size_t input_bytes[INPUT_FORM_COUNT];
    size_t hidden_bytes;
    size_t expert_output_bytes;
    size_t n_choices;
    size_t n_experts;
    size_t row_width;
    size_t value_stride;
    size_t n_heads;
    size_t tape_width;
    size_t key_width;
    size_t tile_blocks; /* of an index */
    size_t n_chosen_parts;
    size_t entry_width; /* of a compressed cache */
    size_t n_attended;  /* see segmented_keys */
} extents;

static void widen(size_t *most, size_t n) {
    *most = size_max(*most, n);
}

static void widen_inputs(extents *most, projection p, size_t n_choices) {
    if (p.weight != NULL) {
        const input_form form = input_form_of(p.weight->type);
        widen(&most->input_bytes[form],
              n_choices * size_div_up(p.weight->dims[0], CHUNK_VALUES) * input_chunk_bytes(form));
    }
}

static void widen_feed_forward(extents *most, projection gate, projection up, projection down,
                               size_t n_choices) {
    widen_inputs(most, gate, n_choices);
    widen_inputs(most, up, n_choices);
    widen_inputs(most, down, n_choices);
    widen(&most->hidden_bytes, n_choices * float_rows_stride(down.weight->dims[0]) * sizeof(float));
    widen(&most->n_choices, n_choices);
}

/* The most keys in the segments that attention over this cache can be split into. */
static size_t segmented_keys(const kv_shape *cache) {
    if (cache->block_rows > 0) {
        return 0;
    }
    return cache->window > 0 ? cache->window + (size_t)2 * SEGMENT_KEYS : SIZE_MAX;
}

static void widen_for_op(extents *most, const program *prog, const op *o) {
    switch (o->kind) {
    case OP_EMBED:
    case OP_NORM:
    case OP_MERGE:
    case OP_BLEND:
        widen(&most->row_width, o->dst.width);
        break;
    case OP_ROUTE:
        widen(&most->row_width, route_scratch_width(o));
        break;
    case OP_MATMUL:
        widen_inputs(most, o->matmul, 1);
        break;
    case OP_HEAD_MATMUL: {
        const size_t n_heads = op_head_count(o);
        widen_inputs(most, (projection){.weight = o->head_matmul.weight}, n_heads);
        widen(&most->n_choices, n_heads);
        widen(&most->n_experts, n_heads);
        break;
    }
    case OP_FEED_FORWARD:
        widen_feed_forward(most, o->feed_forward.gate, o->feed_forward.up, o->feed_forward.down, 1);
        break;
    case OP_EXPERTS: {
        const size_t n_used = o->experts.n_used;
        widen_feed_forward(most, o->experts.gate, o->experts.up, o->experts.down, n_used);
        widen(&most->expert_output_bytes, n_used * float_rows_stride(o->dst.width) * sizeof(float));
        widen(&most->n_experts, op_expert_count(o));
        break;
    }
    case OP_ATTENTION:
        widen(&most->value_stride, tile_widest_side(program_cache_of(prog, o)->head_width));
        widen(&most->n_heads, o->attention.n_heads);
        widen(&most->n_attended, segmented_keys(program_cache_of(prog, o)));
        widen(&most->n_chosen_parts, chosen_attention_part_count(prog, o));
        break;
    case OP_DELTANET: {
        const recurrent_shape *shape = &prog->states[o->deltanet.state];
        const size_t mixed_width = deltanet_mixed_width(shape);
        widen(&most->hidden_bytes, float_rows_stride(mixed_width) * sizeof(float));
        widen(&most->tape_width, recurrent_channels(shape) + mixed_width);
        widen(&most->key_width, shape->key_width);
        break;
    }
    case OP_CONVOLVE:
        widen(&most->tape_width, o->src.width);
        break;
    case OP_COMPRESS:
        widen(&most->tape_width, o->src.width);
        widen(&most->entry_width, prog->caches[o->compress.cache].head_width);
        break;
    case OP_SCAN:
        widen(&most->tape_width, o->src.width + o->scan.steps.width);
        widen(&most->key_width, prog->states[o->scan.state].key_width);
        break;
    case OP_CHOOSE:
        widen(&most->value_stride, prog->caches[o->choose.cache].head_width);
        widen(&most->tile_blocks, TILE_KEYS / prog->caches[o->choose.cache].block_rows);
        break;
    case OP_IMAGE:
    case OP_ROPE:
    case OP_SCALE:
    case OP_GATE:
    case OP_SOFTCAP:
    case OP_COPY:
    case OP_BLOCK_CONVOLVE:
    case OP_INPUT:
    case OP_FEATURE:
    case OP_NGRAMS:
    case OP_SPREAD:
    case OP_MATCH:
    case OP_BALANCE:
    case OP_KEEP_OUTPUTS:
    CASE_ENCODER_OPS:
        break;
    }
}

static float_rows take_rows(region *memory, size_t n_rows, size_t width) {
    return float_rows_over(region_take(memory, n_rows, float_rows_stride(width) * sizeof(float)),
                           width);
}

static attention_sums take_sums(region *memory, size_t n_queries, size_t value_stride) {
    attention_sums sums;
    sums.states = region_take(memory, n_queries, sizeof *sums.states);
    sums.outputs = region_take(memory, n_queries, value_stride * sizeof *sums.outputs);
    return sums;
}

static thread_scratch take_scratch(region *memory, const extents *most) {
    thread_scratch scratch = {0};
    for (size_t i = 0; i < COUNT_OF(scratch.sums); i++) {
        scratch.sums[i] = region_take(memory, MAX_PANEL_ROWS, PANEL_WIDTH * sizeof(float));
    }
    scratch.row = region_take(memory, most->row_width, sizeof(float));
    scratch.strip = region_take(memory, most->key_width, MAX_STRIP_WIDTH * sizeof(float));
    scratch.queries = region_take(memory, MAX_TILE_QUERIES, most->value_stride * sizeof(float));
    scratch.total = take_sums(memory, MAX_TILE_QUERIES, most->value_stride);
    scratch.segment = take_sums(memory, MAX_TILE_QUERIES, most->value_stride);
    const bool chooses = most->tile_blocks > 0;
    scratch.list_rows =
        region_take(memory, chooses ? LIST_KEYS : 0, most->value_stride * sizeof(float));
    scratch.list_tile =
        region_take(memory, chooses ? TILE_KEYS : 0,
                    LATENT_PARTS * sizeof(float) + most->value_stride * sizeof(uint16_t));
    scratch.list_scores =
        region_take(memory, chooses ? MAX_CHOOSING_HEADS : 0, TILE_KEYS * sizeof(float));
    return scratch;
}

/* What the stages of one op pass to each other. */
static void carve_stages(workspace *ws, const exec_limits *limits, const extents *most) {
    region *memory = &ws->memory;
    const size_t n_rows = limits->max_step_rows;
    const size_t n_routed_rows = n_rows * most->n_choices;
    ws->blocks = region_take(memory, size_div_up(n_routed_rows, MAX_PANEL_ROWS) + most->n_experts,
                             sizeof *ws->blocks);
    ws->routed_row_blocks = region_take(memory, n_routed_rows, sizeof *ws->routed_row_blocks);
    ws->routed_rows = region_take(memory, n_routed_rows, sizeof *ws->routed_rows);
    ws->expert_counts = region_take(memory, most->n_experts, sizeof *ws->expert_counts);
    ws->hidden = region_take(memory, n_rows, most->hidden_bytes);
    ws->expert_outputs = region_take(memory, n_rows, most->expert_output_bytes);
    for (input_form form = 0; form < INPUT_FORM_COUNT; form++) {
        ws->inputs[form] = region_take(memory, n_rows, most->input_bytes[form]);
    }
    const size_t n_tiles = size_div_up(limits->context_tokens, TILE_KEYS);
    ws->block_scores = take_rows(memory, most->tile_blocks > 0 ? size_min(CHOOSE_ROWS, n_rows) : 0,
                                 n_tiles * most->tile_blocks);
    ws->fresh_entries = take_rows(
        memory, most->entry_width > 0 ? n_rows + limits->max_sequences : 0, most->entry_width);
    ws->max_parts =
        size_max(size_div_up(size_min(limits->context_tokens, most->n_attended), SEGMENT_KEYS),
                 size_min(most->n_chosen_parts, n_tiles)) *
        most->n_heads * SPLIT_ROWS;
    ws->parts = take_sums(memory, ws->max_parts, most->value_stride);
    ws->tape = take_rows(memory, limits->max_step_logits * ws->prog->n_states, most->tape_width);
}

static void carve(workspace *ws, const exec_limits *limits) {
    const program *prog = ws->prog;
    extents most = {.n_choices = 1};
    for (size_t i = 0; i < prog->n_ops; i++) {
        widen_for_op(&most, prog, &prog->ops[i]);
    }
    const size_t n_rows = limits->max_step_rows;
    region *memory = &ws->memory;
    const bool measuring = memory->base == NULL;

    ws->failure = region_take(memory, 1, sizeof *ws->failure);
    ws->rows = region_take(memory, n_rows, sizeof *ws->rows);
    ws->item_starts = region_take(memory, limits->max_sequences + 1, sizeof *ws->item_starts);
    ws->tasks_of_items = region_take(memory, limits->max_sequences + 1, sizeof *ws->tasks_of_items);
    ws->threads = region_take(memory, limits->n_threads, sizeof *ws->threads);
    ws->rope_factors = region_take(memory, prog->n_ropes, sizeof *ws->rope_factors);
    ws->buffers = region_take(memory, prog->n_buffers, sizeof *ws->buffers);
    for (size_t i = 0; i < limits->n_threads; i++) {
        const thread_scratch scratch = take_scratch(memory, &most);
        if (!measuring) {
            ws->threads[i] = scratch;
        }
    }
    for (size_t i = 0; i < prog->n_ropes; i++) {
        const float_rows rope_factors = take_rows(memory, n_rows, 4 * prog->ropes[i].n_pairs);
        if (!measuring) {
            ws->rope_factors[i] = rope_factors;
        }
    }
    for (size_t i = 0; i < prog->n_buffers; i++) {
        const float_rows buffer =
            take_rows(memory, i == prog->logits.buffer ? limits->max_step_logits : n_rows,
                      prog->buffer_widths[i]);
        if (!measuring) {
            ws->buffers[i] = buffer;
        }
    }
    carve_stages(ws, limits, &most);
}

size_t workspace_plan_bytes(const program *prog, const exec_limits *limits) {
    workspace plan = {.prog = prog};
    carve(&plan, limits);
    return plan.memory.n_bytes;
}

error_code workspace_reserve(workspace *ws, const exec_limits *limits, error_info *err) {
    ws->image_width = limits->image_width;
    carve(ws, limits);
    TRY(region_reserve(&ws->memory, "activations", err));
    carve(ws, limits);
    return ERROR_NONE;
}
