/* server/config/policy/mail_rules.h - the table `rules`: look-ups in its maps.
 *
 * A map's key is NAME@DOMAIN, where NAME may be `*`, and DOMAIN `*` or `*.PARENT`. Its value is an
 * address, or `*@DOMAIN` to keep the name; an alias has a list of those. */
#ifndef GODWIT_SERVER_CONFIG_POLICY_MAIL_RULES_H
#define GODWIT_SERVER_CONFIG_POLICY_MAIL_RULES_H

#include "server/config/settings.h"

const struct toml *mail_rules(const struct config *config); /* NULL if there are none. */
const char *mail_redirect(const struct config *config);     /* NULL if there is none. */

enum map_patterns { ANY_PATTERN, PATTERNS_WITH_DOMAIN };

/* The value of the narrowest pattern that matches, or NULL. The map may be NULL. */
const struct toml *address_map_find(const struct toml *map, struct span address,
                                    enum map_patterns patterns);
/* Appends what one text of such a value makes of the address, in its stored form. False, with
 * nothing appended, if that is no address. */
bool address_map_apply(const struct toml *value, struct span address, struct buf *out);

#endif
