/* forced.h: the drafter of what a grammar or a reasoning budget leaves no choice about. */
#pragma once
#include "draft/drafter.h"

/* It holds nothing, and needs no destroying. */
drafter forced_drafter(void);
