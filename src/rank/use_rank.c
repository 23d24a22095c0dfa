/* The public call by which a rank takes its GPUs itself. */
#include "lib/acquire.h"
#include "lib/use.h"
#include "rank/group.h"

static struct gpulease_rank used_rank;

static int restrict_to(struct gpulease *handle, const struct assignment *assignment,
                       struct gpulease_error *error)
{
    auto_variables struct variables variables = {0};
    assignment_variables(assignment, &variables);
    int result = handle_adopt(handle, error);
    if (result == 0)
        result = use_restrict(handle, assignment->shown, &variables, error);
    if (result < 0)
        handle_end(handle, NULL);
    return result;
}

static int use_rank(const struct gpulease_request *request,
                    const struct gpulease_rank_options *options, struct gpulease_error *error)
{
    struct gpulease_request own;
    struct lease *lease;
    struct gpulease *handle;
    struct assignment assignment;
    cpu_set_t cpus;
    int result;
    if (use_current())
        return fail(error, GPULEASE_INVALID,
                    "use() has restricted this process already; call only use_rank()");
    if ((result = acquire_prepare(request, FOR_USE, &own, error)) < 0 ||
        (result = rank_acquire(&own, options, FOR_USE, &(struct rank_callbacks){0}, &lease,
                               &assignment, error)) < 0 ||
        (result = handle_new(lease, FOR_USE, &handle, error)) < 0 ||
        (result = restrict_to(handle, &assignment, error)) < 0)
        return result;
    if (!options->no_bind && assignment_cpus(&assignment, &lease_grant(lease)->machine, &cpus))
        sched_setaffinity(0, sizeof cpus, &cpus);
    used_rank =
        (struct gpulease_rank){.lease = handle, .rank = assignment.rank, .size = assignment.size};
    for_each_gpu(g, assignment.own)
        used_rank.ordinals[used_rank.count++] = gpuset_rank(assignment.shown, g);
    return 0;
}

int gpulease_use_rank(const struct gpulease_request *request,
                      const struct gpulease_rank_options *options, struct gpulease_rank *rank,
                      struct gpulease_error *error)
{
    static const struct gpulease_rank_options defaults;
    struct gpulease_error unread; /* the other ranks are told, even if the caller is not */
    use_lock_waiting();
    int result = used_rank.lease
                     ? 0
                     : use_rank(request, options ? options : &defaults, error ? error : &unread);
    if (rank)
        *rank = used_rank;
    use_unlock_waiting();
    return result;
}
