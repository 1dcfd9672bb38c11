/* server/ctl/dashboard.h - the relay's state by zone and provider, for `status` and `top`. */
#ifndef GODWIT_SERVER_CTL_DASHBOARD_H
#define GODWIT_SERVER_CTL_DASHBOARD_H

#include "server/ctl/relay.h"

/* The answer to /status, with `oldest`: the queue's first row, or null. NULL if the relay fails. */
json_t *dashboard_fetch(struct relay *relay);
/* Adds the first tenants and logins by volume, bounces or backlog. NULL is the first of these. */
void dashboard_add_senders(struct relay *relay, json_t *state, const char *by);
/* Gives each zone and provider `rates`, in a second. They are null without an earlier state of the
 * same run. */
void dashboard_add_rates(json_t *state, const json_t *earlier);
/* Appends safe lines. It shows rates if the state has them, and else counts. To fit, it leaves out
 * columns and the quietest rows; what is then still too large is the caller's to cut. */
void dashboard_render(json_t *state, size_t width, size_t height, struct buf *out);

#endif
