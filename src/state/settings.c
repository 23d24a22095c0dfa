#include "state/settings.h"

#include "base/units.h"

#include <ctype.h>
#include <grp.h>
#include <ini.h>
#include <stddef.h>
#include <strings.h>

#define DEFAULT_PATH "/etc/gpulease.conf"
#define MOST_LINES 10000

/* Display servers that also make compute contexts. */
#define DISPLAY_PROGRAMS "X,Xorg,Xwayland,gnome-shell,gnome-remote-de,kwin_wayland,kwin_x11"

enum kind {
    DURATION,
    POSITIVE_DURATION,
    SIZE,
    COUNT,
    POSITIVE_COUNT,
    PROGRAMS,
    GPUS,
    GROUP,
    PREEMPTION
};

static const struct key {
    const char *name;
    enum kind kind;
    size_t offset;
} keys[] = {
    {"keep", DURATION, offsetof(struct settings, policy.keep_ns)},
    {"cooldown", DURATION, offsetof(struct settings, cooldown_ns)},
    {"unexplained_memory", SIZE, offsetof(struct settings, unexplained_bytes)},
    {"ignore_programs", PROGRAMS, offsetof(struct settings, ignore_programs)},
    {"exclude_gpus", GPUS, offsetof(struct settings, exclude_gpus)},
    {"leave_free", COUNT, offsetof(struct settings, policy.leave_free)},
    {"max_gpus_per_user", POSITIVE_COUNT, offsetof(struct settings, policy.most_per_user)},
    {"max_time", POSITIVE_DURATION, offsetof(struct settings, max_time_ns)},
    {"driver_timeout", POSITIVE_DURATION, offsetof(struct settings, driver_timeout_ns)},
    {"admin_group", GROUP, offsetof(struct settings, admin_gid)},
    {"idle", POSITIVE_DURATION, offsetof(struct settings, idle_ns)},
    {"preempt", PREEMPTION, offsetof(struct settings, policy.preempts_fairly)},
    {"min_run", DURATION, offsetof(struct settings, policy.min_run_ns)},
};

struct parser {
    FILE *file;
    int line;
    unsigned seen; /* a bit for each key */
    struct settings settings;
    struct gpulease_error error;
};

const char *settings_path(void)
{
    const char *path = getenv("GPULEASE_CONFIG");
    return path && *path ? path : DEFAULT_PATH;
}

static int append(char *list, const char *what, const char *item, struct gpulease_error *error)
{
    size_t size = sizeof((struct settings *)0)->exclude_gpus;
    if (strlen(list) + strlen(item) + 2 > size)
        return fail(error, GPULEASE_INVALID, "%s: the limit is %zu bytes in all", what, size - 1);
    text_append(list, size, "%s%s", *list ? "," : "", item);
    return 0;
}

static int set_programs(char *list, const char *what, char *value, struct gpulease_error *error)
{
    int result = 0;
    for (char *name; result == 0 && (name = strsep(&value, ", \t"));)
        if (*name)
            result = append(list, what, word_of("%.15s", basename(name)).text, error);
    return result;
}

static int set_gpus(char *list, const char *what, const char *value, struct gpulease_error *error)
{
    gpuset none;
    int result = machine_select(&(struct machine){0}, what, value, true, &none, error);
    return result < 0 ? result : append(list, what, value, error);
}

static int set_group(gid_t *gid, const char *what, const char *value, struct gpulease_error *error)
{
    char buffer[65536];
    struct group group, *found = NULL;
    int number;
    if (parse_integer(what, value, 0, INT32_MAX, &number, NULL) == 0)
        *gid = (gid_t)number;
    else if (getgrnam_r(value, &group, buffer, sizeof buffer, &found) == 0 && found)
        *gid = group.gr_gid;
    else
        return fail(error, GPULEASE_INVALID, "%s: there is no group '%.64s'; give its number", what,
                    value);
    return 0;
}

static int set(const struct key *key, void *field, char *value, struct gpulease_error *error)
{
    switch (key->kind) {
    case DURATION:
    case POSITIVE_DURATION: {
        int result = parse_duration(key->name, value, 0, field, error);
        if (result == 0 && key->kind == POSITIVE_DURATION && !*(int64_t *)field)
            return fail(error, GPULEASE_INVALID, "%s: 0 is too short; leave it out", key->name);
        return result;
    }
    case SIZE:
        return parse_size(key->name, value, field, error);
    case COUNT:
    case POSITIVE_COUNT:
        return parse_integer(key->name, value, key->kind == POSITIVE_COUNT, MAX_GPUS, field, error);
    case PROGRAMS:
        return set_programs(field, key->name, value, error);
    case GPUS:
        return set_gpus(field, key->name, value, error);
    case PREEMPTION:
        *(bool *)field = strcasecmp(value, "fair") == 0;
        return *(bool *)field || strcasecmp(value, "off") == 0
                   ? 0
                   : fail(error, GPULEASE_INVALID, "%s: write fair or off, not '%.64s'", key->name,
                          value);
    default:
        return set_group(field, key->name, value, error);
    }
}

static int set_key(struct parser *parser, const char *name, const char *value)
{
    struct word spelled = word_of("%s", name);
    for (char *c = spelled.text; *c; c++)
        *c = (char)(*c == '-' || *c == ' ' ? '_' : tolower((unsigned char)*c));
    char bare[INI_MAX_LINE], known[256] = "";
    size_t length = strlen(value);
    bool quoted = length >= 2 && strchr("\"'", *value) && value[length - 1] == *value;
    text_copy(bare, MIN(length - 2 * (size_t)quoted + 1, sizeof bare), value + quoted);

    for (int i = 0; i < LENGTH(keys); i++) {
        const struct key *key = &keys[i];
        text_append(known, sizeof known, "%s%s", i ? ", " : "", key->name);
        if (strcmp(key->name, spelled.text) != 0)
            continue;
        if (parser->seen >> i & 1 && key->kind != PROGRAMS && key->kind != GPUS)
            return fail(&parser->error, GPULEASE_INVALID, "%s is set twice; keep one", key->name);
        parser->seen |= 1U << i;
        /* A blank value leaves the default. */
        return *bare ? set(key, (char *)&parser->settings + key->offset, bare, &parser->error) : 0;
    }
    return fail(&parser->error, GPULEASE_INVALID, "unknown key '%.64s'; the keys are %s", name,
                known);
}

static int handle(void *context, const char *section, const char *name, const char *value)
{
    (void)section;
    return set_key(context, name, value) == 0;
}

/* Reads a line that ends in LF, CR LF or CR. Returns its length: `size` if it is too long, and -1
 * at the end of the file. */
static int get_line(FILE *file, char *line, int size)
{
    int length = 0, c;
    while ((c = getc(file)) != EOF && c != '\n' && c != '\r' && length < size - 1)
        line[length++] = (char)c;
    line[length] = '\0';
    if (c == EOF)
        return length ? length : -1;
    if (c != '\r')
        return c == '\n' ? length : size;
    if ((c = getc(file)) != '\n' && c != EOF)
        ungetc(c, file);
    return length;
}

/* Hands inih a line without its indent, which it would take for a continuation, or its comment. */
static char *read_line(char *line, int size, void *context)
{
    struct parser *parser = context;
    char raw[4096];
    int length = parser->error.code ? -1 : get_line(parser->file, raw, sizeof raw);
    if (length < 0)
        return NULL;
    parser->line++;
    if (memchr(raw, '\0', MIN((size_t)length, sizeof raw - 1)) ||
        text_starts_with(raw, "\xff\xfe") || text_starts_with(raw, "\xfe\xff"))
        error_set(&parser->error, GPULEASE_INVALID, "this is UTF-16; save the file as UTF-8");
    raw[strcspn(raw, "#;")] = '\0';
    const char *text = text_trim(raw);
    if (!parser->error.code &&
        (length == LENGTH(raw) || (int)strlen(text) >= size - 1 || parser->line > MOST_LINES))
        error_set(&parser->error, GPULEASE_INVALID,
                  "past the limit of %d lines of %d bytes; a list may repeat its key", MOST_LINES,
                  size - 2);
    text_copy(line, (size_t)size, text);
    return parser->error.code ? NULL : line;
}

int settings_load(struct settings *settings, struct gpulease_error *error)
{
    struct parser parser = {
        .settings =
            {
                .policy = {.keep_ns = 10 * MINUTE,
                           .most_per_user = NO_LIMIT,
                           .min_run_ns = 10 * MINUTE},
                .cooldown_ns = 30 * SECOND,
                .max_time_ns = NEVER,
                .idle_ns = NEVER,
                .driver_timeout_ns = 15 * SECOND,
                .unexplained_bytes = UNKNOWN,
                .ignore_programs = DISPLAY_PROGRAMS,
                .admin_gid = (gid_t)-1,
            },
    };
    const char *path = settings_path();
    auto_file FILE *file = parser.file = fopen(path, "re");
    int bad_line = file ? ini_parse_stream(read_line, &parser, handle, &parser) : 0;
    if (file ? ferror(file) : errno != ENOENT)
        return fail(error, GPULEASE_INVALID, "cannot read the settings in %s: %m", path);
    if (bad_line && (!parser.error.code || bad_line < parser.line))
        return fail(error, GPULEASE_INVALID, "%s:%d: write key = value", path, bad_line);
    if (parser.error.code)
        return fail(error, GPULEASE_INVALID, "%s:%d: %s", path, parser.line, parser.error.message);
    *settings = parser.settings;
    settings->sets_unexplained = settings->unexplained_bytes != UNKNOWN;
    if (!settings->sets_unexplained)
        settings->unexplained_bytes = 256 * MIB;
    return 0;
}

gpuset settings_excluded(const struct settings *settings, const struct machine *machine)
{
    gpuset excluded = 0;
    if (settings->exclude_gpus[0])
        machine_select(machine, "exclude_gpus", settings->exclude_gpus, true, &excluded, NULL);
    return excluded;
}
