#include "storage/fields.h"

void fields_put(struct buf *out, const struct packed_field *fields, const void *object)
{
    for (const struct packed_field *field = fields; field->packing != PACK_END; field++) {
        const void *member = (const char *)object + field->offset;
        if (field->packing == PACK_TEXT)
            wire_put_text(out, *(const char *const *)member);
        else if (field->packing == PACK_SPAN)
            wire_put_span(out, *(const struct span *)member);
        else if (field->packing == PACK_BOOL)
            wire_put_int(out, *(const bool *)member);
        else if (field->packing == PACK_NESTED)
            fields_put(out, field->nested, member);
        else
            wire_put_raw(out, member, field->size);
    }
}

bool fields_get(struct wire *in, const struct packed_field *fields, void *object)
{
    for (const struct packed_field *field = fields; field->packing != PACK_END; field++) {
        void *member = (char *)object + field->offset;
        if (field->packing == PACK_TEXT)
            *(const char **)member = wire_text(in);
        else if (field->packing == PACK_SPAN)
            *(struct span *)member = wire_span(in);
        else if (field->packing == PACK_BOOL)
            *(bool *)member = wire_int(in) != 0;
        else if (field->packing == PACK_NESTED)
            fields_get(in, field->nested, member);
        else
            wire_raw(in, member, field->size);
    }
    return !in->bad;
}

void fields_fill_texts(const struct packed_field *fields, void *object)
{
    for (const struct packed_field *field = fields; field->packing != PACK_END; field++) {
        void *member = (char *)object + field->offset;
        if (field->packing == PACK_TEXT && *(const char **)member == NULL)
            *(const char **)member = "";
        else if (field->packing == PACK_NESTED)
            fields_fill_texts(field->nested, member);
    }
}
