#include "model/site.h"

#include "unit.h"

TEST(options_become_terms)
{
    static const struct {
        const char *options;
        struct terms terms;
    } rows[] = {
        {"", {.least = 1, .most = 1}},
        {"gpus=2-4", {.least = 2, .most = 4}},
        {"gpus=ALL", {.least = ALL_GPUS, .most = ALL_GPUS}},
        {"gpus=3 priority=-2", {.least = 3, .most = 3, .priority = -2}},
        {"share", {1, 1, .share = 1}},
        {"share=no mps=no", {1, 1}},
        {"mps", {1, 1, .share = 1, .mps = 1}},
        {"with_outsiders", {1, 1, .share = 1, .with_outsiders = 1}},
        {"per-gpu=2", {1, 1, .share = 1, .per_gpu = 2}},
        {"vram=10G share=no", {1, 1, .share = 1, .vram_bytes = 10 * GIB}},
        {"vram=10G vram=25%", {1, 1, .share = 1, .vram_ppm = 250000}},
    };
    for_each_row(row, rows) {
        struct terms terms = site_request(row->options).terms;
        check_row(row->options, memcmp(&terms, &row->terms, sizeof terms) == 0);
    }
}

TEST(a_bad_value_is_refused_and_changes_nothing)
{
    static char long_text[4000] = "1";
    memset(long_text + 1, ' ', sizeof long_text - 3);
    long_text[sizeof long_text - 2] = 'x';
    static const struct {
        const char *option, *value, *words;
    } rows[] = {
        {"gpus", "0", "not a count"},
        {"gpus", "4-2", "not a count"},
        {"gpus", "0,1", "--on picks"},
        {"gpus", "1-all", "not a count"},
        {"gpus", long_text, "not a count"},
        {"vram", "0", "under 1M"},
        {"vram", "200%", "percentage"},
        {"per-gpu", "0", "from 1 to 256"},
        {"on", "cuda:0", "names no GPU"},
        {"on", long_text, "the limit is"},
        {"label", " ", "empty"},
        {"label", long_text, "limit is 127"},
        {"min-cc", "80", "write 8.0"},
        {"min-cc", long_text, "write 8.0"},
        {"time", "30", "no unit"},
        {"time", "0", "leave it out"},
        {"mps", "maybe", "yes nor no"},
        {"gpu", "1", "unknown option"},
    };
    for_each_row(row, rows) {
        struct gpulease_error error;
        struct gpulease_request request = site_request("label=mine on=1"), before = request;
        int result = gpulease_request_set(&request, row->option, row->value, &error);
        check_refused(row->option, result, GPULEASE_INVALID, &error, row->words);
        assert_memory_equal(&request.terms, &before.terms, sizeof request.terms);
        assert_string_equal(request.label, "mine");
        assert_string_equal(request.on, "1");
    }
}

TEST(the_default_label_holds_no_secrets)
{
    static const struct {
        char *argv[5];
        const char *label;
    } rows[] = {
        {{"/usr/bin/python3", "-u", "src/train.py", "other.py"}, "python3 train.py"},
        {{"./solver", "--token", "hunter2"}, "solver"},
        {{"python", "--key=a.py", "https://u:p@h/a.py"}, "python"},
        {{"bash", "-c", "TOKEN=x ./go.sh"}, "bash"},
        {{"python train.py --token a/b"}, "python"},
        {{"TOKEN=a/b", "go.sh"}, "TOKEN go.sh"},
        {{NULL}, ""},
    };
    for_each_row(row, rows) {
        struct gpulease_request request = site_request("");
        request_default_label(&request, row->argv);
        assert_string_equal(request.label, row->label);
    }
    struct gpulease_request labelled = site_request("label=mine");
    request_default_label(&labelled, rows[0].argv);
    assert_string_equal(labelled.label, "mine");
}

TEST(filters_go_by_the_size_on_the_box)
{
    static const struct numbered cards[] = {
        {"H100 80GB", 81559}, {"L40S", 46068}, {"RTX 4090", 24564}, {"Tesla T4", 15360}};
    static const struct numbered rows[] = {
        {"min-total-vram=80G", 0x1}, {"min-total-vram=81G", 0x0}, {"min-total-vram=48G", 0x3},
        {"min-total-vram=25G", 0x3}, {"min-total-vram=24G", 0x7}, {"min-total-vram=16G", 0xf},
        {"model=rtx", 0x4},          {"min-cc=8", 0x7},           {"min-cc=8.7", 0x0},
    };
    struct site *site = site_reset(LENGTH(cards));
    for (int g = 0; g < LENGTH(cards); g++) {
        text_copy(site->gpus[g].name, sizeof site->gpus[g].name, cards[g].text);
        site->gpus[g].total_bytes = cards[g].number * MIB;
    }
    site->gpus[3].capability = 705;
    for_each_row(row, rows) {
        struct gpulease_request request = site_request(row->text);
        check_row(row->text,
                  request_filter(&request, &site->world.machine, 0xf) == (gpuset)row->number);
    }
}

static void set_option(const char *name, const char *value, void *request)
{
    assert_int_equal(request_set(request, name, name, value, NULL), 0);
}

TEST(a_written_request_reads_back_the_same)
{
    static const char *const examples[][2] = {
        {"gpus", "2-4"}, {"gpus", "all"},    {"vram", "1.3G"},          {"vram", "12.34%"},
        {"share", ""},   {"per-gpu", "3"},   {"with-outsiders", ""},    {"mps", ""},
        {"on", "0-2"},   {"model", "H100"},  {"min-total-vram", "40G"}, {"min-cc", "8.6"},
        {"wait", "0"},   {"time", "1h1.5s"}, {"priority", "-4"},        {"label", "a b"},
        {"late", ""},    {"uuid", ""},       {"no-hook", ""},           {"preemptible", ""},
        {"idle", "15m"}, {"vram", "auto"},
    };
    static struct gpulease_request given, copy;
    for (const struct request_option *option = request_options; option->name; option++) {
        int tried = 0;
        for (int i = 0; i < LENGTH(examples); i++) {
            if (strcmp(examples[i][0], option->name) != 0)
                continue;
            request_init(&given);
            request_init(&copy);
            set_option(option->name, examples[i][1], &given);
            request_write(&given, set_option, &copy);
            // NOLINTNEXTLINE(bugprone-suspicious-memory-comparison): static, so the padding is zero
            check_row(option->name, memcmp(&given, &copy, sizeof given) == 0);
            tried++;
        }
        check_row(option->name, tried > 0);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(options_become_terms),
        cmocka_unit_test(a_bad_value_is_refused_and_changes_nothing),
        cmocka_unit_test(a_written_request_reads_back_the_same),
        cmocka_unit_test(the_default_label_holds_no_secrets),
        cmocka_unit_test(filters_go_by_the_size_on_the_box),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
