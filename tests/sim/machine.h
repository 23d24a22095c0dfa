/* The described machine, as every part of the stand-in driver sees it. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>

#define EXPORT __attribute__((visibility("default")))
#define COUNT(array) ((int)(sizeof(array) / sizeof(*(array))))
#define MIB (1LL << 20)
#define WORD_BITS (8 * (int)sizeof(unsigned long))

enum {
    MAX_GPUS = 16,
    MAX_INSTANCES = 7,
    /* A device is a GPU or a MIG instance. Its number is gpu * PARTS + part; part 0 is the GPU. */
    PARTS = MAX_INSTANCES + 1,
    MAX_DEVICES = MAX_GPUS * PARTS,
    MAX_CPUS = 1024,
    TEXT_SIZE = 96,
    NO_GPU = -1,
    HANG = -1,
};

enum {
    MODE_DEFAULT = 0,
    MODE_PROHIBITED = 2,
    MODE_EXCLUSIVE = 3
};

/* The process lists that a process appears in. */
enum {
    LIST_COMPUTE = 1,
    LIST_GRAPHICS = 2,
    LIST_MPS = 4
};

/* What the process lists show in a container. */
enum {
    CONTAINER_EMPTY,
    CONTAINER_HOST_PIDS,
    CONTAINER_OWN_UNSIZED,
    CONTAINER_OWN
};

struct fake_processes {
    int lists, first_pid, count;
    long long each_bytes; /* -1: unknown */
};

struct instance {
    char profile[TEXT_SIZE]; /* empty: nothing at this index */
    long long memory_mib;
    int gpu_instance; /* the index of the first instance that has this memory */
};

struct gpu {
    char name[TEXT_SIZE], uuid[TEXT_SIZE];
    unsigned pci; /* domain << 16 | bus << 8 | slot */
    long long minor, memory_mib, reserve_mib, used_mib, speed, cores, clock_mhz, numa;
    long long utilisation, nvswitch, lost, mode, unified, hides_process_memory;
    long long ecc_errors, remapping_failed, is_numa_node;
    int cc_major, cc_minor;
    unsigned long cpus[MAX_CPUS / WORD_BITS];
    int nvlinks[MAX_GPUS];
    int ancestors[MAX_GPUS]; /* -1: follows from the NUMA nodes */
    bool mig;
    struct instance instances[MAX_INSTANCES];
    struct fake_processes fakes[32];
    int fake_count;
};

/* What happens to the calls whose names start with `call`. */
struct rule {
    char call[TEXT_SIZE];
    int gpu; /* NO_GPU: whichever GPU they concern, or none */
    bool is_delay;
    int value; /* milliseconds, or an error code, or HANG */
};

struct machine {
    char driver[TEXT_SIZE];
    long long gpu_count, linger_ms, measured_costs, pid_namespace, container, wsl;
    struct gpu gpus[MAX_GPUS];
    struct rule *rules;
    int rule_count;
    const struct machine *previous; /* kept, since another thread may still be reading it */
};

/* description.c */

/* Aborts on a line that it does not understand: a test must not pass on the wrong machine. */
struct machine *description_read(FILE *file);
/* Sets the bits named by a list such as "0-3,8" or "all". */
bool parse_list(const char *text, unsigned long *bits, int limit);

/* machine.c */

/* The current description, valid for ever. NULL if there has never been one. */
const struct machine *machine_get(void);
/* Plays out the rules for a call: hangs, delays, then gives its error code or 0. */
int machine_fault(const char *call, int gpu);
void machine_spend(const struct machine *machine, long long measured_us);
/* The GPUs that SIM_GPUS lets this process open; returns how many. */
int machine_open_gpus(const struct machine *machine, int gpus[MAX_GPUS]);
bool machine_shows_processes(const struct machine *machine);

bool device_exists(const struct machine *machine, int device);
void device_uuid(const struct machine *machine, int device, char uuid[TEXT_SIZE]);
void device_name(const struct machine *machine, int device, char *name, size_t size);
/* The first of the compute instances that share this device's memory; else the device itself. */
int device_memory_owner(const struct machine *machine, int device);
long long device_total_bytes(const struct machine *machine, int device);
long long device_reserve_bytes(const struct machine *machine, int device);

/* Opens a file in SIM_DIR, making it for every user if it is missing. Aborts on failure. */
int open_shared(const char *name, int flags);
long long now_ns(void);
void sleep_us(long long duration_us);
/* "512M" or "4G" in bytes; -1 if it is not a size. */
long long parse_size(const char *text);
_Noreturn void die(const char *what, const char *detail);
