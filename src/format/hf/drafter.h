/* drafter.h: folders of drafters that read their target: DFlash and its kin, EAGLE-3 and Gemma 4's
 * assistant. Each has the layers of a family, and appears as llama.cpp's GGUF of it. */
#pragma once
#include "format/hf/import.h"

/* Looked up before the family's own. */
extern const hf_names HF_DRAFTER_NAMES, HF_DRAFTER_LAYER_NAMES;

bool hf_drafter_matches(value config);
/* For a config that matches: the family whose layers it has, as a drafter. */
MUST_USE error_code hf_drafter_describe(hf_family_table *families, value config, hf_family *out,
                                        error_info *err);
/* Adds the drafter's own keys, and brings its settings into the form that the family's have.
 * `config` is the file's, as it was read. */
void hf_drafter_import(hf_import *in, value config);
