/* server/config/store_choice.h - what follows from the choice of a store. Ask here, rather than
 * which back end it is. */
#ifndef GODWIT_SERVER_CONFIG_STORE_CHOICE_H
#define GODWIT_SERVER_CONFIG_STORE_CHOICE_H

#include "server/config/config.h"
#include "storage/store.h"

/* Other nodes and programs, such as ZoneMTA, may work on the same queue. One that is not shared
 * lies in the folder queue->path, and has one writer. */
bool queue_is_shared(const struct queue_config *queue);
struct store_settings queue_store_settings(const struct queue_config *queue); /* For a reader. */

#endif
