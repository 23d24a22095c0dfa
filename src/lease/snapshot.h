/* A snapshot joins the state folder and a reading into the world that the rules decide on. */
#pragma once

#include "driver/reading.h"
#include "lease/use_kind.h"
#include "state/parking.h"
#include "state/queue_file.h"
#include "state/record.h"
#include "state/settings.h"

/* A live record in held/: a lease, or a note of idle contexts. */
struct held_entry {
    struct record_head head;
    uid_t uid;
    gpuset gpus;
    bool cancelled;
    bool is_parked;             /* it or a lease around it is, and so it holds nothing */
    bool is_marked_parked;      /* only its resumer says so (lease_mark.h) */
    struct usage_summary usage; /* only its head, unless the snapshot is read-only */
    int parent;                 /* its place among the entries; -1 if it has none that is live */
};

struct queue_entry {
    struct waiter waiter; /* first, so that world.waiters point to entries too */
    struct record_head head;
    bool is_responsive; /* it has been checked, and shows no sign of being stopped */
};

/* How far a family of waiters (family.h) has been read. */
struct class_cursor {
    uint32_t family;
    int place; /* of the last ticket that was looked at; -1 before the first */
    struct queue_entry *last;
};

struct snapshot {
    /* Given by the caller. */
    const struct folder *folder;
    const struct settings *settings;
    const struct reading *reading;
    uint64_t resumed_id;   /* the caller knows this lease to be parked, whatever its record says */
    uint64_t extended_id;  /* the caller asks for more memory for this lease */
    bool is_stale;         /* the reading is old: trust it only for which GPUs there are */
    bool checks_all_locks; /* look for GPU locks without a record on every GPU */
    bool read_only;        /* take no lock, remove nothing, and read the whole queue */
    bool checks_pollers;   /* ask /proc whether the waiters that should be polling are stopped */
    bool is_routine;       /* a timed pass far from the front, on which nobody relies */

    struct queue_file queue_file;
    struct held_entry *held;
    int held_count;
    struct attribution *attributions; /* one for each use, unless is_stale */
    struct queue_entry **queue;
    int queue_count;
    bool has_queue; /* the front of the queue has been read */
    struct class_cursor *classes;
    int class_count;
    int stopped_count; /* waiters that were found not to answer */
    gpuset foreign;    /* GPUs that only records speak of */
    gpuset unrecorded; /* locked by a lease that has no record */
    gpuset unswept;    /* a dead record names them, and only its owner can remove it */
    gpuset drained;
    const struct held_entry *scope; /* NULL for the machine's own */
    struct world world;
    struct gpu *gpus; /* the reading's, then the foreign ones */
};

#define SNAPSHOT_OF(node) \
    .folder = &(node)->folder, .settings = &(node)->settings, .reading = (node)->reading

/* Open or take the snapshot before leaving the scope. */
#define auto_snapshot __attribute__((cleanup(snapshot_close)))

/* Locks and reads the queue file. */
int snapshot_open(struct snapshot *snapshot, struct gpulease_error *error);

/* Reads the leases, sweeps the dead ones, and enters the scope of `parent` (attribution.h). */
int snapshot_load(struct snapshot *snapshot, uint64_t parent, struct gpulease_error *error);

/* Opens and loads. */
int snapshot_take(struct snapshot *snapshot, uint64_t parent, struct gpulease_error *error);

void snapshot_close(struct snapshot *snapshot);

/* The record's GPUs. With `add`, those not in the reading are added as foreign. */
gpuset snapshot_gpus(struct snapshot *snapshot, const struct record *record, bool add);

const struct held_entry *snapshot_find_lease(const struct snapshot *snapshot, uint64_t id);

/* After publishing a claim: whether nobody has claimed its GPUs since the snapshot was loaded. */
bool snapshot_confirm(struct snapshot *snapshot, const struct record *claim);

static inline struct queue_entry *snapshot_waiter(const struct snapshot *snapshot, int i)
{
    return (struct queue_entry *)snapshot->world.waiters[i];
}
