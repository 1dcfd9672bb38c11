/* server/queue/client/store_client.h - the queue of requests for one store worker. What arrives
 * while a batch is out forms the next one: group commit. Requests run in order unless their flags
 * say otherwise. One whose result is unknown is run again, on a new worker if need be, until it
 * settles or times out. */
#ifndef GODWIT_SERVER_QUEUE_CLIENT_STORE_CLIENT_H
#define GODWIT_SERVER_QUEUE_CLIENT_STORE_CLIENT_H

#include "storage/op.h"

struct store_client;

/* Never STORE_AGAIN. Only a load or a read gets STORE_DAMAGED; others that meet damage, or
 * that the store lacks, get
 * STORE_UNAVAILABLE. The reply is valid during the call, which may submit and cancel. */
typedef void request_done_fn(void *arg, enum store_result result, struct wire *reply);

enum request_flags {
    REQUEST_TIMES_OUT = 1, /* With STORE_UNAVAILABLE, and perhaps partly done. */
    REQUEST_URGENT = 2,    /* Overtakes all but the lease and others of its kind. */
    REQUEST_PATIENT = 4,   /* Waits a moment for others of its kind, and may be overtaken. */
    REQUEST_OPTIONAL = 8,  /* Gets STORE_UNAVAILABLE as soon as a batch with it fails. */
    REQUEST_LEASE = 16,    /* Leads the next batch, even a held or repeated one. One at a time. */
};

struct store_client_events {
    /* After each batch. `doubtful` if part of it may have happened without our knowing. */
    void (*answered)(bool doubtful);
    void (*worker_lost)(void);
};

/* It lasts until the process ends, and so does what its unanswered requests own. */
struct store_client *store_client_new(const char *name, int64_t timeout_ms,
                                      const struct store_client_events *events);
void store_client_attach(struct store_client *client, int fd); /* A new worker's channel. */
void store_client_set_timeout(struct store_client *client,
                              int64_t timeout_ms); /* For waiting requests too. */
/* Runs just before each batch is made. What it submits as REQUEST_URGENT leads the rest. */
void store_client_before_batch(struct store_client *client, void (*run)(void));
/* The same, but only ahead of requests that may end the claim on a row. */
void store_client_before_row_changes(struct store_client *client, void (*run)(void));
/* From that time on, by elapsed_ms(), all but REQUEST_LEASE waits. At first, never. */
void store_client_hold_from(struct store_client *client, int64_t from_ms);

/* Copies op. done runs once, later, unless cancelled. */
void store_client_submit(struct store_client *client, const struct store_op *op, unsigned flags,
                         request_done_fn *done, void *arg);
/* Forgets every request with that arg, but for a REQUEST_LEASE that is yet to be sent. One that is
 * out with the worker may still happen. */
void store_client_cancel(struct store_client *client, const void *arg);

/* The store is a server, whose clock does not step with this machine's. */
void store_client_note_own_clock(struct store_client *client);
int64_t store_client_now_ms(const struct store_client *client); /* By the store's clock. */
bool store_client_idle(const struct store_client *client);
bool store_client_has_worker(const struct store_client *client);
bool store_client_failing(const struct store_client *client); /* The last batch failed. */
bool store_client_down(
    const struct store_client *client); /* For longer than the timeout: do not wait for it. */
/* It answers, and mail gets in, is found and is claimed. */
bool store_client_is_well(const struct store_client *client);
const char *store_client_error(const struct store_client *client);

#endif
