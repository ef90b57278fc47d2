/* tag_call.c: finds where keys and values end.
 *
 * A value ends at a closing tag that the next tag confirms, so it can hold that tag itself. If the
 * model leaves that out, it ends at the call's closing tags, once the reply's end or the next call
 * confirms them. Tags that belong to an example in the value end nothing: see tag_example.h. */
#include "chat/parse/tag_call.h"

#include "chat/parse/call.h"
#include "chat/parse/json_call.h"
#include "chat/parse/raw_value.h"
#include "chat/tools.h"

enum { MAX_KEY_BYTES = 160 };

static bool in_value(chat_parser *p);
static bool resume_value(chat_parser *p);
static bool at_value_end(chat_parser *p);

static const char *spelling(const chat_parser *p, int tag) {
    return p->syntax->tags->spellings[tag];
}

static int peek_tag(const chat_parser *p, int tag) {
    return input_peek(p, (const char *const[]){spelling(p, tag), NULL});
}

static str take_tag(chat_parser *p, int tag) {
    return input_take(p, strlen(spelling(p, tag)));
}

/* 0 if the reply ends here, or its next call begins. */
static int peek_next_call(const chat_parser *p) {
    const tag_syntax *tags = p->syntax->tags;
    marker_list starts = {{tags->next_block}, 1};
    marker_list_add(&starts, &tags->spellings[TAG_FUNCTION], tags->is_list);
    marker_list_add(&starts, &tags->message_end, 1);
    const int found = p->input.len == 0 && p->is_last ? 0 : input_peek(p, starts.items);
    return found < 0 ? found : 0;
}

/* A name or a key, without what stands around it. */
static str bare_word(const tag_syntax *tags, str word) {
    if (tags->marks_strings && !str_strip_suffix(&word, TAG_IS_STRING)) {
        str_strip_suffix(&word, TAG_IS_JSON);
    }
    if (tags->has_quotes && !str_strip_prefix(&word, "\"")) {
        str_strip_prefix(&word, "'");
    }
    if (tags->has_quotes && !str_strip_suffix(&word, "\"")) {
        str_strip_suffix(&word, "'");
    }
    return word;
}

static void make_bare(const tag_syntax *tags, strbuf *word) {
    const str bare = bare_word(tags, strbuf_str(word));
    if (bare.len > 0) {
        memmove(word->ptr, bare.ptr, bare.len);
    }
    strbuf_truncate(word, bare.len);
}

static bool end_function(chat_parser *p) {
    raw_value_end_call(p);
    p->step = call_after;
    return true;
}

/* Keys */

static bool in_cdata(chat_parser *p) {
    str before = {0};
    const int found =
        input_scan(p, (const char *const[]){p->syntax->tags->cdata_end, NULL}, &before);
    raw_value_add(p, before);
    if (found == MATCH_WAIT) {
        return false;
    }
    input_take(p, strlen("]]>"));
    input_skip(p, INPUT_SPACE);
    p->step = at_value_end;
    return true;
}

static bool before_cdata(chat_parser *p) {
    const int found = input_match(p, (const char *const[]){"<![CDATA[", NULL});
    if (found == 0 && (p->call.types & TYPE_STRING)) {
        p->call.types = TYPE_STRING;
    }
    p->step = found == 0 ? in_cdata : found == MATCH_NONE ? in_value : before_cdata;
    return found != MATCH_WAIT;
}

static bool before_value(chat_parser *p) {
    const tag_syntax *tags = p->syntax->tags;
    const char *const starts[] = {tags->has_lines ? "\n" : tags->value_start, NULL};
    if (tags->value_start != NULL && !input_skip(p, INPUT_SPACE)) {
        return false;
    }
    if (input_match(p, starts) == MATCH_WAIT) {
        return false;
    }
    p->step = tags->cdata_end != NULL ? before_cdata : in_value;
    return true;
}

static bool in_key(chat_parser *p) {
    const tag_syntax *tags = p->syntax->tags;
    const int found = call_read_name(p, (const char *const[]){tags->key_end, NULL}, &p->call.key);
    if (found < 0) {
        return found == MATCH_NONE && call_abandon(p);
    }
    input_take(p, strlen(tags->key_end));
    const bool is_string =
        tags->marks_strings && str_ends_with(strbuf_str(&p->call.key), STR(TAG_IS_STRING));
    make_bare(tags, &p->call.key);
    raw_value_begin(p);
    if (is_string && (p->call.types & TYPE_STRING)) {
        p->call.types = TYPE_STRING;
    }
    p->step = before_value;
    return true;
}

static bool begin_key(chat_parser *p) {
    strbuf_truncate(&p->call.key, 0);
    p->step = in_key;
    return true;
}

/* Values */

static void add_to_value(chat_parser *p, str text) {
    p->call.n_open_tags = tag_example_count_open(p->syntax->tags, p->call.n_open_tags, text);
    raw_value_add(p, text);
}

static bool end_value(chat_parser *p, parser_step *then) {
    return raw_value_end(p) ? then(p) : call_abandon(p);
}

static void add_space_to_ending(chat_parser *p) {
    const str rest = p->input;
    input_skip(p, INPUT_SPACE);
    strbuf_add(&p->call.ending, str_slice(rest, 0, rest.len - p->input.len));
}

/* After a tag that closes the call, in a value that is still open. */
static bool after_call_tag(chat_parser *p) {
    add_space_to_ending(p);
    const bool has_closed =
        str_ends_with(str_trim(strbuf_str(&p->call.ending)), str_from(spelling(p, TAG_BLOCK_END)));
    const int closer = has_closed ? MATCH_NONE : peek_tag(p, TAG_BLOCK_END);
    if (closer == 0) {
        strbuf_add(&p->call.ending, take_tag(p, TAG_BLOCK_END));
        return true;
    }
    const int next = peek_next_call(p);
    if (next == 0) {
        return end_value(p, end_function);
    }
    return closer != MATCH_WAIT && next != MATCH_WAIT && resume_value(p);
}

static bool after_closing_tag(chat_parser *p) {
    const tag_syntax *tags = p->syntax->tags;
    add_space_to_ending(p);
    const int tag = input_peek(p, tags->spellings);
    if (tag == TAG_KEY || tag == TAG_FUNCTION_END) {
        take_tag(p, tag);
        return end_value(p, tag == TAG_KEY ? begin_key : end_function);
    }
    if ((p->input.len == 0 && p->is_last) || (tag == TAG_FUNCTION && tags->is_list)) {
        return end_value(p, end_function);
    }
    if (tag == TAG_BLOCK_END) {
        p->step = after_call_tag;
        return true;
    }
    return tag != MATCH_WAIT && resume_value(p);
}

static bool take_end_tag(chat_parser *p, int found) {
    strbuf_add(&p->call.ending, take_tag(p, found));
    p->step = found % N_TAGS == TAG_VALUE_END ? after_closing_tag : after_call_tag;
    return true;
}

/* Whether a newline before the tag is no part of the value. */
static bool takes_newline(const tag_syntax *tags, int tag) {
    return tag == TAG_VALUE_END ? tags->has_lines : tag == TAG_KEY || tag > TAG_VALUE_END;
}

/* `ending` was part of the value. Its last newline may be the one before the real closing tag. */
static bool resume_value(chat_parser *p) {
    const int tag = input_peek(p, p->syntax->tags->spellings);
    if (tag == MATCH_WAIT) {
        return false;
    }
    const bool closes = tag >= TAG_VALUE_END;
    str ending = strbuf_str(&p->call.ending);
    const bool had_newline =
        closes && takes_newline(p->syntax->tags, tag) && str_strip_suffix(&ending, "\n");
    add_to_value(p, ending);
    strbuf_truncate(&p->call.ending, 0);
    strbuf_add(&p->call.ending, had_newline ? STR("\n") : STR(""));
    p->step = in_value;
    return !closes || take_end_tag(p, tag);
}

/* A key ends the open value, if the tool still lacks that parameter. */
static bool at_next_key(chat_parser *p, int found) {
    const tag_syntax *tags = p->syntax->tags;
    const size_t begin = strlen(spelling(p, found));
    const str rest = str_slice(p->input, begin, size_min(p->input.len, begin + MAX_KEY_BYTES));
    const size_t end = str_find(rest, str_from(tags->key_end), 0);
    if (end == SIZE_MAX && rest.len < MAX_KEY_BYTES && !p->is_last) {
        return false;
    }
    if (end == SIZE_MAX || !raw_value_may_follow(p, bare_word(tags, str_slice(rest, 0, end)))) {
        add_to_value(p, take_tag(p, found));
        p->step = in_value;
        return true;
    }
    take_tag(p, found);
    return end_value(p, begin_key);
}

static bool at_value_end(chat_parser *p) {
    const int found = input_peek(p, p->syntax->tags->spellings);
    strbuf_truncate(&p->call.ending, 0);
    return found % N_TAGS == TAG_KEY ? at_next_key(p, found) : take_end_tag(p, found);
}

static bool at_doubted_end(chat_parser *p) {
    const tag_example_verdict verdict =
        tag_example_read(&p->call.example, p->syntax->tags, p->input, p->is_last);
    if (verdict == TAG_EXAMPLE_YES) {
        add_to_value(p, input_take(p, p->call.example.n_value_bytes));
        p->step = in_value;
    } else if (verdict == TAG_EXAMPLE_NO) {
        p->step = at_value_end;
    }
    return verdict != TAG_EXAMPLE_UNSURE;
}

static bool in_value(chat_parser *p) {
    const tag_syntax *tags = p->syntax->tags;
    str before = {0};
    const int found = input_scan(p, tags->spellings, &before);
    add_to_value(p, before);
    if (found == MATCH_WAIT) {
        return false;
    }
    const int tag = found % N_TAGS;
    const bool is_after_newline = found >= N_TAGS;
    if (is_after_newline && !takes_newline(tags, tag)) {
        add_to_value(p, input_take(p, 1));
        return true;
    }
    call_state *c = &p->call;
    const bool may_end =
        tag >= TAG_VALUE_END || (tag == TAG_KEY && (is_after_newline || !tags->has_lines));
    if (c->json.state == JSON_IN_STRING || !may_end) {
        add_to_value(p, take_tag(p, found));
        return true;
    }
    const bool may_be_example = c->n_open_tags > 0 || tag == TAG_KEY ||
                                markdown_is_code(markdown_code_peek(c->code, p->input.ptr[0]));
    c->example = (tag_example){0};
    p->step = may_be_example && (c->types & TYPE_STRING) && !c->has_choices ? at_doubted_end
                                                                            : at_value_end;
    return true;
}

/* Names */

/* A call that is still tentative is certain only once a tag follows its name. */
static bool before_parameters(chat_parser *p) {
    const bool has_more = input_skip(p, INPUT_SPACE);
    if (!has_more) {
        return p->is_complete && p->call.is_open && end_function(p);
    }
    const int tag = input_peek(p, p->syntax->tags->spellings);
    if (tag == TAG_FUNCTION && p->call.is_open && p->syntax->tags->is_list) {
        return end_function(p);
    }
    if (tag != TAG_KEY && tag < TAG_VALUE_END) {
        return tag != MATCH_WAIT && !input_is_cut_off(p, p->syntax->tags->spellings) &&
               (p->call.is_open ? call_abandon(p) : call_reject(p));
    }
    take_tag(p, tag);
    if (!p->call.is_open) {
        raw_value_begin_call(p);
    }
    return tag == TAG_VALUE_END || (tag == TAG_KEY ? begin_key(p) : end_function(p));
}

static bool in_name(chat_parser *p) {
    const int found = call_read_name(p, (const char *const[]){">", NULL}, &p->call.name);
    if (found == MATCH_WAIT) {
        return false;
    }
    make_bare(p->syntax->tags, &p->call.name);
    if (found == MATCH_NONE || p->call.name.len == 0 ||
        (!p->call.is_wrapped && !call_is_known(p))) {
        return call_reject(p);
    }
    input_take(p, 1);
    if (p->call.is_wrapped) {
        raw_value_begin_call(p);
    }
    p->step = before_parameters;
    return true;
}

/* The name follows the function's tag, and nothing closes it. */
static bool in_bare_name(chat_parser *p) {
    const int found = call_read_line_name(p, (const char *const[]){"<", NULL}, &p->call.name);
    if (found < 0) {
        return found == MATCH_NONE && call_reject(p);
    }
    p->step = before_parameters;
    return true;
}

bool tag_call_body(chat_parser *p) {
    const tag_syntax *tags = p->syntax->tags;
    const bool has_blocks = tags_have_blocks(tags);
    if (!input_skip(p, has_blocks ? INPUT_SPACE : "\n")) {
        return false;
    }
    if (tags->takes_json && (p->input.ptr[0] == '{' || (has_blocks && p->input.ptr[0] == '['))) {
        return json_call_body(p);
    }
    if (!has_blocks) {
        p->step = in_bare_name;
        return p->input.ptr[0] != ' ' || call_reject(p);
    }
    const int found = peek_tag(p, TAG_FUNCTION);
    if (found < 0) {
        return found == MATCH_NONE && !input_is_cut_off(p, tags->spellings) && call_reject(p);
    }
    take_tag(p, TAG_FUNCTION);
    p->step = in_name;
    return true;
}
