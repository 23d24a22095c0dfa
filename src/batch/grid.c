#include "batch/grid.h"

#include "base/arguments.h"
#include "base/text.h"
#include "batch/words.h"
#include "job/say.h"

#define EXAMPLE "`gpulease batch -- CMD {1} {2} ::: a b ::: c d`"

static int count_to_separator(char *const *words)
{
    int count = 0;
    while (words[count] && strcmp(words[count], GRID_SEPARATOR) != 0)
        count++;
    return count;
}

bool grid_is_in(char *const *operands)
{
    return operands[count_to_separator(operands)];
}

static struct word mark_of(int axis)
{
    return word_of("{%d}", axis + 1);
}

static bool mentions(const struct grid *grid, const char *mark)
{
    for (int i = 0; i < grid->word_count; i++)
        if (strstr(grid->words[i], mark))
            return true;
    return false;
}

int grid_parse(struct grid *grid, char **operands)
{
    *grid = (struct grid){operands, count_to_separator(operands), .size = 1};
    if (!grid->word_count)
        return complain("a command must come before :::, as in " EXAMPLE);
    for (char **next = operands + grid->word_count; *next++;) {
        if (grid->axis_count == MAX_AXES)
            return complain("past the limit of %d lists of values", MAX_AXES);
        int count = count_to_separator(next);
        if (!count)
            return complain("values must follow each :::, as in " EXAMPLE);
        grid->axes[grid->axis_count++] = (struct axis){next, count};
        grid->size = MIN(grid->size * count, INT32_MAX);
        next += count;
    }
    for (int axis = grid->axis_count; axis < MAX_AXES; axis++)
        if (mentions(grid, mark_of(axis).text))
            return complain("the command has %s, but only %d list%s of values; add one after :::",
                            mark_of(axis).text, grid->axis_count, plural(grid->axis_count));
    return 0;
}

/* Each follows a space. */
static void put_words(FILE *to, char *const *words, bool quoted)
{
    for (; *words; words++) {
        fputc(' ', to);
        if (quoted)
            words_quote(to, *words);
        else
            fputs(*words, to);
    }
}

/* The text for free(), without its first space. */
static char *finish_text(FILE *file, char **text)
{
    if (!file || fclose(file) != 0)
        return NULL;
    return memmove(*text, *text + 1, strlen(*text));
}

char *grid_command(const struct grid *grid, int64_t index)
{
    char *values[MAX_AXES + 1] = {0}, *text;
    struct word names[MAX_AXES];
    const char *marks[2 * MAX_AXES + 3] = {"{}"};
    bool has_mark = mentions(grid, "{}");
    for (int axis = grid->axis_count; axis--; index /= grid->axes[axis].count) {
        names[axis] = mark_of(axis);
        marks[2 * axis + 2] = names[axis].text;
        marks[2 * axis + 3] = values[axis] =
            grid->axes[axis].values[index % grid->axes[axis].count];
        has_mark |= mentions(grid, names[axis].text);
    }
    size_t size;
    FILE *file = open_memstream(&text, &size);
    if (file)
        put_words(file, values, false);
    auto_free char *joined = finish_text(file, &text);
    marks[1] = joined;

    auto_free char **words = joined ? arguments_expand(grid->words, marks) : NULL;
    file = words ? open_memstream(&text, &size) : NULL;
    for (int i = 0; file && i < grid->word_count; i++)
        put_words(file, strcmp(grid->words[i], "{}") ? (char *[]){words[i], NULL} : values, true);
    if (file && !has_mark)
        put_words(file, values, true);
    return finish_text(file, &text);
}
