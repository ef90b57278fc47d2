/* test_memory_plan.c: the memory plan, on a model whose sizes are round numbers. */
#include "support/unit.h"

#include "engine/memory_plan.h"

#define MIB ((size_t)1 << 20)

static error_info err;

/* 1024 tokens take 16 MiB. Of the weights, 100 MiB cannot be mapped. */
enum {
    WEIGHTS_MIB = 4000,
    FIXED_MIB = 100,
    SCRATCH_MIB = 36,
    CHECKPOINT_MIB = 50,
    N_TRAINED = 65536
};

static error_code measure(const void *model, const exec_limits *limits, exec_memory *out,
                          __attribute__((unused)) error_info *unused) {
    const bool is_limited = limits->resident_bytes > 0 && !limits->no_mapping;
    const size_t resident_bytes =
        size_min(is_limited ? size_max(limits->resident_bytes, FIXED_MIB * MIB) : SIZE_MAX,
                 WEIGHTS_MIB * MIB);
    *out = (exec_memory){.weights_bytes = resident_bytes,
                         .mapped_bytes = WEIGHTS_MIB * MIB - resident_bytes,
                         .scratch_bytes = SCRATCH_MIB * MIB,
                         .state_bytes = limits->context_tokens * (MIB / 64),
                         .one_checkpoint_bytes = model != NULL ? CHECKPOINT_MIB * MIB : 0};
    return ERROR_NONE;
}

static memory_request request_with(size_t free_mib) {
    return (memory_request){
        .measure = measure,
        .model = "recurrent",
        .limits = {.context_tokens = N_TRAINED, .max_step_rows = 512, .max_step_logits = 64},
        .may_shorten = true,
        .n_checkpoints = 32,
        .checkpoint_bytes = MEMORY_UNLIMITED,
        .ram_tier_bytes = 8192 * MIB,
        .fit = true,
        .free_bytes = free_mib * MIB,
        .margin_bytes = 1000 * MIB,
    };
}

static memory_plan expect(memory_request request, size_t weights_mib, size_t context_tokens,
                          size_t n_checkpoints, size_t ram_tier_mib) {
    memory_plan plan;
    assert_ok(memory_plan_make(&request, &plan, &err));
    assert_int_equal(plan.sizes.weights_bytes / MIB, weights_mib);
    assert_int_equal(plan.limits.context_tokens, context_tokens);
    assert_int_equal(plan.limits.checkpoint_bytes, n_checkpoints * CHECKPOINT_MIB * MIB);
    assert_int_equal(plan.ram_tier_bytes / MIB, ram_tier_mib);
    return plan;
}

TEST(test_the_tier_gives_way_first_and_then_checkpoints_and_the_context_together) {
    expect(request_with(64000), 4000, N_TRAINED, 32, 8192);
    expect(request_with(9000), 4000, N_TRAINED, 32, 1340);
    /* The least takes 400 MiB, and the context an eighth of the other 5120. Beside the weights, 580
     * are then left, of which it gets half. */
    expect(request_with(6520), 4000, 4096 + 40960 + 18432, 9, 42);
}

TEST(test_a_long_trained_context_leaves_room_for_checkpoints) {
    memory_request request = request_with(9400);
    request.limits.context_tokens = 262144;
    expect(request, 4000, 176896, 32, 0);
}

TEST(test_more_memory_never_gives_less_context_and_less_maps_little_more) {
    memory_plan last = {.sizes.mapped_bytes = WEIGHTS_MIB * MIB};
    for (size_t free_mib = 1400; free_mib < 12000; free_mib += 10) {
        memory_request request = request_with(free_mib);
        request.limits.context_tokens = 262144;
        memory_plan plan;
        assert_ok(memory_plan_make(&request, &plan, &err));
        assert_true(plan.limits.context_tokens >= last.limits.context_tokens);
        assert_true(last.sizes.mapped_bytes <= plan.sizes.mapped_bytes + MIB * 3 * CHECKPOINT_MIB);
        last = plan;
    }
}

TEST(test_many_checkpoints_leave_the_tier_its_half) {
    memory_request request = request_with(17660); /* 10000 MiB are left after 32 of them */
    request.n_checkpoints = 1024;
    expect(request, 4000, N_TRAINED, 132, 5000);
    request.ram_tier_bytes = 1000 * MIB;
    expect(request, 4000, N_TRAINED, 212, 1000);
    request.ram_tier_bytes = 0;
    expect(request, 4000, N_TRAINED, 232, 0);
}

TEST(test_the_disk_buffer_has_room_to_write_one_checkpoint_and_read_another) {
    memory_request request = request_with(9000);
    request.buffer_bytes = 20 * MIB;
    assert_int_equal(expect(request, 4000, N_TRAINED, 32, 1240).unwritten_bytes, 50 * MIB);
    request.buffer_bytes = 90 * MIB;
    assert_int_equal(expect(request, 4000, N_TRAINED, 32, 1200).unwritten_bytes, 90 * MIB);
}

TEST(test_checkpoints_do_not_depend_on_the_tier) {
    memory_request request = request_with(64000);
    request.ram_tier_bytes = 0;
    expect(request, 4000, N_TRAINED, 32, 0);
    request.checkpoint_bytes = 120 * MIB;
    expect(request, 4000, N_TRAINED, 2, 0);
    request.model = NULL;
    request.ram_tier_bytes = MEMORY_UNLIMITED;
    expect(request, 4000, N_TRAINED, 0, 63000 - 4000 - 36 - 1024);
}

TEST(test_weights_that_do_not_fit_stay_mapped_and_leave_a_page_cache) {
    /* The least takes 400 MiB. Of the other 1600, the context gets an eighth, and checkpoints a
     * sixteenth. */
    const memory_plan plan = expect(request_with(3000), 700, 4096 + 12800, 6, 0);
    assert_int_equal(plan.sizes.mapped_bytes, 3300 * MIB);
}

TEST(test_a_huge_margin_leaves_the_least_that_runs) {
    memory_request request = request_with(64000);
    request.margin_bytes = SIZE_MAX - 1;
    expect(request, FIXED_MIB, 4096, 4, 0);
    request.free_bytes = 260 * MIB;
    expect(request, FIXED_MIB, 4096, 1, 0);
    request.free_bytes = 199 * MIB;
    assert_fails(memory_plan_make(&request, &(memory_plan){0}, &err), ERROR_MEMORY,
                 "needs 200 MiB");
}

TEST(test_the_automatic_margin_shrinks_on_a_small_machine) {
    memory_request request = request_with(800);
    request.margin_bytes = MEMORY_MARGIN_AUTOMATIC;
    memory_plan plan;
    assert_ok(memory_plan_make(&request, &plan, &err));
    assert_int_equal(plan.margin_bytes, 100 * MIB);
    request.free_bytes = 64000 * MIB;
    assert_int_equal(expect(request, 4000, N_TRAINED, 32, 8192).margin_bytes, 1024 * MIB);
}

TEST(test_an_explicit_context_is_kept_by_mapping_or_else_refused) {
    memory_request request = request_with(6160);
    request.may_shorten = false;
    expect(request, 3600, N_TRAINED, 6, 0);
    request.free_bytes = 2159 * MIB;
    assert_fails(memory_plan_make(&request, &(memory_plan){0}, &err), ERROR_MEMORY,
                 "65536 tokens does not fit in memory: it needs 1160 MiB (state 1024, weights 100, "
                 "buffers and drafter 36), and 2159 MiB are free, of which 1000");
}

TEST(test_weights_that_may_not_be_mapped_fit_or_are_refused) {
    memory_request request = request_with(5200);
    request.limits.no_mapping = true;
    expect(request, 4000, 4096, 2, 0);
    request.free_bytes = 5099 * MIB;
    assert_fails(memory_plan_make(&request, &(memory_plan){0}, &err), ERROR_MEMORY, "--no-mmap");
}

TEST(test_without_fit_all_is_as_asked_and_a_large_model_still_runs) {
    memory_request request = request_with(4100);
    request.fit = false;
    expect(request, 4000, N_TRAINED, 32, 8192);
    request.free_bytes = 2036 * MIB;
    expect(request, 1000, N_TRAINED, 32, 8192);
}

TEST(test_a_plan_never_takes_more_than_there_is) {
    uint64_t seed = 1;
    size_t n_planned = 0;
    for (size_t round = 0; round < 20000; round++) {
        memory_request request = request_with(unit_random_below(&seed, 12000));
        request.limits.context_tokens = 1 + unit_random_below(&seed, 200000);
        request.limits.no_mapping = round % 5 == 0;
        request.may_shorten = round % 2 == 0;
        request.n_checkpoints = unit_random_below(&seed, 40);
        request.buffer_bytes = unit_random_below(&seed, 64) * MIB;
        memory_plan plan;
        if (memory_plan_make(&request, &plan, &err) != ERROR_NONE) {
            continue;
        }
        n_planned++;
        const size_t total_bytes = plan.sizes.weights_bytes + plan.sizes.scratch_bytes +
                                   plan.sizes.state_bytes + plan.limits.checkpoint_bytes +
                                   plan.ram_tier_bytes + plan.buffer_bytes;
        const bool is_least =
            plan.limits.context_tokens <= 4096 && plan.sizes.weights_bytes == FIXED_MIB * MIB;
        assert_true(total_bytes + (is_least ? 0 : request.margin_bytes) <= request.free_bytes);
        assert_in_range(plan.limits.context_tokens,
                        request.may_shorten ? 1 : request.limits.context_tokens,
                        request.limits.context_tokens);
        assert_true(plan.n_checkpoints <= request.n_checkpoints);
    }
    assert_true(n_planned > 10000);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(
            test_the_tier_gives_way_first_and_then_checkpoints_and_the_context_together),
        cmocka_unit_test(test_a_long_trained_context_leaves_room_for_checkpoints),
        cmocka_unit_test(test_more_memory_never_gives_less_context_and_less_maps_little_more),
        cmocka_unit_test(test_many_checkpoints_leave_the_tier_its_half),
        cmocka_unit_test(test_the_disk_buffer_has_room_to_write_one_checkpoint_and_read_another),
        cmocka_unit_test(test_checkpoints_do_not_depend_on_the_tier),
        cmocka_unit_test(test_weights_that_do_not_fit_stay_mapped_and_leave_a_page_cache),
        cmocka_unit_test(test_a_huge_margin_leaves_the_least_that_runs),
        cmocka_unit_test(test_the_automatic_margin_shrinks_on_a_small_machine),
        cmocka_unit_test(test_an_explicit_context_is_kept_by_mapping_or_else_refused),
        cmocka_unit_test(test_weights_that_may_not_be_mapped_fit_or_are_refused),
        cmocka_unit_test(test_without_fit_all_is_as_asked_and_a_large_model_still_runs),
        cmocka_unit_test(test_a_plan_never_takes_more_than_there_is),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
