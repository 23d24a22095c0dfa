#include "lease/crowd.h"

#include "state/queue_file.h"

static int count_name(const char *name, void *count)
{
    (void)name;
    return ++*(int *)count > FEW_RECORDS;
}

bool crowd_is_large(const struct folder *folder)
{
    struct queue_file queue_file;
    queue_file_open(&queue_file, folder, false, NULL);
    int count = queue_file_count_waiters(&queue_file);
    queue_file_close(&queue_file);
    return count > FEW_RECORDS || directory_list(folder->held, count_name, &count) > 0;
}
