/* Takes a lease with gpulease_use, and leaves the GPU work to a child.
 *
 *   proof_parent stay|leave [--OPTION=VALUE...] COMMAND [ARGUMENT...]
 *
 * With `leave` it ends at once, and the child alone keeps the lease. */
#include "library_user.h"

#include <sys/wait.h>

int main(int argc, char **argv)
{
    int at = 2, status = 0;
    while (at < argc && argv[at][0] == '-')
        at++;
    if (at >= argc)
        errx(2, "too few arguments");
    char *program = argv[at];
    argv[at] = NULL;
    struct gpulease *lease;
    check(gpulease_use(request_of(argv + 2), &lease, &error));
    argv[at] = program;

    pid_t child = fork();
    if (child == 0)
        execvp(program, argv + at);
    if (child <= 0)
        err(127, "%s", program);
    if (strcmp(argv[1], "stay") == 0)
        waitpid(child, &status, 0);
    return WIFSIGNALED(status) ? 128 + WTERMSIG(status) : WEXITSTATUS(status);
}
