/* tokenizer.h: a Hugging Face folder's tokenizer and chat template, as GGUF metadata. */
#pragma once
#include "base/error.h"
#include "base/value.h"

/* Where transformers saves the template for requests with tools. */
#define HF_TOOL_TEMPLATE_FILE "additional_chat_templates/tool_use.jinja"

/* Adds the `tokenizer.*` keys to `metadata`, with the vocabulary padded to `n_vocab` tokens, the
 * embedding's row count. `config` is the folder's config.json. What is added lives in `mem`. */
MUST_USE error_code hf_tokenizer_import(arena *mem, const char *folder, value config,
                                        size_t n_vocab, value metadata, error_info *err);
