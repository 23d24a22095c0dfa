#include "detach/set.h"

#include "detach/id_lookup.h"
#include "detach/store.h"
#include "lease/pool.h"

static int check_time(const struct change *change, struct gpulease_error *error)
{
    struct settings settings;
    struct gpulease_request request;
    request_init(&request);
    change_apply(change, &request);
    int result = settings_load(&settings, error);
    return result < 0 ? result : pool_check_time(&request, &settings, error);
}

static bool runs_in_slurm(const struct spec *spec)
{
    auto_free char **words = spec_values(spec, "gpulease");
    return words && words[0] && words[1] && strcmp(words[1], "--slurm") == 0;
}

static int check_stored(const struct stored_job *job, const struct change *change,
                        struct gpulease_error *error)
{
    struct word id = id_text(job->id);
    auto_spec struct spec spec = {0};
    if (stored_has_result(job))
        return fail(error, GPULEASE_IMPOSSIBLE, "%s has already ended (%s)", id.text,
                    job_state_names[job->state]);
    if (job->state == JOB_ELSEWHERE)
        return fail(error, GPULEASE_IMPOSSIBLE, "%s is on %s; change it there", id.text, job->host);
    if (!stored_read_spec(job, &spec))
        return fail(error, GPULEASE_STATE, "the stored command of %s is damaged", id.text);
    if (runs_in_slurm(&spec) && (change->time_ns || change->has_priority))
        return fail(error, GPULEASE_IMPOSSIBLE,
                    "the tasks of %s run in Slurm jobs; cancel it, and give the new options to "
                    "`batch --resume`",
                    id.text);
    return 0;
}

static int set_id(const struct folder *folder, const struct store *store, uint64_t id,
                  const struct change *change, struct gpulease_error *error)
{
    auto_job struct stored_job job = JOB_CLOSED;
    auto_control struct control control = control_open(folder, id);
    bool is_stored = stored_open(store, id, &job, NULL) == 0;
    if (!is_stored && !control.recipient)
        return fail(error, GPULEASE_INVALID, "%s is not waiting or running; see `gpulease status`",
                    id_text(id).text);
    int result = is_stored ? check_stored(&job, change, error) : 0;
    if (result == 0 && control.recipient)
        result = change_check(&control, change, error);
    if (result < 0)
        return result;
    if (is_stored && !stored_add_change(&job, change))
        return store_fail(store, "write to", error);
    /* A keeper makes its record and then reads the store, so one of the two sees the other. */
    if (!control.recipient)
        control = control_open(folder, id);
    return control.recipient ? change_send(folder, &control, change, error) : 0;
}

int set_job(const char *name, const struct change *change, struct gpulease_error *error)
{
    auto_folder struct folder folder = FOLDER_CLOSED;
    auto_store struct store store = STORE_CLOSED;
    uint64_t id;
    int result;
    if (!change->time_ns && !change->has_priority && !*change->label)
        return fail(error, GPULEASE_INVALID, "say what to change: the time, priority or label");
    if ((change->time_ns && (result = check_time(change, error)) < 0) ||
        (result = folder_open(&folder, error)) < 0 ||
        (result = id_lookup(name, IDS_LIVE | IDS_STORED, &id, error)) < 0)
        return result;
    /* Leases can be changed without it. */
    if (store_open(&store, false, NULL) < 0)
        store_close(&store);
    return set_id(&folder, &store, id, change, error);
}
