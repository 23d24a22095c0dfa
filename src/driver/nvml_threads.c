#include "driver/nvml_threads.h"

#include "os/child.h"

#include <pthread.h>

#define SUSPECT_WAIT_NS (50 * MILLISECOND)

static struct {
    pthread_mutex_t mutex;
    pthread_cond_t has_finished;
    gpuset running; /* by card's index */
    gpuset awaited; /* a thread whose card is not here frees the card itself */
} threads = {.mutex = PTHREAD_MUTEX_INITIALIZER, .has_finished = PTHREAD_COND_INITIALIZER};

static void forget_parent(void)
{
    pthread_mutex_init(&threads.mutex, NULL);
    pthread_cond_init(&threads.has_finished, NULL);
    threads.running = threads.awaited = 0;
}

__attribute__((constructor)) static void watch_forks(void)
{
    pthread_atfork(NULL, NULL, forget_parent);
}

static void *read_one(void *argument)
{
    struct card *card = argument;
    card_read(card);
    pthread_mutex_lock(&threads.mutex);
    threads.running &= ~gpuset_of(card->index);
    if (!gpuset_has(threads.awaited, card->index))
        card_free(card);
    pthread_cond_broadcast(&threads.has_finished);
    pthread_mutex_unlock(&threads.mutex);
    return NULL;
}

/* With the mutex held. */
static void start(struct card *card)
{
    threads.running |= gpuset_of(card->index);
    threads.awaited |= gpuset_of(card->index);
    if (thread_start(read_one, card))
        return;
    /* A user at the limit of processes still gets a reading. */
    pthread_mutex_unlock(&threads.mutex);
    read_one(card);
    pthread_mutex_lock(&threads.mutex);
}

/* Returns false at the deadline. */
static bool await_thread(int64_t deadline_ns)
{
    int64_t left_ns = deadline_ns - now_ns();
    /* The wait is on the wall clock, which may step, so the deadline is checked again after it. */
    struct timespec until = to_timespec(clock_ns(CLOCK_REALTIME) + MIN(left_ns, SECOND));
    if (left_ns > 0)
        pthread_cond_timedwait(&threads.has_finished, &threads.mutex, &until);
    return left_ns > 0;
}

bool cards_read_apart(const struct card_query *query, int count, struct patience patience,
                      struct card **cards)
{
    int64_t began_ns = now_ns(), answered_ns = 0, deadline_ns = NEVER;
    gpuset all = gpuset_up_to(count), done = 0;
    bool has_memory = true;
    pthread_mutex_lock(&threads.mutex);
    do {
        for_each_gpu(i, all & ~threads.running & ~threads.awaited) {
            cards[i] = card_new(query, i);
            has_memory &= cards[i] != NULL;
            if (cards[i])
                start(cards[i]);
        }
        /* The driver may take the cards in turn, so a slow answer extends the wait for the next. */
        for_each_gpu(i, threads.awaited & ~threads.running & ~done)
            if (!cards[i]->gpus[0].error)
                answered_ns = now_ns();
        done = threads.awaited & ~threads.running;
        int64_t wait_ns = all & ~done & ~patience.suspects ? patience.wait_ns : SUSPECT_WAIT_NS;
        if (answered_ns)
            deadline_ns = answered_ns + wait_ns + (answered_ns - began_ns);
    } while (has_memory && done != all && await_thread(deadline_ns));
    for_each_gpu(i, all & ~done)
        cards[i] = NULL;
    threads.awaited = 0;
    pthread_mutex_unlock(&threads.mutex);
    return has_memory;
}

bool cards_are_being_read(void)
{
    pthread_mutex_lock(&threads.mutex);
    bool is_running = threads.running;
    pthread_mutex_unlock(&threads.mutex);
    return is_running;
}
