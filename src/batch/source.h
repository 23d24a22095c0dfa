/* Where the commands come from: a file, a stream or a grid.
 * Calls that return int give 0, or an exit status having said why. */
#pragma once

#include "batch/grid.h"
#include "batch/script.h"

#define MAX_TASKS 10000000

struct source {
    char name[NAME_MAX + 1]; /* for messages, and of the default log folder */
    bool is_grid, is_stdin;
    bool is_stream; /* it can be read only once, and `fd` may keep a reader waiting */
    int fd;
    int number; /* of the last command, from 1 */
    bool has_ended;
    bool is_required;    /* a list with no task is an error */
    bool has_line;       /* the reader's, which the script has yet to take */
    bool has_background; /* a task ends with &, as far as any pass has read */

    struct grid grid;
    char *grid_command;
    struct list_reader reader;
    struct script script;
    struct shell shell;
    const char *next, *end;
    char buffer[16384];
};

enum source_result {
    SOURCE_COMMAND,
    SOURCE_PENDING, /* poll `fd` */
    SOURCE_BUSY,    /* no shell can be started to check a line; try again later */
    SOURCE_END,
    SOURCE_FAILED /* it has said why */
};

/* A file is copied, so that editing it disturbs no batch. With `whole`, a stream is too. */
int source_open(struct source *source, char **operands, bool whole);

/* Never waits for input. Fills in all but the key. The script lasts until the next call. */
enum source_result source_next(struct source *source, struct task *task);

/* Not for a stream. */
void source_rewind(struct source *source);
int source_copy(struct source *source, int to);
