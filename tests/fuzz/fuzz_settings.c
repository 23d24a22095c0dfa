/* Settings are sane or refused, a refusal changes nothing, and a file saved on Windows means the
 * same. */
#include "fuzz.h"
#include "state/settings.h"

#include <sys/mman.h>

static bool load(const char *text, bool as_windows, struct settings *settings)
{
    auto_file FILE *file = fdopen(memfd_create("settings", 0), "w");
    REQUIRE(file);
    fputs(as_windows ? "\xef\xbb\xbf" : "", file);
    for (; *text; text++) {
        fputs(as_windows && *text == '\n' ? "\r" : "", file);
        fputc(*text, file);
    }
    fflush(file);
    setenv("GPULEASE_CONFIG", word_of("/proc/self/fd/%d", fileno(file)).text, 1);
    struct gpulease_error error;
    *settings = (struct settings){.cooldown_ns = UNKNOWN};
    bool is_good = succeeded(settings_load(settings, &error), &error);
    REQUIRE(is_good == (settings->cooldown_ns >= 0));
    return is_good;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    auto_free char *text = text_of(data, size);
    if (strcasestr(text, "admin")) /* admin_group would ask the machine's name service */
        return 0;
    struct settings plain, windows;
    bool is_good = load(text, false, &plain);
    /* It may be half in that form already, or so long that a mark takes a line past the limit. */
    if (strpbrk(text, "\r\xef") || size > 150)
        windows = plain;
    else
        REQUIRE(load(text, true, &windows) == is_good);
    if (!is_good)
        return 0;
    const struct policy *a = &plain.policy, *b = &windows.policy;
    REQUIRE(a->keep_ns == b->keep_ns && a->leave_free == b->leave_free &&
            a->most_per_user == b->most_per_user);
    REQUIRE(a->preempts_fairly == b->preempts_fairly && a->min_run_ns == b->min_run_ns);
    REQUIRE(strcmp(plain.ignore_programs, windows.ignore_programs) == 0);
    REQUIRE(plain.policy.keep_ns >= 0 && plain.policy.leave_free >= 0);
    REQUIRE(plain.policy.most_per_user > 0 && plain.max_time_ns > 0 && plain.driver_timeout_ns > 0);
    gpuset excluded;
    REQUIRE(!plain.exclude_gpus[0] ||
            !machine_select(machine_of_eight(), "", plain.exclude_gpus, true, &excluded, NULL));
    return 0;
}
