#include "detach/store.h"

#include "job/say.h"
#include "os/child.h"

#include <sys/file.h>
#include <sys/prctl.h>
#include <sys/uio.h>

/* The head is rewritten in place, so that a disk that has filled up still takes the result. */
#define HEAD_SIZE 1024
#define HEAD_SHAPE "{s:i, s:s, s:i, s:I, s:s, s:s, s:s}"
#define JOB_MODE 0600

const char *const job_state_names[] = {"pending",     "queued",    "running",
                                       "interrupted", "elsewhere", "succeeded",
                                       "failed",      "cancelled", "skipped"};

int store_fail(const struct store *store, const char *doing, struct gpulease_error *error)
{
    return fail(error, GPULEASE_STATE,
                "cannot %s %.200s: %m; XDG_STATE_HOME says where jobs are kept", doing,
                store->path);
}

static int open_part(int root, const char *name)
{
    int fd = openat(root, name, OPEN_DIRECTORY);
    if (fd >= 0 || errno != ENOENT || (mkdirat(root, name, 0700) < 0 && errno != EEXIST))
        return fd;
    return openat(root, name, OPEN_DIRECTORY);
}

int store_open(struct store *store, bool create, struct gpulease_error *error)
{
    const char *state = getenv("XDG_STATE_HOME"), *home = getenv("HOME");
    bool has_state = state && *state == '/';
    *store = STORE_CLOSED;
    if (!has_state && !(home && *home == '/'))
        return fail(error, GPULEASE_INVALID,
                    "set HOME or XDG_STATE_HOME to a folder for your jobs");
    text_append(store->path, sizeof store->path, "%s%s/gpulease/jobs-v%d", has_state ? state : home,
                has_state ? "" : "/.local/state", STORE_FORMAT);
    store->root = open(store->path, OPEN_DIRECTORY);
    if (store->root < 0 && errno == ENOENT) {
        if (!create)
            return 0;
        store->root = make_directories(store->path, 0700);
    }
    struct stat status;
    if (store->root < 0 || fstat(store->root, &status) < 0)
        return store_fail(store, create ? "make" : "open", error);
    /* What is stored there gets executed, and sudo can keep another user's HOME. */
    if (status.st_uid != geteuid() || (status.st_mode & 077))
        return fail(
            error, GPULEASE_STATE,
            "%.200s is not yours alone; make it yours with mode 0700, or set XDG_STATE_HOME",
            store->path);
    store->unfinished = open_part(store->root, "unfinished");
    store->finished = open_part(store->root, "finished");
    return store->unfinished < 0 || store->finished < 0 ? store_fail(store, "open", error) : 0;
}

void store_close(struct store *store)
{
    close_fd(&store->root);
    close_fd(&store->unfinished);
    close_fd(&store->finished);
}

static bool is_marked(const struct stored_job *job, enum control_request request)
{
    struct stat status;
    return fstat(job->fd, &status) == 0 && control_has(status.st_mode, request);
}

static bool write_head(const struct stored_job *job)
{
    char text[HEAD_SIZE];
    auto_json json_t *head =
        json_pack(HEAD_SHAPE, "format", STORE_FORMAT, "state", job_state_names[job->state],
                  "status", job->status, "submitted_us", (json_int_t)job->submitted_us, "label",
                  job->label, "host", host_name(), "boot", proc_boot_id());
    memset(text, ' ', sizeof text);
    text[HEAD_SIZE - 1] = '\n';
    return json_dumpb(head, text, HEAD_SIZE - 1, JSON_COMPACT) &&
           write_at(job->fd, text, HEAD_SIZE, 0);
}

/* Returns whether the job is this machine's. A damaged head stands for one that has no result. */
static bool read_head(struct stored_job *job)
{
    char text[HEAD_SIZE];
    const char *state, *label, *host, *boot;
    int format, status;
    json_int_t submitted_us;
    job->state = JOB_RUNNING;
    auto_json json_t *head = pread(job->fd, text, HEAD_SIZE, 0) == HEAD_SIZE
                                 ? json_loadb(text, HEAD_SIZE, 0, NULL)
                                 : NULL;
    if (json_unpack(head, HEAD_SHAPE, "format", &format, "state", &state, "status", &status,
                    "submitted_us", &submitted_us, "label", &label, "host", &host, "boot",
                    &boot) < 0)
        return true;
    for (int i = 0; i < LENGTH(job_state_names); i++)
        if (strcmp(state, job_state_names[i]) == 0)
            job->state = (enum job_state)i;
    job->status = status;
    job->submitted_us = submitted_us;
    text_clean(job->label, sizeof job->label, label);
    text_clean(job->host, sizeof job->host, host);
    /* Containers on one machine differ in name, and a machine differs in boot id from its past. */
    return strcmp(boot, proc_boot_id()) == 0 || strcmp(host, host_name()) == 0;
}

static void read_state(struct stored_job *job, bool has_ended)
{
    bool is_here = read_head(job);
    /* Only the keeper writes the head, and it may not know of a new label. */
    struct change change;
    if (stored_read_change(job, &change) && *change.label)
        text_clean(job->label, sizeof job->label, change.label);
    if (stored_has_result(job))
        return;
    if (!is_here)
        job->state = JOB_ELSEWHERE;
    else if (has_ended)
        job->state = stored_is_cancelled(job) ? JOB_CANCELLED : JOB_INTERRUPTED;
    job->status = stored_has_result(job) ? EXIT_TROUBLE : UNKNOWN;
}

static void refresh(struct stored_job *job, int lock_flags)
{
    bool has_ended = TEMP_FAILURE_RETRY(flock(job->fd, LOCK_SH | lock_flags)) == 0;
    read_state(job, has_ended);
    flock(job->fd, LOCK_UN);
}

int stored_open(const struct store *store, uint64_t id, struct stored_job *job,
                struct gpulease_error *error)
{
    /* It may be moving either way. */
    const int folders[] = {store->unfinished, store->finished, store->unfinished};
    *job = (struct stored_job){.id = id, .fd = -1};
    for (int i = 0; i < LENGTH(folders) && store->root >= 0; i++) {
        job->fd = openat(folders[i], id_text(id).text, O_RDWR | O_CLOEXEC);
        if (job->fd >= 0) {
            refresh(job, LOCK_NB);
            return 0;
        }
        if (errno != ENOENT)
            return store_fail(store, "read", error);
    }
    return fail(error, GPULEASE_INVALID,
                "%s is not a detached job of yours; `gpulease logs` lists them", id_text(id).text);
}

void stored_close(struct stored_job *job)
{
    close_fd(&job->fd);
}

void stored_await(struct stored_job *job)
{
    refresh(job, 0);
}

pid_t stored_watch(const struct stored_job *job, int *ended)
{
    pid_t pid = child_fork(ended);
    if (pid == 0) {
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        close_all_fds_but((int[]){*ended, job->fd}, 2);
        stored_await(&(struct stored_job){.fd = job->fd});
        _exit(0);
    }
    return pid;
}

bool stored_lock(struct stored_job *job)
{
    /* Readers hold a shared lock for a moment. */
    int64_t deadline_ns = now_ns() + 5 * SECOND;
    while (flock(job->fd, LOCK_EX | LOCK_NB) < 0) {
        if (flock(job->fd, LOCK_SH | LOCK_NB) < 0 || flock(job->fd, LOCK_UN) < 0 ||
            now_ns() > deadline_ns)
            return false;
        usleep(1000);
    }
    read_state(job, true);
    return !is_unlinked(job->fd);
}

static struct word draft_name(uint64_t id)
{
    return word_of(".%s", id_text(id).text);
}

struct word stored_log_name(uint64_t id)
{
    return word_of("%s.log", id_text(id).text);
}

int stored_create(const struct store *store, struct stored_job *job, const struct spec *spec,
                  struct gpulease_error *error)
{
    do
        job->id = random_id();
    while (faccessat(store->root, stored_log_name(job->id).text, F_OK, 0) == 0);
    job->submitted_us = clock_ns(CLOCK_REALTIME) / 1000;
    job->fd = openat(store->unfinished, draft_name(job->id).text,
                     O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, JOB_MODE);
    if (job->fd < 0 || !write_at(job->fd, spec->bytes, spec->size, HEAD_SIZE))
        return store_fail(store, "write to", error);
    return flock(job->fd, LOCK_EX) < 0 ? store_fail(store, "lock a file in", error) : 0;
}

int stored_publish(const struct store *store, struct stored_job *job, enum job_state state,
                   struct gpulease_error *error)
{
    struct word name = id_text(job->id);
    /* Moved before it is written: a job with no result must never lie among the finished. */
    renameat(store->finished, name.text, store->unfinished, name.text);
    job->status = UNKNOWN;
    mode_t kept = is_marked(job, CONTROL_SET) ? CONTROL_SET : 0;
    if (fchmod(job->fd, JOB_MODE | kept) < 0 || !stored_advance(job, state))
        return store_fail(store, "write to", error);
    if (renameat(store->unfinished, draft_name(job->id).text, store->unfinished, name.text) < 0)
        return errno == ENOENT ? 0 : store_fail(store, "write to", error);
    auto_close int order =
        openat(store->root, "order", O_WRONLY | O_APPEND | O_CREAT | O_CLOEXEC, JOB_MODE);
    dprintf(order, "%s\n", name.text);
    return 0;
}

void stored_sync(const struct store *store, const struct stored_job *job)
{
    fdatasync(job->fd);
    fsync(store->unfinished);
}

bool stored_advance(struct stored_job *job, enum job_state state)
{
    job->state = state;
    return write_head(job);
}

void stored_finish(const struct store *store, struct stored_job *job, enum job_state state,
                   int status)
{
    struct word name = id_text(job->id);
    job->status = status;
    /* Or a power cut could leave it among the finished with no result. */
    if (state != JOB_INTERRUPTED && stored_advance(job, state) && fdatasync(job->fd) == 0)
        renameat(store->unfinished, name.text, store->finished, name.text);
    /* This frees it even where something that the job left behind has inherited it. */
    flock(job->fd, LOCK_UN);
}

void stored_remove(const struct store *store, const struct stored_job *job)
{
    unlinkat(store->root, stored_log_name(job->id).text, 0);
    unlinkat(store->root, stored_progress_name(job->id).text, 0);
    unlinkat(store->unfinished, draft_name(job->id).text, 0);
    unlinkat(store->unfinished, id_text(job->id).text, 0);
    unlinkat(store->finished, id_text(job->id).text, 0);
}

void stored_cancel(const struct stored_job *job)
{
    control_mark(job->fd, CONTROL_CANCEL);
}

bool stored_is_cancelled(const struct stored_job *job)
{
    return is_marked(job, CONTROL_CANCEL);
}

bool stored_add_change(const struct stored_job *job, const struct change *change)
{
    /* An empty entry still comes last, and one write keeps it apart from another sender's. */
    char text[2 * LABEL_SIZE] = "";
    int size = 0;
    if (change->time_ns)
        size += sprintf(text, "--time=%s", exact_duration_text(change->time_ns).text) + 1;
    if (change->has_priority)
        size += sprintf(text + size, "--priority=%d", change->priority) + 1;
    if (*change->label)
        size += sprintf(text + size, "--label=%s", change->label) + 1;
    return pwritev2(job->fd, &(struct iovec){text, (size_t)size + 1}, 1, 0, RWF_APPEND) > size &&
           control_mark(job->fd, CONTROL_SET);
}

bool stored_read_change(const struct stored_job *job, struct change *change)
{
    auto_spec struct spec spec = {0};
    struct gpulease_request request;
    if (!is_marked(job, CONTROL_SET) || !stored_read_spec(job, &spec) ||
        spec_read_request(&spec, &request, NULL) < 0)
        return false;
    *change = (struct change){request.time_ns == NEVER ? 0 : request.time_ns,
                              spec_value(&spec, "--priority"), request.terms.priority};
    text_copy(change->label, sizeof change->label, request.label);
    return true;
}

void stored_pass_on_change(struct stored_job *job, struct lease *lease, bool is_new)
{
    struct stat status;
    struct change change;
    if (fstat(job->fd, &status) < 0 || !control_has(status.st_mode, CONTROL_SET) ||
        (!is_new && status.st_size == job->changed_size) || !stored_read_change(job, &change))
        return;
    job->changed_size = status.st_size;
    /* A limit for all the tasks of a batch must not end one that has already run for longer. */
    if (!is_new && lease_state(lease) == LEASE_HELD &&
        now_ns() - lease_grant(lease)->started_ns >= change.time_ns)
        change.time_ns = 0;
    lease_change(lease, &change);
}

struct word stored_progress_name(uint64_t id)
{
    return word_of("%s.progress", id_text(id).text);
}

json_t *stored_read_progress(const struct store *store, uint64_t id)
{
    char text[256];
    auto_close int fd = openat(store->root, stored_progress_name(id).text, O_RDONLY | O_CLOEXEC);
    ssize_t size = read(fd, text, sizeof text);
    json_t *progress = size > 0 ? json_loadb(text, (size_t)size, 0, NULL) : NULL;
    return progress ? progress : json_null();
}

int stored_open_log(const struct store *store, uint64_t id, int flags)
{
    return openat(store->root, stored_log_name(id).text, flags | O_CLOEXEC, JOB_MODE);
}

bool stored_read_spec(const struct stored_job *job, struct spec *spec)
{
    struct stat status;
    if (fstat(job->fd, &status) < 0 || status.st_size < HEAD_SIZE + 2)
        return false;
    spec->size = (size_t)status.st_size - HEAD_SIZE;
    spec->bytes = malloc(spec->size);
    /* An empty entry ends it, which shows that nothing was cut off. */
    return spec->bytes &&
           pread(job->fd, spec->bytes, spec->size, HEAD_SIZE) == (ssize_t)spec->size &&
           memcmp(spec->bytes + spec->size - 2, "\0", 2) == 0;
}
