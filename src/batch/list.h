/* Turns the bytes of a task list into lines, however the bytes are cut up. No I/O.
 *
 * A line ends with LF, CRLF or CR. Byte order marks are dropped. UTF-16 with such a mark becomes
 * UTF-8; any other encoding passes through. */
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
    size_t length;
    char text[MAX_COMMAND_BYTES + 1];
};

enum list_result {
    LIST_NO_LINE, /* more bytes are needed */
    LIST_LINE,    /* it is in `text` until the next call */
    LIST_BROKEN   /* the error names the line */
};

/* Advances *bytes to the end of the next line, or else to `end`. */
enum list_result list_read(struct list_reader *reader, const char **bytes, const char *end,
                           struct gpulease_error *error);

/* For when there are no more bytes: gives a last line that has no line end. */
enum list_result list_finish(struct list_reader *reader, struct gpulease_error *error);
