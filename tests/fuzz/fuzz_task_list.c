/* A task list gives the same tasks however its bytes are cut up, none is empty or a comment, and
 * any of them comes back whole from being quoted as a word. */
#include "base/hash.h"
#include "batch/script.h"
#include "batch/words.h"
#include "fuzz.h"

#include <stddef.h>

static void check_quoting(const char *word)
{
    auto_free char *quoted = NULL;
    size_t size;
    FILE *file = open_memstream(&quoted, &size);
    REQUIRE(file);
    fputs("program ", file);
    words_quote(file, word);
    fclose(file);
    auto_free char **words = words_split(quoted);
    REQUIRE(words && words[1] && strcmp(words[1], word) == 0 && !words[2]);
}

/* These two stand in for shell.c, so that no input reaches a real shell. Any answer must be safe.
 */
enum shell_answer shell_ask(struct shell *shell, const char *command)
{
    (void)shell;
    return strlen(command) % 4 ? SHELL_WHOLE : SHELL_NOT_WHOLE;
}

bool shell_follow(struct shell *shell, const char *line, const char **options)
{
    (void)shell;
    *options = line + strlen("#!");
    return true;
}

static uint64_t hash_task(uint64_t hash, const struct task *task)
{
    const char *command = task_command(task);
    REQUIRE(strlen(task->script) <= MAX_COMMAND_BYTES && task->setup_length < strlen(task->script));
    REQUIRE(!strchr("# \t", *command) && !strchr(task->script, '\r'));
    free(words_split(command));
    check_quoting(command);
    return hash_text(hash + (uint64_t)task->waits_for, task->script);
}

/* Returns a hash of the tasks, and of how the list ended. */
static uint64_t read_in_pieces(const char *bytes, const char *end, ptrdiff_t piece)
{
    static struct list_reader reader;
    static struct script script;
    static struct shell shell = {.is_bourne = true};
    memset(&reader, 0, offsetof(struct list_reader, text));
    memset(&script, 0, offsetof(struct script, text));
    for (uint64_t hash = 0;;) {
        struct gpulease_error error;
        struct task task;
        bool has_ended = bytes == end;
        enum list_result line =
            has_ended ? list_finish(&reader, &error)
                      : list_read(&reader, &bytes, bytes + MIN(piece, end - bytes), &error);
        if (line == LIST_BROKEN)
            return hash_text(hash, error.message);
        if (line == LIST_NO_LINE && !has_ended)
            continue;
        enum script_result result =
            line == LIST_LINE ? script_add_line(&script, &shell, reader.text, &task, &error)
                              : script_finish(&script, &shell, &task, &error);
        if (result == SCRIPT_REFUSED)
            return hash_text(hash, error.message);
        if (result == SCRIPT_TASK)
            hash = hash_task(hash, &task);
        else if (line == LIST_NO_LINE)
            return hash;
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    const char *bytes = (const char *)data;
    REQUIRE(read_in_pieces(bytes, bytes + size, 1) ==
            read_in_pieces(bytes, bytes + size, PTRDIFF_MAX));
    return 0;
}
