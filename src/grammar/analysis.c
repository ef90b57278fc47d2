/* analysis.c: which instructions can reach the end of their routine, and in what order routines
 * call each other before they read. Both run on work lists, so no input deepens the stack. */
#include "grammar/analysis.h"

#include "base/arena.h"

/* Edges as linked lists. Edge 0 ends a list. */
typedef struct {
    uint32_t *first; /* [n_nodes] */
    struct {
        uint32_t to, next;
    } * edges;
    uint32_t n_edges;
} graph;

typedef struct {
    grammar *g;
    graph links;
    uint32_t *n_awaited; /* [n_instructions] */
    uint32_t *queue;     /* [n_instructions] */
    bool *can_finish;
    bool *is_nullable;
    bool *is_seen;
} analysis;

static void clear_graph(graph *links, size_t n_nodes) {
    memset(links->first, 0, n_nodes * sizeof *links->first);
    links->n_edges = 0;
}

static void add_edge(graph *links, uint32_t from, uint32_t to) {
    links->edges[++links->n_edges].to = to;
    links->edges[links->n_edges].next = links->first[from];
    links->first[from] = links->n_edges;
}

static bool reads(const grammar_instruction *in) {
    return in->op == GRAMMAR_BYTE || in->op == GRAMMAR_TOKEN || in->op == GRAMMAR_NOT_TOKEN;
}

/* Links an instruction from those that it depends on, and returns how many of them must finish. */
static uint32_t link_needs(analysis *a, uint32_t at, bool may_read) {
    const grammar_instruction *in = &a->g->code[at];
    if (in->op == GRAMMAR_RETURN || in->op == GRAMMAR_ACCEPT) {
        return 0;
    }
    if (in->op == GRAMMAR_FAIL || (reads(in) && !may_read)) {
        return 1;
    }
    add_edge(&a->links, in->op == GRAMMAR_SET ? in->operand : in->next, at);
    if (in->op == GRAMMAR_FORK) {
        add_edge(&a->links, in->operand, at);
    } else if (in->op == GRAMMAR_CALL || in->op == GRAMMAR_NEXT ||
               (in->op == GRAMMAR_REPEAT && in->low > 0)) {
        add_edge(&a->links, a->g->routines[in->operand].entry, at);
        return 2;
    }
    return 1;
}

static void find_finishing(analysis *a, bool may_read, bool *finishes) {
    size_t n_queued = 0;
    clear_graph(&a->links, a->g->n_instructions);
    for (uint32_t at = 0; at < a->g->n_instructions; at++) {
        a->n_awaited[at] = link_needs(a, at, may_read);
        if (a->n_awaited[at] == 0) {
            a->queue[n_queued++] = at;
        }
    }
    for (size_t i = 0; i < n_queued; i++) {
        finishes[a->queue[i]] = true;
        for (uint32_t e = a->links.first[a->queue[i]]; e != 0; e = a->links.edges[e].next) {
            const uint32_t user = a->links.edges[e].to;
            if (a->n_awaited[user] > 0 && --a->n_awaited[user] == 0) {
                a->queue[n_queued++] = user;
            }
        }
    }
}

static void visit(analysis *a, uint32_t at, size_t *n_queued) {
    if (!a->is_seen[at]) {
        a->is_seen[at] = true;
        a->queue[(*n_queued)++] = at;
    }
}

/* Links `caller` from each routine that it can call before it reads. */
static void link_first_calls(analysis *a, uint32_t caller) {
    size_t n_queued = 0;
    visit(a, a->g->routines[caller].entry, &n_queued);
    for (size_t i = 0; i < n_queued; i++) {
        const grammar_instruction *in = &a->g->code[a->queue[i]];
        bool goes_on = !reads(in);
        if (in->op == GRAMMAR_FORK) {
            visit(a, in->operand, &n_queued);
        } else if (in->op == GRAMMAR_CALL || in->op == GRAMMAR_NEXT || in->op == GRAMMAR_REPEAT) {
            add_edge(&a->links, in->operand, caller);
            a->n_awaited[caller]++;
            goes_on = a->g->routines[in->operand].is_nullable ||
                      (in->op == GRAMMAR_REPEAT && in->low == 0);
        }
        if (goes_on) {
            visit(a, in->next, &n_queued);
        }
    }
}

/* Each routine without a rank calls another such, so following those calls ends on a cycle. */
static str name_on_cycle(analysis *a) {
    uint32_t *callee_of = a->queue;
    uint32_t routine = 0;
    for (uint32_t callee = 0; callee < a->g->n_routines; callee++) {
        if (a->n_awaited[callee] > 0) {
            routine = callee;
            for (uint32_t e = a->links.first[callee]; e != 0; e = a->links.edges[e].next) {
                callee_of[a->links.edges[e].to] = callee;
            }
        }
    }
    for (size_t i = 0; i < a->g->n_routines; i++) {
        routine = callee_of[routine];
    }
    return a->g->routines[routine].name;
}

static error_code rank_routines(analysis *a, error_info *err) {
    const size_t n_routines = a->g->n_routines;
    clear_graph(&a->links, n_routines);
    for (uint32_t r = 0; r < n_routines; r++) {
        a->n_awaited[r] = 0;
        link_first_calls(a, r);
    }
    size_t n_queued = 0;
    for (uint32_t r = 0; r < n_routines; r++) {
        if (a->n_awaited[r] == 0) {
            a->queue[n_queued++] = r;
        }
    }
    for (size_t i = 0; i < n_queued; i++) {
        a->g->routines[a->queue[i]].rank = (uint32_t)(n_routines - 1 - i);
        for (uint32_t e = a->links.first[a->queue[i]]; e != 0; e = a->links.edges[e].next) {
            if (--a->n_awaited[a->links.edges[e].to] == 0) {
                a->queue[n_queued++] = a->links.edges[e].to;
            }
        }
    }
    if (n_queued < n_routines) {
        const str name = name_on_cycle(a);
        return error_set(err, ERROR_INPUT,
                         "the rule '%.*s' is left-recursive: it can begin with itself",
                         STR_ARG(name));
    }
    return ERROR_NONE;
}

/* Every loop has a fork or a repeat in it, so a chain of jumps ends. */
static uint32_t skip_jumps(grammar_instruction *code, uint32_t at) {
    uint32_t end = at;
    while (code[end].op == GRAMMAR_JUMP) {
        end = code[end].next;
    }
    while (at != end) {
        const uint32_t next = code[at].next;
        code[at].next = end;
        at = next;
    }
    return end;
}

static void tidy(const analysis *a) {
    grammar_instruction *code = a->g->code;
    for (size_t at = 0; at < a->g->n_instructions; at++) {
        if (!a->can_finish[at]) {
            code[at].op = GRAMMAR_FAIL;
        } else if (code[at].op == GRAMMAR_REPEAT && a->g->routines[code[at].operand].is_nullable) {
            code[at].low = 0; /* only rounds that read something are counted */
        }
    }
    for (size_t at = 0; at < a->g->n_instructions; at++) {
        code[at].next = skip_jumps(code, code[at].next);
        if (code[at].op == GRAMMAR_FORK) {
            code[at].operand = skip_jumps(code, code[at].operand);
        }
    }
}

static error_code analyse(analysis *a, error_info *err) {
    find_finishing(a, false, a->is_nullable);
    find_finishing(a, true, a->can_finish);
    for (size_t r = 0; r < a->g->n_routines; r++) {
        a->g->routines[r].is_nullable = a->is_nullable[a->g->routines[r].entry];
    }
    TRY(rank_routines(a, err));
    if (!a->can_finish[GRAMMAR_AT_START]) {
        return error_set(err, ERROR_INPUT, "no text that the model can write matches it");
    }
    tidy(a);
    return ERROR_NONE;
}

error_code grammar_analyse(grammar *g, error_info *err) {
    arena *mem = arena_create();
    if (mem == NULL) {
        return error_memory(err);
    }
    const size_t n = size_max(g->n_instructions, g->n_routines);
    analysis a = {
        .g = g,
        .links = {.first = arena_alloc(mem, n, sizeof *a.links.first),
                  .edges = arena_alloc(mem, 2 * n + 1, sizeof *a.links.edges)},
        .n_awaited = arena_alloc(mem, n, sizeof *a.n_awaited),
        .queue = arena_alloc(mem, n, sizeof *a.queue),
        .can_finish = arena_alloc(mem, n, sizeof(bool)),
        .is_nullable = arena_alloc(mem, n, sizeof(bool)),
        .is_seen = arena_alloc(mem, n, sizeof(bool)),
    };
    const error_code code = arena_failed(mem) ? error_memory(err) : analyse(&a, err);
    arena_destroy(mem);
    return code;
}
