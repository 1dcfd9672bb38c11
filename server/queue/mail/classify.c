#include "server/queue/mail/classify.h"

#include <stdio.h>
#include <string.h>
#include <zlib.h>

#include "base/clock.h"
#include "proto/address.h"
#include "proto/header.h"
#include "server/config/relays.h"
#include "storage/bson_json.h"

#define URGENT "!"
#define TENANT "@"
#define LIGHT_SENDERS "*" /* Of a busy tenant. They need not wait behind its campaign. */

enum {
    BULK_AT = 20,             /* A sender with more recent recipients is bulk. */
    FORGIVEN_EVERY_MS = 3000, /* One recipient is forgotten this often. */
    SENDER_SIZE = 128,
    MOST_REMEMBERED = 200,
    TRACKED_SENDERS = 4096, /* A sender whose hash collides starts again. */
};

static struct volume {
    uint32_t sender;
    int64_t recipients, since_ms;
} volumes[TRACKED_SENDERS];

static bool asks_for_urgency(struct span header)
{
    for (struct header_field field; header_next(&header, &field);) {
        if ((span_is(field.name, "Priority") && span_is(field.value, "urgent")) ||
            (span_is(field.name, "Importance") && span_is(field.value, "high")) ||
            (span_is(field.name, "X-Priority") &&
             (span_starts(field.value, "1") || span_starts(field.value, "2"))))
            return true;
    }
    return false;
}

static bool is_bulk(const char *sender, size_t recipients)
{
    uint32_t hash = (uint32_t)crc32_z(0, (const unsigned char *)sender, strlen(sender));
    struct volume *volume = &volumes[hash % TRACKED_SENDERS];
    int64_t now = elapsed_ms(), forgiven = (now - volume->since_ms) / FORGIVEN_EVERY_MS;
    if (volume->sender != hash || forgiven >= volume->recipients) {
        *volume = (struct volume){ .sender = hash, .since_ms = now };
    } else {
        volume->recipients -= forgiven;
        volume->since_ms += forgiven * FORGIVEN_EVERY_MS;
    }
    volume->recipients = lesser(volume->recipients + (int64_t)recipients, MOST_REMEMBERED);
    return volume->recipients > BULK_AT;
}

const char *classify_message(const struct envelope *envelope, struct span header, size_t recipients)
{
    static char name[SENDER_SIZE + 1 + ENVELOPE_TENANT_SIZE];
    int prefix = envelope->tenant != NULL ? snprintf(name, sizeof name, TENANT "%.*s ",
                                                     ENVELOPE_TENANT_SIZE - 1, envelope->tenant)
                                          : 0;
    char *own = name + prefix;
    if (bson_find(envelope->extras, ENVELOPE_BATCH_KEY, &(bson_iter_t){ 0 })) {
        struct span domain = address_domain(span_of(envelope->from));
        snprintf(own, SENDER_SIZE, "batch %.*s",
                 SPAN_ARG(envelope->user != NULL ? span_of(envelope->user) : domain));
        utf8_scrub(name);
        return name;
    }
    bool tenant_is_busy = prefix > 0 && is_bulk(name, recipients);
    const char *urgency = asks_for_urgency(header) ? URGENT : "";
    /* A list's return addresses differ for each recipient, after one of these characters. */
    int stem = (int)strcspn(envelope->from, "+=-@");
    if (envelope->user != NULL)
        snprintf(own, SENDER_SIZE, "%suser %s", urgency, envelope->user);
    else
        snprintf(own, SENDER_SIZE, "%sfrom %.*s@%.*s", urgency, stem, envelope->from,
                 SPAN_ARG(address_domain(span_of(envelope->from))));
    utf8_scrub(name);
    if (!is_bulk(name, recipients))
        snprintf(own, SENDER_SIZE, "%s%s", urgency, tenant_is_busy ? LIGHT_SENDERS : "");
    return name;
}

const char *classify_with_relay(const char *name, const char *label)
{
    static char both[RELAY_LABEL_SIZE + SENDER_SIZE + 1 + ENVELOPE_TENANT_SIZE];
    snprintf(both, sizeof both, "%s %s", label, name);
    return both;
}

static const char *past_relay(const char *name)
{
    const char *space = span_starts(span_of(name), RELAY_LABEL_PREFIX) ? strchr(name, ' ') : NULL;
    return space != NULL ? space + 1 : name;
}

const char *classify_relay(const char *name)
{
    static char label[RELAY_LABEL_SIZE];
    size_t prefix = (size_t)(past_relay(name) - name);
    return prefix > 0 && span_copy(label, sizeof label, (struct span){ name, prefix - 1 }) ? label
                                                                                           : NULL;
}

static const char *past_tenant(const char *name)
{
    const char *space = name[0] == TENANT[0] ? strchr(name, ' ') : NULL;
    return space != NULL ? space + 1 : name;
}

const char *classify_tenant(const char *name)
{
    static char tenant[ENVELOPE_TENANT_SIZE];
    name = past_relay(name);
    size_t prefix = (size_t)(past_tenant(name) - name);
    if (prefix == 0)
        return NULL;
    span_copy(tenant, sizeof tenant, (struct span){ name + 1, prefix - 2 });
    return tenant;
}

/* Whoever marks a whole campaign urgent gains only a second flow. */
enum flow_class classify_flow(const char *name)
{
    name = past_tenant(past_relay(name));
    return name[0] == '\0' ? FLOW_ORDINARY : strcmp(name, URGENT) == 0 ? FLOW_URGENT : FLOW_BULK;
}
