/* server/intake/draft.h - a message's envelope on its way into the queue, as the JSON object that
 * plugins see and change, and the checks that stand between what they leave and the store. */
#ifndef GODWIT_SERVER_INTAKE_DRAFT_H
#define GODWIT_SERVER_INTAKE_DRAFT_H

#include "server/intake/header_edit.h"
#include "server/intake/manifest.h"
#include "server/intake/submission.h"

/* Whom a tenant's message says that it is from, before any hook has changed its header. */
struct originators {
    struct buf domains; /* As in proto/originators.h. */
    const char *fault;  /* Or NULL. */
};

/* Keeps no pointer into the setup. */
struct draft {
    json_t *envelope;
    struct edited_header header;
    json_t *original;          /* Some keys as intake made them. Its addresses need no check. */
    json_t *origin_host;       /* The client's name as known at the message's end, or NULL. */
    json_t *row_fields;        /* By recipient. */
    struct buf removed_fields; /* By `rules`. They still route. */
    size_t ordinary_rows;      /* Any after that many are blind copies. */
    struct originators originators;
    bool of_tenant, may_forward; /* A tenant submits it. A notice is the relay's own. */
    bool from_header, refuse_long_lines;
    bool body_was_encoded; /* As quoted-printable, which the stored header must say. */
    bool in_main;          /* It has no SMTP session, so the plugins' context is `main`. */
};

/* First of all, on a zeroed draft, whether or not it is to have JSON. */
void draft_take_tenant(struct draft *draft, const struct submitting_tenant *tenant);
/* Keeps any header that has been edited already. */
void draft_init(struct draft *draft, const struct submission_setup *setup);
void draft_free(struct draft *draft);

/* Edits the header, and notes in the envelope what it says. False refuses the message. */
bool draft_take_header(struct draft *draft, const struct config *config, struct span header,
                       struct failure *refusal);
/* The same for a draft that has no JSON. */
bool draft_take_header_unseen(struct draft *draft, const struct submission_setup *setup,
                              struct span header, struct failure *refusal);
/* Keeps what is known only at the message's end: the body's size and hashes, the client's name. */
void draft_take_end(struct draft *draft, const struct envelope *ended);
void draft_show_end(struct draft *draft); /* Puts that in the envelope; not while a hook runs. */

/* Those that take `fault` return false, and append to it, if a plugin left what cannot be used. */

/* Puts the addresses in their stored form, and restores the keys that are not the plugins'. */
bool draft_check(struct draft *draft, struct buf *fault);
/* After a check: the argument of queue:route for each row, in a new array. It applies `rules` to
 * the recipients, so it is called once. */
json_t *draft_routings(struct draft *draft, const struct config *config);
bool draft_add_row(const struct draft *draft, const struct config *config, const json_t *routing,
                   struct manifest *manifest, struct buf *fault);
void draft_finish(struct draft *draft, struct manifest *manifest); /* After a check. */
/* Stands for all the steps above, for a draft that has only its header. Making the JSON would cost
 * a tenth of the time that a small message takes, so it is left out when no hook would see it. */
void draft_finish_unseen(struct draft *draft, const struct submission_setup *setup,
                         struct envelope ended, struct manifest *manifest);
/* Makes the JSON of such a draft after all, with what the log tells of a refused message. */
void draft_init_unseen(struct draft *draft, const struct submission_setup *setup, bool took_header,
                       const struct manifest *manifest);

#endif
