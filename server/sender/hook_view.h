/* server/sender/hook_view.h - an attempt as hooks see it, and what they made of it. */
#ifndef GODWIT_SERVER_SENDER_HOOK_VIEW_H
#define GODWIT_SERVER_SENDER_HOOK_VIEW_H

#include "base/json.h"
#include "server/sender/connection.h"
#include "server/sender/hosts/result.h"

/* The caller owns each result. */
json_t *view_of_job(const struct job *job, const char *from, const struct config *config,
                    const struct zone_config *zone);
json_t *view_of_source(const char *address, const char *name);
json_t *view_of_target(const struct route *route, const struct target *target);
json_t *view_of_hop(const struct hop *hop);
json_t *view_of_error(const struct result *result);

/* A job with the changes that hooks made to its view. Zeroed, it is empty. */
struct edited_job {
    struct job job;   /* Points into the original and the two below. */
    const char *from; /* For MAIL. */
    json_t *texts;
    struct buf envelope;
};

/* Reads the addresses. Returns NULL, or the name of a field whose value must not be used. */
const char *edited_job_read(struct edited_job *edited, const struct job *original,
                            const json_t *view);
/* After that, all the other keys. */
void edited_job_read_fields(struct edited_job *edited, const json_t *view);
void edited_job_free(struct edited_job *edited);

#endif
