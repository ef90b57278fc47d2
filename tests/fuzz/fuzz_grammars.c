/* fuzz_grammars.c: a grammar, or a JSON Schema, and then a text that steers a reply through it.
 * A reply can always go on, and a mask says what single tokens do. A schema's grammar compiles,
 * its replies are JSON, and checking one against it comes to an end. */
#include "base/json.h"
#include "base/random.h"
#include "fuzz/fuzz.h"
#include "grammar/matcher.h"
#include "grammar/schema/schema.h"

enum { MAX_REPLY_TOKENS = 64 };

static bool has(const uint64_t *mask, uint32_t token) {
    return mask[token / 64] >> token % 64 & 1;
}

/* The first that the mask has, counting from `wanted`; or TOKEN_NONE. */
static uint32_t pick(matcher *m, uint32_t wanted, bool may_stick) {
    const bool allows_wanted = matcher_allows(m, wanted);
    const uint32_t forced = matcher_forced_token(m);
    const uint64_t *mask = matcher_mask(m);
    if (matcher_is_overloaded(m)) {
        return TOKEN_NONE;
    }
    ASSERT(has(mask, wanted) == allows_wanted);
    ASSERT(may_stick || forced == TOKEN_NONE || has(mask, forced));
    for (size_t i = 0; i < fuzz_index->n_vocab; i++) {
        const uint32_t token = (uint32_t)((wanted + i) % fuzz_index->n_vocab);
        if (has(mask, token)) {
            return token;
        }
    }
    return TOKEN_NONE;
}

/* Follows `text` as far as it is allowed, and then chance. Returns whether the reply has ended. */
static bool walk(matcher *m, str text, bool may_stick, strbuf *reply) {
    token_list wishes = {0};
    MUST(tokenizer_encode(fuzz_tok, text, &(encode_options){.parse_special = true}, &wishes,
                          &fuzz_err));
    uint64_t seed = str_hash(text);
    bool has_ended = false;
    for (size_t i = 0; i < size_min(wishes.n_ids + 8, MAX_REPLY_TOKENS) && !has_ended; i++) {
        const uint32_t chance = (uint32_t)(random_next(&seed) % fuzz_index->n_vocab);
        const uint32_t wanted = i < wishes.n_ids    ? wishes.ids[i]
                                : i == wishes.n_ids ? tokenizer_eos(fuzz_tok)
                                                    : chance;
        const uint32_t token = pick(m, wanted, may_stick);
        if (token == TOKEN_NONE || !matcher_take_token(m, token)) {
            ASSERT(matcher_is_overloaded(m) || (may_stick && token == TOKEN_NONE));
            break;
        }
        has_ended = tokenizer_is_end(fuzz_tok, token);
        strbuf_add(reply, token_index_text(fuzz_index, token));
    }
    token_list_free(&wishes);
    return has_ended;
}

bool fuzz_gbnf(arena *mem, str input) {
    matcher *m = NULL;
    const str source = fuzz_take_part(mem, &input);
    if (matcher_create(source, fuzz_index, &m, &fuzz_err) != ERROR_NONE) {
        return false;
    }
    strbuf reply = {0};
    /* A token literal can ask for the end of the reply, and then for more. Guards on a count
     * can ask for what cannot be. */
    const bool may_stick = str_find(source, STR("<"), 0) != SIZE_MAX ||
                           str_find(source, STR("@within"), 0) != SIZE_MAX;
    walk(m, input, may_stick, &reply);
    strbuf_free(&reply);
    matcher_destroy(m);
    return true;
}

/* As for a tool, which is never refused. */
static void check_loose(value schema, size_t style) {
    const schema_options options = {
        .is_loose = true, .any_order = style > 0, .quote = style > 1 ? STR("<|\"|>") : STR("")};
    strbuf text = {0};
    MUST(schema_write_rules(&text, STR("tool"), schema, &options, &fuzz_err));
    schema_write_shared(&text);
    strbuf_add(&text, STR("root ::= tool"));
    grammar g = {0};
    MUST(grammar_compile(strbuf_str(&text), &fuzz_index->alphabet, &g, &fuzz_err));
    grammar_free(&g);
    strbuf_free(&text);
}

/* As for a strict tool, in XML and in Gemma's syntax. It may be refused. */
static void check_raw(value schema, bool is_xml) {
    const schema_options options = {.any_order = true,
                                    .quote = is_xml ? STR("") : STR("<|\"|>"),
                                    .free_lines = is_xml ? ".*" : NULL,
                                    .text_end = is_xml ? STR("</parameter>") : STR("<|\"|>")};
    strbuf text = {0};
    grammar g = {0};
    if (schema_write_rules(&text, STR("tool"), schema, &options, &fuzz_err) == ERROR_NONE) {
        schema_write_shared(&text);
        strbuf_add(&text, STR("root ::= tool | \"\""));
        ASSERT(grammar_compile(strbuf_str(&text), &fuzz_index->alphabet, &g, &fuzz_err) ==
                   ERROR_NONE ||
               strstr(fuzz_err.message, "limit") != NULL);
    }
    grammar_free(&g);
    strbuf_free(&text);
}

static bool check_strict(arena *mem, value schema, str steering) {
    strbuf text = {0};
    strbuf reply = {0};
    matcher *m = NULL;
    if (schema_write_grammar(&text, schema, &fuzz_err) == ERROR_NONE &&
        matcher_create(strbuf_str(&text), fuzz_index, &m, &fuzz_err) != ERROR_NONE) {
        ASSERT(strstr(fuzz_err.message, "limit") != NULL);
    }
    if (m != NULL && walk(m, steering, false, &reply)) {
        value parsed = {0};
        MUST(json_parse(mem, strbuf_str(&reply), &parsed, &fuzz_err));
        ASSERT(schema_validate(schema, parsed, &fuzz_err) <= ERROR_LIMIT);
    }
    value given = {0};
    if (json_parse(mem, steering, &given, &fuzz_err) == ERROR_NONE) {
        ASSERT(schema_validate(schema, given, &fuzz_err) <= ERROR_LIMIT);
    }
    const bool is_accepted = m != NULL;
    matcher_destroy(m);
    strbuf_free(&reply);
    strbuf_free(&text);
    return is_accepted;
}

bool fuzz_schema(arena *mem, str input) {
    const size_t style = fuzz_take_choice(&input, 4);
    value schema = {0};
    if (json_parse(mem, fuzz_take_part(mem, &input), &schema, &fuzz_err) != ERROR_NONE) {
        return false;
    }
    if (style == 0) {
        return check_strict(mem, schema, input);
    }
    check_loose(schema, style - 1);
    if (style > 1) {
        check_raw(schema, style == 2);
    }
    return true;
}
