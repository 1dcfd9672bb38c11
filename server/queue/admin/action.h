/* server/queue/admin/action.h - does what an operator asks to the rows that a search finds. It
 * takes each row first, from this process's windows or by a claim, and finishes one batch before
 * it takes the next. Other nodes are made to give up their claims. A row that is being sent is left
 * alone.
 */
#ifndef GODWIT_SERVER_QUEUE_ADMIN_ACTION_H
#define GODWIT_SERVER_QUEUE_ADMIN_ACTION_H

#include "server/queue/admin/finder.h"
#include "server/queue/mail/delivery.h"

enum verb { VERB_HOLD, VERB_RELEASE, VERB_RETRY, VERB_REROUTE, VERB_BOUNCE, VERB_DELETE, VERBS };

/* What to do to each row. Its texts are borrowed. */
struct order {
    enum verb verb;
    const char *to_zone;
    const char *reason; /* May be NULL. */
    bool dry_run;
    bool only_misdated;  /* Only rows that were last written at a time that is yet to come. */
    bool gives_up_early; /* It ends after the search's first slice if that changed nothing. */
    bool to_the_end;     /* Never stop with a cursor, and answer as ZoneMTA does. */
};

struct action {
    struct finder finder;
    struct order order;
    int64_t changed, unchanged, busy;

    struct buf found;  /* What is left of the search's last slice. */
    struct buf wanted; /* This batch's rows that are not yet taken, packed. */
    json_t *senders;   /* Of this batch's messages, by id, if the search gives them. */
    struct deliveries taken;
    size_t under_way; /* Writes and removals that the next step waits for. */
    int tries;
    bool awaits_others; /* Another node has yet to give up a wanted row. */
    struct timer step;
    char *own_text; /* Holds the filter's text if there is no question to borrow it from. */
    bool finished;  /* It got to the end of its search. */
    void (*ended)(bool finished); /* May be NULL. */
};

/* As finder_new(). Set the finder's filter, and run it. */
struct action *action_new(struct question *question, const struct order *order);
void action_run(struct action *action);
/* For the relay's own work, as finder_new_internal(). It starts after wait_ms, and runs to the end
 * or until a drain. */
struct action *action_new_internal(const struct order *order, int64_t wait_ms);

#endif
