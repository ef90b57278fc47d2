/* gguf.h: GGUF's constants, and its reader.
 *
 * A file is: magic, version, tensor count, key count; the keys with their typed values; each
 * tensor's name, shape, type and offset; then, aligned, the tensors' data. */
#pragma once
#include "format/model_store.h"

#define GGUF_MAGIC "GGUF"
enum { GGUF_VERSION = 3, GGUF_DEFAULT_ALIGNMENT = 32 };

enum { TENSOR_I32 = 26, TENSOR_I64 = 27 };
/* Tensors with this ending show as F32, and are I32 in a file. */
#define GGUF_EXPERT_TABLE ".ffn_gate_tid2eid.weight"

typedef enum {
    GGUF_U8,
    GGUF_I8,
    GGUF_U16,
    GGUF_I16,
    GGUF_U32,
    GGUF_I32,
    GGUF_F32,
    GGUF_BOOL,
    GGUF_STRING,
    GGUF_ARRAY,
    GGUF_U64,
    GGUF_I64,
    GGUF_F64,
    GGUF_TYPE_COUNT,
} gguf_type;

/* For a string, the size of its length. */
static inline size_t gguf_type_bytes(gguf_type type) {
    static const uint8_t sizes[GGUF_TYPE_COUNT] = {1, 1, 2, 2, 4, 4, 4, 1, 8, 0, 8, 8, 8};
    return sizes[type];
}

/* Fills in `file` from the GGUF at its path, and from the other parts if it is split. */
MUST_USE error_code gguf_read(model_file *file, error_info *err);
/* Gives a drafter that a fork of llama.cpp wrote the names that llama.cpp has for it. */
MUST_USE error_code gguf_dialect_translate(model_file *file, error_info *err);
/* Likewise a model that Ollama wrote. */
MUST_USE error_code gguf_ollama_translate(model_file *file, error_info *err);
/* Shows an older file of a model with latent attention as llama.cpp's converter now writes it. */
MUST_USE error_code gguf_latent_translate(model_file *file, error_info *err);
/* llama.cpp's name for the architecture that a file names. */
str gguf_dialect_architecture(str name);
str gguf_ollama_architecture(str name); /* a part of that */
/* Leaves of a model's file only the image encoder that Ollama has put there, as a projector. */
MUST_USE error_code gguf_ollama_show_projector(model_file *file, error_info *err);
