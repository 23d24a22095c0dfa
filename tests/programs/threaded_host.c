/* Calls the library while other threads of the program are busy. It prints each result's code.
 *
 *   threaded_host fork      one thread waits in gpulease_use; after a line of input, a child tries
 * once threaded_host setenv    acquires many times, while a thread keeps calling setenv
 *   threaded_host mps       the same for one gpulease_use under MPS
 *   threaded_host race      several threads call gpulease_ask_to_use together
 */
#include <gpulease.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#define THREADS 8

static pthread_barrier_t start_line;

static struct gpulease_request *request_with(const char *option, const char *value)
{
    static struct gpulease_request *request;
    request = request ? request : gpulease_request_new();
    gpulease_request_set(request, option, value, NULL);
    return request;
}

static void *use(void *unused)
{
    gpulease_use(NULL, NULL, NULL);
    return unused;
}

static void *keep_setting(void *unused)
{
    while (setenv("BUSY", "yes", 1) == 0)
        continue;
    return unused;
}

/* In a thread of its own, since each thread remembers how CUDA numbers the GPUs. */
static void *acquire(void *unused)
{
    struct gpulease *lease;
    printf("%d\n", gpulease_acquire(NULL, &lease, NULL));
    gpulease_release(lease);
    return unused;
}

static void *ask_to_use(void *request)
{
    struct gpulease *lease;
    pthread_barrier_wait(&start_line);
    if (gpulease_ask_to_use(request, &lease, NULL) == GPULEASE_OK)
        puts(gpulease_id(lease));
    return NULL;
}

static void fork_while_waiting(void)
{
    pthread_t thread;
    pthread_create(&thread, NULL, use, NULL);
    getchar();
    if (fork() == 0)
        printf("%d\n", gpulease_use(request_with("wait", "0"), NULL, NULL));
    else
        wait(NULL);
}

static void ask_together(void)
{
    pthread_t threads[THREADS];
    struct gpulease_request *request = request_with("share", NULL);
    pthread_barrier_init(&start_line, NULL, THREADS);
    for (int i = 0; i < THREADS; i++)
        pthread_create(&threads[i], NULL, ask_to_use, request);
    for (int i = 0; i < THREADS; i++)
        pthread_join(threads[i], NULL);
    puts(getenv("GPULEASE_ID"));
}

int main(int argc, char **argv)
{
    pthread_t thread;
    const char *mode = argv[argc - 1];
    if (strcmp(mode, "fork") == 0) {
        fork_while_waiting();
    } else if (strcmp(mode, "race") == 0) {
        ask_together();
    } else {
        /* It exists from here on, so setting it again does not move the environment. */
        setenv("BUSY", "yes", 1);
        pthread_create(&thread, NULL, keep_setting, NULL);
        if (strcmp(mode, "mps") == 0)
            printf("%d\n", gpulease_use(request_with("mps", NULL), NULL, NULL));
        for (int i = 0; i < 20 && strcmp(mode, "setenv") == 0; i++) {
            pthread_create(&thread, NULL, acquire, NULL);
            pthread_join(thread, NULL);
        }
    }
    fflush(stdout);
    _exit(0);
}
