/* gemma.h: Gemma 4's layers, which some drafters have too. */
#pragma once
#include "model/families/family.h"

decoder_style gemma4_style(void);
