/* Keeps the description current, and answers what follows from it alone. */
#include "machine.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <time.h>

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;

static void lock(void)
{
    pthread_mutex_lock(&mutex);
}

static void unlock(void)
{
    pthread_mutex_unlock(&mutex);
}

__attribute__((constructor)) static void guard_fork(void)
{
    pthread_atfork(lock, unlock, unlock);
}

static bool sim_path(const char *name, char path[PATH_MAX])
{
    const char *folder = getenv("SIM_DIR");
    return folder && snprintf(path, PATH_MAX, "%s/%s", folder, name) < PATH_MAX;
}

static bool same_version(const struct stat *a, const struct stat *b)
{
    return a->st_ino == b->st_ino && a->st_size == b->st_size &&
           !memcmp(&a->st_ctim, &b->st_ctim, sizeof a->st_ctim);
}

const struct machine *machine_get(void)
{
    static const struct machine *current;
    static struct stat loaded;
    char path[PATH_MAX];
    struct stat found;

    lock();
    bool changed =
        sim_path("machine", path) && !stat(path, &found) && !same_version(&found, &loaded);
    FILE *file = changed ? fopen(path, "re") : NULL;
    if (file) {
        struct machine *fresh = description_read(file);
        fclose(file);
        fresh->previous = current;
        current = fresh;
        loaded = found;
    }
    const struct machine *machine = current;
    unlock();
    return machine;
}

static int last_rule(const struct machine *machine, const char *call, int gpu, bool is_delay)
{
    for (int i = machine->rule_count - 1; i >= 0; i--) {
        const struct rule *rule = &machine->rules[i];
        if (rule->is_delay == is_delay && (rule->gpu == NO_GPU || rule->gpu == gpu) &&
            !strncmp(call, rule->call, strlen(rule->call)))
            return rule->value;
    }
    return 0;
}

int machine_fault(const char *call, int gpu)
{
    const struct machine *machine = machine_get();
    while (last_rule(machine, call, gpu, false) == HANG) {
        sleep_us(10000);
        machine = machine_get();
    }
    sleep_us(1000LL * last_rule(machine, call, gpu, true));
    return last_rule(machine, call, gpu, false);
}

void machine_spend(const struct machine *machine, long long measured_us)
{
    if (machine->measured_costs)
        sleep_us(measured_us);
}

int machine_open_gpus(const struct machine *machine, int gpus[MAX_GPUS])
{
    const char *list = getenv("SIM_GPUS");
    unsigned long allowed = 0;
    if (!parse_list(list ? list : "all", &allowed, MAX_GPUS))
        die("SIM_GPUS is not a list such as 0,2-3", list);
    int count = 0;
    for (int gpu = 0; gpu < machine->gpu_count; gpu++)
        if (allowed >> gpu & 1)
            gpus[count++] = gpu;
    return count;
}

bool machine_shows_processes(const struct machine *machine)
{
    struct stat ours;
    return !machine->pid_namespace ||
           (!stat("/proc/self/ns/pid", &ours) && (long long)ours.st_ino == machine->pid_namespace);
}

static const struct instance *instance_of(const struct machine *machine, int device)
{
    return device % PARTS ? &machine->gpus[device / PARTS].instances[device % PARTS - 1] : NULL;
}

bool device_exists(const struct machine *machine, int device)
{
    const struct instance *instance = instance_of(machine, device);
    return device / PARTS < machine->gpu_count && (!instance || *instance->profile);
}

void device_uuid(const struct machine *machine, int device, char uuid[TEXT_SIZE])
{
    const char *parent = machine->gpus[device / PARTS].uuid;
    if (device % PARTS)
        snprintf(uuid, TEXT_SIZE, "MIG-%02x%.34s", (unsigned)device, parent + strlen("GPU-00"));
    else
        snprintf(uuid, TEXT_SIZE, "%s", parent);
}

void device_name(const struct machine *machine, int device, char *name, size_t size)
{
    const struct instance *instance = instance_of(machine, device);
    snprintf(name, size, "%s%s%s", machine->gpus[device / PARTS].name, instance ? " MIG " : "",
             instance ? instance->profile : "");
}

int device_memory_owner(const struct machine *machine, int device)
{
    const struct instance *instance = instance_of(machine, device);
    return instance && *instance->profile ? device / PARTS * PARTS + 1 + instance->gpu_instance
                                          : device;
}

long long device_total_bytes(const struct machine *machine, int device)
{
    const struct gpu *gpu = &machine->gpus[device / PARTS];
    return MIB * (device % PARTS ? instance_of(machine, device)->memory_mib : gpu->memory_mib);
}

long long device_reserve_bytes(const struct machine *machine, int device)
{
    return device % PARTS ? 0 : MIB * machine->gpus[device / PARTS].reserve_mib;
}

int open_shared(const char *name, int flags)
{
    char path[PATH_MAX];
    if (!sim_path(name, path))
        die("SIM_DIR", "not set");
    int fd = open(path, flags | O_CLOEXEC | O_CREAT | O_EXCL, 0666);
    if (fd >= 0)
        fchmod(fd, 0666);
    else
        fd = open(path, flags | O_CLOEXEC);
    if (fd < 0)
        die(path, strerror(errno));
    return fd;
}

long long now_ns(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000000000LL + now.tv_nsec;
}

void sleep_us(long long duration_us)
{
    struct timespec left = {duration_us / 1000000, duration_us % 1000000 * 1000};
    while (duration_us > 0 && nanosleep(&left, &left) && errno == EINTR)
        continue;
}

long long parse_size(const char *text)
{
    static const char units[] = "KMGT";
    char *end;
    double number = strtod(text, &end);
    const char *unit = *end ? strchr(units, *end) : NULL;
    if (end == text || number < 0 || (*end && !unit))
        return -1;
    return (long long)(number * (double)(unit ? 1LL << 10 * (unit - units + 1) : 1));
}

void die(const char *what, const char *detail)
{
    fprintf(stderr, "stand-in driver: %s: %s\n", what, detail);
    abort();
}
