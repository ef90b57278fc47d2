/* lockstep.h: the public API. Open an engine, submit requests, receive their events, cancel.
 *
 * Any thread may call any function, but only one at a time may read or release a given request.
 * Fill option structs with their `_init` function first: later releases add fields at the end. */
#ifndef LOCKSTEP_H
#define LOCKSTEP_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif
#ifdef __GNUC__
#pragma GCC visibility push(default)
#endif

typedef struct ls_engine ls_engine;
typedef struct ls_request ls_request;
typedef struct ls_image ls_image;
typedef uint32_t ls_token;

const char *ls_version(void);

/* Errors */

typedef enum {
    LS_OK,
    LS_ERROR_INPUT,   /* a bad option, request or model file */
    LS_ERROR_CONTEXT, /* the prompt does not fit in the context */
    LS_ERROR_MEMORY,
    LS_ERROR_IO,
    LS_ERROR_INTERNAL,
    LS_ERROR_IMAGE /* an image cannot be read, or the engine cannot see */
} ls_status;

typedef struct {
    char message[512];
} ls_error;

/* Sampling. A draw depends only on the seed, the choice, the tokens so far and the logits. */

#define LS_SEED_RANDOM UINT64_MAX

typedef struct {
    int32_t repeat_last_n; /* tokens that penalties look at, prompt included; -1 is all */
    float repeat_penalty;
    float frequency_penalty;
    float presence_penalty;
    int32_t top_k; /* 0 or less is off */
    float top_p;
    float min_p;
    float temperature; /* 0 or less is greedy */
    uint64_t seed;
    /* DRY takes multiplier * base ^ (n - allowed_length) from the logit of a token that would
     * prolong a repetition of n >= allowed_length tokens. A multiplier of 0 is off. */
    float dry_multiplier;
    float dry_base; /* below 1 is off */
    int32_t dry_allowed_length;
    int32_t dry_penalty_last_n; /* tokens that it looks at; -1 is all */
    float top_n_sigma;          /* 0 or less is off */
    float typical_p;            /* 0 and 1 are off */
    float xtc_probability;      /* 0 is off */
    float xtc_threshold;        /* above 0.5 is off */
    /* The temperature goes up and down by this much with the entropy. 0 or less is off. */
    float dynatemp_range;
    float dynatemp_exponent;
    int32_t min_keep; /* tokens that top-p, min-p, typical and XTC leave */
    /* A letter for each step. Empty is "edskypmxt": penalties, DRY, top-n-sigma, top-k, typical,
     * top-p, min-p, XTC, temperature. '-' is a step that does nothing. */
    char order[16];
} ls_sampling;

/* The engine */

#define LS_LAYERS_ALL SIZE_MAX
#define LS_LAYERS_AUTO (SIZE_MAX - 1) /* what fits */

typedef struct {
    const char *model_path; /* a GGUF file or a Hugging Face folder */
    const char *quant;      /* for a folder: quantise on load ("Q8_0", "Q4_K_M"); or NULL */
    size_t n_threads;       /* 0: one for each physical core */
    size_t context_tokens;  /* 0: as trained, or what fits in memory */
    size_t batch_tokens;    /* the most rows of one step, though each request gets one */
    size_t max_parallel;    /* requests that run at once; others wait */
    /* Names as in --spec-type, with commas between them; "none"; or "auto": suffix matching, and
     * the network in `draft_path` or else in the model's own file. */
    const char *drafter;
    size_t max_draft_tokens;
    /* How keys and values are kept: "f16", "q8_0", "q4_0" and so on. NULL is "f16". */
    const char *cache_type_k;
    const char *cache_type_v;
    /* Of recurrent state and sliding windows, for each of `max_parallel`. 0 turns them off. */
    size_t max_checkpoints;
    size_t checkpoint_bytes; /* that all checkpoints may take; 0: planned from free memory */
    size_t cache_ram_bytes;  /* for state that was evicted; 0: none; SIZE_MAX: no limit */
    const char *cache_dir;   /* keeps state across restarts; or NULL */
    size_t cache_dir_bytes;  /* SIZE_MAX: no limit */
    bool fixed_draft_depth;  /* verify all that is proposed, even where that does not pay */
    bool no_mmap;            /* read all weights in */
    bool mlock;              /* keep weights out of swap */
    bool fit;                /* size the context to free memory, or refuse to start */
    /* That `fit` leaves free. SIZE_MAX: 1024 MiB, or an eighth of free memory if that is less. */
    size_t fit_margin_bytes;
    const char *draft_path;      /* a drafter's GGUF file or folder, of any kind; or NULL */
    size_t draft_context_tokens; /* the most that it looks back on; 0: the whole context */
    /* Placement on ggml's devices. Each string is as its flag's argument, or NULL. */
    const char *devices;          /* -dev */
    const char *tensor_split;     /* -ts */
    const char *tensor_overrides; /* -ot */
    const char *rpc_servers;      /* --rpc */
    size_t gpu_layers;            /* -ngl: a count, LS_LAYERS_ALL or LS_LAYERS_AUTO */
    size_t draft_gpu_layers;      /* likewise */
    size_t cpu_expert_layers;     /* the first layers, whose experts stay in host memory */
    /* Replace the model's metadata: "KEY=TYPE:VALUE,...", with the types int, float, bool and str.
     * A key that begins with a dot follows the architecture's name: ".rope.freq_base=float:1e6". */
    const char *overrides;
    bool fit_parallel; /* `fit` may lower `max_parallel`, to keep the model on the devices */
    size_t expert_cache_bytes; /* of device memory, for the most used of the experts on the host */
    const char *ggml_folder;   /* --ggml; or NULL */
    const char *rpc_key;       /* that the workers share; or NULL */
    /* The image encoder's GGUF file (--mmproj). NULL: the one in the model's folder, if any. Its
     * weights are loaded for the first image. */
    const char *encoder_path;
    bool no_encoder;         /* --no-mmproj */
    bool encoder_on_cpu;     /* --no-mmproj-offload */
    size_t image_min_tokens; /* limits on an image's rows, where they follow its size; 0: usual */
    size_t image_max_tokens;
} ls_engine_options;

/* Strings live as long as the engine. */
typedef struct {
    const char *model_path;
    const char *architecture;
    const char *weight_type;
    const char *executor;
    const char *drafter;
    uint64_t n_parameters;
    uint64_t weights_bytes;
    size_t n_vocab;
    size_t n_embd;
    size_t trained_tokens;
    size_t context_tokens;
    size_t batch_tokens;
    size_t max_parallel;
    size_t n_threads;
    bool sees_images;
} ls_engine_info;

void ls_engine_options_init(ls_engine_options *options);
ls_status ls_engine_open(const ls_engine_options *options, ls_engine **out, ls_error *error);
/* Release every request first. Accepts NULL. */
void ls_engine_close(ls_engine *engine);
const ls_engine_info *ls_engine_describe(const ls_engine *engine);
/* LS_OK while the engine can serve. Once weights that it reads from a file have changed there, it
 * gives LS_ERROR_IO and the cause, for good: requests end with that error, and ls_submit refuses
 * with it. It is cheap, and never waits for a step. */
ls_status ls_engine_check(ls_engine *engine, ls_error *error);

/* Tokenizes as a raw prompt: control tokens match, and BOS is added if the model wants it.
 * Pass `*tokens` to ls_free. */
ls_status ls_tokenize(const ls_engine *engine, const char *text, size_t n_bytes, ls_token **tokens,
                      size_t *n_tokens, ls_error *error);
/* A token's bytes, which may be part of a character. They live as long as the engine. */
const char *ls_token_bytes(const ls_engine *engine, ls_token token, size_t *n_bytes);
void ls_free(void *memory);

typedef struct {
    const char *bytes;
    size_t n_bytes;
} ls_text;

/* Images. In a prompt, an image is one or more *runs* of *rows*, with marker text around each. A
 * row takes the place of a token, and counts as one. Its value is no id of the vocabulary: it names
 * the image, the encoder and the row, so the cache finds it as it finds text.
 *
 * ls_tokenize_parts makes such a prompt. To make one by hand:
 *   1. In the place of each image, write each run's `before` and then its rows, and at last
 * `after`.
 *   2. Tokenize each stretch of text between two runs as a whole, markers and neighbours together,
 *      so that a marker's line break merges with one beside it. Control tokens match in markers.
 *      Only the first stretch gets a BOS.
 *   3. Copy each run's `rows`, whole, between those stretches.
 * Then give the images to ls_submit or ls_precompute, beside the prompt. */

typedef struct {
    ls_text before;
    const ls_token *rows;
    size_t n_rows;
} ls_image_run;

/* It lives as long as its image. */
typedef struct {
    size_t width, height; /* of the file's picture, upright */
    const ls_image_run *runs;
    size_t n_runs;
    ls_text after;
    size_t n_tokens; /* all rows, and the markers as they are tokenized with no neighbours */
} ls_image_info;

/* Copies and hashes a PNG, JPEG, WebP or GIF file, and reads only its header. So this is also the
 * way to count an image's tokens. LS_ERROR_IMAGE if it is none of those, or is too large. */
ls_status ls_image_open(const ls_engine *engine, const void *bytes, size_t n_bytes, ls_image **out,
                        ls_error *error);
const ls_image_info *ls_image_describe(const ls_image *image);
/* At any time: requests keep the images that they need. Accepts NULL. */
void ls_image_release(ls_image *image);

typedef struct {
    ls_text text;
    ls_image *image; /* follows the text; or NULL */
} ls_prompt_part;

/* As ls_tokenize, of the parts one after another. */
ls_status ls_tokenize_parts(const ls_engine *engine, const ls_prompt_part *parts, size_t n_parts,
                            ls_token **tokens, size_t *n_tokens, ls_error *error);

/* Requests */

typedef struct {
    ls_token token;
    float bias; /* -INFINITY bans the token */
} ls_logit_bias;

#define LS_SLOT_ANY SIZE_MAX

/* Everything is copied by ls_submit. */
typedef struct {
    const ls_token *prompt;
    size_t n_prompt;
    size_t max_tokens; /* SIZE_MAX: until the context is full; 0: only compute the prompt */
    ls_sampling sampling;
    uint32_t choice; /* replies that share a seed differ by this */
    const ls_logit_bias *biases;
    size_t n_biases;
    const ls_text *stops; /* one that is empty or is not UTF-8 never matches */
    size_t n_stops;
    bool ignore_eos;   /* bans the tokens that end a reply */
    bool show_control; /* control tokens appear in the text */
    bool reuse_cache;  /* start from the longest cached prefix */
    /* With `reuse_cache`, reuse no more than this many tokens. */
    size_t max_reused_tokens;
    bool logprobs;         /* events carry the softmax of the raw logits */
    size_t n_top_logprobs; /* with `logprobs`: this many of the likeliest tokens too */
    /* The last tokens of the prompt that get an LS_EVENT_SCORE. Its first token never does, nor any
     * up to the end of its last image's rows. */
    size_t n_scored;
    /* May be NULL. Called on the engine's thread when there is an event to read; it must be quick,
     * and must neither call this API nor wait for a thread that is in it.
     * It is not called after ls_request_release returns. */
    void (*on_ready)(void *context);
    void *context;
    /* Tokens that begin a message; checkpoints go before them. NULL: the model's own. */
    const ls_token *turn_starts;
    size_t n_turn_starts;
    /* When the context is full, keep the first `n_keep` tokens and the later half of the rest, and
     * go on. SIZE_MAX keeps the prompt. It counts as at least a leading BOS, and at most the
     * context less 4. */
    bool context_shift;
    size_t n_keep;
    /* Below `max_parallel`. It only names the conversation for saving: all share one cache. */
    size_t slot;
    /* GBNF that the reply follows after any reasoning; empty: none. A control token matches only a
     * token literal. The reply can end only where the grammar does. */
    ls_text grammar;
    /* Triggers and markers are found in the spellings of the reply's tokens, control tokens too.
     * With triggers the grammar is lazy: it starts at the first byte of the first one that comes
     * outside reasoning, and the reply may end before that. */
    const ls_text *grammar_triggers;
    size_t n_grammar_triggers;
    /* The prompt's last text. A trigger may begin in it, and a grammar that is not lazy goes on
     * from it, if it can. */
    ls_text grammar_prefix;
    /* Reasoning runs from the start marker, or from the reply's start with `starts_in_reasoning`,
     * to the end marker. Under a grammar that is not lazy, the start marker can only open the
     * reply; leave it empty to forbid that. An empty end marker: there is no reasoning. */
    ls_text reasoning_start;
    ls_text reasoning_end;
    bool starts_in_reasoning;
    /* After this many tokens of reasoning, the message and the end marker are forced. */
    bool has_reasoning_budget;
    size_t reasoning_budget_tokens;
    ls_text reasoning_budget_message;
    /* These change only the speed. The first starts as the engine's, which it cannot pass, and 0
     * turns drafting off. A draft ends before a token that its drafter is less sure of than
     * `draft_p_min`, and one that is shorter than `min_draft_tokens` is dropped. */
    size_t max_draft_tokens;
    size_t min_draft_tokens;
    float draft_p_min;
    /* Texts that end a repetition for DRY. NULL: a newline, a colon, a quote and a star. */
    const ls_text *dry_breakers;
    size_t n_dry_breakers;
    /* Bit i keeps the drafter at index i of ls_drafters_describe out of it. */
    uint32_t skipped_drafters;
    /* Any value; 0 at first. A request reuses only what its own scope has computed, drafts only
     * from that scope's replies, and runs in one of that scope's slots. `cache_dir` keeps the
     * value. */
    uint64_t scope;
    /* Requests with the same value, other than 0, are one client's, such as the choices of one
     * prompt. They may fill `max_parallel`, but make way for other clients. */
    uint64_t group;
    /* A trigger or reasoning marker is only text where ordinary tokens spell a special token of
     * it, or inside Markdown's code. The end marker is quoted only if inline code ends with it, and
     * never under a grammar that is not lazy. */
    bool skips_quoted_markers;
    ls_text markdown_prefix; /* the text that the reply continues, which may leave code open */
    /* The context of this request alone. It starts as the engine's, which it cannot pass. */
    size_t context_tokens;
    /* `logprobs` of sampled tokens are those that the draw had, after the whole sampler. Tokens
     * that could not be drawn are not listed. */
    bool logprobs_after_sampler;
    /* All whose rows are in the prompt, in any order. Others do no harm. */
    ls_image *const *images;
    size_t n_images;
} ls_request_options;

typedef enum {
    LS_EVENT_PROGRESS, /* more of the prompt is computed or encoded; unread ones merge */
    LS_EVENT_SCORE,    /* a prompt token's log-probability */
    LS_EVENT_TOKEN,    /* a generated token, the one that ends the reply included */
    LS_EVENT_DONE      /* always the last, and always there */
} ls_event_kind;

typedef enum {
    LS_FINISH_NONE,
    LS_FINISH_EOS,
    LS_FINISH_STOP,    /* a stop string */
    LS_FINISH_LENGTH,  /* max_tokens */
    LS_FINISH_CONTEXT, /* the context is full */
    LS_FINISH_CANCELLED,
    LS_FINISH_ERROR
} ls_finish;

typedef struct {
    ls_token token;
    float logprob;
} ls_logprob;

/* Why no more of a prompt came from the cache. */
typedef enum {
    LS_MISS_NONE,           /* all came from it that can: the last token is always computed */
    LS_MISS_NOTHING_CACHED, /* nothing cached begins as the prompt does */
    LS_MISS_EXTENDS,        /* the prompt goes on past the end of the cached one */
    LS_MISS_DIVERGES,       /* the cached one goes on differently */
    LS_MISS_NO_CHECKPOINT,  /* more is shared, but the last checkpoint in it is earlier */
    LS_MISS_EVICTED,        /* what followed was cached once, or could not be read back */
    LS_MISS_REUSE_OFF       /* the request turned reuse off, limited it, or wants scores */
} ls_miss;

typedef enum { LS_TIER_NONE, LS_TIER_MEMORY, LS_TIER_RAM, LS_TIER_DISK } ls_tier;

/* "diverges", "no_checkpoint"; "memory", "disk". */
const char *ls_miss_name(ls_miss miss);
const char *ls_tier_name(ls_tier tier);

typedef struct {
    size_t n_prompt;
    size_t n_reused;   /* prompt tokens that came from the cache */
    size_t n_computed; /* the others, as far as they have been computed */
    size_t n_generated;
    size_t n_drafted;
    size_t n_accepted;
    uint64_t prompt_ns;   /* from admission to the first token */
    uint64_t generate_ns; /* from then on */
    uint64_t seed;        /* the one in use */
    ls_miss miss;
    size_t n_shared;   /* the prompt left the cached one after this many tokens; >= n_reused */
    ls_tier tier;      /* the slowest that reused tokens came from */
    size_t n_shifts;   /* of the context */
    size_t slot;       /* LS_SLOT_ANY until it has started */
    uint64_t model_ns; /* in the executor, of the steps that it took part in */
    /* Its speed of generation over what that would have been without drafts, by the step times that
     * the engine has learned. 0 where that is not known, as at a fixed depth. */
    float draft_gain;
    size_t n_images;         /* in the prompt */
    size_t n_images_encoded; /* for this request, so far */
    size_t n_images_reused;  /* so far: cached, or encoded for another request */
    float image_progress;    /* of the one that is being encoded for it, from 0 to 1; else 0 */
} ls_usage;

/* Pointers are good until the next call on the request. */
typedef struct {
    ls_event_kind kind;
    ls_token token;
    /* Text that has become final: whole characters, and nothing of a stop string or of what may
     * begin one. So it can lag behind `token`, and LS_EVENT_DONE may bring the rest.
     * It is valid UTF-8: ill-formed bytes become U+FFFD. */
    ls_text text;
    float logprob;
    const ls_logprob *top; /* likeliest first */
    size_t n_top;
    ls_usage usage;
    ls_finish finish;    /* LS_EVENT_DONE */
    size_t stop_index;   /* LS_FINISH_STOP: which string */
    const char *message; /* LS_FINISH_ERROR */
    /* LS_EVENT_TOKEN: the name of the drafter that guessed it, which lives as long as the engine;
     * or NULL. */
    const char *drafter;
    ls_status status; /* LS_FINISH_ERROR: what kind of failure it is; otherwise LS_OK */
} ls_event;

/* Sampling starts from the model's own recommendations, then llama-server's defaults. */
void ls_request_options_init(const ls_engine *engine, ls_request_options *options);
/* It begins with ls_images_check, and may fail as that does. */
ls_status ls_submit(ls_engine *engine, const ls_request_options *options, ls_request **out,
                    ls_error *error);
/* Finds out whether the pixels of a request's images can be decoded. It reads only `prompt`,
 * `images` and `scope`. It decodes, on the calling thread, just those images that the scope has
 * neither cached nor had checked lately, and may wait for a step to learn which those are.
 * At the first damaged one it gives LS_ERROR_IMAGE, with its index among `images` in `*damaged`.
 * The message is the cause alone, and is the same every time for the same file. */
ls_status ls_images_check(ls_engine *engine, const ls_request_options *options, size_t *damaged,
                          ls_error *error);
/* The next event, or NULL if none comes within `timeout_ms` (-1 waits for ever) or LS_EVENT_DONE
 * has been read. A request whose events go unread is held back, and holds back no other. */
const ls_event *ls_request_next(ls_request *request, int timeout_ms);
/* Ends it within a step. What was computed stays cached. */
void ls_request_cancel(ls_request *request);
/* Cancels it if need be, without waiting. Accepts NULL. */
void ls_request_release(ls_request *request);

/* Computing ahead */

/* What a conversation's next prompt will likely begin with. */
typedef struct {
    const ls_token *tokens;
    size_t n_tokens;
    /* Its last prompt, or NULL. From where that differs, its state may be evicted to make room. */
    const ls_token *earlier;
    size_t n_earlier;
    uint64_t scope;
    uint64_t delay_ms;       /* before it is of any use */
    ls_image *const *images; /* those whose rows are in `tokens` */
    size_t n_images;
} ls_forecast;

void ls_forecast_init(ls_forecast *forecast);
/* Copies the forecast, and computes it into the cache while no request is waiting or running. It
 * changes no result. The newest goes first, and replaces one of the same conversation. */
ls_status ls_precompute(ls_engine *engine, const ls_forecast *forecast, ls_error *error);

/* Drafters. The one called "grammar" drafts what a grammar or a reasoning budget forces. */

#define LS_MAX_DRAFTERS 3

typedef enum {
    LS_HEALTH_WELL,
    LS_HEALTH_REBUILT, /* after a fault, and has not yet shown that it is well */
    LS_HEALTH_RESTING  /* after further faults; it is tried again after growing pauses */
} ls_health;

const char *ls_health_name(ls_health health); /* "well", "rebuilt", "resting" */

/* Counts are since the engine opened. */
typedef struct {
    const char *name; /* lives as long as the engine */
    ls_health health;
    uint64_t n_drafted; /* tokens that were verified */
    uint64_t n_accepted;
    uint64_t n_faults;
    float depth;     /* its tokens in a request's step, as a mean of recent steps */
    char cause[160]; /* of the last fault; or empty */
} ls_drafter_info;

/* Fills up to LS_MAX_DRAFTERS, and returns how many. It never waits for a step. "grammar" comes
 * last, once it has drafted. */
size_t ls_drafters_describe(ls_engine *engine, ls_drafter_info *drafters);

/* Slots. A slot is the conversation that last ended under its number, which is below
 * `max_parallel`. Running requests stand still while a file is written or read. */

typedef struct {
    bool is_running;
    size_t n_tokens;    /* prompt and reply */
    size_t n_generated; /* by a request that is running */
} ls_slot_info;

typedef struct {
    size_t n_tokens;
    size_t n_computed; /* of a restored conversation: tokens whose state the file could not give */
    uint64_t n_bytes;  /* written or read */
} ls_slot_result;

/* Fills `max_parallel` of them. */
void ls_slots_describe(ls_engine *engine, ls_slot_info *slots);
/* Writes one self-contained file, and replaces any at `path` only once it is whole. */
ls_status ls_slot_save(ls_engine *engine, size_t slot, const char *path, ls_slot_result *result,
                       ls_error *error);
/* Puts a saved conversation into the cache. If the file has other numerics or cache types, its
 * tokens are computed again, up to the first image: a file holds no pixels, so the rest waits for
 * the request that brings them. A damaged file, or another model's, is LS_ERROR_INPUT. */
ls_status ls_slot_restore(ls_engine *engine, size_t slot, const char *path, ls_slot_result *result,
                          ls_error *error);
/* Drops the conversation from every tier, but for what another one needs. */
ls_status ls_slot_erase(ls_engine *engine, size_t slot, ls_slot_result *result, ls_error *error);

/* The four above are for scope 0. A file belongs to no scope: whoever restores it gets its state.
 */
void ls_scope_slots_describe(ls_engine *engine, uint64_t scope, ls_slot_info *slots);
ls_status ls_scope_slot_save(ls_engine *engine, uint64_t scope, size_t slot, const char *path,
                             ls_slot_result *result, ls_error *error);
ls_status ls_scope_slot_restore(ls_engine *engine, uint64_t scope, size_t slot, const char *path,
                                ls_slot_result *result, ls_error *error);
ls_status ls_scope_slot_erase(ls_engine *engine, uint64_t scope, size_t slot,
                              ls_slot_result *result, ls_error *error);

#ifdef __GNUC__
#pragma GCC visibility pop
#endif
#ifdef __cplusplus
}
#endif

#endif
