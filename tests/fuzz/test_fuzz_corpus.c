/* test_fuzz_corpus.c: replays the corpus without libFuzzer. A file named found-* once broke its
 * target, and one named bad-* is refused. Any other must be accepted, or it would lead nowhere. */
#include "support/unit.h"

#include "fuzz/fuzz.h"

static void replay(void **state) {
    const fuzz_target *target = *state;
    fuzz_prepare(target, TESTS_FOLDER);
    arena *mem = arena_create();
    error_info err;
    const char *folder = arena_printf(mem, "fuzz/corpus/%s", target->name);
    const char **names = NULL;
    size_t n_names = 0;
    assert_ok(
        os_list_folder(mem, arena_printf(mem, TESTS_FOLDER "/%s", folder), &names, &n_names, &err));
    assert_true(n_names > 0);
    for (size_t i = 0; i < n_names; i++) {
        const str name = str_from(names[i]);
        const str input = fuzz_read_test_file(mem, arena_printf(mem, "%s/%s", folder, names[i]));
        fuzz_err = (error_info){0};
        if (fuzz_run(target, input) == str_starts_with(name, STR("bad-")) &&
            !str_starts_with(name, STR("found-"))) {
            print_error("%s/%s: %s\n", folder, names[i], fuzz_err.message);
            fail();
        }
    }
    arena_destroy(mem);
}

int main(void) {
    struct CMUnitTest tests[FUZZ_N_TARGETS];
    for (size_t i = 0; i < FUZZ_N_TARGETS; i++) {
        tests[i] = (struct CMUnitTest){FUZZ_TARGETS[i].name, replay,
                                       .initial_state = (void *)&FUZZ_TARGETS[i]};
    }
    return cmocka_run_group_tests(tests, NULL, NULL);
}
