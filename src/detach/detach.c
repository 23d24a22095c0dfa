#include "detach/detach.h"

#include "base/units.h"
#include "detach/detached_keeper.h"
#include "detach/id_lookup.h"
#include "job/say.h"
#include "os/signals.h"

static void put(FILE *spec, const char *key, const char *value)
{
    fprintf(spec, "%s=%s%c", key, value, '\0');
}

static void put_option(const char *name, const char *value, void *spec)
{
    put(spec, word_of("--%s", name).text, value);
}

/* In full, since a start of an id may not stay unique. */
static int put_ids(FILE *spec, const char *name, char *const *given)
{
    struct gpulease_error error;
    for (uint64_t id; given && *given; given++) {
        if (id_lookup(*given, IDS_STORED, &id, &error) < 0)
            return complain_of(&error);
        put_option(name, id_text(id).text, spec);
    }
    return 0;
}

static int write_spec(struct spec *spec, const struct detach_options *options)
{
    auto_free char *folder = getcwd(NULL, 0);
    if (!folder)
        return complain("cannot name the current folder: %m; change to one that exists");
    auto_file FILE *file = open_memstream(&spec->bytes, &spec->size);
    if (!file)
        return complain("out of memory");
    mode_t mask = umask(0);
    umask(mask);
    put(file, "folder", folder);
    put(file, "umask", word_of("%03o", mask).text);
    if (options->request)
        request_write(options->request, put_option, file);
    if (options->request && options->request->parent)
        put_option("in", id_text(options->request->parent).text, file);
    if (put_ids(file, "after", options->after) || put_ids(file, "after-any", options->after_any))
        return EXIT_TROUBLE;
    if (options->kills_leftovers)
        put_option("kill-leftovers", "", file);
    if (options->is_quiet)
        put_option("quiet", "", file);
    for (char *const *argument = options->argv; *argument; argument++)
        put(file, options->request ? "command" : "gpulease", *argument);
    for (char **variable = environ; *variable; variable++)
        put(file, "env", *variable);
    return fputc('\0', file) == EOF || fflush(file) ? complain("out of memory") : 0;
}

int detach(const struct detach_options *options)
{
    struct detached detached = {.job = JOB_CLOSED, .is_new = true};
    struct gpulease_error error;
    if (!(detached.keeper = keeper_fork((struct keeper_options){KEEPER_DETACHED})))
        return EXIT_TROUBLE;
    text_clean(detached.job.label, sizeof detached.job.label, options->label);
    int status = write_spec(&detached.spec, options);
    if (status == 0 && (store_open(&detached.store, true, &error) < 0 ||
                        stored_create(&detached.store, &detached.job, &detached.spec, &error) < 0))
        status = complain_of(&error);
    if (status)
        detached_refuse(&detached, status_of_exit(status));
    detached_keep(&detached);
}

static bool is_same(const char *a, const char *b)
{
    return a && b ? strcmp(a, b) == 0 : a == b;
}

static int restore_surroundings(const struct spec *spec, const char *id)
{
    const char *folder = spec_value(spec, "folder"), *mask = spec_value(spec, "umask");
    const char *slurm_job = getenv("SLURM_JOB_ID"), *lease = getenv("GPULEASE_ID");
    char **variables = spec_values(spec, "env");
    if (!folder || !mask || !variables)
        return complain("the stored command of %s is damaged; submit it anew", id);
    environ = variables;
    /* Its GPUs were those of that allocation, and may be someone else's by now. */
    if (!is_same(slurm_job, getenv("SLURM_JOB_ID")))
        return complain("%s was submitted %s Slurm job; submit it anew", id,
                        getenv("SLURM_JOB_ID") ? "in another" : "outside this");
    /* The lease would last until the job had ended, and the job might wait for its GPUs. */
    if (lease && !is_same(lease, getenv("GPULEASE_ID")))
        return complain("%s was submitted outside this lease (GPULEASE_ID); requeue it from there",
                        id);
    umask((mode_t)strtol(mask, NULL, 8));
    return chdir(folder) < 0 ? complain("%s cannot run in %s: %m", id, folder) : 0;
}

/* A keeper that was killed in the queue has left its record, and with it the id, taken. */
static void free_id(uint64_t id)
{
    auto_folder struct folder folder = FOLDER_CLOSED;
    struct record record;
    struct record_file file = {.fd = -1};
    if (folder_open(&folder, NULL) == 0 &&
        record_read(folder.live, id, &record, &file) == RECORD_DEAD)
        record_unlink(folder.live, id);
    close_fd(&file.fd);
}

static int reopen(struct detached *detached, uint64_t id, bool is_forced)
{
    struct stored_job *job = &detached->job;
    struct gpulease_error error;
    struct word name = id_text(id);
    if (store_open(&detached->store, false, &error) < 0 ||
        stored_open(&detached->store, id, job, &error) < 0)
        return complain_of(&error);
    if (!stored_lock(job))
        return complain("%s has not ended; cancel it first", name.text);
    if (job->state == JOB_ELSEWHERE && !is_forced)
        return complain("%s may still run on %s; requeue it there, or here with --force", name.text,
                        job->host);
    if (!stored_read_spec(job, &detached->spec))
        detached->spec.size = 0;
    return restore_surroundings(&detached->spec, name.text);
}

static int queue_again(uint64_t id, bool is_forced)
{
    struct detached detached = {.job = JOB_CLOSED};
    if (!(detached.keeper = keeper_fork((struct keeper_options){KEEPER_DETACHED})))
        return EXIT_TROUBLE;
    int status = reopen(&detached, id, is_forced);
    if (status)
        detached_refuse(&detached, status_of_exit(status));
    free_id(id);
    detached_keep(&detached);
}

int detach_again(uint64_t id, bool is_forced)
{
    /* In a child, since whoever forks a keeper becomes its wrapper and exits. */
    auto_close int unused = -1;
    int status;
    signal(SIGCHLD, SIG_DFL);
    pid_t pid = child_fork(&unused);
    if (pid == 0) {
        close_fd(&unused);
        _exit(queue_again(id, is_forced));
    }
    if (pid < 0 || waitpid(pid, &status, 0) < 0)
        return complain("cannot requeue %s: %m; see `ulimit -a`", id_text(id).text);
    return status ? EXIT_TROUBLE : 0;
}

int detached_open_named(const struct store *store, const char *name, struct stored_job *job)
{
    struct gpulease_error error;
    uint64_t id;
    if (id_lookup(name, IDS_STORED, &id, &error) < 0 || stored_open(store, id, job, &error) < 0)
        return complain_of(&error);
    return 0;
}

int detached_complain_of(const struct stored_job *job)
{
    struct word id = id_text(job->id);
    if (job->state == JOB_ELSEWHERE)
        return complain("%s is on %s, and its end cannot be seen from here", id.text, job->host);
    return complain("%s was interrupted; `gpulease requeue %s` runs it again", id.text, id.text);
}
