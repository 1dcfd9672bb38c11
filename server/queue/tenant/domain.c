#include "server/queue/tenant/domain.h"

#include <string.h>

#include "proto/address.h"
#include "proto/dkim_record.h"

bool domain_spell(struct span typed, struct buf *out)
{
    if (typed.len > 0 && typed.ptr[typed.len - 1] == '.')
        typed.len--;
    return typed.len > 0 && address_store_domain(typed, out);
}

json_t *domain_document(const struct tenant_domain *domain)
{
    json_t *change = json_read(span_of(domain->change), NULL);
    json_t *document = json_incref(json_object_get(change, "value"));
    json_decref(change);
    return document;
}

json_t *domain_key_with(const json_t *document, const char *field, const char *value)
{
    size_t i;
    json_t *key;
    json_array_foreach (json_object_get(document, "keys"), i, key)
        if (strcmp(text_in(key, field), value) == 0)
            return key;
    return NULL;
}

static bool is_verified(const json_t *document)
{
    return json_get_text(document, "verifiedBy") != NULL;
}

bool domain_awaits_dns(const json_t *document)
{
    return !is_verified(document) || json_object_get(document, "missingSince") != NULL ||
           domain_key_with(document, "state", "pending") != NULL;
}

void domain_remove_key(json_t *document, const json_t *key)
{
    json_t *keys = json_object_get(document, "keys");
    for (size_t i = 0; i < json_array_size(keys); i++) {
        if (json_array_get(keys, i) == key) {
            json_array_remove(keys, i);
            return;
        }
    }
}

void domain_add_key(json_t *document, json_t *key)
{
    bool waits = is_verified(document) && domain_key_with(document, "state", "active") != NULL;
    if (waits)
        domain_remove_key(document, domain_key_with(document, "state", "pending"));
    else
        json_object_set_new(document, "keys", json_array());
    json_set_text(key, "state", waits ? "pending" : "active");
    json_array_append_new(json_object_get(document, "keys"), key);
}

void domain_activate_key(json_t *document, json_t *key)
{
    json_t *active = domain_key_with(document, "state", "active");
    if (active == key)
        return;
    json_set_text(key, "state", "active");
    domain_remove_key(document, domain_key_with(document, "state", "retired"));
    json_set_text(active, "state", "retired");
    json_object_del(document, "missingSince");
}

char *domain_record_name(const char *domain, const json_t *key)
{
    return xasprintf("%s._domainkey.%s", text_in(key, "selector"), domain);
}

enum sighting domain_judge_answer(const json_t *key, const struct dns_answer *answer,
                                  const char **problem)
{
    *problem = answer->status == DNS_FAILED ? "DNS does not answer" : "there is no such TXT record";
    if (answer->status != DNS_FOUND)
        return answer->status == DNS_FAILED ? RECORD_UNKNOWN : RECORD_MISSING;
    /* The registry has only the record, which is enough to recognise other spellings of it. */
    struct dkim_key half = dkim_record_key(span_of(text_in(key, "record")));
    for (size_t i = 0; half.pair != NULL && *problem != NULL && i < answer->count; i++)
        *problem = dkim_record_check(buf_peek(&answer->records[i].data), &half, DKIM_SHA256);
    EVP_PKEY_free(half.pair);
    return *problem == NULL ? RECORD_PUBLISHED : RECORD_MISSING;
}

static void note_absence(json_t *document, int64_t now_ms)
{
    if (strcmp(text_in(document, "verifiedBy"), "dns") != 0)
        return;
    if (json_object_get(document, "missingSince") == NULL) {
        json_set_int(document, "missingSince", now_ms);
    } else if (now_ms - json_get_int(document, "missingSince") >= DOMAIN_GRACE_MS) {
        json_object_del(document, "verifiedBy");
        json_object_del(document, "missingSince");
    }
}

void domain_note_sighting(json_t *document, const char *key_name, enum sighting sighting,
                          int64_t now_ms)
{
    json_t *key = domain_key_with(document, "name", key_name);
    const char *state = text_in(key, "state");
    if (key == NULL || strcmp(state, "retired") == 0)
        return;
    if (sighting == RECORD_MISSING && strcmp(state, "active") == 0)
        note_absence(document, now_ms);
    if (sighting != RECORD_PUBLISHED)
        return;
    domain_activate_key(document, key);
    json_object_del(document, "missingSince");
    if (!is_verified(document))
        json_set_text(document, "verifiedBy", "dns");
}

json_t *domain_view(const char *name, const json_t *document)
{
    size_t i;
    json_t *key, *keys = json_array(), *records = json_array();
    json_array_foreach (json_object_get(document, "keys"), i, key) {
        char *record_name = domain_record_name(name, key);
        if (strcmp(text_in(key, "state"), "retired") != 0)
            json_array_append_new(records, json_pack("{ssssss}", "type", "TXT", "name", record_name,
                                                     "value", text_in(key, "record")));
        free(record_name);
        json_array_append_new(keys,
                              json_pack("{ssssssso}", "selector", text_in(key, "selector"), "type",
                                        text_in(key, "type"), "state", text_in(key, "state"),
                                        "created", json_of_time(json_get_int(key, "created"))));
    }
    int64_t missing_ms = json_get_int(document, "missingSince");
    return json_pack("{sssbss?sosososo}", "domain", name, "verified", is_verified(document),
                     "verifiedBy", json_get_text(document, "verifiedBy"), "missingSince",
                     missing_ms != 0 ? json_of_time(missing_ms) : json_null(), "created",
                     json_of_time(json_get_int(document, "created")), "records", records, "keys",
                     keys);
}
