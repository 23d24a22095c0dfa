#include "lease/idle_contexts.h"

#include "base/units.h"
#include "state/record.h"

#include <pthread.h>

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static int record_fd = -1;
static struct record record;

static void forget_parent(void)
{
    pthread_mutex_init(&mutex, NULL);
    close_fd(&record_fd);
    record.head.gpu_count = 0;
}

__attribute__((constructor)) static void watch_forks(void)
{
    pthread_atfork(NULL, NULL, forget_parent);
}

void idle_contexts_publish(const struct folder *folder, const struct machine *machine, gpuset gpus)
{
    pthread_mutex_lock(&mutex);
    int count_before = record.head.gpu_count;
    for_each_gpu(g, gpus)
        if (!record_find_gpu(&record, machine->gpus[g].uuid) && record.head.gpu_count < MAX_GPUS)
            record_add_gpu(&record, &machine->gpus[g]);
    if (record_fd >= 0 && is_unlinked(record_fd))
        close_fd(&record_fd);
    if (record_fd < 0 && record.head.gpu_count) {
        record.head.id = random_id();
        record.head.kind = RECORD_IDLE;
        record.head.pid = getpid();
        record.head.pid_namespace = proc_pid_namespace();
        record_fd = record_create(folder->held, &record);
    } else if (record.head.gpu_count > count_before) {
        record_write(record_fd, &record);
    }
    pthread_mutex_unlock(&mutex);
}
