/* proto/msgpack.h - writes the MessagePack of before 2013, which ZMTA Webadmin reads. It has no
 * str8 and no bin, and its reader takes numbers beyond 32 bits only as floats. */
#ifndef GODWIT_PROTO_MSGPACK_H
#define GODWIT_PROTO_MSGPACK_H

#include "base/json.h"

/* Appends a map. Values other than texts, numbers and booleans become nil. */
void msgpack_write_flat(json_t *object, struct buf *out);

#endif
