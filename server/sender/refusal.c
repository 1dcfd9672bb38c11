#include "server/sender/refusal.h"

#include <string.h>

static bool says(const struct result *refusal, const char *word)
{
    return strcasestr(refusal->reply.cause, word) != NULL;
}

static bool is_in(const struct result *refusal, const char *category)
{
    return span_is(span_of(refusal->category), category);
}

/* Such a refusal may only mean that the host insists on the TLS that has just failed. */
static void forgive_downgrade(struct result *refusal)
{
    if (refusal->verdict == VERDICT_REJECTED &&
        (refusal->reply.code == 530 || refusal->reply.status.subject == 7)) {
        refusal->verdict = VERDICT_DEFERRED;
        refusal->category = "policy";
    }
}

struct result refusal_of_command(const struct connection *connection, const struct reply *reply,
                                 enum smtp_stage stage)
{
    struct result refusal = result_of_refusal(reply, stage);
    if (connection->downgraded)
        forgive_downgrade(&refusal);
    /* A backup host that does not know the domain must not bounce what the best one put off. */
    if (connection->is_fallback && is_in(&refusal, "config"))
        refusal.verdict = VERDICT_DEFERRED;
    return refusal;
}

/* After the dot, a refusal on policy is mostly about the content, unless it names TLS. */
struct result refusal_of_message(const struct connection *connection, const struct reply *reply)
{
    struct result refusal = result_of_refusal(reply, STAGE_DATA);
    if (connection->downgraded &&
        (refusal.reply.code == 530 || says(&refusal, "TLS") || says(&refusal, "encrypt")))
        forgive_downgrade(&refusal);
    return refusal;
}

bool refusal_limits_recipients(const struct result *refusal)
{
    return refusal->reply.status.subject == 5 && refusal->reply.status.detail == 3;
}

bool refusal_limits_connections(const struct result *refusal)
{
    return refusal->slow_down && (says(refusal, "connections") || says(refusal, "connexions") ||
                                  says(refusal, "verbindungen") || says(refusal, "sessions") ||
                                  says(refusal, "concurren") || says(refusal, "connection limit"));
}

/* "IPv6:" is only the tag of an address literal. */
bool refusal_names_ipv6(const struct result *refusal)
{
    const char *word = strcasestr(refusal->reply.cause, "IPv6");
    return refusal->reply.from_peer && word != NULL && word[strlen("IPv6")] != ':';
}

bool refusal_is_trouble_of_host(const struct result *refusal)
{
    if (refusal->reply.code / 100 != 4 || refusal->slow_down || is_in(refusal, "greylist") ||
        is_in(refusal, "rate") || is_in(refusal, "recipient") || is_in(refusal, "envelope"))
        return false;
    return !is_in(refusal, "capacity") || refusal->reply.status.subject == 3;
}

/* A positive reply out of turn is the only refusal that is not the peer's own word. */
bool refusal_blames_pipelining(const struct result *refusal)
{
    int code = refusal->reply.code;
    return !refusal->reply.from_peer || code == 500 || code == 502 || code == 503 ||
           says(refusal, "pipelining") || says(refusal, "synchroni") || says(refusal, "sequence") ||
           says(refusal, "protocol error") || says(refusal, "protocol violation") ||
           says(refusal, "BDAT") || says(refusal, "chunking");
}
