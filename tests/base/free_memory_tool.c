/* free_memory_tool.c: `free_memory_tool ROOT` prints the free bytes of the system in that folder.
 */
#include <stdio.h>

#include "base/os.h"

int main(int argc, char **argv) {
    ASSERT(argc == 2);
    printf("%zu\n", os_available_memory_under(argv[1]));
    return 0;
}
