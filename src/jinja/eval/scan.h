/* scan.h: short cuts through loops that only look for something, which change no result.
 *
 * Some templates scan the other messages once for each message, and have no `break`:
 *
 *   for j in range(i)         if not ns.found: ...              idle once something is found
 *   for m in messages[i:]     if m.role == 'x': set ns.y = true  the same test on each tail
 *
 * Run as they are written, these make a rendering quadratic in the conversation. */
#pragma once
#include "jinja/eval/eval.h"

/* Whether `scan_is_idle` is worth asking. */
bool scan_may_idle(const ast_node *loop);
/* Before a pass, in the frame of the body: whether it and all further ones would do nothing. */
bool scan_is_idle(jinja_vm *vm, const ast_node *loop);

/* In the frame of the body: `items`, or fewer on which the loop has the same effect. */
value scan_narrow(jinja_vm *vm, const ast_node *loop, value items);
