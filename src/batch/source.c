#include "batch/source.h"

#include "base/text.h"
#include "batch/task_table.h"
#include "job/say.h"
#include "os/file.h"
#include "os/loop.h"

#include <stddef.h>

static int complain_of_reading(const struct source *source)
{
    return complain("cannot read %s: %m", source->name);
}

static int complain_of_no_list(void)
{
    return complain("there is no list to resume; name the file or grid of the earlier batch, as in "
                    "`gpulease batch --resume tasks.txt`, or pipe its list in again");
}

static int copy(struct source *source, int to)
{
    ssize_t size;
    for (off_t at = 0; (size = read(source->fd, source->buffer, sizeof source->buffer)) > 0;
         at += size) {
        if (!write_at(to, source->buffer, (size_t)size, at))
            return complain("cannot make a copy of %s: %m", source->name);
        if (at > 4 * GIB)
            return complain("%s is past the limit of 4 GiB", source->name);
    }
    return size < 0 ? complain_of_reading(source) : 0;
}

static int take_snapshot(struct source *source)
{
    auto_file FILE *file = tmpfile();
    if (!file)
        return complain("cannot make a copy of %s in /tmp: %m", source->name);
    int status = copy(source, fileno(file));
    close(source->fd);
    source->fd = fcntl(fileno(file), F_DUPFD_CLOEXEC, 0);
    return status;
}

/* Each command has a log folder of its own, which stays when values are added. */
static int open_grid(struct source *source, char **operands)
{
    int status = grid_parse(&source->grid, operands);
    uint64_t hash = 0;
    for (int i = 0; i < source->grid.word_count; i++)
        hash = 31 * hash + task_table_hash(operands[i]);
    snprintf(source->name, sizeof source->name, "grid-%08x", (uint32_t)(hash >> 32 ^ hash));
    if (source->grid.size > MAX_TASKS)
        return complain("the grid is past the limit of %d tasks", MAX_TASKS);
    return status;
}

int source_open(struct source *source, char **operands, bool whole)
{
    source->fd = -1;
    source->is_grid = grid_is_in(operands);
    if (source->is_grid)
        return open_grid(source, operands);
    const char *path = operands[0];
    if (path && operands[1])
        return complain("batch takes one list, or a command and then ::: and its values; see "
                        "`gpulease batch --help`");
    struct stat status;
    source->is_stdin = !path || strcmp(path, "-") == 0;
    source->fd = source->is_stdin ? fcntl(STDIN_FILENO, F_DUPFD_CLOEXEC, 0)
                                  : open(path, O_RDONLY | O_CLOEXEC);
    if (source->fd < 0 || fstat(source->fd, &status) < 0)
        return complain("cannot open the list %s: %m", source->is_stdin ? "stdin" : path);
    text_copy(source->name, sizeof source->name, source->is_stdin ? "stdin" : basename(path));
    if (S_ISDIR(status.st_mode))
        return complain("%s is a folder, not a list of commands", path ? path : "stdin");
    if (isatty(source->fd) && source->is_required)
        return complain_of_no_list();
    if (isatty(source->fd))
        say("reading commands from the terminal, one a line; Ctrl-D ends the list");
    source->is_stream = !whole && !S_ISREG(status.st_mode);
    return source->is_stream ? 0 : take_snapshot(source);
}

static enum source_result next_of_grid(struct source *source, struct task *task)
{
    if (source->number == source->grid.size)
        return SOURCE_END;
    free(source->grid_command);
    source->grid_command = grid_command(&source->grid, source->number);
    *task = (struct task){.script = source->grid_command};
    if (task->script && strlen(task->script) <= MAX_COMMAND_BYTES)
        return SOURCE_COMMAND;
    complain("task %d is past the limit of %d bytes", source->number + 1, MAX_COMMAND_BYTES);
    return SOURCE_FAILED;
}

static enum source_result refuse(const struct source *source, const struct gpulease_error *error)
{
    complain("%s: %s", source->name, error->message);
    return SOURCE_FAILED;
}

/* SOURCE_COMMAND stands for a line. */
static enum source_result next_line(struct source *source)
{
    struct gpulease_error error;
    for (;;) {
        enum list_result result =
            source->has_ended ? list_finish(&source->reader, &error)
                              : list_read(&source->reader, &source->next, source->end, &error);
        if (result != LIST_NO_LINE)
            return result == LIST_LINE ? SOURCE_COMMAND : refuse(source, &error);
        if (source->has_ended)
            return SOURCE_END;
        if (source->is_stream && loop_wait(NULL, readable(source->fd), 0) != WAIT_READY)
            return SOURCE_PENDING;
        ssize_t size = read(source->fd, source->buffer, sizeof source->buffer);
        if (size < 0) {
            complain_of_reading(source);
            return SOURCE_FAILED;
        }
        source->next = source->buffer;
        source->end = source->buffer + size;
        source->has_ended = size == 0;
    }
}

static enum source_result next_of_list(struct source *source, struct task *task)
{
    struct script *script = &source->script;
    struct gpulease_error error;
    enum script_result result = SCRIPT_NO_TASK;
    while (result == SCRIPT_NO_TASK) {
        enum source_result line = source->has_line ? SOURCE_COMMAND : next_line(source);
        if (line == SOURCE_PENDING || line == SOURCE_FAILED)
            return line;
        result = line == SOURCE_END
                     ? script_finish(script, &source->shell, task, &error)
                     : script_add_line(script, &source->shell, source->reader.text, task, &error);
        source->has_line = line != SOURCE_END && result == SCRIPT_BUSY;
        if (line == SOURCE_END && result == SCRIPT_NO_TASK)
            return SOURCE_END;
    }
    if (result == SCRIPT_BUSY && source->is_stream)
        return SOURCE_BUSY;
    return result == SCRIPT_TASK ? SOURCE_COMMAND : refuse(source, &error);
}

enum source_result source_next(struct source *source, struct task *task)
{
    enum source_result result =
        source->is_grid ? next_of_grid(source, task) : next_of_list(source, task);
    if (result == SOURCE_END && !source->number && source->is_required) {
        complain_of_no_list();
        return SOURCE_FAILED;
    }
    if (result != SOURCE_COMMAND)
        return result;
    source->has_background |= task->is_background;
    if ((task->number = ++source->number) <= MAX_TASKS)
        return result;
    complain("%s is past the limit of %d tasks", source->name, MAX_TASKS);
    return SOURCE_FAILED;
}

void source_rewind(struct source *source)
{
    lseek(source->fd, 0, SEEK_SET);
    memset(&source->reader, 0, offsetof(struct list_reader, text));
    memset(&source->script, 0, offsetof(struct script, text));
    source->next = source->end = NULL;
    source->number = source->shell.asked = 0;
    source->has_ended = false;
}

int source_copy(struct source *source, int to)
{
    source_rewind(source);
    return copy(source, to);
}
