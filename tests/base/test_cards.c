/* test_cards.c: which graphics cards are found, in copies of /dev and /sys. */
#include <stdio.h>
#include <stdlib.h>

#include "base/os.h"
#include "support/unit.h"

#define NODE "dev/dri/renderD128="
#define FACT "sys/class/drm/renderD128/device/"

/* `entry` is "PATH=TEXT". */
static void add_file(const char *root, const char *entry) {
    char path[256];
    const char *text = strchr(entry, '=');
    snprintf(path, sizeof path, "%s/%.*s", root, (int)(text - entry), entry);
    char *slash = strrchr(path, '/');
    error_info err;
    *slash = '\0';
    assert_ok(os_make_folders(path, &err));
    *slash = '/';
    FILE *file = fopen(path, "w");
    assert_non_null(file);
    fprintf(file, "%s\n", text + 1);
    fclose(file);
}

static void remove_file(const char *root, const char *entry) {
    char path[256];
    snprintf(path, sizeof path, "%s/%.*s", root, (int)strcspn(entry, "="), entry);
    for (; strlen(path) > strlen(root); *strrchr(path, '/') = '\0') {
        remove(path);
    }
}

TEST(test_cards_are_found_and_integrated_graphics_are_not) {
    static const struct {
        const char *wanted, *files[6];
    } cases[] = {
        {"none", {NULL}},
        {"an NVIDIA GPU", {"dev/nvidiactl="}},
        {"an NVIDIA GPU", {NODE, FACT "vendor=0x10de"}},
        {"an NVIDIA GPU", {"dev/dxg=", "usr/lib/wsl/lib/libcuda.so.1="}},
        {"a GPU of Windows", {"dev/dxg="}},
        {"an AMD GPU", {NODE, FACT "vendor=0x1002", FACT "mem_info_vram_total=8573157376"}},
        {"none", {NODE, FACT "vendor=0x1002", FACT "mem_info_vram_total=536870912"}},
        {"an Intel Arc GPU", {NODE, FACT "vendor=0x8086", FACT "device=0x56a0"}},
        {"an Intel Arc GPU", {NODE, FACT "vendor=0x8086", FACT "device=0xe20b"}},
        {"none", {NODE, FACT "vendor=0x8086", FACT "device=0x9a49"}},
        {"none", {NODE, FACT "vendor=0x1af4"}},
        {"none", {FACT "vendor=0x10de"}}, /* a container that was not given the card */
        {"an NVIDIA GPU",
         {NODE, FACT "vendor=0x8086",
          "dev/dri/renderD129=", "sys/class/drm/renderD129/device/vendor=0x10de"}},
    };
    char root[] = "/tmp/lockstep-cards-XXXXXX";
    assert_non_null(mkdtemp(root));
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        for (const char *const *file = cases[i].files; *file != NULL; file++) {
            add_file(root, *file);
        }
        const os_card card = os_find_card(root);
        assert_string_equal(card.name != NULL ? card.name : "none", cases[i].wanted);
        assert_string_equal(card.closed_path, "");
        for (const char *const *file = cases[i].files; *file != NULL; file++) {
            remove_file(root, *file);
        }
    }
    assert_int_equal(remove(root), 0);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_cards_are_found_and_integrated_graphics_are_not),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
