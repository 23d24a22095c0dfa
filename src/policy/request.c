#include "policy/request.h"

#include "base/units.h"

#include <ctype.h>
#include <inttypes.h>
#include <strings.h>

/* Left out of percentages, so that four times 25% still fits beside a display server. */
#define PERCENT_MARGIN_BYTES (64 * MIB)

#define SETTER(name)                                                                       \
    static int name(struct gpulease_request *request, const char *what, const char *value, \
                    struct gpulease_error *error)

/* A copy to cut up; empty, and so invalid, if the value is too long for one. */
static struct word copy_of(const char *value)
{
    return word_of("%s", strlen(value) < sizeof(struct word) ? value : "");
}

SETTER(set_gpus)
{
    struct word copy = copy_of(value);
    char *least = text_trim(copy.text), *most = strchr(least, '-');
    int range[2] = {ALL_GPUS, ALL_GPUS};
    if (most)
        *most++ = '\0';
    if (most || strcasecmp(least, "all") != 0) {
        if (parse_integer(what, least, 1, INT16_MAX, &range[0], NULL) < 0 ||
            parse_integer(what, most ? most : least, range[0], INT16_MAX, &range[1], NULL) < 0)
            return fail(error, GPULEASE_INVALID,
                        "%s: '%.64s' is not a count; write 2, 2-4 or all (--on picks GPUs)", what,
                        value);
    }
    request->terms.least = range[0];
    request->terms.most = range[1];
    request->counted = true;
    return 0;
}

SETTER(set_vram)
{
    int32_t ppm = 0;
    struct word copy = copy_of(value);
    bool grows = strcasecmp(text_trim(copy.text), "auto") == 0;
    int64_t bytes = grows ? FIRST_PROMISE_BYTES : 0;
    int result = grows                ? 0
                 : strchr(value, '%') ? parse_percent(what, value, &ppm, error)
                                      : parse_size(what, value, &bytes, error);
    if (result < 0 && error && !strchr(value, '%'))
        text_append(error->message, sizeof error->message, "; or 25%%, or auto");
    if (result < 0)
        return result;
    if (!ppm && bytes < MIB)
        return fail(error, GPULEASE_INVALID, "%s: '%.64s' is under 1M; --share promises nothing",
                    what, value);
    request->grows = grows;
    request->terms.vram_ppm = ppm;
    request->terms.vram_bytes = bytes;
    request->terms.share = true;
    return 0;
}

/* Sets a switch that only a share can have, and so makes the request a share. */
static int set_share_switch(struct terms *terms, int32_t *field, const char *what,
                            const char *value, struct gpulease_error *error)
{
    bool on;
    int result = parse_switch(what, value, &on, error);
    if (result < 0)
        return result;
    *field = on;
    terms->share |=
        terms->mps || terms->with_outsiders || terms->per_gpu || terms_have_promise(terms);
    return 0;
}

SETTER(set_share)
{
    return set_share_switch(&request->terms, &request->terms.share, what, value, error);
}

SETTER(set_with_outsiders)
{
    return set_share_switch(&request->terms, &request->terms.with_outsiders, what, value, error);
}

SETTER(set_mps)
{
    return set_share_switch(&request->terms, &request->terms.mps, what, value, error);
}

SETTER(set_per_gpu)
{
    int result = parse_integer(what, value, 1, MAX_LEASES_PER_GPU, &request->terms.per_gpu, error);
    request->terms.share |= result == 0;
    return result;
}

static int set_text(char *field, size_t size, const char *what, const char *value,
                    struct gpulease_error *error)
{
    if (strlen(value) >= size)
        return fail(error, GPULEASE_INVALID, "%s: the limit is %zu bytes", what, size - 1);
    while (isspace((unsigned char)*value))
        value++;
    if (!*value)
        return fail(error, GPULEASE_INVALID, "%s: the value is empty", what);
    text_copy(field, size, value);
    text_trim(field);
    return 0;
}

SETTER(set_on)
{
    gpuset none;
    char list[sizeof request->on];
    int result = set_text(list, sizeof list, what, value, error);
    if (result == 0)
        result = machine_select(&(struct machine){0}, what, list, true, &none, error);
    if (result == 0)
        text_copy(request->on, sizeof request->on, list);
    return result;
}

SETTER(set_model)
{
    return set_text(request->model, sizeof request->model, what, value, error);
}

SETTER(set_label)
{
    return set_text(request->label, sizeof request->label, what, value, error);
}

SETTER(set_min_total_vram)
{
    return parse_size(what, value, &request->min_total_bytes, error);
}

SETTER(set_min_cc)
{
    struct word copy = copy_of(value);
    char *point = strchr(copy.text, '.');
    int major, minor = 0;
    if (point)
        *point = '\0';
    if (parse_integer(what, copy.text, 1, 29, &major, NULL) < 0 ||
        (point && parse_integer(what, point + 1, 0, 9, &minor, NULL) < 0))
        return fail(error, GPULEASE_INVALID,
                    "%s: '%.64s' is not a compute capability; write 8.0 or 8.6", what, value);
    request->min_capability = 100 * major + minor;
    return 0;
}

SETTER(set_wait)
{
    return parse_duration(what, value, SECOND, &request->wait_ns, error);
}

SETTER(set_time)
{
    int64_t ns;
    int result = parse_duration(what, value, 0, &ns, error);
    if (result < 0)
        return result;
    if (ns == 0)
        return fail(error, GPULEASE_INVALID, "%s: 0 would end the job at once; leave it out", what);
    request->time_ns = ns;
    return 0;
}

SETTER(set_idle)
{
    int64_t ns;
    int result = parse_duration(what, value, 0, &ns, error);
    if (result < 0)
        return result;
    if (ns == 0)
        return fail(error, GPULEASE_INVALID, "%s: 0 would count it as idle at once; leave it out",
                    what);
    request->idle_ns = ns;
    return 0;
}

SETTER(set_preemptible)
{
    return parse_switch(what, value, &request->preemptible, error);
}

SETTER(set_priority)
{
    return parse_integer(what, value, -1000000, 1000000, &request->terms.priority, error);
}

SETTER(set_late)
{
    return parse_switch(what, value, &request->late, error);
}

SETTER(set_uuid)
{
    return parse_switch(what, value, &request->uuid, error);
}

SETTER(set_no_hook)
{
    return parse_switch(what, value, &request->no_hook, error);
}

const struct request_option request_options[] = {
    {"gpus", 'n', "N", "how many GPUs, all at once or none: N, MIN-MAX or all", set_gpus},
    {"vram", 0, "SIZE", "a share with this much memory, and no more: 10G, 25%, auto", set_vram},
    {"share", 0, NULL, "a share of the least-used GPU, no memory promised", set_share},
    {"per-gpu", 0, "K", "a share with at most K leases on its GPU", set_per_gpu},
    {"with-outsiders", 0, NULL, "a share that may go beside others' outside processes",
     set_with_outsiders},
    {"mps", 0, NULL, "a share under CUDA MPS, which runs kernels side by side", set_mps},
    {"on", 0, "LIST", "only these: indices, ranges, UUIDs, PCI addresses", set_on},
    {"model", 0, "TEXT", "only GPUs whose name contains TEXT", set_model},
    {"min-total-vram", 0, "SIZE", "only GPUs with this much memory in all", set_min_total_vram},
    {"min-cc", 0, "X.Y", "only GPUs of this compute capability or later", set_min_cc},
    {"wait", 'w', "DURATION", "give up after this long; 0 tries once", set_wait},
    {"time", 't', "DURATION", "end the job after this long", set_time},
    {"priority", 0, "N", "order among your own requests; higher goes first", set_priority},
    {"preemptible", 0, NULL, "run on what would idle, and be parked when others need it",
     set_preemptible},
    {"idle", 0, "DURATION", "be parked for a waiter after this long without GPU work", set_idle},
    {"label", 0, "TEXT", "the name that others see", set_label},
    {"late", 0, NULL, "start now, and queue at the first CUDA call", set_late},
    {"uuid", 0, NULL, "write UUIDs into CUDA_VISIBLE_DEVICES", set_uuid},
    {"no-hook", 0, NULL, "load nothing into the job, and so enforce nothing", set_no_hook},
    {0},
};

void request_init(struct gpulease_request *request)
{
    *request = (struct gpulease_request){
        .terms = {.least = 1, .most = 1}, .wait_ns = NEVER, .time_ns = NEVER, .idle_ns = NEVER};
}

const struct request_option *request_find_option(const char *name)
{
    for (const struct request_option *known = request_options; known->name; known++)
        if (strcmp(known->name, name) == 0)
            return known;
    return NULL;
}

int request_set(struct gpulease_request *request, const char *name, const char *what,
                const char *value, struct gpulease_error *error)
{
    const struct request_option *known = request_find_option(name);
    if (known && known->value && !value)
        return fail(error, GPULEASE_INVALID, "%s needs a value", what);
    if (known)
        return known->set(request, what, known->value || (value && *value) ? value : NULL, error);
    char names[320] = "";
    for (known = request_options; known->name; known++)
        text_append(names, sizeof names, "%s%s", *names ? ", " : "", known->name);
    return fail(error, GPULEASE_INVALID, "unknown option '%.64s'; the options are %s", what, names);
}

static struct word exact_size(int64_t bytes)
{
    return bytes % GIB ? word_of("%" PRId64 "B", bytes) : word_of("%" PRId64 "G", bytes / GIB);
}

void request_write(const struct gpulease_request *request,
                   void (*put)(const char *name, const char *value, void *context), void *context)
{
    const struct terms *terms = &request->terms;
    int ppm = terms->vram_ppm, capability = request->min_capability;
    if (terms->share)
        put("share", "", context);
    if (request->counted)
        put("gpus",
            terms->least == ALL_GPUS ? "all" : word_of("%d-%d", terms->least, terms->most).text,
            context);
    if (ppm)
        put("vram", word_of("%d.%04d%%", ppm / 10000, ppm % 10000).text, context);
    if (terms->vram_bytes)
        put("vram", request->grows ? "auto" : exact_size(terms->vram_bytes).text, context);
    if (terms->per_gpu)
        put("per-gpu", word_of("%d", terms->per_gpu).text, context);
    if (terms->with_outsiders)
        put("with-outsiders", "", context);
    if (terms->mps)
        put("mps", "", context);
    if (*request->on)
        put("on", request->on, context);
    if (*request->model)
        put("model", request->model, context);
    if (request->min_total_bytes)
        put("min-total-vram", exact_size(request->min_total_bytes).text, context);
    if (capability)
        put("min-cc", word_of("%d.%d", capability / 100, capability % 100).text, context);
    if (request->wait_ns != NEVER)
        put("wait", exact_duration_text(request->wait_ns).text, context);
    if (request->time_ns != NEVER)
        put("time", exact_duration_text(request->time_ns).text, context);
    if (terms->priority)
        put("priority", word_of("%d", terms->priority).text, context);
    if (request->preemptible)
        put("preemptible", "", context);
    if (request->idle_ns != NEVER)
        put("idle", exact_duration_text(request->idle_ns).text, context);
    if (*request->label)
        put("label", request->label, context);
    if (request->late)
        put("late", "", context);
    if (request->uuid)
        put("uuid", "", context);
    if (request->no_hook)
        put("no-hook", "", context);
}

/* Any other argument may be a secret. */
static bool is_script(const char *argument)
{
    const char *dot = strrchr(argument, '.');
    return dot && *argument != '-' && !strpbrk(argument, "= \t\n:") &&
           text_lists("py,sh,bash,jl,R,r,lua,pl,rb,js,ipynb", dot + 1);
}

/* In `env A=1 python`, the program is python. */
static char *const *skip_env(char *const *argv)
{
    char *const *word = argv + 1;
    while (*word && **word != '-' && strchr(*word, '='))
        word++;
    return strcmp(basename(argv[0]), "env") == 0 && *word && **word != '-' ? word : argv;
}

void request_default_label(struct gpulease_request *request, char *const *argv)
{
    if (request->label[0] || !argv[0])
        return;
    argv = skip_env(argv);
    /* A whole command line, quoted as one word by mistake, must not be published either. */
    struct word program = word_of("%.*s", (int)strcspn(argv[0], "= \t\n"), argv[0]);
    const char *name = strpbrk(argv[0], "= \t\n") ? program.text : argv[0];
    text_append(request->label, sizeof request->label, "%.40s", basename(name));
    for (int i = 1; argv[i]; i++) {
        if (is_script(argv[i])) {
            text_append(request->label, sizeof request->label, " %.64s", basename(argv[i]));
            return;
        }
    }
}

/* The size on the box. A card sold as 80 GB reports 79.6 GiB, and one sold as 48 GB 45 with ECC on;
 * yet one of 24 GB must not pass for 25G. */
static int64_t nominal_bytes(const struct gpu *gpu)
{
    int64_t bytes = MAX(gpu->total_bytes, 0), round_bytes = roundup(bytes, 8 * GIB);
    return round_bytes - bytes <= bytes / 14 ? round_bytes : roundup(bytes, GIB);
}

gpuset request_filter(const struct gpulease_request *request, const struct machine *machine,
                      gpuset gpus)
{
    for_each_gpu(g, gpus) {
        const struct gpu *gpu = &machine->gpus[g];
        if (!strcasestr(gpu->name, request->model) ||
            (request->min_total_bytes && nominal_bytes(gpu) < request->min_total_bytes) ||
            (request->min_capability && gpu->capability < request->min_capability))
            gpus &= ~gpuset_of(g);
    }
    return gpus;
}

int64_t terms_promise(const struct terms *terms, const struct gpu *gpu)
{
    if (!terms->vram_ppm)
        return terms->vram_bytes;
    int64_t whole_mib = (gpu->usable_bytes - PERCENT_MARGIN_BYTES) / MIB;
    return MAX(whole_mib * terms->vram_ppm / 1000000, 1) * MIB;
}

uint64_t request_parent(const struct gpulease_request *request)
{
    if (request->resumes || request->extends)
        return request->parent;
    return request->parent ? request->parent : id_parse(getenv("GPULEASE_ID"));
}
