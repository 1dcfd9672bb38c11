/* server/hook/delivery_view.h - one recipient's delivery, as the hooks of the queue and of the
 * sender both see it. */
#ifndef GODWIT_SERVER_HOOK_DELIVERY_VIEW_H
#define GODWIT_SERVER_HOOK_DELIVERY_VIEW_H

#include "base/json.h"

struct delivery_names {
    const char *id, *seq, *recipient, *domain, *zone;
};

/* The envelope laid over the row's fields, without the header. The caller owns the result. */
json_t *view_of_delivery(struct span envelope, struct span row_fields, struct delivery_names names);

#endif
