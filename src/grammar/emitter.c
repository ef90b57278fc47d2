/* emitter.c: Thompson's construction, with counters in place of unrolled repeats, and with
 * characters spelled out as ranges of UTF-8 bytes. */
#include "grammar/emitter.h"

#include "base/utf8.h"
#include "grammar/gbnf_write.h"

static bool has_failed(const emitter *e) {
    return e->is_too_large || e->code.failed || e->routines.failed || e->token_ranges.failed;
}

grammar emitter_result(const emitter *e) {
    return (grammar){
        .code = (void *)e->code.ptr,
        .n_instructions = e->code.len / sizeof(grammar_instruction),
        .routines = (void *)e->routines.ptr,
        .n_routines = e->routines.len / sizeof(grammar_routine),
        .token_ranges = (void *)e->token_ranges.ptr,
    };
}

static uint32_t add(emitter *e, grammar_instruction in) {
    const size_t at = emitter_result(e).n_instructions;
    e->is_too_large |= at == GRAMMAR_MAX_INSTRUCTIONS;
    if (!has_failed(e)) {
        strbuf_add(&e->code, (str){(const char *)&in, sizeof in});
    }
    return (uint32_t)at;
}

static uint32_t add_op(emitter *e, grammar_op op, uint32_t operand, uint32_t next) {
    return add(e, (grammar_instruction){.op = op, .next = next, .operand = operand});
}

static uint32_t add_fork(emitter *e, uint32_t first, uint32_t second) {
    return first == GRAMMAR_AT_FAIL ? second : add_op(e, GRAMMAR_FORK, first, second);
}

static fragment single(emitter *e, grammar_op op, uint32_t operand, uint32_t low, uint32_t high) {
    const uint32_t at = add(e, (grammar_instruction){op, GRAMMAR_AT_FAIL, operand, low, high});
    return (fragment){at, at};
}

static void connect(emitter *e, uint32_t from, uint32_t to) {
    if (!has_failed(e)) {
        emitter_result(e).code[from].next = to;
    }
}

void emitter_init(emitter *e, const grammar_alphabet *alphabet) {
    *e = (emitter){.alphabet = alphabet};
    add_op(e, GRAMMAR_ACCEPT, 0, GRAMMAR_AT_FAIL);
    add_op(e, GRAMMAR_FAIL, 0, GRAMMAR_AT_FAIL);
    add_op(e, GRAMMAR_RETURN, 0, GRAMMAR_AT_FAIL);
    add_op(e, GRAMMAR_CALL, 0, GRAMMAR_AT_ACCEPT);
}

error_code emitter_check(const emitter *e, error_info *err) {
    if (e->is_too_large) {
        return error_set(err, ERROR_INPUT, "it compiles to more than the limit of %d instructions",
                         GRAMMAR_MAX_INSTRUCTIONS);
    }
    return has_failed(e) ? error_memory(err) : ERROR_NONE;
}

uint32_t emit_routine(emitter *e, str name) {
    const size_t index = emitter_result(e).n_routines;
    const grammar_routine routine = {.entry = GRAMMAR_AT_FAIL, .name = name};
    strbuf_add(&e->routines, (str){(const char *)&routine, sizeof routine});
    return (uint32_t)index;
}

void emit_definition(emitter *e, uint32_t routine, fragment body) {
    const uint32_t entry = add_op(e, GRAMMAR_JUMP, 0, body.entry);
    connect(e, body.exit, GRAMMAR_AT_RETURN);
    if (!has_failed(e)) {
        emitter_result(e).routines[routine].entry = entry;
    }
}

fragment emit_empty(emitter *e) {
    return single(e, GRAMMAR_JUMP, 0, 0, 0);
}

static fragment emit_bytes(emitter *e, uint8_t low, uint8_t high) {
    bool is_possible = e->alphabet == NULL;
    for (unsigned byte = low; byte <= high && !is_possible; byte++) {
        is_possible = e->alphabet->has_byte[byte];
    }
    return single(e, is_possible ? GRAMMAR_BYTE : GRAMMAR_FAIL, 0, low, high);
}

/* Each byte lies between those of the two characters, which are of one length. */
static fragment emit_between(emitter *e, uint32_t low, uint32_t high) {
    char lows[UTF8_MAX_BYTES], highs[UTF8_MAX_BYTES];
    const size_t n_bytes = utf8_encode(low, lows);
    utf8_encode(high, highs);
    fragment all = emit_bytes(e, (uint8_t)lows[0], (uint8_t)highs[0]);
    for (size_t i = 1; i < n_bytes; i++) {
        all = emit_sequence(e, all, emit_bytes(e, (uint8_t)lows[i], (uint8_t)highs[i]));
    }
    return all;
}

fragment emit_char(emitter *e, uint32_t point) {
    return emit_between(e, point, point);
}

/* The end of the longest run from `low`, up to `high`, that emit_between can express. */
static uint32_t end_of_run(uint32_t low, uint32_t high) {
    static const uint32_t LAST_OF_LENGTH[] = {0x7F, 0x7FF, 0xFFFF, CHAR_MAX_POINT};
    size_t n_trailing = 0;
    while (low > LAST_OF_LENGTH[n_trailing]) {
        n_trailing++;
    }
    high = high < LAST_OF_LENGTH[n_trailing] ? high : LAST_OF_LENGTH[n_trailing];

    /* The last `n_free` bytes take every value, and the one before them takes a range. */
    uint32_t unit = 1;
    size_t n_free = 0;
    while (n_free < n_trailing && low % (unit * 64) == 0 && high - low >= unit * 64 - 1) {
        unit *= 64;
        n_free++;
    }
    const uint32_t before_carry = n_free < n_trailing ? low | (unit * 64 - 1) : high;
    return ((high < before_carry ? high : before_carry) + 1) / unit * unit - 1;
}

fragment emit_chars(emitter *e, const char_set *settled) {
    fragment all = {GRAMMAR_AT_FAIL, emit_empty(e).exit};
    e->code.failed |= settled->storage.failed;
    for (size_t i = 0; i < char_set_count(settled); i++) {
        const char_range range = char_set_ranges(settled)[i];
        for (uint32_t low = range.low; low <= range.high;) {
            const uint32_t high = end_of_run(low, range.high);
            const fragment run = emit_between(e, low, high);
            connect(e, run.exit, all.exit);
            all.entry = add_fork(e, all.entry, run.entry);
            low = high + 1;
        }
    }
    return all;
}

size_t emitter_count_token_ranges(const emitter *e) {
    return e->token_ranges.len / sizeof(grammar_token_range);
}

void emit_token_range(emitter *e, grammar_token_range range) {
    strbuf_add(&e->token_ranges, (str){(const char *)&range, sizeof range});
}

fragment emit_token(emitter *e, size_t begin, bool is_negated) {
    return single(e, is_negated ? GRAMMAR_NOT_TOKEN : GRAMMAR_TOKEN, 0, (uint32_t)begin,
                  (uint32_t)emitter_count_token_ranges(e));
}

fragment emit_call(emitter *e, uint32_t routine) {
    return single(e, GRAMMAR_CALL, routine, 0, 0);
}

fragment emit_sequence(emitter *e, fragment first, fragment second) {
    connect(e, first.exit, second.entry);
    return (fragment){first.entry, second.exit};
}

fragment emit_choice(emitter *e, fragment first, fragment second) {
    const uint32_t exit = emit_empty(e).exit;
    connect(e, first.exit, exit);
    connect(e, second.exit, exit);
    return (fragment){add_fork(e, first.entry, second.entry), exit};
}

fragment emit_repeat(emitter *e, str name, fragment body, uint32_t min, uint32_t max) {
    if (min == 0 && max == 1) {
        return emit_choice(e, body, emit_empty(e));
    }
    if (min <= 1 && max == GRAMMAR_UNBOUNDED) {
        const fragment again = single(e, GRAMMAR_FORK, body.entry, 0, 0);
        connect(e, body.exit, again.entry);
        return (fragment){min == 0 ? again.entry : body.entry, again.exit};
    }
    const uint32_t routine = emit_routine(e, name);
    emit_definition(e, routine, body);
    return single(e, GRAMMAR_REPEAT, routine, min, max);
}

fragment emit_within(emitter *e, uint32_t min, uint32_t max) {
    return single(e, GRAMMAR_WITHIN, 0, min, max);
}

fragment emit_next(emitter *e, uint32_t routine, uint32_t max) {
    return single(e, GRAMMAR_NEXT, routine, 0, max);
}

static uint32_t add_guard(emitter *e, grammar_op op, uint64_t bits, uint32_t count, uint32_t next) {
    return add(e, (grammar_instruction){op, next, count, (uint32_t)bits, (uint32_t)(bits >> 32)});
}

static uint32_t add_before(emitter *e, uint32_t routine, uint32_t separator, uint32_t path,
                           uint32_t exit) {
    return add_op(e, GRAMMAR_CALL, routine,
                  path != exit ? add_op(e, GRAMMAR_CALL, separator, path) : path);
}

/* For the analysis: the required members, and any `n_optional` of the others. */
static uint32_t add_shortest(emitter *e, uint32_t separator, const set_member *members,
                             size_t n_members, size_t n_optional, uint32_t exit) {
    uint32_t paths[GBNF_MAX_SET_MEMBERS + 1] = {exit}; /* through so many of the members so far */
    for (size_t n = 1; n <= n_optional; n++) {
        paths[n] = GRAMMAR_AT_FAIL;
    }
    for (const set_member *m = members; m < members + n_members; m++) {
        for (size_t n = m->is_optional && !m->can_repeat ? n_optional : 0; n > 0; n--) {
            paths[n] =
                add_fork(e, paths[n], add_before(e, m->routine, separator, paths[n - 1], exit));
        }
    }
    uint32_t path = paths[n_optional];
    for (const set_member *m = members; m < members + n_members; m++) {
        if (!m->is_optional) {
            path = add_before(e, m->routine, separator, path, exit);
        }
    }
    return path;
}

fragment emit_set(emitter *e, uint32_t separator, const set_member *members, size_t n_members,
                  uint32_t min, uint32_t max) {
    uint64_t required = 0;
    uint32_t n_required = 0, n_counted = 0;
    for (size_t i = 0; i < n_members; i++) {
        required |= (uint64_t)!members[i].is_optional << i;
        n_required += !members[i].is_optional;
        n_counted += !members[i].can_repeat;
    }
    if (min > n_counted || max < n_required) {
        return single(e, GRAMMAR_FAIL, 0, 0, 0);
    }
    const uint32_t exit = single(e, GRAMMAR_CLEAR, 0, 0, 0).exit;
    const uint32_t after_member = emit_empty(e).exit;
    const uint32_t end = add_guard(e, GRAMMAR_AT_LEAST, required, n_required,
                                   add_guard(e, GRAMMAR_AT_LEAST, UINT64_MAX, min, exit));
    /* Of the first member, and of a later one. */
    uint32_t starts[2] = {n_required == 0 && min == 0 ? exit : GRAMMAR_AT_FAIL, end};
    for (size_t i = 0; i < 2 * n_members; i++) {
        const set_member *m = &members[i / 2];
        uint32_t at = add_op(e, GRAMMAR_CALL, m->routine, after_member);
        at = i % 2 == 1 ? add_op(e, GRAMMAR_CALL, separator, at) : at;
        at = m->can_repeat ? at : add_guard(e, GRAMMAR_MARK, 1ULL << i / 2, 1, at);
        if (m->is_optional && !m->can_repeat && max < n_counted) {
            at = add_guard(e, GRAMMAR_FEWER, ~required, max - n_required, at);
        }
        starts[i % 2] = add_fork(e, starts[i % 2], at);
    }
    connect(e, after_member, starts[1]);
    const uint32_t shortest =
        add_shortest(e, separator, members, n_members, min - size_min(min, n_required), exit);
    return (fragment){add_op(e, GRAMMAR_SET, shortest, starts[0]), exit};
}
