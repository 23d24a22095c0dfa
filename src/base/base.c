#include "base/base.h"

#include "base/text.h"

#include <limits.h>
#include <stdarg.h>

void error_set(struct gpulease_error *error, int code, const char *format, ...)
{
    if (!error)
        return;
    int saved = errno;
    char message[sizeof error->message];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    text_clean(error->message, sizeof error->message, message);
    error->code = code;
    errno = saved;
}

void close_fd(int *fd)
{
    int saved = errno;
    if (*fd >= 0)
        close(*fd);
    *fd = -1;
    errno = saved;
}

bool grow(void *array_pointer, int count, size_t item_size)
{
    void **array = array_pointer;
    /* The room is 4 items, doubled each time that it is full. */
    if (count && (count < 4 || (count & (count - 1))))
        return true;
    void *larger = reallocarray(*array, count ? 2 * (size_t)count : 4, item_size);
    *array = larger ? larger : *array;
    return larger;
}
