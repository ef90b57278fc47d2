/* token_list.c: a growing list of token ids. */
#include "tokenizer/tokenizer.h"

#include "base/mem.h"

error_code token_list_append(token_list *list, const uint32_t *ids, size_t n_ids, error_info *err) {
    if (n_ids > list->capacity_ids - list->n_ids) {
        const size_t capacity_ids = size_max(list->n_ids + n_ids, 2 * list->capacity_ids + 64);
        uint32_t *grown = mem_resize(list->ids, capacity_ids, sizeof *grown);
        if (grown == NULL) {
            return error_memory(err);
        }
        list->ids = grown;
        list->capacity_ids = capacity_ids;
    }
    for (size_t i = 0; i < n_ids; i++) {
        list->ids[list->n_ids++] = ids[i];
    }
    return ERROR_NONE;
}

void token_list_free(token_list *list) {
    mem_free(list->ids);
    *list = (token_list){0};
}
