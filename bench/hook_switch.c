/* Takes the hook out of libcuda's path and puts it back, within one process. */
#include "hook/imports.c" // NOLINT(bugprone-suspicious-include)

#include <pthread.h>
#include <sys/ioctl.h>

bool switch_hook(void);

/* Each call swaps the hook's functions with the C library's. Returns whether they differed. */
bool switch_hook(void)
{
    static struct {
        const char *name;
        void *other;
    } imports[] = {{"ioctl", ioctl},
                   {"pthread_rwlock_rdlock", pthread_rwlock_rdlock},
                   {"pthread_rwlock_wrlock", pthread_rwlock_wrlock}};
    bool differed = true;
    for (int i = 0; i < LENGTH(imports); i++) {
        void *next = imports[i].other;
        differed &=
            imports_replace(imports[i].name, next, &imports[i].other) && imports[i].other != next;
    }
    return differed;
}
