#include "lease/preflight.h"

#include "lease/grant.h"
#include "lease/pool.h"

int preflight_check(const struct gpulease_request *request, struct variables *variables,
                    struct gpulease_error *error)
{
    auto_node struct node node;
    struct view view;
    struct waiter waiter = {.uid = geteuid(), .terms = request->terms};
    int result;
    if ((result = node_load(&node, error)) < 0 ||
        (result = pool_check_time(request, &node.settings, error)) < 0 ||
        (result = pool_find(request, &node, false, &view, &waiter.pool, error)) < 0)
        return result;
    auto_snapshot struct snapshot snapshot = {SNAPSHOT_OF(&node), .read_only = true};
    if ((result = snapshot_take(&snapshot, request_parent(request), error)) < 0 ||
        (request->parent && (result = pool_check_parent(&snapshot, request->parent, error)) < 0) ||
        (result = pool_check(&snapshot, &waiter, error)) < 0)
        return result;
    if (variables)
        memory_variables(&request->terms, snapshot.scope, &snapshot.world.machine, waiter.pool,
                         variables);
    return 0;
}
