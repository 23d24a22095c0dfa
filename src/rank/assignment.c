#include "rank/assignment.h"

#include "rank/partition.h"

void assignment_variables(const struct assignment *assignment, struct variables *variables)
{
    char ordinals[3 * MAX_GPUS + 1] = "";
    for_each_gpu(g, assignment->own)
        text_append(ordinals, sizeof ordinals, "%s%d", *ordinals ? "," : "",
                    gpuset_rank(assignment->shown, g));
    variables_put(variables, "GPULEASE_RANK=%d", assignment->rank);
    variables_put(variables, "GPULEASE_SIZE=%d", assignment->size);
    variables_put(variables, "GPULEASE_ORDINALS=%s", ordinals);
}

bool assignment_cpus(const struct assignment *assignment, const struct machine *machine,
                     cpu_set_t *cpus)
{
    if (sched_getaffinity(0, sizeof *cpus, cpus) < 0)
        return false;
    *cpus = partition_near_cpus(machine, assignment->own, cpus);
    return CPU_COUNT(cpus);
}
