#include "detach/origin.h"

/* As json_text, but of any length, and "" stays text. */
static json_t *whole_text(const char *text)
{
    size_t size = 4 * strlen(text) + 8;
    auto_free char *clean = malloc(size);
    if (!clean)
        return json_null();
    text_clean(clean, size, text);
    return json_string_nocheck(clean);
}

void origin_of_stored(json_t *object, const struct store *store, uint64_t id,
                      const struct spec *spec)
{
    bool has_lease = spec_value(spec, "command");
    auto_free char **words = spec_values(spec, has_lease ? "command" : "gpulease");
    json_t *command = has_lease ? json_array() : json_pack("[s]", "gpulease");
    for (char **word = words; word && *word; word++)
        json_array_append_new(command, whole_text(*word));
    json_put(object, "command", command);
    if (spec_value(spec, "folder"))
        json_put(object, "folder", whole_text(spec_value(spec, "folder")));
    char log[sizeof store->path + sizeof(struct word)];
    snprintf(log, sizeof log, "%s/%s", store->path, stored_log_name(id).text);
    json_put(object, "log", whole_text(log));
}

static json_t *read_command(pid_t pid)
{
    auto_file FILE *file = fopen(word_of("/proc/%d/cmdline", pid).text, "re");
    auto_free char *word = NULL;
    size_t size = 0;
    json_t *command = json_array();
    while (file && getdelim(&word, &size, '\0', file) > 0)
        json_array_append_new(command, whole_text(word));
    return command;
}

/* Where a link of the process leads, if that is of this type. */
static json_t *read_link(pid_t pid, const char *name, mode_t type)
{
    struct word link = word_of("/proc/%d/%s", pid, name);
    char path[PATH_MAX] = "";
    struct stat status;
    bool is_known = stat(link.text, &status) == 0 && (status.st_mode & S_IFMT) == type &&
                    readlink(link.text, path, sizeof path - 1) > 0;
    return is_known ? whole_text(path) : json_null();
}

/* A keeper has overwritten its own arguments. Its first child is the job, once there is one, and
 * until then its parent is the command as it was typed. */
static pid_t find_job(pid_t keeper)
{
    char children[512] = "";
    read_text_file(word_of("/proc/%d/task/%d/children", keeper, keeper).text, children,
                   sizeof children);
    char *next = children;
    for (pid_t pid; (pid = (pid_t)strtol(next, &next, 10)) > 0;)
        if (!text_lists("gpu-probe,gpu-keeper", proc_describe(pid).name))
            return pid;
    pid_t parent = proc_describe(keeper).parent_pid;
    return text_starts_with(proc_describe(parent).name, "gpulease") ? parent : 0;
}

void origin_of_live(json_t *object, const struct control *control)
{
    if (control->file.uid != geteuid() || !control->pid)
        return;
    bool is_keeper = strcmp(proc_describe(control->pid).name, "gpu-keeper") == 0;
    pid_t pid = is_keeper ? find_job(control->pid) : control->pid;
    struct process process = proc_describe(pid);
    if (!pid || process.state != PROCESS_RUNS || process.uid != geteuid())
        return;
    json_put(object, "command", read_command(pid));
    json_put(object, "folder", read_link(control->pid, "cwd", S_IFDIR));
    json_put(object, "log", read_link(pid, "fd/1", S_IFREG));
}
