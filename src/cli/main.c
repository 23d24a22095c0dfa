#include "cli/command.h"
#include "driver/probe.h"
#include "job/say.h"
#include "os/file.h"
#include "os/title.h"

extern const struct command run_command, status_command, devices_command, each_command,
    rank_command, batch_command, auto_command, hold_command, submit_command, logs_command,
    wait_command, requeue_command, cancel_command, report_command, doctor_command, drain_command,
    completion_command, set_command, park_command, resume_command;

/* In the order of --help. */
const struct command *const commands[] = {
    &run_command,     &status_command,     &batch_command,
    &cancel_command,  &submit_command,     &logs_command,
    &wait_command,    &requeue_command,    &set_command,
    &park_command,    &resume_command,     &hold_command,
    &each_command,    &rank_command,       &auto_command,
    &devices_command, &report_command,     &doctor_command,
    &drain_command,   &completion_command, NULL,
};

/* Each group runs from its first command to the next group's. */
static const struct group {
    const struct command *first;
    const char *title;
} groups[] = {
    {&run_command, "Everyday work"},
    {&submit_command, "Jobs that outlive your login"},
    {&set_command, "Managing what you have"},
    {&each_command, "Other ways to start programs"},
    {&devices_command, "The machine and its set-up"},
};

static int print_help(void)
{
    puts("usage: gpulease [COMMAND] [OPTION...]\n\n"
         "Gives programs on a shared machine a GPU of their own, or a fair share of one.");
    for (int i = 0, group = 0; commands[i]; i++) {
        if (group < LENGTH(groups) && groups[group].first == commands[i])
            printf("\n%s:\n", groups[group++].title);
        printf("  %-11s %s\n", commands[i]->name, commands[i]->summary);
    }
    puts("\nWith no command, it shows the status. `gpulease COMMAND --help` lists the options.\n"
         "Wherever an id is taken, a start of it that is unique will do.");
    return 0;
}

static const struct command *find_command(const char *name)
{
    const struct command *const *command = commands;
    while (*command && strcmp((*command)->name, name) != 0)
        command++;
    return *command;
}

/* Whether they differ by one letter, or by the order of two. */
static bool is_slip(const char *a, const char *b)
{
    while (*a && *a == *b)
        a++, b++;
    if (!*a || !*b)
        return strlen(a) + strlen(b) == 1;
    return strcmp(a + 1, b + 1) == 0 || strcmp(a + 1, b) == 0 || strcmp(a, b + 1) == 0 ||
           (a[0] == b[1] && a[1] == b[0] && strcmp(a + 2, b + 2) == 0);
}

static const char *guess_command(const char *name)
{
    if (text_lists("ls,list,ps,queue,top", name))
        return "status";
    if (text_lists("kill,stop,rm,release", name))
        return "cancel";
    for (int i = 0; commands[i]; i++)
        if (is_slip(name, commands[i]->name))
            return commands[i]->name;
    return NULL;
}

static int complain_of_command(const char *name)
{
    const char *guess = guess_command(name);
    if (guess)
        return complain("'%s' is not a command; did you mean `gpulease %s`?", name, guess);
    return complain("'%s' is not a command; see `gpulease --help`, or put `run` before it", name);
}

static int help_with(char *name)
{
    const struct command *command = find_command(name);
    return command ? command_main(command, 2, (char *[]){name, "--help", NULL})
                   : complain_of_command(name);
}

static int dispatch(int argc, char **argv)
{
    const char *name = argc > 1 ? argv[1] : "-";
    if (text_lists("--version,-V,version", name))
        return printf("gpulease %s\n", gpulease_version()) < 0;
    if (text_lists("--help,-h,help", name))
        return argc > 2 ? help_with(argv[2]) : print_help();
    if (*name != '-') {
        const struct command *command = find_command(name);
        return command ? command_main(command, argc - 1, argv + 1) : complain_of_command(name);
    }
    if (strcmp(name, "--") == 0 ||
        (command_has_option(&run_command, name) && !command_has_option(&status_command, name)))
        return complain("a command must come first, as in `gpulease run -n 2 -- python train.py`");
    return command_main(&status_command, argc, argv);
}

/* Otherwise one of our files could become stderr. The job still finds them closed. */
static void fill_closed_stdio(void)
{
    for (int fd = 0; fd <= STDERR_FILENO; fd++)
        if (fcntl(fd, F_GETFD) < 0)
            (void)open("/dev/null", O_RDWR | O_CLOEXEC);
}

int main(int argc, char **argv)
{
    static char **volatile arguments; /* it lasts as long as the process, and is no leak */
    fill_closed_stdio();
    probe_use_child(NULL);
    arguments = title_save_arguments(argv);
    int status = dispatch(argc, arguments);
    probe_finish();
    if (fflush(stdout) != 0 || ferror(stdout))
        return complain("cannot write the output: %m");
    return status;
}
