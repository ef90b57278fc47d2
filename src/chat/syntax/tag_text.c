/* tag_text.c: the states of an automaton that looks for tags, each a rule.
 *
 * tag-plain is any text in which no end of a value is followed by a tag that confirms it, until it
 * opens a parameter itself. tag-text may also have those in closed fences. */
#include "chat/syntax/tag_text.h"

#include "base/utf8.h"
#include "grammar/gbnf_write.h"

/* Tags that are looked for side by side. The first leads to tag-closed, and the others nowhere. */
typedef struct {
    const char *name;
    str tags[4];
    size_t count;
    /* A marker inside the tags, which the model may write as its own token. */
    const char *inner_rule;
    str inner;
} tag_set;

/* The first tag that has the same `n_bytes` at its start as tag `index`. */
static size_t first_alike(const tag_set *set, size_t index, size_t n_bytes) {
    size_t first = 0;
    while (!str_starts_with(set->tags[first], str_slice(set->tags[index], 0, n_bytes))) {
        first++;
    }
    return first;
}

static void write_state_name(strbuf *out, const tag_set *set, size_t index, size_t n_bytes) {
    if (n_bytes == set->tags[index].len) {
        strbuf_add(out, STR(" tag-closed"));
    } else {
        strbuf_printf(out, " %s%zu-%zu", set->name, first_alike(set, index, n_bytes), n_bytes);
    }
}

/* After `at` bytes of tag `index`. A '<' starts again, and any other character is text. */
static void write_state(strbuf *out, const tag_set *set, size_t index, size_t at) {
    strbuf expected = {0};
    bool expects_inner = false;
    strbuf_printf(out, "%s%zu-%zu ::= (\"<\" tag-seek0-1", set->name, index, at);
    for (size_t i = index; i < set->count; i++) {
        const str tag = set->tags[i];
        if (at >= tag.len || first_alike(set, i, at) != index) {
            continue;
        }
        uint32_t letter = 0;
        const size_t next = at + utf8_decode(tag, at, &letter);
        if (first_alike(set, i, next) != i) {
            continue;
        }
        gbnf_write_char(&expected, letter);
        if (next < tag.len || i == 0) {
            strbuf_add(out, STR(" | "));
            gbnf_write_literal(out, str_slice(tag, at, next));
            write_state_name(out, set, i, next);
        }
        if (set->inner_rule != NULL && str_starts_with(str_slice(tag, at, tag.len), set->inner)) {
            expects_inner = true;
            strbuf_printf(out, " | %s", set->inner_rule);
            write_state_name(out, set, i, at + set->inner.len);
        }
    }
    if (set->inner_rule != NULL && !expects_inner) {
        strbuf_printf(out, " | %s tag-plain", set->inner_rule);
    }
    const bool may_open = set->count == 1 && at == 1;
    strbuf_printf(out, " | [^<%s] tag-plain%s)?\n", strbuf_str(&expected).ptr,
                  may_open ? " | tag-example" : "");
    out->failed |= expected.failed;
    strbuf_free(&expected);
}

static void write_states(strbuf *out, const tag_set *set) {
    for (size_t i = 0; i < set->count; i++) {
        uint32_t letter = 0;
        for (size_t at = 1; at < set->tags[i].len; at += utf8_decode(set->tags[i], at, &letter)) {
            if (first_alike(set, i, at) == i) {
                write_state(out, set, i, at);
            }
        }
    }
}

/* Text before a fence has no tag that begins like the end of a value. */
static void write_fences(strbuf *out, str value_end) {
    uint32_t first = 0, second = 0;
    utf8_decode(value_end, 2 + utf8_decode(value_end, 2, &first), &second);
    strbuf_add(out, STR("tag-unfenced ::= [^<`~] | \"<\"+ ([^</`~] | \"/\" [^"));
    gbnf_write_char(out, first);
    strbuf_add(out, STR("] | \"/"));
    gbnf_write_char(out, first);
    strbuf_add(out, STR("\" [^"));
    gbnf_write_char(out, second);
    strbuf_add(out, STR("]) | \"<\"? (\"`\" \"`\"? [^`] | \"~\" \"~\"? [^~])\n"
                        "tag-fence ::= \"```\" \"`\"* (\"`\"? \"`\"? [^`])+ \"```\" \"`\"* | "
                        "\"~~~\" \"~\"* (\"~\"? \"~\"? [^~])+ \"~~~\" \"~\"*\n"
                        "tag-text ::= (tag-unfenced* tag-fence)* tag-plain\n"));
}

/* Any number of characters other than '<', or of the further `choices`. */
static void write_letters(strbuf *out, const tag_set *set, const char *before,
                          const char *choices) {
    if (set->inner_rule != NULL) {
        strbuf_printf(out, "%s ([^<] | %s%s)*", before, set->inner_rule, choices);
    } else {
        strbuf_printf(out, choices[0] != '\0' ? "%s ([^<]%s)*" : "%s [^<]%s*", before, choices);
    }
}

static void write_example(strbuf *out, const tag_set *set, const tag_syntax *tags) {
    str rest = str_from(tags->spellings[TAG_KEY] + 1);
    strbuf_add(out, STR("tag-example ::= "));
    if (set->inner_rule != NULL && str_strip_prefix(&rest, set->inner.ptr)) {
        strbuf_printf(out, "(%s | \"%s\") ", set->inner_rule, set->inner.ptr);
    }
    gbnf_write_literal(out, rest);
    strbuf_add(out, STR(" [^<>\\n]+ "));
    gbnf_write_literal(out, str_from(tags->key_end));
    write_letters(out, set, "", " | \"<\"");
    strbuf_add_char(out, '\n');
}

void tag_text_write(const chat_syntax *syntax, strbuf *out) {
    const char *const *spellings = syntax->tags->spellings;
    tag_set set = {.name = "tag-seek",
                   .tags = {str_from(spellings[TAG_VALUE_END]), str_from(spellings[TAG_KEY]),
                            str_from(spellings[TAG_FUNCTION_END]),
                            str_from(spellings[TAG_FUNCTION])},
                   .count = 1};
    const char *marker = syntax->grammar.markers[0].spelling;
    if (marker != NULL && marker[0] != '<') {
        set.inner_rule = syntax->grammar.markers[0].rule;
        set.inner = str_from(marker);
    }
    write_fences(out, set.tags[0]);
    write_example(out, &set, syntax->tags);
    write_letters(out, &set, "tag-plain ::=", "");
    strbuf_add(
        out,
        STR(" (\"<\" tag-seek0-1)?\n"
            "tag-closed ::= [ \\t\\r\\n]* (\"<\" tag-confirm0-1 | [^< \\t\\r\\n] tag-plain)?\n"));
    write_states(out, &set);
    set.name = "tag-confirm";
    set.count = syntax->tags->is_list ? 4 : 3;
    write_states(out, &set);
}
