#include "server/queue/cluster/lease.h"

#include <fcntl.h>
#include <inttypes.h>
#include <openssl/sha.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/loop.h"
#include "base/random.h"
#include "server/ipc/control.h"
#include "server/ipc/fence.h"

enum {
    LEASE_MS = 20000,
    SHORTEST_LEASE_MS = 5000, /* A test cannot speed leases up beyond this. */
    RENEWALS_PER_LEASE = 8,
    WATCH_MS = 250,   /* Between looks at a lease that somebody else holds. */
    SETTLE_MS = 1000, /* For an adopter's last slice to land before this node touches its rows. */
    NAME_SIZE = 17,
};

static const struct queue_context *context;
static struct {
    enum { LEASE_UNUSED, LEASE_AWAITED, LEASE_HELD, LEASE_LEAVING, LEASE_LEFT } state;
    char holder[NAME_SIZE], place[NAME_SIZE], host[256];
    void (*renewed)(struct span nodes);
    void (*may_deliver)(void);
    bool asking, ask_again, in_doubt;
    int64_t asked_at, usable_from;
    /* The last holder's time of renewal: once it may be replaced, and while it is being watched. */
    int64_t replaces_ms, watched_ms;
    struct timer next, expiry;
} lease;

int64_t lease_length_ms(void)
{
    return greater(fault_interval(LEASE_MS), SHORTEST_LEASE_MS);
}

static void write_name(char name[NAME_SIZE], const void *bytes)
{
    uint64_t number;
    memcpy(&number, bytes, sizeof number);
    snprintf(name, NAME_SIZE, "%016" PRIx64, number);
}

/* A place is what the master's lock covers: one URI, in one network namespace, since one boot. So
 * an earlier holder of the lease from the same place is dead. An unknown place gets a unique name.
 */
static void name_place(void)
{
    char boot[64] = "";
    struct stat network;
    int fd = open("/proc/sys/kernel/random/boot_id", O_RDONLY | O_CLOEXEC);
    bool known =
        fd >= 0 && read(fd, boot, sizeof boot - 1) > 0 && stat("/proc/self/ns/net", &network) == 0;
    if (fd >= 0)
        close(fd);
    if (!known) {
        memcpy(lease.place, lease.holder, NAME_SIZE);
        return;
    }
    struct buf facts = { 0 };
    wire_put_text(&facts, boot);
    wire_put_int(&facts, (int64_t)network.st_ino);
    wire_put_text(&facts, lease.host);
    wire_put_text(&facts, context->config->queue.database_digest);
    wire_put_text(&facts, context->config->queue.collection);
    unsigned char digest[SHA256_DIGEST_LENGTH];
    SHA256((const unsigned char *)buf_peek(&facts).ptr, buf_len(&facts), digest);
    write_name(lease.place, digest);
    buf_free(&facts);
}

static void trust_until(int64_t until_ms)
{
    fence_set(until_ms);
    store_client_hold_from(context->writer, until_ms);
}

/* Exits at once. The mail is recovered as after any crash. */
static _Noreturn void abandon_everything(void)
{
    fence_set(0);
    log_flush();
    _exit(EXIT_FAILURE);
}

static void on_expiry(void *arg)
{
    lease.in_doubt = true;
    log_event(LEVEL_WARN, "LEASE_EXPIRED",
              FIELD_TEXT("cause", "it could not be renewed in time, so deliveries wait"));
}

static void use_lease(void)
{
    int64_t until_ms = lease.asked_at + lease_length_ms();
    if (until_ms <= elapsed_ms())
        return;
    bool was_held_back = !fence_allows_delivery();
    trust_until(until_ms);
    timer_start(&lease.expiry, until_ms - elapsed_ms());
    if (lease.in_doubt)
        log_event(LEVEL_INFO, "LEASE_RENEWED",
                  FIELD_TEXT("node", context->config->queue.instance_id));
    lease.in_doubt = false;
    if (was_held_back)
        lease.may_deliver();
}

/* on_held(), watch() and on_taken_already() return the wait until the next request. */
static int64_t on_held(struct span nodes)
{
    if (elapsed_ms() < lease.usable_from)
        return lease.usable_from - elapsed_ms();
    lease.state = LEASE_HELD;
    use_lease();
    lease.renewed(nodes);
    return lease.asked_at + lease_length_ms() / RENEWALS_PER_LEASE - elapsed_ms();
}

/* A holder that renews the lease is alive. One that has crashed can only be waited out. */
static int64_t watch(const struct store_node *holder)
{
    if (lease.watched_ms == 0) {
        log_warn("the lease of \"%s\" is held from %s: waiting up to %" PRId64 " s for it to lapse",
                 holder->id, holder->host, holder->remaining_ms / SECOND_MS + 1);
    } else if (lease.watched_ms != holder->renewed_ms) {
        child_report_failure("another godwit, on %s, is running on this MongoDB queue as \"%s\": "
                             "give each its own queue.instanceId",
                             holder->host, holder->id);
        abandon_everything();
    }
    lease.watched_ms = holder->renewed_ms;
    return WATCH_MS;
}

static int64_t on_taken_already(struct wire *nodes)
{
    for (struct store_node node; store_node_next(nodes, &node);) {
        if (strcmp(node.id, context->config->queue.instance_id) != 0)
            continue;
        if (store_node_is_live(&node) && strcmp(node.place, lease.place) != 0)
            return watch(&node);
        if (strcmp(node.holder, HOLDER_REVOKED) == 0)
            lease.usable_from = elapsed_ms() + SETTLE_MS;
        bool tried = lease.replaces_ms == node.renewed_ms;
        lease.replaces_ms = node.renewed_ms;
        return tried ? WATCH_MS : 0;
    }
    return WATCH_MS;
}

static void ask(void *arg);

static void on_answer(void *arg, enum store_result result, struct wire *nodes)
{
    int64_t wait_ms = 0; /* The store client paces requests to a store that fails. */
    lease.asking = false;
    if (lease.state == LEASE_LEAVING) {
        lease.state = LEASE_LEFT;
        return;
    }
    if (result == STORE_LOST && lease.state == LEASE_HELD) {
        log_event(LEVEL_ERROR, "LEASE_LOST", FIELD_TEXT("node", context->config->queue.instance_id),
                  FIELD_TEXT("cause", "its rows have passed to others, so it starts afresh"));
        abandon_everything();
    }
    if (result == STORE_LOST)
        wait_ms = on_taken_already(nodes);
    else if (result == STORE_DONE)
        wait_ms = on_held(nodes->rest);
    if (wait_ms <= 0 || lease.ask_again)
        ask(NULL);
    else
        timer_start(&lease.next, wait_ms);
}

static void ask(void *arg)
{
    struct buf names = { 0 };
    for (size_t i = 0; i < context->config->zone_count && !child_closing(); i++)
        wire_put_text(&names, context->config->zones[i].name);
    struct store_node self = { .id = context->config->queue.instance_id,
                               .holder = lease.state == LEASE_LEAVING ? HOLDER_LEFT : lease.holder,
                               .host = lease.host,
                               .place = lease.place,
                               .zones = buf_peek(&names),
                               .renewed_ms = lease.replaces_ms,
                               .lease_ms = lease_length_ms() };
    struct store_op op = { .kind = STORE_RENEW,
                           .renew = { self, lease.holder,
                                      .may_take = lease.state == LEASE_AWAITED } };
    timer_stop(&lease.next);
    lease.asking = true;
    lease.ask_again = false;
    lease.asked_at = elapsed_ms();
    store_client_submit(context->writer, &op, REQUEST_LEASE | REQUEST_OPTIONAL, on_answer, &lease);
    buf_free(&names);
}

void lease_start(const struct queue_context *queue, void (*renewed)(struct span nodes),
                 void (*may_deliver)(void))
{
    context = queue;
    uint64_t noise;
    random_bytes(&noise, sizeof noise);
    write_name(lease.holder, &noise);
    gethostname(lease.host, sizeof lease.host - 1);
    name_place();
    lease.renewed = renewed;
    lease.may_deliver = may_deliver;
    lease.state = LEASE_AWAITED;
    timer_init(&lease.next, ask, NULL);
    timer_init(&lease.expiry, on_expiry, NULL);
    trust_until(0);
    ask(NULL);
}

void lease_renew_now(void)
{
    if (lease.state == LEASE_HELD && lease.asking)
        lease.ask_again = true;
    else if (lease.state == LEASE_HELD)
        ask(NULL);
}

bool lease_is_awaited(void)
{
    return lease.state == LEASE_AWAITED;
}

bool lease_give_up(void)
{
    if (lease.state == LEASE_HELD && !lease.asking) {
        lease.state = LEASE_LEAVING;
        timer_stop(&lease.expiry);
        ask(NULL);
    }
    return lease.state != LEASE_HELD && lease.state != LEASE_LEAVING;
}
