/* test_mapping.c: a file that is truncated under its mapping. */
#include "support/unit.h"

#include <signal.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/os.h"

enum { FILE_BYTES = 1 << 18, OFFSET_BYTES = 100 };

/* Its last byte, which was 1, after the truncation. */
static int read_truncated(atomic_bool *has_failed) {
    char path[] = "/tmp/lockstep-XXXXXX";
    close(mkstemp(path));
    os_file *file = NULL;
    os_mapping mapping;
    error_info err;
    assert_ok(os_file_open(path, OS_FILE_APPEND, &file, &err));
    os_remove(path);
    assert_ok(os_file_truncate(file, OFFSET_BYTES + FILE_BYTES - 1, &err));
    assert_ok(os_file_write(file, "\1", 1, &err));
    assert_ok(os_file_map(file, OFFSET_BYTES, FILE_BYTES, has_failed, &mapping, &err));
    const volatile uint8_t *last = mapping.bytes + FILE_BYTES - 1;
    assert_int_equal(*last, 1);
    assert_ok(os_file_truncate(file, 0, &err));
    const int byte = *last;
    os_unmap(mapping);
    os_file_close(file);
    return byte;
}

static volatile sig_atomic_t has_survived;

static void exit_with_7(__attribute__((unused)) int number) {
    _exit(has_survived ? 7 : 1);
}

/* In a child, since cmocka sets its own handler around each test. */
TEST(test_a_guarded_mapping_gives_zeros_and_other_faults_pass_on) {
    const pid_t child = fork();
    if (child == 0) {
        signal(SIGBUS, exit_with_7);
        atomic_bool has_failed = false;
        if (read_truncated(&has_failed) == 0 && has_failed) {
            has_survived = true;
            read_truncated(NULL);
        }
        _exit(1);
    }
    int status = 0;
    assert_int_equal(waitpid(child, &status, 0), child);
    assert_int_equal(WEXITSTATUS(status), 7);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_a_guarded_mapping_gives_zeros_and_other_faults_pass_on),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
