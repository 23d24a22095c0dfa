#include "batch/grid.h"

#include "base/text.h"
#include "batch/words.h"
#include "job/say.h"

#include <inttypes.h>
#include <libgen.h>

#define EXAMPLE "`gpulease batch -- CMD {1} {2} ::: a b ::: c d`"

/* Such as {}, {2} or {2/.}. */
struct mark {
    size_t length; /* 0 if there is none */
    long position; /* from 1, or from -1 for the last; 0 for all the values */
    struct word modifier;
};

bool grid_is_separator(const char *word)
{
    return text_lists(":::,:::+,::::,::::+", word);
}

static int count_to_separator(char *const *words)
{
    int count = 0;
    while (words[count] && !grid_is_separator(words[count]))
        count++;
    return count;
}

bool grid_is_in(char *const *operands)
{
    return operands[count_to_separator(operands)];
}

static struct mark mark_at(const char *text)
{
    if (*text != '{')
        return (struct mark){0};
    char *rest = (char *)text + 1;
    long position = *rest && strchr("-123456789", *rest) ? strtol(rest, &rest, 10) : 0;
    size_t length = strcspn(rest, "}");
    struct mark mark = {(size_t)(rest - text) + length + 1, position,
                        word_of("%.*s", (int)length, rest)};
    bool is_known = !length || text_lists(".,/,//,/.,#,%", mark.modifier.text) ||
                    (*rest == '=' && strstr(rest, "=}"));
    return rest[length] && is_known ? mark : (struct mark){0};
}

static int check_mark(const struct grid *grid, const struct mark *mark, const char *text)
{
    if (*mark->modifier.text == '%')
        return complain("a grid has no {%%}, since each task finds its GPU in "
                        "CUDA_VISIBLE_DEVICES; {#} is the task's number");
    if (*mark->modifier.text == '=')
        return complain("a grid runs no Perl in {= =}; pipe `parallel --dry-run` to `gpulease "
                        "batch` instead");
    if (mark->position > grid->axis_count || mark->position < -grid->axis_count)
        return complain("the command has %.*s, but only %d list%s of values; add one after :::",
                        (int)mark->length, text, grid->axis_count, plural(grid->axis_count));
    return 0;
}

static int add_axis(struct grid *grid, const char *separator, char **values)
{
    struct axis axis = {values, count_to_separator(values), strchr(separator, '+')};
    if (text_starts_with(separator, "::::"))
        return complain("a grid reads no file after %s; write `::: $(cat FILE)`, or pipe `parallel "
                        "--dry-run` to `gpulease batch`",
                        separator);
    if (grid->axis_count == MAX_AXES)
        return complain("past the limit of %d lists of values", MAX_AXES);
    if (!axis.count)
        return complain("values must follow each :::, as in " EXAMPLE);
    if (axis.is_linked &&
        (!grid->axis_count || grid->axes[grid->axis_count - 1].count != axis.count))
        return complain(":::+ pairs its values with those before it, so give as many of each");
    grid->axes[grid->axis_count++] = axis;
    grid->size = MIN(grid->size * (axis.is_linked ? 1 : axis.count), INT32_MAX);
    return 0;
}

int grid_parse(struct grid *grid, char **operands)
{
    *grid = (struct grid){operands, count_to_separator(operands), .size = 1};
    if (!grid->word_count)
        return complain("a command must come before :::, as in " EXAMPLE);
    for (char **next = operands + grid->word_count; *next; next += 1 + count_to_separator(next + 1))
        if (add_axis(grid, *next, next + 1))
            return EXIT_TROUBLE;
    for (int i = 0; i < grid->word_count; i++) {
        for (const char *at = operands[i]; *at; at++) {
            struct mark mark = mark_at(at);
            grid->has_mark |= mark.length > 0;
            if (mark.length && check_mark(grid, &mark, at))
                return EXIT_TROUBLE;
        }
    }
    return 0;
}

static void put_folder(FILE *to, const char *path)
{
    auto_free char *copy = strdup(path);
    fputs(copy ? dirname(copy) : "", to);
}

static void put_value(FILE *to, const char *value, const char *modifier)
{
    if (strcmp(modifier, "//") == 0) {
        put_folder(to, value);
        return;
    }
    const char *slash = strrchr(value, '/'), *name = slash ? slash + 1 : value;
    const char *start = *modifier == '/' ? name : value;
    const char *dot = strchr(modifier, '.') ? strrchr(name, '.') : NULL;
    fwrite(start, 1, dot ? (size_t)(dot - start) : strlen(start), to);
}

struct combination {
    int64_t number;
    int count;
    const char *values[MAX_AXES];
};

static void put_mark(FILE *to, const struct mark *mark, const struct combination *combination,
                     char between)
{
    long chosen = mark->position + (mark->position < 0 ? combination->count : -1);
    if (*mark->modifier.text == '#') {
        fprintf(to, "%" PRId64, combination->number);
    } else if (mark->position) {
        put_value(to, combination->values[chosen], mark->modifier.text);
    } else {
        for (int i = 0; i < combination->count; i++) {
            if (i)
                fputc(between, to);
            put_value(to, combination->values[i], mark->modifier.text);
        }
    }
}

/* Ends each argument with a zero byte. A mark on its own gives an argument for each value. */
static void put_word(FILE *to, const char *word, const struct combination *combination)
{
    for (const char *at = word; *at;) {
        struct mark mark = mark_at(at);
        if (mark.length)
            put_mark(to, &mark, combination, mark.length == strlen(word) ? '\0' : ' ');
        else
            fputc(*at, to);
        at += MAX(mark.length, 1);
    }
    fputc('\0', to);
}

static char *quote_all(const char *arguments, size_t size)
{
    char *text = NULL;
    size_t length;
    FILE *file = open_memstream(&text, &length);
    if (!file)
        return NULL;
    for (const char *at = arguments; at < arguments + size; at += strlen(at) + 1) {
        if (at > arguments)
            fputc(' ', file);
        words_quote(file, at);
    }
    return fclose(file) == 0 ? text : NULL;
}

char *grid_command(const struct grid *grid, int64_t index)
{
    struct combination combination = {index + 1, grid->axis_count};
    for (int i = grid->axis_count; i--;) {
        const struct axis *axis = &grid->axes[i];
        combination.values[i] = axis->values[index % axis->count];
        index /= axis->is_linked ? 1 : axis->count;
    }
    auto_free char *arguments = NULL;
    size_t size;
    FILE *file = open_memstream(&arguments, &size);
    if (!file)
        return NULL;
    for (int i = 0; i < grid->word_count; i++)
        put_word(file, grid->words[i], &combination);
    if (!grid->has_mark)
        put_word(file, "{}", &combination);
    return fclose(file) == 0 ? quote_all(arguments, size) : NULL;
}
