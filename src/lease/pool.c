#include "lease/pool.h"

#include "base/units.h"
#include "driver/cuda.h"
#include "lease/attribution.h"
#include "lease/hook_setup.h"
#include "policy/fit.h"

static gpuset every_gpu(const struct machine *machine)
{
    return gpuset_up_to(machine->count);
}

static bool has_mig(const struct machine *machine)
{
    for (int g = 0; g < machine->count; g++)
        if (machine->gpus[g].mig_index != UNKNOWN)
            return true;
    return false;
}

int view_resolve(const struct machine *machine, const struct settings *settings, bool with_order,
                 struct view *view, struct gpulease_error *error)
{
    const char *value = getenv("CUDA_VISIBLE_DEVICES");
    if (visible_is_pending(value))
        value = getenv(POOL_VARIABLE);
    /* Within a lease, the variable means what the hook would make of it. */
    struct hook_note note;
    struct confinement confinement;
    bool is_confined =
        hook_note_get(&note) && getenv("GPULEASE_ID") && (!value || (*value && *value != '-'));
    if (is_confined)
        confine(value, note.gpus, false, &confinement);
    *view = (struct view){.value = value, .gpus = every_gpu(machine)};
    if (with_order && cuda_has_started(machine, &view->order, NULL)) {
        view->gpus = order_set(&view->order);
        return 0;
    }
    value = is_confined ? confinement.uuids : value;
    if (!value && !with_order)
        return 0;

    struct visible visible = {.order = order_by_pci(machine), .by_number = true};
    if (value)
        visible = visible_parse(machine, value);
    text_copy(view->flaw, sizeof view->flaw, visible.flaw);
    view->order = visible.order;
    bool is_certain = visible.by_number ? order_is_pci(machine, getenv("CUDA_DEVICE_ORDER"))
                                        : !(with_order && has_mig(machine));
    struct gpulease_error cause;
    if (visible.order.count && !is_certain &&
        cuda_ask_order(machine, value, settings->driver_timeout_ns, &view->order, &cause) < 0)
        return fail(error, cause.code,
                    "only CUDA knows how it numbers these GPUs, and %s; set "
                    "CUDA_DEVICE_ORDER=PCI_BUS_ID, or put UUIDs in CUDA_VISIBLE_DEVICES",
                    cause.message);
    view->gpus = order_set(&view->order);
    return 0;
}

static int fewest(const struct terms *terms)
{
    return MAX(terms->least, 1);
}

static int fail_count(const struct terms *terms, const char *cause, struct gpulease_error *error)
{
    return fail(error, GPULEASE_IMPOSSIBLE, "%d GPU%s asked for, but %s", fewest(terms),
                plural(fewest(terms)), cause);
}

#define REFUSE_IF_SHORT(gpus, ...)                      \
    do {                                                \
        if (gpuset_count(gpus) < fewest(terms)) {       \
            char cause[400];                            \
            snprintf(cause, sizeof cause, __VA_ARGS__); \
            return fail_count(terms, cause, error);     \
        }                                               \
    } while (0)

static int check_view(const struct gpulease_request *request, const struct machine *machine,
                      const struct view *view, struct gpulease_error *error)
{
    const struct terms *terms = &request->terms;
    REFUSE_IF_SHORT(every_gpu(machine), "this machine has %d", machine->count);
    if (!view->value && getenv("SLURM_JOB_ID") && !request->on[0] && !request->parent)
        return fail(error, GPULEASE_IMPOSSIBLE,
                    "this Slurm job was given no GPU (CUDA_VISIBLE_DEVICES is unset); ask Slurm "
                    "with --gres=gpu:N, or name GPUs with --on");
    if (!view->value && !view->gpus)
        return fail(error, GPULEASE_DRIVER,
                    "CUDA shows this process no GPU: it has failed, or found none when it started; "
                    "see nvidia-smi, and start the program again");
    if (!view->value) {
        REFUSE_IF_SHORT(view->gpus, "CUDA shows this process %d", gpuset_count(view->gpus));
        return 0;
    }
    if (!view->gpus)
        return fail(error, GPULEASE_IMPOSSIBLE,
                    "CUDA_VISIBLE_DEVICES='%.100s' hides every GPU: %s; correct it or unset it",
                    view->value, view->flaw[0] ? view->flaw : "CUDA finds none that works");
    REFUSE_IF_SHORT(view->gpus, "%s (CUDA_VISIBLE_DEVICES='%.100s') allows %d%s%s",
                    getenv("GPULEASE_ID") ? "the enclosing lease" : "the environment", view->value,
                    gpuset_count(view->gpus), view->flaw[0] ? ": " : "", view->flaw);
    return 0;
}

/* Takes out the MIG instances that a request for several GPUs could not use together. */
static int narrow_instances(const struct gpulease_request *request, const struct reading *reading,
                            gpuset *pool, struct gpulease_error *error)
{
    const struct terms *terms = &request->terms;
    gpuset instances = 0;
    for_each_gpu(g, *pool) {
        instances |= reading->gpus[g].mig_index == UNKNOWN ? 0 : gpuset_of(g);
        if (reading->gpus[g].siblings & *pool & gpuset_up_to(g))
            *pool &= ~gpuset_of(g);
    }
    REFUSE_IF_SHORT(*pool,
                    "compute instances that share their memory count as one, which leaves %d",
                    gpuset_count(*pool));
    long version = strtol(reading->driver_version, NULL, 10);
    if (request->is_split || !version || version >= 570)
        return 0;
    bool takes_one = *pool && *pool == instances && terms->least < 2;
    *pool = takes_one ? gpuset_of(gpuset_first(*pool)) : *pool & ~instances;
    REFUSE_IF_SHORT(*pool, "before driver 570 a process that is given a MIG instance can use no "
                           "other GPU; ask for one in each job");
    return 0;
}

int pool_find(const struct gpulease_request *request, const struct node *node, bool with_order,
              struct view *view, gpuset *pool, struct gpulease_error *error)
{
    const struct terms *terms = &request->terms;
    const struct settings *settings = &node->settings;
    const struct machine *machine =
        &(struct machine){node->reading->gpu_count, node->reading->gpus};
    gpuset named = every_gpu(machine);
    /* A job that resumes or grows keeps its GPUs, whatever has become of its environment. */
    bool is_for_another = request->resumes || request->extends;
    *view = (struct view){.gpus = named};
    int result = is_for_another ? 0 : view_resolve(machine, settings, with_order, view, error);
    /* CUDA leaves failing GPUs out. They are taken out below instead, which names their fault. */
    if (!view->value)
        view->gpus |= named & ~machine_working(machine);
    if (result == 0)
        result = check_view(request, machine, view, error);
    if (result == 0 && request->on[0])
        result = machine_select(machine, "--on", request->on, false, &named, error);
    if (result < 0)
        return result;
    REFUSE_IF_SHORT(named, "--on names only GPU %s", gpuset_text(machine, named).text);
    *pool = view->gpus & named;
    REFUSE_IF_SHORT(*pool,
                    "--on names %s and CUDA_VISIBLE_DEVICES allows only %s, counting as nvidia-smi "
                    "does; see `gpulease devices`",
                    gpuset_text(machine, named).text, gpuset_text(machine, view->gpus).text);

    gpuset broken = *pool & ~machine_working(machine);
    *pool &= ~broken;
    for_each_gpu(g, broken)
        if (machine->gpus[g].fault)
            REFUSE_IF_SHORT(*pool, "GPU %s %s, which leaves %d; %s",
                            gpu_number(&machine->gpus[g]).text, gpu_fault_text(&machine->gpus[g]),
                            gpuset_count(*pool), gpu_fault_remedy(&machine->gpus[g]));
    REFUSE_IF_SHORT(*pool,
                    "GPU %s is failing or in prohibited mode, which leaves %d; see nvidia-smi",
                    gpuset_text(machine, broken).text, gpuset_count(*pool));
    *pool = request_filter(request, machine, *pool);
    REFUSE_IF_SHORT(*pool, "%d have the model, memory and capability named; see `gpulease devices`",
                    gpuset_count(*pool));
    gpuset excluded = is_for_another ? 0 : *pool & settings_excluded(settings, machine);
    *pool &= ~excluded;
    REFUSE_IF_SHORT(*pool, "%.200s excludes GPU %s, which leaves %d", settings_path(),
                    gpuset_text(machine, excluded).text, gpuset_count(*pool));
    return terms->most == 1 ? 0 : narrow_instances(request, node->reading, pool, error);
}

static int check_memory(const struct snapshot *snapshot, const struct terms *terms, gpuset pool,
                        struct gpulease_error *error)
{
    int64_t largest_bytes = 0, asked_bytes = 0;
    for_each_gpu(g, pool) {
        int64_t capacity_bytes = snapshot_capacity(snapshot, g);
        int64_t promise_bytes = terms_promise(terms, &snapshot->gpus[g]);
        if (promise_bytes && promise_bytes > capacity_bytes) {
            pool &= ~gpuset_of(g);
            largest_bytes = MAX(largest_bytes, capacity_bytes);
            asked_bytes = promise_bytes;
        }
    }
    if (gpuset_count(pool) >= fewest(terms))
        return 0;
    if (!largest_bytes && snapshot->scope)
        return fail(error, GPULEASE_IMPOSSIBLE,
                    "the enclosing share has no memory promised, so none can be promised within "
                    "it; give it --vram");
    if (!largest_bytes)
        return fail(error, GPULEASE_IMPOSSIBLE,
                    "the driver does not report GPU memory, so none can be promised; use --share");
    return fail(error, GPULEASE_IMPOSSIBLE, "%s on %d GPU%s asked for, but %s at most %s%s",
                size_text(asked_bytes).text, fewest(terms), plural(fewest(terms)),
                snapshot->scope ? "the enclosing lease can promise" : "a GPU here can promise",
                size_text(largest_bytes).text, pool ? ", except for too few" : "");
}

int pool_check(const struct snapshot *snapshot, const struct waiter *waiter,
               struct gpulease_error *error)
{
    const struct world *world = &snapshot->world;
    const struct terms *terms = &waiter->terms;
    gpuset pool = waiter->pool & world->in_service;
    REFUSE_IF_SHORT(waiter->pool, "only %d that it may use still work; see nvidia-smi",
                    gpuset_count(waiter->pool));
    REFUSE_IF_SHORT(pool, "%s %d that it may use",
                    snapshot->scope ? "the enclosing lease has" : "the settings leave",
                    gpuset_count(pool));
    int result = check_memory(snapshot, terms, pool, error);
    if (result < 0 || fit_beside(world, waiter, NULL, 0))
        return result;
    bool is_user_limit = world->policy.most_per_user < fewest(terms);
    char cause[300];
    snprintf(cause, sizeof cause, "%.200s sets %s = %d", settings_path(),
             is_user_limit ? "max_gpus_per_user" : "leave_free",
             is_user_limit ? world->policy.most_per_user : world->policy.leave_free);
    return fail_count(terms, cause, error);
}

int pool_check_time(const struct gpulease_request *request, const struct settings *settings,
                    struct gpulease_error *error)
{
    if (request->time_ns == NEVER || request->time_ns <= settings->max_time_ns)
        return 0;
    return fail(error, GPULEASE_IMPOSSIBLE, "%s asked for, but max_time in %s is %s",
                duration_text(request->time_ns).text, settings_path(),
                duration_text(settings->max_time_ns).text);
}

int pool_check_parent(const struct snapshot *snapshot, uint64_t parent,
                      struct gpulease_error *error)
{
    if (!snapshot->scope && !snapshot->unrecorded)
        return fail(error, GPULEASE_IMPOSSIBLE, "%s is not a live lease; see `gpulease status`",
                    id_text(parent).text);
    if (snapshot->scope && snapshot->scope->uid != geteuid())
        return fail(error, GPULEASE_IMPOSSIBLE, "%s is another user's lease", id_text(parent).text);
    return 0;
}
