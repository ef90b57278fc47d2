/* forward.h: one pass of a program over the rows of a step. */
#pragma once
#include "exec/cpu/workspace.h"

/* Runs the workspace's items, leaving their logits in order in the program's logits buffer.
 * False if `cancelled`, which may be NULL, stopped it. */
bool forward_run(workspace *ws, bool (*cancelled)(void *context), void *context);
