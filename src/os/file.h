/* Files, directories and descriptors. */
#pragma once

#include "base/base.h"

#include <fcntl.h>
#include <sys/stat.h>

#define OPEN_DIRECTORY (O_RDONLY | O_DIRECTORY | O_CLOEXEC)

/* Whether an open file or folder has been deleted. */
bool is_unlinked(int fd);

/* Whether errno says that a call failed for now, rather than that there is no such thing. */
static inline bool is_passing_failure(void)
{
    return errno == EMFILE || errno == ENFILE || errno == ENOMEM || errno == EIO || errno == EINTR;
}

/* Calls `visit` for each name, until it returns other than 0. Returns that, or -1 with errno. */
int directory_list(int dir, int (*visit)(const char *name, void *context), void *context);

/* Opens an open file again, for reading and writing, wherever it has been moved and even if it has
 * been deleted. The new description shares no lock with the first. Returns -1 with errno. */
int reopen_file(int fd, int flags);

/* Writes everything, or fails with errno. */
bool write_at(int fd, const void *data, size_t size, off_t offset);

/* Reads the start of a file as a string. Returns its length, or -1. */
ssize_t read_text_file(const char *path, char *text, size_t size);

/* As `mkdir -p`. Returns a descriptor of the directory, or -1. */
int make_directories(const char *path, mode_t mode);

void close_all_fds_but(const int *kept, int count);

/* Closes what the parent passed down, so that its pipes end when the job closes them. Descriptors
 * with close-on-exec are ours, and stay. Standard ones up to last_standard become /dev/null. */
void close_inherited_fds(int last_standard);
