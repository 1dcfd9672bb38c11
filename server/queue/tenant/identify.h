/* server/queue/tenant/identify.h - tells receivers and the API which tenant a client is, and when
 * what they were told may have changed. server/intake/identity.h is the other side. */
#ifndef GODWIT_SERVER_QUEUE_TENANT_IDENTIFY_H
#define GODWIT_SERVER_QUEUE_TENANT_IDENTIFY_H

void identify_start(void);

#endif
