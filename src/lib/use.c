#include "lib/use.h"

#include "base/hash.h"
#include "base/units.h"
#include "driver/cuda.h"
#include "lease/hook_setup.h"
#include "lease/port.h"

/* A worker that Python spawns runs its parent's script again, use() and all. It is part of the same
 * job, and must not queue behind its siblings for what the job already has. */
#define USED_VARIABLE "GPULEASE_USED"

static struct gpulease *current;
static pthread_mutex_t current_mutex = PTHREAD_MUTEX_INITIALIZER;
static pthread_mutex_t waiting_mutex = PTHREAD_MUTEX_INITIALIZER;

/* The thread that held a mutex does not exist in the child, and would never unlock it. */
static void forget_other_threads(void)
{
    pthread_mutex_init(&current_mutex, NULL);
    pthread_mutex_init(&waiting_mutex, NULL);
}

__attribute__((constructor)) static void watch_forks(void)
{
    pthread_atfork(NULL, NULL, forget_other_threads);
}

struct gpulease *use_current(void)
{
    return __atomic_load_n(&current, __ATOMIC_ACQUIRE);
}

void use_lock_waiting(void)
{
    pthread_mutex_lock(&waiting_mutex);
}

void use_unlock_waiting(void)
{
    pthread_mutex_unlock(&waiting_mutex);
}

int use_check_in_time(struct gpulease_error *error)
{
    if (!cuda_has_started(&(struct machine){0}, NULL, NULL))
        return 0;
    return fail(error, GPULEASE_TOO_LATE,
                "CUDA has started, so this process can no longer be restricted; call use() before "
                "the first CUDA call, or acquire() and take the lease's ordinal");
}

static struct word used_value(const char *id, uint64_t key)
{
    return word_of("%s:%llx", id, (unsigned long long)key);
}

/* A record is also missing from a folder that is new, or is a container's own. */
static bool has_ended(const char *id)
{
    auto_folder struct folder folder = FOLDER_CLOSED;
    struct hook_note note;
    struct record record;
    struct record_file file = {.fd = -1};
    bool is_gone = folder_open(&folder, NULL) == 0 &&
                   (!hook_note_get(&note) || note.folder == folder_identity(&folder)) &&
                   record_read(folder.held, id_parse(id), &record, &file) != RECORD_LIVE;
    close_fd(&file.fd);
    return is_gone;
}

uint64_t use_join_if_repeated(struct gpulease_request *request)
{
    uint64_t key =
        hash_text(hash_bytes(0, &request->terms, sizeof request->terms), request->on) | 1;
    const char *id = getenv("GPULEASE_ID"), *used = getenv(USED_VARIABLE);
    /* Joining asks for a share with no promise, which outside a lease would protect nothing. */
    if (!id || !used || strcmp(used, used_value(id, key).text) != 0 || has_ended(id))
        return key;
    request->terms = (struct terms){.least = ALL_GPUS, .most = ALL_GPUS, .share = true};
    request->preemptible = request->grows = false;
    const char *port = getenv(PORT_VARIABLE);
    if (port)
        parse_integer(PORT_VARIABLE, port, 1, UINT16_MAX, &request->port, NULL);
    return key;
}

static int restrict_process(struct gpulease *handle, gpuset shown, const struct variables *more,
                            struct gpulease_error *error)
{
    if (current)
        return fail(error, GPULEASE_INVALID,
                    "another request has restricted this process meanwhile");
    grant_variables(lease_grant(handle->lease), shown, &handle->variables);
    if (handle->use_key)
        variables_set(&handle->variables, USED_VARIABLE,
                      used_value(lease_id(handle->lease), handle->use_key).text);
    variables_add_all(&handle->variables, more);
    if (!variables_apply(&handle->variables))
        return fail_memory(error);
    handle->shown = shown;
    __atomic_store_n(&current, handle, __ATOMIC_RELEASE);
    return 0;
}

int use_restrict(struct gpulease *handle, gpuset shown, const struct variables *more,
                 struct gpulease_error *error)
{
    int result = use_check_in_time(error);
    pthread_mutex_lock(&current_mutex);
    if (result == 0)
        result = restrict_process(handle, shown, more, error);
    pthread_mutex_unlock(&current_mutex);
    return result;
}
