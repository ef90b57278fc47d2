/* main.c: `schedule_replay MODEL LAYERS DEPTH ROUNDS CORES [MEETING_NS TRANSFER_NS]` records a
 * prompt's steps and decode steps after DEPTH tokens, and replays them as those of a model with
 * LAYERS layers. CORES is a list such as 1,2,16. Each line of output is JSON, for many_cores.py. */
#include <stdio.h>
#include <stdlib.h>

#include "base/os.h"
#include "base/random.h"
#include "lockstep.h"
#include "schedule.h"

enum {
    PROMPT_TOKENS = 512,
    DECODE_STEPS = 5,
    MAX_ROUNDS = 32,
    MAX_SETTINGS = 16,
    MAX_LABELS = 128,
    SETTLE_MS = 5,
};

typedef struct {
    size_t n_cores;
    bool is_real;
    trace prompts[MAX_ROUNDS];
    trace steps[MAX_ROUNDS * DECODE_STEPS];
} setting;

typedef struct {
    ls_engine *engine;
    ls_token *prompt;
    size_t n_layers, n_depth, n_rounds;
    thread_costs costs;
    setting settings[MAX_SETTINGS];
    size_t n_settings;
} bench;

static void require(ls_status status, const ls_error *error) {
    if (status != LS_OK) {
        fprintf(stderr, "%s\n", error->message);
        exit(1);
    }
}

static void run_request(const bench *b, size_t n_prompt, size_t n_reused, size_t n_generated) {
    ls_request_options options;
    ls_request_options_init(b->engine, &options);
    options.prompt = b->prompt;
    options.n_prompt = n_prompt;
    options.max_tokens = n_generated;
    options.ignore_eos = true;
    options.max_reused_tokens = n_reused;
    options.sampling.seed = 1;
    ls_request *request = NULL;
    ls_error error;
    require(ls_submit(b->engine, &options, &request, &error), &error);
    const ls_event *event = NULL;
    do {
        event = ls_request_next(request, -1);
    } while (event->kind != LS_EVENT_DONE);
    ASSERT(event->finish == LS_FINISH_LENGTH);
    ls_request_release(request);
    os_sleep_ms(SETTLE_MS);
}

/* By label: the tasks' time on one core, and the stages' time on this machine. */
static void print_replay(const char *test, const char *kind, const simulated_machine *m, trace t) {
    stage sums[MAX_LABELS];
    double times_ns[MAX_LABELS] = {0};
    size_t n_labels = 0;
    for (const stage *s = t.stages; s < t.stages + t.n_stages; s++) {
        size_t i = 0;
        while (i < n_labels && strcmp(sums[i].label, s->label) != 0) {
            i++;
        }
        if (i == n_labels) {
            ASSERT(n_labels < MAX_LABELS);
            sums[n_labels] = *s;
            sums[n_labels++].total_ns = 0;
        }
        sums[i].total_ns += s->n_repeats * s->total_ns;
        times_ns[i] += s->n_repeats * replay_stage_ns(m, s);
    }
    printf("{\"test\": \"%s\", \"kind\": \"%s\", \"cores\": %zu, \"stages\": {", test, kind,
           m->n_cores);
    for (size_t i = 0; i < n_labels; i++) {
        printf("%s\"%s\": [%zu, %.0f, %.0f]", i > 0 ? ", " : "", sums[i].label, sums[i].n_tasks,
               sums[i].total_ns, times_ns[i]);
    }
    printf("}}\n");
}

/* Half of the cores are slow. Shares are equal, or follow a speed that is right or too high. */
static void print_unequal(const char *test, simulated_machine m, trace t) {
    const size_t n_half = m.n_cores / 2;
    m.real = (thread_speeds){2, {{n_half, FULL_SPEED}, {n_half, 40}}};
    print_replay(test, "slow, equal shares", &m, t);
    m.believed = m.real;
    print_replay(test, "slow", &m, t);
    m.real.groups[1].speed = 25;
    print_replay(test, "slower than believed", &m, t);
}

static void print_replays(const bench *b, const char *test, const setting *s, trace *traces,
                          size_t n_traces) {
    const trace t = trace_median(traces, n_traces);
    const size_t n_cores = s->n_cores;
    const thread_speeds equal = {1, {{n_cores, FULL_SPEED}}};
    simulated_machine m = {n_cores, equal, equal, b->costs};
    print_replay(test, s->is_real ? "real" : "simulated", &m, t);
    if (n_cores == 16) {
        print_unequal(test, m, t);
    }
    if (n_cores > 2) {
        m.costs = (thread_costs){3 * b->costs.meeting_ns, 3 * b->costs.transfer_ns};
        print_replay(test, "far", &m, t);
    }
    trace_free(t);
    for (size_t i = 0; i < n_traces; i++) {
        trace_free(traces[i]);
    }
}

/* The last whole steps, each with the sampling and scheduling that follow it. */
static void keep_decode_steps(trace t, trace *out) {
    size_t n_kept = 0;
    for (size_t i = t.n_stages, end = 0; i-- > 0 && n_kept < DECODE_STEPS;) {
        if (t.stages[i].begins_step && end > 0) {
            out[n_kept++] = trace_copy((trace){t.stages + i, end - i});
        }
        end = t.stages[i].begins_step ? i : end;
    }
    ASSERT(n_kept == DECODE_STEPS);
}

/* The prompt is the same in each round, and so are its experts' tasks. */
static void measure(const bench *b, setting *s, size_t round) {
    const size_t n_prompt = b->n_depth + PROMPT_TOKENS;
    record_start(s->n_cores, s->is_real, b->n_layers);
    run_request(b, n_prompt, b->n_depth, 1);
    s->prompts[round] = trace_copy(record_trace());
    record_start(s->n_cores, s->is_real, b->n_layers);
    run_request(b, n_prompt, n_prompt, DECODE_STEPS + 3);
    keep_decode_steps(record_trace(), s->steps + round * DECODE_STEPS);
}

static void list_settings(bench *b, char *counts, bool has_real_runs) {
    for (; *counts != '\0'; counts += *counts == ',') {
        const size_t n_cores = strtoul(counts, &counts, 10);
        ASSERT(n_cores >= 1 && n_cores <= MAX_CORES && b->n_settings + 2 <= MAX_SETTINGS);
        b->settings[b->n_settings++] = (setting){.n_cores = n_cores};
        if (n_cores <= 2 && has_real_runs) {
            b->settings[b->n_settings++] = (setting){.n_cores = n_cores, .is_real = true};
        }
    }
}

static void open_engine(bench *b, const char *path) {
    ls_engine_options options;
    ls_engine_options_init(&options);
    options.model_path = path;
    options.n_threads = MAX_CORES;
    options.context_tokens = b->n_depth + 8 * (size_t)PROMPT_TOKENS;
    options.max_parallel = 1;
    options.cache_ram_bytes = 0;
    options.drafter = "none";
    options.devices = "none";
    options.fit = false;
    ls_error error;
    require(ls_engine_open(&options, &b->engine, &error), &error);
    b->prompt = calloc(options.context_tokens, sizeof *b->prompt);
    ASSERT(b->prompt != NULL);
    uint64_t seed = 1;
    for (size_t i = 0; i < options.context_tokens; i++) {
        b->prompt[i] = (ls_token)(random_next(&seed) % ls_engine_describe(b->engine)->n_vocab);
    }
    if (b->n_depth > 0) {
        run_request(b, b->n_depth + 1, 0, 0); /* leaves a checkpoint at the depth */
    }
    for (size_t i = 0; i < 2; i++) { /* touches the pages of activations and state */
        run_request(b, b->n_depth + PROMPT_TOKENS, b->n_depth, DECODE_STEPS);
    }
}

int main(int argc, char **argv) {
    if (argc != 6 && argc != 8) {
        fprintf(stderr, "usage: schedule_replay MODEL LAYERS DEPTH ROUNDS CORES "
                        "[MEETING_NS TRANSFER_NS]\n");
        return 2;
    }
    const bool has_costs = argc == 8;
    if (!has_costs && os_usable_cores() < 2) {
        fprintf(stderr, "measuring a meeting takes two cores\n");
        return 1;
    }
    bench b = {.n_layers = strtoul(argv[2], NULL, 10),
               .n_depth = strtoul(argv[3], NULL, 10),
               .n_rounds = strtoul(argv[4], NULL, 10)};
    ASSERT(b.n_rounds >= 1 && b.n_rounds <= MAX_ROUNDS);
    list_settings(&b, argv[5], !has_costs);
    b.costs =
        has_costs ? (thread_costs){strtod(argv[6], NULL), strtod(argv[7], NULL)} : costs_measure();
    printf("{\"meeting_ns\": %.0f, \"transfer_ns\": %.0f}\n", b.costs.meeting_ns,
           b.costs.transfer_ns);
    open_engine(&b, argv[1]);
    for (size_t round = 0; round < b.n_rounds; round++) {
        for (size_t i = 0; i < b.n_settings; i++) {
            measure(&b, &b.settings[i], round);
        }
    }
    for (setting *s = b.settings; s < b.settings + b.n_settings; s++) {
        print_replays(&b, "prefill", s, s->prompts, b.n_rounds);
        print_replays(&b, "decode", s, s->steps, b.n_rounds * DECODE_STEPS);
    }
    ls_engine_close(b.engine);
    free(b.prompt);
    return 0;
}
