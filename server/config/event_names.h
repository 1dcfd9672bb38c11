/* server/config/event_names.h - the names of godwit's own events, from which a webhook chooses. A
 * script may emit any other. */
#ifndef GODWIT_SERVER_CONFIG_EVENT_NAMES_H
#define GODWIT_SERVER_CONFIG_EVENT_NAMES_H

#define EVENT_NAMES                                                                                \
    "QUEUED|STORED|DISCARDED|REFUSED|NOQUEUE|ACCEPTED|DEFERRED|POSTPONED|REJECTED|DROP|DELETED|"   \
    "QUEUE_BOUNCE|SKIPBOUNCE|BOUNCE_SEND_FAILED|SPAMCHECK|VIRUSCHECK|COLLECTED|HELD|UNHELD|"       \
    "RETRIED|REROUTED|PAUSED|RESUMED|SUPPRESSED|UNSUPPRESSED|BOUNCED|COMPLAINED|UNSUBSCRIBED"

#endif
