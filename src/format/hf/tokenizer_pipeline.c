/* tokenizer_pipeline.c: from the structure of a pipeline to GGUF's name for it. */
#include "format/hf/tokenizer_pipeline.h"

#include "base/json.h"
#include "format/hf/tokenizer_rules.h"

/* The recursion is as deep as the JSON, which its parser bounds. */
error_code hf_steps_flatten(value step, const char *list_key, hf_steps *out, error_info *err) {
    if (hf_step_is(step, "Sequence")) {
        const value list = value_get(step, list_key);
        for (size_t i = 0; i < value_count(list); i++) {
            TRY(hf_steps_flatten(value_at(list, i), list_key, out, err));
        }
    } else if (value_is_set(step)) {
        if (out->n_steps == HF_MAX_STEPS) {
            return error_set(err, ERROR_UNSUPPORTED, "more than %d %s", HF_MAX_STEPS, list_key);
        }
        out->at[out->n_steps++] = step;
    }
    return ERROR_NONE;
}

static error_code unsupported(const char *what, value shown, error_info *err) {
    strbuf text = {0};
    json_write(&text, shown);
    error_format(err, "unsupported %s %.*s", what, STR_ARG(strbuf_str(&text)));
    strbuf_free(&text);
    return ERROR_UNSUPPORTED;
}

static error_code check_model(value model, error_info *err) {
    const value type = value_get(model, "type");
    if (value_is_set(type) && !value_is_text(type, "BPE")) {
        return unsupported("tokenizer model", type, err);
    }
    if (value_get(model, "vocab").kind != VALUE_DICT ||
        value_get(model, "merges").kind != VALUE_LIST) {
        return error_set(err, ERROR_INPUT, "the model lacks a BPE vocab or merges");
    }
    static const char *const AFFIXES[] = {"continuing_subword_prefix", "end_of_word_suffix"};
    for (size_t i = 0; i < COUNT_OF(AFFIXES); i++) {
        const value affix = value_get(model, AFFIXES[i]);
        if (value_is_set(affix) && !value_is_text(affix, "")) {
            return unsupported(AFFIXES[i], affix, err);
        }
    }
    return ERROR_NONE;
}

/* To remove what a pattern does not match is to remove nothing, if it takes any character. */
static bool keeps_all(value split, str regex) {
    const value behavior = value_get(split, "behavior");
    const bool takes_any =
        str_find(regex, STR("[^\\s\\p{L}"), 0) != SIZE_MAX && str_ends_with(regex, STR("|\\s+"));
    return value_is_text(behavior, "Isolated") ||
           (value_is_text(behavior, "Removed") && hf_flag(split, "invert", false) && takes_any);
}

/* Gives NULL for a ByteLevel step that does not split. */
static error_code pattern_of(value step, const char **out, error_info *err) {
    const value regex = value_get(value_get(step, "pattern"), "Regex");
    if (hf_step_is(step, "ByteLevel") && !hf_flag(step, "add_prefix_space", false)) {
        *out = hf_flag(step, "use_regex", true) ? SPLIT_PATTERN_GPT2 : NULL;
    } else if (hf_step_is(step, "Digits") && hf_flag(step, "individual_digits", false)) {
        *out = SPLIT_PATTERN_DIGIT;
    } else if (hf_step_is(step, "Split") && regex.kind == VALUE_STRING &&
               keeps_all(step, regex.string)) {
        *out = regex.string.ptr;
    } else if (hf_step_is(step, "Split") && value_is_text(regex, SPLIT_LINE_BREAKS) &&
               value_is_text(value_get(step, "behavior"), "MergedWithNext") &&
               !hf_flag(step, "invert", false)) {
        *out = SPLIT_PATTERN_LINES;
    } else {
        return unsupported("pre-tokenizer", step, err);
    }
    return ERROR_NONE;
}

static error_code import_byte_level(arena *mem, value root, const hf_steps *normalizers,
                                    const hf_steps *splits, value metadata, error_info *err) {
    split_rule wanted = {.whole_words = hf_flag(value_get(root, "model"), "ignore_merges", false)};
    for (size_t i = 0; i < normalizers->n_steps; i++) {
        if (!hf_step_is(normalizers->at[i], "NFC")) {
            return unsupported("normalizer", normalizers->at[i], err);
        }
        wanted.nfc = true;
    }
    size_t n_patterns = 0;
    for (size_t i = 0; i < splits->n_steps; i++) {
        const char *pattern = NULL;
        TRY(pattern_of(splits->at[i], &pattern, err));
        if (n_patterns < SPLIT_MAX_PATTERNS) {
            wanted.patterns[n_patterns] = pattern;
        }
        n_patterns += pattern != NULL;
    }
    const split_rule *rule = n_patterns <= SPLIT_MAX_PATTERNS ? split_rule_like(&wanted) : NULL;
    if (rule == NULL) {
        return unsupported("pre-tokenizer", value_get(root, "pre_tokenizer"), err);
    }
    value_set(mem, metadata, "tokenizer.ggml.model", value_text("gpt2"));
    value_set(mem, metadata, "tokenizer.ggml.pre", value_text(rule->names[0]));
    if (wanted.nfc != rule->nfc) {
        value_set(mem, metadata, KEY_NFC, value_bool(wanted.nfc));
    }
    if (wanted.whole_words != rule->whole_words) {
        value_set(mem, metadata, KEY_WHOLE_WORDS, value_bool(wanted.whole_words));
    }
    return ERROR_NONE;
}

static bool has_space_pattern(value step) {
    return value_is_text(value_get(value_get(step, "pattern"), "String"), " ");
}

/* NULL for "never". */
static const char *prepend_scheme_of(value metaspace) {
    const value scheme = value_get(metaspace, "prepend_scheme");
    if (!hf_flag(metaspace, "add_prefix_space", true) || value_is_text(scheme, "never")) {
        return NULL;
    }
    return value_is_text(scheme, "first") ? "first" : "always";
}

static error_code import_sentencepiece(arena *mem, const hf_steps *normalizers,
                                       const hf_steps *splits, value metadata, hf_pipeline *out,
                                       error_info *err) {
    bool prepends = false;
    bool marks_spaces = false;
    const char *scheme = NULL;
    for (size_t i = 0; i < normalizers->n_steps; i++) {
        const value step = normalizers->at[i];
        if (hf_step_is(step, "Prepend") && value_is_text(value_get(step, "prepend"), SPACE_MARK)) {
            prepends = true;
        } else if (hf_step_is(step, "Replace") && has_space_pattern(step) &&
                   value_is_text(value_get(step, "content"), SPACE_MARK)) {
            marks_spaces = true;
        } else {
            return unsupported("normalizer", step, err);
        }
    }
    for (size_t i = 0; i < splits->n_steps; i++) {
        const value step = splits->at[i];
        /* A split at spaces does nothing once they are all replaced. */
        const bool idle = marks_spaces && hf_step_is(step, "Split") && has_space_pattern(step);
        if (hf_step_is(step, "Metaspace") &&
            value_is_text(value_get(step, "replacement"), SPACE_MARK)) {
            marks_spaces = true;
            scheme = prepend_scheme_of(step);
            out->splits_at_space = hf_flag(step, "split", true);
        } else if (!idle) {
            return unsupported("pre-tokenizer", step, err);
        }
    }
    if (!marks_spaces) {
        return error_set(err, ERROR_UNSUPPORTED, "it is neither byte-level nor SentencePiece BPE");
    }
    value_set(mem, metadata, "tokenizer.ggml.model", value_text("llama"));
    value_set(mem, metadata, "tokenizer.ggml.pre", value_text("default"));
    value_set(mem, metadata, "tokenizer.ggml.add_space_prefix", value_bool(prepends || scheme));
    if (scheme != NULL && !prepends) {
        value_set(mem, metadata, KEY_PREPEND_SCHEME, value_text(scheme));
    }
    return ERROR_NONE;
}

error_code hf_pipeline_import(arena *mem, value tokenizer_json, value metadata, hf_pipeline *out,
                              error_info *err) {
    const value model = value_get(tokenizer_json, "model");
    hf_steps normalizers = {0};
    hf_steps splits = {0};
    TRY(check_model(model, err));
    TRY(hf_steps_flatten(value_get(tokenizer_json, "normalizer"), "normalizers", &normalizers,
                         err));
    TRY(hf_steps_flatten(value_get(tokenizer_json, "pre_tokenizer"), "pretokenizers", &splits,
                         err));
    *out = (hf_pipeline){
        .byte_level = splits.n_steps > 0 && hf_step_is(splits.at[splits.n_steps - 1], "ByteLevel"),
    };
    if (out->byte_level) {
        return import_byte_level(mem, tokenizer_json, &normalizers, &splits, metadata, err);
    }
    if (hf_flag(model, "ignore_merges", false)) {
        return error_set(err, ERROR_UNSUPPORTED, "ignore_merges needs a byte-level vocabulary");
    }
    return import_sentencepiece(mem, &normalizers, &splits, metadata, out, err);
}
