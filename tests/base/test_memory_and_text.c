/* test_memory_and_text.c: arenas, the growing buffer and UTF-8. */
#include "support/unit.h"

#include <utf8proc.h>

#include "base/arena.h"
#include "base/mem.h"
#include "base/utf8.h"

TEST(test_arena_blocks_are_zeroed_aligned_and_apart) {
    arena *mem = arena_create();
    uint64_t seed = 1;
    for (size_t i = 0; i < 500; i++) {
        const size_t n_bytes = unit_random_below(&seed, i % 10 == 0 ? 20000 : 100);
        uint8_t *bytes = arena_alloc(mem, n_bytes, 1);
        assert_int_equal((uintptr_t)bytes % _Alignof(max_align_t), 0);
        for (size_t j = 0; j < n_bytes; j++) {
            assert_int_equal(bytes[j]++, 0);
        }
    }
    assert_false(arena_failed(mem));
    arena_destroy(mem);
}

TEST(test_arena_refuses_overflow_and_what_passes_its_limit) {
    arena *mem = arena_create();
    arena_set_limit(mem, 1000);
    assert_non_null(arena_alloc(mem, 600, 1));
    assert_null(arena_alloc(mem, 600, 1));
    assert_null(arena_alloc(mem, SIZE_MAX / 2 + 2, 2));
    assert_true(arena_failed(mem));
    arena_destroy(mem);
}

TEST(test_strbuf_keeps_its_text_after_a_failed_allocation) {
    strbuf buf = {0};
    strbuf_printf(&buf, "%d apples", 3);
    mem_fail_after(0);
    strbuf_printf(&buf, "%500s", "");
    strbuf_add(&buf, STR("!"));
    assert_true(buf.failed);
    assert_string_equal(buf.ptr, "3 apples");
    strbuf_free(&buf);
}

TEST(test_utf8_agrees_with_utf8proc) {
    for (uint32_t wanted = 0; wanted < 0x110000; wanted += wanted == 0xD7FF ? 0x801 : 1) {
        char bytes[UTF8_MAX_BYTES];
        const size_t n_bytes = utf8_encode(wanted, bytes);
        utf8proc_int32_t theirs = 0;
        assert_int_equal(utf8proc_iterate((uint8_t *)bytes, (ptrdiff_t)n_bytes, &theirs), n_bytes);
        assert_int_equal(theirs, wanted);
        assert_int_equal(utf8_incomplete_bytes((str){bytes, n_bytes - 1}), n_bytes - 1);
    }
    uint64_t seed = 1;
    for (size_t i = 0; i < 200000; i++) {
        const uint64_t noise = unit_random(&seed) | 0x80;
        const str bytes = {(const char *)&noise, UTF8_MAX_BYTES};
        utf8proc_int32_t theirs = 0;
        uint32_t ours = 0;
        const bool valid = utf8proc_iterate((const uint8_t *)&noise, UTF8_MAX_BYTES, &theirs) > 0;
        assert_int_equal(utf8_is_valid(str_slice(bytes, 0, utf8_decode(bytes, 0, &ours))), valid);
        assert_int_equal(ours, valid ? theirs : UTF8_REPLACEMENT);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_arena_blocks_are_zeroed_aligned_and_apart),
        cmocka_unit_test(test_arena_refuses_overflow_and_what_passes_its_limit),
        cmocka_unit_test(test_strbuf_keeps_its_text_after_a_failed_allocation),
        cmocka_unit_test(test_utf8_agrees_with_utf8proc),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
