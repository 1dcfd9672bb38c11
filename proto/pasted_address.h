/* proto/pasted_address.h - one address or domain as people paste it, from a mail program, a web
 * page, a spreadsheet or a zone file. */
#ifndef GODWIT_PROTO_PASTED_ADDRESS_H
#define GODWIT_PROTO_PASTED_ADDRESS_H

#include "base/buf.h"

/* Fills the empty *bare with the text, less what surrounds the address or domain: blanks, quotes, a
 * name and brackets, "mailto:", the '@' before a domain, and punctuation at the end. */
void pasted_unwrap(struct span text, struct buf *bare);
/* Each returns NULL if mail could be sent there, and otherwise the cause, which is static. */
const char *pasted_address_fault(struct span bare);
const char *pasted_domain_fault(struct span bare);

#endif
