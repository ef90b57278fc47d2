/* test_tiers.c: the RAM and disk tiers on the fake executor, against a naive model and with damage.
 */
#include "support/unit.h"

#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/log.h"
#include "base/mem.h"
#include "cache/tiers/record.h"
#include "engine/fake_executor.h"

enum { MAX_TOKENS = 900, BLOCK = TIER_BLOCK_TOKENS, MAX_OFFERS = 200 };

typedef struct {
    ledger_entry entries[MAX_TOKENS + 1];
} talk;

typedef struct {
    arena *mem;
    char *root;
    fake_executor *fake;
    executor *ex;
    tiers_options options;
    tiers *t;
} bench;

static error_info err;

static void restart(bench *b) {
    tiers_destroy(b->t);
    assert_ok(tiers_create(b->ex, &b->options, &b->t, &err));
}

static bench bench_create(fake_kind kind, size_t ram_bytes, uint64_t disk_bytes) {
    bench b = {.mem = arena_create()};
    b.root =
        arena_printf(b.mem, "%s/lockstep-XXXXXX", os_env("TMPDIR") ? os_env("TMPDIR") : "/tmp");
    assert_non_null(mkdtemp(b.root));
    b.fake = fake_executor_create_as(kind, &(exec_limits){.max_sequences = 2,
                                                          .max_step_rows = MAX_TOKENS,
                                                          .max_step_logits = 2,
                                                          .context_tokens = 2 * MAX_TOKENS,
                                                          .checkpoint_bytes = 1 << 20});
    b.ex = &b.fake->base;
    b.options = (tiers_options){
        .ram_bytes = ram_bytes,
        .folder = disk_bytes > 0 ? arena_printf(b.mem, "%s/cache", b.root) : NULL,
        .disk_bytes = disk_bytes,
        .synchronous = true,
    };
    restart(&b);
    return b;
}

/* The paths in the cache's folder that end in `suffix`. */
static size_t list(const bench *b, const char *suffix, const char ***paths) {
    size_t n_names = 0;
    size_t n_paths = 0;
    if (b->options.folder != NULL) {
        assert_ok(os_list_folder(b->mem, b->options.folder, paths, &n_names, &err));
    }
    for (size_t i = 0; i < n_names; i++) {
        if (str_ends_with(str_from((*paths)[i]), str_from(suffix))) {
            (*paths)[n_paths++] = arena_printf(b->mem, "%s/%s", b->options.folder, (*paths)[i]);
        }
    }
    return n_paths;
}

static uint64_t folder_bytes(const bench *b) {
    const char **paths = NULL;
    uint64_t n_bytes = 0;
    for (size_t i = list(b, ".state", &paths); i > 0; i--) {
        n_bytes += os_path_size_bytes(paths[i - 1]);
    }
    return n_bytes;
}

static void bench_destroy(bench *b) {
    tiers_destroy(b->t);
    const char **paths = NULL;
    for (size_t i = list(b, "", &paths); i > 0; i--) {
        os_remove(paths[i - 1]);
    }
    rmdir(arena_printf(b->mem, "%s/cache", b->root));
    assert_int_equal(rmdir(b->root), 0);
    b->ex->verbs->destroy(b->ex);
    arena_destroy(b->mem);
}

static void rewrite_from(talk *c, size_t begin, uint64_t *seed) {
    for (size_t i = begin; i <= MAX_TOKENS; i++) {
        c->entries[i] = (ledger_entry)unit_random_below(seed, FAKE_NAN_TOKEN);
    }
}

static talk talk_of(uint64_t seed) {
    talk c;
    rewrite_from(&c, 0, &seed);
    return c;
}

/* It leaves `c` after exactly `n_shared` entries. */
static talk branch_of(talk c, size_t n_shared) {
    c.entries[n_shared] = (c.entries[n_shared] + 1) % FAKE_NAN_TOKEN;
    return c;
}

static exec_sequence *computed(bench *b, const talk *c, size_t n_entries) {
    exec_sequence *sequence = NULL;
    assert_ok(b->ex->verbs->sequence_create(b->ex, &sequence, &err));
    assert_true(fake_feed(b->fake, sequence, c->entries, (ledger_range){0, n_entries}));
    return sequence;
}

static long fail_after = -1; /* allocations within the next offer */

/* Offers a range and the checkpoint at its end, until they are taken. */
static void offer(bench *b, const talk *c, size_t begin, size_t end, tier_offer how) {
    const executor_verbs *verbs = b->ex->verbs;
    exec_sequence *sequence = computed(b, c, end);
    exec_span *span = NULL;
    exec_checkpoint *checkpoint = NULL;
    const ledger_range range = {begin, end};
    assert_ok(verbs->span_capture(b->ex, sequence, range, &span, &err));
    if (b->ex->needs_checkpoints) {
        assert_ok(verbs->snapshot(b->ex, sequence, &checkpoint, &err));
    }
    mem_fail_after(fail_after);
    while (!tiers_offer_span(b->t, (ledger_key){c->entries, 0}, span, range, how)) {
        tiers_flush(b->t);
    }
    while (checkpoint != NULL &&
           !tiers_offer_checkpoint(b->t, (ledger_key){c->entries, 0}, end, checkpoint, how)) {
        tiers_flush(b->t);
    }
    mem_fail_after(fail_after = -1);
    if (checkpoint != NULL) {
        verbs->checkpoint_release(b->ex, checkpoint);
    }
    verbs->span_release(b->ex, span);
    verbs->sequence_destroy(b->ex, sequence);
}

/* One conversation, and none of those that branch from it. */
static void erase(tiers *t, ledger_key key, size_t n_entries, size_t n_kept) {
    tiers_select(t, key, n_entries,
                 size_max(size_min(n_kept, n_entries), tiers_count_needed(t, key, n_entries)), NULL,
                 NULL);
    tiers_erase_selected(t);
}

static void assert_cold_logits(bench *b, exec_sequence *sequence, talk c, size_t n_entries) {
    const executor_verbs *verbs = b->ex->verbs;
    float cold[FAKE_VOCAB];
    fake_logits(c.entries, n_entries + 1, cold);
    const exec_item item = {
        sequence, {n_entries, n_entries + 1}, c.entries + n_entries, .n_logits = 1};
    assert_ok(verbs->reserve(b->ex, sequence, n_entries + 1, &err));
    assert_ok(verbs->step(b->ex, &item, 1, NULL, NULL, &err));
    assert_memory_equal(verbs->logits(b->ex, 0, 0), cold, sizeof cold);
    verbs->commit(b->ex, sequence, 0);
}

static error_code load(bench *b, const talk *c, size_t n_held, size_t n_entries) {
    const executor_verbs *verbs = b->ex->verbs;
    exec_sequence *sequence = NULL;
    assert_ok(verbs->sequence_create(b->ex, &sequence, &err));
    ledger_range range = {size_min(n_held, n_entries), n_entries};
    if (range.begin > 0) {
        exec_sequence *source = computed(b, c, range.begin);
        exec_span *span = NULL;
        assert_ok(verbs->span_capture(b->ex, source, (ledger_range){0, range.begin}, &span, &err));
        assert_ok(verbs->attach(b->ex, sequence, span, range.begin, &err));
        verbs->span_release(b->ex, span);
        verbs->sequence_destroy(b->ex, source);
    }
    error_code code = tiers_load_span(b->t, (ledger_key){c->entries, 0}, &range, sequence, &err);
    if (code == ERROR_NONE && b->ex->needs_checkpoints) {
        exec_checkpoint *checkpoint = NULL;
        code =
            tiers_load_checkpoint(b->t, (ledger_key){c->entries, 0}, n_entries, &checkpoint, &err);
        if (code == ERROR_NONE) {
            assert_ok(verbs->restore(b->ex, sequence, checkpoint, &err));
            verbs->checkpoint_release(b->ex, checkpoint);
        }
    }
    if (code == ERROR_NONE) {
        assert_cold_logits(b, sequence, *c, n_entries);
    }
    verbs->sequence_destroy(b->ex, sequence);
    return code;
}

/* How much can really be loaded, with the state of a cold run. */
static size_t resume(bench *b, const talk *c, size_t n_entries, size_t n_held) {
    for (size_t n_failures = 0;; n_failures++) {
        assert_true(n_failures < MAX_OFFERS);
        const size_t n_found = tiers_find(b->t, (ledger_key){c->entries, 0}, n_entries, n_held);
        const error_code code = n_found > 0 ? load(b, c, n_held, n_found) : ERROR_NONE;
        if (code == ERROR_NONE) {
            return n_found;
        }
        assert_int_equal(code, ERROR_NOT_FOUND);
    }
}

static size_t found(bench *b, const talk *c) {
    return tiers_find(b->t, (ledger_key){c->entries, 0}, MAX_TOKENS, 0);
}

static FILE *log_file;
static int real_stderr;

static void capture_log(void) {
    log_set_level(LOG_WARNING);
    log_file = tmpfile();
    real_stderr = dup(STDERR_FILENO);
    assert_true(log_file != NULL && real_stderr >= 0);
    dup2(fileno(log_file), STDERR_FILENO);
}

static size_t count_logged(void) {
    dup2(real_stderr, STDERR_FILENO);
    close(real_stderr);
    assert_int_equal(fseek(log_file, 0, SEEK_SET), 0);
    size_t n_lines = 0;
    for (char line[4096]; fgets(line, sizeof line, log_file) != NULL;) {
        n_lines++;
    }
    fclose(log_file);
    return n_lines;
}

static void overwrite(const char *path, const void *bytes, size_t n_bytes) {
    os_file *file = NULL;
    assert_ok(os_file_open(path, OS_FILE_CREATE, &file, &err));
    assert_ok(os_file_write(file, bytes, n_bytes, &err));
    os_file_close(file);
}

/* The naive model: a list of what was offered. */

typedef struct {
    talk c;
    ledger_range range;
} past_offer;

static size_t naive_find(const bench *b, const past_offer *offers, size_t n_offers, const talk *c,
                         size_t n_entries, size_t n_held) {
    bool has_entry[MAX_TOKENS + 1] = {0};
    bool has_checkpoint[MAX_TOKENS + 1] = {0};
    for (const past_offer *o = offers; o < offers + n_offers; o++) {
        size_t i = 0;
        for (; i < o->range.end && o->c.entries[i] == c->entries[i]; i++) {
            has_entry[i] |= i >= o->range.begin;
        }
        has_checkpoint[i] |= i == o->range.end;
    }
    size_t n = n_held;
    while (n < n_entries && (has_entry[n] || b->ex->entry_bytes == 0)) {
        n++;
    }
    while (b->ex->needs_checkpoints && n > 0 && !has_checkpoint[n]) {
        n--;
    }
    return n;
}

/* Often at or beside the edge of a block. */
static size_t random_count(uint64_t *seed, size_t min, size_t max) {
    const size_t edge = BLOCK * (1 + unit_random_below(seed, 3)) - 1 + unit_random_below(seed, 3);
    return edge >= min && edge <= max && unit_random_below(seed, 3) == 0
               ? edge
               : min + unit_random_below(seed, max - min + 1);
}

/* With room for all, the tiers find what the model does. Otherwise they may find less. */
static void run_random(bench *b, uint64_t seed, bool has_room) {
    static past_offer offers[MAX_OFFERS];
    size_t n_offers = 0;
    size_t n_hits = 0;
    talk talks[] = {talk_of(seed), talk_of(seed), talk_of(seed)};
    for (size_t step = 0; step < MAX_OFFERS; step++) {
        talk *c = &talks[unit_random_below(&seed, COUNT_OF(talks))];
        const size_t end = random_count(&seed, 1, MAX_TOKENS);
        const size_t begin = unit_random_below(&seed, 2) * random_count(&seed, 0, end - 1);
        const size_t action = unit_random_below(&seed, 20);
        if (action < 8) {
            fail_after = has_room || action > 1 ? -1 : (long)unit_random_below(&seed, 8);
            const bool stays = b->options.folder != NULL && unit_random_below(&seed, 2) == 0;
            offer(b, c, begin, end, stays ? TIER_STAYING : TIER_LEAVING);
            offers[n_offers++] = (past_offer){*c, {begin, end}};
        } else if (action < 10) {
            *c = talks[unit_random_below(&seed, COUNT_OF(talks))];
            rewrite_from(c, end, &seed);
        } else if (action == 10 && b->options.folder != NULL) {
            restart(b);
        } else if (action == 11 && !has_room) {
            erase(b->t, (ledger_key){c->entries, 0}, end, begin);
        } else {
            const size_t n_naive = naive_find(b, offers, n_offers, c, end, begin);
            const size_t n_resumed = resume(b, c, end, begin);
            assert_in_range(n_resumed, has_room ? n_naive : 0, n_naive);
            n_hits += n_resumed > (b->ex->needs_checkpoints ? 0 : begin);
        }
        assert_true(tiers_measure(b->t).ram_bytes <= b->options.ram_bytes);
        if (b->options.synchronous) {
            assert_true(folder_bytes(b) <= b->options.disk_bytes);
            assert_int_equal(folder_bytes(b), tiers_measure(b->t).disk_bytes);
        }
    }
    assert_true(n_hits > 0);
    tiers_flush(b->t);
    assert_true(folder_bytes(b) <= b->options.disk_bytes);
    assert_int_equal(tiers_measure(b->t).buffered_bytes, 0);
}

TEST(test_tiers_agree_with_a_naive_model_under_random_use) {
    static const struct {
        size_t ram_bytes, disk_bytes;
        bool has_room;
    } SIZES[] = {{SIZE_MAX, 0, true}, {0, SIZE_MAX, true}, {SIZE_MAX, SIZE_MAX, true},
                 {12000, 0, false},   {0, 12000, false},   {6000, 20000, false}};
    log_set_level(LOG_ERROR);
    for (uint64_t seed = 0; seed < 2 * FAKE_KIND_COUNT * COUNT_OF(SIZES); seed++) {
        const size_t row = seed / FAKE_KIND_COUNT % COUNT_OF(SIZES);
        bench b = bench_create(seed % FAKE_KIND_COUNT, SIZES[row].ram_bytes, SIZES[row].disk_bytes);
        b.options.synchronous = seed < FAKE_KIND_COUNT * COUNT_OF(SIZES);
        b.options.buffer_bytes = 5000;
        restart(&b);
        run_random(&b, seed + 1, SIZES[row].has_room);
        bench_destroy(&b);
    }
}

TEST(test_tiers_store_each_turn_once) {
    bench b = bench_create(FAKE_DENSE, SIZE_MAX, SIZE_MAX);
    const talk c = talk_of(1);
    offer(&b, &c, 0, 300, TIER_STAYING);
    const uint64_t first_bytes = folder_bytes(&b);
    assert_int_equal(tiers_measure(b.t).ram_bytes, 0);
    restart(&b);
    offer(&b, &c, 0, 310, TIER_STAYING);
    offer(&b, &c, 0, 305, TIER_LEAVING);
    assert_int_equal(folder_bytes(&b) - first_bytes,
                     TIER_HEADER_BYTES + (310 - BLOCK) * 4 + 10 * b.ex->entry_bytes);
    bench_destroy(&b);
}

TEST(test_tiers_give_up_the_oldest_tail_first) {
    for (int on_disk = 0; on_disk < 2; on_disk++) {
        bench b = bench_create(FAKE_DENSE, on_disk ? 0 : SIZE_MAX, on_disk ? SIZE_MAX : 0);
        const talk c[] = {talk_of(1), talk_of(2), talk_of(3), talk_of(4)};
        offer(&b, &c[0], 0, BLOCK, TIER_LEAVING);
        const tiers_usage block = tiers_measure(b.t);
        b.options.ram_bytes = block.ram_bytes * 11 / 2;
        b.options.disk_bytes = block.disk_bytes * 11 / 2;
        restart(&b);
        offer(&b, &c[0], 0, 2 * BLOCK, TIER_LEAVING);
        offer(&b, &c[1], 0, 3 * BLOCK, TIER_LEAVING);
        assert_int_equal(resume(&b, &c[0], MAX_TOKENS, 0), 2 * BLOCK);
        if (on_disk) {
            restart(&b);
        }
        offer(&b, &c[2], 0, 2 * BLOCK, TIER_LEAVING);
        assert_int_equal(found(&b, &c[0]), 2 * BLOCK);
        assert_int_equal(found(&b, &c[1]), BLOCK);
        assert_int_equal(found(&b, &c[2]), 2 * BLOCK);

        /* What cannot fit whole keeps its head. */
        b.options.ram_bytes = block.ram_bytes * 2;
        b.options.disk_bytes = block.disk_bytes * 2;
        restart(&b);
        offer(&b, &c[3], 0, MAX_TOKENS, TIER_LEAVING);
        assert_int_equal(resume(&b, &c[3], MAX_TOKENS, 0), 2 * BLOCK);
        bench_destroy(&b);
    }
}

TEST(test_tiers_keep_what_the_disk_fails_to_take_and_never_wait) {
    bench b = bench_create(FAKE_DENSE, 0, SIZE_MAX);
    b.options.synchronous = false;
    b.options.buffer_bytes = 2 * BLOCK * (b.ex->entry_bytes + 6);
    restart(&b);
    /* With a folder in the lock's place, every write fails. */
    const char *lock = arena_printf(b.mem, "%s/lockstep.lock", b.options.folder);
    os_remove(lock);
    assert_ok(os_make_folders(lock, &err));
    const talk c = talk_of(1);
    const ledger_range all = {0, MAX_TOKENS};
    exec_sequence *sequence = computed(&b, &c, MAX_TOKENS);
    exec_span *span = NULL;
    assert_ok(b.ex->verbs->span_capture(b.ex, sequence, all, &span, &err));
    assert_false(tiers_offer_span(b.t, (ledger_key){c.entries, 0}, span, all, TIER_STAYING));
    b.ex->verbs->span_release(b.ex, span);
    b.ex->verbs->sequence_destroy(b.ex, sequence);
    assert_in_range(tiers_measure(b.t).buffered_bytes, 1, b.options.buffer_bytes);
    assert_int_equal(resume(&b, &c, MAX_TOKENS, 0), 2 * BLOCK);
    assert_int_equal(folder_bytes(&b), 0);
    assert_int_equal(rmdir(lock), 0);
    restart(&b);
    assert_int_equal(resume(&b, &c, MAX_TOKENS, 0), 2 * BLOCK);
    bench_destroy(&b);
}

TEST(test_tiers_take_a_conversation_after_one_that_passed_the_cap) {
    bench b = bench_create(FAKE_DENSE, 0, SIZE_MAX);
    const talk c[] = {talk_of(1), talk_of(2)};
    offer(&b, &c[0], 0, 2 * BLOCK, TIER_STAYING);
    b.options.disk_bytes = folder_bytes(&b) - 1;
    b.options.synchronous = false;
    restart(&b);
    offer(&b, &c[0], 0, MAX_TOKENS, TIER_STAYING);
    tiers_flush(b.t);
    offer(&b, &c[1], 0, BLOCK + 10, TIER_STAYING);
    restart(&b);
    assert_int_equal(resume(&b, &c[1], MAX_TOKENS, 0), BLOCK + 10);
    bench_destroy(&b);
}

TEST(test_tiers_ignore_any_damage_with_one_line) {
    bench b = bench_create(FAKE_RECURRENT, 0, SIZE_MAX);
    const talk c = talk_of(1);
    offer(&b, &c, 0, 10, TIER_STAYING);
    offer(&b, &c, 10, 20, TIER_STAYING);
    static const char *const VICTIMS[] = {"-10.state", "-20.state"};
    for (size_t v = 0; v < COUNT_OF(VICTIMS); v++) {
        const char **paths = NULL;
        str sound;
        const size_t n_paths = list(&b, VICTIMS[v], &paths);
        /* At 10 there are a segment and a checkpoint, and the segment is the larger. */
        const char *path =
            paths[n_paths == 2 && os_path_size_bytes(paths[1]) > os_path_size_bytes(paths[0])];
        assert_ok(os_read_whole(b.mem, path, &sound, &err));
        for (size_t i = 0; i < 2 * sound.len; i++) {
            char *bytes = arena_copy(b.mem, sound.ptr, sound.len);
            bytes[i / 2] ^= (char)(1 << i / 2 % 8);
            overwrite(path, bytes, i % 2 == 0 ? sound.len : i / 2);
            capture_log();
            if (i % 3 != 0) {
                restart(&b);
            }
            const size_t n_resumed = resume(&b, &c, MAX_TOKENS, 0);
            restart(&b);
            assert_int_equal(count_logged(), 1);
            assert_int_equal(n_resumed, 10);
            offer(&b, &c, 0, 20, TIER_STAYING);
        }
    }
    bench_destroy(&b);
}

TEST(test_tiers_keep_foreign_files_and_clean_their_own) {
    bench b = bench_create(FAKE_DENSE, 0, 1000);
    const char *foreign = arena_printf(b.mem, "%s/notes.txt", b.options.folder);
    const char *partial = arena_printf(b.mem, "%s/lockstep.partial", b.options.folder);
    overwrite(foreign, "mine", 4);
    overwrite(partial, "LOCKS", 5);
    capture_log();
    restart(&b);
    assert_int_equal(os_path_kind_of(partial), OS_PATH_MISSING);
    for (uint64_t seed = 1; seed < 20; seed++) {
        const talk c = talk_of(seed);
        offer(&b, &c, 0, 10, TIER_STAYING);
    }
    assert_int_equal(count_logged(), 1);
    assert_int_equal(os_path_size_bytes(foreign), 4);
    const char **paths = NULL;
    struct stat status = {0};
    assert_true(list(&b, ".state", &paths) > 0 && stat(paths[0], &status) == 0);
    assert_int_equal(status.st_mode & 0777, 0600);
    assert_int_equal(stat(b.options.folder, &status), 0);
    assert_int_equal(status.st_mode & 0777, 0700);
    bench_destroy(&b);
}

TEST(test_tiers_of_other_models_and_formats_share_only_the_cap) {
    bench b = bench_create(FAKE_DENSE, 0, 20000);
    const talk c = talk_of(1);
    offer(&b, &c, 0, 100, TIER_STAYING);
    capture_log();
    const char *format = b.ex->state_format;
    b.ex->state_format = "fake, but newer";
    restart(&b);
    const size_t n_found = found(&b, &c);
    b.ex->state_format = format;
    restart(&b);
    bench other = b;
    other.t = NULL;
    other.options.model.bytes[0] = 1;
    other.options.synchronous = false;
    restart(&other);
    assert_int_equal(count_logged(), 0);
    assert_int_equal(n_found + found(&other, &c), 0);
    assert_int_equal(found(&b, &c), 100);

    capture_log();
    for (uint64_t seed = 2; seed < 60; seed++) {
        const talk next = talk_of(seed);
        offer(seed % 2 == 0 ? &b : &other, &next, 0, 300, TIER_STAYING);
    }
    tiers_destroy(other.t);
    assert_int_equal(resume(&b, &c, MAX_TOKENS, 0), 0);
    assert_int_equal(count_logged(), 0);
    assert_in_range(folder_bytes(&b), 10000, 20000);
    bench_destroy(&b);
}

TEST(test_tiers_lose_only_cache_when_writes_fail) {
    bench b = bench_create(FAKE_DENSE, 0, SIZE_MAX);
    const talk c = talk_of(1);
    offer(&b, &c, 0, 20, TIER_STAYING);
    struct rlimit limit;
    assert_int_equal(getrlimit(RLIMIT_FSIZE, &limit), 0);
    signal(SIGXFSZ, SIG_IGN);
    capture_log();
    setrlimit(RLIMIT_FSIZE, &(struct rlimit){1000, limit.rlim_max});
    offer(&b, &c, 0, MAX_TOKENS, TIER_STAYING);
    offer(&b, &c, 0, MAX_TOKENS, TIER_STAYING);
    setrlimit(RLIMIT_FSIZE, &limit);
    assert_int_equal(count_logged(), 1);
    const char **paths = NULL;
    assert_int_equal(list(&b, "", &paths), 2);
    assert_int_equal(resume(&b, &c, MAX_TOKENS, 0), 20);
    offer(&b, &c, 0, MAX_TOKENS, TIER_STAYING);
    assert_int_equal(resume(&b, &c, MAX_TOKENS, 0), MAX_TOKENS);
    bench_destroy(&b);
}

TEST(test_tiers_erase_all_that_no_other_conversation_needs) {
    static const size_t FORKS[] = {3, BLOCK - 1, BLOCK, BLOCK + 1};
    for (size_t i = 0; i < COUNT_OF(FORKS); i++) {
        bench b = bench_create(FAKE_DENSE, SIZE_MAX, SIZE_MAX);
        const talk erased = talk_of(1);
        const talk kept = branch_of(erased, FORKS[i]);
        offer(&b, &erased, 0, 600, TIER_LEAVING);
        offer(&b, &kept, 0, 700, TIER_LEAVING);
        erase(b.t, (ledger_key){erased.entries, 0}, 600, 0);
        for (int n_starts = 0; n_starts < 2; n_starts++, restart(&b)) {
            assert_int_equal(resume(&b, &erased, MAX_TOKENS, 0), FORKS[i]);
            assert_int_equal(resume(&b, &kept, MAX_TOKENS, 0), 700);
        }
        erase(b.t, (ledger_key){kept.entries, 0}, 700, 400);
        assert_int_equal(resume(&b, &kept, MAX_TOKENS, 0), 400);
        erase(b.t, (ledger_key){kept.entries, 0}, 700, 0);
        assert_int_equal(folder_bytes(&b), 0);
        bench_destroy(&b);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_tiers_agree_with_a_naive_model_under_random_use),
        cmocka_unit_test(test_tiers_store_each_turn_once),
        cmocka_unit_test(test_tiers_give_up_the_oldest_tail_first),
        cmocka_unit_test(test_tiers_keep_what_the_disk_fails_to_take_and_never_wait),
        cmocka_unit_test(test_tiers_take_a_conversation_after_one_that_passed_the_cap),
        cmocka_unit_test(test_tiers_ignore_any_damage_with_one_line),
        cmocka_unit_test(test_tiers_keep_foreign_files_and_clean_their_own),
        cmocka_unit_test(test_tiers_of_other_models_and_formats_share_only_the_cap),
        cmocka_unit_test(test_tiers_lose_only_cache_when_writes_fail),
        cmocka_unit_test(test_tiers_erase_all_that_no_other_conversation_needs),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
