#include "os/title.h"

#include "base/arguments.h"
#include "base/text.h"

#include <sys/prctl.h>

static char *title_area;
static size_t title_size;

char **title_save_arguments(char **argv)
{
    char **copy = arguments_expand(argv, (const char *[]){NULL});
    if (!copy)
        return argv;
    title_area = argv[0];
    for (; *argv == title_area + title_size && *argv; argv++)
        title_size += strlen(*argv) + 1;
    return copy;
}

void title_set(const char *title)
{
    prctl(PR_SET_NAME, title);
    if (title_size) {
        memset(title_area, 0, title_size);
        text_copy(title_area, title_size, title);
    }
}
