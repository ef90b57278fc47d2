/* prompt_images.h: the image that each run of a request's ledger comes from. */
#pragma once
#include "engine/image_file.h"
#include "ledger/ledger.h"

typedef struct {
    ls_image *image;  /* NULL in a conversation from a slot's file, which has no pixels */
    size_t first_row; /* of the image's */
} run_source;

/* Starts as {0}. Both arrays have an item for each run of the ledger's map. */
typedef struct {
    run_source *sources;
    const float **rows; /* as exec_item has them; image_rows_supply sets them for one step */
    size_t n_runs;
} prompt_images;

/* Unless it `may_lack` some, each run must be a whole one of `images`, which `e` has opened. `e`
 * may be NULL. After a failure, free the result. */
MUST_USE error_code prompt_images_find(const image_encoder *e, const ledger *l,
                                       ls_image *const *images, size_t n_images, bool may_lack,
                                       prompt_images *out, error_info *err);
void prompt_images_free(prompt_images *p);
void prompt_images_drop(prompt_images *p, ledger_range runs);
/* The images that have their last row among the first `n_entries`. */
size_t prompt_images_count(const prompt_images *p, const ledger *l, size_t n_entries);
