/* server/queue/tenant/domain.h - the rules for a tenant's domain and its DKIM keys, on its
 * document:
 *     {"created": ms, "verifiedBy": "dns" or "operator", "missingSince": ms, "keys": [KEY]}
 * where a KEY is {"selector", "name" on the key shelf, "type", "record", "state", "created"}.
 * One key is "active", and signs. One may be "pending": it takes over once its record is published,
 * so no mail goes unsigned. The one before is then "retired". There is no I/O here. */
#ifndef GODWIT_SERVER_QUEUE_TENANT_DOMAIN_H
#define GODWIT_SERVER_QUEUE_TENANT_DOMAIN_H

#include "base/clock.h"
#include "server/net/dns_answer.h"
#include "server/queue/tenant/registry.h"

/* A domain that DNS verified stays so until its record has been gone for this long. */
#define DOMAIN_GRACE_MS (3 * DAY_MS)

/* Fills the empty *out with the registry's spelling. False if the text is no domain. */
bool domain_spell(struct span typed, struct buf *out);

json_t *domain_document(const struct tenant_domain *domain); /* The caller owns it. */
json_t *domain_key_with(const json_t *document, const char *field,
                        const char *value); /* Or NULL. */
bool domain_awaits_dns(const json_t *document);

/* Takes over the key. It is pending, unless the domain has no key or has not been verified. */
void domain_add_key(json_t *document, json_t *key);
void domain_activate_key(json_t *document, json_t *key);
void domain_remove_key(json_t *document, const json_t *key);

enum sighting { RECORD_UNKNOWN, RECORD_PUBLISHED, RECORD_MISSING };

char *domain_record_name(const char *domain, const json_t *key); /* The caller frees it. */
/* What the answer for that name shows. Unless it is published, *problem is static text. */
enum sighting domain_judge_answer(const json_t *key, const struct dns_answer *answer,
                                  const char **problem);
/* Draws the consequences for the key with that name, if the domain still has it. */
void domain_note_sighting(json_t *document, const char *key_name, enum sighting sighting,
                          int64_t now_ms);

json_t *domain_view(const char *name, const json_t *document); /* As the API shows it. */

#endif
