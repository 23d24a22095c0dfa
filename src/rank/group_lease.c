#include "rank/group_lease.h"

#include "base/units.h"
#include "lease/held.h"
#include "lease/pool.h"

/* Takes the lease on these GPUs if that needs no waiting. */
static bool try_on(const struct member *member, struct gpulease_request request, gpuset gpus,
                   struct lease **job)
{
    if (gpus == member->pool || gpuset_count(gpus) < request.terms.most)
        return false;
    request.wait_ns = 0;
    request.terms.least = request.terms.most;
    struct machine machine = reading_machine(member->node.reading);
    machine_uuids(&machine, gpus, request.on);
    return lease_ask(&request, member->lease_options, job, NULL) == 0;
}

/* GPUs near the ranks' CPUs are taken only if they are free now. A share goes by load instead. */
static bool try_near(const struct member *member, const struct rank_group *group,
                     const struct gpulease_request *request, struct lease **job)
{
    struct machine machine = reading_machine(member->node.reading);
    if (!group->cpus || request->terms.share || request->terms.most == ALL_GPUS)
        return false;
    gpuset near = partition_near_gpus(group, &machine, member->pool);
    gpuset near_first =
        partition_near_gpus(&(struct rank_group){1, 0, group->cpus}, &machine, member->pool);
    /* Ranks that all run in one place leave the choice among its GPUs to the usual rules. */
    bool has_choice = near == near_first && gpuset_count(near) >= request->terms.most;
    gpuset preferred = partition_preferred(group, &machine, member->pool, request->terms.most);
    return near && ((!has_choice && try_on(member, *request, preferred, job)) ||
                    try_on(member, *request, near, job));
}

/* Fails too if another rank goes meanwhile. */
static int ask_and_wait(struct member *member, const struct gpulease_request *request,
                        struct lease **lease, struct gpulease_error *error)
{
    const struct rank_callbacks *callbacks = member->rendezvous.callbacks;
    int result = lease_ask(request, member->lease_options, lease, error);
    if (lease_state(*lease) == LEASE_WAITING && callbacks->on_queued && *lease != member->lease)
        callbacks->on_queued(*lease);
    while (result == 0 && lease_state(*lease) == LEASE_WAITING) {
        bool is_readable;
        result =
            rendezvous_watch(&member->rendezvous, lease_fd(*lease), NEVER, &is_readable, error);
        if (result == 0)
            result = lease_poll(*lease, error);
    }
    if (result == 0)
        lease_settle(*lease);
    return result;
}

int group_lease_job(struct member *member, const struct rank_group *group, struct lease **job,
                    struct gpulease_error *error)
{
    struct gpulease_request request = member->request;
    request.is_split = true;
    request.terms.mps = false; /* it runs nothing */
    int result = partition_count(group, gpuset_count(member->pool), &request, error);
    if (result < 0 || try_near(member, group, &request, job))
        return result;
    return ask_and_wait(member, &request, job, error);
}

/* The job's lease has met the real terms already. So a part is asked for as a share that accepts
 * outsiders, which nothing can then keep waiting. */
static struct gpulease_request request_part(const struct member *member, const struct offer *offer)
{
    struct gpulease_request part = member->request;
    const struct terms *whole = &member->request.terms;
    /* What a rank can see must stay the job's while it runs. A promise is for its own GPUs only. */
    const char *held =
        member->options.show_all && !terms_have_promise(whole) ? offer->all : offer->own;
    text_copy(part.on, sizeof part.on, held);
    part.terms = (struct terms){.least = text_count_listed(held),
                                .most = text_count_listed(held),
                                .share = true,
                                .with_outsiders = true,
                                .vram_ppm = whole->vram_ppm / offer->sharers,
                                .vram_bytes = whole->vram_bytes / offer->sharers};
    part.is_sized = true;
    part.parent = offer->job;
    part.port = offer->port;
    part.time_ns = offer->time_ns;
    if (*offer->label)
        text_copy(part.label, sizeof part.label, offer->label);
    part.wait_ns = member->rendezvous.timeout_ns;
    return part;
}

/* Puts the part beside the job's lease, on that one's terms. */
static void unnest_part(struct member *member, const struct offer *offer)
{
    lease_unnest(member->lease, member->request.terms, offer->outer, offer->arrived_ns);
    /* A whole GPU goes into the history once, however many ranks hold it. */
    bool repeats = member->options.show_all ? member->rendezvous.self.rank : offer->sharer_place;
    struct word note = word_of("rank %d of %d in %s", member->assignment.rank,
                               member->assignment.size, id_text(offer->job).text);
    lease_annotate(member->lease, note.text,
                   repeats && !member->request.terms.share ? RECORD_LOGGED : 0);
}

/* The part's GPUs were there a moment ago, so if its pool cannot be found, one has just failed. */
static bool has_lost_gpu(struct member *member, const struct gpulease_request *part)
{
    struct view view;
    gpuset pool;
    node_recall(&member->node);
    return pool_find(part, &member->node, false, &view, &pool, NULL) < 0;
}

int group_lease_part(struct member *member, const struct offer *offer, struct gpulease_error *error)
{
    struct gpulease_request part = request_part(member, offer);
    struct assignment *assignment = &member->assignment;
    int result = ask_and_wait(member, &part, &member->lease, error);
    if (result == GPULEASE_IMPOSSIBLE && has_lost_gpu(member, &part))
        return fail(error, GPULEASE_DRIVER,
                    "a GPU given to rank %d has failed; see nvidia-smi, and start the job again",
                    assignment->rank);
    if (result < 0)
        return result;
    unnest_part(member, offer);

    const struct machine *machine = &lease_grant(member->lease)->machine;
    const char *shown = member->options.show_all ? offer->all : offer->own;
    result = machine_select(machine, "the job's GPUs", offer->own, false, &assignment->own, error);
    if (result == 0)
        result = machine_select(machine, "the job's GPUs", shown, false, &assignment->shown, error);
    /* The daemon has to serve every GPU that the rank is shown, held by it or not. */
    if (result == 0 && member->request.terms.mps)
        result = lease_attach_mps(member->lease, assignment->shown, error);
    return result;
}
