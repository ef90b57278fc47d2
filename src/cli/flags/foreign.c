/* foreign.c: what is refused, what is ignored, and why. docs/guides/llama-server.md lists both. */
#include "cli/flags/foreign.h"

#define REFUSED(why) .reason = (why), .is_refused = true
#define IGNORED(why) .reason = (why)

static const char NO_MEDIA[] = "video and sound are not read: each becomes a note in the prompt";
static const char ONLY_INLINE[] = "images come inside requests: no file or address is opened";
static const char NO_ADAPTERS[] = "adapters are not applied; merge them into the model";
static const char NO_EMBEDDINGS[] = "this server only generates text";
static const char NO_ROUTER[] = "one server has one model; llama-swap can switch between several";
static const char NO_TOOLS[] = "this server runs no tools, and opens no proxy or tunnel";
static const char NO_SAMPLER[] = "there is no such sampler";
static const char ALWAYS_PARSED[] = "replies are always parsed for reasoning and tool calls";
static const char ALWAYS_CONTINUED[] = "a final assistant message is always continued";
static const char OWN_SCHEDULING[] = "one pool of threads does all the work; taskset can place it";
static const char ONE_CACHE[] = "all requests share one cache, which is matched to the token";
static const char OWN_CHECKPOINTS[] = "checkpoints are placed at the starts of messages";
static const char OWN_LOADING[] = "weights are repacked as they load, as far as memory allows";
static const char OWN_PLACEMENT[] = "buffers, caches and operations go where their layers are";
static const char OWN_DRAFTING[] = "drafting tunes itself";
static const char DRAFTER_FOLLOWS[] = "the drafter has the model's threads, devices and settings";
static const char OWN_LOG[] = "the log has one format, and holds no prompts";
static const char OWN_PAGE[] = "the web page keeps its settings in the browser";
static const char SAME_ANYWAY[] = "it would change nothing";

/* clang-format off */
const foreign_flag foreign_flags[] = {
    {"--ssl-key-file, --ssl-cert-file", 1, "SSL_KEY_FILE, SSL_CERT_FILE",
     REFUSED("traffic would be in the clear; let a reverse proxy provide TLS")},
    {"--path", 1, "STATIC_PATH", REFUSED("no files are served; the web page is built in")},
    {"--lora, --control-vector, --lora-scaled, --control-vector-scaled", 1, REFUSED(NO_ADAPTERS)},
    {"-mv, --model-vocoder, -hfv, -hfrv, --hf-repo-v, -hffv, --hf-file-v", 1,
     "HF_REPO_V, HF_FILE_V", REFUSED(NO_EMBEDDINGS)},
    {"--embedding, --embeddings, --rerank, --reranking", 0, "EMBEDDINGS, RERANKING",
     REFUSED(NO_EMBEDDINGS)},
    {"--models-dir, --models-preset", 1, "MODELS_DIR, MODELS_PRESET", REFUSED(NO_ROUTER)},
    {"-mu, --model-url, -dr, --docker-repo", 1, "MODEL_URL, DOCKER_REPO",
     REFUSED("only the Hugging Face hub is asked; use -hf, or download the file and use -m")},
    {"--ple, --shard", 1, "SHARD", REFUSED("the parts of a model are found by their names")},
    {"--embd-gemma-default, --fim-qwen-*, --gpt-oss-*, --vision-gemma-*", 0,
     REFUSED("there are no presets; name the model with -hf")},
    {"--tools, --mcp-servers-config, --mcp-servers-json", 1,
     "TOOLS, MCP_SERVERS_CONFIG, MCP_SERVERS_JSON", REFUSED(NO_TOOLS)},
    {"-ag, --agent, --connect, --ui-mcp-proxy, --webui-mcp-proxy", 0,
     "AGENT, CONNECT, UI_MCP_PROXY, WEBUI_MCP_PROXY", REFUSED(NO_TOOLS)},
    {"--mirostat", 1, REFUSED(NO_SAMPLER), .harmless = "0"},
    {"--adaptive-target", 1, REFUSED(NO_SAMPLER), .harmless = "-*"},
    {"--tfs", 1, REFUSED(NO_SAMPLER), .harmless = "1, 1.0"},
    {"-gan, --grp-attn-n", 1, "GRP_ATTN_N", REFUSED("there is no self-extend; see --rope-scaling"),
     .harmless = "1"},
    {"--spm-infill", 0, REFUSED("/infill puts the prefix before the suffix")},
    {"--skip-chat-parsing", 0, "SKIP_CHAT_PARSING", REFUSED(ALWAYS_PARSED)},
    {"--no-prefill-assistant", 0, "NO_PREFILL_ASSISTANT", REFUSED(ALWAYS_CONTINUED)},
    {"-spf, --system-prompt-file", 1, REFUSED("a system prompt comes with each request")},
    {"--reasoning-loop-guard", 1, "REASONING_LOOP_GUARD",
     REFUSED("loops are not detected; see --reasoning-budget and --dry-multiplier"),
     .harmless = "off"},
    {"--kv-tail-tokens, --cache-type-k-swa, --cache-type-v-swa", 1,
     "KV_TAIL_TOKENS, CACHE_TYPE_K_SWA, CACHE_TYPE_V_SWA",
     REFUSED("all keys have the type of -ctk, and all values that of -ctv"), .harmless = "0"},
    {"--spec-synth-len, --spec-synth-rates", 1, "SPEC_SYNTH_LEN, SPEC_SYNTH_RATES",
     REFUSED("only drafts that are right are accepted")},
    {"-cl, --cache-list", 0, REFUSED("downloads are in the hub's cache, which 'hf cache ls' lists")},
    {"--license", 0, REFUSED("the licence is MIT, and its text is in the file LICENSE")},

    {"-fa, --flash-attn", FOREIGN_OPTIONAL_VALUE, "FLASH_ATTN", IGNORED("attention is always fused")},
    {"-kvu, --kv-unified, -no-kvu, --no-kv-unified, --cache-idle-slots, --no-cache-idle-slots, "
     "--clear-idle, --no-clear-idle", 0, "KV_UNIFIED, CACHE_IDLE_SLOTS", IGNORED(ONE_CACHE)},
    {"--kv-unified-per-slot, --cache-reuse, -sps, --slot-prompt-similarity, -dt, --defrag-thold", 1,
     "KV_UNIFIED_PER_SLOT, CACHE_REUSE, DEFRAG_THOLD", IGNORED(ONE_CACHE)},
    {"--swa-full", 0, "SWA_FULL", IGNORED(OWN_CHECKPOINTS)},
    {"-cms, --checkpoint-min-step, -cpent, --checkpoint-every-n-tokens", 1,
     "CHECKPOINT_MIN_SPACING_NT, CHECKPOINT_EVERY_NT", IGNORED(OWN_CHECKPOINTS)},
    {"-cb, --cont-batching, -nocb, --no-cont-batching", 0, "CONT_BATCHING",
     IGNORED("requests always share steps")},
    {"-tb, --threads-batch, --threads-http, -C, -Cr, -Cb, -Crb, --cpu-mask, --cpu-range, "
     "--cpu-strict, --prio, --poll, --cpu-mask-batch, --cpu-range-batch, --cpu-strict-batch, "
     "--prio-batch, --poll-batch", 1, "THREADS_HTTP", IGNORED(OWN_SCHEDULING)},
    {"--repack, -nr, --no-repack, -dio, --direct-io, -ndio, --no-direct-io, --warmup, --no-warmup, "
     "--check-tensors", 0, "REPACK, DIO", IGNORED(OWN_LOADING)},
    {"-lzm, --lazy-mode", 1, "LAZY_MODE", IGNORED(OWN_LOADING)},
    {"-fitc, --fit-ctx", 1, "FIT_CTX", IGNORED("-c sets a context that fitting leaves alone")},
    {"--no-host, -kvo, --kv-offload, -nkvo, --no-kv-offload, --op-offload, --no-op-offload, -bs, "
     "--backend-sampling", 0, "NO_HOST, KV_OFFLOAD, BACKEND_SAMPLING", IGNORED(OWN_PLACEMENT)},
    {"--moe-cache-cpu-share", 1, "MOE_CACHE_CPU_SHARE",
     IGNORED("the CPU computes every miss, and the cache fills in the background")},
    {"-ncffn, --n-cpu-ffn", 1, "N_CPU_FFN",
     IGNORED("-ngl, -ncmoe and -ot place the weights")},
    {"--spec-default, --spec-dflash-default", 0, IGNORED("drafting is on by default")},
    {"--spec-draft-cpu-moe, -cmoed, --cpu-moe-draft, --spec-draft-backend-sampling, "
     "--no-spec-draft-backend-sampling", 0, "SPEC_DRAFT_CPU_MOE, SPEC_DRAFT_BACKEND_SAMPLING",
     IGNORED(DRAFTER_FOLLOWS)},
    {"-td, -tbd, -Cd, -Crd, -Cbd, -Crbd, --threads-draft, --threads-batch-draft, --cpu-mask-draft, "
     "--cpu-range-draft, --cpu-strict-draft, --prio-draft, --poll-draft, --cpu-mask-batch-draft, "
     "--cpu-range-batch-draft, --cpu-strict-batch-draft, --prio-batch-draft, --poll-batch-draft, "
     "--spec-draft-threads, --spec-draft-threads-batch, --spec-draft-cpu-*, --spec-draft-prio, "
     "--spec-draft-prio-batch, --spec-draft-poll, --spec-draft-poll-batch, -devd, --device-draft, "
     "--spec-draft-device, -otd, --override-tensor-draft, --spec-draft-override-tensor, -ncmoed, "
     "--n-cpu-moe-draft, --spec-draft-n-cpu-moe, --spec-draft-ncmoe, -ctkd, -ctvd, "
     "--cache-type-k-draft, --cache-type-v-draft, --spec-draft-type-k, --spec-draft-type-v, "
     "--spec-draft-n-ubatch, --spec-draft-sampling, --spec-draft-temp, --spec-draft-top-k, "
     "--draft-topk", 1,
     "SPEC_DRAFT_CACHE_TYPE_K, SPEC_DRAFT_CACHE_TYPE_V, SPEC_DRAFT_N_CPU_MOE, SPEC_DRAFT_N_UBATCH, "
     "SPEC_DRAFT_SAMPLING", IGNORED(DRAFTER_FOLLOWS)},
    {"--spec-ngram-*, --spec-dm-*, --spec-draft-p-split, --draft-p-split, --spec-branch-budget, "
     "--tree-budget, --spec-dflash-max-slots, --dflash-max-slots, -lcs, --lookup-cache-static, "
     "-lcd, --lookup-cache-dynamic", 1, "SPEC_DRAFT_P_SPLIT", IGNORED(OWN_DRAFTING)},
    {"--spec-replace, --spec-draft-replace", 2,
     IGNORED("a drafter must have the model's vocabulary")},
    {"--no-jinja", 0, "NO_JINJA", IGNORED("the model's own Jinja template is always used")},
    {"--perf, --no-perf, --log-jsonl, --no-log-jsonl, --log-prefix, --no-log-prefix, "
     "--log-timestamps, --no-log-timestamps, --verbose-prompt", 0,
     "PERF, LOG_JSONL, LOG_PREFIX, LOG_TIMESTAMPS", IGNORED(OWN_LOG)},
    {"--log-colors", FOREIGN_OPTIONAL_VALUE, "LOG_COLORS, LLAMA_LOG_COLORS", IGNORED(OWN_LOG)},
    {"--log-format, --log-prompts-dir", 1, IGNORED(OWN_LOG)},
    {"--ui-config, --webui-config, --ui-config-file, --webui-config-file", 1,
     "UI_CONFIG, WEBUI_CONFIG, UI_CONFIG_FILE, WEBUI_CONFIG_FILE", IGNORED(OWN_PAGE)},
    {"--props", 0, "ENDPOINT_PROPS", IGNORED("/props can only be read")},
    {"--reuse-port", 0, "REUSE_PORT", IGNORED("one server has a port to itself")},
    {"--media-allow-private-urls", 0, "MEDIA_ALLOW_PRIVATE_URLS", IGNORED(ONLY_INLINE)},
    {"--media-path", 1, IGNORED(ONLY_INLINE)},
    {"--mtmd-batch-max-tokens", 1, "MTMD_BATCH_MAX_TOKENS", IGNORED("images are encoded in slices")},
    {"--video-*", 1, "VIDEO_FPS, VIDEO_TIMESTAMP_INTERVAL, VIDEO_FFMPEG_DIR", IGNORED(NO_MEDIA)},
    /* These only tune what is refused above, or turn it off. */
    {"--no-skip-chat-parsing, --prefill-assistant, -no-ag, --no-agent, --no-ui-mcp-proxy, "
     "--no-webui-mcp-proxy, --ui-mcp-proxy-allow-private-urls, --allow-unauthenticated-tools, "
     "--models-autoload, --no-models-autoload, --lora-init-without-apply, --tts-use-guide-tokens, "
     "--penalize-nl", 0,
     "PREFILL_ASSISTANT, MODELS_AUTOLOAD, UI_MCP_PROXY_ALLOW_PRIVATE_URLS, "
     "ALLOW_UNAUTHENTICATED_TOOLS", IGNORED(SAME_ANYWAY)},
    {"--mirostat-lr, --mirostat-ent, --adaptive-decay, -gaw, --grp-attn-w, --pooling, "
     "--embd-normalize, --tools-runtime, --connect-code, --models-max, --models-memory-margin, "
     "--tags, --tts-lang, --tts-voice, --reasoning-loop-*, --kv-tail-type", 1,
     "POOLING, TAGS, TOOLS_RUNTIME, CONNECT_CODE, MODELS_MAX, MODELS_MEMORY_MARGIN, KV_TAIL_TYPE",
     IGNORED(SAME_ANYWAY)},
    {"--control-vector-layer-range", 2, IGNORED(SAME_ANYWAY)},
};
/* clang-format on */

const size_t foreign_flags_count = COUNT_OF(foreign_flags);
