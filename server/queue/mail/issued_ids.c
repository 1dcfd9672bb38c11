#include "server/queue/mail/issued_ids.h"

#include <string.h>

enum { UNUSED_LIMIT = 1 << 20 }; /* Each stands for a client, so no receiver has as many. */

struct issued_id {
    struct index_entry entry;
    char text[QUEUE_ID_SIZE];
};

bool issued_ids_add(struct issued_ids *ids, const char *id)
{
    if (ids->count == UNUSED_LIMIT || !queue_id_may_follow(id, null_if_empty(ids->last)))
        return false;
    struct issued_id *issued = xmalloc(sizeof *issued);
    memcpy(issued->text, id, QUEUE_ID_SIZE);
    memcpy(ids->last, id, QUEUE_ID_SIZE);
    index_add(&ids->unused, &issued->entry, span_of(issued->text), issued);
    ids->count++;
    return true;
}

bool issued_ids_take(struct issued_ids *ids, const char *id)
{
    struct issued_id *issued = index_find(&ids->unused, span_of(id));
    if (issued == NULL)
        return false;
    index_remove(&ids->unused, &issued->entry);
    ids->count--;
    free(issued);
    return true;
}

void issued_ids_free(struct issued_ids *ids)
{
    for (const struct issued_id *issued; (issued = index_any(&ids->unused)) != NULL;)
        issued_ids_take(ids, issued->text);
}
