/* Turns the bytes of a task list into shell commands, however the bytes are cut up. No I/O.
 *
 * A line ends with LF, CRLF or CR, and a backslash at its end continues it. Blank lines, comments,
 * surrounding white space and byte order marks are dropped. UTF-16 with such a mark becomes UTF-8;
 * any other encoding passes through. */
#pragma once

#include "base/base.h"

/* Linux takes no argument of more than 128 KiB, and a command is one to the shell. */
#define MAX_COMMAND_BYTES 100000

/* Starts as all zeros. */
struct list_reader {
    enum {
        LIST_UNDECIDED,
        LIST_BYTES,
        LIST_UTF16_LITTLE,
        LIST_UTF16_BIG
    } encoding;
    bool has_half, is_after_cr;
    unsigned char half; /* the first byte of a UTF-16 unit */
    uint32_t surrogate; /* the first unit of a pair, or 0 */
    int64_t lines;      /* how many have ended */
    size_t start;       /* of the current line, after those that it continues */
    size_t length;
    char text[MAX_COMMAND_BYTES + 1];
};

/* Advances *bytes to the end of the next command, or else to `end`. Returns 1 and a command that
 * lasts until the next call, 0 if more bytes are needed, or an error that names the line. */
int list_read(struct list_reader *reader, const char **bytes, const char *end, char **command,
              struct gpulease_error *error);

/* Call once when there are no more bytes. As list_read, for a last line that has no line end. */
int list_finish(struct list_reader *reader, char **command, struct gpulease_error *error);
