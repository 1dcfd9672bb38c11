/* server/net/hosts_file.h - looks a name up in the text of /etc/hosts. c-ares would open the file
 * itself, which a confined process cannot do once the file has been replaced. */
#ifndef GODWIT_SERVER_NET_HOSTS_FILE_H
#define GODWIT_SERVER_NET_HOSTS_FILE_H

#include "server/net/dns_answer.h"

/* Adds the name's addresses of this type to the answer. True if it is listed in either family. */
bool hosts_file_find(struct span text, const char *name, enum dns_type type,
                     struct dns_answer *answer);

#endif
