/* test_saved_format.c: files of every format version open. Those in golden/ were written from
 * the documentation, not by the product, and must never be written again. */
#include "support/unit.h"

#include <stdlib.h>
#include <unistd.h>

#include "cache/tiers/slot.h"

enum { N_TOKENS = 260 };

static const tier_key MODEL = {{1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16}};
static const char CHECKPOINT[] = "recurrent";

static error_info err;
static ledger_entry tokens[N_TOKENS];

static size_t checkpoint_bytes(const executor *ex, size_t n_tokens) {
    (void)ex;
    (void)n_tokens;
    return sizeof CHECKPOINT - 1;
}

static const executor_verbs VERBS = {.checkpoint_export_bytes = checkpoint_bytes};
static executor golden = {.verbs = &VERBS,
                          .limits.context_tokens = N_TOKENS,
                          .needs_checkpoints = true,
                          .entry_bytes = 1,
                          .state_format = "golden"};

static error_code check_state(void *context, ledger_range range, const void *bytes,
                              __attribute__((unused)) error_info *unused) {
    ++*(size_t *)context;
    if (range.begin == range.end) {
        assert_int_equal(range.end, N_TOKENS);
        assert_memory_equal(bytes, CHECKPOINT, sizeof CHECKPOINT - 1);
    }
    for (size_t i = range.begin; i < range.end; i++) {
        assert_int_equal(((const uint8_t *)bytes)[i - range.begin], i % 251);
    }
    return ERROR_NONE;
}

TEST(test_a_slot_of_version_2_opens) {
    tier_slot slot;
    tier_header header;
    size_t n_records = 0;
    assert_ok(tier_slot_open(&slot, &golden, MODEL, GOLDEN_FOLDER "/slot-v2.bin", &err));
    assert_false(slot.is_outdated);
    for (;;) {
        assert_ok(tier_slot_read(&slot, &header, &err));
        if (header.kind == TIER_END) {
            break;
        }
        check_state(&n_records, header.range, slot.payload.ptr, &err);
    }
    assert_int_equal(n_records, 3);
    tier_slot_close(&slot);
}

TEST(test_its_tokens_are_read_under_any_numerics) {
    executor later = golden;
    later.state_format = "later";
    later.entry_bytes = 2;
    tier_slot slot;
    assert_ok(tier_slot_open(&slot, &later, MODEL, GOLDEN_FOLDER "/slot-v2.bin", &err));
    assert_true(slot.is_outdated);
    assert_int_equal(slot.n_entries, N_TOKENS);
    assert_memory_equal(slot.entries, tokens, sizeof tokens);
    tier_slot_close(&slot);
}

TEST(test_a_slot_of_version_1_gives_only_its_tokens_whatever_its_key) {
    const tier_key keys[] = {MODEL, {{7}}};
    for (size_t i = 0; i < COUNT_OF(keys); i++) {
        tier_slot slot;
        assert_ok(tier_slot_open(&slot, &golden, keys[i], GOLDEN_FOLDER "/slot-v1.bin", &err));
        assert_true(slot.is_outdated);
        assert_int_equal(slot.n_entries, N_TOKENS);
        assert_memory_equal(slot.entries, tokens, sizeof tokens);
        tier_slot_close(&slot);
    }
}

TEST(test_a_folder_gives_version_2_and_removes_version_1) {
    arena *mem = arena_create();
    char folder[] = "/tmp/lockstep-XXXXXX";
    assert_non_null(mkdtemp(folder));
    const char **names = NULL;
    size_t n_names = 0;
    assert_ok(os_list_folder(mem, GOLDEN_FOLDER, &names, &n_names, &err));
    for (size_t i = 0; i < n_names; i++) {
        str bytes;
        os_file *copy = NULL;
        assert_ok(
            os_read_whole(mem, arena_printf(mem, GOLDEN_FOLDER "/%s", names[i]), &bytes, &err));
        assert_ok(os_file_open(arena_printf(mem, "%s/%s", folder, names[i]), OS_FILE_CREATE, &copy,
                               &err));
        assert_ok(os_file_write(copy, bytes.ptr, bytes.len, &err));
        os_file_close(copy);
    }
    const tiers_options options = {.model = MODEL, .folder = folder, .disk_bytes = UINT64_MAX};
    tiers *t = NULL;
    size_t n_records = 0;
    ledger_range tail = {TIER_BLOCK_TOKENS, N_TOKENS};
    assert_ok(tiers_create(&golden, &options, &t, &err));
    assert_int_equal(tiers_find(t, (ledger_key){tokens, 0}, N_TOKENS, tail.begin), N_TOKENS);
    assert_ok(tiers_read_span(t, (ledger_key){tokens, 0}, &tail, check_state, &n_records, &err));
    assert_ok(
        tiers_read_checkpoint(t, (ledger_key){tokens, 0}, N_TOKENS, check_state, &n_records, &err));
    assert_int_equal(n_records, 2);
    tiers_destroy(t);

    assert_ok(os_list_folder(mem, folder, &names, &n_names, &err));
    assert_int_equal(n_names, 5); /* two of the four records, both slots and the lock */
    for (size_t i = 0; i < n_names; i++) {
        os_remove(arena_printf(mem, "%s/%s", folder, names[i]));
    }
    assert_int_equal(rmdir(folder), 0);
    arena_destroy(mem);
}

int main(void) {
    for (size_t i = 0; i < N_TOKENS; i++) {
        tokens[i] = (ledger_entry)(i * i % 1009);
    }
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_a_slot_of_version_2_opens),
        cmocka_unit_test(test_its_tokens_are_read_under_any_numerics),
        cmocka_unit_test(test_a_slot_of_version_1_gives_only_its_tokens_whatever_its_key),
        cmocka_unit_test(test_a_folder_gives_version_2_and_removes_version_1),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
