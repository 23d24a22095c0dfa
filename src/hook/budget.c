#include "hook/budget.h"

#include "base/units.h"
#include "hook/helper.h"
#include "state/gpu_lock.h"

#include <pthread.h>

#define MAX_NESTING 8

static struct record lease;
static struct account accounts[MAX_NESTING];
static int account_count;
static uint64_t outermost_id;
static bool is_outermost_republished;
static const struct folder *state_folder;

#define for_each_account(account, gpu)                                          \
    for (struct account * (account) = accounts;                                 \
         (gpu) != UNKNOWN && (account) < accounts + account_count; (account)++) \
        if ((account)->slots[gpu])

/* Returns false if a promise has no slot because the table is full. */
static bool take_slots(struct account *account, const struct record *record)
{
    account->id = record->head.id;
    account->grows = record->head.flags & RECORD_GROWS;
    for (int gpu = 0; gpu < lease.head.gpu_count; gpu++) {
        const struct record_gpu *listed = record_find_gpu(record, lease.gpus[gpu].uuid);
        if (!listed)
            continue;
        account->places[gpu] = (int)(listed - record->gpus);
        account->limit_bytes[gpu] =
            terms_promise(&record->head.terms, &(struct gpu){.usable_bytes = listed->usable_bytes});
        account->slots[gpu] = usage_table_take_slot(&account->table, account->places[gpu]);
        if (!account->slots[gpu] && errno == E2BIG && account->limit_bytes[gpu])
            return false;
    }
    return true;
}

/* Replaces the record with that of the lease around it, if there is a live one. */
static bool read_parent(const struct folder *folder, struct record *record)
{
    struct record_file file = {.fd = -1};
    bool is_live = record->head.parent &&
                   record_read(folder->held, record->head.parent, record, &file) == RECORD_LIVE;
    close_fd(&file.fd);
    return is_live;
}

int budget_open(const struct folder *folder, const struct record *record,
                struct gpulease_error *error)
{
    struct record outer = lease = *record;
    state_folder = folder;
    for (int depth = 0; depth < MAX_DEPTH; depth++) {
        if (account_count == MAX_NESTING && terms_have_promise(&outer.head.terms))
            return fail(error, GPULEASE_IMPOSSIBLE,
                        "the --vram of %s cannot be enforced through more than %d nested leases",
                        id_text(outer.head.id).text, MAX_NESTING);
        if (account_count < MAX_NESTING &&
            usage_table_open(&accounts[account_count].table, folder, outer.head.id) &&
            !take_slots(&accounts[account_count++], &outer))
            return fail(error, GPULEASE_IMPOSSIBLE,
                        "the lease %s is at its limit of %d processes that use CUDA",
                        id_text(outer.head.id).text, MAX_USAGE_SLOTS);
        outermost_id = outer.head.parent ? outer.head.parent : outer.head.id;
        is_outermost_republished = outer.head.flags & RECORD_REPUBLISHED;
        if (!read_parent(folder, &outer))
            break;
    }
    return 0;
}

uint64_t budget_untracked_lease(void)
{
    const struct account *account = budget_outermost();
    return account && account->id == outermost_id && !is_outermost_republished ? 0 : outermost_id;
}

struct account *budget_outermost(void)
{
    return account_count && accounts[account_count - 1].slots[0] ? &accounts[account_count - 1]
                                                                 : NULL;
}

void budget_set_saved(bool is_saved)
{
    if (outermost_id == lease.head.id)
        return;
    struct record outermost = lease;
    outermost.head.id = outermost_id;
    gpu_locks_take(state_folder, is_saved ? &outermost : &lease);
    if (is_saved)
        gpu_locks_drop(state_folder, &lease);
}

void budget_mend(void)
{
    for (int i = 0; i < account_count; i++)
        usage_table_mend(&accounts[i].table);
}

int budget_find_gpu(const char *uuid)
{
    const struct record_gpu *listed = record_find_gpu(&lease, uuid);
    /* The kernel names the card of a MIG instance, and a process that has one sees no other. */
    if (!listed && lease.head.gpu_count == 1 && text_starts_with(lease.gpus[0].uuid, "MIG-"))
        return 0;
    return listed ? (int)(listed - lease.gpus) : UNKNOWN;
}

void budget_add(int gpu, int64_t bytes)
{
    for_each_account(account, gpu) account->slots[gpu]->bytes += bytes;
}

static int64_t used_bytes(const struct account *account, int gpu)
{
    return usage_table_bytes(&account->table, account->places[gpu]);
}

/* Negative while two charges that do not both fit are in progress. */
static int64_t room_in(const struct account *account, int gpu)
{
    int64_t grown_bytes = account->table.head->promise_bytes;
    return account->limit_bytes[gpu]
               ? MAX(account->limit_bytes[gpu], grown_bytes) - used_bytes(account, gpu)
               : NEVER;
}

static int64_t room_bytes(int gpu, bool with_growing)
{
    int64_t bytes = NEVER;
    for_each_account(account, gpu)
    {
        int64_t left_bytes = with_growing || !account->grows ? room_in(account, gpu) : NEVER;
        bytes = MIN(bytes, left_bytes);
    }
    return bytes;
}

int64_t budget_left(int gpu)
{
    int64_t bytes = room_bytes(gpu, false);
    return MAX(bytes, 0);
}

/* Adds first and checks second, so that of two processes at least one sees the other. If both do,
 * both take it back, and try again at different moments. */
static bool try_charge(int gpu, int64_t bytes)
{
    for (int64_t room; (room = room_bytes(gpu, true)) >= bytes || room < 0;
         usleep((unsigned)(random_id() % 500))) {
        budget_add(gpu, bytes);
        if (room_bytes(gpu, true) >= 0)
            return true;
        budget_add(gpu, -bytes);
        if (room < 0 && room_bytes(gpu, true) == room)
            break;
    }
    return false;
}

/* From the outside in, since an inner lease grows within the outer one. */
static bool grow_for(int gpu, int64_t bytes)
{
    if (budget_left(gpu) < bytes)
        return false;
    for (const struct account *account = accounts + account_count; account-- > accounts;)
        if (account->slots[gpu] && account->grows && room_in(account, gpu) < bytes &&
            !helper_grow(state_folder, &account->table, used_bytes(account, gpu) + bytes))
            return false;
    return true;
}

bool budget_charge(int gpu, int64_t bytes)
{
    while (!try_charge(gpu, bytes)) {
        if (!grow_for(gpu, bytes)) {
            budget_note_event(USAGE_MET_LIMIT);
            return false;
        }
    }
    return true;
}

void budget_note_peak(int gpu)
{
    for_each_account(account, gpu)
    {
        int64_t bytes = used_bytes(account, gpu), peak_bytes = account->table.head->peak_bytes;
        while (bytes > peak_bytes &&
               !atomic_compare_exchange_weak(&account->table.head->peak_bytes, &peak_bytes, bytes))
            continue;
    }
}

void budget_flag(enum usage_flag flag)
{
    for_each_account(account, 0) account->slots[0]->flags |= flag;
}

void budget_note_event(enum usage_event event)
{
    if (account_count)
        accounts[0].table.head->events |= event;
}
