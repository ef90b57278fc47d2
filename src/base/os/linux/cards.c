/* cards.c: finds a graphics card by its driver's files, without loading anything. A container sees
 * all of its host's cards in /sys, but only its own in /dev. */
#include "base/os.h"

#include <dirent.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

enum { NVIDIA = 0x10de, AMD = 0x1002, INTEL = 0x8086 };
/* Firmware sets aside up to this much for a processor's own graphics. */
static const unsigned long long MAX_INTEGRATED_BYTES = 2ull << 30;

static unsigned long long fact_of(const char *root, const char *node, const char *name) {
    char path[PATH_MAX], line[32] = "";
    snprintf(path, sizeof path, "%s/sys/class/drm/%s/device/%s", root, node, name);
    FILE *file = fopen(path, "re");
    if (file == NULL) {
        return 0;
    }
    const bool has_line = fgets(line, sizeof line, file) != NULL;
    fclose(file);
    return has_line ? strtoull(line, NULL, 0) : 0;
}

static const char *card_at(const char *root, const char *node) {
    const unsigned long long family = fact_of(root, node, "device") >> 8;
    switch (fact_of(root, node, "vendor")) {
    case NVIDIA:
        return "an NVIDIA GPU";
    case AMD:
        return fact_of(root, node, "mem_info_vram_total") > MAX_INTEGRATED_BYTES ? "an AMD GPU"
                                                                                 : NULL;
    case INTEL: /* Alchemist and Battlemage */
        return family == 0x56 || family == 0xe2 ? "an Intel Arc GPU" : NULL;
    default:
        return NULL;
    }
}

static bool allows(const char *root, const char *folder, const char *name, int mode) {
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s%s/%s", root, folder, name);
    return access(path, mode) == 0;
}

static os_card card_with(const char *name, const char *root, const char *folder, const char *node) {
    os_card card = {.name = name};
    if (!allows(root, folder, node, R_OK | W_OK)) {
        snprintf(card.closed_path, sizeof card.closed_path, "%s/%.32s", folder, node);
    }
    return card;
}

os_card os_find_card(const char *root) {
    if (allows(root, "/dev", "nvidiactl", F_OK)) {
        return card_with("an NVIDIA GPU", root, "/dev", "nvidiactl");
    }
    if (allows(root, "/dev", "dxg", F_OK)) {
        const bool has_cuda = allows(root, "/usr/lib/wsl/lib", "libcuda.so.1", F_OK);
        return card_with(has_cuda ? "an NVIDIA GPU" : "a GPU of Windows", root, "/dev", "dxg");
    }
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/dev/dri", root);
    DIR *nodes = opendir(path);
    if (nodes == NULL) {
        return (os_card){0};
    }
    os_card card = {0};
    for (const struct dirent *entry; card.name == NULL && (entry = readdir(nodes)) != NULL;) {
        const char *node = entry->d_name;
        const char *name = strncmp(node, "render", 6) == 0 ? card_at(root, node) : NULL;
        card = name != NULL ? card_with(name, root, "/dev/dri", node) : card;
    }
    closedir(nodes);
    return card;
}
