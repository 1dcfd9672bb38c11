#include "server/intake/manifest.h"

#include <string.h>

#include "proto/address.h"

static struct span copy_into(char **room, struct span bytes)
{
    struct span copy = { *room, bytes.len };
    span_copy(*room, bytes.len + 1, bytes);
    *room += bytes.len + 1;
    return copy;
}

/* A row's texts share one allocation, which its address opens. */
void manifest_add_row(struct manifest *manifest, const char *address, const char *zone,
                      struct span fields)
{
    if (manifest->count == manifest->capacity) {
        manifest->capacity = 2 * manifest->capacity + 1;
        manifest->to = xreallocarray(manifest->to, manifest->capacity, sizeof *manifest->to);
        manifest->rows = xreallocarray(manifest->rows, manifest->capacity, sizeof *manifest->rows);
    }
    struct span domain = address_domain(span_of(address));
    size_t size = strlen(address) + domain.len + strlen(zone) + fields.len + 4;
    char *room = xmalloc(size);
    struct upload_recipient *row = &manifest->rows[manifest->count];
    row->address = copy_into(&room, span_of(address)).ptr;
    row->domain = copy_into(&room, domain).ptr;
    row->zone = copy_into(&room, span_of(zone)).ptr;
    row->fields = copy_into(&room, fields);
    manifest->to[manifest->count++] = row->address;
    manifest->row_bytes += size;
}

bool manifest_is_too_large(const struct manifest *manifest)
{
    return buf_len(&manifest->document) > ENVELOPE_SIZE_LIMIT ||
           manifest->row_bytes > ENVELOPE_SIZE_LIMIT;
}

void manifest_free(struct manifest *manifest)
{
    for (size_t i = 0; i < manifest->count; i++)
        free((char *)manifest->to[i]);
    free(manifest->to);
    free(manifest->rows);
    free(manifest->from);
    buf_free(&manifest->document);
    *manifest = (struct manifest){ 0 };
}
