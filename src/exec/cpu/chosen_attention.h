/* chosen_attention.h: attention over the blocks that each row has chosen, once they are cached. */
#pragma once
#include "exec/cpu/workspace.h"

/* The most parts that the keys of one query come in. */
size_t chosen_attention_part_count(const program *prog, const op *o);
void chosen_attention_run(const workspace *ws, const op *o);
