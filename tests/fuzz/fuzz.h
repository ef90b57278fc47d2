/* fuzz.h: the fuzz targets, and what they share. A target takes any bytes, and fails an assertion
 * if a parser breaks a promise. libFuzzer feeds them, and so does test_fuzz_corpus.c. */
#pragma once
#include "grammar/token_index.h"

/* `mem` lives for this input. Returns whether the parser accepted it. */
typedef bool fuzz_runner(arena *mem, str input);

typedef struct {
    const char *name; /* also of its folder in corpus/, and of its dictionary */
    fuzz_runner *run;
    void (*prepare)(void); /* or NULL; makes what all inputs share, and may be called again */
} fuzz_target;

enum { FUZZ_N_TARGETS = 12 };
extern const fuzz_target FUZZ_TARGETS[FUZZ_N_TARGETS];

/* `tests_folder` is the repository's tests/, and is borrowed for good. */
void fuzz_prepare(const fuzz_target *target, const char *tests_folder);
/* Also fails if the target leaves a block of the heap. */
bool fuzz_run(const fuzz_target *target, str input);

fuzz_runner fuzz_gguf, fuzz_safetensors, fuzz_json, fuzz_jinja, fuzz_gbnf, fuzz_schema,
    fuzz_tokenizer, fuzz_conversation, fuzz_tool_calls, fuzz_saved_state, fuzz_http, fuzz_image;
void fuzz_prepare_vocabulary(void);
void fuzz_prepare_tokenizers(void);
void fuzz_prepare_chats(void);

/* For the targets */

extern error_info fuzz_err;

/* The call must succeed. It reports to `fuzz_err`. */
#define MUST(call) ((call) == ERROR_NONE ? (void)0 : fuzz_fail(#call, __FILE__, __LINE__))
_Noreturn void fuzz_fail(const char *call, const char *file, int line);

/* Takes off `input` what comes before a line of "===". It is a copy, so that overruns are seen. */
str fuzz_take_part(arena *mem, str *input);
/* Takes a byte off `input`, as a choice from 0 to `n_choices` - 1. The digit 0 is the first. */
size_t fuzz_take_choice(str *input, size_t n_choices);

str fuzz_read_test_file(arena *mem, const char *name);
/* A folder that is empty when an input begins. */
const char *fuzz_folder(void);
/* Writes a file there, with zeros after its bytes, and returns its path. */
const char *fuzz_write(arena *mem, const char *name, str bytes, size_t n_zeros);

/* Metadata with every byte, a few merges and all families' markers. `model` is GGUF's name. */
value fuzz_vocabulary(arena *mem, const char *model);
/* Of that vocabulary as "gpt2", once it is prepared. */
extern tokenizer *fuzz_tok;
extern token_index *fuzz_index;
/* Encodes, decodes and indexes with a vocabulary that came from an input. */
void fuzz_use_tokenizer(const tokenizer *tok, str text);
