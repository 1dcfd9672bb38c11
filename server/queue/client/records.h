/* server/queue/client/records.h - short forms for the store's records; see storage/op.h. Flags and
 * `done` are as for store_client_submit(), and store_client_cancel() applies. Every argument is
 * copied. */
#ifndef GODWIT_SERVER_QUEUE_CLIENT_RECORDS_H
#define GODWIT_SERVER_QUEUE_CLIENT_RECORDS_H

#include "server/queue/client/store_client.h"

/* A change that is submitted later is not durable sooner, unless this one is REQUEST_PATIENT and
 * that one is not. done may be NULL. */
void record_put(struct store_client *writer, const char *shelf, const struct store_record *record,
                unsigned flags, request_done_fn *done, void *arg);
/* The same, unless the key has a live record whose value is not `expected`. The reply is the value
 * that stands afterwards. */
void record_swap(struct store_client *writer, const char *shelf, const struct store_record *record,
                 struct span expected, unsigned flags, request_done_fn *done, void *arg);
void record_drop(struct store_client *writer, const char *shelf, const char *key, unsigned flags,
                 request_done_fn *done, void *arg);

/* Either worker can answer. Read the reply with store_record_next(). STORE_MORE if it was cut
 * short. */
void records_from(struct store_client *client, const char *shelf, const char *key, int64_t limit,
                  unsigned flags, request_done_fn *done, void *arg);
/* The same without that key itself: the next page. */
void records_after(struct store_client *client, const char *shelf, const char *key, int64_t limit,
                   unsigned flags, request_done_fn *done, void *arg);

struct recall {
    const char *shelf;
    bool (*each)(const struct store_record *record); /* False if no more are wanted. */
    struct store_client *writer;
};

/* Reads a shelf back at start, and borrows recall for good. It asks the writer, so that no mail is
 * claimed or accepted before the first page has been seen. */
void records_recall(struct store_client *writer, struct recall *recall, const char *first_key);

#endif
