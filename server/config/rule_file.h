/* server/config/rule_file.h - reads the reply rules that bouncesFile names. */
#ifndef GODWIT_SERVER_CONFIG_RULE_FILE_H
#define GODWIT_SERVER_CONFIG_RULE_FILE_H

#include "proto/reply_rule.h"

/* A NULL path gives the built-in rules. Logs warnings. The caller owns the result; on failure it
 * gets NULL and a line in errors. */
struct reply_rules *rule_file_load(const char *path, struct buf *errors);

#endif
