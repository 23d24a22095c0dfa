#include "job/missing.h"

#include "base/text.h"
#include "job/say.h"
#include "os/file.h"

bool find_program(const char *program, char path[PATH_MAX])
{
    const char *folders = getenv("PATH");
    if (strchr(program, '/')) {
        text_copy(path, PATH_MAX, program);
        return access(path, F_OK) == 0;
    }
    for (const char *at = folders ? folders : "/bin:/usr/bin"; at;
         at = strchr(at, ':'), at += at != NULL) {
        int length = (int)strcspn(at, ":");
        snprintf(path, PATH_MAX, "%.*s/%s", MAX(length, 1), length ? at : ".", program);
        if (access(path, X_OK) == 0)
            return true;
    }
    return false;
}

/* Returns false if it sees nothing wrong. */
static bool find_flaw(const char *program, char *flaw, size_t size)
{
    char path[PATH_MAX], head[256];
    if (!find_program(program, path)) {
        const char *hint = "";
        if (strpbrk(program, " \t"))
            hint = "; leave out the quotes, or put `sh -c` before it";
        else if (strchr(program, '='))
            hint = "; put `env` before it, or set the variable before gpulease";
        else if (access(program, F_OK) == 0)
            hint = "; put ./ or its interpreter before it";
        snprintf(flaw, size, "command not found%s", hint);
        return true;
    }
    if (read_text_file(path, head, sizeof head) < 3 || !text_starts_with(head, "#!"))
        return false;
    char *interpreter = head + 2 + strspn(head + 2, " \t");
    interpreter[strcspn(interpreter, " \t\n")] = '\0';
    if (strchr(interpreter, '\r'))
        snprintf(flaw, size, "it has Windows line ends; save it with LF");
    else
        snprintf(flaw, size, "its interpreter %s is not found", interpreter);
    return access(interpreter, F_OK) < 0;
}

void complain_of_missing(const char *program)
{
    char flaw[320];
    complain("%s: %s", program,
             find_flaw(program, flaw, sizeof flaw) ? flaw : "a file that it needs is not found");
}

void warn_if_missing(const char *program)
{
    char flaw[320];
    if (find_flaw(program, flaw, sizeof flaw))
        say("unless this changes during the wait, the job will fail: %s: %s", program, flaw);
}
