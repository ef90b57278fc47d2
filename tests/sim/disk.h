/* disk.h: what happens to a folder while the server is down. Each walks subfolders too. */
#pragma once
#include "base/common.h"

void disk_remove(const char *folder);
size_t disk_measure(const char *folder); /* the bytes of its files */
void disk_copy(const char *from, const char *to);
/* Flips a bit in, cuts short, pads, removes or overwrites with its neighbour about one file in
 * `rarity`. Returns how many. */
size_t disk_damage(const char *folder, size_t rarity, uint64_t *seed);
/* Gives the files seeded times, since the real ones would keep a run from replaying. */
void disk_set_times(const char *folder, uint64_t *seed);
