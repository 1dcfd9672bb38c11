#include "server/queue/tenant/roster.h"

#include <string.h>

#include "base/alloc.h"

void roster_add(struct roster *roster, const char *name, void *object)
{
    if (roster->count == roster->capacity) {
        roster->capacity = 2 * roster->capacity + 1;
        roster->entries = xreallocarray(roster->entries, roster->capacity, sizeof *roster->entries);
    }
    roster->entries[roster->count++] = (struct roster_entry){ name, object };
    roster->sorted = false;
}

void roster_remove(struct roster *roster, const void *object)
{
    size_t place = roster->count - 1;
    while (roster->entries[place].object != object)
        place--;
    roster->entries[place] = roster->entries[--roster->count];
    roster->sorted = false;
}

void roster_free(struct roster *roster)
{
    free(roster->entries);
    *roster = (struct roster){ 0 };
}

static int compare_names(const void *left, const void *right)
{
    return strcmp(((const struct roster_entry *)left)->name,
                  ((const struct roster_entry *)right)->name);
}

size_t roster_after(const struct roster *roster, const char *name)
{
    if (!roster->sorted && roster->count > 1)
        qsort(roster->entries, roster->count, sizeof *roster->entries, compare_names);
    ((struct roster *)roster)->sorted = true; /* Sorting does not change what it holds. */
    size_t low = 0, high = roster->count;
    while (low < high) {
        size_t middle = low + (high - low) / 2;
        if (strcmp(roster->entries[middle].name, name) <= 0)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}
