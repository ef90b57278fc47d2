/* The names of drafters, in each program's spelling. */
#include "draft/control/choice.h"
#include "draft/fake_drafter.h"
#include "support/unit.h"

static drafter_choice read_names(const char *names) {
    drafter_choice choice;
    error_info err;
    assert_ok(drafter_choice_read(names, &choice, &err));
    return choice;
}

TEST(test_each_name_asks_for_its_drafters) {
    static const struct {
        const char *names;
        const char *matching; /* or NULL */
        bool wants_learned, is_named;
        draft_model_kind kind;
    } CASES[] = {
        {NULL, .matching = NULL},
        {"none", .matching = NULL},
        {"auto", "suffix", .wants_learned = true},
        {"ngram-simple", .matching = "ngram-simple"},
        {"auto,ngram-simple", "ngram-simple", .wants_learned = true},
        {"none,ngram-mod, copyspec ,recycle,ngram-map-k4v", .matching = "suffix"},
        {"draft-simple", NULL, true, true, DRAFT_MODEL_STANDALONE},
        {"dflash", NULL, true, true, DRAFT_MODEL_DFLASH},
        {"draft-dflash2", NULL, true, true, DRAFT_MODEL_DFLASH},
        {"ngram-cache,draft-eagle3", "suffix", true, true, DRAFT_MODEL_EAGLE3},
        {"mtp:n_max=3,p_min=0.0", NULL, true, true, DRAFT_MODEL_MTP},
    };
    for (size_t i = 0; i < COUNT_OF(CASES); i++) {
        const drafter_choice choice = read_names(CASES[i].names);
        assert_int_equal(choice.wants_learned, CASES[i].wants_learned);
        assert_int_equal(choice.learned_name != NULL, CASES[i].is_named);
        assert_int_equal(choice.kind, CASES[i].kind);
        drafter_list list;
        error_info err;
        assert_ok(drafter_list_create(&choice, NULL, &list, &err));
        assert_int_equal(list.count, CASES[i].matching != NULL);
        if (CASES[i].matching != NULL) {
            assert_string_equal(list.items[0]->name, CASES[i].matching);
        }
        drafter_list_destroy(&list);
    }
}

TEST(test_settings_go_to_the_drafter_before_them) {
    const drafter_choice choice = read_names(
        "dflash:n_max=4,cross_ctx=512,p_min=0.5,ngram-mod:n_max=999,n_min=2,ngram_size_n=8");
    assert_int_equal(choice.learned.context_tokens, 512);
    drafter_list list;
    error_info err;
    assert_ok(drafter_list_create(&choice, &fake_drafter_create()->base, &list, &err));
    const drafter *matching = list.items[0];
    const drafter *learned = list.items[1];
    assert_true(matching->max_tokens == DRAFT_MAX_TOKENS && matching->min_tokens == 2);
    assert_true(learned->max_tokens == 4 && learned->min_tokens == 0);
    assert_true(matching->min_confidence == 0 && learned->min_confidence == 0.5f);
    drafter_list_destroy(&list);
}

TEST(test_a_bad_list_is_refused_with_the_reason) {
    static const char *const CASES[][2] = {
        {"", "unknown drafter \"\""},
        {"suffix,draft-dflash3", "\"draft-dflash3\"; the choices are auto, none, suffix"},
        {"draft-lilicorr", "LiliCorr drafters are not supported"},
        {"n_max=3", "must follow the name"},
        {"auto:n_max=3", "must follow the name of one drafter"},
        {"mtp:depth=3", "unknown drafter setting \"depth\""},
        {"mtp:n_max=", "n_max is \"\""},
        {"mtp:n_max=-1", "from 0 to"},
        {"mtp:n_min=3x", "\"3x\""},
        {"mtp:p_min=nan", "from 0 to 1"},
    };
    for (size_t i = 0; i < COUNT_OF(CASES); i++) {
        drafter_choice choice;
        error_info err;
        assert_fails(drafter_choice_read(CASES[i][0], &choice, &err), ERROR_INPUT, CASES[i][1]);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_each_name_asks_for_its_drafters),
        cmocka_unit_test(test_settings_go_to_the_drafter_before_them),
        cmocka_unit_test(test_a_bad_list_is_refused_with_the_reason),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
