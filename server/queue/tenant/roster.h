/* server/queue/tenant/roster.h - objects that can be listed in the order of their names, a page at
 * a time. They are sorted only when they are listed. A zeroed roster is empty. */
#ifndef GODWIT_SERVER_QUEUE_TENANT_ROSTER_H
#define GODWIT_SERVER_QUEUE_TENANT_ROSTER_H

#include <stdbool.h>
#include <stddef.h>

struct roster_entry {
    const char *name;
    void *object;
};

struct roster {
    struct roster_entry *entries;
    size_t count, capacity;
    bool sorted;
};

void roster_add(struct roster *roster, const char *name, void *object); /* Borrows both. */
void roster_remove(struct roster *roster, const void *object);          /* Fastest for the last. */
void roster_free(struct roster *roster);                                /* Leaves it empty. */
/* Sorts the entries, and gives the place of the first whose name follows this one. */
size_t roster_after(const struct roster *roster, const char *name);

#endif
