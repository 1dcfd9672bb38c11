#include "server/hook/delivery_view.h"

#include "storage/bson_json.h"

/* The list is always there to add to. A row's keys count unless the message has its own. */
static json_t *view_of_dkim(const json_t *message, const json_t *row)
{
    json_t *stored = json_object_get(message, "dkim");
    json_t *of_row = json_object_get(row, "dkim");
    json_t *dkim = json_object();
    json_object_update(dkim, stored != NULL ? stored : of_row);
    json_t *keys = json_object_get(stored, "keys");
    if (!json_is_object(keys) && json_array_size(keys) == 0)
        keys = json_object_get(of_row, "keys");
    json_t *list = json_array();
    if (json_is_array(keys))
        json_array_extend(list, keys);
    else if (json_is_truthy(keys))
        json_array_append(list, keys);
    json_object_set_new(dkim, "keys", list);
    return dkim;
}

json_t *view_of_delivery(struct span envelope, struct span row_fields, struct delivery_names names)
{
    json_t *view = bson_to_json_object(row_fields);
    json_t *message = bson_to_json_object(envelope);
    json_t *dkim = view_of_dkim(message, view);
    json_object_update_new(view, message);
    json_object_set_new(view, "dkim", dkim);
    json_object_del(view, "headers");
    json_set_text(view, "id", names.id);
    json_set_text(view, "seq", names.seq);
    json_set_text(view, "recipient", names.recipient);
    json_set_text(view, "domain", names.domain);
    json_set_text(view, "sendingZone", names.zone);
    return view;
}
