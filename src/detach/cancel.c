#include "detach/cancel.h"

#include "detach/id_lookup.h"
#include "detach/store_list.h"
#include "job/say.h"
#include "os/lock_holders.h"

/* By then most keepers have ended their jobs, which saves a search of /proc. */
#define FIRST_SEARCH_NS (50 * MILLISECOND)
#define WAITER_PATIENCE_NS (2 * SECOND)
/* A detached batch must be left the time to kill its own tasks. */
#define DETACHED_GRACE_NS (GRACE_NS + 2 * SECOND)
#define PATIENCE_NS (DETACHED_GRACE_NS + SECOND)

struct target {
    uint64_t id;
    enum recipient kind; /* RECIPIENT_NONE once it has ended */
    bool has_no_record;  /* a detached job outside the queue, whose keeper needs a signal */
    dev_t device;        /* the locked file that stands for it */
    ino_t inode;
    bool is_stored;
    int sent, due; /* the last signal for this file, and the next; 0 for none */
    bool has_keeper;
    pid_t survivor;
};

struct cancelling {
    struct folder folder;
    struct store store;
    struct target *targets;
    int count;
    int status;
};

static void identify(struct target *target, enum recipient kind, int fd)
{
    struct stat status = {0};
    if (kind != RECIPIENT_NONE)
        fstat(fd, &status);
    if (kind != target->kind || status.st_ino != target->inode)
        target->sent = 0;
    target->kind = kind;
    target->device = status.st_dev;
    target->inode = status.st_ino;
}

/* Marks one of the user's detached jobs. If it has ended with no result, this gives it one. */
static bool mark_stored(const struct store *store, struct target *target, struct stored_job *job)
{
    if (!target->is_stored || stored_open(store, target->id, job, NULL) < 0)
        return false;
    if (!stored_has_result(job))
        stored_cancel(job);
    if (stored_is_cancelled(job) && stored_lock(job))
        stored_finish(store, job, job->state, job->status);
    return stored_is_live(job);
}

/* Finds what is left of the target, and asks that to end. */
static void mark(struct cancelling *cancelling, struct target *target, bool wakes)
{
    auto_job struct stored_job job = JOB_CLOSED;
    bool is_detached = mark_stored(&cancelling->store, target, &job);
    auto_control struct control control = control_open(&cancelling->folder, target->id);
    if (control.recipient && !control_has(control.file.mode, CONTROL_CANCEL) &&
        !control_send(&control, CONTROL_CANCEL)) {
        cancelling->status = complain("cannot cancel %s: %m", id_text(target->id).text);
        identify(target, RECIPIENT_NONE, -1);
        return;
    }
    if (wakes)
        control_wake(&cancelling->folder, &control);
    target->has_no_record = is_detached && !control.recipient;
    identify(target, target->has_no_record ? RECIPIENT_KEEPER : control.recipient,
             target->has_no_record ? job.fd : control.file.fd);
}

static void add(struct cancelling *cancelling, uint64_t id, bool is_stored)
{
    for (int i = 0; i < cancelling->count; i++)
        if (cancelling->targets[i].id == id)
            return;
    if (!grow(&cancelling->targets, cancelling->count, sizeof *cancelling->targets)) {
        cancelling->status = complain("out of memory");
        return;
    }
    struct target *target = &cancelling->targets[cancelling->count++];
    *target = (struct target){.id = id, .is_stored = is_stored};
    mark(cancelling, target, false);
}

static int add_named(struct cancelling *cancelling, const char *given)
{
    struct gpulease_error error;
    uint64_t id;
    if (id_lookup(given, IDS_LIVE | IDS_STORED, &id, &error) < 0)
        return complain_of(&error);
    struct word whole = id_text(id);
    const char *name = whole.text;
    auto_job struct stored_job job = JOB_CLOSED;
    auto_control struct control control = control_open(&cancelling->folder, id);
    bool is_stored = stored_open(&cancelling->store, id, &job, NULL) == 0;
    if (!is_stored && !control.recipient)
        return complain("%s is not waiting or running; see `gpulease status`", name);
    if (!is_stored && control.file.uid != geteuid() && geteuid() != 0)
        return complain("%s belongs to %s; only they or root can cancel it", name,
                        user_name(control.file.uid).text);
    if (is_stored && job.state == JOB_ELSEWHERE)
        return complain("%s is on %s; cancel it there", name, job.host);
    if (is_stored && stored_has_result(&job))
        say("%s has already ended (%s)", name, job_state_names[job.state]);
    else
        add(cancelling, id, is_stored);
    return 0;
}

static int add_if_own(const char *name, void *context)
{
    struct cancelling *cancelling = context;
    auto_control struct control control = control_open(&cancelling->folder, id_parse(name));
    if (control.recipient && control.file.uid == geteuid())
        add(cancelling, control.id, false);
    return 0;
}

/* Those that wait come first, or they would start on what the others give up. */
static void add_all_own(struct cancelling *cancelling)
{
    struct job_list list = {0};
    store_list_unfinished(&cancelling->store, &list);
    for (int i = list.count - 1; i >= 0; i--)
        if (stored_is_live(&list.jobs[i]))
            add(cancelling, list.jobs[i].id, true);
    free(list.jobs);
    directory_list(cancelling->folder.live, add_if_own, cancelling);
    directory_list(cancelling->folder.held, add_if_own, cancelling);
}

static struct target *target_of(const struct cancelling *cancelling,
                                const struct lock_holder *holder)
{
    for (int i = 0; i < cancelling->count; i++) {
        struct target *target = &cancelling->targets[i];
        if (target->inode == holder->inode && target->device == holder->device)
            return target;
    }
    return NULL;
}

static bool is_keeper(const struct target *target, const struct lock_holder *holder)
{
    return holder->took_it && target->kind != RECIPIENT_PROGRAM;
}

static void wake_keeper(const struct lock_holder *holder, void *cancelling)
{
    struct target *target = target_of(cancelling, holder);
    if (!target || target->due != SIGTERM || !is_keeper(target, holder) || target->has_keeper)
        return;
    target->has_keeper = true;
    if (target->has_no_record)
        lock_holder_signal(holder, SIGTERM);
    lock_holder_signal(holder, SIGCONT);
}

static void signal_job(const struct lock_holder *holder, void *cancelling)
{
    struct target *target = target_of(cancelling, holder);
    if (!target || is_keeper(target, holder))
        return;
    /* A process may have the lock under several numbers. */
    bool is_repeat = target->survivor == holder->pid;
    target->survivor = holder->pid;
    if (target->due && !target->has_keeper && !is_repeat) {
        lock_holder_signal(holder, target->due);
        lock_holder_signal(holder, SIGCONT);
    }
}

static void escalate(struct cancelling *cancelling, int64_t waited_ns)
{
    bool seeks_keepers = false, seeks_jobs = false;
    for (int i = 0; i < cancelling->count; i++) {
        struct target *target = &cancelling->targets[i];
        bool is_late = waited_ns >= (target->has_no_record ? DETACHED_GRACE_NS : GRACE_NS);
        bool listens = target->kind == RECIPIENT_WAITER ||
                       (target->kind == RECIPIENT_KEEPER && !target->has_no_record &&
                        waited_ns < FIRST_SEARCH_NS);
        target->due = listens ? 0 : !target->sent ? SIGTERM : is_late ? SIGKILL : 0;
        target->sent = target->due ? target->due : target->sent;
        target->has_keeper = false;
        target->survivor = 0;
        seeks_keepers |= target->due == SIGTERM && target->kind != RECIPIENT_PROGRAM;
    }
    if (seeks_keepers)
        lock_holders_visit(0, wake_keeper, cancelling);
    for (int i = 0; i < cancelling->count; i++)
        seeks_jobs |= cancelling->targets[i].due && !cancelling->targets[i].has_keeper;
    if (seeks_jobs)
        lock_holders_visit(0, signal_job, cancelling);
}

/* Returns whether there is any point in waiting for it. */
static bool is_awaited(struct cancelling *cancelling, const struct target *target,
                       int64_t waited_ns)
{
    struct word id = id_text(target->id);
    if (target->kind == RECIPIENT_NONE)
        return false;
    if (waited_ns < (target->kind == RECIPIENT_WAITER ? WAITER_PATIENCE_NS : PATIENCE_NS))
        return true;
    if (target->kind == RECIPIENT_WAITER)
        say("%s is out of the queue; it is stopped or busy, and finds out when it goes on",
            id.text);
    else if (target->survivor)
        cancelling->status =
            complain("%s is cancelled, but pid %d survives SIGKILL and may be stuck "
                     "in the driver; its GPUs stay busy until it ends",
                     id.text, target->survivor);
    else
        cancelling->status =
            complain("%s is cancelled but has not ended: its process is stuck in the "
                     "driver, or out of reach from here; its GPUs stay busy until it ends",
                     id.text);
    return false;
}

static void withdraw_waiters(const struct cancelling *cancelling)
{
    auto_free uint64_t *ids = calloc((size_t)cancelling->count, sizeof *ids);
    int count = 0;
    for (int i = 0; ids && i < cancelling->count; i++)
        if (cancelling->targets[i].kind == RECIPIENT_WAITER)
            ids[count++] = cancelling->targets[i].id;
    if (count)
        control_withdraw_waiters(&cancelling->folder, ids, count);
}

static void await_ends(struct cancelling *cancelling)
{
    int64_t began_ns = now_ns();
    for (int64_t waited_ns = 0;; waited_ns = now_ns() - began_ns) {
        int left = 0;
        for (int i = 0; i < cancelling->count; i++) {
            struct target *target = &cancelling->targets[i];
            mark(cancelling, target, !target->sent);
            if (is_awaited(cancelling, target, waited_ns))
                cancelling->targets[left++] = *target;
        }
        cancelling->count = left;
        if (!left)
            return;
        escalate(cancelling, waited_ns);
        usleep((useconds_t)(MIN(MILLISECOND + waited_ns / 8, SECOND / 4) / 1000));
    }
}

int cancel_all(char *const *ids, bool all_own)
{
    struct cancelling cancelling = {.folder = FOLDER_CLOSED};
    struct gpulease_error error;
    if (folder_open(&cancelling.folder, &error) < 0)
        return complain_of(&error);
    /* Leases can be cancelled without it. */
    if (store_open(&cancelling.store, false, NULL) < 0)
        store_close(&cancelling.store);
    if (all_own)
        add_all_own(&cancelling);
    for (char *const *name = ids; *name; name++)
        if (add_named(&cancelling, *name))
            cancelling.status = EXIT_TROUBLE;
    if (cancelling.count > 1)
        withdraw_waiters(&cancelling);
    await_ends(&cancelling);
    free(cancelling.targets);
    store_close(&cancelling.store);
    folder_close(&cancelling.folder);
    return cancelling.status;
}
