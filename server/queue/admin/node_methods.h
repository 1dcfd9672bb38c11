/* server/queue/admin/node_methods.h - the methods "listNodes" and "adopt"; see docs/cluster.md. */
#ifndef GODWIT_SERVER_QUEUE_ADMIN_NODE_METHODS_H
#define GODWIT_SERVER_QUEUE_ADMIN_NODE_METHODS_H

void node_methods_add(void);

#endif
