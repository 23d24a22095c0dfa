#include "batch/task_table.h"

#include "base/hash.h"
#include "base/text.h"
#include "job/say.h"

#define FNV_BASIS UINT64_C(0xcbf29ce484222325)
#define FNV_PRIME UINT64_C(0x100000001b3)

static uint64_t hash_more(uint64_t hash, const char *text)
{
    for (; *text; text++)
        hash = (hash ^ (unsigned char)*text) * FNV_PRIME;
    return hash ? hash : 1; /* 0 marks an empty entry */
}

uint64_t task_table_hash(const char *text)
{
    return hash_more(FNV_BASIS, text);
}

/* The key's entry, or the empty one where it belongs. */
static struct task_table_entry *probe(const struct task_table *task_table, uint64_t key)
{
    size_t at = hash_bytes(0, &key, sizeof key) % task_table->size;
    while (task_table->entries[at].key && task_table->entries[at].key != key)
        at = (at + 1) % task_table->size;
    return &task_table->entries[at];
}

static void enlarge(struct task_table *task_table)
{
    auto_free struct task_table_entry *old = task_table->entries;
    size_t old_size = task_table->size;
    task_table->size = MAX(2 * old_size, 256);
    task_table->entries = calloc(task_table->size, sizeof *old);
    if (!task_table->entries)
        exit(complain("out of memory"));
    for (size_t i = 0; i < old_size; i++)
        if (old[i].key)
            *probe(task_table, old[i].key) = old[i];
}

static struct task_table_entry *enter(struct task_table *task_table, uint64_t key)
{
    if (5 * task_table->used >= 4 * task_table->size)
        enlarge(task_table);
    struct task_table_entry *entry = probe(task_table, key);
    task_table->used += !entry->key;
    entry->key = key;
    return entry;
}

uint64_t task_table_next_key(struct task_table *task_table, const char *command)
{
    uint64_t key = task_table_hash(command);
    int copy = ++enter(task_table, key)->copies;
    return copy == 1 ? key : hash_more(key, word_of("\n%d", copy).text);
}

void task_table_rewind(struct task_table *task_table)
{
    for (size_t i = 0; i < task_table->size; i++)
        task_table->entries[i].copies = 0;
}

void task_table_list(struct task_table *task_table, uint64_t key)
{
    struct task_table_entry *entry = enter(task_table, key);
    task_table->listed += !entry->is_listed;
    task_table->counts[entry->state] += !entry->is_listed;
    entry->is_listed = true;
}

struct task_table_entry task_table_get(const struct task_table *task_table, uint64_t key)
{
    return task_table->size ? *probe(task_table, key) : (struct task_table_entry){0};
}

void task_table_set(struct task_table *task_table, uint64_t key, enum task_state state)
{
    struct task_table_entry *entry = enter(task_table, key);
    task_table->counts[entry->state] -= entry->is_listed;
    task_table->counts[state] += entry->is_listed;
    entry->state = state;
}
