/* folder.h: the disk tier's folder, one record a file, which other processes may share.
 *
 * A file's modification time is its last use, and its name holds its position, so the cap is kept
 * for all models without opening a file. Writers take turns under a lock; readers need none.
 * It keeps nothing in memory, so any thread may call it. */
#pragma once
#include "cache/tiers/record.h"

typedef struct {
    const char *path;
    uint64_t cap_bytes;
} tier_folder;

typedef struct {
    tier_key id;
    /* Of files last used together, the one at the higher position goes first. */
    size_t position;
} tier_name;

/* The files that were left after making room. `ids` is NULL if there was no need to. */
typedef struct {
    tier_key *ids; /* sorted; pass it to mem_free */
    size_t n_ids;
} tier_census;

typedef void tier_visitor(void *context, const tier_header *header, const ledger_entry *tokens);

tier_name tier_name_of(const tier_header *header, const ledger_entry *tokens);
bool tier_census_has(const tier_census *census, tier_key id);

/* Whether the folder has a record that any model could use. */
bool tier_folder_holds_state(const char *path);
/* Creates it, and visits the header of each sound file. Unless another process is writing, it first
 * cleans it and trims it to the cap. */
MUST_USE error_code tier_folder_open(const tier_folder *folder, tier_visitor *visit, void *context,
                                     error_info *err);
/* ERROR_LIMIT if it would have to displace what is worth more. `census` is set in any case. */
MUST_USE error_code tier_folder_write(const tier_folder *folder, const tier_header *header,
                                      const ledger_entry *tokens, const void *payload,
                                      uint64_t used_ns, tier_census *census, error_info *err);
/* The file must hold this very record. A damaged one is logged and removed. */
MUST_USE error_code tier_folder_read(const tier_folder *folder, const tier_header *header,
                                     const ledger_entry *tokens, void *payload, error_info *err);
/* False if the file is gone. */
bool tier_folder_touch(const tier_folder *folder, tier_name name, uint64_t used_ns);
void tier_folder_remove(const tier_folder *folder, tier_name name);
