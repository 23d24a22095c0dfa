/* Dividing GPUs among ranks. */
#include "rank/partition.h"

#include "unit.h"

#include <inttypes.h>

#define GPUS 8

static struct gpu gpus[GPUS];
static const struct machine machine = {GPUS, gpus};
static cpu_set_t cpus[MAX_RANKS];

/* GPUs 2n and 2n + 1 are near CPU 3 - n, the reverse order of many real machines. */
static int build_machine(void **state)
{
    (void)state;
    for (int g = 0; g < GPUS; g++) {
        gpu_init(&gpus[g]);
        gpus[g].cpus[0] = 8U >> g / 2;
    }
    return 0;
}

/* One digit for each rank: the CPU that it is bound to. */
static struct rank_group bound_to(const char *digits, int per_rank)
{
    memset(cpus, 0, sizeof cpus);
    for (int rank = 0; digits[rank]; rank++)
        CPU_SET(digits[rank] - '0', &cpus[rank]);
    return (struct rank_group){(int)strlen(digits), per_rank, cpus};
}

static struct word deal_text(struct rank_group group, gpuset set)
{
    gpuset sets[MAX_RANKS];
    struct word text = {""};
    for (int rank = 0, assigned = partition_gpus(&group, &machine, set, sets) != 0;
         assigned && rank < group.ranks; rank++)
        text_append(text.text, sizeof text.text, "%s%" PRIx64, rank ? " " : "", sets[rank]);
    return text;
}

TEST(the_total_is_what_the_ranks_can_use)
{
    static const struct {
        int ranks, per_rank;
        const char *count, *expected; /* the range, or words of the refusal */
    } rows[] = {
        {3, 0, NULL, "3-3"},       {2, 4, NULL, "8-8"},  {3, 3, NULL, "share with -n 6"},
        {1, 9, "all", "only 8"},   {9, 0, "2", "2-2"},   {2, 0, "5", "4-4"},
        {2, 1, "5", "2-2"},        {4, 2, "1-7", "2-6"}, {2, 2, "all", "4-4"},
        {9, 2, "all", "0-0"},      {2, 0, "all", "0-0"}, {2, 2, "3", "a multiple"},
        {2, 2, "1", "a multiple"}, {1, 2, "3", "2-2"},
    };
    for_each_row(row, rows) {
        struct gpulease_request request;
        struct gpulease_error error;
        request_init(&request);
        if (row->count)
            gpulease_request_set(&request, "gpus", row->count, NULL);
        if (partition_count(&(struct rank_group){row->ranks, row->per_rank, NULL}, GPUS, &request,
                            &error))
            check_row(error.message, strstr(error.message, row->expected));
        else
            assert_string_equal(word_of("%d-%d", request.terms.least, request.terms.most).text,
                                row->expected);
    }
}

TEST(sets_go_round_in_order)
{
    assert_string_equal(deal_text((struct rank_group){2, 2, NULL}, 0x0f).text, "3 c");
    assert_string_equal(deal_text((struct rank_group){5, 0, NULL}, 0xa0).text, "20 80 20 80 20");
    assert_string_equal(deal_text((struct rank_group){2, 0, NULL}, 0x1f).text, "3 c");
    assert_string_equal(deal_text((struct rank_group){2, 2, NULL}, 0x01).text, "");
}

TEST(a_set_follows_the_links)
{
    gpus[0].links[3] = gpus[3].links[0] = LINK_BOARD + 2;
    assert_string_equal(deal_text((struct rank_group){2, 2, NULL}, 0x0f).text, "9 6");
    gpus[0].links[3] = gpus[3].links[0] = LINK_UNKNOWN;
}

TEST(bound_ranks_get_near_sets_and_the_load_stays_even)
{
    assert_string_equal(deal_text(bound_to("0123", 2), 0xff).text, "c0 30 c 3");
    assert_string_equal(deal_text(bound_to("213", 1), 0x15).text, "4 10 1");
    assert_string_equal(deal_text(bound_to("93", 1), 0x05).text, "4 1");
    assert_string_equal(deal_text(bound_to("3333", 1), 0x05).text, "1 4 1 4");
}

TEST(favourites_are_near_where_they_can_be)
{
    struct rank_group group = bound_to("02", 1);
    assert_int_equal(partition_near_gpus(&group, &machine, 0xff), 0xcc);
    assert_int_equal(partition_preferred(&group, &machine, 0xff, 2), 0x44);
    assert_int_equal(partition_preferred(&group, &machine, 0xff, 4), 0xcc);
    assert_int_equal(partition_preferred(&group, &machine, 0x3e, 2), 0x06);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_total_is_what_the_ranks_can_use),
        cmocka_unit_test(sets_go_round_in_order),
        cmocka_unit_test(a_set_follows_the_links),
        cmocka_unit_test(bound_ranks_get_near_sets_and_the_load_stays_even),
        cmocka_unit_test(favourites_are_near_where_they_can_be),
    };
    return cmocka_run_group_tests(tests, build_machine, NULL);
}
