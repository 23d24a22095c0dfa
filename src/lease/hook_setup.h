/* The variables that get the hook into a job, and what they tell it. */
#pragma once

#include "os/variables.h"
#include "policy/confine.h"
#include "state/folder.h"

#define HOOK_VARIABLE "CUDA_INJECTION64_PATH"
#define NEXT_HOOK_VARIABLE "GPULEASE_NEXT_HOOK" /* what was there before our hook */

/* Nsight Compute refuses to start if HOOK_VARIABLE names a file that exists. This detour names
 * none, until dlopen replaces $LIB with a folder that every system has; it then leads back to the
 * root. */
#define HOOK_DETOUR "/$LIB/../../../.."

/* The drivers whose calls the hook knows (hook/rm_calls.h): as NVML names them, and as CUDA does.
 */
#define OLDEST_KNOWN_DRIVER 535
#define NEWEST_KNOWN_DRIVER 595
#define OLDEST_KNOWN_CUDA 12020
#define NEWEST_KNOWN_CUDA 13020

/* Where the hook is, going by where this code is. "" if it is not installed. */
const char *hook_path(void);

/* The file that a value of HOOK_VARIABLE stands for. */
const char *hook_file_of(const char *value);

/* The variables that make CUDA load the hook; and those that undo that, unless the user has. */
void hook_arm(struct variables *variables);
void hook_disarm(struct variables *variables);

/* What a job's environment tells the hook about its lease, beside GPULEASE_ID and GPULEASE_UUIDS.
 */
struct hook_note {
    uint64_t folder; /* identifies the state folder that held the record */
    bool is_share;
    struct lease_gpus gpus;
};

void hook_note_put(const struct hook_note *note, struct variables *variables); /* NULL removes it */

/* Returns false if this process is not in a lease that has the hook. The strings are getenv's. */
bool hook_note_get(struct hook_note *note);

/* Differs once the folder has been deleted, and for another folder of the same path. */
uint64_t folder_identity(const struct folder *folder);
