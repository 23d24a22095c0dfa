/* Publishes records that pass every check of form and say what a liar chooses, and keeps them alive
 * until the end of standard input. It prints each id, and then "done".
 *
 *   proof_forger UUID PID TEXT COUNT SEED
 *
 * Each names that GPU and that process. With a SEED other than 0, numbers are pushed to extremes.
 */
#include "base/units.h"
#include "state/queue_file.h"
#include "state/record.h"

#include <err.h>

static int64_t pick(int64_t honest, bool lies)
{
    static const int64_t extremes[] = {
        0,         1,         -1,        2,         63,        64,
        INT16_MAX, INT32_MAX, INT32_MIN, GIB << 20, GIB << 31, INT64_MAX - 1,
        INT64_MAX, INT64_MIN,
    };
    return lies && random() % 6 == 0 ? extremes[random() % LENGTH(extremes)] : honest;
}

static void fill_numbers(struct record_head *head, bool lies)
{
    struct terms *terms = &head->terms;
    int32_t *small[] = {&head->flags,  &head->pid,      &terms->least,    &terms->most,
                        &terms->share, &terms->per_gpu, &terms->priority, &terms->vram_ppm};
    int64_t *large[] = {&terms->vram_bytes,          &head->arrived_ns,
                        &head->started_ns,           &head->ends_ns,
                        &head->reservation.round,    &head->reservation.since_ns,
                        &head->reservation.passed_ns};
    for (int i = 0; i < LENGTH(small); i++)
        *small[i] = (int32_t)pick(*small[i], lies);
    for (int i = 0; i < LENGTH(large); i++)
        *large[i] = pick(*large[i], lies);
}

static void forge(const struct folder *folder, char **argv, uint64_t id, bool lies)
{
    struct stat namespace = {0};
    stat("/proc/self/ns/pid", &namespace);
    struct record record = {.head = {.id = id,
                                     .parent = lies && random() % 3 == 0 ? id ^ 1 : 0,
                                     .request_class = (uint64_t)random(),
                                     .kind = lies ? 1 + (int)(random() % 3) : RECORD_HELD,
                                     .terms = {.least = 1, .most = 1},
                                     .arrived_ns = now_ns(),
                                     .started_ns = now_ns(),
                                     .ends_ns = NEVER,
                                     .pid_namespace = namespace.st_ino,
                                     .pid = (int32_t)strtol(argv[2], NULL, 10),
                                     .gpu_count = lies ? 1 + (int)(random() % MAX_GPUS) : 1}};
    struct record_head *head = &record.head;
    fill_numbers(head, lies);
    /* With no terminator, if the text is long enough. */
    memcpy(head->label, argv[3], MIN(strlen(argv[3]), sizeof head->label));
    memcpy(head->note, argv[3], MIN(strlen(argv[3]), sizeof head->note));
    for (int i = 0; i < head->gpu_count; i++) {
        struct word invented = word_of("../../outside/%ld", random() % 100);
        text_copy(record.gpus[i].uuid, UUID_SIZE, i < 2 ? argv[1] : invented.text);
        record.gpus[i].usable_bytes = pick(80 * GIB, lies && i == 0);
    }

    bool waits = head->kind == RECORD_WAITING;
    struct queue_file queue_file;
    if (record_create(waits ? folder->live : folder->held, &record) < 0 ||
        queue_file_open(&queue_file, folder, true, NULL) < 0 ||
        (waits && !queue_file_append(&queue_file, ticket_of(id, head->request_class))))
        err(1, "cannot forge");
    queue_file_close(&queue_file);
    puts(id_text(id).text);
}

int main(int argc, char **argv)
{
    struct folder folder = FOLDER_CLOSED;
    if (argc != 6 || folder_open(&folder, NULL) < 0)
        errx(2, "bad arguments, or no state folder");
    unsigned seed = (unsigned)strtoul(argv[5], NULL, 10);
    uint64_t first = random_id() & ~UINT64_C(0xfff);
    srandom(seed);
    for (long i = strtol(argv[4], NULL, 10); i > 0; i--)
        forge(&folder, argv, first + (uint64_t)i, seed);
    puts("done");
    fflush(stdout);
    getchar();
    return 0;
}
