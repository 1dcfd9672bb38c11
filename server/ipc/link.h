/* server/ipc/link.h - the frames between the queue process and a sender; see frame.h. */
#ifndef GODWIT_SERVER_IPC_LINK_H
#define GODWIT_SERVER_IPC_LINK_H

#include "proto/failure.h"
#include "proto/sts.h"
#include "proto/tlsrpt/session.h"
#include "server/ipc/frame.h"

enum { LINK_BODY_WINDOW = 2 };

struct sender_offer {
    const char *zone;
    int64_t capacity; /* How many jobs it takes at once. A later 0 means no more. */
};

struct body_wanted {
    int64_t tag, chunk_number;
};

/* Where a connection comes from. "" (or NULL, when sending) leaves either to the system. */
struct job_source {
    const char *address, *name;
};

/* As in the row; only hooks need it. */
struct job_past {
    int64_t created_ms, due_ms, defer_count, first_deferred_ms, last_deferred_ms;
};

struct job_recipient {
    int64_t tag;
    const char *seq, *address;
    struct span row_fields;
};

/* One attempt to deliver a message. */
struct job {
    int64_t tag; /* Never used twice on one channel. */
    const char *id, *seq, *recipient, *domain;
    struct span companions; /* More recipients for the same transaction, packed. */
    /* A slot is the right to one connection. An open one may be given a second job, which waits
     * its turn. */
    int64_t slot;
    bool slot_is_open; /* Then a job that cannot use the slot's connection is returned. */
    struct job_source ipv4, ipv6;
    bool without_ipv6;
    struct span mx;         /* The domain's MX records, packed, if the queue has them at hand. */
    bool mx_is_secure;      /* DNSSEC proves them. */
    struct span envelope;   /* See storage/envelope.h. */
    struct span row_fields; /* BSON or empty. */
    struct job_past past;
    /* The signed envelope sender, and the token for the header; see proto/return_path.h. Each is ""
     * (or NULL, when sending) for none. A job with either has no companions. */
    const char *return_path, *token;
    const char *unsubscribe_url; /* Likewise. */
    int64_t body_length;
    int64_t chunk_count;
    struct span first_chunk; /* Chunk 0 if the queue had it at hand, else empty. */
};

struct body_chunk {
    int64_t tag;
    enum chunk_state { CHUNK_READ, CHUNK_MISSING, CHUNK_STORE_DOWN } state;
    struct span data;
};

enum verdict {
    VERDICT_DELIVERED,
    VERDICT_DEFERRED, /* The queue bounces it if its retries are used up. */
    VERDICT_REJECTED,
    VERDICT_DROPPED,  /* By a hook. The reply's cause is the reason. */
    VERDICT_RETURNED, /* Not begun: costs no attempt. */
};

/* Why a job is returned, where the queue has to act on that. */
enum return_cause {
    RETURN_NO_CAUSE,
    RETURN_UNFIT,     /* It needs a new connection. The slot's is being closed. */
    RETURN_SLOT_BUSY, /* The slot's other job is taking too long. */
};

/* Whether an attempt failed for want of a connection, which says nothing of the message. */
enum dial_failure {
    DIAL_NO_FAILURE,
    DIAL_REFUSED,     /* A host answered, but would not have this connection for now. */
    DIAL_UNREACHABLE, /* No host could be connected to, or greeted in time. */
};

/* A slot's connection is ready for MAIL. */
struct slot_opened {
    int64_t slot, round_trip_ms;
    bool takes_next; /* A second job would keep the connection from waiting between messages. */
};

/* What only events need to know of an attempt. Zero or "" where it did not get that far. */
struct attempt_facts {
    bool attempted;      /* Not sent: set in whatever is read from a sender. */
    int64_t size;        /* Of the message as it was sent. */
    int64_t setup_ms;    /* From the job's start until MAIL, or the HTTP request. */
    int64_t transfer_ms; /* From then on. */
    bool reused;         /* The connection had carried mail before. */
    const char *tls_cipher;
    const char *tls_distrust; /* Why the certificate is not known to be the host's. */
    bool by_http;
    int64_t http_status;
};

/* Texts are "" (or NULL, when sending) where they do not apply. */
struct outcome {
    int64_t tag;
    enum verdict verdict;
    struct failure reply; /* For a delivery, the next hop's acceptance. */
    const char *category; /* ZoneMTA's: "dns", "network", "policy" and so on. */
    bool slow_down;       /* For a deferral: the next hop wants a lower rate. */
    bool dead;            /* For a rejection: the recipient's address does not exist. */
    bool dsn_passed_on; /* For a delivery: the next hop offers DSN, so notices are now its duty. */
    bool by_lmtp;
    const char *by_hand; /* "operator" or "tenant", if no attempt was made. No frame has it. */
    enum return_cause cause;
    enum dial_failure dial;
    bool slot_ends; /* The slot's connection is gone, or will not be kept. */
    const char *mx_name, *remote_address;
    const char *local_name, *local_address;
    const char *tls_version;
    struct attempt_facts facts;
    /* `_deferred.log` as a BSON array, or empty. A delivery has it only for a transcript. */
    struct span trace;
};

/* An MTA-STS policy that a sender has fetched; see proto/sts.h. */
struct fetched_policy {
    const char *domain, *id;
    int64_t fetched_ms; /* By elapsed_ms(), which all processes share. */
    int64_t max_age_ms;
    enum sts_mode mode;
    struct span hosts;
};

void job_recipient_put(struct buf *out, const struct job_recipient *item);
bool job_recipient_next(struct wire *items, struct job_recipient *item);
void link_put_mx(struct buf *out, unsigned preference, const char *host);
bool link_next_mx(struct wire *records, unsigned *preference, const char **host);
void link_send_job(struct channel *channel, const struct job *job);
bool link_read_job(struct wire *in, struct job *job);
void link_send_body_chunk(struct channel *channel, const struct body_chunk *chunk);
bool link_read_body_chunk(struct wire *in, struct body_chunk *chunk);
void link_send_outcome(struct channel *channel, const struct outcome *outcome);
bool link_read_outcome(struct wire *in, struct outcome *outcome);
void link_send_slot_opened(struct channel *channel, const struct slot_opened *opened);
bool link_read_slot_opened(struct wire *in, struct slot_opened *opened);
void link_send_offer(struct channel *channel, const char *zone, int64_t capacity);
bool link_read_offer(struct wire *in, struct sender_offer *offer);
void link_send_body_wanted(struct channel *channel, int64_t tag, int64_t chunk_number);
bool link_read_body_wanted(struct wire *in, struct body_wanted *wanted);
void link_send_policy(struct channel *channel, const struct fetched_policy *policy);
bool link_read_policy(struct wire *in, struct fetched_policy *policy);
void link_send_tls_session(struct channel *channel, const struct tlsrpt_session *session);
bool link_read_tls_session(struct wire *in, struct tlsrpt_session *session);

#endif
