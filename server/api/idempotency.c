#include "server/api/idempotency.h"

#include <string.h>

#include "server/auth/api_credentials.h"

enum { KEY_LIMIT = 255 };

static void on_reserved(void *arg, const struct call_answer *answer)
{
    struct idempotency *idempotency = arg;
    struct request *request = idempotency->request;
    if (answer->status != 200) {
        reply_header(request, "Retry-After", "1");
        reply_with(request, answer->status, answer->content_type, answer->body);
        return;
    }
    json_t *kept = json_read(answer->body, NULL);
    request_pause(request, false);
    if (json_object_get(kept, "reply") != NULL) {
        idempotency->kept = kept;
        reservation_end(&idempotency->reservation); /* Repeats need not wait for each other. */
    } else {
        json_decref(kept);
        idempotency->proceed(request);
    }
}

static void read_text(struct idempotency *idempotency, const char *text)
{
    idempotency_read(idempotency, span_of(text));
    idempotency_read(idempotency, SPAN("\n"));
}

static void reserve(struct idempotency *idempotency, struct request *request, const char *method,
                    void (*proceed)(struct request *request))
{
    *idempotency = (struct idempotency){ .request = request, .proceed = proceed };
    const char *key = request_header(request, "Idempotency-Key");
    if (key == NULL) {
        proceed(request);
        return;
    }
    if (*key == '\0' || strlen(key) > KEY_LIMIT) {
        reply_error(request, 400, "Idempotency-Key must have 1 to %d characters", KEY_LIMIT);
        return;
    }
    char *scoped = xasprintf("%s %s", request->caller, key);
    char name[DIGEST_TEXT_SIZE];
    digest_text(span_of(scoped), name);
    free(scoped);
    idempotency->hash = must_allocate(EVP_MD_CTX_new());
    EVP_DigestInit(idempotency->hash, EVP_sha256());
    read_text(idempotency, request->path);
    read_text(idempotency, request_header(request, "X-Authenticated-User"));
    request_pause(request, true);
    reservation_begin(&idempotency->reservation, method, name, on_reserved, idempotency);
}

void idempotency_begin(struct idempotency *idempotency, struct request *request,
                       void (*proceed)(struct request *request))
{
    reserve(idempotency, request, "api.reserveKey", proceed);
}

static void wait_for_body(struct request *request)
{
}

void idempotency_begin_parts(struct idempotency *idempotency, struct request *request)
{
    reserve(idempotency, request, "api.reserveName", wait_for_body);
}

void idempotency_read(struct idempotency *idempotency, struct span body)
{
    if (idempotency->hash != NULL)
        EVP_DigestUpdate(idempotency->hash, body.ptr, body.len);
}

static json_t *take_fingerprint(struct idempotency *idempotency)
{
    unsigned char digest[EVP_MAX_MD_SIZE], text[2 * EVP_MAX_MD_SIZE];
    unsigned size;
    EVP_DigestFinal(idempotency->hash, digest, &size);
    EVP_EncodeBlock(text, digest, (int)size);
    return json_string((const char *)text);
}

void idempotency_end_body(struct idempotency *idempotency)
{
    if (idempotency->hash != NULL)
        idempotency->fingerprint = take_fingerprint(idempotency);
}

bool idempotency_answer_repeat(struct idempotency *idempotency)
{
    idempotency_end_body(idempotency);
    if (idempotency->kept == NULL)
        return false;
    struct request *request = idempotency->request;
    if (json_equal(idempotency->fingerprint, json_object_get(idempotency->kept, "fingerprint"))) {
        reply_header(request, "Idempotent-Replayed", "true");
        reply_json(request, 200, json_incref(json_object_get(idempotency->kept, "reply")));
    } else {
        reply_error(request, 422, KEY_MISUSED);
    }
    return true;
}

/* This goes down the same channel as the commit, and so arrives before it. */
void idempotency_bind(struct idempotency *idempotency, json_t *reply)
{
    if (idempotency->hash != NULL)
        settle_with_queue(NULL, "api.bindKey",
                          json_pack("{sOsOs{sOsO}}", "ticket", idempotency->reservation.ticket,
                                    "id", json_object_get(reply, "id"), "value", "fingerprint",
                                    idempotency->fingerprint, "reply", reply),
                          NULL, NULL);
    json_decref(reply);
}

/* Nothing was queued, so a key that could not be stored does no harm. */
static void on_kept(void *arg, const struct call_answer *answer)
{
    struct idempotency *idempotency = arg;
    reply_json(idempotency->request, 200, json_incref(json_object_get(idempotency->kept, "reply")));
}

void idempotency_reply_unsent(struct idempotency *idempotency, json_t *reply)
{
    if (idempotency->hash == NULL) {
        reply_json(idempotency->request, 200, reply);
        return;
    }
    idempotency->kept =
        json_pack("{sOso}", "fingerprint", idempotency->fingerprint, "reply", reply);
    settle_with_queue(
        &idempotency->reservation.call, "api.keep",
        json_pack("{sOsO}", "ticket", idempotency->reservation.ticket, "value", idempotency->kept),
        on_kept, idempotency);
}

void idempotency_end(struct idempotency *idempotency)
{
    reservation_end(&idempotency->reservation);
    EVP_MD_CTX_free(idempotency->hash);
    json_decref(idempotency->fingerprint);
    json_decref(idempotency->kept);
}
