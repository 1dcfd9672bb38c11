/* server/config/formats.h - the small grammars within the text of a setting. */
#ifndef GODWIT_SERVER_CONFIG_FORMATS_H
#define GODWIT_SERVER_CONFIG_FORMATS_H

#include "server/config/settings.h"

/* Such as "1h30m" in milliseconds, and "1.5GB" in bytes. A unit is required. */
bool duration_parse(const char *text, double *ms);
bool size_parse(const char *text, double *bytes);
/* Such as "100 messages/minute". As in ZoneMTA, a period that is not understood is an hour. */
bool rate_parse(const char *text, int64_t *count, int64_t *period_ms);

double rate_gap_ms(const char *text); /* Of a text that passed check_rate(); 0 for no limit. */
bool day_parse(const char *text, int64_t *days_since_1970); /* Such as "2027-01-31". */

text_check_fn check_rate, check_day;
text_check_fn check_ip_address, check_network, check_nameserver, check_host, check_own_name;
text_check_fn check_mongo_uri, check_database, check_collection, check_instance_id, check_url;
text_check_fn check_mailbox, check_sender_address, check_header_name, check_throttling,
    check_routed_domain;
text_check_fn check_signing_domain, check_selector, check_signed_header, check_milter;
text_check_fn check_relay_host, check_relay_sender, check_relay_tenant, check_token_url;
text_check_fn check_key_file;

bool database_is_uri(const char *text); /* As opposed to the name of a database. */

#endif
