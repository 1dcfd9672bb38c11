/* server/ctl/sendmail/runner.c - sends the spool's mail, once or for good. Root looks only at the
 * names, owners and times of files. For each owner it forks a child with that owner's rights, which
 * reads the files and calls the relay, so the relay sees the account that wrote the mail. */
#include <errno.h>
#include <grp.h>
#include <poll.h>
#include <signal.h>
#include <string.h>
#include <sys/inotify.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/clock.h"
#include "server/ctl/output.h"
#include "server/ctl/sendmail/resend.h"

enum {
    CHILD_LIMIT = 4,
    TURN_MS = 5000, /* Then other owners have theirs. */
    LOCAL_RETRY_MS = 2000,
    BETWEEN_RUNS_MS = 100, /* Any user can wake the runner. */
    /* This was -1 when ids had 16 bits, so no account has it. */
    NO_ACCOUNT = 65535,
};

/* What a run came to, as bits. A child exits with them. */
enum { RUN_AGAIN = 1, RUN_RELAY_DOWN = 2, RUN_FAILED = 4, RUN_BITS = 7, EXIT_WITH_BITS = 32 };

struct run {
    const struct sendmail_settings *settings;
    int spool;
    bool takes_all; /* Even mail that is not due, however long that takes. */
    json_t *owners; /* A set. */
    int outcome;
};

static bool is_due(const struct run *run, int64_t due_ms)
{
    return run->takes_all || due_ms <= wall_ms();
}

/* A stop between the relay's answer and its record would send the message twice. */
static enum resend_result resend_undisturbed(const struct sendmail_settings *settings,
                                             struct spool_file *file)
{
    sigset_t stops, before;
    sigemptyset(&stops);
    sigaddset(&stops, SIGTERM);
    sigaddset(&stops, SIGINT);
    sigaddset(&stops, SIGHUP);
    sigprocmask(SIG_BLOCK, &stops, &before);
    enum resend_result result = resend(settings, file);
    sigprocmask(SIG_SETMASK, &before, NULL);
    return result;
}

/* False if no more should be tried. */
static bool send_entry(struct run *run, const struct spool_entry *entry)
{
    struct spool_file file;
    enum resend_result result = RESEND_GO_ON;
    enum spool_result opened = spool_file_open(&file, run->spool, entry, true);
    if (opened == SPOOL_OPENED && is_due(run, file.due_ms)) {
        result = resend_undisturbed(run->settings, &file);
        /* There may be notices now, or recipients for a second transaction. */
        run->outcome |= result == RESEND_GO_ON ? RUN_AGAIN : 0;
    } else if (opened == SPOOL_UNSOUND) {
        complain("%s: is damaged or was not written by sendmail, and is not sent", entry->id);
        spool_file_put_aside(&file);
    }
    spool_file_close(&file);
    if (result != RESEND_GO_ON)
        run->outcome = result == RESEND_RELAY_DOWN ? RUN_RELAY_DOWN : RUN_FAILED;
    return result == RESEND_GO_ON;
}

static int send_own_mail(const struct run *shared, uid_t owner)
{
    struct run run = { shared->settings, shared->spool, shared->takes_all, NULL, 0 };
    struct buf list = { 0 };
    int64_t began_ms = elapsed_ms();
    spool_list(run.spool, owner, &list);
    const struct spool_entry *entries = (const struct spool_entry *)list.data;
    for (size_t i = 0; i < buf_len(&list) / sizeof *entries; i++) {
        if (is_due(&run, entries[i].due_ms) && !send_entry(&run, &entries[i]))
            break;
        if (!run.takes_all && elapsed_ms() - began_ms > TURN_MS)
            break;
    }
    buf_free(&list);
    return run.outcome;
}

/* Files and sockets go by the effective id. The real and saved ones are nobody's, so the owner can
 * neither stop the child nor read the password out of it. */
static bool act_for(uid_t owner)
{
    uid_t real = owner == 0 ? 0 : NO_ACCOUNT;
    return setgroups(0, NULL) == 0 && setresgid(NO_ACCOUNT, NO_ACCOUNT, NO_ACCOUNT) == 0 &&
           setresuid(real, owner, real) == 0 && prctl(PR_SET_DUMPABLE, 0L) == 0 &&
           prctl(PR_SET_NO_NEW_PRIVS, 1L, 0L, 0L, 0L) == 0;
}

static bool start_child(struct run *run, uid_t owner)
{
    pid_t pid = fork();
    if (pid == 0 && act_for(owner))
        _exit(EXIT_WITH_BITS | send_own_mail(run, owner));
    if (pid <= 0)
        complain("cannot send the mail of uid %u: %s", owner, strerror(errno));
    if (pid == 0)
        _exit(EXIT_WITH_BITS | RUN_FAILED);
    run->outcome |= pid < 0 ? RUN_FAILED : 0;
    return pid > 0;
}

static void await_child(struct run *run)
{
    int status = 0;
    if (wait(&status) > 0 && WIFEXITED(status) &&
        (WEXITSTATUS(status) & ~RUN_BITS) == EXIT_WITH_BITS) {
        run->outcome |= WEXITSTATUS(status) & RUN_BITS;
        return;
    }
    complain("a process that was sending spooled mail died");
    run->outcome |= RUN_FAILED;
}

static void note_owner(void *arg, const struct spool_entry *entry)
{
    struct run *run = arg;
    char key[16];
    snprintf(key, sizeof key, "%u", entry->owner);
    if (is_due(run, entry->due_ms) && (geteuid() == 0 || entry->owner == geteuid()))
        json_set_int(run->owners, key, entry->owner);
}

static void send_for_owners(struct run *run)
{
    const char *key;
    json_t *owner;
    int children = 0;
    signal(SIGCHLD, SIG_DFL);
    json_object_foreach (run->owners, key, owner) {
        if (children == CHILD_LIMIT) {
            await_child(run);
            children--;
        }
        if (geteuid() == 0)
            children += start_child(run, (uid_t)json_integer_value(owner));
        else
            run->outcome = send_own_mail(run, geteuid());
    }
    while (children-- > 0)
        await_child(run);
}

static int run_spool(struct sendmail_settings *settings, bool takes_all)
{
    struct buf why = { 0 };
    struct run run = { settings, spool_open(settings->spool, &why), takes_all, json_object(), 0 };
    if (run.spool >= 0) {
        spool_sweep(run.spool);
        if (!spool_walk(run.spool, note_owner, &run))
            buf_printf(&why, "cannot read the spool %s: %s", settings->spool, strerror(errno));
        else if (json_object_size(run.owners) > 0 && sendmail_password_read(settings, &why))
            send_for_owners(&run);
        close(run.spool);
    }
    if (buf_len(&why) > 0) {
        complain("%s", buf_text(&why));
        run.outcome |= RUN_FAILED;
    }
    buf_free(&why);
    json_decref(run.owners);
    return run.outcome;
}

int sendmail_flush(struct sendmail_settings *settings)
{
    if (settings->spool == NULL || (access(settings->spool, F_OK) != 0 && errno == ENOENT))
        return EX_OK;
    int outcome = run_spool(settings, true);
    while (outcome == RUN_AGAIN)
        outcome = run_spool(settings, false);
    return outcome == 0 ? EX_OK : EX_TEMPFAIL;
}

static void wait_for_mail(int watcher, int64_t most_ms)
{
    char events[4096];
    poll(NULL, 0, BETWEEN_RUNS_MS);
    poll(&(struct pollfd){ .fd = watcher, .events = POLLIN }, 1, (int)most_ms);
    for (int i = 0; i < 1000 && read(watcher, events, sizeof events) > 0; i++)
        continue;
}

/* The settings are read for each run, so a new password or relay needs no restart. */
int sendmail_keep_flushing(int64_t interval_ms)
{
    /* If this fails, new mail is only found later. */
    int watcher = inotify_init1(IN_NONBLOCK | IN_CLOEXEC);
    for (bool has_spool = true; has_spool;) {
        struct sendmail_settings settings = { 0 };
        int outcome = RUN_FAILED;
        if (sendmail_settings_load(&settings) == EX_OK && (has_spool = settings.spool != NULL)) {
            spool_create(settings.spool);
            inotify_add_watch(watcher, settings.spool, IN_MOVED_TO);
            outcome = run_spool(&settings, false);
        }
        /* Knocking on loopback costs nothing, and so mail goes as soon as the relay has started. */
        bool knocks =
            (outcome & RUN_RELAY_DOWN) && settings.is_local && interval_ms > LOCAL_RETRY_MS;
        sendmail_settings_free(&settings);
        wait_for_mail(watcher, (outcome & RUN_AGAIN) || !has_spool ? 0
                               : knocks                            ? LOCAL_RETRY_MS
                                                                   : interval_ms);
    }
    complain("these settings name no spool");
    close(watcher);
    return EX_CONFIG;
}
