#include "server/queue/dispatch/signatures.h"

#include <string.h>

#include "base/clock.h"
#include "server/dkim/plan.h"
#include "server/queue/client/records.h"
#include "server/queue/dispatch/signers.h"
#include "server/queue/tenant/journal.h"

enum {
    /* A request that was in this many signers when they died may be what kills them. */
    SIGNERS_LOST_LIMIT = 8,
    MOST_REQUESTS_OF_A_JOB = 4 * MOST_PLAN_PARTS, /* Some may be for a connection that was lost. */
    RETRY_MS = 100,
};
#define LONGEST_WAIT_MS (30 * SECOND_MS)

struct signature {
    struct signer_call call;
    struct delivery *delivery;
    struct channel *sender;
    LIST_ENTRY(signature) of_delivery;
    TAILQ_ENTRY(signature) link;
    bool is_waiting, is_reading;
    int signers_lost;
    int64_t asked_ms;
    struct sign_request request; /* As the sender made it. Points into `packed`. */
    struct buf packed;
    char *key_name; /* Of the tenant's key that a signer was last asked for. */
};

/* For a signer, or for the tenants to be loaded. */
static TAILQ_HEAD(, signature) waiting = TAILQ_HEAD_INITIALIZER(waiting);
static struct timer retry;

static void signature_free(struct signature *signature)
{
    if (signature->is_waiting)
        TAILQ_REMOVE(&waiting, signature, link);
    if (signature->is_reading)
        store_client_cancel(signature->delivery->context->reader, signature);
    signers_cancel(&signature->call);
    LIST_REMOVE(signature, of_delivery);
    buf_free(&signature->packed);
    free(signature->key_name);
    free(signature);
}

static void reply(struct signature *signature, struct sign_answer answer)
{
    signature->delivery->cannot_be_signed |= answer.result == SIGN_LATER;
    answer.serial = signature->request.serial;
    sign_send_answer(signature->sender, &answer);
    signature_free(signature);
}

static void refuse(struct signature *signature, enum sign_result result, const char *problem)
{
    reply(signature, (struct sign_answer){ .result = result, .problem = problem });
}

/* A notice names the tenant that caused it, but is the relay's own mail. The mail of a tenant that
 * has just been deleted gets "", which owns nothing. */
static const char *tenant_of(const struct delivery *delivery)
{
    const struct envelope *envelope = &delivery->message->envelope;
    if (envelope->from[0] == '\0' && envelope->origin == NULL &&
        span_is(span_of(envelope->interface), "bounce"))
        return NULL;
    return delivery->message->orphaned != NOT_ORPHANED ? "" : envelope->tenant;
}

static const struct tenant_domain *owned_domain(const char *tenant, const char *name)
{
    const struct tenant_domain *domain = tenant_domain_covering(span_of(name));
    return domain != NULL && tenant != NULL && strcmp(domain->tenant->name, tenant) == 0 ? domain
                                                                                         : NULL;
}

static bool may_sign_for(const struct delivery *delivery, const char *domain)
{
    const char *tenant = tenant_of(delivery);
    return tenant == NULL || owned_domain(tenant, domain) != NULL;
}

static bool is_author(const struct delivery *delivery, const char *domain)
{
    char stored[DOMAIN_SIZE];
    return find_author_domain(stored, delivery->message->stored.envelope, SPAN("")) &&
           strcmp(stored, domain) == 0;
}

static void wait_a_moment(struct signature *signature)
{
    if (elapsed_ms() - signature->asked_ms >= LONGEST_WAIT_MS) {
        refuse(signature, SIGN_LATER, NULL);
        return;
    }
    signature->is_waiting = true;
    TAILQ_INSERT_TAIL(&waiting, signature, link);
    if (!timer_running(&retry))
        timer_start(&retry, RETRY_MS);
}

static void call_signer(struct signature *signature, const struct sign_request *request)
{
    if (!signers_call(&signature->call, request))
        wait_a_moment(signature);
}

/* The name of a hook's key is made anew, or a sender could file any key under another's name. */
static void pass_message_key(struct signature *signature)
{
    const struct delivery *delivery = signature->delivery;
    struct sign_request request = signature->request;
    char name[STORED_KEY_NAME_SIZE];
    if (request.pem.len > 0) {
        stored_key_name(request.pem, name);
        request.name = name;
    } else {
        request.pem = stored_keys_find(delivery->message->stored.envelope, request.name);
    }
    if (request.pem.len == 0)
        request.pem = stored_keys_find(delivery->row.fields, request.name);
    if (request.pem.len == 0 || request.selector[0] == '\0')
        refuse(signature, SIGN_FAILED, "privateKey names no key of this message");
    else
        call_signer(signature, &request);
}

/* The PEM is that of signature->key_name, or empty. */
static void pass_tenant_key(struct signature *signature, struct span pem)
{
    struct sign_request request = signature->request;
    const struct tenant_domain *domain =
        owned_domain(tenant_of(signature->delivery), request.domain);
    if (domain == NULL || domain->key_name == NULL) {
        refuse(signature, SIGN_NOT_OWNED, NULL);
        return;
    }
    bool is_same = span_equal(span_of(signature->key_name), span_of(domain->key_name));
    free(signature->key_name);
    request.name = signature->key_name = xstrdup(domain->key_name);
    request.pem = is_same ? pem : SPAN("");
    request.domain = domain->name;
    request.selector = domain->selector;
    call_signer(signature, &request);
}

/* Another node may have given the tenant that domain while the store was away. */
static void refuse_foreign_domain(struct signature *signature)
{
    if (tenants_are_current())
        refuse(signature, SIGN_NOT_OWNED, NULL);
    else
        wait_a_moment(signature);
}

static void pass_on(struct signature *signature)
{
    const struct delivery *delivery = signature->delivery;
    const struct sign_request *request = &signature->request;
    if (tenant_of(delivery) != NULL && !tenants_are_loaded()) {
        wait_a_moment(signature);
    } else if (request->source != KEYS_OF_RELAY && !may_sign_for(delivery, request->domain)) {
        refuse_foreign_domain(signature);
    } else if (request->source == KEYS_OF_MESSAGE) {
        pass_message_key(signature);
    } else if (request->source == KEYS_OF_TENANT) {
        pass_tenant_key(signature, SPAN(""));
    } else {
        call_signer(signature, request);
    }
}

static void pass_waiting_on(void)
{
    const struct signature *last = NULL;
    struct signature *each;
    TAILQ_FOREACH (each, &waiting, link)
        last = each;
    for (bool more = last != NULL; more;) {
        each = TAILQ_FIRST(&waiting);
        more = each != last;
        TAILQ_REMOVE(&waiting, each, link);
        each->is_waiting = false;
        pass_on(each);
    }
}

static void on_retry(void *arg)
{
    pass_waiting_on();
}

static void on_key_read(void *arg, enum store_result result, struct wire *records)
{
    struct signature *signature = arg;
    struct store_record record;
    signature->is_reading = false;
    if (result != STORE_DONE && result != STORE_MORE)
        refuse(signature, SIGN_LATER, NULL);
    else if (!store_record_next(records, &record) || strcmp(record.key, signature->key_name) != 0 ||
             record.value.len == 0 || record.value.len > DKIM_PEM_LIMIT)
        refuse(signature, SIGN_FAILED, "the store does not have it");
    else
        pass_tenant_key(signature, record.value);
}

/* The folder's keys may be a parent domain's, and that of core/dkim may have a fixed domain. */
static bool are_keys_allowed(const struct signature *signature, const char *domain)
{
    if (signature->request.source == KEYS_OF_RELAY)
        return domain[0] != '\0' || may_sign_for(signature->delivery, signature->request.domain);
    return domain[0] == '\0' || may_sign_for(signature->delivery, domain);
}

static void on_answered(struct signer_call *call, const struct sign_answer *answer)
{
    struct signature *signature = CONTAINER_OF(call, struct signature, call);
    if (answer->result == SIGN_NEEDS_PEM && signature->key_name != NULL) {
        signature->is_reading = true;
        records_from(signature->delivery->context->reader, TENANT_KEY_SHELF, signature->key_name, 1,
                     REQUEST_TIMES_OUT, on_key_read, signature);
    } else if (answer->result == SIGN_NEEDS_PEM || answer->result == SIGN_LATER) {
        refuse(signature, SIGN_LATER, NULL);
    } else if (!are_keys_allowed(signature, answer->domain)) {
        refuse_foreign_domain(signature);
    } else {
        reply(signature, *answer);
    }
}

static void on_lost(struct signer_call *call)
{
    struct signature *signature = CONTAINER_OF(call, struct signature, call);
    if (++signature->signers_lost == SIGNERS_LOST_LIMIT)
        refuse(signature, SIGN_LATER, NULL);
    else
        pass_on(signature);
}

static size_t count_requests(const struct delivery *delivery)
{
    size_t count = 0;
    const struct signature *each;
    LIST_FOREACH (each, &delivery->signatures, of_delivery)
        count++;
    return count;
}

bool signatures_request(struct delivery *delivery, struct channel *sender, bool has_hooks,
                        const struct sign_request *request)
{
    if (request->pem.len > 0 && (!has_hooks || request->source != KEYS_OF_MESSAGE))
        return false;
    if (retry.run == NULL) {
        timer_init(&retry, on_retry, NULL);
        signers_watch(pass_waiting_on);
    }
    struct signature *signature = xmalloc(sizeof *signature);
    *signature = (struct signature){ .call = { .answered = on_answered, .lost = on_lost },
                                     .delivery = delivery,
                                     .sender = sender,
                                     .asked_ms = elapsed_ms() };
    sign_put_request(&signature->packed, request);
    sign_read_request(&(struct wire){ .rest = buf_peek(&signature->packed) }, &signature->request);
    LIST_INSERT_HEAD(&delivery->signatures, signature, of_delivery);
    bool goes_by_author = request->source == KEYS_OF_TENANT || request->source == KEYS_OF_FOLDER;
    if (goes_by_author && !has_hooks && !is_author(delivery, request->domain))
        refuse(signature, SIGN_FAILED, "the domain is not that of the stored From");
    else if (count_requests(delivery) > MOST_REQUESTS_OF_A_JOB)
        refuse(signature, SIGN_LATER, NULL);
    else
        pass_on(signature);
    return true;
}

void signatures_cancel(struct delivery *delivery)
{
    for (struct signature *each = LIST_FIRST(&delivery->signatures), *next; each != NULL;
         each = next) {
        next = LIST_NEXT(each, of_delivery);
        signature_free(each);
    }
}
