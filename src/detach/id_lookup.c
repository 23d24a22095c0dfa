#include "detach/id_lookup.h"

#include "detach/store.h"
#include "state/history_reader.h"
#include "state/queue_file.h"

#define ID_LENGTH 8
#define MOST_CANDIDATES 8

struct search {
    uint64_t start; /* the bits that were typed, with a 1 above them */
    int unknown_bits;
    const struct folder *folder; /* if it is set, only live records match */
    int count;
    uint64_t ids[MOST_CANDIDATES + 1];
};

static bool is_live(const struct folder *folder, uint64_t id)
{
    auto_control struct control control = control_open(folder, id);
    return control.recipient != RECIPIENT_NONE;
}

static void consider(struct search *search, uint64_t id)
{
    if (!id || (id | (ID_MASK + 1)) >> search->unknown_bits != search->start ||
        search->count == LENGTH(search->ids))
        return;
    for (int i = 0; i < search->count; i++)
        if (search->ids[i] == id)
            return;
    if (!search->folder || is_live(search->folder, id))
        search->ids[search->count++] = id;
}

static int consider_name(const char *name, void *search)
{
    consider(search, id_parse(name));
    return 0;
}

static void consider_line(const struct history_line *line, void *search)
{
    consider(search, line->id);
}

/* The tickets are much quicker to read than the waiters' folder. Waiters come first, since a record
 * moves from there to the leases. */
static void search_live(struct search *search, const struct folder *folder)
{
    struct queue_file queue_file;
    search->folder = folder;
    queue_file_open(&queue_file, folder, false, NULL);
    for (int i = 0; i < queue_file.count; i++)
        consider(search, queue_file.tickets[i] & ID_MASK);
    queue_file_close(&queue_file);
    directory_list(folder->held, consider_name, search);
    search->folder = NULL;
}

static void search_all(struct search *search, unsigned scopes)
{
    auto_folder struct folder folder = FOLDER_CLOSED;
    auto_store struct store store = STORE_CLOSED;
    bool has_folder = scopes != IDS_STORED && folder_open(&folder, NULL) == 0;
    if (has_folder && scopes & IDS_LIVE)
        search_live(search, &folder);
    if (scopes & IDS_STORED && store_open(&store, false, NULL) == 0) {
        directory_list(store.unfinished, consider_name, search);
        directory_list(store.finished, consider_name, search);
    }
    if (has_folder && scopes & IDS_HISTORY && !search->count)
        history_read_all(&(struct history_reader){consider_line, search}, &folder);
}

static int fail_ambiguous(const struct search *search, const char *start,
                          struct gpulease_error *error)
{
    char list[128] = "";
    for (int i = 0; i < MIN(search->count, MOST_CANDIDATES); i++)
        text_append(list, sizeof list, "%s%s", i ? ", " : "", id_text(search->ids[i]).text);
    return fail(error, GPULEASE_INVALID, "'%s' is the start of several ids: %s%s", start, list,
                search->count > MOST_CANDIDATES ? " and more" : "");
}

int id_lookup(const char *name, unsigned scopes, uint64_t *id, struct gpulease_error *error)
{
    if ((*id = id_parse(name)))
        return 0;
    auto_free char *copy = strdup(name);
    if (!copy)
        return fail_memory(error);
    const char *start = text_trim(copy);
    int missing = ID_LENGTH - (int)strlen(start);
    /* Filled up with a digit other than 0, any start of an id is an id. */
    uint64_t filled =
        *start && missing > 0 ? id_parse(word_of("%s%.*s", start, missing, "1111111").text) : 0;
    struct search search = {.unknown_bits = 5 * MAX(missing, 0)};
    search.start = (filled | (ID_MASK + 1)) >> search.unknown_bits;
    if (filled)
        search_all(&search, scopes);
    if (search.count > 1)
        return fail_ambiguous(&search, start, error);
    *id = search.ids[0];
    return *id ? 0
               : fail(error, GPULEASE_INVALID, "'%.64s' is not an id, or the start of one; %s",
                      name,
                      scopes == IDS_STORED ? "`gpulease logs` lists your jobs"
                                           : "see `gpulease status`");
}
