#include "server/api/submit.h"

#include "proto/address.h"
#include "proto/originators.h"
#include "server/api/api.h"
#include "server/hook/hook.h"

enum { CLAIM_LIMIT = 255 };

/* What the caller says of its own client, or NULL. A tenant has no say. */
static const char *claim(const struct request *request, const char *header)
{
    return request_tenant(request) == NULL ? null_if_empty(request_header(request, header)) : NULL;
}

/* Both are copied into the message's header. */
static bool check_claim(struct request *request, const char *header)
{
    struct span text = span_of(claim(request, header));
    bool good = text.len <= CLAIM_LIMIT && span_is_utf8(text) && !span_has_control(text);
    if (!good)
        reply_error(request, 400, "%s must be one line of UTF-8, of at most %d bytes", header,
                    CLAIM_LIMIT);
    return good;
}

bool request_may_send(struct request *request)
{
    if (!api.config->api.maildrop)
        reply_error(request, 404, "Requested service not found");
    return api.config->api.maildrop && check_claim(request, "X-Authenticated-User") &&
           check_claim(request, "X-Originating-IP");
}

static size_t recipient_limit(void)
{
    const struct api_config *config = &api.config->api;
    bool limited = config->limit_recipients && config->max_recipients > 0;
    return limited ? (size_t)config->max_recipients : SIZE_MAX;
}

/* A tenant's sender domain is noted here, for the check at the message's end. */
int api_mail_check(struct api_mail *mail, const struct request *request, struct composed *composed,
                   struct buf *error)
{
    if (composed->to_count > recipient_limit()) {
        buf_printf(error, "Too many recipients: %zu provided, %zu allowed", composed->to_count,
                   recipient_limit());
        return status_of_mistake(request);
    }
    const struct identity *tenant = request_tenant(request);
    if (tenant == NULL)
        return 200;
    json_object_del(composed->fields, "sendingZone");
    if (composed->from == NULL || tenant->may_forward)
        return 200;
    const char *fault =
        originators_add_domain(&mail->sender_domain, address_domain(span_of(composed->from)));
    buf_append(error, span_of(fault));
    return fault != NULL ? 403 : 200;
}

struct submission_setup setup_of_composed(const struct composed *composed)
{
    struct envelope envelope = { .from = composed->from != NULL ? composed->from : "",
                                 .to = (const char *const *)composed->to,
                                 .to_count = composed->to_count };
    return (struct submission_setup){ .envelope = envelope, .fields = composed->fields };
}

void api_mail_submit(struct api_mail *mail, const struct request *request,
                     struct submission_setup setup, const struct upload_events *events, void *arg)
{
    struct envelope *envelope = &setup.envelope;
    queue_id_new(mail->id);
    envelope->id = mail->id;
    envelope->interface = "api";
    envelope->trans_type = "HTTP";
    envelope->user = claim(request, "X-Authenticated-User");
    envelope->origin = claim(request, "X-Originating-IP");
    char peer[INET6_ADDRSTRLEN];
    if (hook_wanted(HOOK_API_MAIL))
        mail->session = json_pack(
            "{ssssso}", "remoteAddress", endpoint_address(&request->peer, peer), "transmissionType",
            "HTTP", "user", envelope->user != NULL ? json_of_text(envelope->user) : json_false());
    setup.tenant =
        (struct submitting_tenant){ request_tenant(request), request_credentials(request),
                                    buf_peek(&mail->sender_domain) };
    setup.config = api.config;
    setup.session = mail->session;
    setup.max_header_size = API_HEADER_LIMIT;
    mail->submission = submission_start(api.uploader, &setup, events, arg);
}

void api_mail_end(struct api_mail *mail)
{
    submission_free(&mail->submission);
    json_decref(mail->session);
    buf_free(&mail->sender_domain);
}
