#include "cli/doctor/folder.h"

#include "lease/usage.h"
#include "os/mount.h"

#include <libgen.h>
#include <sys/statvfs.h>

#define NETWORK_TYPES                                                                           \
    "nfs,nfs4,cifs,smb3,lustre,gpfs,ceph,beegfs,afs,panfs,wekafs,9p,fuse.sshfs,fuse.glusterfs," \
    "fuse.ceph-fuse"
#define LEAST_FREE_BYTES MIB

static void check_mode(struct doctor *doctor, int dir)
{
    char path[PATH_MAX];
    struct stat status;
    if (fstat(dir, &status) == 0 && (status.st_mode & (S_ISVTX | 0777)) != 0777 &&
        realpath(word_of("/proc/self/fd/%d", dir).text, path))
        doctor_finds(doctor, LEVEL_PROBLEM,
                     "%s has mode %04o, so not every user can queue there and clear away dead "
                     "records; run `chmod 0777 %s`",
                     path, status.st_mode & 07777, path);
}

static void check_reach(struct doctor *doctor, const char *path)
{
    char copy[PATH_MAX];
    struct stat status;
    text_copy(copy, sizeof copy, path);
    for (char *above = dirname(copy); above[1]; above = dirname(above)) {
        if (stat(above, &status) < 0 || status.st_mode & S_IXOTH)
            continue;
        doctor_finds(doctor, LEVEL_NOTE,
                     "%s keeps other users from the state folder; if they use these GPUs, set "
                     "GPULEASE_DIR to one place that all can reach",
                     above);
        return;
    }
}

static void check_disk(struct doctor *doctor, const struct folder *folder)
{
    struct statvfs disk;
    if (fstatvfs(folder->root, &disk) < 0)
        return;
    if (disk.f_flag & ST_RDONLY)
        doctor_finds(doctor, LEVEL_PROBLEM, "%s is mounted read-only; mount it for writing",
                     folder->path);
    else if ((disk.f_blocks && disk.f_bavail * disk.f_frsize < LEAST_FREE_BYTES) ||
             (disk.f_files && !disk.f_favail))
        doctor_finds(doctor, LEVEL_PROBLEM, "the disk of %s is full; free some space on it",
                     folder->path);
}

/* A sign of users outside this container: they are in no process list. */
static bool has_unseen_users(const struct doctor *doctor)
{
    for (int g = 0; g < doctor->machine.count && !doctor->node.reading->use_count; g++)
        if (!doctor->machine.gpus[g].unified &&
            doctor->machine.gpus[g].used_bytes >
                usage_allowance_bytes(&doctor->node.settings, &doctor->machine.gpus[g]))
            return true;
    return false;
}

static void check_sharing(struct doctor *doctor, const char *path)
{
    struct mount_place own, first;
    if (!mount_locate("/proc/self/mountinfo", path, &own))
        return;
    const char *job = getenv("SLURM_JOB_ID");
    bool is_apart = mount_locate("/proc/1/mountinfo", path, &first) &&
                    (own.device != first.device || strcmp(own.inner, first.inner) != 0);
    if (text_lists(NETWORK_TYPES, own.type))
        doctor_finds(doctor, LEVEL_PROBLEM,
                     "%s is on a network file system (%s), whose locks are slow and outlast a "
                     "crash; set GPULEASE_DIR to a local disk for all users",
                     path, own.type);
    else if (strstr(own.inner, "/systemd-private-"))
        doctor_finds(doctor, LEVEL_PROBLEM,
                     "%s is private to this service, so others would be given the same GPUs; add "
                     "BindPaths=%s to its unit, or turn off PrivateTmp",
                     path, path);
    else if (job && (is_apart || strstr(own.inner, word_of("/.%s/", job).text)))
        doctor_finds(doctor, LEVEL_PROBLEM,
                     "%s is private to this Slurm job, so its leases are hidden from others; set "
                     "GPULEASE_DIR to a local folder that Slurm does not replace",
                     path);
    else if (is_apart)
        doctor_finds(doctor, LEVEL_PROBLEM,
                     "%s is another folder here than for the rest of the machine, so others would "
                     "be given the same GPUs; bind the machine's folder there",
                     path);
    else if (text_lists("overlay,fuse.fuse-overlayfs,fuse-overlayfs", own.type))
        doctor_finds(doctor, has_unseen_users(doctor) ? LEVEL_PROBLEM : LEVEL_NOTE,
                     "%s is private to this container, which is safe only if nobody else uses its "
                     "GPUs; to share them, start it with `-v %s:%s`",
                     path, path, path);
}

/* Only the leases can tell which memory has no owner. */
static void check_unexplained(struct doctor *doctor, const struct folder *folder)
{
    auto_snapshot struct snapshot snapshot = {.folder = folder,
                                              .settings = &doctor->node.settings,
                                              .reading = doctor->node.reading,
                                              .read_only = true};
    if (snapshot_take(&snapshot, 0, NULL) < 0)
        return;
    for (int g = 0; g < doctor->machine.count; g++)
        if (snapshot.world.usage[g].unexplained)
            doctor_finds(doctor, LEVEL_NOTE,
                         "GPU %s counts as busy, since %s is in use with no visible owner; if no "
                         "job is using it, set unexplained_memory above that in %s",
                         gpu_number(&snapshot.gpus[g]).text,
                         size_text(snapshot.world.usage[g].outside_bytes).text, settings_path());
}

void check_folder(struct doctor *doctor)
{
    struct gpulease_error error;
    auto_folder struct folder folder = FOLDER_CLOSED;
    char path[PATH_MAX];
    if (folder_open(&folder, &error) < 0) {
        doctor_finds(doctor, LEVEL_PROBLEM, "%s", error.message);
        return;
    }
    size_t findings = json_array_size(doctor->findings);
    check_mode(doctor, folder.root);
    check_mode(doctor, folder.live);
    check_mode(doctor, folder.held);
    check_disk(doctor, &folder);
    struct queue_file queue_file;
    if (queue_file_open(&queue_file, &folder, false, &error) < 0)
        doctor_finds(doctor, LEVEL_PROBLEM, "%s", error.message);
    queue_file_close(&queue_file);
    if (realpath(folder.path, path)) {
        check_reach(doctor, path);
        check_sharing(doctor, path);
    }
    if (json_array_size(doctor->findings) == findings)
        doctor_finds(doctor, LEVEL_OK, "%s is on a local disk and open to all users", folder.path);
    doctor->check = "memory";
    if (doctor->node.reading)
        check_unexplained(doctor, &folder);
}
