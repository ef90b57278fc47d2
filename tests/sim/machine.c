/* machine.c: puts an engine together, and watches its executor. */
#include "sim/machine.h"

#include <stdio.h>
#include <stdlib.h>

#include "engine/rig.h"
#include "support/env_devices.h"

enum { STEP_NS = 1000000, ROW_NS = 50000, RECORD_OVERHEAD_BYTES = 4096 };

static void must(error_code code, const error_info *err) {
    if (code != ERROR_NONE) {
        fprintf(stderr, "%s\n", err->message);
        abort();
    }
}

sim_model sim_model_open(const char *path, const char *draft_path) {
    sim_model m = {.mem = arena_create()};
    error_info err;
    if (path != NULL) {
        must(model_open(path, NULL, &m.native, &err), &err);
        ls_engine_options options;
        ls_engine_options_init(&options);
        options.draft_path = draft_path;
        drafter_choice choice;
        must(drafter_choice_read(options.drafter, &choice, &err), &err);
        must(learned_open(&options, &choice, m.native, &m.learned, &err), &err);
        m.metadata = model_file_metadata(model_source(m.native));
    } else {
        m.metadata = rig_tokenizer_metadata(m.mem);
    }
    must(tokenizer_create(m.metadata, &m.tok, &err), &err);
    return m;
}

void sim_model_open_album(sim_model *m) {
    m->album = arena_alloc(m->mem, 1, sizeof *m->album);
    const machine_options least = {.context_tokens = 64,
                                   .batch_tokens = 1,
                                   .max_parallel = 1,
                                   .kept_images = 1,
                                   .is_native = true};
    machine *opener = machine_start(m, least);
    for (size_t i = 0; i < ALBUM_IMAGES; i++) {
        ASSERT(ls_image_open(opener->engine, &(uint8_t){(uint8_t)i}, 1, &m->album->images[i],
                             NULL) == LS_OK);
    }
    machine_stop(opener);
}

void sim_model_close(sim_model *m) {
    for (size_t i = 0; m->album != NULL && i < ALBUM_IMAGES; i++) {
        ls_image_release(m->album->images[i]);
    }
    tokenizer_destroy(m->tok);
    model_close(m->native);
    arena_destroy(m->mem);
}

static error_code step_or_fail(executor *ex, const exec_item *items, size_t n_items,
                               bool (*cancelled)(void *context), void *context, error_info *err) {
    machine *m = (machine *)ex->verbs;
    if (m->during_step != NULL) {
        m->during_step(m->context);
    }
    m->n_steps++;
    m->now_ns += STEP_NS;
    for (size_t i = 0; i < n_items; i++) {
        m->now_ns += ROW_NS * ledger_range_count(items[i].rows);
    }
    TRY(m->own_verbs->step(ex, items, n_items, cancelled, context, err));
    if (m->n_failing_steps > 0) {
        m->n_failing_steps--;
        return error_set(err, ERROR_IO, "the device hiccuped");
    }
    return ERROR_NONE;
}

static void count_checkpoints(machine *m, size_t n_added) {
    m->n_checkpoints += n_added;
    /* With room for three or more, a prompt gets the places that the oracle knows of. */
    m->n_crowded_steps +=
        m->parts.ex->needs_checkpoints &&
        m->n_checkpoints + 3 > size_min(m->options.max_checkpoints, m->options.n_affordable);
}

static error_code count_snapshot(executor *ex, exec_sequence *sequence, exec_checkpoint **out,
                                 error_info *err) {
    machine *m = (machine *)ex->verbs;
    TRY(m->own_verbs->snapshot(ex, sequence, out, err));
    count_checkpoints(m, 1);
    return ERROR_NONE;
}

static error_code count_import(executor *ex, const void *bytes, size_t n_tokens,
                               exec_checkpoint **out, error_info *err) {
    machine *m = (machine *)ex->verbs;
    TRY(m->own_verbs->checkpoint_import(ex, bytes, n_tokens, out, err));
    count_checkpoints(m, 1);
    return ERROR_NONE;
}

static void count_release(executor *ex, exec_checkpoint *checkpoint) {
    machine *m = (machine *)ex->verbs;
    m->n_checkpoints -= checkpoint != NULL;
    m->own_verbs->checkpoint_release(ex, checkpoint);
}

static uint64_t fake_clock(void *context) {
    machine *m = context;
    return m->now_ns += m->options.tick_ns;
}

static executor *create_executor(const sim_model *source, const machine_options *o,
                                 const image_encoder *sight, exec_select **where) {
    exec_limits limits = {
        .n_threads = 1,
        .max_sequences = o->max_parallel,
        .max_step_rows = size_max(o->batch_tokens, o->max_parallel),
        .max_step_logits = size_max(size_min(o->batch_tokens, 20), o->max_parallel),
        .context_tokens = o->context_tokens,
    };
    image_encoder_widen(sight, &limits);
    if (source->native == NULL) {
        limits.checkpoint_bytes = o->n_affordable * FAKE_CHECKPOINT_BYTES;
        fake_executor *fake = fake_executor_create_as(o->kind, &limits);
        fake->trusts_restores = true; /* the comparison with a cold run must do without its help */
        fake->takes_runs_whole = o->takes_runs_whole;
        return &fake->base;
    }
    exec_memory plan;
    executor *ex = NULL;
    error_info err;
    const ls_engine_options options = env_devices_options(o->is_native);
    placement_request request = {model_program(source->native), .limits = limits};
    learned_place(&source->learned, &request);
    must(exec_select_open(&options, &request, where, &err), &err);
    must(exec_select_plan(*where, request.prog, &limits, &plan, &err), &err);
    limits.checkpoint_bytes = o->n_affordable * plan.one_checkpoint_bytes;
    must(exec_select_create(*where, &limits, &ex, &err), &err);
    ex->has_cheap_rows = false; /* the oracle expects a checkpoint at each exact place */
    return ex;
}

static tiers_options size_tiers(const executor *ex, const machine_options *o) {
    const double context_bytes =
        (double)(o->context_tokens * ex->entry_bytes + RECORD_OVERHEAD_BYTES +
                 4 * ex->verbs->memory(ex).one_checkpoint_bytes);
    return (tiers_options){
        .ram_bytes = (size_t)(o->ram_contexts * context_bytes),
        .folder = o->disk_contexts > 0 ? o->folder : NULL,
        .disk_bytes = (uint64_t)(o->disk_contexts * context_bytes),
        .synchronous = true,
    };
}

static drafter_list create_drafters(machine *m, executor *ex) {
    const machine_options *o = &m->options;
    drafter *learned = o->learned;
    if (o->uses_network) {
        error_info err;
        m->learned = m->model->learned;
        m->learned.context_tokens = o->draft_context_tokens;
        must(learned_load(&m->learned, m->where, ex, &learned, &err), &err);
    }
    drafter_list list = {{o->matching}, o->matching != NULL};
    list.items[list.count] = learned;
    list.count += learned != NULL;
    return list;
}

static fake_encoder create_encoder(const sim_model *source, const machine_options *o,
                                   uint64_t *now_ns) {
    fake_encoder e = fake_encoder_for(source->native, source->album, now_ns);
    e.base.rows_bytes = o->kept_images * FAKE_MAX_IMAGE_ROWS * e.base.row_width * sizeof(float);
    if (source->native == NULL && o->takes_runs_whole) {
        e.base.whole_run_rows = FAKE_MAX_IMAGE_ROWS;
    }
    return e;
}

machine *machine_start(const sim_model *source, machine_options options) {
    machine *m = calloc(1, sizeof *m);
    ASSERT(m != NULL);
    exec_select *where = NULL;
    const fake_encoder sight = create_encoder(source, &options, &m->now_ns);
    const bool sees = options.kept_images > 0;
    executor *ex = create_executor(source, &options, sees ? &sight.base : NULL, &where);
    *m = (machine){.verbs = *ex->verbs,
                   .own_verbs = ex->verbs,
                   .model = source,
                   .options = options,
                   .where = where,
                   .encoder = sight};
    const drafter_list drafters = create_drafters(m, ex);
    m->verbs.step = step_or_fail;
    m->verbs.snapshot = count_snapshot;
    m->verbs.checkpoint_import = count_import;
    m->verbs.checkpoint_release = count_release;
    ex->verbs = &m->verbs;
    m->parts = (engine_parts){
        .ex = ex,
        .tok = source->tok,
        .drafters = drafters,
        .metadata = source->metadata,
        .info = {.batch_tokens = options.batch_tokens, .max_parallel = options.max_parallel},
        .max_draft_tokens = 8,
        .fixed_draft_depth = options.fixed_draft_depth,
        .max_checkpoints = options.max_checkpoints,
        .now_ns = fake_clock,
        .context = m,
        .images = {.encoder = sees ? &m->encoder.base : NULL},
    };
    error_info err;
    m->tier_sizes = size_tiers(ex, &options);
    must(tiers_create(ex, &m->tier_sizes, &m->parts.tiers, &err), &err);
    must(engine_create(&m->parts, &m->engine, &err), &err);
    return m;
}

bool machine_step(machine *m) {
    count_checkpoints(m, 0);
    const bool has_worked = engine_step(m->engine);
    ASSERT(tiers_measure(m->parts.tiers).ram_bytes <= m->tier_sizes.ram_bytes);
    ASSERT(m->n_checkpoints <= m->options.max_checkpoints);
    return has_worked;
}

void machine_stop(machine *m) {
    executor *ex = m->parts.ex;
    ls_engine_close(m->engine);
    tiers_destroy(m->parts.tiers);
    drafter_list_destroy(&m->parts.drafters);
    learned_unload(&m->learned);
    const exec_memory left = ex->verbs->memory(ex);
    ASSERT(left.state_used_bytes == 0 && left.checkpoint_used_bytes == 0);
    ex->verbs->destroy(ex);
    exec_select_close(m->where);
    free(m);
}
