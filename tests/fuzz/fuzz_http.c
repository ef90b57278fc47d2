/* fuzz_http.c: the bytes of a connection. Its requests read the same however they are cut. */
#include "base/random.h"
#include "fuzz/fuzz.h"
#include "http/message.h"

/* Returns the bytes that were taken. Without a seed, all are offered at once. */
static size_t read_request(http_message *m, str bytes, uint64_t *seed) {
    size_t n_taken = 0;
    while (n_taken < bytes.len && !m->is_whole &&
           m->request.flaw.status + m->body_flaw.status == 0) {
        const size_t end = seed != NULL ? n_taken + 1 + random_next(seed) % 6 : bytes.len;
        const str piece = str_slice(bytes, n_taken, size_min(end, bytes.len));
        n_taken +=
            m->has_head ? http_message_read_body(m, piece) : http_message_read_head(m, piece);
    }
    if (!m->has_head) { /* as at a timeout */
        http_flaw_set(&m->request.flaw, 408, "too slow");
        http_message_end_head(m);
    }
    return n_taken;
}

static void compare(const http_message *once, const http_message *cut) {
    ASSERT(once->request.flaw.status == cut->request.flaw.status);
    ASSERT(once->body_flaw.status == cut->body_flaw.status);
    ASSERT(once->is_whole == cut->is_whole && once->keeps_alive == cut->keeps_alive);
    if (once->request.flaw.status != 0) {
        return; /* the rest is only as much as had come */
    }
    ASSERT(strcmp(once->request.method, cut->request.method) == 0);
    ASSERT(strcmp(once->request.path, cut->request.path) == 0);
    ASSERT(strcmp(once->request.query, cut->request.query) == 0);
    ASSERT(str_equal(http_header(&once->request, "host"), http_header(&cut->request, "host")));
    ASSERT(str_equal(strbuf_str(&once->body), strbuf_str(&cut->body)));
}

bool fuzz_http(__attribute__((unused)) arena *mem, str input) {
    uint64_t seed = input.len;
    bool is_whole = false;
    do {
        http_message once = {0};
        http_message cut = {0};
        const size_t n_once = read_request(&once, input, NULL);
        const size_t n_cut = read_request(&cut, input, &seed);
        compare(&once, &cut);
        is_whole = once.is_whole;
        ASSERT(!is_whole || n_once == n_cut);
        input = str_slice(input, n_once, input.len);
        http_message_free(&once);
        http_message_free(&cut);
    } while (is_whole && input.len > 0);
    return is_whole;
}
