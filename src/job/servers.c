#include "job/servers.h"

#include "base/text.h"
#include "job/say.h"
#include "job/unwrap.h"

/* Whether any word before `end`, which may be NULL, is one of the long options, or a group of short
 * ones that has one of the letters. */
static bool has_option(char *const *argv, char *const *end, const char *letters, const char *names)
{
    for (argv++; *argv && argv != end; argv++)
        if (text_lists(names, *argv) ||
            (**argv == '-' && (*argv)[1] != '-' && strpbrk(*argv, letters)))
            return true;
    return false;
}

/* tmux takes any unambiguous start of a command's name. */
static bool is_tmux_starter(const char *word)
{
    static const char *const names[] = {"new-session",  "new-window",     "split-window",
                                        "respawn-pane", "respawn-window", "send-keys",
                                        "run-shell"};
    for (int i = 0; i < LENGTH(names); i++)
        if (strlen(word) >= 3 && text_starts_with(names[i], word))
            return true;
    return text_lists("neww,splitw,respawnp,respawnw,popup,display-popup", word);
}

/* Even an attached session is the server's child. Clients that start nothing are harmless. */
static bool tmux_hands_over(char *const *argv)
{
    char *const *command = skip_options(argv, "-c,-f,-L,-S,-T");
    if (!*command)
        return argv[1] == NULL || !text_lists("-V,-h,-c,--help,--version", argv[1]);
    for (bool is_name = true; *command; command++) {
        if (is_name && is_tmux_starter(*command))
            return true;
        is_name = **command && (*command)[strlen(*command) - 1] == ';';
    }
    return false;
}

/* A new session in the foreground is the job's own child, and so is that of -D -m. */
static bool screen_hands_over(char *const *argv)
{
    static const char valued[] = "-c,-h,-p,-s,-S,-t,-T";
    char *const *command = skip_options(argv, valued);
    bool detaches = false, is_new = false, attaches = false, sends = false;
    for (argv++; argv < command; argv++) {
        if (text_lists("-ls,-list,-wipe,-v,--version,--help", *argv))
            return false;
        if (strcmp(*argv, "-Logfile") == 0 && *command) /* its value was taken for the command */
            command = skip_options(command, valued);
        else if (**argv == '-') {
            detaches |= strchr(*argv, 'd') != NULL;
            is_new |= strchr(*argv, 'm') != NULL;
            attaches |= strpbrk(*argv, "rRxQ") != NULL;
            sends |= strchr(*argv, 'X') != NULL;
        }
    }
    if (sends)
        return *command && text_lists("stuff,screen,exec", *command);
    /* Within a session, it opens a window there. */
    return is_new ? detaches : getenv("STY") && !attaches && !detaches;
}

/* The first operand of `docker run`. Its options are many, and all but these have a value. */
static char *const *find_image(char *const *argv)
{
    static const char switches[] =
        "--,--rm,--detach,--interactive,--tty,--init,--privileged,--publish-all,--quiet,"
        "--read-only,--sig-proxy,--no-healthcheck,--oom-kill-disable,--replace,--rmi,--no-deps,"
        "--service-ports,--build,--remove-orphans,--no-hosts,--env-host";
    for (argv++; *argv && **argv == '-'; argv++) {
        bool has_value_next = (*argv)[1] == '-'
                                  ? !text_lists(switches, *argv) && !strchr(*argv, '=')
                                  : strlen(*argv + 1 + strspn(*argv + 1, "ditqPT")) == 1;
        argv += has_value_next && argv[1];
    }
    return argv;
}

static bool docker_detaches(char *const *argv, char *const *end)
{
    for (argv++; *argv && argv != end; argv++)
        if (text_lists("--detach,--detach=true,--wait", *argv) ||
            (**argv == '-' && (*argv)[1 + strspn(*argv + 1, "itqPT")] == 'd'))
            return true;
    return false;
}

/* A client in the foreground lasts as long as its container, and so does the lease. */
static bool docker_hands_over(char *const *argv)
{
    do
        argv = skip_options(argv,
                            "-H,--host,-c,--context,--config,-l,--log-level,--root,--url,"
                            "-f,--file,-p,--project-name,--profile,--env-file,--project-directory");
    while (*argv && text_lists("container,compose", *argv));
    if (!*argv)
        return false;
    if (text_lists("start,restart", *argv))
        return !has_option(argv, NULL, "ai", "--attach,--interactive");
    if (text_lists("run,exec", *argv))
        return docker_detaches(argv, find_image(argv));
    return strcmp(*argv, "up") == 0 && docker_detaches(argv, NULL);
}

/* A program of the user's own may have so short a name too. */
static bool at_hands_over(char *const *argv)
{
    if (!text_lists("at,batch,/usr/bin/at,/usr/bin/batch,/bin/at,/bin/batch", *argv))
        return false;
    if (strcmp(basename(*argv), "batch") == 0)
        return !argv[1] || *argv[1] == '<';
    return argv[1] && !text_lists("-l,-r,-d,-c,-V", argv[1]);
}

static bool systemd_run_hands_over(char *const *argv)
{
    char *const *command = skip_options(argv, "-u,--unit,-p,--property,-E,--setenv,-M,-H,--uid,"
                                              "--gid,--slice,--description,--working-directory");
    return *command && !has_option(argv, command, "", "--scope,--wait,--pty,--pipe,-t,-P");
}

static bool queue_hands_over(char *const *argv)
{
    return argv[1] && text_lists("add,start,restart", argv[1]);
}

static const struct client {
    const char *names;
    bool (*hands_over)(char *const *argv);
    const char *before, *after; /* what stands around the program's name in the right order */
    const char *remark;
} clients[] = {
    {"tmux,byobu,tmate", tmux_hands_over, "", " new -d gpulease run -- CMD"},
    {"screen", screen_hands_over, "", " -dm gpulease run -- CMD"},
    {"docker,podman,nerdctl,nvidia-docker", docker_hands_over, "gpulease submit -- ",
     " run --rm ... IMAGE", ", without -d"},
    {"docker-compose,podman-compose", docker_hands_over, "gpulease submit -- ", " up",
     ", without -d"},
    {"at,batch", at_hands_over, "echo gpulease run -- CMD | ", " ..."},
    {"systemd-run", systemd_run_hands_over, "", " --user gpulease run -- CMD"},
    {"pueue", queue_hands_over, "", " add -- gpulease run -- CMD"},
    {"pm2", queue_hands_over, "", " start 'gpulease run -- CMD'"},
};

/* A container gets the GPUs that its options name, whatever the lease. That is no refusal, since
 * the lease may have all that the machine has. */
static void warn_if_container_picks_gpus(char *const *argv)
{
    bool asks = false, follows_lease = false;
    for (char *const *word = argv; *word; word++) {
        asks |= text_starts_with(*word, "--gpus") || strstr(*word, "nvidia.com/gpu=");
        follows_lease |= strstr(*word, "UUIDS") || strstr(*word, "CUDA_VISIBLE_DEVICES");
    }
    /* A list may have thousands of such lines. */
    static bool has_warned;
    if (!asks || follows_lease || has_warned)
        return;
    has_warned = true;
    say("the container may use GPUs outside the lease; hand it the leased ones with %s",
        strstr(*argv, "podman") ? "--device nvidia.com/gpu=@UUIDS@"
                                : "--gpus '\"device=@UUIDS@\"'");
}

static bool refuse_if_client(char *const *argv, void *error)
{
    const char *name = basename(*argv);
    for (const struct client *client = clients; client < clients + LENGTH(clients); client++) {
        if (!text_lists(client->names, name))
            continue;
        if (!client->hands_over(argv)) {
            if (client->hands_over == docker_hands_over)
                warn_if_container_picks_gpus(argv);
            return false;
        }
        error_set(
            error, GPULEASE_INVALID,
            "%s would hand the work to a server, which runs it outside the lease; write `%s%s%s`%s",
            name, client->before, name, client->after, client->remark ? client->remark : "");
        return true;
    }
    return false;
}

int servers_check(char *const *argv, struct gpulease_error *error)
{
    return unwrap_commands(argv, refuse_if_client, error) ? GPULEASE_INVALID : 0;
}
