/* proto/suppression_entry.h - a scoped suppression as people and programs write it, and the one
 * spelling in which its address and list are stored and compared. */
#ifndef GODWIT_PROTO_SUPPRESSION_ENTRY_H
#define GODWIT_PROTO_SUPPRESSION_ENTRY_H

#include "base/json.h"
#include "proto/address.h"

/* In the order of their names, on which the store's look-up relies. */
enum suppression_reason { REASON_COMPLAINT, REASON_DEAD, REASON_MANUAL, REASON_UNSUBSCRIBE };

enum { LIST_NAME_LIMIT = 255, SUPPRESSION_BATCH = 500 };

/* Without a list, an entry stops all mail, or if it is an unsubscription, all mail of any list. */
struct suppression_entry {
    char address[ADDRESS_LIMIT + 1], list[LIST_NAME_LIMIT + 1];
    enum suppression_reason reason;
    int64_t created_ms, expires_ms; /* 0 if not given. */
};

const char *suppression_reason_name(enum suppression_reason reason);
bool suppression_reason_read(struct span word, enum suppression_reason *reason);

/* Each appends the spelling of ZoneMTA's list: lower case, and the domain as A-labels. */
void suppression_spell_address(struct span address, struct buf *out);
void suppression_spell_domain(struct span domain, struct buf *out);

/* Takes an address in any form that pasted_unwrap() does. False if it cannot be stored. */
bool suppression_set_address(struct suppression_entry *entry, struct span address);
/* Takes a list's name, or the value of a List-Id field. */
void suppression_set_list(struct suppression_entry *entry, struct span list);

/* Reads {"address", "list", "reason", "created", "expires"}, of which the first is required. On
 * failure, appends the cause. */
bool suppression_entry_read(const json_t *given, struct suppression_entry *entry,
                            struct buf *error);
json_t *suppression_entry_view(const struct suppression_entry *entry); /* The same form. */

#endif
