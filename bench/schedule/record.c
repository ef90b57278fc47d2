/* record.c: takes the executor's calls of the pool, and times them. Engine thread only. */
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#include "exec/cpu/forward.h"
#include "exec/cpu/row_ops.h"
#include "program/op_table.h"
#include "schedule.h"

enum { MAX_STAGES = 1 << 17, MAX_TASKS = 1 << 24, SHORTEST_ABSENCE_NS = 30000 };

#define WRAPS(name) __asm__("__wrap_" #name)
error_code create_pool(size_t n_threads, pool **out, error_info *err) WRAPS(pool_create);
size_t count_threads(const pool *p) WRAPS(pool_thread_count);
void run_job(pool *p, size_t n_tasks, pool_task *run, void *context) WRAPS(pool_run);
bool run_step(workspace *ws, bool (*cancelled)(void *), void *context) WRAPS(forward_run);
void run_row_ops(const workspace *ws, row_stage rows) WRAPS(row_ops_run);
bool real_forward_run(workspace *ws, bool (*cancelled)(void *),
                      void *context) __asm__("__real_forward_run");
void real_row_ops_run(const workspace *ws, row_stage rows) __asm__("__real_row_ops_run");

static struct {
    bool is_on, is_real;
    size_t n_threads, n_whole_layers;
    stage stages[MAX_STAGES];
    size_t n_stages;
    float task_ns[MAX_TASKS];
    size_t n_tasks;
    stage next; /* its label and repeats */
    size_t n_op_jobs;
    double clock_ns; /* that reading the clock takes */
    uint64_t lap_ns;
    int64_t absent_ns; /* the wall clock less the thread's */
} r;

/* The thread's CPU time since the last call. Its clock needs a system call, which takes as long as
 * a small task, so it is read only after a lap in which another thread may have had the core. */
static double lap_ns(void) {
    const uint64_t now_ns = os_now_ns();
    double spent_ns = (double)(now_ns - r.lap_ns) - r.clock_ns;
    r.lap_ns = now_ns;
    if (spent_ns > SHORTEST_ABSENCE_NS && !r.is_real) {
        struct timespec cpu;
        clock_gettime(CLOCK_THREAD_CPUTIME_ID, &cpu);
        r.lap_ns = os_now_ns();
        const int64_t absent_ns = (int64_t)r.lap_ns - (cpu.tv_sec * 1000000000 + cpu.tv_nsec);
        spent_ns += (double)(r.lap_ns - now_ns) - (double)(absent_ns - r.absent_ns);
        r.absent_ns = absent_ns;
    }
    return spent_ns > 0 ? spent_ns : 0;
}

static stage *add_stage(void) {
    ASSERT(r.n_stages < MAX_STAGES);
    r.stages[r.n_stages] = r.next;
    r.next.begins_step = false;
    return &r.stages[r.n_stages++];
}

static void end_serial(void) {
    const double spent_ns = lap_ns();
    add_stage()->total_ns = spent_ns;
}

static void begin(const char *label, double n_repeats) {
    end_serial();
    snprintf(r.next.label, sizeof r.next.label, "%s", label);
    r.next.n_repeats = n_repeats;
    r.n_op_jobs = 0;
    lap_ns();
}

void record_start(size_t n_threads, bool is_real, size_t n_whole_layers) {
    enum { N_READINGS = 64 };
    r.clock_ns = SHORTEST_ABSENCE_NS;
    for (size_t attempt = 0; attempt < N_READINGS; attempt++) {
        const uint64_t begin_ns = os_now_ns();
        for (size_t i = 1; i < N_READINGS; i++) {
            os_now_ns();
        }
        const double each_ns = (double)(os_now_ns() - begin_ns) / N_READINGS;
        r.clock_ns = each_ns < r.clock_ns ? each_ns : r.clock_ns;
    }
    r.is_on = true;
    r.is_real = is_real;
    r.n_threads = n_threads;
    r.n_whole_layers = n_whole_layers;
    r.n_stages = r.n_tasks = 0;
    r.next = (stage){.label = "engine"}; /* what precedes the first step counts for nothing */
}

trace record_trace(void) {
    return (trace){r.stages, r.n_stages};
}

error_code create_pool(size_t n_threads, pool **out, error_info *err) {
    return real_pool_create(size_min(n_threads, 2), out, err);
}

size_t count_threads(const pool *p) {
    (void)p;
    return r.is_on ? r.n_threads : MAX_CORES;
}

/* The last share runs first, so that none begins with weights that the one before prefetched. */
static void time_tasks(stage *s, pool_task *run, void *context) {
    uint32_t ends[MAX_CORES];
    shares_cut(&(thread_speeds){1, {{r.n_threads, FULL_SPEED}}}, s->n_tasks, ends);
    lap_ns();
    for (size_t thread = r.n_threads; thread-- > 0;) {
        for (size_t task = thread > 0 ? ends[thread - 1] : 0; task < ends[thread]; task++) {
            run(context, task, 0);
            s->task_ns[task] = (float)lap_ns();
            s->total_ns += s->task_ns[task];
        }
    }
}

void run_job(pool *p, size_t n_tasks, pool_task *run, void *context) {
    if (!r.is_on || (r.is_real && r.n_threads > 1)) {
        real_pool_run(p, n_tasks, run, context);
        return;
    }
    if (r.is_real || n_tasks <= 1) {
        for (size_t task = 0; task < n_tasks; task++) {
            run(context, task, 0);
        }
        return;
    }
    end_serial();
    ASSERT(n_tasks <= MAX_TASKS - r.n_tasks);
    stage *s = add_stage();
    const size_t n_used = strlen(s->label);
    snprintf(s->label + n_used, sizeof s->label - n_used, " #%zu", ++r.n_op_jobs);
    s->n_tasks = n_tasks;
    s->task_ns = r.task_ns + r.n_tasks;
    r.n_tasks += n_tasks;
    time_tasks(s, run, context);
}

bool run_step(workspace *ws, bool (*cancelled)(void *), void *context) {
    if (!r.is_on) {
        return real_forward_run(ws, cancelled, context);
    }
    begin("engine", 1);
    r.next.begins_step = true;
    const bool has_run = real_forward_run(ws, cancelled, context);
    begin("engine", 1);
    return has_run;
}

/* The op's first matrix, or its first vector. "blk.3.attn_q.weight" is in layer 3. */
static const char *weight_name(const op *o) {
    const op_info info = op_describe(o);
    const tensor_info *first =
        info.matrices[0].weight != NULL ? info.matrices[0].weight : info.vectors[0];
    return first != NULL ? first->name : "";
}

static bool is_in_layer(const op *o) {
    return strncmp(weight_name(o), "blk.", 4) == 0;
}

/* After OP_KEEP_OUTPUTS the last layer runs only the rows that have logits. That part counts once,
 * and the same part of the layer before stands in for it. */
static double count_repeats(const program *prog, size_t index, size_t n_whole_layers) {
    size_t last = prog->n_ops - 1;
    while (!is_in_layer(&prog->ops[last])) {
        last--;
    }
    size_t keep = last;
    while (prog->ops[keep].kind != OP_KEEP_OUTPUTS) {
        keep--;
    }
    const char *name = weight_name(&prog->ops[last]);
    const size_t n_layers = strtoul(name + 4, NULL, 10) + 1;
    const double n_repeats = (double)n_whole_layers / (double)n_layers;
    char before[MAX_LABEL_BYTES];
    snprintf(before, sizeof before, "blk.%zu.", n_layers - 2);
    size_t end = keep;
    while (end > 0 && strncmp(weight_name(&prog->ops[end]), before, strlen(before)) != 0) {
        end--;
    }
    const bool stands_in = index <= end && end - index < last - keep;
    return index >= keep ? 1 : stands_in ? 2 * n_repeats - 1 : n_repeats;
}

/* Every group of ops begins here, so this names the stages after the op that they lead to. */
void run_row_ops(const workspace *ws, row_stage rows) {
    if (r.is_on && rows.op_begin == 0) { /* the embedding belongs to no layer */
        begin("embedding", 1);
        real_row_ops_run(ws, (row_stage){.op_end = ++rows.op_begin});
    }
    if (r.is_on) {
        end_serial();
        const size_t index = size_min(rows.op_end, ws->prog->n_ops - 1);
        const op *o = &ws->prog->ops[index];
        const char *name = o->kind == OP_ATTENTION ? "attention" : weight_name(o);
        const double n_repeats = count_repeats(ws->prog, index, r.n_whole_layers);
        r.lap_ns = os_now_ns();
        begin(strncmp(name, "blk.", 4) == 0 ? strchr(name + 4, '.') + 1 : name, n_repeats);
    }
    real_row_ops_run(ws, rows);
}
