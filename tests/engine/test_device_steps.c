/* test_device_steps.c: the engine on an executor that behaves as a device does. It sends a row's
 * best logits, runs a step without logits after it has returned, and keeps graphs. */
#include <math.h>

#include "engine/rig.h"
#include "support/best_of_row.h"
#include "support/unit.h"

enum { N_BEST = 12, MAX_REPLY = 100 };

static struct {
    executor_verbs verbs;
    const executor_verbs *inner;
    size_t n_best_rows, n_whole_rows, n_stalls;
    bool loses_rows;
    uint64_t running_ns;  /* what is left of the last step */
    uint64_t decode_rows; /* a bit for each number that a step with drafts has had */
} device;

static void finish_step(executor *ex) {
    ((fake_executor *)ex)->now_ns += device.running_ns;
    device.running_ns = 0;
}

static void wait_for_step(executor *ex) {
    device.n_stalls += device.running_ns > 0;
    finish_step(ex);
}

static error_code step(executor *ex, const exec_item *items, size_t n_items,
                       bool (*cancelled)(void *context), void *context, error_info *err) {
    fake_executor *fake = (fake_executor *)ex;
    finish_step(ex);
    const uint64_t begin_ns = fake->now_ns;
    TRY(device.inner->step(ex, items, n_items, cancelled, context, err));
    if (n_items == 1 && items->n_logits == 0) {
        device.running_ns = fake->now_ns - begin_ns;
        fake->now_ns = begin_ns;
    }
    device.decode_rows |= items->n_drafts > 0 ? 1u << (1 + items->n_drafts) : 0;
    return ERROR_NONE;
}

static bool best(executor *ex, size_t item, size_t index, best_logits *out) {
    const float *logits = device.inner->logits(ex, item, index);
    float sum = 0;
    for (size_t i = 0; i < FAKE_VOCAB; i++) {
        sum += logits[i];
    }
    candidate scratch[FAKE_VOCAB];
    best_of_row(logits, FAKE_VOCAB, N_BEST, device.n_best_rows++, scratch, out);
    return isfinite(sum);
}

static const float *whole(executor *ex, size_t item, size_t index) {
    device.n_whole_rows++;
    return device.loses_rows ? NULL : device.inner->logits(ex, item, index);
}

static rig *device_rig(rig_options options) {
    rig *r = rig_create(options);
    memset(&device, 0, sizeof device);
    device.inner = r->fake->base.verbs;
    device.verbs = *device.inner;
    device.verbs.step = step;
    device.verbs.best = best;
    device.verbs.logits = whole;
    device.verbs.wait = wait_for_step;
    r->fake->base.verbs = &device.verbs;
    r->fake->base.keeps_graphs = true;
    return r;
}

typedef struct {
    ls_token tokens[MAX_REPLY];
    size_t n_tokens;
    ls_finish finish;
    char message[256];
} reply;

static ls_request_options options_for(const rig *r, uint64_t seed) {
    static const ls_token PROMPT[] = {5, 6, 7};
    /* The fake model fails after these two. */
    static const ls_logit_bias BIASES[] = {{FAKE_NAN_TOKEN, -1e9f}, {FAKE_BREAKING_TOKEN, -1e9f}};
    ls_request_options options;
    ls_request_options_init(r->engine, &options);
    options.prompt = PROMPT;
    options.n_prompt = COUNT_OF(PROMPT);
    options.biases = BIASES;
    options.n_biases = COUNT_OF(BIASES);
    options.max_tokens = MAX_REPLY;
    options.sampling.seed = seed;
    return options;
}

static reply generate(const rig *r, const ls_request_options *options) {
    reply out = {0};
    ls_request *request = NULL;
    ls_error error;
    assert_int_equal(ls_submit(r->engine, options, &request, &error), LS_OK);
    while (out.finish == LS_FINISH_NONE) {
        const ls_event *event = engine_await_event(r->engine, request);
        if (event->kind == LS_EVENT_TOKEN) {
            out.tokens[out.n_tokens++] = event->token;
        } else if (event->kind == LS_EVENT_DONE) {
            out.finish = event->finish;
            strncat(out.message, event->message, sizeof out.message - 1);
        }
    }
    ls_request_release(request);
    return out;
}

static reply generate_case(const rig *r, uint64_t seed) {
    static const char GRAMMAR[] = "root ::= (\"key\" [a-y]{1,9} (\"yes\" | \"no\")){6} \"end\"";
    ls_request_options options = options_for(r, seed);
    options.sampling.top_k = (int32_t[]){0, 1, 4, 40}[seed % 4];
    options.sampling.top_p = (float[]){1, 0.9f, 0.5f}[seed % 3];
    options.sampling.min_p = (float[]){0, 0.05f, 0.3f, 0, 0.6f}[seed % 5];
    options.sampling.temperature = (float[]){0, 0.1f, 0.3f, 0.3f, 0.8f, 1, 2}[seed % 7];
    options.sampling.repeat_penalty = seed % 11 < 3 ? 1.2f : 1;
    options.sampling.xtc_probability = seed % 13 < 2 ? 0.5f : 0;
    options.logprobs = seed % 17 == 0;
    if (seed / 4 % 2 == 0) {
        options.grammar = (ls_text){GRAMMAR, strlen(GRAMMAR)};
        options.reasoning_end = (ls_text){"zz", 2};
        options.starts_in_reasoning = options.has_reasoning_budget = true;
        options.reasoning_budget_tokens = 9;
    }
    return generate(r, &options);
}

TEST(test_replies_are_those_of_whole_rows) {
    rig *plain = rig_create((rig_options){0});
    rig *r = device_rig((rig_options){.drafter = rig_suffix_drafter()});
    size_t n_tokens = 0;
    for (uint64_t seed = 0; seed < 200; seed++) {
        const reply wanted = generate_case(plain, seed), got = generate_case(r, seed);
        assert_true(got.finish == wanted.finish && got.finish != LS_FINISH_ERROR);
        assert_memory_equal(got.tokens, wanted.tokens, sizeof got.tokens);
        n_tokens += got.n_tokens;
    }
    assert_in_range(device.n_whole_rows, n_tokens / 10, n_tokens * 2 / 3);
    rig_destroy(r);
    rig_destroy(plain);
}

TEST(test_bad_and_lost_rows_fail_their_request) {
    rig *r = device_rig((rig_options){0});
    ls_request_options options = options_for(r, 1);
    options.sampling.temperature = 0;
    options.prompt = (const ls_token[]){5, 6, FAKE_NAN_TOKEN};
    assert_non_null(strstr(generate(r, &options).message, "nan"));
    options = options_for(r, 1);
    options.sampling.min_p = 0;
    device.loses_rows = true;
    assert_non_null(strstr(generate(r, &options).message, "a device was lost"));
    rig_destroy(r);
}

TEST(test_drafts_keep_to_the_usual_numbers_of_rows) {
    rig *r = device_rig((rig_options){.drafter = rig_suffix_drafter()});
    for (uint64_t seed = 0; seed < 20; seed++) {
        ls_request_options options = options_for(r, seed);
        options.sampling.temperature = 0.3f;
        generate(r, &options);
    }
    const uint64_t usual = 1 << 2 | 1 << 3 | 1 << 4 | 1 << 6 | 1 << 8;
    assert_int_equal(device.decode_rows, usual);
    rig_destroy(r);
}

TEST(test_a_prompts_steps_overlap_and_are_still_timed) {
    rig *r = device_rig((rig_options){.batch_tokens = 512, .context_tokens = 8192});
    r->fake->row_ns = 1000000;
    client *first = client_start(client_create(r, 1, 2000, 40));
    client_read(first, 1, 0);
    while (first->n_tokens == 2000) {
        engine_step(r->engine);
        client_read(first, SIZE_MAX, 0);
    }
    assert_int_equal(device.n_stalls, 1);
    /* Beside a stream, a prompt gets the rows that a tenth of a second is known to take. */
    client *second = client_start(client_create(r, 2, 1000, 1));
    engine_step(r->engine);
    assert_in_range(r->fake->n_last_rows, 90, 110);
    client_finish(first);
    client_finish(second);
    client_destroy(first);
    client_destroy(second);
    rig_destroy(r);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_replies_are_those_of_whole_rows),
        cmocka_unit_test(test_bad_and_lost_rows_fail_their_request),
        cmocka_unit_test(test_drafts_keep_to_the_usual_numbers_of_rows),
        cmocka_unit_test(test_a_prompts_steps_overlap_and_are_still_timed),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
