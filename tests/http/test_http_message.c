/* test_http_message.c: a request reads the same however its bytes are cut, sound or damaged. */
#include "http/message.h"
#include "support/unit.h"

static const char *const SAMPLES[] = {
    "POST /a?b=c HTTP/1.1\r\nHost: x\r\nContent-Length: 5\r\n\r\nhelloGET",
    "\r\nPOST http://x/a?b=c HTTP/1.0\nHOST:x \nTransfer-Encoding: Chunked\n\n"
    "2;x\r\nhe\r\n3\nllo\n0\r\nA: b\r\n\r\nGET",
};

/* Returns the bytes that were taken. Without a seed, all are offered at once. */
static size_t read_all(http_message *m, str text, uint64_t *seed) {
    size_t n_taken = 0;
    while (n_taken < text.len && !m->is_whole &&
           m->request.flaw.status + m->body_flaw.status == 0) {
        const size_t end = seed != NULL ? n_taken + 1 + unit_random_below(seed, 6) : text.len;
        const str piece = str_slice(text, n_taken, size_min(end, text.len));
        n_taken +=
            m->has_head ? http_message_read_body(m, piece) : http_message_read_head(m, piece);
    }
    return n_taken;
}

TEST(test_a_request_ends_where_the_next_begins) {
    for (size_t i = 0; i < COUNT_OF(SAMPLES); i++) {
        http_message m = {0};
        assert_string_equal(SAMPLES[i] + read_all(&m, str_from(SAMPLES[i]), NULL), "GET");
        assert_true(m.is_whole && m.keeps_alive == (i == 0));
        assert_string_equal(m.request.method, "POST");
        assert_string_equal(m.request.path, "/a");
        assert_string_equal(m.request.query, "b=c");
        assert_true(str_is(http_header(&m.request, "host"), "x"));
        assert_null(http_header(&m.request, "hos").ptr);
        assert_string_equal(m.body.ptr, "hello");
        http_message_free(&m);
    }
}

TEST(test_cuts_change_nothing) {
    static const char BYTES[] = "\r\n :;?09fP"; /* and its NUL */
    uint64_t seed = 1;
    size_t n_whole = 0;
    for (size_t round = 0; round < 20000; round++) {
        strbuf text = {0};
        strbuf_add(&text, str_from(SAMPLES[round % COUNT_OF(SAMPLES)]));
        for (size_t n = unit_random_below(&seed, 4); n > 0; n--) {
            text.ptr[unit_random_below(&seed, text.len)] =
                BYTES[unit_random_below(&seed, sizeof BYTES)];
        }
        http_message once = {0};
        http_message cut = {0};
        const size_t n_once = read_all(&once, strbuf_str(&text), NULL);
        const size_t n_cut = read_all(&cut, strbuf_str(&text), &seed);
        assert_int_equal(once.request.flaw.status, cut.request.flaw.status);
        assert_int_equal(once.body_flaw.status, cut.body_flaw.status);
        assert_int_equal(once.is_whole, cut.is_whole);
        assert_true(str_equal(strbuf_str(&once.body), strbuf_str(&cut.body)));
        assert_true(!once.is_whole || n_once == n_cut);
        n_whole += once.is_whole;
        http_message_free(&once);
        http_message_free(&cut);
        strbuf_free(&text);
    }
    assert_in_range(n_whole, 5000, 15000);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_a_request_ends_where_the_next_begins),
        cmocka_unit_test(test_cuts_change_nothing),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
