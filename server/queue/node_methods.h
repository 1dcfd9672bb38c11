/* server/queue/node_methods.h - the methods "nodes.list" and "nodes.adopt"; see docs/cluster.md. */
#ifndef GODWIT_SERVER_QUEUE_NODE_METHODS_H
#define GODWIT_SERVER_QUEUE_NODE_METHODS_H

void node_methods_add(void);

#endif
