/* server/ctl/doctor/store.c - whether mail that got its 250 would survive a power cut. It only
 * reads. */
#include <errno.h>
#include <libgen.h>
#include <mntent.h>
#include <string.h>
#include <sys/statvfs.h>

#include "server/config/store_choice.h"
#include "server/ctl/doctor/doctor.h"
#include "server/ctl/words.h"
#include "storage/mongo/mongo.h"

enum { MEGABYTE = 1 << 20, LITTLE_ROOM = 1 << 30 };

static const struct {
    const char *types; /* Without subtypes, as in fuse.sshfs. */
    enum verdict verdict;
    const char *trouble;
} unsafe_file_systems[] = {
    { "tmpfs ramfs devtmpfs", VERDICT_FAILURE, "which a reboot empties" },
    { "nfs nfs4 cifs smb3 9p ceph lustre", VERDICT_FAILURE,
      "a network file system, where SQLite's log and locks are not safe" },
    { "fuse fuseblk virtiofs", VERDICT_WARNING, "which may ignore flushes" },
    { "overlay", VERDICT_WARNING, "which goes with its container" },
};

static const char *const options_against_flushes[] = {
    "nobarrier", "barrier=0", "barrier=none", "fsync_mode=nobarrier", "volatile", "fsync=volatile",
};

static void judge_mount(struct doctor *doctor, const char *type, const char *options)
{
    size_t before = doctor->counts[VERDICT_WARNING] + doctor->counts[VERDICT_FAILURE];
    for (size_t i = 0; i < COUNT_OF(unsafe_file_systems); i++)
        if (lists(unsafe_file_systems[i].types, ' ', (struct span){ type, strcspn(type, ".") }))
            found(doctor, unsafe_file_systems[i].verdict,
                  "is on %s, %s; move queue.path to a local disk", type,
                  unsafe_file_systems[i].trouble);
    for (size_t i = 0; i < COUNT_OF(options_against_flushes); i++)
        if (lists(options, ',', span_of(options_against_flushes[i])))
            found(doctor, VERDICT_FAILURE,
                  "is mounted with %s, so a power cut can lose mail; mount it without",
                  options_against_flushes[i]);
    if (lists(options, ',', SPAN("ro")))
        found(doctor, VERDICT_FAILURE, "is mounted read-only; mount it for writing");
    if (doctor->counts[VERDICT_WARNING] + doctor->counts[VERDICT_FAILURE] == before)
        found(doctor, VERDICT_OK, "is on %s, with no option against flushes", type);
}

static bool is_below(const char *path, const char *folder)
{
    size_t len = strlen(folder);
    return len == 1 || (strncmp(path, folder, len) == 0 && (path[len] == '/' || path[len] == '\0'));
}

static void check_mount(struct doctor *doctor, const char *path)
{
    FILE *table = setmntent("/proc/self/mounts", "re");
    char *type = NULL, *options = NULL;
    size_t longest = 0;
    for (const struct mntent *mount; table != NULL && (mount = getmntent(table)) != NULL;) {
        if (strlen(mount->mnt_dir) < longest || !is_below(path, mount->mnt_dir))
            continue;
        longest = strlen(mount->mnt_dir);
        free(type);
        free(options);
        type = xstrdup(mount->mnt_type);
        options = xstrdup(mount->mnt_opts);
    }
    if (table != NULL)
        endmntent(table);
    if (type != NULL)
        judge_mount(doctor, type, options);
    else
        found(doctor, VERDICT_WARNING, "cannot tell its file system; mount /proc");
    free(type);
    free(options);
}

static void check_room(struct doctor *doctor, const char *path, int64_t min_free)
{
    struct statvfs disk;
    if (statvfs(path, &disk) != 0) {
        found(doctor, VERDICT_WARNING, "cannot tell its free space: %s", strerror(errno));
        return;
    }
    int64_t room = (int64_t)(disk.f_bavail * disk.f_frsize);
    long long megabytes = room / MEGABYTE;
    if (room <= min_free)
        found(doctor, VERDICT_FAILURE,
              "has %lld MB free, under queue.minFree, so mail is refused; make room", megabytes);
    else if (room - min_free < LITTLE_ROOM)
        found(doctor, VERDICT_WARNING, "has %lld MB free, too little for a backlog; make room",
              megabytes);
    else
        found(doctor, VERDICT_OK, "has %lld MB free", megabytes);
}

static void check_embedded(struct doctor *doctor, const struct queue_config *queue)
{
    /* Until the first start has made the folder, its nearest parent stands in for it. */
    char *copy = xstrdup(queue->path), *real;
    for (char *at = copy;
         (real = realpath(at, NULL)) == NULL && errno == ENOENT && strcmp(at, ".") != 0;)
        at = dirname(at);
    doctor_turn_to(doctor, "store", queue->path);
    if (real != NULL) {
        check_mount(doctor, real);
        check_room(doctor, real, queue->min_free);
    } else if (!found_denial(doctor, span_of(strerror(errno)), "a folder above it")) {
        found(doctor, VERDICT_FAILURE, "cannot be reached: %s; mend queue.path", strerror(errno));
    }
    free(real);
    free(copy);
}

/* The caller destroys *reply, whatever the result. */
static bool ask_server(struct doctor *doctor, mongoc_client_t *client, const char *name,
                       const char *about, bson_t *reply)
{
    bson_t *command = BCON_NEW(name, BCON_INT32(1));
    bson_error_t error;
    bool answered = mongoc_client_command_simple(client, "admin", command, NULL, reply, &error);
    bson_destroy(command);
    if (!answered)
        found(doctor, VERDICT_WARNING, "cannot tell %s (%s); the role clusterMonitor allows that",
              about, error.message);
    return answered;
}

static bool is_false(const bson_t *document, const char *path)
{
    bson_iter_t top, value;
    return bson_iter_init(&top, document) && bson_iter_find_descendant(&top, path, &value) &&
           !bson_iter_as_bool(&value);
}

static size_t count_items(const bson_t *document, const char *array)
{
    bson_iter_t field, item;
    size_t count = 0;
    if (bson_iter_init_find(&field, document, array) && bson_iter_recurse(&field, &item))
        while (bson_iter_next(&item))
            count++;
    return count;
}

static void check_journal(struct doctor *doctor, mongoc_client_t *client)
{
    bson_t reply;
    if (ask_server(doctor, client, "getCmdLineOpts", "whether it has a journal", &reply)) {
        if (span_is(span_of(get_text(&reply, "parsed.storage.engine")), "inMemory"))
            found(doctor, VERDICT_FAILURE, "keeps its data in memory; use WiredTiger");
        else if (is_false(&reply, "parsed.storage.journal.enabled"))
            found(doctor, VERDICT_FAILURE, "has no journal; start it without --nojournal");
        else
            found(doctor, VERDICT_OK, "has a journal");
    }
    bson_destroy(&reply);
}

static void check_replica_set(struct doctor *doctor, mongoc_client_t *client, const bson_t *hello)
{
    found(doctor, VERDICT_OK, "is the replica set %s; members with data: %zu",
          get_text(hello, "setName"), count_items(hello, "hosts") + count_items(hello, "passives"));
    if (count_items(hello, "arbiters") > 0)
        found(doctor, VERDICT_WARNING,
              "has an arbiter, so writes can stop when one member is down; use one with data");
    bson_t reply;
    if (ask_server(doctor, client, "replSetGetConfig", "how a majority journals", &reply)) {
        if (is_false(&reply, "config.writeConcernMajorityJournalDefault"))
            found(doctor, VERDICT_FAILURE,
                  "a majority may confirm what is not on disk; set "
                  "writeConcernMajorityJournalDefault to true");
        else
            found(doctor, VERDICT_OK, "a majority confirms only what it has journalled");
    }
    bson_destroy(&reply);
}

static void check_server(struct doctor *doctor, mongoc_client_t *client)
{
    bson_t hello;
    bool answered = ask_server(doctor, client, "isMaster", "its kind", &hello);
    if (answered && bson_has_field(&hello, "msg")) {
        found(doctor, VERDICT_WARNING, "cannot tell through mongos; check each shard's settings");
    } else if (answered) {
        if (bson_has_field(&hello, "setName"))
            check_replica_set(doctor, client, &hello);
        else
            found(doctor, VERDICT_OK, "is a standalone server, so mail is as safe as its one disk");
        check_journal(doctor, client);
    }
    bson_destroy(&hello);
}

static void check_mongodb(struct doctor *doctor, const struct queue_config *queue)
{
    struct buf error = { 0 };
    struct store_settings settings = queue_store_settings(queue);
    struct store *store = store_open(&settings, &error);
    const char *problem = store != NULL ? store_run(store, NULL, 0) : buf_text(&error);
    doctor_turn_to(doctor, "store", "MongoDB");
    if (problem != NULL)
        found(doctor, VERDICT_FAILURE, "cannot be used (%s); check the server and dbs.mongo",
              problem);
    else
        check_server(doctor, mongo_of(store)->client);
    store_close(&store);
    buf_free(&error);
}

void check_store(struct doctor *doctor)
{
    if (doctor->config->queue.backend == BACKEND_EMBEDDED)
        check_embedded(doctor, &doctor->config->queue);
    else
        check_mongodb(doctor, &doctor->config->queue);
}
