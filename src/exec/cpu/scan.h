/* scan.h: Mamba-2, in its recurrent form only, so that a row's result does not depend on how rows
 * are cut into steps. */
#pragma once
#include "exec/cpu/workspace.h"

/* Leaves each sequence's next recurrent page at its last sure row, and puts drafts on the tape. */
void scan_run(const workspace *ws, size_t op_index);
/* Takes the item's next page on through its first `n_drafts` drafts, in every layer. */
void scan_replay(const workspace *ws, size_t item, size_t n_drafts);
