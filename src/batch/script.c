#include "batch/script.h"

#include "base/text.h"
#include "batch/words.h"

#include <inttypes.h>

#define WHITE_SPACE " \t\f\v"
#define OWN_LINE "give the change a line of its own, or put the line in ( ) to keep it to itself"

static enum script_result refuse(int64_t line, const char *flaw, struct gpulease_error *error)
{
    error_set(error, GPULEASE_INVALID, "line %" PRId64 " %s", line, flaw);
    return SCRIPT_REFUSED;
}

static enum script_result refuse_length(const struct script *script, struct gpulease_error *error)
{
    error_set(error, GPULEASE_INVALID,
              "line %" PRId64 " is past the limit of %d bytes for a command and the lines that set "
              "its shell up; put it in a script",
              script->first_line, MAX_COMMAND_BYTES);
    return SCRIPT_REFUSED;
}

static enum script_result refuse_unfinished(const struct script *script,
                                            struct gpulease_error *error)
{
    return refuse(script->first_line,
                  "begins a command that has a syntax error, or does not end within 1000 lines; "
                  "`bash -n FILE` shows where",
                  error);
}

static char *command_of(struct script *script)
{
    return script->text + script->setup_length;
}

static bool append(struct script *script, const char *text)
{
    size_t length = strlen(text);
    if (script->setup_length + script->length + length > MAX_COMMAND_BYTES)
        return false;
    memcpy(command_of(script) + script->length, text, length + 1);
    script->length += length;
    return true;
}

static void cut(struct script *script, size_t length)
{
    script->length = length;
    command_of(script)[length] = script->outline.text[length] = '\0';
}

/* Makes the current command the last line of the setup. */
static enum script_result add_to_setup(struct script *script, struct gpulease_error *error)
{
    if (!append(script, "\n"))
        return refuse_length(script, error);
    script->setup_length += script->length;
    script->length = 0;
    return SCRIPT_NO_TASK;
}

/* Adds what an earlier task began with, such as the `source` in `source env.sh; train`. */
static bool carry_over(struct script *script)
{
    size_t size = script->carried_length + 1;
    if (script->setup_length + size + script->length > MAX_COMMAND_BYTES)
        return false;
    memmove(command_of(script) + size, command_of(script), script->length + 1);
    memcpy(command_of(script), script->carried, size - 1);
    command_of(script)[size - 1] = '\n';
    script->setup_length += size;
    script->changes = 0;
    return true;
}

/* Removes a final & or `& disown`: the batch runs tasks side by side, and wants their statuses. */
static bool take_ampersand(struct script *script)
{
    const char *text = script->outline.text, *last = strrchr(text, '&');
    if (!last || last == text || last[-1] == '&')
        return false;
    const char *rest = last + 1 + strspn(last + 1, WHITE_SPACE);
    rest += text_starts_with(rest, "disown") ? strlen("disown") : 0;
    if (rest[strspn(rest, WHITE_SPACE)])
        return false;
    cut(script, (size_t)(last - text));
    cut(script, words_trimmed_length(command_of(script)));
    return true;
}

/* The first variable that only an earlier task's shell has set, or "". */
static struct word find_lost_variable(const struct script *script, const struct effects *effects)
{
    const char *at = script->outline.text;
    while (*script->names && (at = strchr(at, '$'))) {
        at += 1 + strspn(at + 1, "{(#!");
        struct word name = word_of("%.*s", (int)words_name_length(at), at);
        if (*name.text && text_lists(script->names, name.text) &&
            !text_lists(effects->names, name.text))
            return name;
    }
    return (struct word){""};
}

/* Marks variables as set by a task alone, or else as set by the setup. */
static void note_names(struct script *script, const char *names, bool are_lost)
{
    char kept[NAMES_SIZE] = "";
    for (char *rest = script->names, *name; (name = strsep(&rest, ","));)
        if (*name && !text_lists(names, name))
            text_append(kept, sizeof kept, "%s,", name);
    text_copy(script->names, sizeof script->names, are_lost ? names : "");
    text_append(script->names, sizeof script->names, "%s", kept);
}

/* Why the command cannot have a shell of its own, or NULL. */
static const char *find_flaw(const struct script *script, const struct effects *effects,
                             bool is_background)
{
    const char *text = script->outline.text, *status = strstr(text, "$?");
    bool is_block = effects->has_loop || strchr(text, '\n') || effects->defines_function;
    if (effects->background_jobs && !strstr(text, "$!") &&
        (effects->has_loop || ((is_block || is_background) && !strstr(text, "wait"))))
        return "starts jobs with & that would share one lease and lose their statuses; give each "
               "its own line, or `echo` each and pipe that to `gpulease batch`";
    if (effects->defines_function)
        return NULL;
    if ((strstr(text, "$!") && !effects->background_jobs && !is_background) ||
        (status && status < text + strcspn(text, ";&|\n")))
        return "uses $? or $! of another line, which has a shell of its own; join the two lines, "
               "or use a plain `wait`";
    return strstr(text, "BASH_SOURCE") ? "uses BASH_SOURCE, which a task lacks; write $0" : NULL;
}

/* Deals with what earlier tasks have changed. A task that makes such changes itself needs none. */
static enum script_result inherit(struct script *script, const struct effects *effects,
                                  bool is_task, struct gpulease_error *error)
{
    bool matters = !is_task || effects->has_program;
    if (script->folder_line && matters && !(is_task && effects->changes_folder))
        return refuse(script->folder_line,
                      "both runs a task and changes the folder for later lines; " OWN_LINE, error);
    if (script->changes && !(is_task && effects->changes == script->changes)) {
        if (!script->carried_length && matters)
            return refuse(script->changes_line,
                          "both runs a task and changes the shell for later lines; " OWN_LINE,
                          error);
        if (script->carried_length && !carry_over(script))
            return refuse_length(script, error);
    }
    struct word name = find_lost_variable(script, effects);
    if (!*name.text)
        return SCRIPT_NO_TASK;
    error_set(error, GPULEASE_INVALID,
              "line %" PRId64 " uses $%s, which is set within an earlier task; set it on a line of "
              "its own",
              script->first_line, name.text);
    return SCRIPT_REFUSED;
}

static void note_changes(struct script *script, const struct effects *effects)
{
    if (effects->changes_folder)
        script->folder_line = effects->returns_to_folder ? 0 : script->first_line;
    size_t length = effects->changes ? effects->setup_length : 0;
    if (!effects_are_repeatable(command_of(script), &script->outline, length))
        length = 0;
    if (*effects->names)
        note_names(script, effects->names, !length);
    if (!effects->changes)
        return;
    script->changes = effects->changes;
    script->changes_line = script->first_line;
    script->carried_length = length;
    memcpy(script->carried, command_of(script), length);
}

static enum script_result give_task(struct script *script, struct task *task)
{
    task->script = script->text;
    task->setup_length = script->setup_length;
    task->line = script->first_line;
    task->waits_for = script->waits_for;
    script->has_unrun_setup = false;
    script->length = 0;
    script->tasks++;
    return SCRIPT_TASK;
}

static enum script_result take_setup(struct script *script, const struct effects *effects,
                                     struct gpulease_error *error)
{
    if (!effects->defines_function) {
        if (effects->is_one_time)
            return refuse(script->first_line,
                          "sets a trap or redirects the shell, which each task would repeat; do "
                          "that in a script that runs `gpulease batch`",
                          error);
        if (!effects_are_repeatable(command_of(script), &script->outline, script->length))
            return refuse(script->first_line,
                          "computes a value that could differ from task to task; export it before "
                          "you run `gpulease batch`, and delete the line",
                          error);
        note_names(script, effects->names, false);
        if (effects->errexit != ERREXIT_KEPT)
            script->has_errexit = effects->errexit == ERREXIT_SET;
        if (effects->does_more && !script->has_unrun_setup)
            script->new_setup_at = script->setup_length;
        script->has_unrun_setup |= effects->does_more;
    }
    return add_to_setup(script, error);
}

static bool is_setup(const struct effects *effects)
{
    return effects->defines_function ||
           (!effects->has_program &&
            (effects->changes || effects->changes_folder || *effects->names || effects->is_guard ||
             effects->is_one_time));
}

static enum script_result take_command(struct script *script, struct task *task,
                                       struct gpulease_error *error)
{
    struct effects effects;
    bool is_background = take_ampersand(script);
    effects_find(&effects, &script->outline);
    const char *flaw = find_flaw(script, &effects, is_background);
    if (flaw)
        return refuse(script->first_line, flaw, error);
    if (script->exit_line)
        return refuse(script->exit_line, "would end the list early; delete it, or what follows it",
                      error);
    script->exit_line = effects.ends_list && !is_background ? script->first_line : 0;
    if (effects.begins_with_wait && !effects.defines_function) {
        script->waits_for = script->tasks;
        if (effects.commands == 1) {
            script->length = 0;
            return SCRIPT_NO_TASK;
        }
    }
    /* A job in the background has a copy of the shell, and so changes nothing for later lines. */
    bool is_apart = is_background && (!effects.is_sequence || effects.is_compound);
    bool is_task = is_apart || !is_setup(&effects);
    if (inherit(script, &effects, is_task, error) == SCRIPT_REFUSED)
        return SCRIPT_REFUSED;
    if (!is_task)
        return take_setup(script, &effects, error);
    if (!is_apart)
        note_changes(script, &effects);
    task->is_background = is_background;
    task->is_file_step = effects.changes_files && !effects.does_work;
    task->is_vital = script->has_errexit && !is_background;
    return give_task(script, task);
}

static enum shell_answer check_whole(struct script *script, struct shell *shell)
{
    struct effects effects;
    effects_find(&effects, &script->outline);
    return script->open_lines || script->outline.needs_shell || effects.is_compound
               ? shell_ask(shell, command_of(script))
               : SHELL_WHOLE;
}

static enum script_result take_shebang(struct script *script, struct shell *shell, const char *line,
                                       struct task *task, struct gpulease_error *error)
{
    const char *options;
    if (!shell_follow(shell, line, &options))
        return refuse(
            1,
            "names no installed shell of sh's family; give the file to `gpulease run`, or "
            "name a shell with --shell",
            error);
    if (!*options || text_lists("-,--", options))
        return SCRIPT_NO_TASK;
    if (options[strspn(options, "-aefuvx")])
        return refuse(1, "gives the shell options other than -aefuvx; use `set` or `source`",
                      error);
    append(script, word_of("set %s", options).text);
    outline_make(&script->outline, command_of(script));
    return take_command(script, task, error);
}

/* The text so far ends with a line. */
static enum script_result end_line(struct script *script, struct shell *shell, struct task *task,
                                   struct gpulease_error *error)
{
    outline_make(&script->outline, command_of(script));
    if (script->outline.continued_at != UNKNOWN) {
        cut(script, (size_t)script->outline.continued_at);
        return SCRIPT_NO_TASK;
    }
    enum shell_answer answer = shell->is_bourne ? check_whole(script, shell) : SHELL_WHOLE;
    if (answer == SHELL_BUSY || answer == SHELL_FAILED) {
        error_set(error, GPULEASE_SYSTEM, "cannot run %.200s to check line %" PRId64 ": %m",
                  shell->program, script->first_line);
        return answer == SHELL_BUSY ? SCRIPT_BUSY : SCRIPT_REFUSED;
    }
    if (answer == SHELL_NOT_WHOLE)
        return ++script->open_lines < MAX_COMMAND_LINES && append(script, "\n")
                   ? SCRIPT_NO_TASK
                   : refuse_unfinished(script, error);
    script->open_lines = 0;
    cut(script, words_trimmed_length(command_of(script)));
    return shell->is_bourne ? take_command(script, task, error) : give_task(script, task);
}

enum script_result script_add_line(struct script *script, struct shell *shell, const char *line,
                                   struct task *task, struct gpulease_error *error)
{
    size_t before = script->length;
    *task = (struct task){0};
    script->lines++;
    if (!before) {
        script->first_line = script->lines;
        if (script->lines == 1 && text_starts_with(line, "#!"))
            return take_shebang(script, shell, line, task, error);
        line += strspn(line, WHITE_SPACE);
        if (!*line || *line == '#')
            return SCRIPT_NO_TASK;
    }
    if (!append(script, line))
        return refuse_length(script, error);
    enum script_result result = end_line(script, shell, task, error);
    if (result == SCRIPT_BUSY) {
        cut(script, before);
        script->lines--;
    }
    return result;
}

enum script_result script_finish(struct script *script, struct shell *shell, struct task *task,
                                 struct gpulease_error *error)
{
    /* The last line may have ended with a backslash. */
    enum script_result result = script_add_line(script, shell, "", task, error);
    if (result != SCRIPT_NO_TASK)
        return result;
    if (script->length)
        return refuse_unfinished(script, error);
    if (!script->has_unrun_setup)
        return SCRIPT_NO_TASK;
    /* A last line such as `source train.sh` would otherwise never run. */
    script->text[script->setup_length - 1] = '\0';
    script->setup_length = script->new_setup_at;
    return give_task(script, task);
}
