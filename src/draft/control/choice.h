/* choice.h: from the names in --spec-type to the drafters of an engine. */
#pragma once
#include "draft/drafter.h"
#include "model/drafters/draft_model.h"

enum { MAX_DRAFTERS = 2 };

/* What followed a name, as in "suffix:n_max=32,p_min=0.5". */
typedef struct {
    size_t max_tokens; /* SIZE_MAX if not given */
    size_t min_tokens;
    float min_confidence;
    size_t context_tokens; /* cross_ctx; 0 if not given */
} drafter_settings;

typedef struct {
    bool wants_matching;   /* a drafter that copies earlier text */
    bool keeps_no_replies; /* so it copies only from each request's own context */
    drafter_settings matching;
    bool wants_learned; /* if there is one */
    /* As it was named, in which case there must be one; or NULL. The kind in the file wins. */
    const char *learned_name;
    draft_model_kind kind; /* of `learned_name` */
    drafter_settings learned;
} drafter_choice;

/* `names` is as ls_engine_options.drafter, where NULL is "none". */
MUST_USE error_code drafter_choice_read(const char *names, drafter_choice *out, error_info *err);

/* Starts as {0}. The cheapest comes first. */
typedef struct {
    drafter *items[MAX_DRAFTERS];
    size_t count;
} drafter_list;

/* Takes over `learned`, the drafter that has weights, or NULL, whatever comes of it. */
MUST_USE error_code drafter_list_create(const drafter_choice *choice, drafter *learned,
                                        drafter_list *out, error_info *err);
void drafter_list_destroy(drafter_list *list);
