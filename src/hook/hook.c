/* The hook. CUDA loads it in cuInit, and calls it before reading CUDA_VISIBLE_DEVICES or making any
 * call to the kernel. It finds the process's lease, or waits for one, and then keeps the process
 * inside that lease. */
#include "base/units.h"
#include "driver/cuda.h"
#include "hook/allocations.h"
#include "hook/budget.h"
#include "hook/confine.h"
#include "hook/join.h"
#include "hook/parker.h"
#include "hook/share.h"
#include "hook/wait.h"
#include "job/late_link.h"
#include "job/say.h"
#include "state/gpu_lock.h"

#include <dlfcn.h>

__attribute__((visibility("default"))) int InitializeInjection(void);

/* It stays open, since the GPU locks are taken through it. */
static struct folder folder = FOLDER_CLOSED;

/* The usual ways for a program to say that it wants no GPU. */
static bool wants_none(const char *visible)
{
    return visible && (!*visible || *visible == '-');
}

/* Reads the record of the lease that the environment names. A late job knows its id from the start,
 * but is in no lease until it has its GPUs too. */
static bool read_named_lease(struct record *record)
{
    struct record_file file = {.fd = -1};
    uint64_t id = getenv("GPULEASE_UUIDS") ? id_parse(getenv("GPULEASE_ID")) : 0;
    bool is_live = id && folder.held >= 0 &&
                   record_read(folder.held, id, record, &file) == RECORD_LIVE &&
                   record->head.kind == RECORD_HELD;
    close_fd(&file.fd);
    return is_live;
}

/* A child of use() has none of the lease's descriptors, and its parent may be killed at any moment.
 * So the process takes the GPU locks itself. If the lease is still live after that, nobody else can
 * have been given its GPUs, and nobody will be until this process has gone. */
static bool pin_named_lease(struct record *record)
{
    struct record again;
    if (!read_named_lease(record))
        return false;
    gpu_locks_take(&folder, record);
    if (read_named_lease(&again))
        return true;
    gpu_locks_drop(&folder, record);
    return false;
}

static enum finding find_lease(void)
{
    struct hook_note note;
    const char *options = getenv(AUTO_VARIABLE);
    bool has_note = hook_note_get(&note);
    /* A record can also be missing because the folder was deleted, or is a container's own. */
    if (has_note && note.folder != folder_identity(&folder))
        return FOUND_LEASE;
    enum finding finding = has_note ? FOUND_NOTHING : join_lease(&folder);
    if (finding != FOUND_NOTHING)
        return finding;
    if (options)
        return share_take(options);
    if (has_note)
        return share_take_again(&note);
    if (!visible_is_pending(getenv(VISIBLE_VARIABLE)) && !getenv(LATE_VARIABLE))
        return FOUND_NOTHING;
    end_program(complain("the --late job that this process came from is over or out of reach, so "
                         "it can get no GPU"));
}

static void enter_lease(void)
{
    static struct record record;
    struct gpulease_error error;
    struct hook_note note;
    const char *at_start = getenv(VISIBLE_VARIABLE);
    auto_free char *asked = at_start ? strdup(at_start) : NULL;
    enum finding finding = FOUND_LEASE;
    folder_open(&folder, NULL);
    bool is_pinned = pin_named_lease(&record);
    if (!is_pinned) {
        cuda_set_starting(true);
        wait_begin();
        finding = find_lease();
        wait_end();
        cuda_set_starting(false);
        is_pinned = pin_named_lease(&record);
    } else if (record.head.flags & RECORD_IS_AUTO) {
        join_ancestor();
    }
    if (finding == FOUND_INTERRUPTED)
        setenv(VISIBLE_VARIABLE, "", 1);
    if ((finding != FOUND_LEASE && finding != FOUND_LATE_LEASE) || !hook_note_get(&note))
        return;
    if (is_pinned && budget_open(&folder, &record, &error) < 0)
        end_program(complain_of(&error));
    parker_enter_untracked(&folder,
                           is_pinned ? budget_untracked_lease() : id_parse(getenv("GPULEASE_ID")));
    const char *wanted = finding == FOUND_LATE_LEASE ? asked : getenv(VISIBLE_VARIABLE);
    bool counts_within = finding == FOUND_LATE_LEASE || visible_is_pending(wanted);
    if (counts_within && (!wanted || late_is_whole_pool(wanted)))
        wanted = note.gpus.uuids;
    confine_process(wanted, &note, counts_within);
    if (is_pinned && !allocations_watch())
        budget_flag(USAGE_UNCOUNTED);
    if (is_pinned)
        parker_start(&folder);
}

static int run_next_hook(void)
{
    const char *path = secure_getenv(NEXT_HOOK_VARIABLE);
    void *library = path && *path ? dlopen(path, RTLD_NOW) : NULL;
    int (*initialize)(void) = library ? dlsym(library, "InitializeInjection") : NULL;
    return initialize ? initialize() : 1;
}

int InitializeInjection(void)
{
    /* The next hook may be another copy of this one, or chain back to it. */
    static bool has_run;
    if (has_run)
        return 1;
    has_run = true;
    if (!wants_none(getenv(VISIBLE_VARIABLE)))
        enter_lease();
    return run_next_hook();
}
