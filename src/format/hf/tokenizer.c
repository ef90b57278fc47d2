/* tokenizer.c: the vocabulary, merges, special ids and chat templates of a Hugging Face folder.
 * The parsed files are several times the size of the result, so they live in a scratch arena. */
#include "format/hf/tokenizer.h"

#include "base/json.h"
#include "base/log.h"
#include "base/os.h"
#include "format/hf/tiktoken.h"
#include "format/hf/tokenizer_pipeline.h"
#include "format/hf/tokenizer_rules.h"
#include "format/hf/tokenizer_types.h"
#include "format/model_store.h"

#define ID_NONE UINT32_MAX

typedef struct {
    str spelling;
    token_type type; /* 0 until a file names the id */
    uint32_t first_merge;
} entry;

typedef struct {
    arena *mem, *scratch;
    const char *folder;
    value metadata;
    value config, root, settings, special_map, generation; /* the files; undefined if absent */
    hf_pipeline pipeline;
    value ids; /* a dict from spellings */
    entry *entries;
    size_t n_vocab;
} importer;

static error_code read_json(importer *im, const char *name, value *out, error_info *err) {
    const char *path = arena_printf(im->scratch, "%s/%s", im->folder, name);
    if (path == NULL) {
        return error_memory(err);
    }
    if (os_path_kind_of(path) == OS_PATH_MISSING) {
        return ERROR_NONE;
    }
    TRY(model_store_read_json(im->scratch, path, out, err));
    return out->kind == VALUE_DICT ? ERROR_NONE
                                   : error_set(err, ERROR_INPUT, "%s holds %s, not an object", path,
                                               value_kind_name(*out));
}

static uint32_t id_from(const importer *im, value id) {
    return id.kind == VALUE_INT && (uint64_t)id.integer < im->n_vocab ? (uint32_t)id.integer
                                                                      : ID_NONE;
}

/* `token` is a spelling, or an object that has one as its content. */
static uint32_t id_spelled(const importer *im, value token) {
    const value spelling = token.kind == VALUE_DICT ? value_get(token, "content") : token;
    return spelling.kind == VALUE_STRING ? id_from(im, value_get_str(im->ids, spelling.string))
                                         : ID_NONE;
}

/* Vocabulary */

static error_code read_base_tokens(importer *im, error_info *err) {
    const bool has_bytes =
        !im->pipeline.byte_level && hf_flag(value_get(im->root, "model"), "byte_fallback", false);
    for (size_t i = 0; i < value_count(im->ids); i++) {
        const str spelling = value_key_at(im->ids, i).string;
        const uint32_t id = id_from(im, value_at(im->ids, i));
        if (id == ID_NONE) {
            return error_set(err, ERROR_INPUT,
                             "the id of token \"%.*s\" is not among the embedding's %zu rows",
                             STR_ARG(spelling), im->n_vocab);
        }
        const bool is_byte = has_bytes && spelling.len == 6 && spelling.ptr[5] == '>' &&
                             str_starts_with(spelling, STR("<0x"));
        im->entries[id] = (entry){spelling, is_byte ? TOKEN_BYTE : TOKEN_NORMAL, ID_NONE};
    }
    return ERROR_NONE;
}

static void list_if(importer *im, bool applies, const char *key, value id) {
    if (applies) {
        if (!value_is_set(value_get(im->metadata, key))) {
            value_set(im->mem, im->metadata, key, value_list_create(im->mem));
        }
        value_push(im->mem, value_get(im->metadata, key), id);
    }
}

static error_code add_token(importer *im, value token, value id_value, error_info *err) {
    const value content = value_get(token, "content");
    if (content.kind != VALUE_STRING || id_value.kind != VALUE_INT) {
        return error_set(err, ERROR_INPUT, "an added token lacks its id or its content");
    }
    const str spelling = content.string;
    const uint32_t id = id_from(im, id_value);
    if (id == ID_NONE) {
        log_write(LOG_WARNING, "leaving out the token %s: the model has no row %lld", spelling.ptr,
                  (long long)id_value.integer);
        return ERROR_NONE;
    }
    if (hf_flag(token, "single_word", false)) {
        return error_set(err, ERROR_UNSUPPORTED, "unsupported single_word on the added token %s",
                         spelling.ptr);
    }
    list_if(im, hf_flag(token, "lstrip", false), KEY_LSTRIP_IDS, id_value);
    list_if(im, hf_flag(token, "rstrip", false), KEY_RSTRIP_IDS, id_value);
    /* Published GGUF files also make control tokens of Qwen's "<|fim_prefix|>" and its kin. */
    const bool is_control =
        !token_stays_visible(spelling) &&
        (hf_flag(token, "special", false) ||
         (str_starts_with(spelling, STR("<|")) && str_ends_with(spelling, STR("|>"))) ||
         (str_starts_with(spelling, STR("<｜")) && str_ends_with(spelling, STR("｜>"))));
    /* Gemma 3 lists its runs of spaces, but in a form that text never has: merges give them. */
    if (!is_control && im->entries[id].type == TOKEN_NORMAL &&
        !hf_flag(token, "normalized", true) && str_starts_with(spelling, STR(SPACE_MARK))) {
        return ERROR_NONE;
    }
    im->entries[id] = (entry){spelling, is_control ? TOKEN_CONTROL : TOKEN_USER_DEFINED, ID_NONE};
    value_set_str(im->scratch, im->ids, spelling, id_value);
    return ERROR_NONE;
}

static error_code read_added_tokens(importer *im, error_info *err) {
    const value added = value_get(im->root, "added_tokens");
    for (size_t i = 0; i < value_count(added); i++) {
        TRY(add_token(im, value_at(added, i), value_get(value_at(added, i), "id"), err));
    }
    /* transformers also adds the tokens that only tokenizer_config.json lists. */
    const value listed = value_get(im->settings, "added_tokens_decoder");
    for (size_t i = 0; listed.kind == VALUE_DICT && i < value_count(listed); i++) {
        value id = {0};
        TRY(json_parse(im->scratch, value_key_at(listed, i).string, &id, err));
        if (id_from(im, id) != ID_NONE && im->entries[id.integer].type == 0) {
            TRY(add_token(im, value_at(listed, i), id, err));
        }
    }
    return ERROR_NONE;
}

/* A merge is "left right" in older files and ["left", "right"] in newer ones. */
static bool parse_merge(value merge, str *left, str *right) {
    if (merge.kind == VALUE_STRING) {
        const size_t space = str_find(merge.string, STR(" "), 1);
        if (space == SIZE_MAX) {
            return false;
        }
        *left = str_slice(merge.string, 0, space);
        *right = str_slice(merge.string, space + 1, merge.string.len);
        return true;
    }
    if (value_count(merge) != 2 || value_at(merge, 0).kind != VALUE_STRING ||
        value_at(merge, 1).kind != VALUE_STRING) {
        return false;
    }
    *left = value_at(merge, 0).string;
    *right = value_at(merge, 1).string;
    return true;
}

/* Words hold no plain space in either style, so a merge with one can never apply. */
static bool can_apply(const importer *im, str left, str right) {
    return str_find(left, STR(" "), 0) == SIZE_MAX && str_find(right, STR(" "), 0) == SIZE_MAX &&
           !(im->pipeline.splits_at_space && str_starts_with(right, STR(SPACE_MARK)));
}

static error_code import_merges(importer *im, strbuf *line, error_info *err) {
    const value merges = value_get(value_get(im->root, "model"), "merges");
    const value lines = value_list_create(im->mem);
    for (size_t rank = 0; rank < value_count(merges); rank++) {
        str left = {0};
        str right = {0};
        if (!parse_merge(value_at(merges, rank), &left, &right)) {
            return error_set(err, ERROR_INPUT, "merge %zu is not a pair of tokens", rank);
        }
        if (!can_apply(im, left, right)) {
            continue;
        }
        strbuf_truncate(line, 0);
        strbuf_add(line, left);
        strbuf_add(line, right);
        const uint32_t id = id_spelled(im, value_str(strbuf_str(line)));
        strbuf_truncate(line, size_min(left.len, line->len));
        strbuf_add_char(line, ' ');
        strbuf_add(line, right);
        if (line->failed) {
            return error_memory(err);
        }
        if (id == ID_NONE) {
            return error_set(err, ERROR_INPUT, "the merge \"%s\" gives no token", line->ptr);
        }
        im->entries[id].first_merge = (uint32_t)size_min(rank, im->entries[id].first_merge);
        value_push(im->mem, lines, value_str_copy(im->mem, strbuf_str(line)));
    }
    value_set(im->mem, im->metadata, "tokenizer.ggml.merges", lines);
    return ERROR_NONE;
}

static void export_tokens(importer *im) {
    arena *mem = im->mem;
    const value spellings = value_list_create(mem);
    const value types = value_list_create(mem);
    for (size_t id = 0; id < im->n_vocab; id++) {
        const entry *e = &im->entries[id];
        const char *padding = e->type == 0 ? arena_printf(mem, "[PAD%zu]", id) : NULL;
        value_push(mem, spellings,
                   padding != NULL ? value_text(padding) : value_str_copy(mem, e->spelling));
        value_push(mem, types, value_int(e->type != 0 ? e->type : TOKEN_UNUSED));
    }
    value_set(mem, im->metadata, "tokenizer.ggml.tokens", spellings);
    value_set(mem, im->metadata, "tokenizer.ggml.token_type", types);
}

/* For programs that merge SentencePiece vocabularies by score alone: an earlier merge is better. */
static void export_scores(importer *im) {
    const value scores = value_list_create(im->mem);
    for (size_t id = 0; id < im->n_vocab; id++) {
        const entry *e = &im->entries[id];
        const double score = e->type == TOKEN_NORMAL ? -(double)(float)e->first_merge : 0.0;
        value_push(im->mem, scores, value_float(score));
    }
    value_set(im->mem, im->metadata, "tokenizer.ggml.scores", scores);
}

/* Special ids */

/* The token that the tokenizer's own files give a role, which makes it a control token. */
static uint32_t named_id(importer *im, const char *role) {
    uint32_t id = id_spelled(im, value_get(im->settings, role));
    if (id == ID_NONE) {
        id = id_spelled(im, value_get(im->special_map, role));
    }
    if (id != ID_NONE) {
        im->entries[id].type = TOKEN_CONTROL;
    }
    return id;
}

/* Appends the ids under `key`, one or a list in each of the model's two files, that `ids` lacks.
 * Configurations often keep a default that is outside a small vocabulary. */
static void collect_ids(const importer *im, const char *key, value ids) {
    enum { MAX_IDS = 64 };
    const value sources[] = {value_get(im->generation, key), value_get(im->config, key)};
    for (size_t s = 0; s < COUNT_OF(sources); s++) {
        const bool is_list = sources[s].kind == VALUE_LIST;
        for (size_t i = 0; i < (is_list ? size_min(value_count(sources[s]), MAX_IDS) : 1); i++) {
            const uint32_t id = id_from(im, is_list ? value_at(sources[s], i) : sources[s]);
            bool is_new = id != ID_NONE;
            for (size_t k = 0; k < value_count(ids); k++) {
                is_new &= value_at(ids, k).integer != id;
            }
            if (is_new) {
                value_push(im->mem, ids, value_int(id));
            }
        }
    }
}

/* The ids for a role, best source first. `framing` is the one that the post-processor adds. */
static value role_ids(importer *im, uint32_t framing, const char *role, const char *key) {
    const value ids = value_list_create(im->mem);
    const uint32_t named = named_id(im, role);
    if (framing != ID_NONE) {
        value_push(im->mem, ids, value_int(framing));
    }
    if (named != ID_NONE && named != framing) {
        value_push(im->mem, ids, value_int(named));
    }
    collect_ids(im, key, ids);
    return ids;
}

typedef struct {
    bool add_bos, add_eos;
    uint32_t bos, eos;
} framing;

/* A post-processor's template decides. Without one, tokenizer_config.json does. */
static error_code read_framing(const importer *im, framing *out, error_info *err) {
    *out = (framing){hf_flag(im->settings, "add_bos_token", false),
                     hf_flag(im->settings, "add_eos_token", false), ID_NONE, ID_NONE};
    hf_steps steps = {0};
    TRY(hf_steps_flatten(value_get(im->root, "post_processor"), "processors", &steps, err));
    for (size_t i = 0; i < steps.n_steps; i++) {
        const value items = value_get(steps.at[i], "single");
        if (!hf_step_is(steps.at[i], "TemplateProcessing") || value_count(items) == 0) {
            continue;
        }
        const value last = value_at(items, value_count(items) - 1);
        out->bos = id_spelled(im, value_get(value_get(value_at(items, 0), "SpecialToken"), "id"));
        out->eos = id_spelled(im, value_get(value_get(last, "SpecialToken"), "id"));
        out->add_bos = out->bos != ID_NONE;
        out->add_eos = out->eos != ID_NONE;
        if (value_count(items) != 1u + out->add_bos + out->add_eos) {
            return error_set(err, ERROR_UNSUPPORTED,
                             "the post-processor adds more than a BOS and an EOS token");
        }
    }
    return ERROR_NONE;
}

/* With `required`, a missing id is written as none: SentencePiece files have defaults. */
static void set_id(importer *im, const char *key, value id, bool required) {
    if (id_from(im, id) != ID_NONE || required) {
        value_set(im->mem, im->metadata, key, value_int(id_from(im, id)));
    }
}

static error_code import_special_ids(importer *im, error_info *err) {
    framing frame = {0};
    TRY(read_framing(im, &frame, err));
    const bool required = !im->pipeline.byte_level;
    const value starts = role_ids(im, frame.bos, "bos_token", "bos_token_id");
    const value ends = role_ids(im, frame.eos, "eos_token", "eos_token_id");
    set_id(im, "tokenizer.ggml.bos_token_id", value_at(starts, 0), required);
    set_id(im, "tokenizer.ggml.eos_token_id", value_at(ends, 0), required);
    set_id(im, "tokenizer.ggml.eot_token_id", value_at(ends, 1), false);
    set_id(im, "tokenizer.ggml.eom_token_id", value_at(ends, 2), false);
    if (value_count(ends) > 3) {
        value_set(im->mem, im->metadata, KEY_END_IDS, ends);
    }
    set_id(im, "tokenizer.ggml.padding_token_id", value_int(named_id(im, "pad_token")), false);

    const uint32_t named = named_id(im, "unk_token");
    const uint32_t unknown = id_spelled(im, value_get(value_get(im->root, "model"), "unk_token"));
    if (required && unknown != ID_NONE) {
        im->entries[unknown].type = TOKEN_UNKNOWN;
    }
    set_id(im, "tokenizer.ggml.unknown_token_id", value_int(required ? unknown : named), required);
    value_set(im->mem, im->metadata, "tokenizer.ggml.add_bos_token", value_bool(frame.add_bos));
    value_set(im->mem, im->metadata, "tokenizer.ggml.add_eos_token", value_bool(frame.add_eos));
    return ERROR_NONE;
}

/* Chat templates */

static void set_template(importer *im, value name, value text) {
    if (name.kind != VALUE_STRING || text.kind != VALUE_STRING) {
        return;
    }
    const char *key = value_is_text(name, "default")
                          ? "tokenizer.chat_template"
                          : arena_printf(im->mem, "tokenizer.chat_template.%s", name.string.ptr);
    if (key != NULL) {
        value_set(im->mem, im->metadata, key, value_str_copy(im->mem, text.string));
    }
}

/* Jinja would print any other file, such as a failed download's, in place of every conversation. */
static error_code import_template_file(importer *im, const char *file, const char *name,
                                       error_info *err) {
    const char *path = arena_printf(im->scratch, "%s/%s", im->folder, file);
    if (path == NULL || os_path_kind_of(path) == OS_PATH_MISSING) {
        return ERROR_NONE;
    }
    str text = {0};
    TRY(os_read_whole(im->scratch, path, &text, err));
    str_strip_prefix(&text, "\xEF\xBB\xBF");
    if (str_find(text, STR("{{"), 0) == SIZE_MAX && str_find(text, STR("{%"), 0) == SIZE_MAX) {
        return error_set(err, ERROR_INPUT,
                         "%s holds no Jinja template in UTF-8; download it again, or remove it",
                         path);
    }
    set_template(im, value_text(name), value_str(text));
    return ERROR_NONE;
}

/* The settings hold one template, a list of named ones, or a dict of them. Files win. */
static error_code import_templates(importer *im, error_info *err) {
    const value found = value_get(im->settings, "chat_template");
    set_template(im, value_text("default"), found);
    for (size_t i = 0; i < value_count(found); i++) {
        const value item = value_at(found, i);
        if (found.kind == VALUE_DICT) {
            set_template(im, value_key_at(found, i), item);
        } else {
            set_template(im, value_get(item, "name"), value_get(item, "template"));
        }
    }
    TRY(import_template_file(im, "chat_template.jinja", "default", err));
    return import_template_file(im, HF_TOOL_TEMPLATE_FILE, "tool_use", err);
}

static bool joins_line_breaks_to_text(const importer *im) {
    for (size_t id = 0; id < im->n_vocab; id++) {
        const str spelling = im->entries[id].spelling;
        size_t n_breaks = 0;
        for (size_t i = 0; i < spelling.len; i++) {
            n_breaks += spelling.ptr[i] == '\n';
        }
        if (n_breaks > 0 && n_breaks < spelling.len) {
            return true;
        }
    }
    return false;
}

/* Gemma 4's pipeline is Gemma 3's, but GGUF has a name for it, which also cuts at line breaks. */
static void adapt_to_gemma4(importer *im) {
    const value type = value_get(im->config, "model_type");
    if (type.kind != VALUE_STRING || !str_starts_with(type.string, STR("gemma4"))) {
        return;
    }
    value_set(im->mem, im->metadata, "tokenizer.ggml.add_bos_token", value_bool(true));
    if (!hf_flag(im->metadata, "tokenizer.ggml.add_space_prefix", true) &&
        !joins_line_breaks_to_text(im)) {
        value_set(im->mem, im->metadata, "tokenizer.ggml.model", value_text("gemma4"));
        value_set(im->mem, im->metadata, "tokenizer.ggml.pre", value_text("gemma4"));
    }
}

static error_code import_vocabulary(importer *im, error_info *err) {
    TRY(hf_pipeline_import(im->mem, im->root, im->metadata, &im->pipeline, err));
    im->ids = value_get(value_get(im->root, "model"), "vocab");
    im->entries = arena_alloc(im->scratch, im->n_vocab, sizeof *im->entries);
    if (im->entries == NULL) {
        return error_memory(err);
    }
    TRY(read_base_tokens(im, err));
    TRY(read_added_tokens(im, err));
    TRY(import_special_ids(im, err));
    strbuf line = {0};
    const error_code code = import_merges(im, &line, err);
    strbuf_free(&line);
    TRY(code);
    export_tokens(im);
    if (!im->pipeline.byte_level) {
        export_scores(im);
        adapt_to_gemma4(im);
    }
    return ERROR_NONE;
}

/* Ids outside the vocabulary are kept, and dealt with as they are in a GGUF. */
static error_code import_suppressed_ids(importer *im, error_info *err) {
    const value given = value_get(im->generation, "suppress_tokens");
    bool is_valid = !value_is_set(given) || given.kind == VALUE_LIST;
    const value ids = value_list_create(im->mem);
    for (size_t i = 0; is_valid && i < value_count(given); i++) {
        const value id = value_at(given, i);
        is_valid = id.kind == VALUE_INT && id.integer >= INT32_MIN && id.integer <= INT32_MAX;
        value_push(im->mem, ids, id);
    }
    if (!is_valid) {
        return error_set(err, ERROR_INPUT,
                         "%s/generation_config.json: suppress_tokens is not an array of token ids",
                         im->folder);
    }
    if (value_count(ids) > 0) {
        value_set(im->mem, im->metadata, KEY_SUPPRESSED_IDS, ids);
    }
    return ERROR_NONE;
}

/* Sets `name` to the file that it has read. */
static error_code read_root(importer *im, const char **name, error_info *err) {
    *name = "tokenizer.json";
    TRY(read_json(im, *name, &im->root, err));
    if (im->root.kind != VALUE_UNDEFINED) {
        return ERROR_NONE;
    }
    *name = HF_TIKTOKEN_FILE;
    const char *path = arena_printf(im->scratch, "%s/%s", im->folder, *name);
    if (path == NULL || os_path_kind_of(path) == OS_PATH_MISSING) {
        return error_set(err, ERROR_NOT_FOUND,
                         "%s has no tokenizer.json; transformers' save_pretrained writes one",
                         im->folder);
    }
    return hf_tiktoken_read(im->scratch, path, im->config, im->settings, &im->root, err);
}

static error_code import(importer *im, error_info *err) {
    const char *root_name = NULL;
    TRY(read_json(im, "tokenizer_config.json", &im->settings, err));
    TRY(read_root(im, &root_name, err));
    TRY(read_json(im, "special_tokens_map.json", &im->special_map, err));
    TRY(read_json(im, "generation_config.json", &im->generation, err));
    TRY(hf_tokenizer_check_types(im->folder, im->root, im->settings, im->config, im->generation,
                                 err));
    const error_code code = import_vocabulary(im, err);
    if (code != ERROR_NONE) {
        return error_wrap(err, code, "%s/%s", im->folder, root_name);
    }
    TRY(import_suppressed_ids(im, err));
    TRY(import_templates(im, err));
    return arena_failed(im->mem) || arena_failed(im->scratch) ? error_memory(err) : ERROR_NONE;
}

error_code hf_tokenizer_import(arena *mem, const char *folder, value config, size_t n_vocab,
                               value metadata, error_info *err) {
    importer im = {.mem = mem,
                   .scratch = arena_create(),
                   .folder = folder,
                   .metadata = metadata,
                   .config = config,
                   .n_vocab = n_vocab};
    const error_code code = im.scratch != NULL ? import(&im, err) : error_memory(err);
    arena_destroy(im.scratch);
    return code;
}
