#include "batch/shell.h"

#include "base/text.h"
#include "batch/words.h"
#include "job/missing.h"
#include "os/child.h"
#include "os/file.h"

#include <sys/wait.h>

#define BOURNE_SHELLS "sh,bash,dash,ash,ksh,mksh,zsh"

void shell_choose(struct shell *shell, const char *given)
{
    shell->is_given = given;
    if (given || !find_program("bash", shell->program))
        text_copy(shell->program, sizeof shell->program,
                  given                            ? given
                  : access("/bin/bash", X_OK) == 0 ? "/bin/bash"
                                                   : "/bin/sh");
    shell->is_bourne = text_lists(BOURNE_SHELLS, basename(shell->program));
}

bool shell_follow(struct shell *shell, const char *line, const char **options)
{
    char program[PATH_MAX];
    line += strlen("#!");
    do {
        line += strspn(line, BLANK);
        int length = (int)strcspn(line, BLANK);
        snprintf(program, sizeof program, "%.*s", length, line);
        line += length;
    } while (text_lists("env,-S", basename(program)));
    *options = "";
    if (shell->is_given || strcmp(basename(program), "gpulease") == 0)
        return true;
    *options = line + strspn(line, BLANK);
    return text_lists(BOURNE_SHELLS, basename(program)) && find_program(program, shell->program);
}

static enum shell_answer check_syntax(struct shell *shell, const char *command)
{
    /* Shells let a here-document end with the input. An open one swallows the closing brace. */
    auto_free char *block = NULL;
    auto_close int null = open("/dev/null", O_RDWR | O_CLOEXEC);
    if (null < 0 || asprintf(&block, "{ :\n%s\n}", command) < 0)
        return SHELL_BUSY;
    /* With -n, bash would not act on an earlier `shopt -s extglob`. */
    char *bash[] = {shell->program, "-O", "extglob", "-n", "-c", block, NULL};
    char *other[] = {shell->program, "-n", "-c", block, NULL};
    struct child_options options = {.argv = strcmp(basename(shell->program), "bash") ? other : bash,
                                    .stdio = (int[]){null, null, null}};
    pid_t pid;
    int status = 0;
    sighandler_t before = signal(SIGCHLD, SIG_DFL);
    enum child_result result = child_start(&options, &pid);
    if (result == CHILD_STARTED)
        TEMP_FAILURE_RETRY(waitpid(pid, &status, 0));
    signal(SIGCHLD, before);
    if (result != CHILD_STARTED)
        return result == CHILD_NOT_FORKED ? SHELL_BUSY : SHELL_FAILED;
    errno = EINTR;
    return WIFSIGNALED(status) ? SHELL_FAILED : status ? SHELL_NOT_WHOLE : SHELL_WHOLE;
}

enum shell_answer shell_ask(struct shell *shell, const char *command)
{
    if (shell->asked == shell->answer_count) {
        enum shell_answer answer = check_syntax(shell, command);
        if (answer != SHELL_WHOLE && answer != SHELL_NOT_WHOLE)
            return answer;
        if (!grow(&shell->answers, shell->answer_count, sizeof *shell->answers))
            return SHELL_FAILED;
        shell->answers[shell->answer_count++] = answer == SHELL_WHOLE;
    }
    return shell->answers[shell->asked++] ? SHELL_WHOLE : SHELL_NOT_WHOLE;
}
