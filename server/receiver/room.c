/* A process's room for sessions, in connections and in memory. When either runs out, the session
 * that uses it worst gives way, so that a few clients cannot keep out the rest. */
#include "server/receiver/session.h"

#include "base/clock.h"
#include "storage/op.h"

enum {
    GRACE_MS = 5000,     /* A client has this long to begin each message, */
    EARNING_RATE = 500,  /* and a second more for so many bytes of it. */
    EVICTION_SCAN = 256, /* Sessions that are looked at for one newcomer. */
};

/* Estimates, in bytes. */
enum {
    SESSION_COST = 2 << 10,
    TLS_COST = 48 << 10,
    VIEW_COST = 4 << 10,
    RECIPIENT_COST = 100,
    VIEWED_RECIPIENT_COST = 600,
    BODY_COST = 2 * STORE_CHUNK_SIZE, /* The chunk that fills, and one on its way to the queue. */
};

void room_note_use(struct session *session)
{
    session->useful_at_ms = elapsed_ms();
    TAILQ_REMOVE(&session->receiver->sessions, session, link);
    TAILQ_INSERT_TAIL(&session->receiver->sessions, session, link);
}

static bool is_squatting(const struct session *session, int64_t now)
{
    const struct session_transaction *transaction = &session->transaction;
    int64_t brought = transaction->received + (int64_t)transaction->recipients.stored_size;
    return !session->stalled &&
           now - session->useful_at_ms > GRACE_MS + brought * SECOND_MS / EARNING_RATE;
}

static void evict(struct session *session, struct enhanced_status status, const char *why)
{
    struct failure refusal = failure_local(FAILED_MESSAGE, 421, status, "%s", why);
    log_event(LEVEL_INFO, "EVICTED", FIELD_TEXT("session", session->id),
              FIELD_TEXT("src", session->address), FIELD_INT("memory", session->memory),
              FIELD_TEXT("cause", why));
    if (session->transaction.submission != NULL)
        submission_fail(session->transaction.submission, INTAKE_POLICY_REFUSAL, &refusal);
    session_hang_up_with(session, &refusal);
}

bool room_for_newcomer(struct receiver *receiver)
{
    if (receiver->session_count < receiver->session_limit)
        return true;
    int64_t now = elapsed_ms();
    struct session *session = TAILQ_FIRST(&receiver->sessions);
    for (int i = 0; session != NULL && i < EVICTION_SCAN; i++) {
        if (is_squatting(session, now)) {
            evict(session, STATUS(4, 3, 2),
                  "Too idle or slow while others are waiting, closing connection");
            session_free(session);
            return true;
        }
        session = TAILQ_NEXT(session, link);
    }
    return false;
}

static size_t transaction_memory(const struct session *session)
{
    const struct session_transaction *transaction = &session->transaction;
    const struct recipients *recipients = &transaction->recipients;
    size_t copies = session->view != NULL ? 2 : 1;
    size_t each = session->view != NULL ? VIEWED_RECIPIENT_COST : RECIPIENT_COST;
    if (session->receiver->interface->takes_reports)
        return recipients->stored_size + buf_len(&transaction->report.text);
    int64_t body = transaction->received - transaction->header_size;
    return copies * (recipients->stored_size + recipients->fields_size) + each * recipients->count +
           (size_t)(transaction->header_size + (body < BODY_COST ? body : BODY_COST));
}

static void account(struct session *session)
{
    bool encrypted = session->state == SESSION_HANDSHAKE || stream_tls(session->stream) != NULL;
    size_t memory = SESSION_COST + (encrypted ? TLS_COST : 0) +
                    (session->view != NULL ? VIEW_COST : 0) + stream_input(session->stream).len +
                    stream_unsent(session->stream) + transaction_memory(session);
    /* What a session that was shed still holds is about to go, and must not doom another. */
    int64_t counted = session->shed ? 0 : (int64_t)memory;
    session->receiver->memory += counted - session->memory;
    session->memory = counted;
}

/* A message that is whole may be stored already, so its client must hear the outcome. */
static struct session *largest(struct receiver *receiver)
{
    struct session *found = NULL;
    for (struct session *session = TAILQ_FIRST(&receiver->sessions); session != NULL;
         session = TAILQ_NEXT(session, link)) {
        if (!session->shed && session->state != SESSION_COMMITTING &&
            (found == NULL || session->memory > found->memory))
            found = session;
    }
    return found;
}

/* It is freed by its deadline: a caller up the stack may still hold it. */
static void shed(struct session *session)
{
    evict(session, STATUS(4, 3, 1), "The server is short of memory, try again later");
    stream_consume(session->stream, stream_input(session->stream).len);
    session->shed = true;
    session->stalled = false;
    account(session);
    deadline_update(session, true);
}

void room_update(struct session *session)
{
    struct receiver *receiver = session->receiver;
    account(session);
    for (struct session *worst;
         receiver->memory > receiver->interface->max_memory && (worst = largest(receiver)) != NULL;)
        shed(worst);
}
