#include "server/receiver/recipients.h"

#include <search.h>
#include <string.h>
#include <strings.h>

#include "base/alloc.h"

enum { STORED_SIZE_LIMIT = 4 << 20, ENTRY_OVERHEAD = 16, FIELDS_SIZE_LIMIT = 16 << 20 };

struct listed {
    size_t position;
    char address[];
};

static int compare(const void *a, const void *b)
{
    return strcasecmp(((const struct listed *)a)->address, ((const struct listed *)b)->address);
}

static void append(struct recipients *recipients, struct listed *entry)
{
    if (recipients->count == recipients->capacity) {
        recipients->capacity = 2 * recipients->capacity + 4;
        recipients->addresses =
            xreallocarray(recipients->addresses, recipients->capacity, sizeof(char *));
        if (recipients->row_fields != NULL)
            recipients->row_fields =
                xreallocarray(recipients->row_fields, recipients->capacity, sizeof(struct span));
    }
    entry->position = recipients->count++;
    recipients->addresses[entry->position] = entry->address;
    if (recipients->row_fields != NULL)
        recipients->row_fields[entry->position] = (struct span){ 0 };
    must_allocate(tsearch(entry, &recipients->index, compare));
}

static void set_fields(struct recipients *recipients, size_t position, struct span fields)
{
    if (recipients->row_fields == NULL && fields.len == 0)
        return;
    if (recipients->row_fields == NULL)
        recipients->row_fields = xcalloc(recipients->capacity, sizeof(struct span));
    struct span *kept = &recipients->row_fields[position];
    recipients->fields_size += fields.len - kept->len;
    free((char *)kept->ptr);
    *kept = (struct span){ span_dup(fields), fields.len };
}

static struct listed *listed_new(struct span address)
{
    struct listed *entry = xmalloc(sizeof *entry + address.len + 1);
    span_copy(entry->address, address.len + 1, address);
    return entry;
}

bool recipients_have(const struct recipients *recipients, struct span address)
{
    struct listed *entry = listed_new(address);
    bool found = tfind(entry, &recipients->index, compare) != NULL;
    free(entry);
    return found;
}

bool recipients_add(struct recipients *recipients, struct span address, struct span row_fields,
                    size_t most)
{
    if (recipients->fields_size + row_fields.len > FIELDS_SIZE_LIMIT)
        return false;
    struct listed *entry = listed_new(address);
    struct listed **earlier = tfind(entry, &recipients->index, compare);
    size_t stored_size = recipients->stored_size + address.len + ENTRY_OVERHEAD;
    if (earlier != NULL) {
        memcpy((*earlier)->address, entry->address, address.len);
        set_fields(recipients, (*earlier)->position, row_fields);
        recipients->latest = (*earlier)->position;
    }
    if (earlier != NULL || recipients->count >= most || stored_size > STORED_SIZE_LIMIT) {
        free(entry);
        return earlier != NULL;
    }
    append(recipients, entry);
    set_fields(recipients, entry->position, row_fields);
    recipients->stored_size = stored_size;
    recipients->latest = entry->position;
    return true;
}

void recipients_free(struct recipients *recipients)
{
    for (size_t i = 0; recipients->row_fields != NULL && i < recipients->count; i++)
        free((char *)recipients->row_fields[i].ptr);
    free(recipients->row_fields);
    tdestroy(recipients->index, free);
    free(recipients->addresses);
    *recipients = (struct recipients){ 0 };
}
