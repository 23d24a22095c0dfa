#include "os/proc.h"

#include "base/hash.h"
#include "os/file.h"

#include <pwd.h>
#include <signal.h>

int64_t number_after(const char *text, const char *key)
{
    const char *at = strstr(text, key);
    return at ? strtoll(at + strlen(key), NULL, 10) : UNKNOWN;
}

/* The whole of a text file, for free(). NULL if it is empty or cannot be read. */
static char *read_whole(int directory, const char *path)
{
    int fd = openat(directory, path, O_RDONLY | O_CLOEXEC);
    auto_file FILE *file = fd < 0 ? NULL : fdopen(fd, "r");
    char *text = NULL;
    if (file && getdelim(&text, &(size_t){0}, '\0', file) > 0)
        return text;
    free(text);
    return NULL;
}

/* A column of a line of /proc/PID/status, from 0; its last if there are fewer. */
static int64_t status_number(const char *status, const char *key, int column, int64_t missing)
{
    char *at = strstr(status, key);
    int64_t number = missing;
    for (at = at ? at + strlen(key) : NULL; at && *at == '\t' && column-- >= 0;)
        number = strtoll(at, &at, 10);
    return number;
}

struct process proc_describe(pid_t pid)
{
    struct process process = {.pid = pid, .inner_pid = pid, .parent = -1, .uid = (uid_t)-1};
    /* The list of groups comes before what is needed, and has no useful limit. */
    auto_free char *status = read_whole(AT_FDCWD, word_of("/proc/%d/status", pid).text);
    if (!status || !text_starts_with(status, "Name:\t")) {
        bool exists = pid > 0 && (kill(pid, 0) == 0 || errno == EPERM);
        process.state = exists ? PROCESS_HIDDEN : PROCESS_GONE;
        return process;
    }
    const char *name = status + strlen("Name:\t");
    text_copy(process.name, MIN(strcspn(name, "\n") + 1, sizeof process.name), name);
    process.uid = (uid_t)status_number(status, "\nUid:", 1, UNKNOWN);
    process.parent_pid = (pid_t)status_number(status, "\nPPid:", 0, 0);
    process.inner_pid = (pid_t)status_number(status, "\nNSpid:", INT_MAX, pid);
    /* A dying process gives up its address space before its files, the GPU among them. */
    if (!strstr(status, "\nVmSize:"))
        process.state = PROCESS_GONE;
    return process;
}

static bool read_stopped(pid_t pid, pid_t *parent)
{
    char line[96];
    read_text_file(word_of("/proc/%d/stat", pid).text, line, sizeof line);
    /* The line goes on ") STATE PARENT". */
    const char *name_end = strrchr(line, ')');
    if (!name_end || strlen(name_end) < strlen(") T 1"))
        return false;
    *parent = (pid_t)strtol(name_end + 3, NULL, 10);
    return name_end[2] == 'T';
}

bool proc_is_stopped(pid_t pid)
{
    return read_stopped(pid, &(pid_t){0});
}

bool proc_or_parent_is_stopped(pid_t pid)
{
    pid_t parent = 0;
    return read_stopped(pid, &parent) || (parent && proc_is_stopped(parent));
}

/* Whether any entry of a file in the process's folder has the text: at its start, or anywhere. */
static bool has_entry(pid_t pid, const char *name, char delimiter, const char *text, bool at_start)
{
    auto_file FILE *file = fopen(word_of("/proc/%d/%s", pid, name).text, "re");
    auto_free char *entry = NULL;
    for (size_t size; file && getdelim(&entry, &size, delimiter, file) > 0;)
        if (at_start ? text_starts_with(entry, text) : strstr(entry, text) != NULL)
            return true;
    return false;
}

bool proc_was_started_with(pid_t pid, const char *prefix)
{
    return has_entry(pid, "environ", '\0', prefix, true);
}

bool proc_has_mapped(pid_t pid, const char *file)
{
    return has_entry(pid, "maps", '\n', file, false);
}

struct descendants {
    int threads; /* the task directory that is being listed */
    pid_t *pids;
    int count;
};

static int add_children(const char *thread, void *context)
{
    struct descendants *found = context;
    auto_free char *list = read_whole(found->threads, word_of("%s/children", thread).text);
    char *at = list;
    for (pid_t pid; at && (pid = (pid_t)strtol(at, &at, 10));)
        if (grow(&found->pids, found->count, sizeof pid))
            found->pids[found->count++] = pid;
    return 0;
}

void proc_visit_descendants(void (*visit)(pid_t pid, void *context), void *context)
{
    /* List them all first: a visit may kill a parent, and so move its children. */
    struct descendants found = {0};
    for (int i = -1; i < found.count; i++) {
        struct word path =
            i < 0 ? word_of("/proc/self/task") : word_of("/proc/%d/task", found.pids[i]);
        found.threads = open(path.text, OPEN_DIRECTORY);
        directory_list(found.threads, add_children, &found);
        close_fd(&found.threads);
    }
    for (int i = 0; i < found.count; i++)
        visit(found.pids[i], context);
    free(found.pids);
}

static void send_signal(pid_t pid, void *number)
{
    kill(pid, *(int *)number);
    /* A stopped process would not act on it. */
    kill(pid, SIGCONT);
}

void proc_signal_descendants(int number)
{
    proc_visit_descendants(send_signal, &number);
}

const char *proc_boot_id(void)
{
    static __thread char id[37];
    if (!*id)
        read_text_file("/proc/sys/kernel/random/boot_id", id, sizeof id);
    return id;
}

bool proc_host_memory(int64_t *total_bytes, int64_t *available_bytes)
{
    char text[512];
    read_text_file("/proc/meminfo", text, sizeof text);
    *total_bytes = number_after(text, "MemTotal:") * 1024;
    *available_bytes = number_after(text, "MemAvailable:") * 1024;
    return *total_bytes >= 0 && *available_bytes >= 0;
}

/* A namespace's link reads "pid:[INODE]". Following it would make the kernel set up that inode. */
static uint64_t inode_of(const char *path)
{
    char link[64] = "";
    return readlink(path, link, sizeof link - 1) > 0 ? (uint64_t)number_after(link, "[") : 0;
}

/* Asked once in each process: a process cannot leave its PID namespace. */
struct identity {
    pid_t pid;
    uint64_t pid_namespace, view;
};

static const struct identity *identity(void)
{
    static __thread struct identity known;
    if (known.pid != getpid()) {
        char cgroups[2048];
        read_text_file("/proc/self/cgroup", cgroups, sizeof cgroups);
        known.pid = getpid();
        known.pid_namespace = inode_of("/proc/self/ns/pid");
        known.view = hash_text(known.pid_namespace << 32 ^ inode_of("/proc/self/ns/mnt"), cgroups);
        known.view = hash_text(known.view, getenv("LD_LIBRARY_PATH"));
    }
    return &known;
}

uint64_t proc_pid_namespace(void)
{
    return identity()->pid_namespace;
}

uint64_t proc_driver_view(void)
{
    return identity()->view;
}

struct word user_name(uid_t uid)
{
    /* A look-up may cross the network, and a long queue has few users. */
    static __thread struct {
        uid_t uid;
        struct word name;
    } known[16];
    __typeof__(&known[0]) entry = &known[uid % LENGTH(known)];
    if (entry->uid != uid || !entry->name.text[0]) {
        char buffer[4096];
        struct passwd user, *found = NULL;
        getpwuid_r(uid, &user, buffer, sizeof buffer, &found);
        entry->uid = uid;
        text_clean(entry->name.text, sizeof entry->name.text,
                   found ? user.pw_name : word_of("%u", uid).text);
    }
    return entry->name;
}

const char *host_name(void)
{
    static __thread char name[HOST_NAME_MAX + 1];
    char raw[sizeof name];
    if (!*name && gethostname(raw, sizeof raw) == 0)
        text_clean(name, sizeof name, raw);
    return name;
}
