#include "server/intake/identity.h"

#include <string.h>

#include "base/clock.h"
#include "base/loop.h"
#include "base/memo.h"
#include "server/net/address_class.h"
#include "server/net/peer_uid.h"

static struct {
    struct call *call; /* The queue process answers it at the next change. */
    struct timer retry;
    bool heard, has_tenants, has_accounts;
    int64_t changes;
    struct memo answers;
} watch;

static void on_news(void *arg, const struct call_answer *answer);

static void await_news(void *arg)
{
    json_t *seen = watch.heard ? json_pack("{sI}", "changes", (json_int_t)watch.changes) : NULL;
    call_queue(&watch.call, "identity.watch", seen, on_news, NULL);
}

static void on_news(void *arg, const struct call_answer *answer)
{
    json_t *news = answer->status == 200 ? json_read(answer->body, NULL) : NULL;
    if (news == NULL || json_get_int(news, "changes") != watch.changes)
        memo_free(&watch.answers);
    watch.heard = news != NULL;
    watch.changes = json_get_int(news, "changes");
    watch.has_tenants = json_is_true(json_object_get(news, "tenants"));
    watch.has_accounts = json_is_true(json_object_get(news, "accounts"));
    json_decref(news);
    if (watch.heard)
        await_news(NULL);
    else
        timer_start(&watch.retry, SECOND_MS);
}

void identities_start(void)
{
    memo_init(&watch.answers, free);
    timer_init(&watch.retry, await_news, NULL);
    await_news(NULL);
}

void identities_stop(void)
{
    call_cancel(&watch.call);
    timer_stop(&watch.retry);
    memo_free(&watch.answers);
}

bool tenants_exist(void)
{
    return watch.has_tenants;
}

bool tenants_may_exist(void)
{
    return !watch.heard || watch.has_tenants;
}

int64_t identity_account(int fd)
{
    if (watch.heard && !watch.has_accounts)
        return ACCOUNT_NONE;
    uid_t uid;
    if (peer_uid(fd, &uid))
        return uid;
    /* A connection that was reset has no peer any more, and may have been a local one. */
    struct endpoint raw = { 0 }, peer;
    bool is_remote = getpeername(fd, &raw.any, &(socklen_t){ sizeof raw }) == 0 &&
                     endpoint_from_sockaddr(&raw.any, &peer) && !address_is_this_machine(&peer);
    return is_remote ? ACCOUNT_NONE : ACCOUNT_HIDDEN;
}

static struct identity identity_of(const json_t *answer)
{
    const char *kind = text_in(answer, "kind");
    struct identity identity = {
        .kind = strcmp(kind, "plain") == 0     ? IDENTITY_PLAIN
                : strcmp(kind, "tenant") == 0  ? IDENTITY_TENANT
                : strcmp(kind, "revoked") == 0 ? IDENTITY_REVOKED
                : strcmp(kind, "hidden") == 0  ? IDENTITY_HIDDEN
                                               : IDENTITY_UNKNOWN,
        .by_account = json_is_true(json_object_get(answer, "byAccount")),
        .may_forward = json_is_true(json_object_get(answer, "mayForward")),
        .max_size = json_get_int(answer, "maxSize"),
    };
    span_copy(identity.tenant, sizeof identity.tenant, span_of(text_in(answer, "tenant")));
    span_copy(identity.id, sizeof identity.id, span_of(text_in(answer, "id")));
    span_copy(identity.zone, sizeof identity.zone, span_of(text_in(answer, "zone")));
    span_copy(identity.foreign, sizeof identity.foreign, span_of(text_in(answer, "foreign")));
    return identity;
}

/* News comes down the same channel, so an answer is never kept past the change that outdates it. */
static void on_answer(void *arg, const struct call_answer *answer)
{
    struct identity_lookup *lookup = arg;
    json_t *body = answer->status == 200 ? json_read(answer->body, NULL) : NULL;
    lookup->found = identity_of(body);
    json_decref(body);
    if (watch.heard &&
        (lookup->found.kind == IDENTITY_TENANT || lookup->found.kind == IDENTITY_PLAIN)) {
        struct identity *kept = xmalloc(sizeof *kept);
        *kept = lookup->found;
        memo_put(&watch.answers, buf_peek(&lookup->question), kept, HOUR_MS);
    }
    buf_free(&lookup->question);
    lookup->done(lookup->arg);
}

static bool is_surely_plain(const struct credentials *credentials)
{
    return credentials->token == NULL && credentials->login_hash == NULL &&
           credentials->account == ACCOUNT_NONE &&
           (credentials->user == NULL || !tenants_may_exist());
}

static json_t *parameters_of(const struct credentials *credentials, struct span domains)
{
    json_t *parameters = json_object();
    json_set_text(parameters, "token", credentials->token);
    json_set_text(parameters, "hash", credentials->login_hash);
    json_set_text(parameters, "user", credentials->user);
    if (credentials->account == ACCOUNT_HIDDEN)
        json_object_set_new(parameters, "hidden", json_true());
    else if (credentials->account != ACCOUNT_NONE)
        json_set_int(parameters, "uid", credentials->account);
    json_object_set_new(parameters, "domains", json_of_span(domains));
    return parameters;
}

bool identity_find(struct identity_lookup *lookup, const struct credentials *credentials,
                   struct span domains, void (*done)(void *arg), void *arg)
{
    if (is_surely_plain(credentials)) {
        lookup->found.kind = IDENTITY_PLAIN;
        return true;
    }
    struct buf *question = &lookup->question;
    wire_put_text(question, credentials->token);
    wire_put_text(question, credentials->login_hash);
    wire_put_text(question, credentials->user);
    wire_put_int(question, credentials->account);
    wire_put_span(question, domains);
    const struct identity *kept = memo_get(&watch.answers, buf_peek(question));
    if (kept != NULL) {
        lookup->found = *kept;
        buf_free(question);
        return true;
    }
    lookup->done = done;
    lookup->arg = arg;
    call_queue(&lookup->call, "identity.find", parameters_of(credentials, domains), on_answer,
               lookup);
    return false;
}

void identity_cancel(struct identity_lookup *lookup)
{
    call_cancel(&lookup->call);
    buf_free(&lookup->question);
}

bool identity_is_same_tenant(const struct identity *a, const struct identity *b)
{
    return a->kind == IDENTITY_TENANT && b->kind == IDENTITY_TENANT && strcmp(a->id, b->id) == 0;
}

struct failure identity_outage(void)
{
    return failure_local(FAILED_MESSAGE, 451, STATUS(4, 3, 0),
                         "The queue is unavailable, try again later");
}

struct failure identity_refusal(const struct identity *found, const struct identity *earlier,
                                const char *fault)
{
    if (found->kind == IDENTITY_UNKNOWN)
        return identity_outage();
    if (found->kind == IDENTITY_HIDDEN)
        return failure_local(FAILED_MESSAGE, 451, STATUS(4, 7, 0),
                             "The kernel does not say which local account this is");
    if (found->kind == IDENTITY_REVOKED ||
        (earlier->kind == IDENTITY_TENANT && !identity_is_same_tenant(found, earlier)))
        return failure_local(FAILED_MESSAGE, 421, STATUS(4, 7, 8),
                             "These credentials are no longer valid");
    if (found->kind == IDENTITY_PLAIN || found->may_forward)
        return (struct failure){ 0 };
    if (found->foreign[0] != '\0')
        return failure_local(FAILED_MESSAGE, 550, STATUS(5, 7, 1),
                             "%s is not a verified domain of the tenant %s", found->foreign,
                             found->tenant);
    if (fault != NULL)
        return failure_local(FAILED_MESSAGE, 550, STATUS(5, 7, 1), "%s", fault);
    return (struct failure){ 0 };
}

int64_t identity_max_size(const struct identity *identity, int64_t limit)
{
    int64_t own = identity->kind == IDENTITY_TENANT ? identity->max_size : 0;
    return own > 0 && (limit == 0 || own < limit) ? own : limit;
}
