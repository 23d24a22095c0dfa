#include "state/history_reader.h"

#include <fnmatch.h>

#define BUFFER_SIZE (8 * HISTORY_LINE_SIZE)

static void take_line(struct history_reader *reader, uid_t owner, const char *text, size_t size,
                      json_t **last)
{
    struct history_line line;
    enum line_kind kind =
        size < HISTORY_LINE_SIZE ? history_parse_line(text, size, last, &line) : LINE_DAMAGED;
    reader->damaged_lines += kind == LINE_DAMAGED;
    reader->newer_lines += kind == LINE_NEWER;
    if (kind != LINE_GOOD)
        return;
    /* A line counts for the owner of its file, unless that is root. A lost lease is the exception,
     * since whoever finds it records it. */
    if (owner != 0 && line.outcome != OUTCOME_LOST)
        line.uid = owner;
    reader->visit(&line, reader->context);
}

/* Reads from the first line that begins at `offset` or later, to where the file ended when it was
 * opened. Each round begins at the start of a line, or in the middle of one to skip. */
static void read_lines(struct history_reader *reader, int fd, const struct stat *status,
                       off_t offset)
{
    char buffer[BUFFER_SIZE];
    auto_json json_t *last = NULL;
    bool skips = offset > 0;
    for (offset -= skips; offset >= 0 && offset < status->st_size;) {
        ssize_t size =
            pread(fd, buffer, (size_t)MIN(BUFFER_SIZE, status->st_size - offset), offset);
        reader->unreadable_files += size < 0;
        if (size <= 0)
            return;
        const char *line = buffer, *end = buffer + size;
        for (const char *stop; (stop = memchr(line, '\n', (size_t)(end - line))); line = stop + 1) {
            if (!skips)
                take_line(reader, status->st_uid, line, (size_t)(stop - line), &last);
            skips = false;
        }
        if (line > buffer) {
            offset += line - buffer;
            continue;
        }
        /* The last line, or one too long. That may be a hole of terabytes, which is not read. */
        if (!skips)
            take_line(reader, status->st_uid, buffer, (size_t)size, &last);
        skips = true;
        offset = lseek(fd, offset + size, SEEK_DATA);
    }
}

struct listing {
    struct history_reader *reader;
    int dir;
};

static int read_if_history(const char *name, void *context)
{
    const struct listing *listing = context;
    struct stat status;
    /* Users of two containers can have one number, and then move each other's file aside. */
    if (fnmatch("history-*.jsonl", name, 0) != 0 && fnmatch("history-*.aside-*", name, 0) != 0)
        return 0;
    auto_close int fd = folder_open_file(listing->dir, name, O_RDONLY, S_IFREG, &status);
    if (fd < 0)
        listing->reader->unreadable_files++;
    else
        read_lines(listing->reader, fd, &status, 0);
    return 0;
}

bool history_read_all(struct history_reader *reader, const struct folder *folder)
{
    return directory_list(folder->root, read_if_history, &(struct listing){reader, folder->root}) ==
           0;
}

void history_read_own_tail(struct history_reader *reader, const struct folder *folder, off_t bytes)
{
    struct stat status;
    auto_close int fd =
        folder_open_file(folder->root, history_file_name().text, O_RDONLY, S_IFREG, &status);
    if (fd >= 0 && status.st_uid == geteuid())
        read_lines(reader, fd, &status, MAX(status.st_size - bytes, 0));
}
