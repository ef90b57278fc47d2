/* unicode.h: general categories and letter case, as sets of characters. Any thread. */
#pragma once
#include "grammar/char_set.h"

/* By a name such as L, Lu or Letter. False if there is no such category. */
bool unicode_add_category(char_set *set, str name, bool is_negated);
/* The characters that differ only in case from one of those from `low` to `high`. */
void unicode_add_other_cases(char_set *set, uint32_t low, uint32_t high);
