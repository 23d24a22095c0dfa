#include "job/say.h"

#include "base/text.h"

#include <stdarg.h>

static bool is_quiet;

void say_be_quiet(bool quiet)
{
    is_quiet = quiet;
}

static void print(const char *format, va_list arguments)
{
    char raw[1024], clean[1024];
    vsnprintf(raw, sizeof raw, format, arguments);
    text_clean(clean, sizeof clean, raw);
    dprintf(STDERR_FILENO, "gpulease: %s\n", clean);
}

void say(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    if (!is_quiet)
        print(format, arguments);
    va_end(arguments);
}

int complain(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    print(format, arguments);
    va_end(arguments);
    return EXIT_TROUBLE;
}

int complain_of(const struct gpulease_error *error)
{
    complain("%s", error->message);
    return error->code == GPULEASE_TIMEOUT ? EXIT_NO_GPU : EXIT_TROUBLE;
}
