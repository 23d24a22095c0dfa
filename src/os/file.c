#include "os/file.h"

#include "base/text.h"

#include <dirent.h>
#include <sys/syscall.h>

bool is_unlinked(int fd)
{
    struct stat status;
    return fstat(fd, &status) == 0 && status.st_nlink == 0;
}

int directory_list(int dir, int (*visit)(const char *name, void *context), void *context)
{
    /* readdir would cost an open, a stat and 32 KiB of heap on every decision. */
    _Alignas(struct dirent64) char buffer[4096];
    if (lseek(dir, 0, SEEK_SET) < 0)
        return -1;
    for (long size; (size = syscall(SYS_getdents64, dir, buffer, sizeof buffer));) {
        if (size < 0)
            return -1;
        for (const char *at = buffer; at < buffer + size;) {
            const struct dirent64 *entry = (const void *)at;
            at += entry->d_reclen;
            int result = entry->d_name[0] == '.' ? 0 : visit(entry->d_name, context);
            if (result)
                return result;
        }
    }
    return 0;
}

int reopen_file(int fd, int flags)
{
    return open(word_of("/proc/self/fd/%d", fd).text, flags | O_CLOEXEC);
}

bool write_at(int fd, const void *data, size_t size, off_t offset)
{
    ssize_t written = TEMP_FAILURE_RETRY(pwrite(fd, data, size, offset));
    if (written >= 0 && (size_t)written < size)
        errno = ENOSPC;
    return written >= 0 && (size_t)written == size;
}

ssize_t read_text_file(const char *path, char *text, size_t size)
{
    auto_close int fd = open(path, O_RDONLY | O_CLOEXEC);
    ssize_t length = fd < 0 ? -1 : read(fd, text, size - 1);
    text[MAX(length, 0)] = '\0';
    return length;
}

int make_directories(const char *path, mode_t mode)
{
    char parent[PATH_MAX];
    text_copy(parent, sizeof parent, path);
    for (char *slash = parent; *slash && (slash = strchr(slash + 1, '/')); *slash = '/') {
        *slash = '\0';
        mkdir(parent, mode);
    }
    return mkdir(path, mode) == 0 || errno == EEXIST ? open(path, OPEN_DIRECTORY) : -1;
}

struct closing {
    int directory;
    const int *kept; /* NULL: keep stdio, and whatever has close-on-exec */
    int kept_count;
};

static int close_listed(const char *name, void *context)
{
    const struct closing *closing = context;
    int fd = (int)strtol(name, NULL, 10);
    bool is_kept = fd == closing->directory ||
                   (!closing->kept && (fd <= STDERR_FILENO || fcntl(fd, F_GETFD) & FD_CLOEXEC));
    for (int i = 0; closing->kept && i < closing->kept_count; i++)
        is_kept |= fd == closing->kept[i];
    if (!is_kept)
        close(fd);
    return 0;
}

void close_all_fds_but(const int *kept, int count)
{
    auto_close int directory = open("/proc/self/fd", OPEN_DIRECTORY);
    directory_list(directory, close_listed, &(struct closing){directory, kept, count});
}

void close_inherited_fds(int last_standard)
{
    auto_close int null = open("/dev/null", O_RDWR | O_CLOEXEC);
    for (int fd = 0; fd <= last_standard && null >= 0; fd++)
        dup2(null, fd);
    close_all_fds_but(NULL, 0);
}
