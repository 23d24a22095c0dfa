/* Which GPUs a request gets. */
#include "policy/place.h"

#include "scene.h"

/* Each row is a GPU's links: a digit for that many NVLinks, N for NODE and S for SYS. */
static void build(const char *const *rows)
{
    int count = (int)strlen(rows[0]);
    site = site_reset(count);
    for (int a = 0; a < count; a++) {
        for (int b = 0; b < a; b++) {
            char link = rows[a][b];
            assert_int_equal(link, rows[b][a]);
            int pcie = link == 'N' ? LINK_NODE : LINK_SYS;
            site_link(site, a, b, link > '9' ? pcie : LINK_BOARD + link - '0');
        }
    }
}

static void build_uniform(int count, int nvlinks)
{
    site = site_reset(count);
    for (int a = 0; a < count; a++)
        for (int b = 0; b < a; b++)
            site_link(site, a, b, LINK_BOARD + nvlinks);
}

static const char *const dgx1[] = {"-1122SSS", "1-21S2SS", "12-2SS1S", "212-SSS1",
                                   "2SSS-112", "S2SS1-21", "SS1S12-2", "SSS1212-"};
static const char *const rtx8000[] = {"-NS2", "N-2S", "S2-N", "2SN-"};
static const char *const a6000[] = {"-4NNSSSS", "4-NNSSSS", "NN-4SSSS", "NN4-SSSS",
                                    "SSSS-4NN", "SSSS4-NN", "SSSSNN-4", "SSSSNN4-"};

TEST(a_dgx1_is_split_into_its_two_meshes)
{
    build(dgx1);
    assert_int_equal(ask(ALICE, "gpus=4")->gpus, 0x0f);
    assert_int_equal(ask(ALICE, "gpus=4")->gpus, 0xf0);
    build(dgx1);
    ask(BOB, "on=1");
    assert_int_equal(ask(ALICE, "gpus=4")->gpus, 0xf0);
}

TEST(bridges_count_for_more_than_sockets)
{
    build(rtx8000);
    assert_int_equal(ask(ALICE, "gpus=2")->gpus, 0x9);
    assert_int_equal(ask(ALICE, "gpus=2")->gpus, 0x6);
}

TEST(single_gpus_break_as_few_pairs_as_they_can)
{
    build(a6000);
    ask(BOB, "on=5");
    assert_int_equal(ask(ALICE, "")->gpus, 0x10);
    assert_int_equal(ask(ALICE, "gpus=2")->gpus, 0xc0);
    assert_int_equal(ask(ALICE, "gpus=4")->gpus, 0x0f);
}

TEST(two_pairs_come_from_one_socket)
{
    build(a6000);
    ask(BOB, "on=3");
    assert_int_equal(ask(ALICE, "gpus=4")->gpus, 0xf0);
}

TEST(where_all_links_are_equal_the_first_gpus_are_taken)
{
    build_uniform(4, 4); /* Polaris */
    assert_int_equal(ask(ALICE, "gpus=2")->gpus, 0x3);
    build_uniform(16, 6); /* DGX-2 */
    assert_int_equal(ask(ALICE, "gpus=8")->gpus, 0xff);
    build_uniform(MAX_GPUS, 18);
    assert_int_equal(ask(ALICE, "gpus=32")->gpus, UINT32_MAX);
}

TEST(a_set_is_of_one_model_where_possible)
{
    build(rtx8000);
    for (int g = 2; g < 4; g++)
        text_copy(site->gpus[g].name, sizeof site->gpus[g].name, "other");
    struct job *pair = ask(ALICE, "gpus=2");
    assert_int_equal(pair->gpus, 0x3);
    end(pair);
    assert_int_equal(gpuset_count(ask(ALICE, "gpus=3")->gpus), 3);
}

TEST(one_gpu_is_the_most_capable_and_a_desktop_comes_last)
{
    site = site_reset(4);
    site->world.usage[0].outside_bytes = 900 * MIB;
    site->gpus[1].total_bytes -= 12 * MIB;
    site->gpus[2].capability = 900;
    site->gpus[3].total_bytes = 80 * GIB;
    for (int g = 3; g >= 0; g--)
        assert_int_equal(ask(ALICE, "")->gpus, gpuset_of(g));
}

TEST(a_process_returns_to_the_gpu_where_it_has_a_context)
{
    site = site_reset(3);
    site->gpus[0].total_bytes = 80 * GIB;
    struct job *ending = ask(BOB, "gpus=3"), *job = ask(ALICE, "");
    job->waiter.own = 0x4;
    end(ending);
    assert_int_equal(job->gpus, 0x4);
}

TEST(shares_go_by_load_then_utilisation_then_memory)
{
    site = site_reset(4);
    add_outsider(0, ALICE, 0);
    site->gpus[1].utilization = 50;
    site->world.usage[2].outside_bytes = GIB;
    for (int g = 3; g > 0; g--)
        assert_int_equal(ask(ALICE, "share")->gpus, gpuset_of(g));
}

TEST(eight_shares_land_two_to_a_gpu)
{
    site = site_reset(4);
    int leases[4] = {0};
    for (int i = 0; i < 8; i++)
        leases[gpuset_first(ask(ALICE, "share")->gpus)]++;
    assert_memory_equal(leases, ((int[]){2, 2, 2, 2}), sizeof leases);
}

/* One model, then links, then cost, as one number: higher is better. */
static int64_t merit(gpuset set, const int64_t *costs)
{
    int64_t score = 0, cost = 0;
    bool is_one_model = true;
    for_each_gpu(a, set) {
        cost += costs[a];
        is_one_model &= site->gpus[a].name[0] == site->gpus[gpuset_first(set)].name[0];
        for_each_gpu(b, set & (gpuset_of(a) - 1))
            score += place_link_score(site->gpus[a].links[b]);
    }
    return ((int64_t)is_one_model << 50) + (score << 20) - cost;
}

TEST(the_search_agrees_with_brute_force_on_random_machines)
{
    site = site_reset(16);
    for (int machine = 0; machine < 600; machine++) {
        int64_t costs[MAX_GPUS], best = INT64_MIN;
        int variety = 1 + site_random(site, 12), models = 1 + site_random(site, 3);
        for (int a = 0; a < 16; a++) {
            costs[a] = site_random(site, 5);
            site->gpus[a].name[0] = (char)('A' + site_random(site, models));
            for (int b = 0; b < a; b++)
                site_link(site, a, b, site_random(site, variety));
        }
        gpuset candidates = machine % 20 ? 1 + (gpuset)site_random(site, 0xffff) : 0xffff;
        int count = 1 + site_random(site, gpuset_count(candidates));
        for (gpuset set = candidates; set; set = (set - 1) & candidates)
            if (gpuset_count(set) == count)
                best = MAX(best, merit(set, costs));
        gpuset chosen = place_best(&site->world.machine, candidates, count, costs);
        assert_true(gpuset_count(chosen) == count && !(chosen & ~candidates));
        assert_int_equal(merit(chosen, costs), best);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_dgx1_is_split_into_its_two_meshes),
        cmocka_unit_test(bridges_count_for_more_than_sockets),
        cmocka_unit_test(single_gpus_break_as_few_pairs_as_they_can),
        cmocka_unit_test(two_pairs_come_from_one_socket),
        cmocka_unit_test(where_all_links_are_equal_the_first_gpus_are_taken),
        cmocka_unit_test(a_set_is_of_one_model_where_possible),
        cmocka_unit_test(one_gpu_is_the_most_capable_and_a_desktop_comes_last),
        cmocka_unit_test(a_process_returns_to_the_gpu_where_it_has_a_context),
        cmocka_unit_test(shares_go_by_load_then_utilisation_then_memory),
        cmocka_unit_test(eight_shares_land_two_to_a_gpu),
        cmocka_unit_test(the_search_agrees_with_brute_force_on_random_machines),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
