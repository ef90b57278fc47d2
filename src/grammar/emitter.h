/* emitter.h: builds a grammar's code from fragments. After a failure it builds nothing more, so
 * check once, at the end. */
#pragma once
#include "grammar/char_set.h"
#include "grammar/grammar.h"

typedef struct {
    const grammar_alphabet *alphabet; /* or NULL */
    strbuf code, routines, token_ranges;
    bool is_too_large;
} emitter;

/* `exit` is the instruction whose `next` is still to be set. Each fragment is used once. */
typedef struct {
    uint32_t entry, exit;
} fragment;

typedef struct {
    uint32_t routine;
    bool is_optional, can_repeat;
} set_member;

/* Routine 0 is the root. */
void emitter_init(emitter *e, const grammar_alphabet *alphabet);
MUST_USE error_code emitter_check(const emitter *e, error_info *err);
/* What has been built; grammar_free releases it. */
grammar emitter_result(const emitter *e);

/* Its entry is GRAMMAR_AT_FAIL until it is defined. */
uint32_t emit_routine(emitter *e, str name);
void emit_definition(emitter *e, uint32_t routine, fragment body);

fragment emit_empty(emitter *e);
fragment emit_char(emitter *e, uint32_t point);
fragment emit_chars(emitter *e, const char_set *settled);
/* A token in, or not in, the ranges that were added since the count was `begin`. */
fragment emit_token(emitter *e, size_t begin, bool is_negated);
void emit_token_range(emitter *e, grammar_token_range range);
size_t emitter_count_token_ranges(const emitter *e);
fragment emit_call(emitter *e, uint32_t routine);
fragment emit_sequence(emitter *e, fragment first, fragment second);
fragment emit_choice(emitter *e, fragment first, fragment second);
/* `name` is that of the rule around it. */
fragment emit_repeat(emitter *e, str name, fragment body, uint32_t min, uint32_t max);
/* The bounds are on the number of members, without those that can repeat. */
fragment emit_set(emitter *e, uint32_t separator, const set_member *members, size_t n_members,
                  uint32_t min, uint32_t max);
fragment emit_within(emitter *e, uint32_t min, uint32_t max);
fragment emit_next(emitter *e, uint32_t routine, uint32_t max);
