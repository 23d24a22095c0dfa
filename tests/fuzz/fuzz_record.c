/* The input damages a few good records, whose checksums are then put right. Those that pass the
 * check go through the rules, which must stay sane whatever they say. The input also stands for
 * what follows a record in its file: a waiter's reason, a change from `set`, and a usage table. */
#include "fuzz.h"
#include "lease/change.h"
#include "lease/describe.h"
#include "lease/outlook.h"
#include "lease/parkable.h"
#include "os/file.h"
#include "policy/explain.h"

#include <sys/mman.h>

#define RECORDS 4
#define GPUS 4
#define NOW_NS DAY

static void make(struct record *record, int number, const struct machine *machine)
{
    memset(record, 0, sizeof *record);
    record->head = (struct record_head){
        .id = 1 + (uint64_t)number,
        .request_class = (uint64_t)number,
        .kind = number ? RECORD_WAITING : RECORD_HELD,
        .terms = {.least = 1 + number, .most = 1 + number, .share = number % 2},
        .arrived_ns = NOW_NS - MINUTE,
        .gpu_count = number ? GPUS : 1,
    };
    for (int g = 0; g < GPUS; g++) {
        text_copy(record->gpus[g].uuid, UUID_SIZE, machine->gpus[g].uuid);
        record->gpus[g].usable_bytes = 24 * GIB;
    }
}

/* Each three bytes of input are a record, a place in it and a new byte for that place. */
static void damage(struct record *records, const uint8_t *data, size_t size)
{
    for (; size >= 3; data += 3, size -= 3)
        ((uint8_t *)&records[data[0] % RECORDS])[(data[0] >> 7) * 256 + data[1]] = data[2];
}

static void enter(struct world *world, struct waiter *waiter, const struct record *record,
                  uid_t uid)
{
    const struct record_head *head = &record->head;
    gpuset gpus = 0;
    for (int i = 0; i < head->gpu_count; i++) {
        int g = machine_find(&world->machine, record->gpus[i].uuid);
        REQUIRE(is_clean(record->gpus[i].uuid));
        if (g >= 0) {
            gpus |= gpuset_of(g);
            world->machine.gpus[g].usable_bytes = record->gpus[i].usable_bytes;
        }
    }
    *waiter = (struct waiter){.uid = uid,
                              .terms = head->terms,
                              .request_class = head->request_class ^ uid,
                              .pool = gpus,
                              .arrived_ns = head->arrived_ns,
                              .reservation = head->reservation};
    if (head->kind == RECORD_WAITING)
        world->waiters[world->waiter_count++] = waiter;
    else
        world->holders[world->holder_count++] =
            (struct holder){uid, head->terms, gpus, head->started_ns};
}

static void check_verdicts(const struct world *world)
{
    gpuset whole = 0, leased = 0;
    for (int i = 0; i < world->holder_count; i++) {
        whole |= world->holders[i].terms.share ? 0 : world->holders[i].gpus;
        leased |= world->holders[i].gpus;
    }
    for (int i = 0; i < world->waiter_count; i++) {
        const struct waiter *waiter = world->waiters[i];
        gpuset gpus = waiter->verdict.gpus;
        char reason[320];
        explain_verdict(world, waiter, reason, sizeof reason);
        REQUIRE(reason[0] && is_clean(reason));
        if (waiter->verdict.kind != VERDICT_START)
            continue;
        REQUIRE(gpuset_count(gpus) >= MAX(waiter->terms.least, 1) && !(gpus & ~waiter->pool));
        REQUIRE(!(gpus & (waiter->terms.share ? whole : leased)));
        whole |= waiter->terms.share ? 0 : gpus;
        leased |= gpus;
    }
}

/* A file that is all zeros but for the input. Its lock makes every slot of the table count. */
static int file_with(const uint8_t *data, size_t size, off_t offset)
{
    static int fd = -1;
    if (fd < 0) {
        fd = memfd_create("record", 0);
        REQUIRE(fcntl(fd, F_OFD_SETLK, &(struct flock){.l_type = F_WRLCK}) == 0);
    }
    REQUIRE(ftruncate(fd, 0) == 0 && write_at(fd, data, size, MAX(offset, 0)) &&
            ftruncate(fd, 2L * USAGE_OFFSET) == 0);
    return fd;
}

static void check_reason(const struct record *record, const uint8_t *data, size_t size)
{
    struct wait_status status = {.starts_by_ns = NEVER};
    const char *end = (const char *)&record->gpus[record->head.gpu_count];
    outlook_read(file_with(data, size, end - (const char *)record), &record->head, &status);
    REQUIRE(is_clean(status.reason) && status.starts_by_ns > 0);
}

static void check_change(struct record record, const uint8_t *data, size_t size)
{
    change_foresee(file_with(data, size, USAGE_OFFSET - (off_t)size), &record.head);
    REQUIRE(is_clean(record.head.label) && record_limit_ns(&record.head) >= 0);
}

static void check_usage(struct record_head head, const uint8_t *data, size_t size)
{
    struct usage_summary usage = usage_summarize(file_with(data, size, USAGE_OFFSET));
    REQUIRE(usage.bytes >= 0 && usage.head.peak_bytes >= 0 && usage.head.promise_bytes >= 0);
    REQUIRE(usage.head.slot_count <= MAX_USAGE_SLOTS && usage.contexts <= MAX_USAGE_SLOTS);
    head.flags |= RECORD_HAS_HOOK;
    REQUIRE(parkable_yielding(&head, &usage.head).bytes >= 0);
    auto_json json_t *object = json_object();
    describe_parking(object, &head, "", &usage, false);
    REQUIRE(field_number(object, "parked_ms") >= 0);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static struct record records[RECORDS];
    struct gpu gpus[GPUS];
    struct waiter waiters[RECORDS], *queue[RECORDS];
    struct holder holders[RECORDS];
    struct world world = {
        .now_ns = NOW_NS,
        .machine = {GPUS, memcpy(gpus, machine_of_eight()->gpus, sizeof gpus)},
        .policy = {MINUTE, size % 3 == 1, size % 3 == 2 ? 2 : NO_LIMIT},
        .in_service = gpuset_of(GPUS) - 1,
        .holders = holders,
        .waiters = queue,
    };
    for (int i = 0; i < RECORDS; i++)
        make(&records[i], i, &world.machine);
    damage(records, data, size);
    for (int i = 0; i < RECORDS; i++) {
        struct record *record = &records[i];
        if (record->head.gpu_count >= 0 && record->head.gpu_count <= MAX_GPUS)
            record_write(-1, record);
        if (!record_check(record, sizeof *record))
            continue;
        REQUIRE(is_clean(record->head.label) && is_clean(record->head.note));
        enter(&world, &waiters[i], record, (uid_t)i / 2);
        if (i > 0)
            continue;
        check_reason(record, data, size);
        check_change(*record, data, size);
        check_usage(record->head, data, size);
    }
    REQUIRE(rules_decide(&world, NULL) == 0);
    check_verdicts(&world);
    return 0;
}
