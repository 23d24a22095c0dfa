/* The state folder. Anyone may write there, so nothing in it is trusted: every file is opened
 * relative to a descriptor, without following links or blocking, and is checked with fstat.
 *
 *   GPULEASE_DIR/
 *     history-UID.jsonl, drained/     outlast a reboot
 *     v1-BOOT_ID/
 *       board                         the order of the queue, and hints (queue_file.h)
 *       ID, ID.bell                   a waiter's record (record.h) and FIFO (wake_fifo.h)
 *       held/ID                       a lease's record
 *       reading-UID-N                 a recent reading of the driver (cache.h)
 *       index                         a cache of what a long queue holds (queue_file.h)
 */
#pragma once

#include "os/file.h"

#define STATE_FORMAT 1

struct folder {
    char path[512];
    int parent; /* holds the folder, and outlasts its deletion */
    int root;
    int live; /* v1-BOOT_ID */
    int held;
    int driver; /* a file that every state folder of the machine has in common; may be -1 */
};

#define FOLDER_CLOSED \
    ((struct folder){.parent = -1, .root = -1, .live = -1, .held = -1, .driver = -1})
#define auto_folder __attribute__((cleanup(folder_close)))

const char *folder_path(void);

/* Locks on either file outlast the folder, and those on the driver's reach other folders too. */
static inline int folder_outermost(const struct folder *folder)
{
    return folder->driver >= 0 ? folder->driver : folder->parent;
}

/* Opens the folder, and makes what is missing. Called again, it repairs a wiped folder. */
int folder_open(struct folder *folder, struct gpulease_error *error);
void folder_close(struct folder *folder);

/* Every holder read-locks the byte of the folder that is its format's number. So each version finds
 * those whose records it could not read, and refuses to go on. Waiters take no such lock: the
 * kernel keeps a file's locks in one list. */
void folder_announce(const struct folder *folder);
int folder_check_format(const struct folder *folder, struct gpulease_error *error);

/* Reports errno. `doing` completes "cannot ... the state folder". */
int folder_fail(const struct folder *folder, const char *doing, struct gpulease_error *error);

/* Opens an existing file of this type (S_IFREG or S_IFIFO) that has no other name. Anything else
 * gives EINVAL. */
int folder_open_file(int dir, const char *name, int flags, mode_t type, struct stat *status);

/* Makes a new file, with this mode whatever the umask. */
int folder_create_file(int dir, const char *name, int flags, mode_t mode);

/* Makes an empty file or folder (the mode says which) unless there is one. It is made under
 * another name first, so that nobody finds it with the umask's mode. */
int folder_make_shared(int dir, const char *name, mode_t mode);

/* Opens a file that this user owns, or makes it. Whatever else has the name is moved aside. */
int folder_open_own(int dir, const char *name, int flags, mode_t mode, struct stat *status);

/* Frees a name, whatever it stands for. */
void folder_move_aside(int dir, const char *name);
