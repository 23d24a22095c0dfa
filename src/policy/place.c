#include "policy/place.h"

#define MOST_STEPS 100000 /* 16 candidates take at most 24,310 */

struct choice {
    gpuset gpus;
    int score;
    int64_t cost;
};

struct search {
    int count;
    int gpus[MAX_GPUS];
    int64_t costs[MAX_GPUS], least_cost;
    int16_t scores[MAX_GPUS][MAX_GPUS];
    int top_score;
    int steps;
    struct choice best;
};

int place_degree(const struct machine *machine, gpuset set, int g)
{
    int degree = 0;
    for_each_gpu(other, set & ~gpuset_of(g))
        degree += place_link_score(machine->gpus[g].links[other]);
    return degree;
}

static bool beats(int score, int64_t cost, const struct choice *best)
{
    return !best->gpus || score > best->score || (score == best->score && cost < best->cost);
}

/* Adds `left` more candidates, from position `from` on. gains[i] is what i would add to the score.
 */
// NOLINTNEXTLINE(misc-no-recursion): at most MAX_GPUS deep
static void extend(struct search *search, struct choice so_far, const int *gains, int from,
                   int left)
{
    int top_gain = 0;
    for (int i = from; i < search->count; i++)
        top_gain = MAX(top_gain, gains[i]);
    int bound = so_far.score + left * top_gain + left * (left - 1) / 2 * search->top_score;

    for (int i = from; i + left <= search->count; i++) {
        if (!beats(bound, so_far.cost + left * search->least_cost, &search->best) ||
            (++search->steps > MOST_STEPS && search->best.gpus))
            return;
        struct choice next = {so_far.gpus | gpuset_of(search->gpus[i]), so_far.score + gains[i],
                              so_far.cost + search->costs[i]};
        if (left > 1) {
            int next_gains[MAX_GPUS];
            for (int j = i + 1; j < search->count; j++)
                next_gains[j] = gains[j] + search->scores[i][j];
            extend(search, next, next_gains, i + 1, left - 1);
        } else if (beats(next.score, next.cost, &search->best)) {
            search->best = next;
        }
    }
}

static void improve(struct choice *best, const struct machine *machine, gpuset candidates,
                    int count, const int64_t *costs)
{
    struct search search;
    search.count = search.top_score = search.steps = 0;
    search.least_cost = INT64_MAX;
    search.best = *best;
    for_each_gpu(g, candidates) {
        int at = search.count++;
        search.gpus[at] = g;
        search.costs[at] = costs[g];
        search.least_cost = MIN(search.least_cost, costs[g]);
        for (int i = 0; i < at && count > 1; i++) {
            int score = place_link_score(machine->gpus[search.gpus[i]].links[g]);
            search.scores[i][at] = (int16_t)score;
            search.top_score = MAX(search.top_score, score);
        }
    }
    if (count > 0)
        extend(&search, (struct choice){0}, (int[MAX_GPUS]){0}, 0, count);
    *best = search.best;
}

gpuset place_best(const struct machine *machine, gpuset candidates, int count,
                  const int64_t costs[MAX_GPUS])
{
    struct choice best = {0};
    for (gpuset rest = count > 1 ? candidates : 0; rest;) {
        const char *name = machine->gpus[gpuset_first(rest)].name;
        gpuset model = 0;
        for_each_gpu(g, rest)
            model |= strcmp(machine->gpus[g].name, name) == 0 ? gpuset_of(g) : 0;
        if (gpuset_count(model) >= count)
            improve(&best, machine, model, count, costs);
        rest &= ~model;
    }
    if (!best.gpus)
        improve(&best, machine, candidates, count, costs);
    return best.gpus;
}
