/* Finds at each MAIL which tenant the client is, if any, and whether the sender is its own. */
#include "server/receiver/session.h"

#include <inttypes.h>

#include "proto/address.h"
#include "proto/originators.h"

/* What is kept of MAIL while the queue process is asked. */
struct tenant_check {
    struct identity_lookup lookup;
    const char *fault;
    uint64_t size;
    json_t *offer;
    sender_fn *then;
};

struct credentials tenant_credentials(const struct session *session)
{
    bool by_login = session->tenant_login != NULL;
    return (struct credentials){ .login_hash = json_get_text(session->tenant_login, "hash"),
                                 .account = by_login ? ACCOUNT_NONE : session->account,
                                 .user = by_login ? json_get_text(session->tenant_login, "user")
                                                  : session->user };
}

void tenant_set_login(struct session *session, json_t *login)
{
    if (login != NULL || !session->identity.by_account)
        session->identity = (struct identity){ .kind = IDENTITY_PLAIN };
    json_decref(session->tenant_login);
    session->tenant_login = login;
}

static bool speaks_for_another(const struct session *session)
{
    for (size_t i = 0; i < COUNT_OF(session->xclient.values); i++)
        if (session->xclient.values[i] != NULL || session->transaction.forwarded.values[i] != NULL)
            return true;
    return session->behind_proxy;
}

static struct failure refusal_of(const struct session *session, const struct tenant_check *check)
{
    const struct identity *found = &check->lookup.found;
    struct failure refusal = identity_refusal(found, &session->identity, check->fault);
    if (refusal.code != 0 || found->kind != IDENTITY_TENANT)
        return refusal;
    /* Loopback may be trusted for a proxy's sake, and every local account is on loopback. */
    if (found->by_account && speaks_for_another(session))
        return failure_local(FAILED_MESSAGE, 550, STATUS(5, 7, 0),
                             "A tenant's account may not use PROXY, XCLIENT or XFORWARD");
    if (found->max_size > 0 && check->size > (uint64_t)found->max_size)
        return failure_local(FAILED_MESSAGE, 552, STATUS(5, 3, 4),
                             "Message size exceeds the maximum of %" PRId64, found->max_size);
    return refusal;
}

void tenant_cancel_check(struct session *session)
{
    struct tenant_check *check = session->tenant_check;
    if (check == NULL)
        return;
    session->tenant_check = NULL;
    identity_cancel(&check->lookup);
    json_decref(check->offer);
    free(check);
}

static void conclude(struct session *session)
{
    struct tenant_check *check = session->tenant_check;
    struct failure refusal = refusal_of(session, check);
    json_t *offer = json_incref(check->offer);
    sender_fn *then = check->then;
    /* With no tenant known, a store that is away from the start is reported as any other outage. */
    session->transaction.unidentified =
        check->lookup.found.kind == IDENTITY_UNKNOWN && !tenants_exist();
    if (session->transaction.unidentified)
        refusal.code = 0;
    else if (refusal.code == 0)
        session->identity = check->lookup.found;
    else
        log_event(LEVEL_INFO, "SENDER_REFUSED", FIELD_TEXT("session", session->id),
                  FIELD_TEXT("src", session->address), FIELD_TEXT("user", session->user),
                  FIELD_TEXT("tenant", null_if_empty(check->lookup.found.tenant)),
                  FIELD_TEXT("from", session->transaction.sender),
                  FIELD_TEXT("cause", refusal.cause));
    tenant_cancel_check(session);
    session->state = SESSION_COMMAND;
    if (refusal.code == 0) {
        then(session, offer);
        return;
    }
    json_decref(offer);
    transaction_reset(session);
    session_refuse(session, &refusal);
}

static void on_found(void *arg)
{
    conclude(arg);
    session_proceed(arg);
}

void tenant_check_sender(struct session *session, uint64_t size, json_t *offer, sender_fn *then)
{
    if (session->receiver->interface->takes_reports ||
        (!tenants_may_exist() && session->tenant_login == NULL &&
         session->identity.kind == IDENTITY_PLAIN)) {
        then(session, offer);
        return;
    }
    if (session->account < 0 && session->tenant_login == NULL)
        session->account = identity_account(stream_socket(session->stream));
    struct session_transaction *transaction = &session->transaction;
    struct tenant_check *check = session->tenant_check = xmalloc(sizeof *check);
    *check = (struct tenant_check){ .size = size, .offer = offer, .then = then };
    if (transaction->sender[0] != '\0')
        check->fault = originators_add_domain(&transaction->sender_domain,
                                              address_domain(span_of(transaction->sender)));
    struct credentials credentials = tenant_credentials(session);
    session->state = SESSION_CHECKING;
    if (identity_find(&check->lookup, &credentials, buf_peek(&transaction->sender_domain), on_found,
                      session))
        conclude(session);
}
