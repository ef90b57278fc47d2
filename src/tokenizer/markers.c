/* markers.c: the spellings of chat markers. */
#include "tokenizer/markers.h"

static const char *const ENDS[] = {
    "<|im_end|>",
    "<|endoftext|>",
    "<|eot_id|>",
    "<|eom_id|>",
    "<|end_of_text|>",
    "<end_of_turn>",
    "<|fim_pad|>",
    "<|repo_name|>",
    "<|file_sep|>",
    "<|return|>",
    "<|call|>",
    "<eos>",
    "<turn|>",
    "<|tool_response>",
    "<|eot|>",
    "[EOT]",
    "[EOS]",
    "<|EOT|>",
    "<｜end▁of▁sentence｜>",
    "[e~[",
    "</assistant>",
    "<|calls|>",
    "<|flush|>",
};

/* Parts of the markers that a model writes inside a reply, for reasoning and tool calls. */
static const char *const REPLY_PARTS[] = {
    "think",      "THINK",       "thought",     "reasoning",     "tool_call",     "TOOL_CALLS",
    "tool▁call",  "tool▁sep",    "<function",   "</function",    "parameter",     "arg_key",
    "arg_value",  "[ARGS]",      "[CALL_ID]",   "python_tag",    "<|\"|>",        "<|channel>",
    "<channel|>", "<|channel|>", "<|message|>", "<|constrain|>", "｜DSML｜",      "<atem:",
    "</atem:",    "TOOLCALL",    "<param",      "</param",       "function_call", "FINAL RESPONSE",
};

/* Some vocabularies have these tags as user-defined tokens, for ordinary web pages. */
static const char *const HTML_TAGS[] = {
    "a",      "b",  "bbox", "blockquote", "body",  "br",   "caption", "code", "div", "em",
    "footer", "h1", "h2",   "h3",         "h4",    "h5",   "h6",      "html", "i",   "img",
    "iframe", "li", "ol",   "p",          "s",     "span", "strong",  "sub",  "sup", "table",
    "tbody",  "td", "th",   "tfoot",      "thead", "tr",   "u",       "ul",
};

static const struct {
    const char *open, *close;
} BRACKETS[] = {{"<", ">"}, {"[", "]"}, {"◁", "▷"}, {"〈", "〉"}, {"｜", "｜"}, {"]~", "~["}};

static bool is_one_of(str s, const char *const *texts, size_t n_texts) {
    for (size_t i = 0; i < n_texts; i++) {
        if (str_is(s, texts[i])) {
            return true;
        }
    }
    return false;
}

static bool has_letter(str s) {
    for (size_t i = 0; i < s.len; i++) {
        const uint8_t c = (uint8_t)s.ptr[i];
        if (c >= 0x80 || ((c | 0x20) >= 'a' && (c | 0x20) <= 'z')) {
            return true;
        }
    }
    return false;
}

static bool is_html_tag(str s) {
    if (s.len < 3 || s.ptr[0] != '<' || s.ptr[s.len - 1] != '>') {
        return false;
    }
    const str name = str_slice(s, s.ptr[1] == '/' ? 2 : 1, s.len - 1);
    return is_one_of(name, HTML_TAGS, COUNT_OF(HTML_TAGS));
}

static bool is_bracketed_name(str spelling) {
    const str s = str_trim(spelling);
    for (size_t i = 0; i < COUNT_OF(BRACKETS); i++) {
        if (str_starts_with(s, str_from(BRACKETS[i].open)) ||
            str_ends_with(s, str_from(BRACKETS[i].close))) {
            return (has_letter(s) || str_starts_with(s, STR("<|"))) && !is_html_tag(s);
        }
    }
    return false;
}

bool marker_looks_like_control(str spelling) {
    return str_starts_with(spelling, STR("<|")) && str_ends_with(spelling, STR("|>")) &&
           has_letter(spelling);
}

bool marker_ends_reply(str spelling, token_type type) {
    /* Unless it is a control token, "</s>" closes HTML's strike-through. */
    return is_one_of(spelling, ENDS, COUNT_OF(ENDS)) ||
           (type == TOKEN_CONTROL && str_is(spelling, "</s>"));
}

text_origin marker_max_origin(str spelling, token_type type) {
    if (type == TOKEN_USER_DEFINED && !is_bracketed_name(spelling)) {
        return ORIGIN_USER;
    }
    if (str_is(spelling, "<|think|>")) {
        return ORIGIN_TEMPLATE; /* Gemma 4's switch, in the system turn */
    }
    for (size_t i = 0; i < COUNT_OF(REPLY_PARTS); i++) {
        if (str_find(spelling, str_from(REPLY_PARTS[i]), 0) != SIZE_MAX) {
            return ORIGIN_ASSISTANT;
        }
    }
    return ORIGIN_TEMPLATE;
}

static bool ends_turn(value metadata, value id) {
    static const char *const TURN_ENDS[] = {"<|im_end|>", "<|eot_id|>", "<end_of_turn>",
                                            "<turn|>",    "<|return|>", "<|eot|>",
                                            "<|EOT|>",    "[e~[",       "</assistant>"};
    const value tokens = value_get(metadata, "tokenizer.ggml.tokens");
    const value spelling = id.kind == VALUE_INT ? value_at(tokens, (size_t)id.integer) : (value){0};
    return spelling.kind == VALUE_STRING &&
           is_one_of(spelling.string, TURN_ENDS, COUNT_OF(TURN_ENDS));
}

bool marker_shows_chat_model(value metadata) {
    const value more = value_get(metadata, KEY_OLLAMA_END_IDS);
    bool found = ends_turn(metadata, value_get(metadata, "tokenizer.ggml.eos_token_id"));
    for (size_t i = 0; i < value_count(more); i++) {
        found |= ends_turn(metadata, value_at(more, i));
    }
    return found;
}
