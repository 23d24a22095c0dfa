#include "cli/command.h"
#include "cli/view/fields.h"
#include "cli/view/table.h"
#include "detach/detach.h"
#include "detach/store_list.h"
#include "job/say.h"
#include "os/child.h"
#include "os/loop.h"
#include "state/parking.h"

#include <sys/inotify.h>

#define UNWATCHED_NS (250 * MILLISECOND)

/* Returns whether all that the log holds so far has been written. */
static bool copy_out(int log)
{
    char buffer[65536];
    ssize_t size;
    while ((size = read(log, buffer, sizeof buffer)) > 0)
        if (fwrite(buffer, 1, (size_t)size, stdout) != (size_t)size)
            return false;
    return size == 0 && fflush(stdout) == 0;
}

static int follow(const struct stored_job *job, int log)
{
    auto_close int ended = -1;
    pid_t watcher = stored_watch(job, &ended);
    if (watcher < 0)
        return complain("cannot follow the log: %m; see `ulimit -a`");
    /* A user has only 128 of these, and they do not see another machine's writes. */
    auto_close int changes = inotify_init1(IN_CLOEXEC);
    bool is_watched =
        job->state != JOB_ELSEWHERE &&
        inotify_add_watch(changes, word_of("/proc/self/fd/%d", log).text, IN_MODIFY) >= 0;
    struct pollfd fds[] = {readable(ended), {STDOUT_FILENO, 0, 0}, readable(changes)};
    while (!fds[0].revents && !fds[1].revents && copy_out(log)) {
        char events[4096];
        loop_step(NULL, fds, LENGTH(fds), is_watched ? NEVER : now_ns() + UNWATCHED_NS);
        if (fds[2].revents)
            (void)!read(changes, events, sizeof events);
    }
    child_kill(watcher, SECOND);
    return 0;
}

static int show(const struct store *store, const char *name, bool follows)
{
    auto_job struct stored_job job = JOB_CLOSED;
    int status = detached_open_named(store, name, &job);
    if (status)
        return status;
    auto_close int log = stored_open_log(store, job.id, O_RDONLY);
    if (log >= 0 && follows && (status = follow(&job, log)))
        return status;
    /* main reports a failure to write. */
    if (log < 0 || (!copy_out(log) && !ferror(stdout)))
        return complain("cannot read the log of %s in %s: %m", name, store->path);
    stored_close(&job);
    if (stored_open(store, job.id, &job, NULL) == 0 && job.state == JOB_INTERRUPTED)
        detached_complain_of(&job);
    return 0;
}

static int follow_latest(const struct store *store)
{
    struct job_list list = {0};
    store_list_recent(store, 1, &list);
    struct word id = id_text(list.count ? list.jobs[list.count - 1].id : 0);
    free(list.jobs);
    if (!list.count)
        return complain("you have no detached job to follow; `gpulease submit` makes one");
    say("following %s", id.text);
    return show(store, id.text, true);
}

/* Only a job's lease knows that it is parked, or on its way there or back. */
static void put_parking_states(json_t *jobs)
{
    auto_folder struct folder folder = FOLDER_CLOSED;
    for_each_element(job, jobs) {
        if (!field_is(job, "state", job_state_names[JOB_RUNNING]) ||
            (folder.held < 0 && folder_open(&folder, NULL) < 0))
            continue;
        auto_control struct control control =
            control_open(&folder, id_parse(field_text(job, "id")));
        struct parking parking = usage_read_head(control.file.fd).parking;
        json_put(job, "state", json_string(parking_state_names[parking_state_of(parking.phase)]));
    }
}

/* Oldest first, so that the latest job is next to the prompt. */
static void print_table(const json_t *jobs)
{
    struct screen screen = screen_of_stdout();
    struct table table = {{{"ID"}, {"STATE"}, {"STATUS"}, {"SUBMITTED"}, {"LABEL"}},
                          .shows_empty = true};
    for (size_t i = json_array_size(jobs); i--;) {
        const json_t *job = json_array_get(jobs, i);
        table_text(&table, PLAIN, field_text(job, "id"));
        table_text(&table, PLAIN, field_text(job, "state"));
        table_text(&table, PLAIN, field_number_text(job, "status").text);
        table_text(&table, PLAIN, date_text(field_number(job, "submitted_ms")).text);
        table_text(&table, PLAIN, field_text(job, "label"));
    }
    table_finish(&table, &screen, "");
}

static int list_jobs(const struct store *store, bool as_json)
{
    struct job_list list = {0};
    store_list_all(store, &list);
    auto_json json_t *jobs = job_list_describe(&list);
    free(list.jobs);
    put_parking_states(jobs);
    (as_json ? print_json : print_table)(jobs);
    return 0;
}

static int remove_named(const struct store *store, const char *name)
{
    auto_job struct stored_job job = JOB_CLOSED;
    int status = detached_open_named(store, name, &job);
    if (status)
        return status;
    if (!stored_lock(&job))
        return complain("%s has not ended; cancel it first", name);
    stored_remove(store, &job);
    return 0;
}

static int prune(const struct store *store, const char *age)
{
    struct gpulease_error error;
    int64_t age_ns;
    if (parse_duration("--prune", age, 0, &age_ns, &error) < 0)
        return complain_of(&error);
    int count = store_prune(store, age_ns);
    say("removed %d job%s", count, plural(count));
    return 0;
}

static int logs(struct invocation *invocation)
{
    auto_store struct store store = STORE_CLOSED;
    struct gpulease_error error;
    char **names = invocation->operands;
    bool removes = option(invocation, "remove"), follows = option(invocation, "follow");
    const char *age = option(invocation, "prune"), *json = option(invocation, "json");
    if (removes + follows + !!age + !!json > 1)
        return complain("give only one of --follow, --json, --remove and --prune");
    if (*names ? age || json : removes)
        return complain("%s; see `gpulease logs --help`",
                        *names ? "--json and --prune take no id" : "--remove needs an id");
    if (store_open(&store, false, &error) < 0)
        return complain_of(&error);
    if (!*names && follows)
        return follow_latest(&store);
    if (!*names)
        return age ? prune(&store, age) : list_jobs(&store, json);
    int status = 0;
    for (; *names; names++)
        if (removes ? remove_named(&store, *names) : show(&store, *names, follows))
            status = EXIT_TROUBLE;
    return status;
}

const struct command logs_command = {
    .name = "logs",
    .operands = "[ID...]",
    .summary = "print the output of detached jobs; with no id, list your jobs",
    .options =
        (const struct command_option[]){
            {"follow", 'f', NULL, "go on printing until the job ends (default: your latest)"},
            {"json", 0, NULL, "list them as JSON"},
            {"remove", 0, NULL, "forget these jobs and their output"},
            {"prune", 0, "DURATION", "forget all that finished this long ago"},
            QUIET_OPTION,
            {0},
        },
    .run = logs,
};
