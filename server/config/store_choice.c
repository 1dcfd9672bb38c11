#include "server/config/store_choice.h"

bool queue_is_shared(const struct queue_config *queue)
{
    return queue->backend == BACKEND_MONGODB;
}

struct store_settings queue_store_settings(const struct queue_config *queue)
{
    return (struct store_settings){
        .path = queue->backend == BACKEND_EMBEDDED ? queue->path : NULL,
        .min_free = queue->min_free,
        .uri = queue->mongo_uri,
        .database = queue->mongo_database,
        .collection = queue->collection,
        .gfs = queue->gfs,
        .instance_id = queue->instance_id,
    };
}
