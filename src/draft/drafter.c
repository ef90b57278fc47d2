/* drafter.c: the one place where a drafter's output is checked. */
#include "draft/drafter.h"

#include <inttypes.h>

error_code draft_check(const draft *proposed, size_t max_tokens, size_t n_vocab, error_info *err) {
    if (proposed->n_tokens > max_tokens) {
        return error_set(err, ERROR_INTERNAL, "%zu tokens where %zu were asked for",
                         proposed->n_tokens, max_tokens);
    }
    for (size_t i = 0; i < proposed->n_tokens; i++) {
        if (proposed->tokens[i] >= n_vocab) {
            return error_set(err, ERROR_INTERNAL, "token %" PRId32 " in a vocabulary of %zu",
                             (int32_t)proposed->tokens[i], n_vocab);
        }
        if (!(proposed->confidences[i] >= 0 && proposed->confidences[i] <= 1)) {
            return error_set(err, ERROR_INTERNAL, "a confidence of %g",
                             (double)proposed->confidences[i]);
        }
    }
    return ERROR_NONE;
}
