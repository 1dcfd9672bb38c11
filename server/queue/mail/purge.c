#include "server/queue/mail/purge.h"

#include <string.h>
#include <sys/queue.h>

#include "server/queue/mail/compaction.h"

enum { PURGES_AT_ONCE = 4 };

struct purge {
    TAILQ_ENTRY(purge) link;
    struct store_client *writer;
    struct store_key file;
    char id[];
};

static TAILQ_HEAD(, purge) waiting = TAILQ_HEAD_INITIALIZER(waiting);
static size_t running;

static void run_waiting(void);

static void on_slice_done(void *arg, enum store_result result, struct wire *reply)
{
    struct purge *purge = arg;
    running--;
    compaction_note_removal();
    if (result == STORE_MORE)
        TAILQ_INSERT_TAIL(&waiting, purge, link);
    else
        free(purge);
    run_waiting();
}

static void run_waiting(void)
{
    for (struct purge *purge;
         running < PURGES_AT_ONCE && (purge = TAILQ_FIRST(&waiting)) != NULL;) {
        TAILQ_REMOVE(&waiting, purge, link);
        running++;
        struct store_op op = { .kind = STORE_PURGE, .message = { purge->id, purge->file } };
        store_client_submit(purge->writer, &op, 0, on_slice_done, purge);
    }
}

void purge_start(struct store_client *writer, const char *id, struct store_key file)
{
    size_t id_size = strlen(id) + 1;
    struct purge *purge = xmalloc(sizeof *purge + id_size);
    purge->writer = writer;
    purge->file = file;
    memcpy(purge->id, id, id_size);
    TAILQ_INSERT_TAIL(&waiting, purge, link);
    run_waiting();
}
