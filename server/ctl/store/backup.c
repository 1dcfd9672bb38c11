/* server/ctl/store/backup.c - `godwitctl backup`: has the store copied into a folder with a
 * temporary name, and gives that its real name once all is on disk. */
#include "storage/backup.h"

#include <errno.h>
#include <fcntl.h>
#include <ftw.h>
#include <inttypes.h>
#include <libgen.h>
#include <signal.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "server/ctl/output.h"
#include "server/ctl/settings.h"
#include "server/ctl/words.h"

enum { OPEN_FOLDERS = 4 };

static int remove_entry(const char *path, const struct stat *status, int type, struct FTW *place)
{
    return remove(path);
}

/* Forks a process that removes the draft, if that is still there, once the returned descriptor is
 * closed. So even a backup that is killed leaves no half copy to fill the disk. -1 on failure. */
static int start_remover(const char *draft)
{
    int ends[2];
    if (pipe2(ends, O_CLOEXEC) != 0)
        return -1;
    sigset_t all, before;
    sigfillset(&all);
    sigprocmask(SIG_BLOCK, &all, &before); /* Ctrl-C and a service's stop reach both processes. */
    pid_t pid = fork();
    if (pid == 0) {
        close(ends[1]);
        if (read(ends[0], &(char){ 0 }, 1) == 0)
            nftw(draft, remove_entry, OPEN_FOLDERS, FTW_DEPTH | FTW_PHYS);
        _exit(EXIT_SUCCESS);
    }
    sigprocmask(SIG_SETMASK, &before, NULL);
    close(ends[0]);
    if (pid < 0)
        close(ends[1]);
    return pid < 0 ? -1 : ends[1];
}

/* NFS cannot refuse to replace. There a plain rename at worst replaces an empty folder. */
static bool publish(const char *draft, const char *name)
{
    if (renameat2(AT_FDCWD, draft, AT_FDCWD, name, RENAME_NOREPLACE) != 0 &&
        (errno != EINVAL || rename(draft, name) != 0))
        return false;
    char *path = xstrdup(name);
    int parent = open(dirname(path), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    bool durable = parent >= 0 && fsync(parent) == 0;
    if (parent >= 0)
        close(parent);
    free(path);
    return durable;
}

static void summarise(const char *name, const struct backup_counts *counts)
{
    say("Saved %s with %s, and the rest of the store, in %s.",
        count_words(counts->messages, "message").text, count_words(counts->rows, "recipient").text,
        name);
    if (counts->damaged > 0)
        complain("%" PRId64 " of the messages had lost their bodies already: run godwitctl fsck",
                 counts->damaged);
}

static bool copy_store(const char *queue, const char *name)
{
    char *draft = xasprintf("%s.partial-XXXXXX", name);
    struct backup_counts counts = { 0 };
    struct buf error = { 0 };
    bool begun = mkdtemp(draft) != NULL;
    int remover = begun ? start_remover(draft) : -1;
    if (remover < 0 || (embedded_backup(queue, draft, &counts, &error) && !publish(draft, name)))
        buf_printf(&error, "cannot make %s: %s", name, strerror(errno));
    bool done = buf_len(&error) == 0;
    complain_lines(buf_peek(&error));
    if (done)
        summarise(name, &counts);
    if (remover >= 0) {
        close(remover);
        wait(NULL);
    } else if (begun) {
        rmdir(draft);
    }
    buf_free(&error);
    free(draft);
    return done;
}

static bool back_up(const char *queue, const char *name)
{
    if (queue == NULL)
        complain("the queue is in MongoDB, which has its own tools: use mongodump --oplog, or a "
                 "snapshot of its disk");
    else if (access(name, F_OK) == 0)
        complain("%s exists already: name a new folder", name);
    else
        return copy_store(queue, name);
    return false;
}

static int run_backup(const struct arguments *arguments)
{
    struct span folder = span_of(arguments->operands[0]);
    if (folder.len == 0)
        return usage_error(arguments, "the folder needs a name");
    json_t *directions = settings_directions(option_text(arguments, "config"));
    if (directions == NULL)
        return EXIT_FAILURE;
    while (folder.len > 1 && folder.ptr[folder.len - 1] == '/')
        folder.len--;
    char *name = span_dup(folder);
    signal(SIGXFSZ, SIG_IGN);
    bool done = back_up(json_get_text(directions, "queuePath"), name);
    free(name);
    json_decref(directions);
    return done ? EXIT_SUCCESS : EXIT_FAILURE;
}

const struct command backup_command = {
    .name = "backup",
    .operands = "FOLDER",
    .min_operands = 1,
    .max_operands = 1,
    .summary = "copy the embedded store into a new folder, while the relay runs",
    .details = "To restore, stop the relay and put a copy (cp -a) in the place of queue.path.\n",
    .options = { OPTIONS(CONFIG_OPTION) },
    .run = run_backup,
};
