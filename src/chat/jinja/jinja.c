/* jinja.c: the engine's two entry points. */
#include "chat/jinja/jinja.h"

#include "chat/jinja/eval.h"
#include "chat/jinja/parser.h"
#include "chat/jinja/pystr.h"

typedef struct {
    str source;
    const jinja_program *program;
    value variables;
} job;

static void compile(jinja_vm *vm, void *context) {
    job *j = context;
    j->program = parse_template(vm, lex_template(vm, j->source));
}

error_code jinja_compile(arena *mem, str source, const jinja_program **out, error_info *err) {
    jinja_vm vm = {.mem = mem, .limits = JINJA_DEFAULT_LIMITS, .line = 1, .err = err};
    job j = {.source = source};
    TRY(vm_run(&vm, compile, &j));
    *out = j.program;
    return ERROR_NONE;
}

static void render(jinja_vm *vm, void *context) {
    const job *j = context;
    vm->spare_frames = vm_alloc(vm, j->program->n_scopes, sizeof(frame *));
    vm->literals = vm_alloc(vm, j->program->n_literals, sizeof(value));
    vm->variables = vm_dict(vm);
    for (const builtin *global = builtin_globals; global->name != NULL; global++) {
        vm_set(vm, vm->variables, value_text(global->name), builtin_bind(vm, global, value_null()));
    }
    for (size_t i = 0; i < value_count(j->variables); i++) {
        vm_set(vm, vm->variables, value_key_at(j->variables, i), value_at(j->variables, i));
    }
    eval_statements(vm, j->program->root);
}

static error_code copy_output(value output, arena *mem, value *out, error_info *err) {
    value copy = value_str_copy(mem, output.string);
    copy.origins = arena_copy(mem, output.origins, output.string.len);
    if (copy.kind != VALUE_STRING || copy.origins == NULL) {
        return error_memory(err);
    }
    *out = copy;
    return ERROR_NONE;
}

error_code jinja_render(const jinja_program *program, value variables, jinja_limits limits,
                        arena *mem, value *out, error_info *err) {
    jinja_vm vm = {
        .mem = arena_create(), .limits = limits, .line = 1, .err = err, .output = PYSTR("")};
    if (vm.mem == NULL) {
        return error_memory(err);
    }
    error_code code = vm_run(&vm, render, &(job){.program = program, .variables = variables});
    if (code == ERROR_NONE) {
        code = copy_output(vm.output, mem, out, err);
    }
    arena_destroy(vm.mem);
    return code;
}
