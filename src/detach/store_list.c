#include "detach/store_list.h"

#include <sys/file.h>

#define ORDER_LINE_SIZE 9 /* an id and a newline */
#define MOST_REMOVED 256  /* how far past removed jobs the search for recent ones goes */

struct listing {
    const struct store *store;
    struct job_list *list;
    int most; /* with this many listed, live jobs are no longer read */
};

bool job_list_add(struct job_list *list, const struct stored_job *job)
{
    if (!grow(&list->jobs, list->count, sizeof *list->jobs))
        return false;
    list->jobs[list->count] = *job;
    list->jobs[list->count++].fd = -1;
    return true;
}

static void add(const struct listing *listing, uint64_t id)
{
    auto_job struct stored_job job = JOB_CLOSED;
    if (id && stored_open(listing->store, id, &job, NULL) == 0)
        job_list_add(listing->list, &job);
}

static bool is_locked(int dir, const char *name)
{
    auto_close int fd = openat(dir, name, O_RDONLY | O_CLOEXEC);
    return flock(fd, LOCK_SH | LOCK_NB) < 0;
}

static int add_named(const char *name, void *context)
{
    const struct listing *listing = context;
    if (listing->list->count < listing->most || !is_locked(listing->store->unfinished, name))
        add(listing, id_parse(name));
    return 0;
}

static void add_last(const struct listing *listing)
{
    auto_close int fd = openat(listing->store->root, "order", O_RDONLY | O_CLOEXEC);
    off_t end = lseek(fd, 0, SEEK_END);
    char line[ORDER_LINE_SIZE] = "";
    for (int i = 1;
         listing->list->count < listing->most && i - listing->list->count <= MOST_REMOVED; i++) {
        if (pread(fd, line, sizeof line - 1, end - (off_t)i * ORDER_LINE_SIZE) <= 0)
            return;
        add(listing, id_parse(line));
    }
}

static int by_age(const void *left, const void *right)
{
    const struct stored_job *a = left, *b = right;
    int order = COMPARE(a->submitted_us, b->submitted_us);
    return order ? order : COMPARE(a->id, b->id);
}

void job_list_tidy(struct job_list *list, int most)
{
    if (!list->count)
        return;
    qsort(list->jobs, (size_t)list->count, sizeof *list->jobs, by_age);
    struct stored_job *end = list->jobs + list->count, *kept = end;
    for (int i = list->count - 1; i >= 0; i--) {
        const struct stored_job *job = &list->jobs[i];
        if ((kept == end || kept->id != job->id) &&
            (end - kept < most || job->state == JOB_INTERRUPTED))
            *--kept = *job;
    }
    list->count = (int)(end - kept);
    memmove(list->jobs, kept, (size_t)list->count * sizeof *kept);
}

void store_list_unfinished(const struct store *store, struct job_list *list)
{
    directory_list(store->unfinished, add_named, &(struct listing){store, list, INT_MAX});
    job_list_tidy(list, INT_MAX);
}

void store_list_all(const struct store *store, struct job_list *list)
{
    directory_list(store->unfinished, add_named, &(struct listing){store, list, INT_MAX});
    directory_list(store->finished, add_named, &(struct listing){store, list, INT_MAX});
    job_list_tidy(list, INT_MAX);
}

void store_list_recent(const struct store *store, int most, struct job_list *list)
{
    struct listing listing = {store, list, most};
    add_last(&listing);
    directory_list(store->unfinished, add_named, &listing);
    job_list_tidy(list, most);
}

json_t *job_list_describe(const struct job_list *list)
{
    json_t *array = json_array();
    for (int i = list->count - 1; i >= 0; i--) {
        const struct stored_job *job = &list->jobs[i];
        json_t *object = json_object();
        json_put(object, "id", json_id(job->id));
        json_put(object, "label", json_text(job->label));
        json_put(object, "state", json_string(job_state_names[job->state]));
        json_put(object, "status", json_known(job->status));
        json_put(object, "submitted_ms", json_integer(job->submitted_us / 1000));
        json_array_append_new(array, object);
    }
    return array;
}

json_t *store_describe_recent(int most)
{
    auto_store struct store store = STORE_CLOSED;
    struct job_list list = {0};
    if (store_open(&store, false, NULL) == 0)
        store_list_recent(&store, most, &list);
    json_t *array = job_list_describe(&list);
    free(list.jobs);
    return array;
}

int store_prune(const struct store *store, int64_t age_ns)
{
    struct job_list list = {0};
    int count = 0;
    store_list_all(store, &list);
    for (int i = 0; i < list.count; i++) {
        auto_job struct stored_job job = JOB_CLOSED;
        struct stat file;
        /* A job's file was last written when it got its result. */
        if (stored_open(store, list.jobs[i].id, &job, NULL) < 0 || !stored_lock(&job) ||
            !stored_has_result(&job) || fstat(job.fd, &file) < 0 ||
            file.st_mtime > (clock_ns(CLOCK_REALTIME) - age_ns) / SECOND)
            continue;
        stored_remove(store, &job);
        count++;
    }
    free(list.jobs);
    return count;
}
