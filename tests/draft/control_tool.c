/* control_tool.c: `control_tool [N_SEEDS [FIRST_SEED]]` prints the controller's speed over plain
 * decoding, as a mean over seeds, for each workload, simulated machine and drafter. Compare its
 * output before and after a change to src/draft/control. */
#include <stdio.h>
#include <stdlib.h>

#include "base/log.h"
#include "draft/control_workloads.h"

int main(int argc, char **argv) {
    const size_t n_seeds = argc > 1 ? strtoul(argv[1], NULL, 10) : 4;
    const size_t first_seed = argc > 2 ? strtoul(argv[2], NULL, 10) : 0;
    const machine machines[] = {GPU, CPU, SLOW, TILED, EXPERTS};
    const char *const machine_names[] = {"gpu", "cpu", "slow", "tiled", "experts"};
    const drafter_costs drafters[] = {HEAD, BLOCK, MODEL, TWIN};
    const char *const drafter_names[] = {"head", "block", "model", "twin"};
    log_set_level(LOG_ERROR);
    for (const workload *load = WORKLOADS; load->name != NULL; load++) {
        for (size_t i = 0; i < COUNT_OF(machines) * COUNT_OF(drafters); i++) {
            const size_t m = i / COUNT_OF(drafters), d = i % COUNT_OF(drafters);
            printf("%s %s %s %.4f\n", load->name, machine_names[m], drafter_names[d],
                   workload_speed(load, machines[m], drafters[d], 1000 * i + first_seed, n_seeds));
        }
    }
    return 0;
}
