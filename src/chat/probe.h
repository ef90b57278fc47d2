/* probe.h: finds a template's traits, once, by rendering small conversations. So edited templates
 * are recognised too. */
#pragma once
#include "chat/template.h"

/* Fills the variant's traits, whose strings live in `mem`. Fails only when memory runs out. */
MUST_USE error_code probe_traits(chat_variant *variant, arena *mem, error_info *err);
