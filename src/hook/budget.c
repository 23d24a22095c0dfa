#include "hook/budget.h"

#include "base/units.h"

#include <pthread.h>

#define MAX_NESTING 8

static struct record lease;
static struct account accounts[MAX_NESTING];
static int account_count;

#define for_each_account(account, gpu)                                          \
    for (struct account * (account) = accounts;                                 \
         (gpu) != UNKNOWN && (account) < accounts + account_count; (account)++) \
        if ((account)->slots[gpu])

static bool open_account(struct account *account, const struct folder *folder,
                         const struct record *record)
{
    if (!usage_table_open(&account->table, folder, record->head.id))
        return false;
    for (int gpu = 0; gpu < lease.head.gpu_count; gpu++) {
        const struct record_gpu *listed = record_find_gpu(record, lease.gpus[gpu].uuid);
        if (!listed)
            continue;
        account->places[gpu] = (int)(listed - record->gpus);
        account->limit_bytes[gpu] =
            terms_promise(&record->head.terms, &(struct gpu){.usable_bytes = listed->usable_bytes});
        account->slots[gpu] = usage_table_take_slot(&account->table, account->places[gpu]);
    }
    return true;
}

void budget_open(const struct folder *folder, const struct record *record)
{
    struct record outer = lease = *record;
    while (account_count < MAX_NESTING && open_account(&accounts[account_count], folder, &outer)) {
        struct record_file file = {.fd = -1};
        account_count++;
        bool is_nested = outer.head.parent &&
                         record_read(folder->held, outer.head.parent, &outer, &file) == RECORD_LIVE;
        close_fd(&file.fd);
        if (!is_nested)
            break;
    }
}

struct account *budget_outermost(void)
{
    return account_count && accounts[account_count - 1].slots[0] ? &accounts[account_count - 1]
                                                                 : NULL;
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

/* Negative while two charges that do not both fit are in progress. */
static int64_t room_bytes(int gpu)
{
    int64_t bytes = NEVER;
    for_each_account(account, gpu)
    {
        int64_t left_bytes = account->limit_bytes[gpu]
                                 ? account->limit_bytes[gpu] -
                                       usage_table_bytes(&account->table, account->places[gpu])
                                 : NEVER;
        bytes = MIN(bytes, left_bytes);
    }
    return bytes;
}

int64_t budget_left(int gpu)
{
    int64_t bytes = room_bytes(gpu);
    return MAX(bytes, 0);
}

/* Adds first and checks second, so that of two processes at least one sees the other. If both do,
 * both take it back, and try again at different moments. */
bool budget_charge(int gpu, int64_t bytes)
{
    for (int64_t room; (room = room_bytes(gpu)) >= bytes || room < 0;
         usleep((unsigned)(random_id() % 500))) {
        budget_add(gpu, bytes);
        if (room_bytes(gpu) >= 0)
            return true;
        budget_add(gpu, -bytes);
        if (room < 0 && room_bytes(gpu) == room)
            break;
    }
    budget_note_event(USAGE_MET_LIMIT);
    return false;
}

void budget_note_peak(int gpu)
{
    for_each_account(account, gpu)
    {
        int64_t bytes = usage_table_bytes(&account->table, account->places[gpu]),
                peak_bytes = account->table.head->peak_bytes;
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
