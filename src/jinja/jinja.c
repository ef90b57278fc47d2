/* jinja.c: the engine's two entry points. */
#include "jinja/jinja.h"

#include "jinja/eval/eval.h"
#include "jinja/eval/objects.h"
#include "jinja/python/str.h"
#include "jinja/syntax/parser.h"

typedef struct {
    str source;
    const jinja_program *program;
    value variables;
} run_context;

static void compile(jinja_vm *vm, void *context) {
    run_context *run = context;
    run->program = parse_template(vm, lex_template(vm, run->source));
}

error_code jinja_compile(arena *mem, str source, const jinja_program **out, error_info *err) {
    jinja_vm vm = {.mem = mem, .limits = JINJA_DEFAULT_LIMITS, .line = 1, .err = err};
    run_context run = {.source = source};
    TRY(vm_run(&vm, compile, &run));
    *out = run.program;
    return ERROR_NONE;
}

static void render(jinja_vm *vm, void *context) {
    const run_context *run = context;
    vm->objects = &objects_protocol;
    vm->spare_frames = vm_alloc(vm, run->program->n_scopes, sizeof(frame *));
    vm->literals = vm_alloc(vm, run->program->n_literals, sizeof(value));
    vm->variables = vm_dict(vm);
    for (const builtin *global = builtin_globals; global->name != NULL; global++) {
        vm_set(vm, vm->variables, value_text(global->name), builtin_bind(vm, global, value_null()));
    }
    for (size_t i = 0; i < value_count(run->variables); i++) {
        vm_set(vm, vm->variables, value_key_at(run->variables, i), value_at(run->variables, i));
    }
    eval_statements(vm, run->program->root);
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
                        int64_t unix_seconds, arena *mem, value *out, error_info *err) {
    jinja_vm vm = {.mem = arena_create(),
                   .limits = limits,
                   .unix_seconds = unix_seconds,
                   .line = 1,
                   .err = err,
                   .output = PYSTR("")};
    if (vm.mem == NULL) {
        return error_memory(err);
    }
    error_code code =
        vm_run(&vm, render, &(run_context){.program = program, .variables = variables});
    if (code == ERROR_NONE) {
        code = copy_output(vm.output, mem, out, err);
    }
    arena_destroy(vm.mem);
    return code;
}
