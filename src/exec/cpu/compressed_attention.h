/* compressed_attention.h: attention over a window and the entries of a compressed cache. */
#pragma once
#include "exec/cpu/workspace.h"

void compressed_attention_run(const workspace *ws, size_t op_index);
