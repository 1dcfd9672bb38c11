/* MAIL and RCPT. A refused address or a command out of order is not counted as a bad command:
 * a pipelining client sends many behind one refusal, and the other recipients should get theirs. */
#include "server/receiver/session.h"

#include <inttypes.h>

#include "proto/address.h"

/* How the replies to MAIL and to RCPT differ. */
struct address_kind {
    const char *name, *status;
    enum hook hook;
};

static const struct address_kind sender = { "sender", "5.1.7", HOOK_SMTP_MAIL_FROM };
static const struct address_kind recipient = { "recipient", "5.1.3", HOOK_SMTP_RCPT_TO };

bool transaction_open(const struct session *session)
{
    return session->transaction.sender != NULL;
}

void transaction_reset(struct session *session)
{
    struct session_transaction *transaction = &session->transaction;
    session->had_transaction |=
        transaction->has_message || (transaction_open(session) && session->receiver->draining);
    submission_free(&transaction->submission);
    reports_forget(&transaction->report);
    if (transaction->id[0] != '\0')
        uploader_drop_id(session->receiver->uploader, transaction->id);
    recipients_free(&transaction->recipients);
    free(transaction->sender);
    buf_free(&transaction->sender_domain);
    free(transaction->ret);
    free(transaction->envid);
    buf_free(&transaction->offered_fields);
    client_attributes_free(&transaction->forwarded);
    session_view_reset_envelope(session);
    *transaction = (struct session_transaction){ 0 };
}

/* Each of these checks replies if it fails. */

static bool check_parameters(struct session *session, enum parameter_result result)
{
    if (result == PARAMETER_MALFORMED)
        session_reply(session, "501 5.5.4 A parameter has a bad value or is repeated");
    else if (result == PARAMETER_UNKNOWN)
        session_reply(session, "555 5.5.4 Parameter not supported");
    return result == PARAMETERS_OK;
}

/* What a report causes is sent without REQUIRETLS, so its interface makes no such promise. */
static bool check_require_tls(struct session *session, bool asked)
{
    if (asked && session->receiver->interface->takes_reports)
        return check_parameters(session, PARAMETER_UNKNOWN);
    if (!asked || session_is_secure(session))
        return true;
    session_reply(session, "530 5.7.10 REQUIRETLS needs an encrypted session");
    return false;
}

static bool check_declared_size(struct session *session, uint64_t size)
{
    const struct interface_config *interface = session->receiver->interface;
    if (interface->max_size == 0 || interface->hide_size || size <= (uint64_t)interface->max_size)
        return true;
    session_reply_format(session, "552 5.3.4 Message size exceeds the maximum of %" PRId64,
                         interface->max_size);
    return false;
}

static bool check_address(struct session *session, const struct address_kind *kind,
                          struct span address, bool smtputf8, struct buf *stored)
{
    bool strict = session->receiver->interface->strict_addresses;
    const struct address_fault *fault = address_store(address, strict, stored);
    if (fault != NULL)
        session_reply_format(session, "%d %s Bad %s address: %s", fault->malformed ? 501 : 553,
                             kind->status, kind->name, fault->cause);
    else if (strict && !smtputf8 && !span_is_ascii(address))
        session_reply(session, "553 5.6.7 An address that is not ASCII needs SMTPUTF8");
    else
        return true;
    return false;
}

static bool check_at_own_host(struct session *session, const struct address_kind *kind,
                              struct span name, struct buf *stored)
{
    char *ours = xasprintf("%.*s@%s", SPAN_ARG(name), session->receiver->interface->hostname);
    bool valid = check_address(session, kind, span_of(ours), true, stored);
    free(ours);
    return valid;
}

static bool check_sender(struct session *session, struct span address, bool smtputf8,
                         struct buf *stored)
{
    if (address.len == 0)
        return true;
    struct span domain = address;
    struct span name = span_cut(&domain, '@');
    if (domain.len == 0 && !session->receiver->interface->strict_addresses)
        return check_at_own_host(session, &sender, name, stored);
    return check_address(session, &sender, address, smtputf8, stored);
}

/* A handler may have changed the address. If it spoiled it, that is not the client's fault. */
static bool check_verdict(struct session *session, const struct address_kind *kind,
                          const struct hook_result *result, json_t *offer, struct buf *stored)
{
    json_t *address = json_object_get(offer, "address");
    if (result->verdict != HOOK_PASSED) {
        struct failure refusal = session_refusal(result, 550, STATUS(5, 7, 1));
        session_refuse(session, &refusal);
        return false;
    }
    if (kind == &sender && json_is_string(address) && json_span(address).len == 0)
        return true;
    const struct address_fault *fault = address_store(json_span(address), false, stored);
    if (fault != NULL) {
        log_event(LEVEL_ERROR, "HOOK_FAILED", FIELD_TEXT("hook", hook_name(kind->hook)),
                  FIELD_SPAN("address", json_span(address)), FIELD_TEXT("cause", fault->cause));
        session_reply(session, "451 4.3.0 A local check could not be made, try again later");
        return false;
    }
    json_object_set_new(offer, "address", json_of_span(buf_peek(stored)));
    return true;
}

/* Takes over offer. Without handlers for this hook, it is still kept for those of the others. */
static void offer_to_hooks(struct session *session, const struct address_kind *kind, json_t *offer,
                           verdict_fn *then)
{
    if (hook_wanted(kind->hook)) {
        session_check(session, kind->hook, offer, then);
        return;
    }
    session_view(session);
    then(session, &(struct hook_result){ .verdict = HOOK_PASSED }, offer);
    json_decref(offer);
}

static void on_sender_verdict(struct session *session, const struct hook_result *result,
                              json_t *offer)
{
    struct buf stored = { 0 };
    if (check_verdict(session, &sender, result, offer, &stored)) {
        free(session->transaction.sender);
        session->transaction.sender = span_dup(buf_peek(&stored));
        json_object_set(json_object_get(session->view, "envelope"), "mailFrom", offer);
        session_reply(session, "250 2.1.0 Accepted");
    } else {
        transaction_reset(session);
    }
    buf_free(&stored);
}

static void offer_sender(struct session *session, json_t *offer)
{
    if (offer != NULL)
        offer_to_hooks(session, &sender, offer, on_sender_verdict);
    else
        session_reply(session, "250 2.1.0 Accepted");
}

static char *copy_if_given(struct span value)
{
    return value.len > 0 ? span_dup(value) : NULL;
}

static void begin(struct session *session, const struct command_path *path)
{
    struct mail_parameters parameters;
    struct buf stored = { 0 };
    if (check_parameters(session, command_parse_mail_parameters(path->parameters, &parameters)) &&
        check_require_tls(session, parameters.require_tls) &&
        check_declared_size(session, parameters.size) &&
        check_sender(session, path->address, parameters.smtputf8, &stored)) {
        if (!session->receiver->interface->takes_reports)
            uploader_make_id(session->receiver->uploader, session->transaction.id);
        session->transaction.sender = span_dup(buf_peek(&stored));
        session->transaction.smtputf8 = parameters.smtputf8;
        session->transaction.require_tls = parameters.require_tls;
        session->transaction.ret = copy_if_given(parameters.dsn.ret);
        session->transaction.envid = copy_if_given(parameters.dsn.envid);
        json_t *offer = session_hooks_wanted()
                            ? session_view_address(buf_peek(&stored), path->parameters)
                            : NULL;
        tenant_check_sender(session, parameters.size, offer, offer_sender);
    }
    buf_free(&stored);
}

static bool read_path(const struct session *session, struct span argument, const char *keyword,
                      struct command_path *path)
{
    return command_parse_path(argument, keyword, path) &&
           !(path->loose && session->receiver->interface->strict_addresses);
}

void transaction_mail(struct session *session, struct span argument)
{
    struct command_path path;
    const char *objection = access_objection(&session->receiver->access,
                                             session_real_client(session), session->user != NULL);
    if (objection != NULL)
        dialogue_bad_command(session, objection);
    else if (transaction_open(session))
        session_reply(session, "503 5.5.1 Nested MAIL command");
    else if (!read_path(session, argument, "FROM", &path))
        dialogue_bad_command(session, "501 5.1.7 Syntax: MAIL FROM:<address>");
    else
        begin(session, &path);
}

static bool check_recipient(struct session *session, struct span address, struct buf *stored)
{
    if (span_is(address, "postmaster"))
        return check_at_own_host(session, &recipient, address, stored);
    return check_address(session, &recipient, address, session->transaction.smtputf8, stored);
}

static bool add_recipient(struct session *session, struct span address)
{
    struct session_transaction *transaction = &session->transaction;
    bool added =
        recipients_add(&transaction->recipients, address, buf_peek(&transaction->offered_fields),
                       (size_t)session->receiver->interface->max_recipients);
    transaction->accepted += added;
    session_reply(session, added ? "250 2.1.5 Accepted" : "452 4.5.3 Too many recipients");
    return added;
}

static void on_recipient_verdict(struct session *session, const struct hook_result *result,
                                 json_t *offer)
{
    struct buf stored = { 0 };
    if (check_verdict(session, &recipient, result, offer, &stored) &&
        add_recipient(session, buf_peek(&stored))) {
        json_t *list = json_object_get(json_object_get(session->view, "envelope"), "rcptTo");
        if (json_array_set(list, session->transaction.recipients.latest, offer) != 0)
            json_array_append(list, offer);
    }
    buf_free(&stored);
}

/* Handlers that count recipients are spared those for which there is no room. */
static bool has_room_for(const struct session *session, struct span address)
{
    const struct recipients *recipients = &session->transaction.recipients;
    return (int64_t)recipients->count < session->receiver->interface->max_recipients ||
           recipients_have(recipients, address);
}

static void offer_recipient(struct session *session, const struct command_path *path)
{
    struct buf stored = { 0 };
    struct dsn_rcpt dsn;
    if (check_parameters(session, command_parse_rcpt_parameters(path->parameters, &dsn)) &&
        check_recipient(session, path->address, &stored)) {
        buf_clear(&session->transaction.offered_fields);
        row_fields_encode(&dsn, &session->transaction.offered_fields);
        if (session->receiver->interface->takes_reports)
            reports_offer_recipient(session, buf_peek(&stored));
        else if (session_hooks_wanted() && has_room_for(session, buf_peek(&stored)))
            offer_to_hooks(session, &recipient,
                           session_view_address(buf_peek(&stored), path->parameters),
                           on_recipient_verdict);
        else
            add_recipient(session, buf_peek(&stored));
    }
    buf_free(&stored);
}

void transaction_rcpt(struct session *session, struct span argument)
{
    struct command_path path;
    if (!transaction_open(session))
        session_reply(session, "503 5.5.1 Send MAIL first");
    else if (session->transaction.has_message)
        session_reply(session, "503 5.5.1 The message has already begun");
    else if (!read_path(session, argument, "TO", &path))
        session_reply(session, "501 5.1.3 Syntax: RCPT TO:<address>");
    else
        offer_recipient(session, &path);
}
