/* Reading the history files, in constant memory. */
#pragma once

#include "state/history_line.h"

struct history_reader {
    void (*visit)(const struct history_line *line, void *context);
    void *context;
    int64_t damaged_lines, newer_lines, unreadable_files;
};

/* Visits the good lines of every user's file. Fails with errno if the folder cannot be listed. */
bool history_read_all(struct history_reader *reader, const struct folder *folder);

/* Visits the good lines in about the last `bytes` of the caller's own file. */
void history_read_own_tail(struct history_reader *reader, const struct folder *folder, off_t bytes);
