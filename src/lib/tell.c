#include "lib/tell.h"

#include <poll.h>
#include <stdarg.h>

void tell_program(const char *format, ...)
{
    char message[320], line[sizeof message + 16];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    snprintf(line, sizeof line, "gpulease: %s\n", message);
    if (poll(&(struct pollfd){STDERR_FILENO, POLLOUT}, 1, 0) == 1)
        (void)!write(STDERR_FILENO, line, strlen(line));
}
