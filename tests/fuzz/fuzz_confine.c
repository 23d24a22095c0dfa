/* Whatever a program makes of CUDA_VISIBLE_DEVICES, it gets only its lease's GPUs, each at most
 * once, and is left as it is if it asks for those again. It may damage the hook's note too. */
#include "fuzz.h"
#include "lease/hook_setup.h"

/* The input's lines are the note and the lease's UUIDs. setenv would keep every value for ever. */
static void check_note(const char *text)
{
    int length = (int)strcspn(text, "\n");
    auto_free char *note_item = NULL, *uuids_item = NULL;
    REQUIRE(asprintf(&note_item, "GPULEASE_HOOK=%.*s", length, text) > 0 && !putenv(note_item));
    REQUIRE(asprintf(&uuids_item, "GPULEASE_UUIDS=%s", text + length + (text[length] != 0)) > 0 &&
            !putenv(uuids_item));
    struct hook_note note, reread;
    struct confinement confinement;
    auto_variables struct variables variables = {0};
    if (hook_note_get(&note)) {
        confine("1,0,GPU-b,7", note.gpus, note.is_share, &confinement);
        confine(NULL, note.gpus, false, &confinement);
        hook_note_put(&note, &variables);
        REQUIRE(!putenv(variables.items[0]) && hook_note_get(&reread));
        REQUIRE(reread.folder == note.folder && reread.is_share == note.is_share &&
                strcmp(reread.gpus.numbers, note.gpus.numbers) == 0);
    }
    unsetenv("GPULEASE_HOOK");
    unsetenv("GPULEASE_UUIDS");
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static const char *const uuids[] = {"GPU-aa", "GPU-bb", "GPU-bc"};
    const struct lease_gpus lease = {"GPU-aa,GPU-bb,GPU-bc", "1,3,6"};
    auto_free char *text = text_of(data, size);
    struct confinement first, second;
    check_note(text);
    confine(text, lease, size % 2, &first);
    int count = 0;
    for (int i = 0; i < LENGTH(uuids); i++)
        count += text_lists(first.uuids, uuids[i]);
    if (!*first.uuids)
        return 0;
    REQUIRE(count == text_count_listed(first.uuids) && count == text_count_listed(first.numbers));

    confine(first.numbers, lease, false, &second);
    REQUIRE(!second.is_redirected && strcmp(first.uuids, second.uuids) == 0);
    return 0;
}
