/*
 * A killed job logs no end, so its successors testify instead. For each of its GPUs, a job locks
 * the byte of the log at (hash of the UUID, its own id), and records the ids locked beside it.
 */
#include "job_log.h"

#include <err.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/random.h>
#include <unistd.h>

#define ID_RANGE (1LL << 40)

static int log_fd;
static long long job_id;

static off_t first_byte(const char *uuid)
{
    uint32_t hash = 2166136261U;
    for (; *uuid; uuid++)
        hash = (hash ^ (unsigned char)*uuid) * 16777619U;
    return (hash >> 10) * ID_RANGE;
}

/* The kernel names any one lock in a range, so narrow the range until it is the lowest. */
static off_t lowest_lock(off_t from, off_t to)
{
    while (from < to) {
        struct flock lock = {.l_type = F_WRLCK, .l_start = from, .l_len = to - from};
        if (fcntl(log_fd, F_GETLK, &lock) || lock.l_type == F_UNLCK)
            break;
        to = lock.l_start;
    }
    return to;
}

static void print_gpu(FILE *line, const struct job_gpu *gpu)
{
    fprintf(line, "{\"uuid\":\"%s\",\"total_bytes\":%zu,\"beside\":[", gpu->uuid, gpu->total_bytes);
    off_t first = first_byte(gpu->uuid), end = first + ID_RANGE;
    const char *comma = "";
    for (off_t at = lowest_lock(first, end); at < end; at = lowest_lock(at + 1, end)) {
        fprintf(line, "%s%lld", comma, (long long)(at - first));
        comma = ",";
    }
    fputs("]}", line);
}

static void print_name(FILE *line, const char *name)
{
    for (const unsigned char *c = (const unsigned char *)name; *c; c++)
        fprintf(line, *c < ' ' || *c > '~' || *c == '"' || *c == '\\' ? "\\u%04x" : "%c", *c);
}

static void take_locks(const struct job *job)
{
    if (getrandom(&job_id, sizeof job_id, 0) < 0)
        err(1, "getrandom");
    job_id &= ID_RANGE - 1;
    for (int i = 0; i < job->gpu_count; i++) {
        off_t byte = first_byte(job->gpus[i].uuid) + job_id;
        if (fcntl(log_fd, F_SETLK, &(struct flock){.l_type = F_WRLCK, .l_start = byte, .l_len = 1}))
            err(1, "cannot lock jobs.log");
    }
}

void job_log_start(const struct job *job)
{
    log_fd = open_shared("jobs.log", O_WRONLY | O_APPEND);
    take_locks(job);

    char *text;
    size_t length;
    FILE *line = open_memstream(&text, &length);
    if (!line)
        err(1, "open_memstream");
    fprintf(line, "{\"event\":\"start\",\"id\":%lld,\"ns\":%lld,\"pid\":%d,\"uid\":%u,\"name\":\"",
            job_id, now_ns(), getpid(), getuid());
    print_name(line, job->name);
    fprintf(line, "\",\"tag\":%u", process_tag());
    fprintf(line, ",\"kind\":\"%s\",\"bytes\":%lld,\"promised_bytes\":%lld,\"gpus\":[", job->kind,
            job->bytes, job->promised_bytes);
    for (int i = 0; i < job->gpu_count; i++) {
        fputs(i ? "," : "", line);
        print_gpu(line, &job->gpus[i]);
    }
    fputs("]}\n", line);
    if (fclose(line) || write(log_fd, text, length) != (ssize_t)length)
        err(1, "cannot write jobs.log");
    free(text);
}

void job_log_end(void)
{
    dprintf(log_fd, "{\"event\":\"end\",\"id\":%lld,\"ns\":%lld}\n", job_id, now_ns());
    close(log_fd);
}
