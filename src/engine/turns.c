/* turns.c: the tokens that begin a message, and the role that follows them. */
#include "engine/turns.h"

#include "ledger/runs.h"

enum { ROLE_BYTES = 48 };

turn_starts turns_find_starts(const tokenizer *tok) {
    static const char *const SPELLINGS[] = {"<|im_start|>",
                                            "<start_of_turn>",
                                            "<|turn>",
                                            "<|start|>",
                                            "<|start_header_id|>",
                                            "[INST]",
                                            "<|system|>",
                                            "<|user|>",
                                            "<|assistant|>",
                                            "<|observation|>",
                                            "<｜User｜>",
                                            "<｜Assistant｜>",
                                            "<｜tool▁output▁begin｜>",
                                            "<|im_system|>",
                                            "<|im_user|>",
                                            "<|im_assistant|>",
                                            "]~b]",
                                            "<assistant>",
                                            "</assistant>",
                                            "<SPECIAL_11>"};
    turn_starts found = {0};
    for (size_t i = 0; i < COUNT_OF(SPELLINGS); i++) {
        found.ids[found.count] = tokenizer_find_special(tok, str_from(SPELLINGS[i]));
        found.count += found.ids[found.count] != TOKEN_NONE;
    }
    return found;
}

str turns_spell(const tokenizer *tok, const uint32_t *ids, size_t n_ids, char *buffer,
                size_t capacity_bytes) {
    size_t n_bytes = 0;
    for (size_t i = 0; i < size_min(n_ids, capacity_bytes); i++) {
        const bool begins_run = ledger_is_row(ids[i]) && !ledger_cuts_run(ids, i);
        const str piece = begins_run ? STR("[image]") : tokenizer_piece(tok, ids[i]);
        for (size_t b = 0; b < piece.len && n_bytes < capacity_bytes; b++) {
            buffer[n_bytes++] = piece.ptr[b];
        }
    }
    return (str){buffer, n_bytes};
}

bool turns_is_users(const tokenizer *tok, const uint32_t *ids, size_t n_ids) {
    char buffer[ROLE_BYTES];
    str text = str_trim(turns_spell(tok, ids + 1, n_ids - 1, buffer, sizeof buffer));
    /* The token is the role, or the role follows it. Laguna has tokens only around its replies. */
    const str start = tokenizer_piece(tok, ids[0]);
    if (!str_is(start, "<|user|>") && !str_is(start, "<｜User｜>") &&
        !str_strip_prefix(&text, "user") && !str_strip_prefix(&text, "User") &&
        !str_strip_prefix(&text, "<user>")) {
        return false;
    }
    /* Stored tokens can end anywhere, so also before they show whose the message is. */
    static const char *const RESULTS[] = {"<tool_response>", "<tool_result>", "<TOOL_RESPONSE>"};
    text = str_trim(text);
    for (size_t i = 0; i < COUNT_OF(RESULTS); i++) {
        const str result = str_from(RESULTS[i]);
        if (str_starts_with(text, result) || str_starts_with(result, text)) {
            return false;
        }
    }
    return true;
}

static bool is_start(const turn_starts *starts, uint32_t id) {
    for (size_t i = 0; i < starts->count; i++) {
        if (id == starts->ids[i]) {
            return true;
        }
    }
    return false;
}

size_t turns_count_opening(const tokenizer *tok, const uint32_t *ids, size_t n_ids) {
    const turn_starts starts = turns_find_starts(tok);
    bool follows_user = false;
    for (size_t i = 0; i < n_ids; i++) {
        if (is_start(&starts, ids[i])) {
            const bool is_users = turns_is_users(tok, ids + i, n_ids - i);
            /* Laguna's first question has no token before it. */
            if ((follows_user && !is_users) ||
                str_is(tokenizer_piece(tok, ids[i]), "<assistant>")) {
                return i;
            }
            follows_user = is_users;
        }
    }
    return n_ids;
}

bool turns_has_users_from(const tokenizer *tok, const uint32_t *ids, size_t n_ids, size_t index) {
    const turn_starts starts = turns_find_starts(tok);
    while (index > 0 && !is_start(&starts, ids[index])) {
        index--;
    }
    for (; index < n_ids; index++) {
        if (is_start(&starts, ids[index]) && turns_is_users(tok, ids + index, n_ids - index)) {
            return true;
        }
    }
    return false;
}
