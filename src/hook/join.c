#include "hook/join.h"

#include "base/units.h"
#include "hook/python.h"
#include "hook/wait.h"
#include "job/late_link.h"
#include "job/say.h"
#include "lease/pool.h"

/* The processes of this user that hold a lease through the library. */
struct holders {
    int held;
    pid_t *pids;
    int count;
};

static int note_holder(const char *name, void *context)
{
    struct holders *holders = context;
    struct record record;
    struct record_file file = {.fd = -1};
    const struct record_head *head = &record.head;
    uint64_t id = id_parse(name);
    if (id && record_read(holders->held, id, &record, &file) == RECORD_LIVE &&
        head->kind == RECORD_HELD && !(head->flags & (RECORD_HAS_KEEPER | RECORD_IS_AUTO)) &&
        file.uid == geteuid() && record_is_local(head) &&
        grow(&holders->pids, holders->count, sizeof *holders->pids))
        holders->pids[holders->count++] = head->pid;
    close_fd(&file.fd);
    return 0;
}

static bool is_holder(const struct holders *holders, pid_t pid)
{
    for (int i = 0; i < holders->count; i++)
        if (holders->pids[i] == pid)
            return true;
    return false;
}

/* Shows what the process would see with no hook, which is what its lease's ordinals count in. */
static enum finding step_aside(void)
{
    auto_variables struct variables variables = {0};
    if (visible_is_pending(getenv(VISIBLE_VARIABLE)))
        variables_set(&variables, VISIBLE_VARIABLE, getenv(POOL_VARIABLE));
    variables_apply(&variables);
    return FOUND_HOLDER;
}

static enum finding ask_ancestor(pid_t ancestor, struct variables *variables)
{
    auto_close int fd = link_connect(ancestor);
    if (fd < 0)
        return FOUND_NOTHING;
    if (!wait_for(fd)) {
        link_give_up(fd);
        return FOUND_INTERRUPTED;
    }
    if (!link_receive(fd, variables))
        return FOUND_NOTHING;
    /* The keeper has said why, and ends the rest of the job. */
    if (!variables->count)
        end_program(EXIT_TROUBLE);
    return FOUND_LATE_LEASE;
}

static enum finding search_ancestors(const struct holders *holders, struct variables *variables)
{
    enum finding finding = FOUND_NOTHING;
    pid_t pid = getpid();
    for (int depth = 0; pid > 0 && depth < MAX_DEPTH && finding == FOUND_NOTHING; depth++) {
        finding = depth ? ask_ancestor(pid, variables) : FOUND_NOTHING;
        if (finding == FOUND_NOTHING && is_holder(holders, pid))
            return step_aside();
        pid = proc_describe(pid).parent_pid;
    }
    return finding;
}

enum finding join_lease(const struct folder *folder)
{
    auto_variables struct variables variables = {0};
    struct holders holders = {folder->held};
    directory_list(folder->held, note_holder, &holders);
    enum finding finding = search_ancestors(&holders, &variables);
    free(holders.pids);
    if (!variables_apply(&variables))
        end_program(complain("out of memory"));
    python_refresh_environ(&variables);
    return finding;
}

void join_ancestor(void)
{
    auto_variables struct variables unused = {0};
    wait_begin();
    search_ancestors(&(struct holders){0}, &unused);
    wait_end();
}
