/* lark_match.c: compiles a Lark grammar by way of GBNF, and runs a finished string through it. */
#include "grammar/automaton.h"
#include "grammar/schema/lark.h"

enum { STEPS_PER_AUTOMATON = 1 << 12, BYTES_PER_STEP = 16 };

static error_code compile(str source, size_t *n_steps, grammar *g, error_info *err) {
    strbuf text = {0};
    strbuf_add(&text, STR("root ::= lark\n"));
    error_code code = lark_write(&text, "lark", source, true, err);
    if (code == ERROR_NONE) {
        code = grammar_compile(strbuf_str(&text), NULL, g, err);
        code = code == ERROR_INPUT ? error_wrap(err, code, "the Lark grammar") : code;
    }
    *n_steps += source.len + text.len;
    strbuf_free(&text);
    return code;
}

error_code lark_check(str source, size_t *n_steps, error_info *err) {
    grammar g = {0};
    const error_code code = compile(source, n_steps, &g, err);
    grammar_free(&g);
    return code;
}

static error_code run(automaton *a, str text, bool *is_match, error_info *err) {
    automaton_state state = automaton_start(a);
    for (size_t i = 0; i < text.len && state != STATE_DEAD; i++) {
        if (automaton_is_crowded(a)) {
            automaton_keep(a, &state, 1);
        }
        state = automaton_step(a, state, (uint8_t)text.ptr[i]);
    }
    *is_match = automaton_accepts(a, state);
    return automaton_can_work(a)
               ? ERROR_NONE
               : error_set(err, ERROR_LIMIT, "the Lark grammar takes more steps than the limit");
}

error_code lark_match(str source, str text, size_t *n_steps, size_t max_steps, bool *is_match,
                      error_info *err) {
    grammar g = {0};
    automaton a = {0};
    *n_steps += STEPS_PER_AUTOMATON + text.len / BYTES_PER_STEP;
    error_code code = compile(source, n_steps, &g, err);
    code = code == ERROR_NONE ? automaton_init(&a, &g, err) : code;
    if (code == ERROR_NONE) {
        automaton_allow(&a, max_steps - size_min(max_steps, *n_steps));
        code = run(&a, text, is_match, err);
        *n_steps += a.n_steps;
    }
    automaton_free(&a);
    grammar_free(&g);
    return code;
}
