/* Times choosing 8 of 16 GPUs, on link matrices from the easiest to those that defeat pruning. */
#include "model/site.h"
#include "policy/place.h"

#define GPUS 16
#define MATRICES 200
#define REPEATS 5

enum shape {
    SWITCHED,
    PAIRS,
    RANDOM,
    RISING,
    ONE_STRONG_LINK,
    SHAPES
};

static const char *const names[SHAPES] = {"all NV6", "NV4 pairs", "random links",
                                          "each GPU better than the last", "one strong link, last"};

static int link_of(struct site *site, enum shape shape, int a, int b)
{
    switch (shape) {
    case SWITCHED:
        return LINK_BOARD + 6;
    case PAIRS:
        return a / 2 == b / 2 ? LINK_BOARD + 4 : LINK_SYS + (a / 8 == b / 8);
    case RANDOM:
        return LINK_SYS + site_random(site, LINK_BOARD + 18);
    case RISING:
        return LINK_BOARD + a + b;
    default:
        return b == GPUS - 2 ? LINK_BOARD + 18 : LINK_SYS;
    }
}

/* The least of a few runs, since the rest measure the machine's other work. */
static int64_t time_ns(struct site *site, enum shape shape)
{
    int64_t costs[MAX_GPUS] = {0}, least_ns = NEVER;
    for (int a = 0; a < GPUS; a++) {
        costs[a] = site_random(site, 1000);
        for (int b = 0; b < a; b++)
            site_link(site, a, b, link_of(site, shape, a, b));
    }
    for (int i = 0; i < REPEATS; i++) {
        int64_t began_ns = now_ns();
        gpuset chosen = place_best(&site->world.machine, site->world.in_service, GPUS / 2, costs);
        int64_t took_ns = now_ns() - began_ns;
        REQUIRE(gpuset_count(chosen) == GPUS / 2);
        least_ns = MIN(least_ns, took_ns);
    }
    return least_ns;
}

int main(void)
{
    struct site *site = site_reset(GPUS);
    printf("8 of 16, the slowest of %d machines of each shape:\n", MATRICES);
    for (enum shape shape = 0; shape < SHAPES; shape++) {
        int64_t worst_ns = 0;
        for (int i = 0; i < MATRICES; i++) {
            int64_t took_ns = time_ns(site, shape);
            worst_ns = MAX(worst_ns, took_ns);
        }
        printf("  %-30s %.3f ms\n", names[shape], (double)worst_ns / MILLISECOND);
    }
    return 0;
}
