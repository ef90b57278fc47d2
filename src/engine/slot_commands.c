/* slot_commands.c: saving, restoring and erasing the conversation that last ran in a slot. Each is
 * one command on the engine's thread, between two steps. */
#include "base/mem.h"
#include "cache/tiers/slot.h"
#include "engine/engine.h"
#include "engine/precompute.h"
#include "engine/resume.h"

/* A file's latest checkpoints are those of its last turn: the reply's end, and the two before the
 * reply, from which a rewritten one resumes. */
enum { LAST_TURN_CHECKPOINTS = 3 };

typedef struct slot_command slot_command;

struct slot_command {
    error_code (*run)(slot_command *c, error_info *err);
    ledger_scope scope;
    size_t slot;
    const char *path;

    scheduler *s;
    slot_state *slots; /* of the scope */
    const tokenizer *tok;
    tier_key model;
    tier_slot file;
    exec_sequence *sequence; /* or NULL */
    bool lacks_state;        /* of the conversation that was restored */
    ls_slot_result result;
    error_code code;
    error_info err;
};

typedef struct {
    ledger_scope scope;
    ls_slot_info *slots;
} slot_listing;

static void describe(scheduler *s, void *context) {
    const slot_listing *listing = context;
    ls_slot_info *slots = listing->slots;
    const slot_state *own = slot_table_find(&s->slots, listing->scope);
    for (size_t i = 0; i < s->slots.n_slots; i++) {
        const slot_state *slot = own != NULL ? &own[i] : &(slot_state){0};
        slots[i] = (ls_slot_info){.is_running = slot->n_active > 0,
                                  .n_tokens = slot->last != NULL ? ledger_count(slot->last) : 0};
    }
    for (const ls_request *r = s->running.first; r != NULL; r = r->next) {
        if (r->scope == listing->scope) {
            slots[r->usage.slot].n_tokens = ledger_count(r->ledger);
            slots[r->usage.slot].n_generated = r->usage.n_generated;
        }
    }
}

void ls_scope_slots_describe(ls_engine *engine, uint64_t scope, ls_slot_info *slots) {
    engine_run(engine, describe, &(slot_listing){scope, slots});
}

static ledger_key file_key(const slot_command *c) {
    return (ledger_key){c->file.entries, c->scope};
}

/* The longest prefix at which a request could resume. */
static size_t resumable_count(const scheduler *s, ledger_key key, size_t n_entries) {
    const prefix_match held = prefix_tree_match(s->tree, key, n_entries);
    return size_max(held.n_usable,
                    s->tiers != NULL ? tiers_find(s->tiers, key, n_entries, held.n_shared) : 0);
}

/* A reply's last token was never computed, and does not count. */
static size_t absorbed_count(const scheduler *s, const slot_state *slot) {
    const ledger_key key = ledger_key_of(slot->last);
    const size_t n_entries = ledger_count(slot->last);
    const size_t n_least = n_entries - (n_entries > 0 && !slot->is_restored);
    return size_max(resumable_count(s, key, n_entries),
                    ledger_cut_after(key.entries, n_least, n_entries));
}

/* Saving */

static bool save_span(void *context, const exec_span *span, ledger_range range,
                      const exec_checkpoint *checkpoint) {
    slot_command *c = context;
    (void)checkpoint;
    c->code = tier_slot_add_span(&c->file, span, range, &c->err);
    return c->code == ERROR_NONE;
}

/* Those of the tree, and those of the tiers as long as a tree could hold them all. */
static error_code save_checkpoints(slot_command *c, size_t n_spanned, error_info *err) {
    const scheduler *s = c->s;
    const ledger_key key = file_key(c);
    for (size_t limit = n_spanned, n_saved = 0; limit > 0; n_saved++) {
        const size_t n_in_tree = prefix_tree_match(s->tree, key, limit).n_usable;
        const bool asks_tiers = s->tiers != NULL && n_saved < prefix_tree_checkpoint_room(s->tree);
        const size_t n_in_tiers = asks_tiers ? tiers_find(s->tiers, key, limit, limit) : 0;
        error_code code = ERROR_NONE;
        if (n_in_tiers > n_in_tree) {
            code = tiers_read_checkpoint(s->tiers, key, n_in_tiers, tier_slot_add_bytes, &c->file,
                                         err);
        } else if (n_in_tree > 0) {
            code = tier_slot_add_checkpoint(
                &c->file, prefix_tree_checkpoint_at(s->tree, key, n_in_tree), n_in_tree, err);
        }
        TRY(code == ERROR_NOT_FOUND ? ERROR_NONE : code);
        limit = size_max(size_max(n_in_tree, n_in_tiers), 1) - 1;
    }
    return ERROR_NONE;
}

/* What no tier has any longer is left out, and is computed when the file is restored. */
static error_code save_state(slot_command *c, error_info *err) {
    const scheduler *s = c->s;
    const ledger_key key = file_key(c);
    const size_t n_resumable = resumable_count(s, key, c->file.n_entries);
    if (!prefix_tree_visit(s->tree, key, n_resumable, save_span, c)) {
        return c->code;
    }
    ledger_range rest = {prefix_tree_match(s->tree, key, n_resumable).n_shared, n_resumable};
    if (rest.begin < rest.end) {
        const error_code code =
            tiers_read_span(s->tiers, key, &rest, tier_slot_add_bytes, &c->file, err);
        TRY(code == ERROR_NOT_FOUND ? ERROR_NONE : code);
    }
    return s->ex->needs_checkpoints ? save_checkpoints(c, rest.begin, err) : ERROR_NONE;
}

/* Whether the command's file is whole, and holds the first `n_entries` of `last`, or all. */
static bool is_saved(slot_command *c, const ledger *last, size_t n_entries) {
    tier_slot file = {0};
    error_info err;
    bool is_same =
        tier_slot_open(&file, c->s->ex, c->model, c->path, &err) == ERROR_NONE &&
        !file.is_outdated && file.n_entries >= n_entries && file.n_entries <= ledger_count(last) &&
        ledger_common_count(file.entries, ledger_entries(last), file.n_entries) == file.n_entries;
    for (tier_header next = {0}; is_same && next.kind != TIER_END;) {
        is_same = tier_slot_read(&file, &next, &err) == ERROR_NONE;
    }
    c->result = (ls_slot_result){.n_tokens = file.n_entries, .n_bytes = file.n_bytes};
    tier_slot_close(&file);
    return is_same;
}

static error_code save(slot_command *c, error_info *err) {
    const ledger *last = c->slots[c->slot].last;
    const size_t n_entries = last != NULL ? absorbed_count(c->s, &c->slots[c->slot]) : 0;
    if (n_entries == 0 && tier_slot_may_hold_tokens(c->path)) {
        return error_set(err, ERROR_INPUT,
                         "slot %zu is empty, so it does not replace what is saved in %s", c->slot,
                         c->path);
    }
    if (n_entries > 0 && resumable_count(c->s, ledger_key_of(last), n_entries) < n_entries &&
        is_saved(c, last, n_entries)) {
        return ERROR_NONE; /* the file may have the state that the cache has lost */
    }
    TRY(tier_slot_create(&c->file, c->s->ex, c->model, c->path,
                         last != NULL ? ledger_entries(last) : NULL, n_entries, err));
    if (n_entries > 0) {
        TRY(save_state(c, err));
    }
    TRY(tier_slot_finish(&c->file, c->path, err));
    c->result = (ls_slot_result){.n_tokens = n_entries, .n_bytes = c->file.n_bytes};
    return ERROR_NONE;
}

/* Restoring */

static void end_sequence(slot_command *c) {
    if (c->sequence != NULL) {
        c->s->ex->verbs->sequence_destroy(c->s->ex, c->sequence);
        c->sequence = NULL;
    }
}

/* Gives the command a sequence with what the tree has of the first `n_entries`. */
static error_code begin_sequence(slot_command *c, size_t n_entries, size_t *n_attached,
                                 error_info *err) {
    scheduler *s = c->s;
    end_sequence(c);
    if (s->running.count == s->ex->limits.max_sequences) {
        scheduler_make_way(s);
    }
    TRY(s->ex->verbs->sequence_create(s->ex, &c->sequence, err));
    *n_attached = prefix_tree_attach(s->tree, c->sequence, file_key(c), n_entries);
    return ERROR_NONE;
}

/* It makes room as a request would: first from the cache, and then from running requests. */
static error_code import_entries(slot_command *c, const void *bytes, ledger_range range,
                                 error_info *err) {
    scheduler *s = c->s;
    for (;;) {
        const error_code code =
            s->ex->verbs->import(s->ex, c->sequence, bytes, ledger_range_count(range), err);
        if (code != ERROR_MEMORY) {
            return code;
        }
        const prefix_tree_mark mark = resume_spare_running(s);
        prefix_tree_touch(s->tree, c->sequence, file_key(c), range.begin);
        if (!prefix_tree_evict(s->tree, TIER_BLOCK_TOKENS, mark) && !scheduler_make_way(s) &&
            !prefix_tree_evict(s->tree, TIER_BLOCK_TOKENS, prefix_tree_now(s->tree))) {
            return code;
        }
    }
}

/* Leaves the first record that is not a segment in `next`. */
static error_code restore_spans(slot_command *c, tier_header *next, error_info *err) {
    size_t n_held = 0;
    TRY(begin_sequence(c, c->file.n_entries, &n_held, err));
    for (;;) {
        TRY(tier_slot_read(&c->file, next, err));
        if (next->kind != TIER_SEGMENT) {
            break;
        }
        if (next->range.end > n_held) {
            const size_t offset_bytes = (n_held - next->range.begin) * c->s->ex->entry_bytes;
            TRY(import_entries(c, c->file.payload.ptr + offset_bytes,
                               (ledger_range){n_held, next->range.end}, err));
            n_held = next->range.end;
        }
    }
    prefix_tree_insert(c->s->tree, c->sequence, file_key(c), n_held);
    return ERROR_NONE;
}

/* The tree takes checkpoints from sequences, so it passes through one. */
static error_code restore_checkpoint(slot_command *c, checkpoint_place place, prefix_turn turn,
                                     error_info *err) {
    prefix_tree *tree = c->s->tree;
    executor *ex = c->s->ex;
    if (prefix_tree_checkpoint_at(tree, file_key(c), place.n_entries) != NULL) {
        return ERROR_NONE;
    }
    size_t n_attached = 0;
    TRY(begin_sequence(c, place.n_entries, &n_attached, err));
    if (n_attached < place.n_entries) {
        return error_memory(err);
    }
    exec_checkpoint *checkpoint = NULL;
    error_code code = ERROR_NONE;
    do {
        code = ex->verbs->checkpoint_import(ex, c->file.payload.ptr, place.n_entries, &checkpoint,
                                            err);
    } while (code == ERROR_MEMORY && prefix_tree_evict_checkpoint(tree));
    TRY(code);
    code = ex->verbs->restore(ex, c->sequence, checkpoint, err);
    ex->verbs->checkpoint_release(ex, checkpoint);
    TRY(code);
    prefix_tree_checkpoint(tree, c->sequence, file_key(c), place, turn);
    return ERROR_NONE;
}

static error_code restore_state(slot_command *c, error_info *err) {
    prefix_tree *tree = c->s->tree;
    tier_header next;
    TRY(restore_spans(c, &next, err));
    prefix_turn turn = prefix_tree_begin_turn(tree, file_key(c), 0);
    turn.continues = true;
    for (size_t i = 0; next.kind != TIER_END; i++) {
        const checkpoint_place place = {next.range.end,
                                        i < LAST_TURN_CHECKPOINTS ? PLACE_END : PLACE_TURN_START};
        if (next.kind == TIER_CHECKPOINT && i < prefix_tree_checkpoint_room(tree)) {
            const error_code code = restore_checkpoint(c, place, turn, err);
            TRY(code == ERROR_MEMORY ? ERROR_NONE : code);
        }
        TRY(tier_slot_read(&c->file, &next, err));
    }
    prefix_tree_end_turn(tree, file_key(c), c->file.n_entries);
    return ERROR_NONE;
}

static error_code restore_file(slot_command *c, ledger **restored, error_info *err) {
    const tier_slot *file = &c->file;
    TRY(tier_slot_open(&c->file, c->s->ex, c->model, c->path, err));
    if (file->n_entries == 0) {
        return ERROR_NONE;
    }
    for (size_t i = 0; i < file->n_entries; i++) {
        if (file->entries[i] >= c->s->ex->n_vocab && !ledger_is_row(file->entries[i])) {
            return error_set(err, ERROR_INPUT, "token id %u is not in the vocabulary",
                             (unsigned)file->entries[i]);
        }
    }
    TRY(ledger_create(file->entries, file->n_entries, file->n_entries, restored, err));
    ledger_set_scope(*restored, c->scope);
    return file->is_outdated ? ERROR_NONE : restore_state(c, err);
}

static error_code restore(slot_command *c, error_info *err) {
    scheduler *s = c->s;
    const tier_slot *file = &c->file;
    ledger *restored = NULL;
    const error_code code = restore_file(c, &restored, err);
    if (code != ERROR_NONE) {
        ledger_destroy(restored);
        return error_wrap(err, code, "cannot restore %s", c->path);
    }
    slot_table_set(&s->slots, &c->slots[c->slot], restored);
    c->slots[c->slot].is_restored = true;
    c->result = (ls_slot_result){.n_tokens = file->n_entries, .n_bytes = file->n_bytes};
    const bool can_keep = !s->ex->needs_checkpoints || prefix_tree_checkpoint_room(s->tree) > 0;
    c->lacks_state = can_keep && resumable_count(s, file_key(c), file->n_entries) < file->n_entries;
    return ERROR_NONE;
}

/* As an ordinary request, so that other requests go on meanwhile. */
static error_code recompute(ls_engine *engine, slot_command *c, error_info *err) {
    ls_request_options options;
    ls_request_options_init(engine, &options);
    options.prompt = c->file.entries;
    options.n_prompt = c->file.n_entries;
    options.max_tokens = 0;
    options.scope = c->scope;
    options.slot = c->slot;
    ls_request *request = NULL;
    ls_error error;
    const ls_status status = engine_submit(engine, &options, true, &request, &error);
    if (status != LS_OK) {
        return error_set(err, engine_failure_code(status), "%s", error.message);
    }
    const ls_event *event = NULL;
    do {
        event = engine_await_event(engine, request);
    } while (event->kind != LS_EVENT_DONE);
    c->result.n_computed = event->usage.n_computed;
    const error_code code =
        event->finish == LS_FINISH_ERROR
            ? error_set(err, engine_failure_code(event->status), "%s", event->message)
            : ERROR_NONE;
    ls_request_release(request);
    return code;
}

/* Erasing */

/* A reply that came back changed, or a tool loop that lost its reasoning, has no user's message. */
static bool is_another_chat(const void *tok, const ledger_entry *entries, size_t n_entries,
                            size_t n_shared) {
    return turns_has_users_from(tok, entries, n_entries, n_shared);
}

static error_code erase(slot_command *c, error_info *err) {
    scheduler *s = c->s;
    const ledger *last = c->slots[c->slot].last;
    if (last == NULL) {
        return ERROR_NONE;
    }
    const ledger **others = mem_alloc(s->slots.n_slots, sizeof *others);
    if (others == NULL) {
        return error_memory(err);
    }
    size_t n_others = 0;
    for (size_t i = 0; i < s->slots.n_slots; i++) {
        others[n_others] = c->slots[i].last;
        n_others += i != c->slot && c->slots[i].last != NULL;
    }
    c->result.n_tokens = absorbed_count(s, &c->slots[c->slot]);
    const size_t n_opening = turns_count_opening(c->tok, ledger_entries(last), ledger_count(last));
    prefix_tree_erase(s->tree, last, (prefix_versions){n_opening, is_another_chat, c->tok}, others,
                      n_others);
    mem_free(others);
    precompute_drop_scope(s, c->scope);
    image_rows_forget(s->images, c->scope);
    draft_control_forget(s->drafting, c->scope);
    slot_table_set(&s->slots, &c->slots[c->slot], NULL);
    return ERROR_NONE;
}

/* The public functions */

static error_code run_in_scope(slot_command *c, error_info *err) {
    slot_table *all = &c->s->slots;
    if (c->slot >= all->n_slots) {
        return error_set(err, ERROR_INPUT, "there is no slot %zu: they are 0 to %zu", c->slot,
                         all->n_slots - 1);
    }
    TRY(slot_table_open(all, c->scope, &c->slots, err));
    return c->run(c, err);
}

static void run_command(scheduler *s, void *context) {
    slot_command *c = context;
    c->s = s;
    precompute_yield(s);
    c->code = run_in_scope(c, &c->err);
    end_sequence(c);
}

static ls_status perform(ls_engine *engine, slot_command *c, ls_slot_result *result,
                         ls_error *error) {
    c->code = c->path != NULL ? engine_model_key(engine, &c->model, &c->err) : ERROR_NONE;
    if (c->code == ERROR_NONE) {
        c->tok = engine_parts_of(engine)->tok;
        engine_run(engine, run_command, c);
    }
    if (c->code == ERROR_NONE && c->lacks_state) {
        c->code = recompute(engine, c, &c->err);
    }
    tier_slot_close(&c->file);
    if (c->code == ERROR_NONE) {
        *result = c->result;
    }
    return engine_status(c->code, &c->err, error);
}

ls_status ls_scope_slot_save(ls_engine *engine, uint64_t scope, size_t slot, const char *path,
                             ls_slot_result *result, ls_error *error) {
    return perform(engine, &(slot_command){.run = save, .scope = scope, .slot = slot, .path = path},
                   result, error);
}

ls_status ls_scope_slot_restore(ls_engine *engine, uint64_t scope, size_t slot, const char *path,
                                ls_slot_result *result, ls_error *error) {
    return perform(engine,
                   &(slot_command){.run = restore, .scope = scope, .slot = slot, .path = path},
                   result, error);
}

ls_status ls_scope_slot_erase(ls_engine *engine, uint64_t scope, size_t slot,
                              ls_slot_result *result, ls_error *error) {
    return perform(engine, &(slot_command){.run = erase, .scope = scope, .slot = slot}, result,
                   error);
}

void ls_slots_describe(ls_engine *engine, ls_slot_info *slots) {
    ls_scope_slots_describe(engine, 0, slots);
}

ls_status ls_slot_save(ls_engine *engine, size_t slot, const char *path, ls_slot_result *result,
                       ls_error *error) {
    return ls_scope_slot_save(engine, 0, slot, path, result, error);
}

ls_status ls_slot_restore(ls_engine *engine, size_t slot, const char *path, ls_slot_result *result,
                          ls_error *error) {
    return ls_scope_slot_restore(engine, 0, slot, path, result, error);
}

ls_status ls_slot_erase(ls_engine *engine, size_t slot, ls_slot_result *result, ls_error *error) {
    return ls_scope_slot_erase(engine, 0, slot, result, error);
}
