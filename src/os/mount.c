#include "os/mount.h"

#include "base/text.h"

#include <sys/sysmacros.h>

/* The kernel writes a space as \040. "/" becomes "", so that paths can be joined. */
static char *decode_path(char *path)
{
    char *to = path;
    for (const char *from = path; *from; to++) {
        bool is_escape = *from == '\\' && strspn(from + 1, "01234567") >= 3;
        *to = (char)(is_escape ? strtol(word_of("%.3s", from + 1).text, NULL, 8) : *from);
        from += is_escape ? 4 : 1;
    }
    *to = '\0';
    return strcmp(path, "/") == 0 ? path + 1 : path;
}

/* A line is "ID PARENT MAJOR:MINOR ROOT POINT OPTIONS... - TYPE SOURCE OPTIONS". */
bool mount_locate(const char *table, const char *path, struct mount_place *place)
{
    auto_file FILE *file = fopen(table, "re");
    auto_free char *line = NULL;
    size_t size, longest = 0;
    bool found = false;
    while (file && getline(&line, &size, file) > 0) {
        char *fields[5], *rest = line, *minor;
        for (int i = 0; i < LENGTH(fields); i++)
            fields[i] = strsep(&rest, " ");
        const char *type = rest ? strstr(rest, " - ") : NULL;
        if (!type)
            continue;
        const char *point = decode_path(fields[4]);
        size_t length = strlen(point);
        /* Of two mounts on one point, the later hides the earlier. */
        if (length < longest || strncmp(path, point, length) != 0 ||
            (path[length] && path[length] != '/'))
            continue;
        unsigned long major = strtoul(fields[2], &minor, 10);
        place->device = makedev(major, strtoul(minor + (*minor == ':'), NULL, 10));
        snprintf(place->type, sizeof place->type, "%.*s", (int)strcspn(type + 3, " "), type + 3);
        snprintf(place->inner, sizeof place->inner, "%s%s", decode_path(fields[3]), path + length);
        longest = length;
        found = true;
    }
    return found;
}
