#include "rank/partition.h"

#include "policy/place.h"

_Static_assert(CPU_SETSIZE == MAX_CPUS, "a cpu_set_t holds a GPU's CPUs");

static int set_size(const struct rank_group *group, int gpus)
{
    return group->per_rank ? group->per_rank : MAX(gpus / group->ranks, 1);
}

/* How many of so many GPUs would be assigned. */
static int usable(const struct rank_group *group, int gpus)
{
    int size = set_size(group, gpus);
    return MIN(gpus / size, group->ranks) * size;
}

int partition_count(const struct rank_group *group, int allowed, struct gpulease_request *request,
                    struct gpulease_error *error)
{
    struct terms *terms = &request->terms;
    int each = MAX(group->per_rank, 1), needed = each * group->ranks;
    if (each > allowed)
        return fail(error, GPULEASE_IMPOSSIBLE,
                    "%d GPUs asked for each rank, but the job may use only %d here", each, allowed);
    if (!request->counted && needed > allowed)
        return fail(error, GPULEASE_IMPOSSIBLE,
                    "%d ranks on this machine need %d GPUs, but the job may use only %d; start "
                    "fewer ranks, or let them share with -n %d",
                    group->ranks, needed, allowed, usable(group, allowed));
    if (!request->counted || (terms->least == ALL_GPUS && group->per_rank && needed <= allowed))
        terms->least = terms->most = needed;
    if (terms->least == ALL_GPUS)
        return 0;

    int least = usable(group, roundup(terms->least, each)), most = usable(group, terms->most);
    if (least > most)
        return fail(error, GPULEASE_INVALID,
                    "%d GPU%s cannot be cut into sets of %d; make -n a multiple of --gpus-per-rank",
                    terms->most, plural(terms->most), each);
    terms->least = least;
    terms->most = most;
    return 0;
}

cpu_set_t partition_near_cpus(const struct machine *machine, gpuset gpus, const cpu_set_t *cpus)
{
    cpu_set_t near = {0};
    for_each_gpu(g, gpus) {
        cpu_set_t own;
        memcpy(&own, machine->gpus[g].cpus, sizeof own);
        CPU_OR(&near, &near, &own);
    }
    CPU_AND(&near, &near, cpus);
    return near;
}

static gpuset near_rank(const struct rank_group *group, const struct machine *machine, gpuset gpus,
                        int rank)
{
    gpuset near = 0;
    for_each_gpu(g, group->cpus ? gpus : 0) {
        cpu_set_t cpus = partition_near_cpus(machine, gpuset_of(g), &group->cpus[rank]);
        near |= CPU_COUNT(&cpus) ? gpuset_of(g) : 0;
    }
    return near;
}

gpuset partition_near_gpus(const struct rank_group *group, const struct machine *machine,
                           gpuset pool)
{
    gpuset near = 0;
    for (int rank = 0; rank < group->ranks; rank++)
        near |= near_rank(group, machine, pool, rank);
    return near;
}

gpuset partition_preferred(const struct rank_group *group, const struct machine *machine,
                           gpuset pool, int count)
{
    gpuset picked = 0;
    for (int turn = 0; turn < count; turn++) {
        gpuset near = near_rank(group, machine, pool & ~picked, turn % group->ranks);
        picked |= near ? gpuset_of(gpuset_first(near)) : 0;
    }
    for_each_gpu(g, pool)
        picked |= gpuset_count(picked) < count ? gpuset_of(g) : 0;
    return picked;
}

/* Two ranks swap sets whenever that brings more GPUs near their rank. Swaps keep the load even. */
static void swap_for_locality(int ranks, const gpuset *near, gpuset *sets)
{
    for (bool swapped = true; swapped;) {
        swapped = false;
        for (int a = 0; a < ranks; a++) {
            for (int b = a + 1; b < ranks; b++) {
                gpuset first = sets[a], second = sets[b];
                if (gpuset_count(second & near[a]) + gpuset_count(first & near[b]) <=
                    gpuset_count(first & near[a]) + gpuset_count(second & near[b]))
                    continue;
                sets[a] = second;
                sets[b] = first;
                swapped = true;
            }
        }
    }
}

static int by_first_gpu(const void *a, const void *b)
{
    return gpuset_first(*(const gpuset *)a) - gpuset_first(*(const gpuset *)b);
}

gpuset partition_gpus(const struct rank_group *group, const struct machine *machine, gpuset gpus,
                      gpuset sets[])
{
    int size = set_size(group, gpuset_count(gpus));
    int set_count = usable(group, gpuset_count(gpus)) / size;
    if (!set_count)
        return 0;
    gpuset assigned = 0, near[MAX_RANKS];
    for (int i = 0; i < set_count; i++) {
        sets[i] = place_best(machine, gpus & ~assigned, size, (const int64_t[MAX_GPUS]){0});
        assigned |= sets[i];
    }
    qsort(sets, (size_t)set_count, sizeof *sets, by_first_gpu);
    for (int rank = 0; rank < group->ranks; rank++) {
        sets[rank] = sets[rank % set_count];
        near[rank] = near_rank(group, machine, assigned, rank);
    }
    swap_for_locality(group->ranks, near, sets);
    return assigned;
}
