#include "rank/group.h"

#include "base/hash.h"
#include "driver/probe.h"
#include "lease/pool.h"
#include "policy/freshness.h"
#include "rank/group_lease.h"

#define DEFAULT_TIMEOUT_NS MINUTE

static int check_options(const struct gpulease_rank_options *options, struct gpulease_error *error)
{
    if (options->gpus_per_rank < 0 || options->gpus_per_rank > MAX_GPUS ||
        options->local_ranks < 0 || options->arrival_ms < 0)
        return fail(error, GPULEASE_INVALID,
                    "no rank option may be negative, nor gpus_per_rank over %d", MAX_GPUS);
    return 0;
}

static int find_place(struct member *member, struct gpulease_error *error)
{
    struct rendezvous *rendezvous = &member->rendezvous;
    struct launcher launcher;
    int result = launcher_read(getenv, &launcher, error);
    if (result < 0)
        return result;
    int size = launcher.local_size == UNKNOWN ? member->options.local_ranks : launcher.local_size;
    if (size <= launcher.local_rank)
        return fail(error, GPULEASE_INVALID,
                    "%s does not say how many ranks run on this machine, of which this is rank %d; "
                    "give their number with --local-ranks",
                    launcher.name, launcher.local_rank);
    if (size > MAX_RANKS)
        return fail(error, GPULEASE_IMPOSSIBLE, "%d ranks on one machine are past the limit of %d",
                    size, MAX_RANKS);
    rendezvous->self.rank = member->assignment.rank = launcher.local_rank;
    rendezvous->self.size = member->assignment.size = size;
    if (size == 1)
        return 0;
    if (member->options.job)
        rendezvous->job = hash_text(launcher.job, member->options.job) | 1;
    else
        rendezvous->job = launcher.job ? launcher.job : rendezvous_find_launcher(&launcher);
    if (!rendezvous->job)
        return fail(
            error, GPULEASE_INVALID,
            "%s does not name its jobs, and its process cannot be seen from this container; "
            "give the job a name of its own with --job",
            launcher.name);
    return 0;
}

/* By UUID: ranks in different containers or cgroups can each call a different GPU 0. */
static int find_pool(struct member *member, struct gpulease_error *error)
{
    struct gpulease_request any = member->request;
    struct view view;
    any.terms.least = any.terms.most = 1;
    int result = node_open(&member->node, error);
    if (result == 0 && !reading_is_within(member->node.reading, REUSE_NS))
        result = node_read(&member->node, false, error);
    return result < 0 ? result : pool_find(&any, &member->node, false, &view, &member->pool, error);
}

static void describe_self(struct member *member)
{
    struct arrival *self = &member->rendezvous.self;
    const struct gpulease_rank_options *options = &member->options;
    int64_t options_hash[] = {options->gpus_per_rank, !options->show_all, member->request.counted,
                              member->request.time_ns};
    self->options_hash = hash_bytes(hash_bytes(0, options_hash, sizeof options_hash),
                                    &member->request.terms, sizeof member->request.terms);
    sched_getaffinity(0, sizeof self->cpus, &self->cpus);
    for (int g = 0; g < member->node.reading->gpu_count; g++)
        self->sees_failure |= member->node.reading->gpus[g].error != 0;
    for_each_gpu(g, member->pool)
        self->pool[self->pool_count++] = hash_text(0, member->node.reading->gpus[g].uuid);
}

static int count_common(const struct arrival *a, const struct arrival *b)
{
    int common = 0;
    for (int i = 0; i < a->pool_count; i++)
        for (int j = 0; j < b->pool_count; j++)
            common += a->pool[i] == b->pool[j];
    return common;
}

static int fail_overlap(const struct rendezvous *rendezvous, int rank, int other,
                        struct gpulease_error *error)
{
    if (rendezvous->arrivals[rank].sees_failure != rendezvous->arrivals[other].sees_failure)
        return fail(error, GPULEASE_DRIVER,
                    "a GPU answered only one of ranks %d and %d; see nvidia-smi, and start the job "
                    "again",
                    rank, other);
    return fail(error, GPULEASE_INVALID,
                "ranks %d and %d may use GPUs that overlap only in part; give them the same "
                "CUDA_VISIBLE_DEVICES or separate ones",
                rank, other);
}

/* Finds a rank's place among those that may use the same GPUs. */
static int find_group(const struct rendezvous *rendezvous, int rank, struct arrival *place,
                      struct gpulease_error *error)
{
    const struct arrival *own = &rendezvous->arrivals[rank];
    *place = (struct arrival){0};
    for (int other = 0; other < rendezvous->self.size; other++) {
        int common = count_common(own, &rendezvous->arrivals[other]);
        if (common && common != MAX(own->pool_count, rendezvous->arrivals[other].pool_count))
            return fail_overlap(rendezvous, rank, other, error);
        place->rank += common && other < rank;
        place->size += common != 0;
    }
    return 0;
}

/* The launcher has divided the GPUs already, so each group of ranks takes what it was given. */
static int regroup(struct member *member, const struct arrival *place)
{
    struct rendezvous *rendezvous = &member->rendezvous;
    rendezvous_close(rendezvous);
    rendezvous->self.rank = place->rank;
    rendezvous->self.size = place->size;
    rendezvous->job =
        hash_bytes(rendezvous->job, rendezvous->self.pool, sizeof rendezvous->self.pool);
    member->request.counted = true;
    member->request.terms.least = member->request.terms.most = ALL_GPUS;
    member->must_regroup = true;
    return 0;
}

static int split_by_pool(struct member *member, struct gpulease_error *error)
{
    struct rendezvous *rendezvous = &member->rendezvous;
    struct message message = {.kind = MESSAGE_REGROUP};
    struct arrival own;
    int result = find_group(rendezvous, rendezvous->self.rank, &own, error);
    if (result < 0 || own.size == rendezvous->self.size)
        return result;
    /* Nobody is sent off until every group is known to be sound. */
    for (int rank = 0; rank < rendezvous->self.size && result == 0; rank++)
        result = find_group(rendezvous, rank, &message.arrival, error);
    for (int rank = 0; rank < rendezvous->self.size && result == 0; rank++) {
        find_group(rendezvous, rank, &message.arrival, error);
        rendezvous_send(rendezvous, rank, &message);
    }
    return result < 0 ? result : regroup(member, &own);
}

static struct message make_offer(const struct member *member, const struct lease *lease,
                                 const gpuset *sets, int rank)
{
    int ranks = member->rendezvous.self.size;
    const struct grant *job = lease_grant(lease);
    struct message message = {MESSAGE_OFFER,
                              .offer = {job->id, job->parent, job->arrived_ns, .port = job->port,
                                        .time_ns = lease_request(lease)->time_ns}};
    if (strcmp(lease_request(lease)->label, member->request.label) != 0)
        text_copy(message.offer.label, LABEL_SIZE, lease_request(lease)->label);
    gpuset all = 0;
    for (int other = 0; other < ranks; other++) {
        all |= sets[other];
        message.offer.sharers += sets[other] == sets[rank];
        message.offer.sharer_place += sets[other] == sets[rank] && other < rank;
    }
    machine_uuids(&job->machine, sets[rank], message.offer.own);
    machine_uuids(&job->machine, all, message.offer.all);
    return message;
}

static int divide(const struct member *member, const struct rank_group *group,
                  const struct grant *job, gpuset *sets, struct gpulease_error *error)
{
    struct machine machine = job->machine;
    gpuset seen = 0;
    if (!partition_gpus(group, &machine, job->gpus, sets))
        return fail(error, GPULEASE_IMPOSSIBLE,
                    "%d GPUs asked for each rank, but only %d are in service", group->per_rank,
                    gpuset_count(job->gpus));
    for (int rank = 0; rank < group->ranks && !member->request.terms.mps; seen |= sets[rank++])
        for_each_gpu(g, sets[rank] & seen)
            if (machine.gpus[g].mode == MODE_EXCLUSIVE)
                return fail(error, GPULEASE_IMPOSSIBLE,
                            "GPU %s is in exclusive-process mode, so ranks cannot share it; start "
                            "fewer ranks, or add --mps",
                            gpu_number(&machine.gpus[g]).text);
    return 0;
}

/* One rank at a time, so that they neither crowd the state folder nor meet each other's claims. */
static int distribute(struct member *member, const struct lease *job, const gpuset *sets,
                      struct gpulease_error *error)
{
    struct rendezvous *rendezvous = &member->rendezvous;
    int result = 0;
    for (int rank = 0; rank < rendezvous->self.size && result == 0; rank++) {
        struct message message = make_offer(member, job, sets, rank);
        if (rank == rendezvous->self.rank) {
            result = group_lease_part(member, &message.offer, error);
        } else {
            rendezvous_send(rendezvous, rank, &message);
            result = rendezvous_receive(rendezvous, rank, now_ns() + rendezvous->timeout_ns,
                                        &message, error);
        }
    }
    return result;
}

static int lead(struct member *member, struct gpulease_error *error)
{
    struct rendezvous *rendezvous = &member->rendezvous;
    int result = split_by_pool(member, error);
    if (result < 0 || member->must_regroup)
        return result;
    auto_free cpu_set_t *cpus = calloc((size_t)rendezvous->self.size, sizeof *cpus);
    if (!cpus)
        return fail_memory(error);
    for (int rank = 0; rank < rendezvous->self.size; rank++)
        cpus[rank] = rendezvous->arrivals[rank].cpus;
    struct rank_group group = {rendezvous->self.size, member->options.gpus_per_rank,
                               member->options.no_bind ? NULL : cpus};
    struct lease *job = NULL;
    gpuset sets[MAX_RANKS];
    result = group_lease_job(member, &group, &job, error);
    if (result == 0)
        result = divide(member, &group, lease_grant(job), sets, error);
    if (result == 0)
        result = distribute(member, job, sets, error);
    lease_end(job, NULL);
    if (result == 0)
        rendezvous_send_all(rendezvous, &(struct message){.kind = MESSAGE_START});
    return result;
}

static int follow(struct member *member, struct gpulease_error *error)
{
    struct rendezvous *rendezvous = &member->rendezvous;
    struct message message;
    /* The leader keeps the deadlines, and the queue may take days. */
    probe_stop();
    int result = rendezvous_receive(rendezvous, 0, NEVER, &message, error);
    if (result == 0 && message.kind == MESSAGE_REGROUP)
        return regroup(member, &message.arrival);
    if (result == 0)
        result = group_lease_part(member, &message.offer, error);
    if (result < 0)
        return result;
    rendezvous_send_all(rendezvous, &(struct message){.kind = MESSAGE_HOLDING});
    return rendezvous_receive(rendezvous, 0, NEVER, &message, error);
}

static int join_group(struct member *member, struct gpulease_error *error)
{
    int result;
    describe_self(member);
    do {
        member->must_regroup = false;
        result = rendezvous_open(&member->rendezvous, error);
        if (result == 0)
            result = member->rendezvous.arrivals ? lead(member, error) : follow(member, error);
    } while (member->must_regroup);
    if (result == ERROR_INTERRUPTED)
        result = rendezvous_fail_interrupted(&member->rendezvous, error);
    if (result < 0) {
        lease_end(member->lease, NULL);
        rendezvous_send_all(&member->rendezvous,
                            &(struct message){MESSAGE_FAILURE, .failure = *error});
    }
    rendezvous_close(&member->rendezvous);
    return result;
}

int rank_acquire(const struct gpulease_request *request,
                 const struct gpulease_rank_options *options, enum lease_purpose purpose,
                 const struct rank_callbacks *callbacks, struct lease **lease,
                 struct assignment *assignment, struct gpulease_error *error)
{
    struct member member = {.request = *request,
                            .options = *options,
                            .lease_options = {purpose},
                            .node.folder = FOLDER_CLOSED};
    member.rendezvous.callbacks = callbacks;
    member.rendezvous.timeout_ns =
        options->arrival_ms ? options->arrival_ms * MILLISECOND : DEFAULT_TIMEOUT_NS;
    int result = check_options(options, error);
    if (result == 0)
        result = find_place(&member, error);
    if (result == 0)
        result = find_pool(&member, error);
    if (result == 0)
        result = join_group(&member, error);
    node_close(&member.node);
    *lease = result == 0 ? member.lease : NULL;
    *assignment = member.assignment;
    return result;
}
