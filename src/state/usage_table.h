/* The usage table: what each process of a job has on the GPUs, as its hook has counted it.
 *
 * It lies in the lease's record file, past the record, so it needs no file of its own: only the
 * lease's user can write it, anyone can read it, and it goes when the lease does. Writers map it.
 *
 * Each process has a slot for each GPU, which only it writes. A slot counts for as long as the
 * kernel holds a lock on its byte of the file. So a process that is killed gives its part back by
 * dying, and there is no mutex that it could leave locked. */
#pragma once

#include "state/folder.h"

#include <stdatomic.h>

#define USAGE_OFFSET 4608
#define MAX_USAGE_SLOTS 2048

enum usage_event {
    USAGE_MET_LIMIT = 1,  /* an allocation was refused */
    USAGE_REDIRECTED = 2, /* a process asked for GPUs outside the lease, and was kept inside */
    /* The keeper finds these, where the hook could not prevent them. */
    USAGE_OVERRAN = 4,
    USAGE_STRAYED = 8,
};

struct usage_head {
    _Atomic uint32_t slot_count; /* how many have ever been taken */
    _Atomic uint32_t events;     /* enum usage_event */
    _Atomic int64_t peak_bytes;  /* the most on any one GPU */
    char reserved[240];
};

enum usage_flag {
    USAGE_UNCOUNTED = 1, /* the hook does not recognise the driver */
};

struct usage_slot {
    _Atomic int64_t bytes;
    _Atomic int32_t gpu;    /* its place in the record */
    _Atomic uint32_t flags; /* enum usage_flag */
    char reserved[48];
};

struct usage_table {
    int fd;
    struct usage_head *head; /* NULL unless it is mapped */
    struct usage_slot *slots;
};

/* Opens the lease's record again, for writing, and maps its table. */
bool usage_table_open(struct usage_table *table, const struct folder *folder, uint64_t id);
void usage_table_close(struct usage_table *table);

/* Returns NULL if the table or the disk is full. The slot is taken until the table is closed. */
struct usage_slot *usage_table_take_slot(struct usage_table *table, int gpu);

/* The sum of the live slots for one GPU. */
int64_t usage_table_bytes(const struct usage_table *table, int gpu);

bool usage_slot_is_live(int fd, int slot);

struct usage_summary {
    struct usage_head head;
    int contexts;   /* live slots with memory */
    uint32_t flags; /* of all live slots */
    int64_t bytes;  /* the most on any one GPU */
};

/* For any reader of a record. What they give is within bounds, whoever wrote the file, and all zero
 * if no hook has been there. */
struct usage_head usage_read_head(int fd);
struct usage_summary usage_summarize(int fd);
