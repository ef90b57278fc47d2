/* test_value.c: lists, dicts, and what JSON does beyond test_json_agreement.py. */
#include "support/unit.h"

#include "base/json.h"

static error_info err;
static arena *mem;

static int set_up(__attribute__((unused)) void **state) {
    mem = arena_create();
    return mem == NULL;
}

static int tear_down(__attribute__((unused)) void **state) {
    arena_destroy(mem);
    return 0;
}

static void assert_json(value v, const char *wanted) {
    strbuf out = {0};
    json_write(&out, v);
    assert_string_equal(strbuf_str(&out).ptr, wanted);
    strbuf_free(&out);
}

TEST(test_slices_that_share_storage_grow_apart) {
    value list = {0};
    assert_ok(json_parse(mem, STR("[1,2,3]"), &list, &err));
    const value head = value_list_slice(mem, list, 0, 2);
    const value tail = value_list_slice(mem, list, 1, 3);
    value_push(mem, head, value_int(4));
    value_push(mem, tail, value_int(5));
    value_push(mem, list, value_int(6));
    assert_json(head, "[1,2,4]");
    assert_json(tail, "[2,3,5]");
    assert_json(list, "[1,2,3,6]");
}

TEST(test_equal_numbers_are_one_key_in_dicts_of_any_size) {
    const value dict = value_dict_create(mem);
    value_set(mem, dict, "1", value_null());
    for (int64_t i = 1; i < 100; i++) {
        value_set_key(mem, dict, value_int(i), value_int(-i));
        assert_int_equal(value_find_key(dict, value_float((double)i)), i);
        assert_int_equal(value_find_key(dict, value_bool(true)), 1);
        assert_int_equal(value_find_key(dict, value_text("1")), 0);
        assert_int_equal(value_find_key(dict, value_float(1.5)), SIZE_MAX);
    }
}

TEST(test_reading_the_wrong_thing_gives_undefined) {
    value v = {0};
    assert_ok(json_parse(mem, STR("\xEF\xBB\xBF{\"a\": [1]}"), &v, &err));
    assert_int_equal(value_at(value_get(v, "a"), 0).integer, 1);
    assert_int_equal(value_at(value_get(v, "a"), 1).kind, VALUE_UNDEFINED);
    assert_int_equal(value_get(value_get(v, "a"), "a").kind, VALUE_UNDEFINED);
    assert_int_equal(value_key_at(value_get(v, "b"), 0).kind, VALUE_UNDEFINED);
}

TEST(test_writing_repairs_what_json_cannot_hold) {
    const value dict = value_dict_create(mem);
    value_set(mem, dict, "gone", (value){0});
    value_set(mem, dict, "cut", value_text("a\xE2\x82"));
    value_set_key(mem, dict, value_int(1), value_float(__builtin_nan("")));
    assert_json(dict, "{\"cut\":\"a\xEF\xBF\xBD\",\"1\":null}");
}

TEST(test_errors_give_the_place_and_the_text) {
    value v = {0};
    assert_fails(json_parse(mem, STR("{\n\"é\": nope}"), &v, &err), ERROR_INPUT,
                 "line 2, column 6: expected a value, found 'nope}'");
    assert_fails(json_parse(mem, (str){0}, &v, &err), ERROR_INPUT, "the text ends");
    assert_fails(json_parse_file(mem, __FILE__ ".missing", &v, &err), ERROR_NOT_FOUND, ".missing");
    assert_int_equal(v.kind, VALUE_UNDEFINED);
}

TEST(test_depth_is_limited) {
    char text[2 * (JSON_MAX_DEPTH + 1)];
    memset(text, '[', sizeof text / 2);
    memset(text + sizeof text / 2, ']', sizeof text / 2);
    value v = {0};
    assert_ok(json_parse(mem, (str){text + 1, sizeof text - 2}, &v, &err));
    assert_fails(json_parse(mem, (str){text, sizeof text}, &v, &err), ERROR_LIMIT, "256 levels");
}

TEST(test_running_out_of_memory_anywhere_is_reported) {
    const str text = STR("{\"a\":[1,2,3,\"x\\n\"],\"b\":100000000000000000000,\"c\":{\"d\":[]}}");
    error_code code = ERROR_MEMORY;
    size_t limit_bytes = 0;
    for (; code == ERROR_MEMORY; limit_bytes += 8) {
        arena *small = arena_create();
        arena_set_limit(small, limit_bytes);
        value v = {0};
        code = json_parse(small, text, &v, &err);
        assert_json(v, code == ERROR_MEMORY ? "null" : text.ptr);
        arena_destroy(small);
    }
    assert_true(limit_bytes > 500);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_slices_that_share_storage_grow_apart),
        cmocka_unit_test(test_equal_numbers_are_one_key_in_dicts_of_any_size),
        cmocka_unit_test(test_reading_the_wrong_thing_gives_undefined),
        cmocka_unit_test(test_writing_repairs_what_json_cannot_hold),
        cmocka_unit_test(test_errors_give_the_place_and_the_text),
        cmocka_unit_test(test_depth_is_limited),
        cmocka_unit_test(test_running_out_of_memory_anywhere_is_reported),
    };
    return cmocka_run_group_tests(tests, set_up, tear_down);
}
