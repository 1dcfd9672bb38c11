/* storage/fields.h - packs a struct for another process, from a table of its members. Texts and
 * spans are borrowed from the packed bytes once unpacked, and a NULL text comes back as "". */
#ifndef GODWIT_STORAGE_FIELDS_H
#define GODWIT_STORAGE_FIELDS_H

#include <stddef.h>

#include "base/wire.h"

/* A table ends with a zeroed entry. */
struct packed_field {
    enum { PACK_END, PACK_RAW, PACK_BOOL, PACK_TEXT, PACK_SPAN, PACK_NESTED } packing;
    size_t offset, size;
    const struct packed_field *nested;
};

/* clang-format off */
#define MEMBER_OF(type, member) (((struct type *)NULL)->member)
#define PACKING_OF(value) \
    _Generic(value, bool: PACK_BOOL, const char *: PACK_TEXT, struct span: PACK_SPAN, \
             default: PACK_RAW)
/* Any other member than a bool, a text or a span is copied as it is, so it must hold no pointer. */
#define PACKED(type, member) \
    { PACKING_OF(MEMBER_OF(type, member)), offsetof(struct type, member), \
      sizeof MEMBER_OF(type, member), NULL }
#define PACKED_STRUCT(type, member, fields) { PACK_NESTED, offsetof(struct type, member), 0, fields }
/* clang-format on */

void fields_put(struct buf *out, const struct packed_field *fields, const void *object);
bool fields_get(struct wire *in, const struct packed_field *fields, void *object);
void fields_fill_texts(const struct packed_field *fields, void *object); /* Makes NULL texts "". */

/* Defines TYPE_put(), and TYPE_next(), which is false at the end, from the table TYPE_fields. */
#define DEFINE_PACKING(type)                                                                       \
    void type##_put(struct buf *out, const struct type *item)                                      \
    {                                                                                              \
        fields_put(out, type##_fields, item);                                                      \
    }                                                                                              \
    bool type##_next(struct wire *items, struct type *item)                                        \
    {                                                                                              \
        return wire_more(items) && fields_get(items, type##_fields, item);                         \
    }

#endif
