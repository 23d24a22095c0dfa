#include "batch/results.h"

#include "base/json.h"
#include "job/say.h"
#include "os/file.h"
#include "os/proc.h"

#include <inttypes.h>
#include <sys/uio.h>
#include <sys/wait.h>

static const struct {
    const char *name;
    enum task_state state;
} endings[] = {
    [ENDING_INTERRUPTED] = {"interrupted", TASK_UNFINISHED},
    [ENDING_RETRIED] = {"retried", TASK_UNFINISHED},
    [ENDING_KILLED] = {"killed", TASK_KILLED},
    [ENDING_CANCELLED] = {"cancelled", TASK_KILLED},
    [ENDING_TIMED_OUT] = {"timed_out", TASK_FAILED},
    [ENDING_FAILED] = {"failed", TASK_FAILED},
    [ENDING_OK] = {"ok", TASK_SUCCEEDED},
};

enum task_state ending_state(enum ending ending)
{
    return endings[ending].state;
}

static json_t *describe(const struct result *result)
{
    json_t *gpus = json_array(), *command = json_string(task_command(&result->task));
    for (const char *uuid = result->uuids; *uuid; uuid += *uuid == ',') {
        size_t length = strcspn(uuid, ",");
        json_array_append_new(gpus, json_stringn(uuid, length));
        uuid += length;
    }
    int status = result->status;
    json_t *line = json_object();
    json_put(line, "v", json_integer(RESULTS_FORMAT));
    json_put(line, "task", json_integer(result->task.number));
    json_put(line, "command", command ? command : json_text(task_command(&result->task)));
    json_put(line, "outcome", json_string(endings[result->ending].name));
    json_put(line, "exit", json_known(WIFEXITED(status) ? WEXITSTATUS(status) : UNKNOWN));
    json_put(line, "signal", json_known(WIFSIGNALED(status) ? WTERMSIG(status) : UNKNOWN));
    json_put(line, "attempt", json_integer(result->attempt));
    json_put(line, "log", json_string(result->log.text));
    json_put(line, "host", json_text(host_name()));
    json_put(line, "lease", json_id(result->lease));
    json_put(line, "gpus", gpus);
    json_put(line, "started_ms", json_integer(epoch_ms(result->started_ns)));
    json_put(line, "ended_ms", json_integer(epoch_ms(now_ns())));
    json_put(line, "key", json_string(word_of("%016" PRIx64, result->task.key).text));
    return line;
}

bool results_append(const struct logs *logs, const struct result *result)
{
    auto_json json_t *line = describe(result);
    auto_free char *text = json_dumps(line, JSON_COMPACT);
    if (!text)
        return false;
    size_t length = strlen(text);
    errno = ENOSPC; /* what a short write means */
    return writev(logs->results, (struct iovec[]){{text, length}, {"\n", 1}}, 2) > (ssize_t)length;
}

static bool parse(json_t *line, struct result *result)
{
    const char *key, *outcome, *log;
    json_t *code, *signal;
    if (json_unpack(line, "{ss si ss ss so so ss}", "key", &key, "task", &result->task.number,
                    "command", &result->task.script, "outcome", &outcome, "exit", &code, "signal",
                    &signal, "log", &log) < 0)
        return false;
    result->task.key = strtoull(key, NULL, 16);
    result->status =
        W_EXITCODE((uint8_t)json_integer_value(code), json_integer_value(signal) & 127);
    result->log = word_of("%s", log);
    for (int i = 0; i < LENGTH(endings); i++) {
        result->ending = (enum ending)i;
        if (strcmp(outcome, endings[i].name) == 0)
            return result->task.key;
    }
    return false;
}

struct pass {
    const struct logs *logs;
    struct results_cursor *cursor;
    results_visitor *visit;
    void *context;
};

static struct results_file *find_file(struct results_cursor *cursor, const char *name)
{
    for (int i = 0; i < cursor->count; i++)
        if (strcmp(cursor->files[i].name.text, name) == 0)
            return &cursor->files[i];
    if (!grow(&cursor->files, cursor->count, sizeof *cursor->files))
        return NULL;
    cursor->files[cursor->count] = (struct results_file){word_of("%s", name), 0};
    return &cursor->files[cursor->count++];
}

static int read_file(const char *name, void *context)
{
    const struct pass *pass = context;
    if (!logs_is_results(name))
        return 0;
    struct results_file *known = find_file(pass->cursor, name);
    auto_file FILE *file = fdopen(openat(pass->logs->run, name, O_RDONLY | O_CLOEXEC), "r");
    if (!known || !file || fseeko(file, known->offset, SEEK_SET) < 0)
        return -1;
    auto_free char *text = NULL;
    size_t room = 0;
    /* A line with no end may be half written, and is left for the next time. */
    for (ssize_t size; (size = getline(&text, &room, file)) > 0 && text[size - 1] == '\n';) {
        struct result result = {0};
        auto_json json_t *line = json_loadb(text, (size_t)size, 0, NULL);
        if (json_integer_value(json_object_get(line, "v")) > RESULTS_FORMAT)
            return complain("%s/%s comes from a newer gpulease; resume with that one",
                            pass->logs->path, name);
        if (parse(line, &result))
            pass->visit(&result, pass->context);
        known->offset += size;
    }
    return ferror(file) ? -1 : 0;
}

int results_read(const struct logs *logs, struct results_cursor *cursor, results_visitor *visit,
                 void *context)
{
    int status = directory_list(logs->run, read_file, &(struct pass){logs, cursor, visit, context});
    return status < 0 ? complain("cannot read the results in %s: %m", logs->path) : status;
}
