/* traffic.c: random prompts and request options. */
#include "sim/traffic.h"

#include <math.h>
#include <string.h>

#include "support/unit.h"

/* Ids that every model has. The lying drafter always guesses that the last of these repeats. */
enum { FIRST_WORD = 3, N_WORDS = 60, ECHOED_WORD = 22 };

typedef struct {
    conversation talk;
    const conversation *other;
    uint64_t *seed;
    const machine *m;
} author;

static size_t below(author *a, size_t bound) {
    return unit_random_below(a->seed, bound);
}

static ls_token pick_word(author *a) {
    return (ls_token)(FIRST_WORD + below(a, N_WORDS));
}

static bool sees(const author *a) {
    return a->m->options.kept_images > 0;
}

static const ls_image_info *image_of(const author *a, size_t number) {
    return ls_image_describe(a->m->model->album->images[number]);
}

/* With nothing between its runs, or a word. */
static void add_image(author *a) {
    const ls_image_info *image = image_of(a, below(a, SIM_IMAGES));
    conversation *talk = &a->talk;
    for (const ls_image_run *run = image->runs;
         run < image->runs + image->n_runs && talk->n_tokens + run->n_rows < TRAFFIC_MAX_TOKENS;
         run++) {
        memcpy(talk->tokens + talk->n_tokens, run->rows, run->n_rows * sizeof *run->rows);
        talk->n_tokens += run->n_rows;
        talk->tokens[talk->n_tokens] = pick_word(a);
        talk->n_tokens += below(a, 2);
    }
}

/* The run that is whole at `index`, or that of the image's twin; NULL if there is none. */
static const ls_image_run *run_at(const author *a, size_t index, bool wants_twin) {
    for (size_t number = 0; number < SIM_IMAGES; number++) {
        const ls_image_info *image = image_of(a, number);
        for (size_t i = 0; i < image->n_runs; i++) {
            const ls_image_run *run = &image->runs[i];
            if (index + run->n_rows <= a->talk.n_tokens &&
                memcmp(a->talk.tokens + index, run->rows, run->n_rows * sizeof *run->rows) == 0) {
                return &image_of(a, number ^ wants_twin)->runs[i];
            }
        }
    }
    return NULL;
}

/* What a cut or an edit has left of a run becomes words. */
static void mend(author *a) {
    for (size_t i = 0; i < a->talk.n_tokens; i++) {
        if (ledger_is_row(a->talk.tokens[i])) {
            const ls_image_run *run = run_at(a, i, false);
            a->talk.tokens[i] = run != NULL ? run->rows[0] : pick_word(a);
            i += run != NULL ? run->n_rows - 1 : 0;
        }
    }
}

static void add_message(author *a, size_t n_words) {
    conversation *talk = &a->talk;
    for (size_t i = 0; i <= n_words && talk->n_tokens < TRAFFIC_MAX_TOKENS; i++) {
        talk->tokens[talk->n_tokens++] = i == 0 ? SIM_TURN_START : pick_word(a);
        while (sees(a) && below(a, 30) == 0) {
            add_image(a);
        }
    }
}

static bool is_edge(const ls_token *tokens, size_t index) {
    return tokens[index] == SIM_TURN_START ||
           ((ledger_is_row(tokens[index - 1]) || ledger_is_row(tokens[index])) &&
            !ledger_cuts_run(tokens, index));
}

/* Anywhere, or at a message's start or an edge of a run, or one token to either side of that. */
static size_t pick_place(author *a) {
    size_t index = below(a, a->talk.n_tokens + 1);
    if (below(a, 3) == 0) {
        return index;
    }
    while (index > 1 && (index == a->talk.n_tokens || !is_edge(a->talk.tokens, index))) {
        index--;
    }
    return size_min(size_max(index + below(a, 3), 1) - 1, a->talk.n_tokens);
}

static void append(author *a) {
    add_message(a, below(a, below(a, 4) == 0 ? 150 : 30));
    add_message(a, below(a, 3)); /* the generation header */
}

static void rewrite_reply(author *a) {
    a->talk.n_tokens = a->talk.n_prompt - size_min(below(a, 3), a->talk.n_prompt);
    append(a);
}

static void regenerate(author *a) {
    a->talk.n_tokens = size_min(a->talk.n_prompt + below(a, 2), a->talk.n_tokens);
}

static void go_on(author *a) {
    a->talk.n_tokens -= size_min(below(a, 3), a->talk.n_tokens);
}

static void edit(author *a) {
    const size_t index = size_min(pick_place(a), TRAFFIC_MAX_TOKENS - 1);
    const ls_image_run *twin = sees(a) ? run_at(a, index, true) : NULL;
    if (twin != NULL) {
        memcpy(a->talk.tokens + index, twin->rows, twin->n_rows * sizeof *twin->rows);
    } else {
        a->talk.tokens[index] = pick_word(a);
    }
    append(a);
}

static void go_back(author *a) {
    a->talk.n_tokens = pick_place(a);
}

static void branch(author *a) {
    a->talk = *a->other;
    if (below(a, 2)) {
        go_back(a);
    }
    append(a);
}

static void ask_aside(author *a) {
    a->talk.n_tokens = 0;
    append(a);
}

static void choose_options(author *a, const machine *m, ls_request_options *o) {
    static const ls_text STOPS[] = {{"tgl", 3}, {"ab", 2}, {"zzzz", 4}};
    static const ls_logit_bias BIASES[] = {{5, 2}, {9, -INFINITY}, {ECHOED_WORD, 6}, {2, 3}};
    o->sampling.seed = unit_random(a->seed) >> 1;
    o->sampling.temperature = (float)below(a, 3) * 0.4f;
    o->sampling.repeat_penalty = below(a, 3) ? 1 : 1.1f;
    o->sampling.repeat_last_n = (int32_t)below(a, 9) - 1;
    o->stops = STOPS;
    o->n_stops = below(a, 3) ? 0 : COUNT_OF(STOPS);
    o->biases = BIASES;
    o->n_biases = below(a, COUNT_OF(BIASES) + 1);
    o->ignore_eos = below(a, 2);
    o->reuse_cache = below(a, 16);
    o->max_reused_tokens = below(a, 16) ? SIZE_MAX : below(a, o->n_prompt);
    o->logprobs = below(a, 8);
    o->n_top_logprobs = below(a, 4);
    o->n_scored = below(a, 10) ? 0 : below(a, 2 * o->n_prompt);
    o->n_turn_starts = below(a, 8) ? o->n_turn_starts : 0;
    o->context_shift = o->max_tokens < SIZE_MAX && below(a, 2);
    o->n_keep = below(a, 4) ? below(a, m->options.context_tokens) : SIZE_MAX;
    o->group = below(a, 3);
    o->slot = below(a, 3) ? LS_SLOT_ANY : below(a, m->options.max_parallel);
}

sim_request *traffic_next(const conversation *talk, const conversation *other, const machine *m,
                          uint64_t *seed) {
    static void (*const MOVES[])(author *) = {
        append, append, append,  rewrite_reply, rewrite_reply, regenerate,
        go_on,  edit,   go_back, branch,        branch,        ask_aside,
    };
    static const size_t SHORT_REPLIES[] = {0, 1, 2, 5, 12, 12, 30, 60};
    static const size_t LONG_REPLIES[] = {300, 700, SIZE_MAX};
    author a = {*talk, other, seed, m};
    MOVES[below(&a, COUNT_OF(MOVES))](&a);
    const size_t n_most = m->options.context_tokens - 1;
    if (a.talk.n_tokens > n_most) {
        a.talk.n_tokens = below(&a, 4) ? below(&a, n_most) : n_most - below(&a, 3);
    }
    if (a.talk.n_tokens == 0) {
        add_message(&a, below(&a, 3));
    }
    a.talk.n_tokens = size_min(a.talk.n_tokens, n_most);
    mend(&a);
    const size_t max_tokens = below(&a, 25) ? SHORT_REPLIES[below(&a, COUNT_OF(SHORT_REPLIES))]
                                            : LONG_REPLIES[below(&a, COUNT_OF(LONG_REPLIES))];
    sim_request *c = sim_request_create(m, a.talk.tokens, a.talk.n_tokens, max_tokens);
    choose_options(&a, m, &c->options);
    return c;
}

sim_request *traffic_next_steady(const conversation *talk, const machine *m, uint64_t *seed) {
    enum { MAX_WORDS = 20, MAX_REPLY = 6, MAX_TURN = MAX_WORDS + MAX_REPLY + 4 };
    author a = {*talk, talk, seed, m};
    a.talk.n_tokens = below(&a, 4) ? a.talk.n_prompt : a.talk.n_tokens;
    if (a.talk.n_tokens + MAX_TURN > m->options.context_tokens) {
        a.talk.n_tokens = 0;
    }
    add_message(&a, below(&a, MAX_WORDS));
    add_message(&a, 1);
    a.talk.n_tokens = size_min(a.talk.n_tokens, m->options.context_tokens - MAX_REPLY);
    mend(&a);
    return sim_request_create(m, a.talk.tokens, a.talk.n_tokens, 1 + below(&a, MAX_REPLY));
}

sim_request *traffic_next_aside(const machine *m, uint64_t *seed) {
    author a = {.seed = seed, .m = m};
    add_message(&a, below(&a, 40));
    a.talk.n_tokens = size_min(a.talk.n_tokens, m->options.context_tokens - 2);
    mend(&a);
    return sim_request_create(m, a.talk.tokens, a.talk.n_tokens, 2);
}

void traffic_foresee(conversation *talk, const machine *m, uint64_t *seed) {
    author a = {*talk, talk, seed, m};
    a.talk.n_tokens = below(&a, 2) ? pick_place(&a) : a.talk.n_prompt;
    add_message(&a, below(&a, 120));
    a.talk.n_prompt = a.talk.n_tokens = size_min(a.talk.n_tokens, m->options.context_tokens);
    mend(&a);
    *talk = a.talk;
}

void traffic_remember(conversation *talk, const sim_request *c) {
    talk->n_prompt = c->options.n_prompt;
    talk->n_tokens = size_min(c->n_tokens, TRAFFIC_MAX_TOKENS);
    memcpy(talk->tokens, c->tokens, talk->n_tokens * sizeof *c->tokens);
}
