#include "hook/join.h"

#include "base/units.h"
#include "hook/wait.h"
#include "job/late_link.h"
#include "job/say.h"
#include "lease/pool.h"

/* What the state folder says about this process. */
struct search {
    int held;
    uint64_t named_id; /* the lease that wrote this environment, if one did */
    bool is_named_live, named_has_keeper;
    pid_t *holders; /* processes that hold a lease through the library */
    int holder_count;
};

static int note_record(const char *name, void *context)
{
    struct search *search = context;
    struct record record;
    struct record_file file = {.fd = -1};
    const struct record_head *head = &record.head;
    uint64_t id = id_parse(name);
    bool is_live = id && record_read(search->held, id, &record, &file) == RECORD_LIVE;
    close_fd(&file.fd);
    if (!is_live || head->kind != RECORD_HELD)
        return 0;
    bool has_keeper = head->flags & RECORD_HAS_KEEPER;
    if (id == search->named_id) {
        search->is_named_live = true;
        search->named_has_keeper = has_keeper;
    }
    if (!has_keeper && !(head->flags & RECORD_IS_AUTO) && file.uid == geteuid() &&
        record_is_local(head) &&
        grow(&search->holders, search->holder_count, sizeof *search->holders))
        search->holders[search->holder_count++] = head->pid;
    return 0;
}

static void read_state(struct search *search)
{
    auto_folder struct folder folder = FOLDER_CLOSED;
    /* A late job knows its id from the start, but its GPUs only once it has them. */
    search->named_id = getenv("GPULEASE_UUIDS") ? id_parse(getenv("GPULEASE_ID")) : 0;
    if (folder_open(&folder, NULL) < 0)
        return;
    search->held = folder.held;
    directory_list(folder.held, note_record, search);
}

static bool is_holder(const struct search *search, pid_t pid)
{
    for (int i = 0; i < search->holder_count; i++)
        if (search->holders[i] == pid)
            return true;
    return false;
}

/* Shows what the process would see with no hook, which is what its lease's ordinals count in. */
static enum finding step_aside(void)
{
    const char *pool = getenv(POOL_VARIABLE);
    if (!visible_is_pending(getenv(VISIBLE_VARIABLE)))
        return FOUND_LEASE;
    if (pool)
        setenv(VISIBLE_VARIABLE, pool, 1);
    else
        unsetenv(VISIBLE_VARIABLE);
    return FOUND_LEASE;
}

/* A program that has picked GPUs by number cannot have known the lease, so its numbers count
 * within the lease. If any lies beyond it, the program sees the whole lease. */
static void narrow_to(char *numbers)
{
    char leased[UUID_LIST_SIZE], picked[UUID_LIST_SIZE] = "", *gpus[MAX_GPUS];
    text_copy(leased, sizeof leased, getenv(VISIBLE_VARIABLE));
    int count = 0;
    for (char *rest = leased; rest && count < MAX_GPUS;)
        gpus[count++] = strsep(&rest, ",");
    for (char *number, *rest; (number = strtok_r(numbers, ",", &rest)); numbers = NULL) {
        int place;
        if (parse_integer("", number, 0, count - 1, &place, NULL) < 0)
            return;
        text_append(picked, sizeof picked, "%s%s", *picked ? "," : "", gpus[place]);
    }
    setenv(VISIBLE_VARIABLE, picked, 1);
}

static enum finding ask_ancestor(const struct search *search, pid_t ancestor)
{
    auto_variables struct variables variables = {0};
    auto_close int fd = link_connect(ancestor);
    if (fd < 0)
        return FOUND_NOTHING;
    if (!wait_for(fd))
        return FOUND_NO_GPU;
    if (!link_receive(fd, &variables))
        return FOUND_NOTHING;
    if (!variables.count)
        return FOUND_NO_GPU;
    if (search->is_named_live)
        return step_aside();

    const char *visible = getenv(VISIBLE_VARIABLE);
    auto_free char *own = visible && !visible_is_pending(visible) ? strdup(visible) : NULL;
    if (!variables_apply(&variables)) {
        complain("out of memory; " NO_GPU);
        return FOUND_NO_GPU;
    }
    if (own)
        narrow_to(own);
    return FOUND_LEASE;
}

static enum finding search_family(const struct search *search)
{
    pid_t pid = getpid();
    for (int depth = 0; pid > 0 && depth < MAX_DEPTH; depth++) {
        enum finding finding = depth ? ask_ancestor(search, pid) : FOUND_NOTHING;
        if (finding != FOUND_NOTHING)
            return finding;
        if (is_holder(search, pid))
            return step_aside();
        pid = proc_describe(pid).parent_pid;
    }
    return search->is_named_live ? step_aside() : FOUND_NOTHING;
}

enum finding join_lease(void)
{
    struct search search = {0};
    read_state(&search);
    enum finding finding = search.named_has_keeper ? step_aside() : search_family(&search);
    free(search.holders);
    return finding;
}
