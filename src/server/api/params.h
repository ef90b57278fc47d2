/* params.h: the generation settings that every protocol shares, under llama-server's names.
 * The command line states its defaults in the same terms, so both are checked in one place. */
#pragma once
#include "lockstep.h"
#include "tokenizer/tokenizer.h"

/* Overwrites the options that `body` sets. What they then point to lives in `mem` or in `body`. */
MUST_USE error_code params_read(value body, const tokenizer *tok, arena *mem,
                                ls_request_options *options, error_info *err);
/* The part of params_read that needs no model. */
MUST_USE error_code params_read_numbers(value body, ls_request_options *options, error_info *err);

/* Appends the tokens of `part`: a token id or, unless `options` is NULL, a string. */
MUST_USE error_code params_append_tokens(const tokenizer *tok, value part,
                                         const encode_options *options, token_list *ids,
                                         error_info *err);

/* The settings as an object, for /props and "generation_settings". */
value params_describe(arena *mem, const ls_request_options *options);
