/* What the simulator cannot show: the engine on its own thread. The rig checks every event. */
#include <math.h>

#include "base/log.h"
#include "base/os.h"
#include "engine/rig.h"
#include "support/unit.h"

enum { N_THREADS = 6, N_THREAD_REQUESTS = 40 };

static client *random_client(const rig *r, uint64_t *seed) {
    static const ls_text STOPS[] = {{"tgl", 3}, {"ab", 2}, {"zzzz", 4}};
    static const ls_logit_bias BIASES[] = {{5, 2}, {9, -INFINITY}, {RIG_EOS, -1}};
    const size_t n_prompt = 1 + unit_random_below(seed, r->parts.ex->limits.context_tokens - 1) /
                                    (1 + unit_random_below(seed, 4));
    const size_t limits[] = {0, 1, 2, 30, 60, SIZE_MAX};
    client *c = client_create(r, unit_random_below(seed, 3), n_prompt,
                              limits[unit_random_below(seed, COUNT_OF(limits))]);
    if (unit_random_below(seed, 2)) {
        c->tokens[unit_random_below(seed, n_prompt)] = 3;
    }
    ls_request_options *o = &c->options;
    o->sampling.seed = unit_random(seed) >> 1;
    o->sampling.temperature = (float)unit_random_below(seed, 3) * 0.4f;
    o->sampling.repeat_penalty = unit_random_below(seed, 3) ? 1 : 1.1f;
    o->sampling.repeat_last_n = (int32_t)unit_random_below(seed, 9) - 1;
    o->stops = STOPS;
    o->n_stops = unit_random_below(seed, 2) * COUNT_OF(STOPS);
    o->biases = BIASES;
    o->n_biases = unit_random_below(seed, COUNT_OF(BIASES) + 1);
    o->ignore_eos = unit_random_below(seed, 2);
    o->reuse_cache = unit_random_below(seed, 8);
    o->logprobs = unit_random_below(seed, 2);
    o->n_top_logprobs = unit_random_below(seed, 4);
    o->n_scored = unit_random_below(seed, 5) ? 0 : unit_random_below(seed, 2 * n_prompt);
    return c;
}

typedef struct {
    const rig *rig;
    uint64_t seed;
    size_t n_finished;
} user;

static void count_call(void *context) {
    ++*(size_t *)context;
}

static void use_engine(void *context) {
    user *u = context;
    for (size_t i = 0; i < N_THREAD_REQUESTS; i++) {
        client *c = random_client(u->rig, &u->seed);
        size_t n_calls = 0; /* a sanitizer sees a call that comes after the release */
        c->options.on_ready = count_call;
        c->options.context = &n_calls;
        client_start(c);
        const size_t habit = unit_random_below(&u->seed, 6);
        client_read(c, unit_random_below(&u->seed, 4), 1);
        if (habit == 0) {
            ls_request_cancel(c->request);
        } else if (habit == 1) {
            os_sleep_ms(5);
        }
        const bool has_finished = habit != 2 && client_read(c, SIZE_MAX, -1);
        ASSERT(c->finish != LS_FINISH_ERROR && has_finished == (habit != 2));
        client_destroy(c);
        ASSERT(n_calls > 0 || !has_finished);
        u->n_finished += has_finished;
    }
}

TEST(test_many_threads_share_the_engine) {
    rig *r = rig_create((rig_options){.context_tokens = 700, .drafter = rig_suffix_drafter()});
    error_info err;
    assert_ok(engine_start_thread(r->engine, &err));
    user users[N_THREADS];
    os_thread *threads[N_THREADS];
    for (size_t i = 0; i < N_THREADS; i++) {
        users[i] = (user){.rig = r, .seed = i};
        assert_ok(os_thread_start(use_engine, &users[i], &threads[i], &err));
    }
    for (size_t i = 0; i < N_THREADS; i++) {
        os_thread_join(threads[i]);
        assert_true(users[i].n_finished > N_THREAD_REQUESTS / 2);
    }
    rig_destroy(r);
}

TEST(test_a_reader_wakes_the_engine_that_it_held_back) {
    rig *r = rig_create((rig_options){0});
    error_info err;
    assert_ok(engine_start_thread(r->engine, &err));
    client *c = client_start(client_create(r, 1, 10, 600));
    while (r->fake->n_steps < 256) {
        os_sleep_ms(1);
    }
    os_sleep_ms(20);
    assert_int_equal(r->fake->n_steps, 256);
    assert_true(client_read(c, SIZE_MAX, -1));
    assert_null(ls_request_next(c->request, -1));
    client_destroy(c);
    rig_destroy(r);
}

int main(void) {
    log_set_level(LOG_ERROR);
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_many_threads_share_the_engine),
        cmocka_unit_test(test_a_reader_wakes_the_engine_that_it_held_back),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
