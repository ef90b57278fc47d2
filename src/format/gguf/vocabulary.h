/* vocabulary.h: tokenizer keys that old converters and Ollama leave out or spell otherwise. */
#pragma once
#include "base/value.h"

/* Adds to a GGUF's metadata what its vocabulary and architecture settle. */
void gguf_vocabulary_complete(arena *mem, value metadata);
