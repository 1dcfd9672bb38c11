/* server/ctl/tenant/tenant.h - what the `godwitctl tenant` commands share. The first operand of
 * each is the tenant's name. */
#ifndef GODWIT_SERVER_CTL_TENANT_TENANT_H
#define GODWIT_SERVER_CTL_TENANT_TENANT_H

#include "server/ctl/output.h"
#include "server/ctl/relay.h"

/* The path of the tenant, followed by these segments. */
#define TENANT_PATH(arguments, ...) PATH("tenants", (arguments)->operands[0], __VA_ARGS__)

typedef void tenant_print_fn(const json_t *answer);

/* Takes over the body, which may be NULL. Prints the answer, as it is with --json, and returns the
 * exit status. */
int tenant_ask(struct relay *relay, const struct arguments *arguments, const char *method,
               const char *const *path, json_t *body, tenant_print_fn *print);
tenant_print_fn tenant_print_deleted;

/* Sets the body's key to the text of the file that the option names, where "-" is standard input.
 * With `first_line`, to that line alone. False after a complaint. */
bool tenant_read_file(const struct arguments *arguments, const char *option, bool first_line,
                      json_t *body, const char *key);

#endif
