/* emitter.c: Thompson's construction, with counters in place of unrolled repeats, and with
 * characters spelled out as ranges of UTF-8 bytes. */
#include "grammar/emitter.h"

#include "base/utf8.h"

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

fragment emit_set(emitter *e, uint32_t separator, const set_member *members, size_t n_members) {
    const uint32_t exit = emit_empty(e).exit;
    const uint32_t after_member = emit_empty(e).exit;
    uint32_t first = GRAMMAR_AT_FAIL, later = GRAMMAR_AT_FAIL, shortest = exit, required = 0;
    for (size_t i = 0; i < n_members; i++) {
        const uint32_t bit = members[i].can_repeat ? 0 : 1u << i;
        const uint32_t call = add_op(e, GRAMMAR_CALL, members[i].routine, after_member);
        const uint32_t separated = add_op(e, GRAMMAR_CALL, separator, call);
        first = add_fork(e, first, add_op(e, GRAMMAR_MARK, bit, call));
        later = add_fork(e, later, add_op(e, GRAMMAR_MARK, bit, separated));
        if (!members[i].is_optional) {
            shortest = required != 0 ? add_op(e, GRAMMAR_CALL, separator, shortest) : shortest;
            shortest = add_op(e, GRAMMAR_CALL, members[i].routine, shortest);
            required |= bit;
        }
    }
    connect(e, after_member, add_fork(e, later, add_op(e, GRAMMAR_NEED, required, exit)));
    first = required == 0 ? add_fork(e, first, exit) : first;
    return (fragment){add_op(e, GRAMMAR_SET, shortest, first), exit};
}
