#include "batch/saved.h"

#include "base/json.h"
#include "job/say.h"
#include "os/file.h"

/* One of these makes a new request. Any other option is added to the run's own. */
#define SIZE_OPTIONS "gpus,vram,share,per-gpu"

/* A path need not be UTF-8, which JSON must be. */
static json_t *json_path(const char *path)
{
    return path ? json_string(path) : NULL;
}

static void put_option(const char *name, const char *value, void *object)
{
    json_put(object, name, json_string(value));
}

static json_t *describe_request(const struct gpulease_request *request)
{
    json_t *object = json_object();
    request_write(request, put_option, object);
    return object;
}

static bool names_size(json_t *request)
{
    for (void *at = json_object_iter(request); at; at = json_object_iter_next(request, at))
        if (text_lists(SIZE_OPTIONS, json_object_iter_key(at)))
            return true;
    return false;
}

static int load_request(struct batch *batch, json_t *saved)
{
    struct gpulease_request *request = &batch->options->request;
    auto_json json_t *given = describe_request(request);
    if (names_size(given))
        return 0;
    char taken[512] = "";
    struct gpulease_error error;
    for (void *at = json_object_iter(saved); at; at = json_object_iter_next(saved, at)) {
        const char *name = json_object_iter_key(at), *value = field_text(saved, name);
        if (json_object_get(given, name))
            continue;
        if (request_set(request, name, name, value, &error) < 0)
            return complain("%s/" OPTIONS_NAME ": %s", batch->logs.path, error.message);
        if (strcmp(name, "label") != 0)
            text_append(taken, sizeof taken, " --%s%s%s", name, *value ? " " : "", value);
    }
    if (*taken)
        say("resuming with the run's own request:%s", taken);
    return 0;
}

int saved_load(struct batch *batch)
{
    struct batch_options *options = batch->options;
    auto_close int fd = openat(batch->logs.run, OPTIONS_NAME, O_RDONLY | O_CLOEXEC);
    if (fd < 0 && errno == ENOENT)
        return 0;
    /* The options point into it until the process ends. */
    static json_t *saved;
    saved = fd < 0 ? NULL : json_loadfd(fd, 0, NULL);
    if (!json_is_object(saved))
        return complain("cannot read %s/" OPTIONS_NAME "; delete it, and give the options again",
                        batch->logs.path);
    if (!options->shell && *field_text(saved, "shell"))
        options->shell = field_text(saved, "shell");
    if (!options->jobs)
        options->jobs = (int)MIN(MAX(field_number(saved, "jobs"), 0), MAX_SLOTS);
    if (options->retries == UNKNOWN)
        options->retries = (int)MIN(field_number(saved, "retries"), MAX_RETRIES);
    options->kills_leftovers |= field_flag(saved, "kill_leftovers");
    if (logs_holds_list(&batch->logs, batch->list_path) && *field_text(saved, "list"))
        batch->list_path = field_text(saved, "list");
    return load_request(batch, json_object_get(saved, "request"));
}

int saved_store(const struct batch *batch)
{
    const struct batch_options *options = batch->options;
    auto_json json_t *saved = json_object();
    json_t *request = describe_request(&options->request);
    /* A resume after --wait ran out must not give up in the same way unasked. */
    json_object_del(request, "wait");
    json_put(saved, "request", request);
    json_put(saved, "list", json_path(batch->list_path));
    json_put(saved, "shell", json_path(options->shell));
    json_put(saved, "jobs", json_integer(options->jobs));
    json_put(saved, "retries", json_integer(options->retries));
    json_put(saved, "kill_leftovers", json_boolean(options->kills_leftovers));
    /* The parts of a run write at the same time. */
    struct word draft = word_of(OPTIONS_NAME ".%d", batch->part.index);
    auto_free char *text = json_dumps(saved, JSON_COMPACT);
    int run = batch->logs.run;
    auto_close int fd = openat(run, draft.text, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666);
    if (!text || fd < 0 || !write_at(fd, text, strlen(text), 0) ||
        renameat(run, draft.text, run, OPTIONS_NAME) < 0)
        return complain("cannot write in %s: %m", batch->logs.path);
    return 0;
}
