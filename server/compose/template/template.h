/* server/compose/template/template.h - the fields of POST /send with placeholders in them, from
 * which a message is composed for each recipient. Each value is escaped for where it lands, and can
 * add no header field, recipient or markup. An attachment's content is left as it is. */
#ifndef GODWIT_SERVER_COMPOSE_TEMPLATE_TEMPLATE_H
#define GODWIT_SERVER_COMPOSE_TEMPLATE_TEMPLATE_H

#include "server/compose/compose.h"

struct mail_template;

struct template_setup {
    json_t *fields;       /* They are changed. */
    const json_t *values; /* For a recipient that lacks one. May be NULL. */
    const char *hostname;
    size_t size_limit; /* For all the texts that have placeholders, once those are filled. */
};

/* Borrows all of the setup. If no message could be made from the fields, returns NULL and appends
 * a sentence to error, which starts empty. */
struct mail_template *template_new(const struct template_setup *setup, struct buf *error);
void template_free(struct mail_template **handle);

/* The recipient is an address, or {to, values, tags}. The rest is as for compose_message(). */
bool template_compose(struct mail_template *mail, json_t *recipient, struct composed *composed,
                      struct buf *error);

#endif
