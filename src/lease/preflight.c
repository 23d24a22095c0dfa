#include "lease/preflight.h"

#include "lease/grant.h"
#include "lease/pool.h"
#include "lease/trouble.h"

static int check(const struct gpulease_request *request, bool is_accepted,
                 struct variables *variables, struct gpulease_error *error)
{
    auto_node struct node node;
    struct view view;
    struct waiter waiter = {
        .uid = geteuid(), .is_preemptible = request->preemptible, .terms = request->terms};
    int result;
    if ((result = node_load(&node, error)) < 0 ||
        (result = pool_check_time(request, &node.settings, error)) < 0)
        return result;
    struct machine machine = reading_machine(node.reading);
    if ((result = pool_find(request, &node, false, &view, &waiter.pool, error)) < 0)
        return is_accepted ? trouble_blame_gpus(&machine, result, error) : result;
    auto_snapshot struct snapshot snapshot = {SNAPSHOT_OF(&node), .read_only = true};
    if ((result = snapshot_take(&snapshot, request_parent(request), error)) < 0 ||
        (request->parent && (result = pool_check_parent(&snapshot, request->parent, error)) < 0))
        return result;
    if ((result = pool_check(&snapshot, &waiter, error)) < 0)
        return is_accepted ? trouble_blame_gpus(&machine, result, error) : result;
    if (variables)
        memory_variables(&request->terms, request->grows, snapshot.scope, &snapshot.world.machine,
                         waiter.pool, variables);
    return 0;
}

int preflight_check(const struct gpulease_request *request, struct variables *variables,
                    struct gpulease_error *error)
{
    return check(request, false, variables, error);
}

int preflight_check_again(const struct gpulease_request *request, struct variables *variables,
                          struct gpulease_error *error)
{
    return check(request, true, variables, error);
}
