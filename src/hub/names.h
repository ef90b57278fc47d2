/* names.h: what the path of a GGUF in a repository says of its content. Case is ignored. */
#pragma once
#include "hub/listing.h"

/* Drafters come first, in llama.cpp's order of preference. */
typedef enum {
    HUB_FILE_MTP,
    HUB_FILE_DSPARK,
    HUB_FILE_DFLASH,
    HUB_FILE_EAGLE3,
    HUB_FILE_DRAFT_MODEL,
    HUB_FILE_MODEL,
    HUB_FILE_OTHER, /* no GGUF, a later part, a projector, an adapter or an importance matrix */
} hub_file_kind;

/* A set of the words that may mark a file's kind, or may be part of a model's name: "draft",
 * "lora". */
typedef unsigned hub_words;

/* "MTP" marks a head, or a model that has its head inside. */
enum { HUB_WORD_MTP = 1 };

hub_words hub_name_words(const char *text);
/* Those that all the listing's models have, and that therefore mark none. */
hub_words hub_name_shared_words(const hub_listing *listing);
hub_file_kind hub_name_kind(const char *path, hub_words ignored);
/* The kind that a hub_query names. */
hub_file_kind hub_name_queried_kind(const char *kind);
/* Whether a model's name has "imatrix", as both a matrix and a model quantised with one may. */
bool hub_name_has_imatrix(const char *path);

/* How well a path fits a tag; lower is better. */
enum { HUB_FIT_MIXED = 4, HUB_FIT_NONE = 8 };
unsigned hub_name_fit(const char *path, const char *tag);

/* "model.safetensors" or one of its shards, in any folder. */
bool hub_name_is_safetensors(const char *path);

str hub_name_of(const char *path); /* without its folders */
/* Where "-00002-of-00003.gguf" starts at the end of `path`, or NULL. */
const char *hub_name_part_suffix(const char *path);
