/* server/ipc/sign_frames.h - the frames by which a sender has digests signed; see frame.h. Each
 * request passes through the queue process, which knows whose message it is.
 *
 * A digest covers its key's domain, selector and type, which only a signer knows for sure. So a
 * request lists the keys that its digests were made for. If the source has other keys, the answer
 * lists those, and the sender asks again. */
#ifndef GODWIT_SERVER_IPC_SIGN_FRAMES_H
#define GODWIT_SERVER_IPC_SIGN_FRAMES_H

#include "proto/dkim.h"
#include "server/ipc/frame.h"

/* In the order of their signatures, from the top. */
enum key_source { KEYS_OF_MESSAGE, KEYS_OF_RELAY, KEYS_OF_TENANT, KEYS_OF_FOLDER };

/* All that a sender learns of a key. */
struct key_label {
    const char *domain; /* "" for the one in the request. */
    const char *selector;
    bool is_ed25519;
};

struct sign_request {
    int64_t serial; /* The answer brings it back. */
    int64_t tag;    /* Of the job. */
    enum key_source source;
    const char *domain; /* To sign for. In lower case, as A-labels. */
    /* For a key that is not in a file. A name always means the same key. */
    const char *selector, *name;
    struct span pem;     /* From a sender, only if a hook there has supplied it. */
    struct span labels;  /* Packed. */
    struct span digests; /* A span for each label. Its length tells SHA-1 from SHA-256. */
};

struct sign_answer {
    int64_t serial;
    enum sign_result {
        SIGN_DONE,
        SIGN_OTHER_KEYS,
        SIGN_NOT_OWNED, /* The message is a tenant's, and the domain is not. */
        SIGN_FAILED,    /* The keys are unusable. */
        SIGN_LATER,     /* The job is to be returned. */
        SIGN_NEEDS_PEM, /* Only from a signer: it has no key of that name. */
    } result;
    const char *domain; /* Of the keys, as in a label. */
    const char *problem;
    struct span labels;     /* With SIGN_OTHER_KEYS. */
    struct span signatures; /* With SIGN_DONE: a span of Base64 for each digest. */
};

/* The master's answer to a signer that wants the key files for a domain, or for "" that of
 * core/dkim. */
struct keys_found {
    const char *wanted;
    const char *domain; /* The nearest that has a folder, or "". */
    /* The files come, as in server/dkim/key_files.h, through a pipe that is attached. That is so if
     * the two domains are the same, unless the master is short of processes or descriptors. */
    bool has_pipe;
};

void key_label_put(struct buf *out, const struct key_label *item);
bool key_label_next(struct wire *items, struct key_label *item);
void sign_put_request(struct buf *out, const struct sign_request *request);
void sign_send_request(struct channel *channel, const struct sign_request *request);
bool sign_read_request(struct wire *in, struct sign_request *request);
void sign_send_answer(struct channel *channel, const struct sign_answer *answer);
bool sign_read_answer(struct wire *in, struct sign_answer *answer);
void sign_send_keys_wanted(struct channel *master, const char *domain);
bool sign_read_keys_wanted(struct wire *in, const char **domain);
void sign_send_keys_found(struct channel *signer, const struct keys_found *found);
bool sign_read_keys_found(struct wire *in, struct keys_found *found);

#endif
