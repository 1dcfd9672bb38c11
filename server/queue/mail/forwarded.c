#include "server/queue/mail/forwarded.h"

#include <openssl/sha.h>
#include <string.h>

#include "base/clock.h"
#include "proto/address.h"
#include "proto/srs.h"
#include "server/hook/plugin.h"
#include "server/queue/mail/sent_mail.h"

static bool rewrites(const struct config *config)
{
    return config->takes_reports && plugin_runs_in(config, "core/srs", CONTEXT_SENDER);
}

/* Servers on the way back may fold the case of a local part, or add or drop its quotes. */
static struct forwarded_key key_of_local_part(struct span local)
{
    struct buf folded = { 0 };
    while (local.len > 0)
        buf_append_lower(&folded, span_cut(&local, '"'));
    unsigned char digest[SHA256_DIGEST_LENGTH];
    SHA256((const unsigned char *)buf_text(&folded), buf_len(&folded), digest);
    buf_free(&folded);
    struct forwarded_key key = { "srs-" };
    hex_write(key.text + strlen(key.text), digest, sizeof digest);
    return key;
}

bool forwarded_key_of(const struct config *config, struct span address, struct forwarded_key *key)
{
    struct span domain = address_domain(address);
    if (!rewrites(config) || !span_is(domain, config->srs.rewrite_domain) ||
        !(span_starts(address, "SRS") || span_starts(address, "\"SRS")))
        return false;
    *key = key_of_local_part(span_head(address, address.len - domain.len - 1));
    return true;
}

bool forwarded_applies(const struct delivery *delivery)
{
    const struct config *config = delivery->context->config;
    if (!rewrites(config))
        return false;
    struct span domain = address_domain(span_of(delivery->message->envelope.from));
    return domain.len > 0 && !span_is(domain, config->srs.rewrite_domain) &&
           !text_list_has(&config->srs.exclude_domains, domain) &&
           !delivery_sets(delivery, "skipSRS");
}

void forwarded_note(const struct delivery *delivery)
{
    if (!forwarded_applies(delivery))
        return;
    const struct config *config = delivery->context->config;
    struct span sender = span_of(delivery->message->envelope.from);
    /* An address holds its day, which may have turned by the time that the sender makes it. */
    struct forwarded_key last = { "" };
    for (int64_t delay_ms = 0; delay_ms <= HOUR_MS; delay_ms += HOUR_MS) {
        struct buf local = { 0 };
        if (srs_rewrite(sender, config->srs.secret, wall_ms() + delay_ms, &local)) {
            struct forwarded_key key = key_of_local_part(buf_peek(&local));
            if (strcmp(key.text, last.text) != 0)
                sent_mail_store(delivery, key.text);
            last = key;
        }
        buf_free(&local);
    }
}
