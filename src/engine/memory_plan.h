/* memory_plan.h: divides free memory among weights, context, checkpoints and the RAM tier.
 * docs/reference/memory.md gives the rules. Planning asks nothing of the system and allocates
 * nothing. */
#pragma once
#include "exec/executor.h"

#define MEMORY_UNLIMITED SIZE_MAX
/* 1024 MiB, or an eighth of free memory if that is less. */
#define MEMORY_MARGIN_AUTOMATIC SIZE_MAX

typedef struct {
    /* What an executor with these limits would take. */
    error_code (*measure)(const void *model, const exec_limits *limits, exec_memory *out,
                          error_info *err);
    const void *model;
    exec_limits limits; /* all but resident_bytes and checkpoint_bytes */
    bool may_shorten;   /* nobody asked for this context */
    size_t n_checkpoints;
    size_t checkpoint_bytes; /* the most that they may take together, or MEMORY_UNLIMITED */
    size_t ram_tier_bytes;   /* or MEMORY_UNLIMITED */
    size_t buffer_bytes;     /* for state on its way to the disk */
    size_t encoder_bytes;    /* for images, once one comes */
    bool fit;
    size_t free_bytes;
    size_t margin_bytes; /* to leave free, or MEMORY_MARGIN_AUTOMATIC */
} memory_request;

typedef struct {
    exec_limits limits;
    exec_memory sizes;
    size_t n_checkpoints; /* that fit, however large they are; 0 if the model needs none */
    size_t ram_tier_bytes;
    size_t buffer_bytes;    /* for state on its way to the disk, and a checkpoint on its way back */
    size_t unwritten_bytes; /* the first of those two */
    size_t encoder_bytes;
    size_t margin_bytes;
} memory_plan;

/* ERROR_MEMORY, with the numbers, if what was asked for cannot fit. */
MUST_USE error_code memory_plan_make(const memory_request *request, memory_plan *out,
                                     error_info *err);
/* Logs a table of where memory goes, and what was cut to make it fit. */
void memory_plan_log(const memory_request *request, const memory_plan *plan);
