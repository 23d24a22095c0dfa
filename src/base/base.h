/* What every file needs: errors, scope-exit cleanup and growing arrays. */
#pragma once

#include <errno.h>
#include <gpulease.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <sys/types.h>
#include <time.h>
#include <unistd.h>

#define LENGTH(array) ((int)(sizeof(array) / sizeof(*(array))))
#define COMPARE(a, b) (((a) > (b)) - ((a) < (b)))
#define PRINTF_LIKE(at) __attribute__((format(printf, at, (at) + 1)))

#define MIB (INT64_C(1) << 20)
#define GIB (INT64_C(1) << 30)
#define UNKNOWN (-1)

/* An error code that never reaches users: the event loop cut a wait short. The call may be
 * repeated. */
#define ERROR_INTERRUPTED (-100)

/* Fills *error, if there is one. errno is kept, and %m reads it. */
PRINTF_LIKE(3) void error_set(struct gpulease_error *error, int code, const char *format, ...);

#define fail(error, code, ...) (error_set(error, code, __VA_ARGS__), (code))
#define fail_memory(error) fail(error, GPULEASE_SYSTEM, "out of memory")

/* Closes *fd unless it is negative, and leaves -1 there. errno is kept. */
void close_fd(int *fd);

static inline void free_pointer(void *pointer)
{
    free(*(void **)pointer);
}

static inline void close_file(FILE **file)
{
    if (*file)
        fclose(*file);
}

#define auto_free __attribute__((cleanup(free_pointer)))
#define auto_close __attribute__((cleanup(close_fd)))
#define auto_file __attribute__((cleanup(close_file)))

/* Makes room for one more item in an array that has only ever grown this way. */
bool grow(void *array_pointer, int count, size_t item_size);

/* Moves a descriptor out of an auto_close variable. */
static inline int take_fd(int *fd)
{
    int taken = *fd;
    *fd = -1;
    return taken;
}
