/* Clients behind a proxy. PROXY and XCLIENT replace the client for all purposes. XFORWARD only
 * describes where the next message came from, before a mail server that has already accepted it. */
#include "server/receiver/session.h"

#include <stdio.h>

#include "proto/proxy_header.h"

static uint16_t port_of(const struct client_attributes *attributes)
{
    uint64_t port = 0;
    span_to_u64(span_of(client_attribute(attributes, ATTRIBUTE_PORT)), &port);
    return (uint16_t)port;
}

/* An empty address leaves the proxy's own in the logs, and earns nothing by it. */
static void replace_client(struct session *session, const char *address, uint16_t port)
{
    struct endpoint client;
    session->anonymous = !endpoint_parse(span_of(address), port, &client);
    if (!session->anonymous)
        session_set_client(session, &client);
}

bool proxied_read_header(struct session *session)
{
    struct span input = stream_input(session->stream);
    size_t offered = input.len;
    struct proxy_header header;
    enum proxy_result result = proxy_header_read(&input, &header);
    if (result == PROXY_NEED_MORE)
        return false;
    if (result == PROXY_MALFORMED) {
        session_turn_away(session, "421 4.5.0 A PROXY header was expected");
        return true;
    }
    stream_consume(session->stream, offered - input.len);
    replace_client(session, header.address, header.port);
    if (receiver_admits(session->receiver, session_real_client(session)))
        session_open(session);
    else
        session_turn_away(session, NOT_ALLOWED_REPLY);
    return true;
}

/* Once XCLIENT has given an address, whoever speaks may be that client. */
static bool is_trusted(const struct session *session, const struct networks *peers)
{
    return session->xclient.values[ATTRIBUTE_ADDR] == NULL &&
           networks_contain(peers, session_real_client(session));
}

void proxied_advertise(struct session *session)
{
    const struct access *access = &session->receiver->access;
    if (is_trusted(session, &access->xclient))
        session_reply(session, "250-XCLIENT " XCLIENT_ATTRIBUTES);
    if (is_trusted(session, &access->xforward))
        session_reply(session, "250-XFORWARD " XFORWARD_ATTRIBUTES);
}

/* Replies if it fails. */
static bool take_attributes(struct session *session, const struct networks *peers,
                            struct client_attributes *set, struct span words, const char *names)
{
    if (peers->count == 0)
        dialogue_bad_command(session, UNKNOWN_COMMAND_REPLY);
    else if (!is_trusted(session, peers))
        dialogue_bad_command(session, "550 5.7.0 Your address is not trusted with this command");
    else if (transaction_open(session))
        dialogue_bad_command(session, "503 5.5.1 This command cannot come within a transaction");
    else if (!client_attributes_add(set, words, names))
        dialogue_bad_command(session, "501 5.5.4 An attribute is unknown or has a bad value");
    else
        return true;
    return false;
}

void proxied_xclient(struct session *session, struct span argument)
{
    struct client_attributes *given = &session->xclient;
    const struct access *access = &session->receiver->access;
    if (session->tenant_login != NULL) {
        dialogue_bad_command(session, "550 5.7.0 A tenant may not use XCLIENT");
        return;
    }
    if (!take_attributes(session, &access->xclient, given, argument, XCLIENT_ATTRIBUTES))
        return;
    dialogue_forget_client(session);
    session_set_user(session, NULL);
    json_decref(session->view);
    session->view = NULL;
    if (given->values[ATTRIBUTE_ADDR] != NULL) {
        replace_client(session, given->values[ATTRIBUTE_ADDR], port_of(given));
        if (!access_may_connect(access, session_real_client(session))) {
            session_turn_away(session, NOT_ALLOWED_REPLY);
            return;
        }
    }
    if (client_attribute(given, ATTRIBUTE_NAME) != NULL) {
        lookup_cancel(&session->naming);
        span_copy(session->host, sizeof session->host, span_of(given->values[ATTRIBUTE_NAME]));
    }
    dialogue_open(session);
}

void proxied_xforward(struct session *session, struct span argument)
{
    struct session_transaction *transaction = &session->transaction;
    if (!take_attributes(session, &session->receiver->access.xforward, &transaction->forwarded,
                         argument, XFORWARD_ATTRIBUTES))
        return;
    snprintf(transaction->forwarded_literal, sizeof transaction->forwarded_literal, "[%.*s]",
             SPAN_ARG(span_of(transaction->forwarded.values[ATTRIBUTE_ADDR])));
    session_reply(session, "250 2.0.0 OK");
}

static void prefer(const char **text, const struct client_attributes *set, enum attribute which)
{
    if (client_attribute(set, which) != NULL)
        *text = set->values[which];
}

struct origin proxied_origin(const struct session *session)
{
    const struct client_attributes *forwarded = &session->transaction.forwarded;
    struct origin origin = { session->address, session->host, session->helo,
                             endpoint_port(&session->client) };
    if (client_attribute(forwarded, ATTRIBUTE_ADDR) != NULL) {
        origin.address = forwarded->values[ATTRIBUTE_ADDR];
        origin.host = session->transaction.forwarded_literal;
        origin.port = port_of(forwarded);
    }
    prefer(&origin.host, forwarded, ATTRIBUTE_NAME);
    prefer(&origin.helo, &session->xclient, ATTRIBUTE_HELO);
    prefer(&origin.helo, forwarded, ATTRIBUTE_HELO);
    return origin;
}
