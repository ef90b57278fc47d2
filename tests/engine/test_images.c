/* What requests with images decode, encode and reuse. Every reply is compared with a cold run. */
#include <stdio.h>
#include <stdlib.h>

#include "base/mem.h"
#include "sim/disk.h"
#include "sim/request.h"
#include "support/unit.h"

enum { CONTEXT = 2400, WIDE = 0, WIDE_TWIN = 1, TILED = 4 /* of 40, 40 and 2 x 9 rows */ };

static sim_model fake_model;

typedef struct {
    ls_token tokens[CONTEXT];
    size_t count;
} prompt;

static void add_words(prompt *p, uint64_t seed, size_t n_words) {
    for (size_t i = 0; i < n_words; i++) {
        p->tokens[p->count++] =
            i > 0 ? (ls_token)(3 + unit_random_below(&seed, 60)) : SIM_TURN_START;
    }
}

static void add_rows(prompt *p, const ls_image *image) {
    const ls_image_info *info = ls_image_describe(image);
    for (const ls_image_run *run = info->runs; run < info->runs + info->n_runs; run++) {
        memcpy(p->tokens + p->count, run->rows, run->n_rows * sizeof *run->rows);
        p->count += run->n_rows;
    }
}

/* 50 tokens, the image, and 20 tokens. */
static prompt about(size_t image, uint64_t opening, uint64_t question) {
    prompt p = {0};
    add_words(&p, opening, 50);
    add_rows(&p, fake_model.album->images[image]);
    add_words(&p, question, 20);
    return p;
}

static machine_options options_for(fake_kind kind) {
    return (machine_options){.kind = kind,
                             .context_tokens = CONTEXT,
                             .batch_tokens = 16,
                             .max_parallel = 4,
                             .max_checkpoints = 64,
                             .n_affordable = 64,
                             .kept_images = 2};
}

static sim_request *create(const machine *m, prompt p, size_t max_tokens) {
    sim_request *c = sim_request_create(m, p.tokens, p.count, max_tokens);
    c->options.n_images = ALBUM_IMAGES;
    return c;
}

static sim_request *submit(machine *m, sim_request *c) {
    assert_int_equal(sim_request_submit(c, m), LS_OK);
    return c;
}

static ls_usage finish(machine *m, sim_request *c) {
    sim_request_finish(c, m);
    assert_int_equal(c->finish, LS_FINISH_LENGTH);
    sim_request_compare(c, m);
    const ls_usage usage = c->usage;
    sim_request_destroy(c);
    return usage;
}

static ls_usage ask(machine *m, prompt p) {
    return finish(m, submit(m, create(m, p, 2)));
}

#define assert_usage(usage, reused, images_encoded, images_reused)                                 \
    do {                                                                                           \
        const ls_usage got = (usage);                                                              \
        assert_int_equal(got.n_reused, reused);                                                    \
        assert_int_equal(got.n_images_encoded, images_encoded);                                    \
        assert_int_equal(got.n_images_reused, images_reused);                                      \
        assert_int_equal(got.n_images, (images_encoded) + (images_reused));                        \
    } while (0)

TEST(test_markers_are_tokenized_with_the_text_beside_them) {
    machine *m = machine_start(&fake_model, options_for(FAKE_DENSE));
    ls_image *image = fake_model.album->images[TILED];
    const ls_prompt_part parts[] = {{{"</s>e", 5}, image}, {{"b", 1}, NULL}};
    ls_token *tokens = NULL;
    size_t n_tokens = 0;
    assert_int_equal(ls_tokenize_parts(m->engine, parts, 2, &tokens, &n_tokens, NULL), LS_OK);
    const ls_token *rows = ls_image_describe(image)->runs[1].rows;
    size_t n_bytes = 0;
    const char *last = ls_token_bytes(m->engine, tokens[n_tokens - 1], &n_bytes);
    assert_true(str_is((str){last, n_bytes}, "eb")); /* the marker "e", and the text */
    size_t end = n_tokens;
    while (!ledger_is_row(tokens[end - 1])) {
        end--;
    }
    assert_memory_equal(tokens + end - 9, rows, 9 * sizeof *rows);
    ls_free(tokens);
    machine_stop(m);
}

TEST(test_an_image_is_decoded_encoded_and_computed_once) {
    for (size_t i = 0; i < 2 * (size_t)FAKE_KIND_COUNT; i++) {
        machine_options options = options_for(i / 2);
        options.takes_runs_whole = i % 2;
        machine *m = machine_start(&fake_model, options);
        prompt p = about(WIDE, 1, 2);
        assert_usage(ask(m, p), 0, 1, 0);
        assert_usage(ask(m, about(WIDE, 1, 3)), i / 2 == FAKE_DENSE ? 91 : 90, 0, 1);
        add_rows(&p, fake_model.album->images[TILED]);
        add_words(&p, 4, 10);
        assert_usage(ask(m, p), 110, 1, 1);
        assert_usage(ask(m, about(WIDE, 9, 2)), i / 2 == FAKE_DENSE, 0, 1); /* in another place */
        assert_int_equal(m->encoder.n_decodes, 2);
        assert_int_equal(m->encoder.n_encodes, 2);
        machine_stop(m);
    }
}

TEST(test_neither_another_image_nor_another_scope_gets_its_rows) {
    machine *m = machine_start(&fake_model, options_for(FAKE_DENSE));
    ask(m, about(WIDE, 1, 2));
    assert_usage(ask(m, about(WIDE_TWIN, 1, 2)), 50, 1, 0);
    sim_request *c = create(m, about(WIDE, 1, 2), 2);
    c->options.scope = 7;
    assert_usage(finish(m, submit(m, c)), 0, 1, 0);
    assert_int_equal(m->encoder.n_decodes, 3);
    machine_stop(m);
}

/* Two hashes share their first 29 bits, and so two images their first entry. */
TEST(test_a_first_entry_alone_decides_no_hit) {
    machine_options options = options_for(FAKE_DENSE);
    options.ram_contexts = 10;
    ls_token *twin = (ls_token *)ls_image_describe(fake_model.album->images[WIDE_TWIN])->runs->rows;
    const ls_token own = twin[0];
    twin[0] = ls_image_describe(fake_model.album->images[WIDE])->runs->rows[0];
    for (size_t is_evicted = 0; is_evicted < 2; is_evicted++) {
        machine *m = machine_start(&fake_model, options);
        prompt filler = {0};
        add_words(&filler, 5, is_evicted ? CONTEXT - 2 : 1);
        for (size_t round = 0; round < 2; round++) {
            assert_int_equal(ask(m, about(WIDE, 1, 2)).n_reused, round * 109);
            ask(m, filler);
            const ls_usage usage = ask(m, about(WIDE_TWIN, 1, 2));
            assert_int_equal(usage.n_reused, round > 0 ? 109 : 50);
            assert_int_equal(usage.n_shared, round > 0 ? 110 : 50);
        }
        machine_stop(m);
    }
    twin[0] = own;
}

TEST(test_a_restart_and_a_restored_slot_decode_nothing) {
    for (fake_kind kind = 0; kind < FAKE_KIND_COUNT; kind++) {
        char folder[] = "/tmp/lockstep-images-XXXXXX";
        char path[64], cache[64];
        assert_non_null(mkdtemp(folder));
        snprintf(path, sizeof path, "%s/slot", folder);
        snprintf(cache, sizeof cache, "%s/cache", folder);
        machine_options options = options_for(kind);
        options.folder = cache;
        options.disk_contexts = 10;
        ls_slot_result result;
        machine *m = machine_start(&fake_model, options);
        const size_t slot = ask(m, about(TILED, 1, 2)).slot;
        assert_int_equal(ls_slot_save(m->engine, slot, path, &result, NULL), LS_OK);
        machine_stop(m);
        for (size_t restores = 0; restores < 2; restores++) {
            options.disk_contexts = restores ? 0 : 10;
            m = machine_start(&fake_model, options);
            assert_true(!restores || ls_slot_restore(m->engine, 0, path, &result, NULL) == LS_OK);
            assert_usage(ask(m, about(TILED, 1, 2)), 87, 0, 1);
            assert_int_equal(m->encoder.n_decodes, 0);
            machine_stop(m);
        }
        disk_remove(cache);
        disk_remove(folder);
    }
}

TEST(test_an_outdated_slot_keeps_all_its_entries_and_computes_those_before_its_image) {
    char folder[] = "/tmp/lockstep-images-XXXXXX";
    char paths[2][64];
    assert_non_null(mkdtemp(folder));
    snprintf(paths[0], sizeof paths[0], "%s/first", folder);
    snprintf(paths[1], sizeof paths[1], "%s/second", folder);
    ls_slot_result result;
    machine *m = machine_start(&fake_model, options_for(FAKE_DENSE));
    assert_int_equal(
        ls_slot_save(m->engine, ask(m, about(WIDE, 1, 2)).slot, paths[0], &result, NULL), LS_OK);
    machine_stop(m);
    for (size_t sees = 0; sees < 2; sees++) {
        machine_options options = options_for(FAKE_RECURRENT); /* another format of state */
        options.kept_images = sees;
        m = machine_start(&fake_model, options);
        assert_int_equal(ls_slot_restore(m->engine, 0, paths[sees], &result, NULL), LS_OK);
        assert_int_equal(result.n_tokens, 111);
        assert_int_equal(result.n_computed, sees ? 0 : 50);
        assert_int_equal(ls_slot_save(m->engine, 0, paths[!sees], &result, NULL), LS_OK);
        assert_int_equal(result.n_tokens, 111);
        if (sees) {
            assert_usage(ask(m, about(WIDE, 1, 2)), 50, 1, 0);
        }
        machine_stop(m);
    }
    disk_remove(folder);
}

TEST(test_choices_share_one_encoding_even_without_the_cache) {
    machine *m = machine_start(&fake_model, options_for(FAKE_RECURRENT));
    sim_request *choices[6];
    for (size_t i = 0; i < COUNT_OF(choices); i++) {
        choices[i] = create(m, about(WIDE, 1, 2), 5);
        choices[i]->options.reuse_cache = i % 2;
        choices[i]->options.choice = (uint32_t)i;
        submit(m, choices[i]);
    }
    for (size_t i = 0; i < COUNT_OF(choices); i++) {
        assert_int_equal(finish(m, choices[i]).n_images_encoded, i == 0);
    }
    assert_int_equal(m->encoder.n_decodes, 1);
    assert_int_equal(m->encoder.n_slices, FAKE_IMAGE_SLICES);
    machine_stop(m);
}

TEST(test_encoding_shows_progress_stops_at_a_cancel_and_goes_on_for_a_retry) {
    machine *m = machine_start(&fake_model, options_for(FAKE_DENSE));
    sim_request *c = submit(m, create(m, about(WIDE, 1, 2), 2));
    while (m->encoder.n_slices < 2) {
        assert_true(machine_step(m));
    }
    sim_request_read(c, SIZE_MAX);
    assert_true(c->usage.image_progress == 0.5f);
    sim_request_destroy(c);
    while (machine_step(m)) {
    }
    assert_int_equal(m->encoder.n_slices, 2);
    assert_true(ask(m, about(WIDE, 1, 2)).image_progress == 0);
    assert_int_equal(m->encoder.n_slices, FAKE_IMAGE_SLICES);
    machine_stop(m);
}

TEST(test_a_stream_goes_on_beside_a_hundred_images_whose_rows_do_not_pile_up) {
    machine_options options = options_for(FAKE_DENSE);
    options.kept_images = 1;
    options.context_tokens = 2 * CONTEXT;
    machine *m = machine_start(&fake_model, options);
    prompt p = {0};
    add_words(&p, 1, 5);
    sim_request *stream = submit(m, create(m, p, CONTEXT));
    for (size_t i = 0; i < ALBUM_IMAGES; i++) {
        add_rows(&p, fake_model.album->images[i]);
        add_words(&p, i, 1);
    }
    sim_request *c = submit(m, create(m, p, 1));
    size_t n_blocks = 0;
    for (uint64_t heard_ns = 0; !sim_request_read(c, SIZE_MAX);) {
        const size_t n_heard = stream->n_heard;
        assert_true(machine_step(m));
        assert_false(sim_request_read(stream, SIZE_MAX));
        assert_true(m->now_ns - heard_ns < 4 * (uint64_t)FAKE_SLICE_NS);
        heard_ns = stream->n_heard > n_heard ? m->now_ns : heard_ns;
        n_blocks = m->encoder.n_encodes == 5 ? mem_count_blocks() : n_blocks;
        assert_true(n_blocks == 0 || mem_count_blocks() < n_blocks + 20);
    }
    assert_usage(finish(m, c), 0, ALBUM_IMAGES, 0);
    sim_request_destroy(stream);
    machine_stop(m);
}

TEST(test_a_rewritten_history_encodes_only_the_images_that_had_no_room) {
    machine_options options = options_for(FAKE_DENSE);
    options.kept_images = 16;
    machine *m = machine_start(&fake_model, options);
    size_t n_encodes[2];
    for (size_t version = 0; version < 2; version++) {
        prompt p = {0};
        add_words(&p, version, 5);
        for (size_t i = 0; p.count < (options.kept_images + 2) * FAKE_MAX_IMAGE_ROWS; i++) {
            add_rows(&p, fake_model.album->images[i]);
        }
        add_words(&p, 9, 3);
        n_encodes[version] = ask(m, p).n_images_encoded;
    }
    assert_in_range(n_encodes[1], 1, n_encodes[0] / 3);
    machine_stop(m);
}

TEST(test_a_forecast_encodes_and_computes_an_image) {
    machine_options options = options_for(FAKE_RECURRENT);
    options.takes_runs_whole = true;
    machine *m = machine_start(&fake_model, options);
    prompt p = about(WIDE, 1, 2);
    ls_forecast forecast = {p.tokens, p.count, .images = fake_model.album->images, .n_images = 1};
    assert_int_equal(ls_precompute(m->engine, &forecast, NULL), LS_OK);
    while (machine_step(m)) {
    }
    add_words(&p, 3, 5);
    assert_usage(ask(m, p), 110, 0, 1);
    assert_int_equal(m->encoder.n_decodes, 1);
    machine_stop(m);
}

TEST(test_a_shift_keeps_or_drops_a_run_whole) {
    for (size_t n_keep = 0; n_keep < 100; n_keep += 7) {
        machine_options options = options_for(n_keep % FAKE_KIND_COUNT);
        options.context_tokens = 140;
        options.takes_runs_whole = n_keep % 2;
        machine *m = machine_start(&fake_model, options);
        prompt p = about(WIDE, 1, 2);
        add_rows(&p, fake_model.album->images[TILED]);
        sim_request *c = create(m, p, 150);
        c->options.context_shift = true;
        c->options.n_keep = n_keep;
        c->options.sampling.repeat_penalty = 1.2f;
        c->options.sampling.dry_multiplier = 1;
        c->options.sampling.dry_allowed_length = 1;
        assert_true(finish(m, submit(m, c)).n_shifts > 1);
        machine_stop(m);
    }
}

TEST(test_a_damaged_image_is_named_and_decoded_once_and_stray_rows_are_refused) {
    machine *m = machine_start(&fake_model, options_for(FAKE_DENSE));
    ls_image *images[] = {fake_model.album->images[WIDE], NULL};
    assert_int_equal(ls_image_open(m->engine, "", 0, &images[1], NULL), LS_ERROR_IMAGE);
    assert_int_equal(ls_image_open(m->engine, "\2!", 2, &images[1], NULL), LS_OK);
    prompt p = about(WIDE, 1, 2);
    add_rows(&p, images[1]);
    sim_request *c = create(m, p, 1);
    assert_int_equal(sim_request_submit(c, m), LS_ERROR_INPUT);
    assert_non_null(strstr(c->error.message, "at index 110"));
    c->options.images = images;
    c->options.n_images = 2;
    size_t damaged = 0;
    assert_int_equal(ls_images_check(m->engine, &c->options, &damaged, NULL), LS_ERROR_IMAGE);
    assert_int_equal(damaged, 1);
    assert_int_equal(sim_request_submit(c, m), LS_ERROR_IMAGE);
    assert_string_equal(c->error.message, "the file is damaged");
    assert_int_equal(m->encoder.n_decodes, 2);
    c->options.n_prompt = 89;
    assert_int_equal(sim_request_submit(c, m), LS_ERROR_INPUT);
    c->options.n_prompt = 90;
    m->encoder.version++;
    assert_int_equal(sim_request_submit(c, m), LS_ERROR_INPUT);
    assert_non_null(strstr(c->error.message, "another encoder"));
    sim_request_destroy(c);
    ls_image_release(images[1]);
    machine_stop(m);
}

/* The second image is decoded by a thread of its own, which must wake the engine. */
TEST(test_an_engine_with_a_thread_waits_for_the_decoder) {
    machine *m = machine_start(&fake_model, options_for(FAKE_DENSE));
    error_info err;
    assert_ok(engine_start_thread(m->engine, &err));
    prompt p = about(WIDE, 1, 2);
    add_rows(&p, fake_model.album->images[TILED]);
    sim_request *c = submit(m, create(m, p, 1));
    const ls_event *event = NULL;
    while ((event = ls_request_next(c->handle, -1))->kind != LS_EVENT_DONE) {
    }
    assert_int_equal(event->finish, LS_FINISH_LENGTH);
    assert_usage(event->usage, 0, 2, 0);
    sim_request_destroy(c);
    machine_stop(m);
}

int main(void) {
    fake_model = sim_model_open(NULL, NULL);
    sim_model_open_album(&fake_model);
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_markers_are_tokenized_with_the_text_beside_them),
        cmocka_unit_test(test_an_image_is_decoded_encoded_and_computed_once),
        cmocka_unit_test(test_neither_another_image_nor_another_scope_gets_its_rows),
        cmocka_unit_test(test_a_first_entry_alone_decides_no_hit),
        cmocka_unit_test(test_a_restart_and_a_restored_slot_decode_nothing),
        cmocka_unit_test(
            test_an_outdated_slot_keeps_all_its_entries_and_computes_those_before_its_image),
        cmocka_unit_test(test_choices_share_one_encoding_even_without_the_cache),
        cmocka_unit_test(test_encoding_shows_progress_stops_at_a_cancel_and_goes_on_for_a_retry),
        cmocka_unit_test(test_a_stream_goes_on_beside_a_hundred_images_whose_rows_do_not_pile_up),
        cmocka_unit_test(test_a_rewritten_history_encodes_only_the_images_that_had_no_room),
        cmocka_unit_test(test_a_forecast_encodes_and_computes_an_image),
        cmocka_unit_test(test_a_shift_keeps_or_drops_a_run_whole),
        cmocka_unit_test(test_a_damaged_image_is_named_and_decoded_once_and_stray_rows_are_refused),
        cmocka_unit_test(test_an_engine_with_a_thread_waits_for_the_decoder),
    };
    const int n_failed = cmocka_run_group_tests(tests, NULL, NULL);
    sim_model_close(&fake_model);
    return n_failed;
}
